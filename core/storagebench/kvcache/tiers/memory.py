"""A tier in real memory, the host's or a GPU's. Each access is one timed copy."""

import bisect
import itertools
import mmap
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from time import perf_counter_ns
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from storagebench.errors import RunFailed, Stopped
from storagebench.kvcache.policy import DELETE, READ, Operation, Tier
from storagebench.measure.meters import Meters
from storagebench.measure.payload import Content, Payload
from storagebench.storage.mover import Verify
from storagebench.units import MIB, format_bytes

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
    """An object may lie in several extents, so every free byte can be used."""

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


class MemoryTier:
    lanes = 1

    def __init__(
        self,
        tier: Tier,
        devices: Sequence[Memory],
        threads: int,
        payload: Payload,
        meters: Meters,
        verify: Verify,
        stopping: threading.Event,
    ) -> None:
        self.threads = threads
        self._name = tier.label
        self._devices = devices
        self._payload = payload
        self._meters = meters
        self._verify = verify
        self._stopping = stopping
        self._lock = threading.Lock()
        self._free_space = FreeSpace([device.size_bytes for device in devices])
        self._objects: dict[tuple[str, int], tuple[list[Extent], Content]] = {}
        self._generations = itertools.count()
        self._spare_staging = [devices[0].new_staging() for _ in range(threads)]

    def route(self, operation: Operation, shard: int) -> int:
        return 0

    def perform(self, operation: Operation, shard: int, lane: int) -> int:
        name = (operation.key, shard)
        if operation.action is DELETE:
            with self._lock:
                self._free_space.give_back(self._objects.pop(name)[0])
            return 0
        staging = self._spare_staging.pop()
        try:
            if operation.action is READ:
                direction, latency_ns = "read", self._read(name, staging)
            else:
                direction, latency_ns = "write", self._write(name, operation.shard_bytes, staging)
        finally:
            self._spare_staging.append(staging)
        self._meters.add(f"{self._name}.{direction}.bytes", operation.shard_bytes)
        self._meters.add(f"{self._name}.{direction}.ops")
        self._meters.observe(f"{self._name}.{direction}", latency_ns)
        return latency_ns

    def _write(self, name: tuple[str, int], size_bytes: int, staging: Bytes) -> int:
        content = self._payload.content(0, self._name, next(self._generations))
        with self._lock:
            extents = self._free_space.take(size_bytes, name[1])
        self._objects[name] = (extents, content)
        copying_ns = 0
        for device, offset, position, piece in self._pieces(extents, staging):
            content.fill(piece.data, position)
            started_ns = perf_counter_ns()
            device.put(offset, piece)
            copying_ns += perf_counter_ns() - started_ns
        return copying_ns

    def _read(self, name: tuple[str, int], staging: Bytes) -> int:
        extents, content = self._objects[name]
        copying_ns = 0
        for device, offset, position, piece in self._pieces(extents, staging):
            started_ns = perf_counter_ns()
            device.get(offset, piece)
            copying_ns += perf_counter_ns() - started_ns
            if self._verify == "off":
                continue
            wrong = content.first_mismatch(piece.data, position, sampled=self._verify == "sampled")
            if wrong is not None:
                raise RunFailed(
                    f"Wrong data read back from {name[0]}, shard {name[1]}, "
                    f"in the {self._name.upper()} tier at offset {wrong}.",
                    "Test that memory; do not trust this run's figures.",
                )
        return copying_ns

    def _pieces(
        self, extents: Sequence[Extent], staging: Bytes
    ) -> Iterator[tuple[Memory, int, int, Bytes]]:
        """The device, the offset on it, the offset in the object, and a buffer for the piece."""
        position = 0
        for device, start, length in extents:
            for offset in range(start, start + length, STAGING_BYTES):
                if self._stopping.is_set():
                    raise Stopped
                piece = staging[: start + length - offset]
                yield self._devices[device], offset, position, piece
                position += len(piece)
