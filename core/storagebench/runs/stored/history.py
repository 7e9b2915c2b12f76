"""Stored runs: listing them, and finding the ones that a name stands for."""

import os
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import groupby
from pathlib import Path

from pydantic import BaseModel, ValidationError

from storagebench.errors import Refused, RunFailed
from storagebench.formats.text import read_text
from storagebench.harness.labels import LABEL, has_label
from storagebench.harness.result import RESULT_FORMAT, Result
from storagebench.runs.record.answer import with_answer
from storagebench.runs.record.folder import RESULT_LIMIT_BYTES, RunFolder
from storagebench.runs.setup.request import batch_id
from storagebench.workloads import find_workload

# The newest run or series, and the one before it.
RECENT_NAMES = ("latest", "previous")
POLL_SECONDS = 0.1
_DATA_ERRORS = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError)
_STAMP_FORMAT = "%Y%m%d-%H%M%S"
_LIST_THEM = "storagebench-tui runs list shows the ids; add --results-dir if the run had one."


@dataclass(frozen=True)
class StoredRun:
    result: Result
    # None for a result that was read from a file of its own.
    folder: RunFolder | None


@dataclass(frozen=True)
class Selection:
    """What one name stands for: a run, or the runs that one command started."""

    name: str
    runs: tuple[StoredRun, ...]
    # Why other runs among them could not be read.
    faults: tuple[str, ...] = ()
    # The file that the results were read from, if they have no folders.
    file: Path | None = None
    # Whether it was named as `latest` or by a label, and so stands for the run just asked for.
    is_latest: bool = False
    # Whether it is `last:N`: runs of several commands, taken as repeats of one.
    is_rolling: bool = False
    # Where a rolling baseline is not what was asked for.
    caveats: tuple[str, ...] = ()

    @property
    def is_batch(self) -> bool:
        return len(self.runs) + len(self.faults) > 1 or batch_id(self.name) == self.name

    @property
    def results(self) -> list[Result]:
        return [run.result for run in self.runs]


@contextmanager
def wrap_corrupt_run(place: object) -> Iterator[None]:
    """Report an error while loading as a damaged run. Well-formed files can still be senseless."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise Refused(f"Cannot read {place}: {error.strerror}.") from None
    except _DATA_ERRORS as error:
        message = f"{place} is damaged ({_cause(error)})."
        raise Refused(message, "Repeat the run, or restore its folder.") from None


@contextmanager
def wrap_report_fault(place: object) -> Iterator[None]:
    """Report an error in using a loaded result as our fault, since the run itself is sound."""
    try:
        yield
    except _DATA_ERRORS as error:
        remedy = "Unless its files were edited, please report this fault. runs show --json works."
        raise RunFailed(f"Cannot report on {place} ({_cause(error)}).", remedy) from None


def _cause(error: Exception) -> str:
    first_line = str(error).partition("\n")[0]
    return f"{type(error).__name__}: {first_line[:120]}"


def _validate(result: Result, place: Path) -> BaseModel | None:
    """Refuse an unknown workload, or a bad start time or details. Returns the parsed details."""
    workload = find_workload(result.workload).workload
    with wrap_corrupt_run(place):
        datetime.fromisoformat(result.started_at)
        return workload.details(result)


def read_with_details(folder: RunFolder) -> tuple[Result, BaseModel | None]:
    with wrap_corrupt_run(folder.path):
        result = folder.result()
    return result, _validate(result, folder.path)


def read_result(folder: RunFolder) -> Result:
    return read_with_details(folder)[0]


def is_run_folder(path: Path) -> bool:
    folder = RunFolder(path)
    if os.path.lexists(folder.events_path):
        return True
    has_files = os.path.lexists(folder.result_path) and os.path.lexists(folder.spec_path)
    return has_files or (batch_id(path.name) is not None and os.path.isdir(path))


def list_folders(results_dirs: Iterable[Path]) -> list[RunFolder]:
    """List run folders, oldest first. One whose name is a run id is not opened."""
    folders = []
    for results_dir in dict.fromkeys(results_dirs):
        try:
            with os.scandir(results_dir) as entries:
                folders += [
                    RunFolder(results_dir / entry.name)
                    for entry in entries
                    if (batch_id(entry.name) and entry.is_dir(follow_symlinks=False))
                    or is_run_folder(Path(entry.path))
                ]
        except FileNotFoundError:
            continue
        except OSError as error:
            message = f"Cannot list {results_dir}: {error.strerror}."
            raise Refused(message, "Check --results-dir.") from None
    batches = by_batch(sorted(folders, key=lambda folder: folder.id)).values()
    ordered = []
    for _, group in groupby(sorted(batches, key=_start_stamp), key=_start_stamp):
        tied = list(group)
        for members in sorted(tied, key=_made_at) if len(tied) > 1 else tied:
            ordered += members
    return ordered


def _start_stamp(members: list[RunFolder]) -> str:
    """A batch's start as a sort key: the time in its id, or else that of its spec.toml."""
    if batch := batch_id(members[0].id):
        return batch.rpartition("-")[0]
    return time.strftime(_STAMP_FORMAT, time.localtime(_made_at(members)))


def _made_at(members: list[RunFolder]) -> float:
    try:
        return os.stat(members[0].spec_path).st_mtime
    except OSError:
        return 0


def by_batch(folders: Iterable[RunFolder]) -> dict[str, list[RunFolder]]:
    batches: dict[str, list[RunFolder]] = {}
    for folder in folders:
        batches.setdefault(batch_id(folder.id) or folder.id, []).append(folder)
    return batches


def find_folders(name: str, results_dirs: Sequence[Path]) -> list[RunFolder]:
    """Find runs by a run's or series' id or path, a unique part of an id, a label or `latest`."""
    if not name.strip():
        raise Refused("The name of the run is empty.", _LIST_THEM)
    path = Path(os.path.abspath(os.path.expanduser(name)))
    if is_run_folder(path):
        return [RunFolder(path)]
    if _is_label(name):
        return _newest_labelled(name, list_folders(results_dirs))
    if os.sep in name:
        siblings = list_folders([path.parent]) if batch_id(path.name) else []
        if series := by_batch(siblings).get(path.name):
            return series
        remedy = "Name a run's folder; for a folder of runs, use --results-dir."
        raise Refused(f"{path} is not a run's folder.", remedy)
    folders = list_folders(results_dirs)
    where = ", ".join(map(str, results_dirs))
    batches, word = by_batch(folders), name.strip().lower()
    if word in RECENT_NAMES and (age := RECENT_NAMES.index(word)) < len(batches):
        return list(batches.values())[-1 - age]
    known = {folder.id: [folder] for folder in folders} | batches
    matches = (
        [key for key in known if key == name]
        or [key for key in known if key.lower().endswith(f"-{word}")]
        or [key for key in batches if word in key.lower()]
    )
    if len(matches) > 1:
        some = ", ".join(matches[-3:])
        raise Refused(f"{name} fits {len(matches)} runs, such as {some}.", "Give more of the id.")
    if word.startswith("last:"):
        message = f"{name} is a rolling baseline, which only runs compare takes, as its first name."
        raise Refused(message, f"Write it like: storagebench-tui runs compare {name} latest")
    if not matches:
        raise Refused(f"There is no run {name} in {where}.", _LIST_THEM)
    return known[matches[0]]


def _is_label(name: str) -> bool:
    return bool(LABEL.fullmatch(name)) and not os.path.lexists(name.partition(os.sep)[0])


def _newest_labelled(label: str, folders: Sequence[RunFolder]) -> list[RunFolder]:
    for members in reversed(by_batch(folders).values()):
        labelled = []
        for folder in members:
            with suppress(Refused):
                if has_label(read_result(folder).labels, label):
                    labelled.append(folder)
        if labelled:
            return labelled
    raise Refused(f"No run has the label {label}.", _LIST_THEM)


def select(name: str, results_dirs: Sequence[Path]) -> Selection:
    """Select runs as `find_folders` does, or from a JSON result file."""
    path = Path(os.path.expanduser(name))
    if (path.suffix.lower() in (".json", ".jsonl") and not _is_label(name)) or os.path.isfile(path):
        runs = tuple(StoredRun(result, None) for result in _read_file(path))
        return Selection(name, runs, file=path)
    folders = find_folders(name, results_dirs)
    selection, batch = select_folders(folders), batch_id(folders[0].id)
    selection = replace(selection, is_latest=name.strip().lower() == "latest" or _is_label(name))
    # A series that ended after its first run is still the series, unless that run is named.
    names_the_run = folders[0].id.endswith(os.path.basename(name.strip().rstrip(os.sep)).lower())
    return replace(selection, name=batch) if batch and not names_the_run else selection


def select_folders(folders: Sequence[RunFolder]) -> Selection:
    runs, faults = [], []
    for folder in folders:
        try:
            runs.append(StoredRun(read_result(folder), folder))
        except Refused as error:
            faults.append(error)
    if not runs:
        raise faults[0]
    first_id = folders[0].id
    name = (batch_id(first_id) if len(folders) > 1 else None) or first_id
    return Selection(name, tuple(runs), tuple(fault.message for fault in faults))


def _read_file(path: Path) -> list[Result]:
    text = read_text(path, RESULT_LIMIT_BYTES).strip()
    one_a_line = text.partition("\n")[0].rstrip().endswith("}")
    try:
        documents = [line for line in text.split("\n") if line.strip()] if one_a_line else [text]
        results = [Result.model_validate_json(document) for document in documents]
    except ValidationError as error:
        fault = error.errors()[0]
        cause = ": ".join(filter(None, (".".join(map(str, fault["loc"])), fault["msg"])))
        remedy = "Name a file that runs export --format json or --json wrote."
        raise Refused(f"{path} holds no result of ours ({cause}).", remedy) from None
    for result in results:
        if result.format > RESULT_FORMAT:
            raise Refused(f"A newer release wrote {path}.", "Upgrade to open it.")
        _validate(result, path)
    with wrap_corrupt_run(path):
        return [with_answer(result) for result in results]


def running_folders(folders: Iterable[RunFolder]) -> list[RunFolder]:
    """For each batch that has not ended, its running run, or between runs the last one."""
    running = (folder for folder in folders if folder.is_live() or folder.batch_is_running())
    return [members[-1] for members in by_batch(running).values()]


def following_folder(folder: RunFolder) -> RunFolder | None:
    """The next run of an ended run's batch, once it has started; None if the batch ends."""
    state = folder.reader().advance(0)
    if state is None or state.started.next_folder is None:
        return None
    following = RunFolder(folder.path.with_name(Path(state.started.next_folder).name))
    while True:
        is_running = folder.batch_is_running()
        if following.reader().advance(0):
            return following
        if not is_running:
            return None
        time.sleep(POLL_SECONDS)


def wait_for_batch(folder: RunFolder, seconds: float) -> RunFolder | None:
    """The last run of this run's batch, once the batch has ended; None if it still goes on."""
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        members = by_batch(list_folders([folder.path.parent])).get(batch_id(folder.id) or "")
        if not running_folders(members or [folder]):
            return (members or [folder])[-1]
        time.sleep(POLL_SECONDS)
    return None
