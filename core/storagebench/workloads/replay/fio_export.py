"""A slice as an fio job file, with an iolog for each of its threads.

An iolog cannot delete, and fio searches its list of files for every line, so a thread's objects
are extents of one data file, and an object that goes gives its extents to later ones. The
threads use blocking calls: with a queue, fio leaves the log's last calls out of its counts, and
adds the waits between calls to their latency.
"""

import os
import re
import secrets
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel

from storagebench.checks import Finding
from storagebench.errors import BadSetting, Refused, RunFailed
from storagebench.formats.clock import Basis, TimeUnit
from storagebench.formats.outputs import guard_outputs
from storagebench.storage.location import Location
from storagebench.storage.store import ALIGNMENT_BYTES
from storagebench.storage.target import inspect_target
from storagebench.workloads.replay.plan import check_reading, settle_capacity, slice_of
from storagebench.workloads.replay.schedule import DELETE, WRITE, Lifetimes, Schedule
from storagebench.workloads.replay.spec import FioExportSpec

# fio holds the whole iolog in memory, at about 100 bytes a line.
MAX_CALLS = 50_000_000
# What fio's job files take as a comment, a variable or a list of files.
_UNSPELLABLE = re.compile(r"[;#$:\\\x00-\x1f]|\s$")

Extent = tuple[int, int]


class FioExport(BaseModel, frozen=True):
    """The summary of an fio export. Bytes include padding each object to 4 KiB."""

    job: str
    iologs: list[str]
    cache_dir: str
    space_needed_bytes: int
    bytes_made_beforehand: int
    read_bytes: int
    write_bytes: int
    scheduled_seconds: float | None
    time_unit: TimeUnit | None = None
    time_unit_basis: Basis | None = None
    findings: list[Finding] = []


class _Thread(NamedTuple):
    schedule: Schedule
    iolog: Path
    data_file: Path


def export_fio(spec: FioExportSpec) -> FioExport:
    job = Path(spec.output)
    folder = Path(spec.cache_dir or job.parent)
    _check_folders(job, folder)
    guard_outputs([("output", job)], {Path(spec.trace): "the trace to export"})
    rows = slice_of(spec).padded_to(ALIGNMENT_BYTES)
    if not 0 < rows.read_bytes + rows.write_bytes <= MAX_CALLS * spec.chunk_size:
        message = f"The slice must come to between 1 and {MAX_CALLS:,} calls of --chunk-size."
        raise Refused(message, "Take another slice, or raise --chunk-size.")
    lifetimes = Lifetimes(rows, spec.io_threads)
    target = inspect_target(Location("file", str(folder)))
    schedules = lifetimes.schedules(settle_capacity(spec, lifetimes, [target]))
    # Names of their own, since fio overwrites and then removes these files.
    stem = f"kv-replay-{secrets.token_hex(4)}"
    threads = [
        _Thread(schedule, job.with_name(f"{job.stem}-{n}.iolog"), folder / f"{stem}-{n}.bin")
        for n, schedule in enumerate(schedules)
        if schedule.peak_bytes
    ]
    iologs = {thread.iolog: _iolog(thread.schedule, spec) for thread in threads}
    _write_new_files({job: _job(threads, spec.chunk_size)} | iologs)
    return FioExport(
        job=str(job),
        iologs=list(map(str, iologs)),
        cache_dir=str(folder),
        space_needed_bytes=sum(schedule.peak_bytes for schedule in schedules),
        bytes_made_beforehand=sum(sum(each.made_beforehand.values()) for each in schedules),
        read_bytes=rows.read_bytes,
        write_bytes=rows.write_bytes,
        scheduled_seconds=rows.span_seconds / spec.trace_speedup if spec.trace_speedup else None,
        time_unit=rows.time_unit,
        time_unit_basis=rows.time_unit_basis,
        findings=list(check_reading(spec, rows)),
    )


def _check_folders(job: Path, folder: Path) -> None:
    for setting, place, path in (("output", job.parent, job), ("cache-dir", folder, folder)):
        if found := _UNSPELLABLE.search(str(path)):
            message = f"An fio job cannot name {path}, because of the {found[0]!r} in it."
            raise BadSetting(setting, message, "Use a local path without it.")
        if not os.path.isdir(place):
            raise BadSetting(setting, f"There is no folder {place}.", "Create it first.")


def _write_new_files(lines_by_path: dict[Path, Iterator[str]]) -> None:
    """Create all of the files, or none if one fails."""
    made: list[Path] = []
    try:
        for path, lines in lines_by_path.items():
            with path.open("x", encoding="utf-8", errors="surrogateescape") as file:
                made.append(path)
                file.writelines(f"{line}\n" for line in lines)
    except BaseException as error:
        for made_path in made:
            made_path.unlink()
        if isinstance(error, FileExistsError):
            remedy = "Remove it, or use another name."
            raise BadSetting("output", f"{path} already exists.", remedy) from None
        if isinstance(error, OSError):
            remedy = "Give --output a file in a writable folder with room."
            raise RunFailed(f"Cannot write {path}: {error.strerror}.", remedy) from None
        raise


def _job(threads: list[_Thread], chunk_bytes: int) -> Iterator[str]:
    yield "; The storage tier of a KV-cache trace, from storagebench-tui. Needs fio 3.31 or newer."
    yield "; Jobs named beforehand make the objects that the slice reads without writing them."
    yield from ("[global]", "ioengine=psync", "direct=1", f"bs={chunk_bytes}", "thread")
    yield from ("refill_buffers=1", "randrepeat=0", "group_reporting")
    for thread in threads:
        if made_bytes := sum(thread.schedule.made_beforehand.values()):
            yield from ("\n[beforehand]", f"filename={thread.data_file}", "rw=write", "end_fsync=1")
            call_bytes = min(chunk_bytes, made_bytes)
            yield from (f"bs={call_bytes}", f"size={made_bytes + -made_bytes % call_bytes}")
    for thread in threads:
        yield "\n[replay]\nstonewall" if thread is threads[0] else "\n[replay]"
        yield from (f"read_iolog={thread.iolog}", f"replay_redirect={thread.data_file}", "unlink=1")


def _iolog(schedule: Schedule, spec: FioExportSpec) -> Iterator[str]:
    # fio does not wait after a line whose time is 0.
    microseconds = 1
    yield from ("fio version 3 iolog", "1 data add", "1 data open")
    free: deque[Extent] = deque([(0, schedule.peak_bytes)])
    held = {key: _take(free, size) for key, size in schedule.made_beforehand.items()}
    for seconds, action, key, size_bytes in schedule:
        if action == DELETE:
            free += held.pop(key)
            continue
        if action == WRITE:
            held[key] = _take(free, size_bytes)
        if spec.trace_speedup:
            microseconds = 1 + round(seconds / spec.trace_speedup * 1e6)
        verb = "write" if action == WRITE else "read"
        for start, length in held[key]:
            for offset in range(start, start + length, spec.chunk_size):
                call_bytes = min(spec.chunk_size, start + length - offset)
                yield f"{microseconds} data {verb} {offset} {call_bytes}"
        if action == WRITE:
            yield f"{microseconds} data sync 0 0"
    yield f"{microseconds} data close"


def _take(free: deque[Extent], size_bytes: int) -> list[Extent]:
    taken: list[Extent] = []
    while size_bytes:
        start, length = free.popleft()
        if length > size_bytes:
            free.appendleft((start + size_bytes, length - size_bytes))
            length = size_bytes
        size_bytes -= length
        if taken and sum(taken[-1]) == start:
            taken[-1] = (taken[-1][0], taken[-1][1] + length)
        else:
            taken.append((start, length))
    return taken
