"""The storage tier: an object per shard, spread over one or more drives."""

import itertools
import operator
import zlib
from collections import deque
from collections.abc import Iterable, Sequence

from storagebench.engine.base import Completion, IoEngine
from storagebench.measure.meters import Meters, Totals
from storagebench.measure.payload import Payload
from storagebench.storage.store import OBJECTS_PER_FOLDER
from storagebench.workloads.kvcache.policy import DELETE, WRITE, Operation
from storagebench.workloads.kvcache.serving_engines import FolderLayout
from storagebench.workloads.kvcache.tiers.scheduler import Transfer

_RECENT_READS = 10_000


def size_class(size_bytes: int) -> int:
    """The smallest power of four that holds the size."""
    return 1 << ((size_bytes - 1).bit_length() + 1) // 2 * 2


class Staging:
    """Counts the stores that an engine would drop because its staging memory is full.

    The run still does them all, so that the drive is judged on the whole load. Whatever the drive
    finishes frees that much room, as it would have written the stores that were kept instead.
    """

    def __init__(self, size_bytes: int, meters: Meters) -> None:
        self._size_bytes = size_bytes
        self._meters = meters
        self._waiting_bytes = 0

    def offer(self, entry_bytes: int) -> None:
        self._meters.add("staging.stores")
        if self._waiting_bytes + entry_bytes <= self._size_bytes:
            self._waiting_bytes += entry_bytes
        else:
            self._meters.add("staging.dropped")
            self._meters.add("staging.dropped_bytes", entry_bytes)

    def release(self, written_bytes: int) -> None:
        self._waiting_bytes = max(0, self._waiting_bytes - written_bytes)


class StorageTier:
    """A `Backend` that writes each object to the drive that holds the fewest bytes."""

    def __init__(
        self,
        engines: Sequence[IoEngine],
        data_prefix: str,
        rank: int,
        payload: Payload,
        layout: FolderLayout = "numbered",
        staging: Staging | None = None,
    ) -> None:
        self._layout = layout
        self._staging = staging
        self.engines = engines
        self.recent_read_ns: deque[int] = deque(maxlen=_RECENT_READS)
        self._folder = f"{data_prefix}rank_{rank}/"
        self._first_content = payload.content(rank, "storage tier")
        self._drive_bytes = [0] * len(engines)
        self._writes = itertools.count()
        # Each object's drive and the number of its write, as one integer to save memory.
        self._placements: dict[str, int] = {}

    def start(self, operation: Operation, shard: int) -> Transfer:
        action, name, drives = operation.action, f"{operation.key}.tp{shard}", len(self.engines)
        if action is WRITE:
            if self._staging and not shard:
                self._staging.offer(operation.shard_bytes * operation.shards)
            drive = self._drive_bytes.index(min(self._drive_bytes))
            self._drive_bytes[drive] += operation.shard_bytes
            self._placements[name] = next(self._writes) * drives + drive
        write_number, drive = divmod(self._placements[name], drives)
        if self._layout == "numbered":
            # One folder for all would reach ext4's limit on entries at some millions of objects.
            key = f"{self._folder}{write_number // OBJECTS_PER_FOLDER}/{name}"
        elif self._layout == "hashed":
            digits = f"{zlib.crc32(name.encode()):08x}"
            key = f"{self._folder}{digits[:3]}/{digits[3:5]}/{name}"
        else:
            key = self._folder + name
        if action is DELETE:
            self._drive_bytes[drive] -= operation.shard_bytes
            del self._placements[name]
            return drive, key, None, False
        # A key that is written again gets new content, so that a stale copy cannot verify.
        return drive, key, self._first_content.following(write_number), action is WRITE

    def count(self, done: Sequence[Completion], drive: int, totals: Totals) -> list[int]:
        kind, size_bytes = done[0].op.kind, done[0].op.size_bytes
        latencies = [each.latency_ns for each in done]
        host_times = [each.host_ns for each in done]
        # A chunk is made while the store writes another, so a write's device time is all of it.
        device_times: Iterable[int] = latencies
        if kind == "read":
            device_times = map(operator.sub, latencies, host_times)
            self.recent_read_ns += latencies
        elif self._staging:
            self._staging.release(size_bytes * len(done))
        totals.histogram(f"storage.{kind}.device").record(*device_times)
        totals.histogram(f"storage.{kind}.host").record(*host_times)
        totals.histogram(f"storage.{kind}.up_to.{size_class(size_bytes)}").record(*latencies)
        if len(self.engines) > 1:
            totals.add(f"drive.{drive}.{kind}.bytes", size_bytes * len(done))
            totals.histogram(f"drive.{drive}.{kind}").record(*latencies)
        return latencies
