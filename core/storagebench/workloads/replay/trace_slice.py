"""The storage-tier rows of an I/O trace, ours or MLPerf's, within a span of time and bytes."""

import contextlib
import math
import os
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from storagebench.errors import BadSetting, Refused
from storagebench.formats.cells import plain_word
from storagebench.formats.clock import Basis, Clock, TimeUnit
from storagebench.formats.delimited import TableHeader, find_table
from storagebench.formats.streams import bad_line, checked_key
from storagebench.units import TIB, format_bytes, format_seconds
from storagebench.workloads.kvcache.traffic.scan import MAX_DISORDER_SECONDS

MAX_ROWS = 10_000_000
MAX_OBJECT_BYTES = TIB
_COLUMNS = ("Timestamp", "Operation", "Object_Size_Bytes", "Tier", "Key")
_NOT_A_TRACE = (
    f"An I/O trace has the columns {', '.join(_COLUMNS)}. To make one from a request trace, "
    "use kvcache run --request-trace FILE --io-trace-log OUT."
)
_IS_WRITE = {"Read": False, "Write": True}
_IS_STORAGE = {"Tier-0": False, "Tier-1": False, "Tier-2": True}
# The time, whether it writes, the size, whether it is of the storage tier, and the key.
_Row = tuple[float, bool, int, bool, str]


class Bounds(NamedTuple):
    """Which part of a trace to play. `start_seconds` counts from the first row of any tier."""

    start_seconds: float = 0
    duration_seconds: float | None = None
    max_bytes: int | None = None
    time_unit: TimeUnit | None = None


@dataclass(frozen=True)
class TraceSlice:
    """Rows in order of time, from 0 s; the rows of one key keep the file's order."""

    seconds: NDArray[np.float64]
    is_write: NDArray[np.bool_]
    size_bytes: NDArray[np.int64]
    keys: NDArray[np.int64]
    """Numbered in order of appearance: a trace's text never becomes a file name."""
    first_row_seconds: float
    """Where in the trace the slice's first row is."""
    first_resized_line: int | None
    """A read of another size than its key's object. It is given an object of its own."""
    time_unit: TimeUnit | None = None
    """None where the times are dates."""
    time_unit_basis: Basis | None = None

    def padded_to(self, unit_bytes: int) -> Self:
        return replace(self, size_bytes=self.size_bytes + -self.size_bytes % unit_bytes)

    @property
    def span_seconds(self) -> float:
        return float(self.seconds[-1])

    @property
    def write_bytes(self) -> int:
        return int(self.size_bytes[self.is_write].sum())

    @property
    def read_bytes(self) -> int:
        return int(self.size_bytes[~self.is_write].sum())


def read_slice(path: Path, bounds: Bounds) -> TraceSlice:
    """Read a slice of a trace. The last is cached, as a form plans again after every edit."""
    stamp = None
    with contextlib.suppress(OSError):
        stamp = os.stat(path).st_ctime_ns, os.stat(path).st_size
    return _read_slice(path, bounds, stamp)


@lru_cache(maxsize=1)
def _read_slice(path: Path, bounds: Bounds, _stamp: object) -> TraceSlice:
    times, writes, sizes, keys = array("d"), array("b"), array("q"), array("q")
    numbers: dict[str | tuple[str, int], int] = {}
    first_resized_line = None
    latest_seconds, object_bytes = array("d"), array("q")
    bytes_left = bounds.max_bytes or 1 << 62
    table = find_table(path, {"io": _COLUMNS}, _NOT_A_TRACE)
    clock = Clock(table.cell_reader(), "Timestamp", "s", bounds.time_unit)
    for line, seconds, is_write, size_bytes, key in _storage_rows(table, clock, bounds):
        if (bytes_left := bytes_left - size_bytes) < 0:
            if times:
                break
            cause = f"--max-bytes is less than the first object, of {format_bytes(size_bytes)}."
            raise BadSetting("max-bytes", cause, "Raise it.")
        if len(times) == MAX_ROWS:
            raise Refused(
                f"{path} has more storage rows than the limit of {MAX_ROWS:,} for one replay.",
                "Take a slice with --start, --duration or --max-bytes.",
            )
        number = numbers.setdefault(key, len(numbers))
        if not is_write and number < len(object_bytes) and size_bytes != object_bytes[number]:
            first_resized_line = first_resized_line or line
            number = numbers.setdefault((key, size_bytes), len(numbers))
        if number == len(object_bytes):
            latest_seconds.append(seconds)
            object_bytes.append(size_bytes)
        object_bytes[number] = size_bytes
        latest_seconds[number] = seconds = max(seconds, latest_seconds[number])
        times.append(seconds)
        writes.append(is_write)
        sizes.append(size_bytes)
        keys.append(number)
    if bounds.time_unit and not clock.unit:
        message = "--trace-time-unit has no effect where no timestamp is a number."
        raise BadSetting("trace-time-unit", message, "Leave it out.")
    order = np.argsort(times, kind="stable")
    first_row_seconds = times[order[0]]
    return TraceSlice(
        seconds=np.asarray(times)[order] - first_row_seconds,
        is_write=np.asarray(writes, dtype=np.bool_)[order],
        size_bytes=np.asarray(sizes)[order],
        keys=np.asarray(keys)[order],
        first_row_seconds=max(0.0, first_row_seconds),
        first_resized_line=first_resized_line,
        time_unit=clock.unit,
        time_unit_basis=clock.basis if clock.unit else None,
    )


def _storage_rows(
    table: TableHeader, clock: Clock, bounds: Bounds
) -> Iterator[tuple[int, float, bool, int, str]]:
    """Read the storage rows near the slice, at least one, without reading the whole trace."""
    path = table.path
    start = bounds.start_seconds or -math.inf
    end = bounds.start_seconds + (bounds.duration_seconds or math.inf)
    first = next(_rows(table, clock), None)
    if first is None:
        raise Refused(f"{path} has no rows.", "Check that it is the right file.")
    origin = first[1][0]
    latest = 0.0
    found_any = False
    for line, row in _rows(table, clock, origin + start - MAX_DISORDER_SECONDS):
        time, is_write, size_bytes, is_storage, key = row
        seconds = time - origin
        if seconds > latest:
            latest = seconds
            if seconds > end + MAX_DISORDER_SECONDS:
                break
        elif seconds < latest - MAX_DISORDER_SECONDS:
            cause = f"its time is {latest - seconds:,.0f} s before that of an earlier row"
            raise bad_line(path, line, cause, "Sort the file by time.")
        if is_storage and start <= seconds < end:
            found_any = True
            yield line, seconds, is_write, size_bytes, key
    if not found_any:
        raise _nothing_to_play(table, clock, origin)


def _nothing_to_play(table: TableHeader, clock: Clock, origin: float) -> Refused:
    path = table.path
    times = (time - origin for _, (time, _, _, is_storage, _) in _rows(table, clock) if is_storage)
    first = next(times, None)
    if first is None:
        return Refused(
            f"{path} has no Tier-2 rows: its data never reached the storage tier.",
            "Trace again for longer, or with smaller GPU and CPU tiers.",
        )
    return BadSetting(
        "start",
        f"That slice of {path} has no Tier-2 rows; they run from "
        f"{format_seconds(max(0, first))} to {format_seconds(max(times, default=first))}.",
        "Change --start or --duration.",
    )


def _rows(
    table: TableHeader, clock: Clock, from_time: float = -math.inf
) -> Iterator[tuple[int, _Row]]:
    cells = table.cell_reader()
    # The shards of an entry repeat its time and size, and reading those is most of the work.
    read_time = lru_cache(maxsize=16)(clock.seconds)

    @lru_cache(maxsize=256)
    def read_rest(operation: str, size: str, tier: str) -> tuple[bool, int, bool]:
        size_bytes = cells.count(size, "Object_Size_Bytes")
        if size_bytes > MAX_OBJECT_BYTES:
            raise ValueError(f"the object is over the limit of {format_bytes(MAX_OBJECT_BYTES)}")
        is_write = _choose(operation, _IS_WRITE, "Operation")
        return is_write, size_bytes, _choose(tier, _IS_STORAGE, "Tier")

    def parse(time: str, operation: str, size: str, tier: str, key: str) -> _Row:
        if not (key := key.strip(" \t\0")):
            raise ValueError("Key is empty")
        return read_time(time), *read_rest(operation, size, tier), checked_key(key, "Key")

    # Skipping looks ahead, which must not happen before the first row has set the clock's unit.
    return table.rows(parse, (lambda row: row[0] < from_time) if from_time > -math.inf else None)


def _choose(text: str, meanings: dict[str, bool], column: str) -> bool:
    for name, meaning in meanings.items():
        if text == name or plain_word(text) == plain_word(name):
            return meaning
    raise ValueError(f"{column} is {text[:40]!r}, not one of {', '.join(meanings)}")
