"""A slice as each rank's list of reads, writes and deletes.

A trace logs no deletions, but its future is known: an object stays until its room is needed,
and then those that are never used again go, the longest unused first.
"""

from array import array
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Final

import numpy as np
from numpy.typing import NDArray

from storagebench.workloads.replay.trace_slice import TraceSlice

READ: Final = 0
WRITE: Final = 1
DELETE: Final = 2


@dataclass
class Schedule:
    """A rank's operations in order. A write is of a new key, after the deletes that make room."""

    made_beforehand: dict[int, int] = field(default_factory=dict)
    """The size of each object that is read before any write of it, by key."""
    seconds: "array[float]" = field(default_factory=lambda: array("d"))
    actions: "array[int]" = field(default_factory=lambda: array("b"))
    keys: "array[int]" = field(default_factory=lambda: array("q"))
    size_bytes: "array[int]" = field(default_factory=lambda: array("q"))
    peak_bytes: int = 0

    def __len__(self) -> int:
        return len(self.actions)

    def __iter__(self) -> Iterator[tuple[float, int, int, int]]:
        return zip(self.seconds, self.actions, self.keys, self.size_bytes, strict=True)

    def add(self, seconds: float, action: int, key: int, size_bytes: int) -> None:
        self.seconds.append(seconds)
        self.actions.append(action)
        self.keys.append(key)
        self.size_bytes.append(size_bytes)


class Lifetimes:
    """When each object of a slice is needed. Keys are dealt to the ranks in turn."""

    def __init__(self, rows: TraceSlice, ranks: int) -> None:
        self._rows = rows
        self.ranks = ranks
        # Grouped by key, an object's rows run from a write, or the key's first row, to the next.
        by_key = np.argsort(rows.keys, kind="stable")
        begins = rows.is_write[by_key] | (np.diff(rows.keys[by_key], prepend=-1) != 0)
        self._is_last_use = np.empty_like(begins)
        self._is_last_use[by_key] = np.append(begins[1:], True)
        self._unwritten_rows = np.sort(by_key[begins & ~rows.is_write[by_key]])
        self._least_by_rank = [self._least_bytes(rank) for rank in range(ranks)]

    @property
    def least_bytes(self) -> int:
        """The smallest capacity that keeps every object until its last read."""
        return sum(self._least_by_rank)

    def schedules(self, capacity_bytes: int) -> tuple[Schedule, ...]:
        """A schedule for each rank, within its own part of the capacity so that none waits."""
        return tuple(
            self._schedule(rank, capacity_bytes * least // max(1, self.least_bytes))
            for rank, least in enumerate(self._least_by_rank)
        )

    def _own_rows(self, rank: int) -> NDArray[np.intp]:
        return np.flatnonzero(self._rows.keys % self.ranks == rank)

    def _made_beforehand(self, rank: int) -> dict[int, int]:
        rows = self._rows
        own = self._unwritten_rows[rows.keys[self._unwritten_rows] % self.ranks == rank]
        return dict(zip(rows.keys[own].tolist(), rows.size_bytes[own].tolist(), strict=True))

    def _least_bytes(self, rank: int) -> int:
        own = self._own_rows(rank)
        written = self._rows.size_bytes[own] * self._rows.is_write[own]
        released = self._rows.size_bytes[own] * self._is_last_use[own]
        growth = np.cumsum(written - released) + released
        return sum(self._made_beforehand(rank).values()) + int(growth.max(initial=0))

    def _schedule(self, rank: int, capacity_bytes: int) -> Schedule:
        rows, own = self._rows, self._own_rows(rank)
        schedule = Schedule(self._made_beforehand(rank))
        schedule.peak_bytes = used_bytes = sum(schedule.made_beforehand.values())
        finished: OrderedDict[int, int] = OrderedDict()
        columns = rows.seconds, rows.is_write, rows.keys, rows.size_bytes, self._is_last_use
        for seconds, is_write, key, size_bytes, is_last_use in zip(
            *(column[own].data for column in columns), strict=True
        ):
            if is_write:
                used_bytes += size_bytes
                if key in finished:
                    finished.move_to_end(key, last=False)
                while key in finished or used_bytes > capacity_bytes:
                    victim, victim_bytes = finished.popitem(last=False)
                    schedule.add(seconds, DELETE, victim, victim_bytes)
                    used_bytes -= victim_bytes
                schedule.peak_bytes = max(schedule.peak_bytes, used_bytes)
            schedule.add(seconds, WRITE if is_write else READ, key, size_bytes)
            if is_last_use:
                finished[key] = size_bytes
        return schedule
