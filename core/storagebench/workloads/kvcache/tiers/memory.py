"""A tier in real memory, the host's or a GPU's. Each access is one timed copy."""

import bisect
import itertools
import mmap
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from storagebench.engine.base import Completion, EngineSetup
from storagebench.engine.threads import ThreadEngine
from storagebench.errors import RunFailed
from storagebench.measure.meters import Meters, Totals
from storagebench.measure.payload import Content, Payload
from storagebench.measure.verifier import Verifier, Verify
from storagebench.units import MIB, format_bytes
from storagebench.workloads.kvcache.policy import DELETE, WRITE, Operation, TierLevel
from storagebench.workloads.kvcache.tiers.scheduler import Transfer

STAGING_BYTES = 2 * MIB
Bytes = NDArray[np.uint8]


class Memory(Protocol):
    """One device's memory. A copy returns only when it is complete."""

    size_bytes: int

    def new_staging(self) -> Bytes:
        """STAGING_BYTES of host memory that this device copies to and from at full speed."""

    def put(self, offset: int, data: Bytes) -> None: ...

    def get(self, offset: int, into: Bytes) -> None: ...


class HostMemory:
    def __init__(self, size_bytes: int) -> None:
        self.size_bytes = size_bytes
        try:
            mapping = mmap.mmap(-1, size_bytes, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
        except OSError as error:
            message = f"Cannot get {format_bytes(size_bytes)} for the CPU tier: {error.strerror}."
            raise RunFailed(message, "Lower --cpu-mem-gb.") from None
        if sys.platform == "linux":
            with suppress(OSError):
                mapping.madvise(mmap.MADV_HUGEPAGE)
        self._bytes: Bytes = np.frombuffer(mapping, np.uint8)

    def touch(self) -> Iterator[None]:
        """Fault the pages in, piece by piece, so that no timed write pays for it."""
        for start in range(0, self.size_bytes, 256 * MIB):
            self._bytes[start : start + 256 * MIB : mmap.PAGESIZE] = 0
            yield

    def new_staging(self) -> Bytes:
        return np.empty(STAGING_BYTES, np.uint8)

    def put(self, offset: int, data: Bytes) -> None:
        self._bytes[offset : offset + len(data)] = data

    def get(self, offset: int, into: Bytes) -> None:
        into[:] = self._bytes[offset : offset + len(into)]


class Extent(NamedTuple):
    device: int
    offset: int
    length: int


class FreeSpace:
    """Allocates memory as extents. An object may have several, so every free byte is usable."""

    def __init__(self, device_bytes: Sequence[int]) -> None:
        self._free = [[(0, size)] if size else [] for size in device_bytes]

    def take(self, size_bytes: int, preferred_device: int) -> list[Extent]:
        extents = []
        for turn in range(len(self._free)):
            device = (preferred_device + turn) % len(self._free)
            free = self._free[device]
            while size_bytes and free:
                offset, length = free.pop(0)
                if length > size_bytes:
                    free.insert(0, (offset + size_bytes, length - size_bytes))
                extents.append(Extent(device, offset, min(length, size_bytes)))
                size_bytes -= extents[-1].length
        assert not size_bytes, "a write started before there was room for it"
        return extents

    def give_back(self, extents: Sequence[Extent]) -> None:
        for device, offset, length in extents:
            free = self._free[device]
            index = bisect.bisect(free, (offset, 0))
            if index < len(free) and free[index][0] == offset + length:
                length += free.pop(index)[1]
            if index and sum(free[index - 1]) == offset:
                free[index - 1] = (free[index - 1][0], free[index - 1][1] + length)
            else:
                free.insert(index, (offset, length))


class MemoryStore:
    """Objects in one or more devices' memory, for an engine to write and read."""

    def __init__(self, devices: Sequence[Memory]) -> None:
        self._devices = devices
        self._lock = threading.Lock()
        self._free_space = FreeSpace([device.size_bytes for device in devices])
        self._objects: dict[str, _MemoryObject] = {}

    def open_writer(self, key: str, size_bytes: int) -> "_MemoryObject":
        """Open an object for writing, on the device that its key's shard number picks."""
        with self._lock:
            extents = self._free_space.take(size_bytes, int(key.rpartition(" ")[2]))
        self._objects[key] = _MemoryObject(self._devices, extents)
        return self._objects[key]

    def open_reader(self, key: str, size_bytes: int) -> "_MemoryObject":
        return self._objects[key]

    def evict(self, key: str) -> None:
        return None

    def delete(self, key: str) -> None:
        with self._lock:
            self._free_space.give_back(self._objects.pop(key).extents)

    def size(self, key: str) -> int | None:
        found = self._objects.get(key)
        return None if found is None else sum(extent.length for extent in found.extents)

    def flush(self) -> None:
        pass


class _MemoryObject:
    def __init__(self, devices: Sequence[Memory], extents: list[Extent]) -> None:
        self._devices = devices
        self.extents = extents

    def write(self, offset: int, buffer: memoryview, length: int) -> None:
        for device, at, piece in self._pieces(offset, buffer[:length]):
            device.put(at, piece)

    def read(self, offset: int, length: int, buffer: memoryview) -> memoryview:
        for device, at, piece in self._pieces(offset, buffer[:length]):
            device.get(at, piece)
        return buffer[:length]

    def close(self) -> None:
        pass

    commit = abort = close

    def _pieces(self, offset: int, data: memoryview) -> Iterator[tuple[Memory, int, Bytes]]:
        """Split data at the extents' edges, as the device, the offset on it, and the piece."""
        rest = np.frombuffer(data, np.uint8)
        for device, start, length in self.extents:
            if offset < length:
                piece, rest = rest[: length - offset], rest[length - offset :]
                yield self._devices[device], start + offset, piece
                if not len(rest):
                    return
            offset = max(offset - length, 0)


class MemoryTier:
    """A `Backend` whose latency is the time of its copies alone."""

    def __init__(
        self,
        tier: TierLevel,
        devices: Sequence[Memory],
        threads: int,
        payload: Payload,
        meters: Meters,
        verify: Verify,
    ) -> None:
        self._name = tier.label
        self._payload = payload
        self._contents: dict[str, Content] = {}
        self._generations = itertools.count()
        where = f"in the {tier.name} tier"
        verifier = Verifier(verify, meters, lambda key: f"{key}, {where}", "Test that memory")
        buffers = [devices[0].new_staging().data for _ in range(threads)]
        # The engine's own meters are the storage tier's, so they are left unread.
        setup = EngineSetup(threads, STAGING_BYTES, buffers, Meters())
        self.engines = (ThreadEngine(MemoryStore(devices), verifier, setup),)

    def start(self, operation: Operation, shard: int) -> Transfer:
        key = f"{operation.key}, shard {shard}"
        if operation.action is WRITE:
            self._contents[key] = self._payload.content(0, self._name, next(self._generations))
        content = self._contents.pop(key) if operation.action is DELETE else self._contents[key]
        return 0, key, content, False

    def count(self, done: Sequence[Completion], drive: int, totals: Totals) -> list[int]:
        name, latencies = f"{self._name}.{done[0].op.kind}", [each.call_ns for each in done]
        totals.add(f"{name}.bytes", done[0].op.size_bytes * len(done))
        totals.add(f"{name}.ops", len(done))
        totals.histogram(name).record(*latencies)
        return latencies

    def close(self) -> None:
        self.engines[0].close()
