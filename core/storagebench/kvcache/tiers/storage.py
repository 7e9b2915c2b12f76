"""The storage tier: an object per shard, spread over one or more drives."""

import itertools
import threading
from collections import deque
from collections.abc import Sequence
from functools import lru_cache
from time import perf_counter_ns

from storagebench.kvcache.policy import DELETE, READ, WRITE, Operation
from storagebench.measure.meters import Direction, Meters
from storagebench.measure.payload import Content, Payload
from storagebench.storage.mover import Mover

_RECENT_READS = 10_000


def size_class(size_bytes: int) -> int:
    """The smallest power of four that holds the size."""
    return 1 << ((size_bytes - 1).bit_length() + 1) // 2 * 2


@lru_cache(maxsize=64)
def _histogram_names(direction: Direction, size_bytes: int) -> tuple[str, str, str]:
    stream = f"storage.{direction}"
    return f"{stream}.device", f"{stream}.host", f"{stream}.up_to.{size_class(size_bytes)}"


class _BusyClock:
    """Counts the time in which a drive has at least one operation under way."""

    def __init__(self, meters: Meters, name: str) -> None:
        self._meters = meters
        self._name = name
        self._lock = threading.Lock()
        self._under_way = 0
        self._since_ns = 0

    def shift(self, change: int) -> None:
        with self._lock:
            now_ns = perf_counter_ns()
            busy_ns = now_ns - self._since_ns if self._under_way else 0
            self._since_ns = now_ns
            self._under_way += change
        if busy_ns:
            self._meters.add(self._name, busy_ns)


class StorageTier:
    def __init__(
        self, movers: Sequence[Mover], data_prefix: str, rank: int, payload: Payload, meters: Meters
    ) -> None:
        self.lanes = len(movers)
        self.threads = movers[0].shape.threads
        self.recent_read_ns: deque[int] = deque(maxlen=_RECENT_READS)
        self._movers = movers
        self._folder = f"{data_prefix}rank_{rank}/"
        self._rank = rank
        self._payload = payload
        self._meters = meters
        self._drive_of: dict[tuple[str, int], int] = {}
        self._drive_bytes = [0] * len(movers)
        self._clocks = [_BusyClock(meters, f"drive.{n}.busy_ns") for n in range(len(movers))]
        # A key that is written again gets new content, so that a stale copy cannot verify.
        self._generations = itertools.count()
        self._generation_of: dict[str, int] = {}

    def route(self, operation: Operation, shard: int) -> int:
        if self.lanes == 1:
            return 0
        name = (operation.key, shard)
        if operation.action is WRITE:
            self._drive_of[name] = self._drive_bytes.index(min(self._drive_bytes))
            self._drive_bytes[self._drive_of[name]] += operation.shard_bytes
        elif operation.action is DELETE:
            self._drive_bytes[self._drive_of[name]] -= operation.shard_bytes
            return self._drive_of.pop(name)
        return self._drive_of[name]

    def perform(self, operation: Operation, shard: int, lane: int) -> int:
        key = f"{self._folder}{operation.key}.tp{shard}"
        mover, size_bytes = self._movers[lane], operation.shard_bytes
        self._clocks[lane].shift(1)
        try:
            if operation.action is DELETE:
                mover.store.delete(key)
                del self._generation_of[key]
                return 0
            if operation.action is READ:
                latency_ns, host_ns = mover.read(key, size_bytes, self._content(key))
                self.recent_read_ns.append(latency_ns)
                self._count("read", lane, size_bytes, latency_ns, latency_ns - host_ns, host_ns)
            else:
                self._generation_of[key] = next(self._generations)
                latency_ns, host_ns = mover.write(key, size_bytes, self._content(key))
                # A chunk is made while the store writes the one before, so nothing is taken off.
                self._count("write", lane, size_bytes, latency_ns, latency_ns, host_ns)
            return latency_ns
        finally:
            self._clocks[lane].shift(-1)

    def _content(self, key: str) -> Content:
        return self._payload.content(self._rank, key, self._generation_of[key])

    def _count(
        self,
        direction: Direction,
        drive: int,
        size_bytes: int,
        latency_ns: int,
        device_ns: int,
        host_ns: int,
    ) -> None:
        meters = self._meters
        device, host, by_size = _histogram_names(direction, size_bytes)
        meters.observe(device, device_ns)
        meters.observe(host, host_ns)
        meters.observe(by_size, latency_ns)
        if self.lanes > 1:
            meters.add(f"drive.{drive}.{direction}.bytes", size_bytes)
            meters.observe(f"drive.{drive}.{direction}", latency_ns)
