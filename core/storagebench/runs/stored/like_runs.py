"""Which stored runs are alike: the same work on the same storage. Trends and the gate use them."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cache
from itertools import islice
from pathlib import Path

from storagebench.errors import Refused
from storagebench.harness.labels import LABEL, has_label
from storagebench.harness.result import Result
from storagebench.runs.record.folder import RunFolder
from storagebench.runs.setup.request import batch_id
from storagebench.runs.setup.series import PART_LABEL, REPEAT_LABEL, swept_values
from storagebench.runs.stored.compare import groups_of
from storagebench.runs.stored.history import (
    Selection,
    StoredRun,
    by_batch,
    list_folders,
    read_result,
    select,
)
from storagebench.runs.stored.listing import is_comparable
from storagebench.settings import InputFile, OutputFile, Tuning
from storagebench.workloads import find_workload

_ROLLING = re.compile(rf"(?i:last):0*([1-9][0-9]{{0,3}})(?::({LABEL.pattern}))?")


@cache
def _setting_kinds(workload: str) -> tuple[set[str], set[str], dict[str, object]]:
    """The settings that may differ between like runs, those that name inputs, and all defaults."""
    spec_type = find_workload(workload).spec_type
    free = spec_type.marked(Tuning).keys() | spec_type.marked(OutputFile).keys()
    return free, set(spec_type.marked(InputFile)), spec_type.model_construct().to_values()


def work_changes(old: Result, new: Result) -> Iterator[str]:
    """Each setting that defines the work and differs, with both values."""
    free, inputs, defaults = _setting_kinds(new.workload)
    for flag in dict.fromkeys([*old.spec, *new.spec, *new.plan.input_fingerprints]):
        if flag in free:
            continue
        # A release that lacked a setting did what its default does.
        before, after = (run.spec.get(flag, defaults.get(flag)) for run in (old, new))
        marks = [run.plan.input_fingerprints.get(flag) for run in (old, new)]
        if all(marks):
            if marks[0] != marks[1]:
                yield f"--{flag} names a file with other content"
            continue
        if flag in inputs and before and after:
            # Older results hold no fingerprint, and each CI job may have a folder of its own.
            before, after = os.path.basename(str(before)), os.path.basename(str(after))
        if before != after:
            yield f"--{flag} is {_format_value(after)}, not {_format_value(before)}"
    # Without --num-processes, the hosts or the launcher decide.
    same_flag = old.spec.get("num-processes") == new.spec.get("num-processes")
    if same_flag and old.plan.ranks != new.plan.ranks:
        yield f"it has {new.plan.ranks} ranks, not {old.plan.ranks}"


def _format_value(value: object) -> str:
    return "unset" if value is None else str(value)


def unreal_target(result: Result) -> str | None:
    """null://, or the file system of a target in memory; None for real storage."""
    for target in result.plan.targets:
        if not target.keeps_data:
            return "null://"
        if target.in_memory:
            return target.file_system
    # Other hosts look at their own targets, which the plan cannot see.
    on_other_hosts = any(finding.rule == "target-in-memory" for finding in result.findings)
    return "memory" if on_other_hosts else None


def start_time(result: Result) -> float:
    return datetime.fromisoformat(result.started_at).timestamp()


def is_like(other: Result, result: Result) -> bool:
    """Whether both did the same work on the same storage, at the same point of any sweep."""
    return _same_kind(other, result) and _same_storage(other, result) and _same_work(other, result)


def _same_kind(other: Result, result: Result) -> bool:
    same_point = swept_values(other.labels) == swept_values(result.labels)
    return other.workload == result.workload and same_point


def _same_work(other: Result, result: Result) -> bool:
    return not any(work_changes(other, result))


def _same_storage(other: Result, result: Result) -> bool:
    """Whether the system and endpoints match, and each target's folder or its mount point.

    Either will do: a job may use a new folder each night, or its folder may be mounted anew.
    """
    ours, theirs = result.plan.targets, other.plan.targets
    return (
        other.labels.get("system") == result.labels.get("system")
        and _same_endpoints(other, result)
        and unreal_target(other) == unreal_target(result)
        and len(ours) == len(theirs)
        and all(
            one.location == two.location or (one.mount_point and one.mount_point == two.mount_point)
            for one, two in zip(ours, theirs, strict=True)
        )
    )


def _same_endpoints(other: Result, result: Result) -> bool:
    """Compare the servers that were used, since the environment may name them."""
    ours, theirs = ((run.store or {}).get("endpoints") for run in (result, other))
    if ours and theirs:
        return ours == theirs
    return other.spec.get("endpoint") == result.spec.get("endpoint")


def completed_batches(folders: Iterable[RunFolder]) -> list[list[Result]]:
    """The completed runs of each command, oldest first. A copied run counts once."""
    results: dict[str, Result] = {}
    for folder in folders:
        with suppress(Refused):
            if is_comparable(result := read_result(folder)):
                results.setdefault(result.id, result)
    batches: dict[str, list[Result]] = {}
    for result in sorted(results.values(), key=start_time):
        batches.setdefault(batch_id(result.id) or result.id, []).append(result)
    return list(batches.values())


def like_runs(batches: Iterable[Sequence[Result]], result: Result) -> Iterator[list[Result]]:
    """For each command that made any, its runs that are like this one."""
    for batch in batches:
        if alike := [other for other in batch if is_like(other, result)]:
            # A preset may do the same work twice with other tuning: take the closer one.
            distances = [sum(o.spec.get(k) != v for k, v in result.spec.items()) for o in alike]
            yield [o for o, far in zip(alike, distances, strict=True) if far == min(distances)]


def select_compared(names: Sequence[str], results_dirs: Sequence[Path]) -> list[Selection]:
    """Select runs to compare. The first name may be `last:N`, or `last:N:KEY=VALUE`."""
    if not (names and names[0].strip().lower().startswith("last:")):
        return [select(name, results_dirs) for name in names]
    if not (match := _ROLLING.fullmatch(names[0].strip())):
        remedy = "Write it like last:7 or last:7:branch=main, with a number from 1 to 9999."
        raise Refused(f"{names[0]} is no rolling baseline.", remedy)
    if len(names) != 2:
        remedy = f"Name one after it: runs compare {names[0]} latest"
        raise Refused("A rolling baseline is chosen for one run or series.", remedy)
    judged = select(names[1], results_dirs)
    earlier = completed_batches(_folders_before(judged, list_folders(results_dirs)))
    if label := match[2]:
        earlier = [[r for r in batch if has_label(r.labels, label)] for batch in earlier]
    return [_rolling_baseline(names[0], int(match[1]), judged, earlier[::-1]), judged]


def _folders_before(judged: Selection, folders: Sequence[RunFolder]) -> Iterator[RunFolder]:
    own = {run.folder for run in judged.runs}
    is_listed = not own.isdisjoint(folders)
    began = min(map(start_time, judged.results))
    own_batches = {batch_id(result.id) for result in judged.results}
    for name, members in by_batch(folders).items():
        if not own.isdisjoint(members):
            return
        # A file, or a run of another results folder, is placed by its time.
        with suppress(Refused):
            if is_listed or (
                name not in own_batches and start_time(read_result(members[0])) < began
            ):
                yield from members


def _rolling_baseline(
    name: str, count: int, judged: Selection, newest_first: Sequence[Sequence[Result]]
) -> Selection:
    runs: list[StoredRun] = []
    caveats = []
    for group in groups_of(judged):
        result = group.results[0]
        if (model := _closest(result, newest_first)) is None:
            continue
        found = list(islice(like_runs(newest_first, model), count))
        if not is_like(model, result):
            caveats.append(
                f"No earlier run is like {result.id}, so {name} is runs like {model.id}."
            )
        elif len(found) < count:
            caveats.append(
                f"{name} found only {len(found)} of {count} earlier runs like {result.id}."
            )
        for other in (other for batch in found for other in batch):
            # The part tells `compare` which of the judged runs this one stands against.
            labels = {k: v for k, v in other.labels.items() if k != REPEAT_LABEL}
            labels[PART_LABEL] = str(group.role[1])
            runs.append(StoredRun(other.model_copy(update={"labels": labels}), None))
    if not runs:
        message = f"{name} finds no completed run to compare {judged.name} with."
        raise Refused(message, "A first run has no baseline. Else check --results-dir.")
    return Selection(name, tuple(runs), is_rolling=True, caveats=tuple(caveats))


def _closest(result: Result, newest_first: Sequence[Sequence[Result]]) -> Result | None:
    """The run that the baseline must be like: this one if possible, else the nearest."""
    others = [other for batch in newest_first for other in batch if _same_kind(other, result)]
    if any(is_like(other, result) for other in others):
        return result
    real = [other for other in others if not unreal_target(other)]
    on_its_storage = [other for other in others if _same_storage(other, result)]
    return next(iter(on_its_storage or [o for o in real if _same_work(o, result)] or real), None)
