"""Checks that several rules share."""

import posixpath
import re
from collections.abc import Collection, Iterable

from storagebench.checks import Outcome
from storagebench.mlperf.rulebook import Ruling, Rulings, known, require
from storagebench.submission.fields import FieldSet, State
from storagebench.submission.folders import Folder
from storagebench.submission.runs import Run, time_in_name
from storagebench.units import MIB

RESTORE = "Copy it again from the machine that ran the benchmark."
_NOTES = re.compile(
    r".*\.md|results\.(csv|json)|(LICENSE|README).*|(mlperf-results|submission)\.yaml"
)
_DF_ROW = re.compile(r"^(\S+)[ \t].{1,200}\d%[ \t]+(/.*?)[ \t\r]*$", re.MULTILINE)
_LOG_ENDS_BYTES = 1 * MIB


def missing_evidence_severity(has_provenance: bool) -> Outcome:
    """Fails runs from MLCommons' later tool, and warns for others, as the v3.0 review did."""
    return Outcome.FAIL if has_provenance else Outcome.WARNING


def unexpected_entries(folder: Folder, allowed: Collection[str]) -> Rulings:
    """Fails unexpected folders, and warns of unexpected files, which cannot hide results."""
    for name in (*folder.folder_names, *folder.listing.unusable):
        if name not in allowed and not name.startswith("."):
            problem = "The layout has no place for this entry."
            yield Ruling(Outcome.FAIL, problem, sorted(allowed), name, folder.path_of(name))
    for name in sorted(folder.files):
        if not name.startswith(".") and not _NOTES.fullmatch(name):
            problem = "The layout has no place for this file."
            path = folder.path_of(name)
            yield Ruling(
                Outcome.WARNING, problem, "only notes and tables", name, path, "Remove it."
            )


def missing_folders(parent: Folder, names: Iterable[str]) -> Rulings:
    for name in names:
        if name not in parent.folder_names:
            problem = f"The {name} folder is missing."
            yield Ruling(
                Outcome.FAIL, problem, f"{name}/", parent.folder_names, parent.path_of(name)
            )


def misnamed_runs(parent: Folder) -> Rulings:
    names = [folder.name for folder in parent.folders if not time_in_name(folder)]
    for name in (*names, *parent.listing.unusable):
        problem = "This is not a run folder with a timestamp for its name."
        remedy = "Keep the names that the tool gave its run folders, and remove anything else."
        yield Ruling(Outcome.FAIL, problem, "YYYYMMDD_HHMMSS", name, parent.path_of(name), remedy)


def file_errors(record: FieldSet, outcome: Outcome = Outcome.FAIL) -> Rulings:
    """Reports an unreadable file or its bad fields. A missing file is not reported."""
    if record.state in (State.DAMAGED, State.PRUNED):
        expected = "the file as the tool wrote it"
        yield Ruling(outcome, record.problem, expected, record.detail, record.path, RESTORE)
    for key, expected, found in record.bad_fields:
        problem = f"{record.label} has a wrong or missing {key}."
        yield Ruling(outcome, problem, expected, found, record.path, RESTORE)


def required_file_errors(record: FieldSet, outcome: Outcome = Outcome.FAIL) -> Rulings:
    """As `file_errors`, but a missing file fails."""
    if record.state is State.MISSING:
        yield Ruling(
            Outcome.FAIL, record.problem, "the file", record.detail or "nothing", record.path
        )
    yield from file_errors(record, outcome)


def separate_filesystems(run: Run, data_argument: str) -> Rulings:
    """Rules 3.4.2, 4.4.2 and 5.4.2: the tool's own probe, or else `df` output in its log."""
    if uses_object_api(run):
        return
    yield from file_errors(run.separation)
    problem = "Data and results are on one file system."
    if run.separation.has("is_shared"):
        is_shared = run.separation.is_shared
        found = "one file system" if is_shared else "two file systems"
        yield require(not is_shared, problem, "two file systems", found, path=run.separation.path)
    elif devices := _devices_in_log(run, data_argument):
        yield require(devices[0] != devices[1], problem, "two file systems", devices)
    elif run.separation.state is State.MISSING:
        yield Ruling(
            missing_evidence_severity(run.has_provenance),
            "Nothing shows that data and results are on different file systems.",
            "fs_separation.json, or df output in the stdout log",
            "neither",
            remedy="Include fs_separation.json: mlpstorage now rejects a run without evidence.",
        )


def uses_object_api(run: Run) -> bool:
    described = known(lambda: run.workload.description.benchmark_api)
    return (described or known(lambda: run.metadata.argument("data_access_protocol"))) == "object"


def _devices_in_log(run: Run, data_argument: str) -> list[str] | None:
    mounts: dict[str, str] = {}
    for name in run.folder.files_ending(".stdout.log"):
        log = b"\n".join(run.folder.head_and_tail(name, _LOG_ENDS_BYTES)).decode(errors="replace")
        table = log.partition("Mounted on")[2][: 64 * 1024]
        mounts |= {mount.rstrip("/") + "/": device for device, mount in _DF_ROW.findall(table)}
    if not mounts:
        return None
    devices = []
    for argument in (data_argument, "results_dir"):
        folder = posixpath.normpath(run.metadata.argument(argument) or ".") + "/"
        mount = max((mount for mount in mounts if folder.startswith(mount)), key=len, default=None)
        if mount is None:
            return None
        devices.append(mounts[mount])
    return devices
