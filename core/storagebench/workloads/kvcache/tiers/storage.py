"""The storage tier: an object per shard, spread over one or more drives."""

import itertools
import zlib
from collections import deque
from collections.abc import Sequence
from functools import lru_cache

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


@lru_cache(maxsize=64)
def _histogram_names(direction: str, size_bytes: int) -> tuple[str, str, str]:
    stream = f"storage.{direction}"
    return f"{stream}.device", f"{stream}.host", f"{stream}.up_to.{size_class(size_bytes)}"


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
        name, drives = f"{operation.key}.tp{shard}", len(self.engines)
        if operation.action is WRITE:
            if self._staging and not shard:
                self._staging.offer(operation.shard_bytes * operation.shards)
            drive = self._drive_bytes.index(min(self._drive_bytes))
            self._drive_bytes[drive] += operation.shard_bytes
            self._placements[name] = next(self._writes) * drives + drive
        write_number, drive = divmod(self._placements[name], drives)
        key = f"{self._folder}{self._subfolder(name, write_number)}{name}"
        if operation.action is DELETE:
            self._drive_bytes[drive] -= operation.shard_bytes
            del self._placements[name]
            return Transfer(drive, key, None, False)
        # A key that is written again gets new content, so that a stale copy cannot verify.
        content = self._first_content.following(write_number)
        return Transfer(drive, key, content, operation.action is WRITE)

    def count(self, done: Completion, drive: int, totals: Totals) -> int:
        op, latency_ns, host_ns = done[:3]
        device, host, by_size = _histogram_names(op.kind, op.size_bytes)
        # A chunk is made while the store writes another, so a write's device time is all of it.
        device_ns = latency_ns
        if op.kind == "read":
            device_ns -= host_ns
            self.recent_read_ns.append(latency_ns)
        elif self._staging:
            self._staging.release(op.size_bytes)
        totals.histogram(device).record(device_ns)
        totals.histogram(host).record(host_ns)
        totals.histogram(by_size).record(latency_ns)
        if len(self.engines) > 1:
            totals.add(f"drive.{drive}.{op.kind}.bytes", op.size_bytes)
            totals.histogram(f"drive.{drive}.{op.kind}").record(latency_ns)
        return latency_ns

    def _subfolder(self, name: str, write_number: int) -> str:
        if self._layout == "numbered":
            # One folder for all would reach ext4's limit on entries at some millions of objects.
            return f"{write_number // OBJECTS_PER_FOLDER}/"
        if self._layout == "hashed":
            digits = f"{zlib.crc32(name.encode()):08x}"
            return f"{digits[:3]}/{digits[3:5]}/"
        return ""
