"""One node's requests on a virtual clock: each loads its hits, then prefills the rest."""

import heapq
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from storagebench.workloads.kvcache.policy import CPU, STORAGE
from storagebench.workloads.kvcache.sizing.demand import Amounts, Demand


class Speeds(NamedTuple):
    """In bytes a second, for the whole node."""

    cpu: float
    storage_read: float
    storage_write: float


class Waits(NamedTuple):
    """By request, in seconds from its arrival."""

    load: Amounts
    first_token: Amounts


def simulate(
    arrivals: Amounts,
    demands: Sequence[Demand],
    prefill_seconds: Amounts,
    speeds: Speeds,
    replicas: int,
) -> Waits:
    """Queue each request for RAM, for the drives and for a replica of the model.

    Each queue serves in order of arrival. A request's new blocks are written once it has been
    prefilled. While the drives have both loads and writes to do, each gets half of their time.
    `prefill_seconds` are those of all the replicas together.
    """
    cpu, storage = demands[CPU], demands[STORAGE]
    copy_seconds = (cpu.awaited_read_bytes + cpu.awaited_write_bytes) / speeds.cpu
    copied_at = np.where(copy_seconds > 0, _served_in_order(arrivals, copy_seconds), arrivals)
    load_seconds = (
        storage.awaited_read_bytes / speeds.storage_read
        + storage.awaited_write_bytes / speeds.storage_write
    )
    write_seconds = (storage.write_bytes - storage.awaited_write_bytes) / speeds.storage_write
    node = _NodeQueues(replicas, (prefill_seconds * replicas).tolist(), write_seconds.tolist())
    loaded_at = copied_at.tolist()
    for request in np.flatnonzero(load_seconds == 0).tolist():
        node.queue_prefill(request, loaded_at[request])
    loads_end = 0.0
    for request in np.flatnonzero(load_seconds).tolist():
        start = max(loads_end, float(arrivals[request]))
        loads_end = node.load(start, float(load_seconds[request]))
        loaded_at[request] = max(loaded_at[request], loads_end)
        node.queue_prefill(request, loaded_at[request])
    node.prefill_until(np.inf)
    return Waits(np.array(loaded_at) - arrivals, np.array(node.first_token_at) - arrivals)


def _served_in_order(arrivals: Amounts, seconds: Amounts) -> Amounts:
    """Each request's finishing time at a single first-in, first-out server."""
    worked = np.cumsum(seconds)
    ends: Amounts = worked + np.maximum.accumulate(arrivals - (worked - seconds))
    return ends


class _NodeQueues:
    """The GPUs' queue, and the writes that they leave for the drives."""

    def __init__(
        self, replicas: int, prefill_seconds: list[float], write_seconds: list[float]
    ) -> None:
        self.first_token_at = [0.0] * len(prefill_seconds)
        self._prefill_seconds = prefill_seconds
        self._write_seconds = write_seconds
        # Heaps: when each replica is free, loaded requests, and writes with the time they appear.
        self._free_at = [0.0] * replicas
        self._ready: list[tuple[float, int]] = []
        self._writes: list[tuple[float, float]] = []
        self._writes_end = 0.0

    def queue_prefill(self, request: int, ready_at: float) -> None:
        heapq.heappush(self._ready, (ready_at, request))

    def prefill_until(self, now: float) -> None:
        while self._ready and self._ready[0][0] <= now:
            ready_at, request = heapq.heappop(self._ready)
            end = max(ready_at, self._free_at[0]) + self._prefill_seconds[request]
            heapq.heapreplace(self._free_at, end)
            self.first_token_at[request] = end
            if seconds := self._write_seconds[request]:
                heapq.heappush(self._writes, (end, seconds))

    def load(self, start: float, seconds: float) -> float:
        """The end time of a load that needs the drives for `seconds`, sharing them with writes."""
        now, left = start, seconds
        while True:
            self._take_writes(now)
            shared = min(left, max(0.0, self._writes_end - now))
            end = now + left + shared
            # Go only as far as the next moment at which more writes may appear.
            until = min([end, *(heap[0][0] for heap in (self._ready, self._writes) if heap)])
            shared = min(shared, (until - now) / 2)
            self._writes_end += shared
            if until == end:
                return end
            left -= until - now - shared
            now = until

    def _take_writes(self, now: float) -> None:
        self.prefill_until(now)
        while self._writes and self._writes[0][0] <= now:
            appears_at, seconds = heapq.heappop(self._writes)
            self._writes_end = max(self._writes_end, appears_at) + seconds
