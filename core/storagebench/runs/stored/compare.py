"""Comparing runs: what was changed, then each figure's median, spread and ratio.

Partial and untrusted runs are not counted. A series compares with itself, value against value.
"""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from storagebench.checks import name_checks
from storagebench.errors import Refused
from storagebench.harness.labels import user_labels
from storagebench.harness.result import Result
from storagebench.runs.record.answer import why_untrusted
from storagebench.runs.record.figures import figures_of
from storagebench.runs.setup.request import batch_id
from storagebench.runs.setup.series import PART_LABEL, REPEAT_LABEL, describe_sweep, in_series
from storagebench.runs.stored.comparison import (
    Change,
    Comparison,
    ComparisonCell,
    ComparisonColumn,
    ComparisonRow,
    ComparisonSection,
    Judgement,
)
from storagebench.runs.stored.history import Selection
from storagebench.runs.stored.listing import (
    failed_rules,
    is_comparable,
    is_complete,
    unexpected_warnings,
)
from storagebench.runs.stored.spread import Stats, difference
from storagebench.runs.stored.time_difference import time_differences
from storagebench.units import format_bytes
from storagebench.view import Metric

_NOT_CONFIG = ("results-dir", "label")


@dataclass
class _Group:
    side: int
    source: str
    point: str
    # The workload, and which of a preset's runs of that workload this is.
    role: tuple[str, int]
    # False for one run that was picked out of its series.
    is_whole_series: bool
    results: list[Result] = field(default_factory=list)

    @property
    def counted(self) -> list[Result]:
        return [result for result in self.results if is_comparable(result)]


def compare(selections: Sequence[Selection]) -> Comparison:
    """Compare runs with the first selection. A single one gives its medians by swept value."""
    sides = [groups_of(selection, side) for side, selection in enumerate(selections)]
    by_role: dict[tuple[str, int], list[_Group]] = {}
    for group in (group for groups in sides for group in groups):
        by_role.setdefault(group.role, []).append(group)
    lettered = len(selections) > 1
    if lettered and not any(len({g.side for g in groups}) > 1 for groups in by_role.values()):
        kinds = "; ".join(f"{s.name} is {s.results[0].workload}" for s in selections)
        raise Refused(f"These runs have nothing in common: {kinds}.", "Compare like with like.")
    tables = [table for groups in by_role.values() for table in _tables(groups)]
    gaps = [fault for selection in selections for fault in selection.faults]
    gaps += [
        _why_left_out(result)
        for selection in selections
        for result in selection.results
        if not is_comparable(result)
    ]
    for groups in tables:
        gaps += [gap for group in groups for gap in _shortfall(group)]
        present = {group.side for group in groups}
        gaps += [
            f"{selection.name} has no counterpart of {groups[0].results[0].id} ({_title(groups)})."
            for side, selection in enumerate(selections)
            if side not in present
        ]
    return Comparison(sections=[_section(groups, lettered) for groups in tables], gaps=gaps)


def _why_left_out(result: Result) -> str:
    if is_complete(result):
        return f"Run {result.id} is not counted: {why_untrusted(result)}."
    cause = f" {result.error}" if result.status == "failed" else ""
    return f"Run {result.id} is partial ({result.status}), so it is not counted.{cause}"


def groups_of(selection: Selection, side: int = 0) -> list[_Group]:
    """The selection's runs, with the repeats of each together."""
    roles: dict[object, tuple[str, int]] = {}
    groups: dict[object, _Group] = {}
    for result in selection.results:
        labels, workload = result.labels, result.workload
        batch = batch_id(result.id) if in_series(labels) else result.id
        part = None if selection.is_rolling else batch, workload, labels.get(PART_LABEL)
        earlier = sum(role[0] == workload for role in roles.values())
        role = roles.setdefault(part, (workload, earlier))
        point = describe_sweep(labels)
        new = _Group(side, selection.name, point, role, selection.is_batch)
        groups.setdefault((part, point), new).results.append(result)
    return list(groups.values())


def _tables(groups: list[_Group]) -> list[list[_Group]]:
    """Group runs into tables: one for each value of matching sweeps, else one for all."""
    sides = Counter(group.side for group in groups)
    by_point: dict[str, list[_Group]] = {}
    for group in groups:
        by_point.setdefault(group.point, []).append(group)
    paired = len(sides) > 1 and max(sides.values()) > 1 and all(by_point)
    if paired and any(len(same) > 1 for same in by_point.values()):
        return list(by_point.values())
    return [groups]


def _title(groups: list[_Group]) -> str:
    first = groups[0].results[0]
    titles = {group.results[0].plan.title for group in groups}
    title = first.workload + (f": {first.plan.title}" if len(titles) == 1 else "")
    shared_point = groups[0].point if len({group.point for group in groups}) == 1 else ""
    return title + (f", {shared_point}" if shared_point else "")


def column_letter(side: int) -> str:
    return (column_letter(side // 26 - 1) if side >= 26 else "") + chr(ord("A") + side % 26)


def _section(groups: list[_Group], lettered: bool) -> ComparisonSection:
    points_differ = len({group.point for group in groups}) > 1
    columns = [
        ComparisonColumn(
            name=" ".join(
                filter(None, (column_letter(g.side) * lettered, g.point * points_differ))
            ),
            source=g.source,
            counted=[result.id for result in g.counted],
            results=g.counted,
            left_out=[result.id for result in g.results if not is_comparable(result)],
        )
        for g in groups
    ]
    changes = _changes([(group.counted or group.results)[0] for group in groups])
    notes = list(_warning_lines(groups, columns))
    if any(change.name == "version" for change in changes):
        notes.insert(0, "The tool's version differs, which can move figures on the same storage.")
    return ComparisonSection(
        title=_title(groups),
        workload=groups[0].role[0],
        columns=columns,
        changes=changes,
        rows=list(_rows(groups)),
        notes=notes,
        time_differences=[
            found
            for column in columns[1:]
            for found in time_differences(columns[0].results, column.name, column.results)
        ],
    )


def _warning_lines(groups: list[_Group], columns: list[ComparisonColumn]) -> Iterator[str]:
    """The runs' warnings, each stated once with the columns that it applies to."""
    kinds = {
        "Checks failed on": [{rule for r in g.counted for rule in failed_rules(r)} for g in groups],
        "There are warnings about": [
            {rule for r in g.counted for rule in unexpected_warnings(r)} for g in groups
        ],
    }
    for words, warnings in kinds.items():
        by_names: dict[tuple[str, ...], list[str]] = {}
        for warning in sorted(set().union(*warnings)):
            names = tuple(
                c.name for c, own in zip(columns, warnings, strict=True) if warning in own
            )
            by_names.setdefault(names, []).append(warning)
        for names, shared in by_names.items():
            where = f" (in {', '.join(names)})" if len(names) < len(columns) else ""
            yield f"{words} {name_checks(shared)}{where}."


def _shortfall(group: _Group) -> Iterator[str]:
    planned = group.results[0].labels.get(REPEAT_LABEL, "").partition("/")[2]
    if group.is_whole_series and planned not in ("", str(len(group.counted))):
        at = f" at {group.point}" if group.point else ""
        yield f"{group.source} has only {len(group.counted)} of its {planned} repeats{at}."


def _rows(groups: list[_Group]) -> Iterator[ComparisonRow]:
    readings = [[figures_of(result) for result in group.counted] for group in groups]
    figures = dict.fromkeys(figure for runs in readings for run in runs for figure in run)
    for figure in sorted(figures, key=lambda figure: not figure.headline):
        spreads = [_spread(figure, runs) for runs in readings]
        cells = [
            ComparisonCell(spread=spreads[0]),
            *(_cell(figure, spreads[0], s) for s in spreads[1:]),
        ]
        yield ComparisonRow(**figure._asdict(), cells=cells)


def _spread(figure: Metric, runs: list[dict[Metric, float]]) -> Stats | None:
    values = [run[figure] for run in runs if figure in run]
    return Stats.of(values) if values else None


def _cell(figure: Metric, baseline: Stats | None, spread: Stats | None) -> ComparisonCell:
    if baseline is None or spread is None:
        return ComparisonCell(spread=spread)
    above, below = (spread, baseline) if figure.higher_is_better else (baseline, spread)
    if not below.median:
        return ComparisonCell(spread=spread)
    ratio = above.median / below.median
    found = difference(baseline, spread)
    direction: Judgement = "better" if ratio > 1 else "worse"
    return ComparisonCell(
        spread=spread, ratio=ratio, judgement=direction if found == "differs" else found
    )


def run_config(result: Result) -> dict[str, str]:
    """Every setting and fact that could move a figure, as text."""
    io, hosts = result.plan.io, result.hosts
    mounts = [mount for host in hosts for mount in host.mounts]
    facts: dict[str, object] = {k: v for k, v in result.spec.items() if k not in _NOT_CONFIG}
    facts |= {f"label {key}": value for key, value in user_labels(result.labels).items()}
    if result.plan.targets:
        facts |= {"io-threads": io.threads, "chunk-size": format_bytes(io.chunk_bytes)}
        facts |= {"num-buffers": io.buffers}
    facts |= {f"store {name}": value for name, value in (result.store or {}).items()}
    facts |= {f"{flag} content": mark for flag, mark in result.plan.input_fingerprints.items()}
    facts |= {
        "version": result.version,
        "system": result.labels.get("system"),
        "file system": sorted({t.file_system for t in result.plan.targets if t.file_system}),
        "mounted from": sorted({t.source for t in result.plan.targets if t.source}),
        "device": sorted({mount.device for mount in mounts if mount.device}),
        "mount options": sorted({mount.options for mount in mounts if mount.options}),
        "hosts": [host.name for host in hosts],
        "kernel": sorted({host.kernel for host in hosts}),
        "processor": sorted({host.cpu_model for host in hosts if host.cpu_model}),
        "cores": sorted({host.allowed_cpus for host in hosts}),
        "memory": sorted({format_bytes(host.memory_bytes) for host in hosts}),
    }
    return {name: text for name, value in facts.items() if (text := _format_value(value))}


def _format_value(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(map(_format_value, value))
    return "" if value is None else value if isinstance(value, str) else json.dumps(value)


def _changes(results: list[Result]) -> list[Change]:
    facts = [run_config(result) for result in results]
    names = dict.fromkeys(name for known in facts for name in known)
    changes = (Change(name=name, values=[own.get(name, "-") for own in facts]) for name in names)
    return [change for change in changes if len(set(change.values)) > 1]
