"""The Store seam. Keys are relative and `/`-separated; every fault is a `StorageBenchError`."""

import mmap
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol

from pydantic import JsonValue

from storagebench.checks import Finding
from storagebench.measure.meters import Meters
from storagebench.storage.location import Location
from storagebench.units import KIB, MIB

MAX_METADATA_BYTES = 16 * MIB
# Direct I/O needs whole blocks, and on Lustre whole pages, which may be larger.
ALIGNMENT_BYTES = max(4 * KIB, mmap.PAGESIZE)
# Room in a buffer to widen an unaligned direct read at both ends.
SLACK_BYTES = 2 * ALIGNMENT_BYTES
# Workloads keep folders this small, so that no folder's lock or size limit is what they measure.
OBJECTS_PER_FOLDER = 1000
DEFAULT_CHUNK_BYTES = 4 * MIB
# Up to this, a request on the threads engine costs mostly the interpreter's time.
SMALL_REQUEST_BYTES = MIB
# Ends a file's name until it is renamed. Clean-up claims a dot, eight letters and `.tmp`.
TEMPORARY_ENDING = ".incoming.tmp"


def align_up(size_bytes: int) -> int:
    return size_bytes + -size_bytes % ALIGNMENT_BYTES


def aligned_chunk_bytes(asked_bytes: int | None, largest_object_bytes: int) -> int:
    return align_up(asked_bytes or min(DEFAULT_CHUNK_BYTES, max(largest_object_bytes, 1)))


@dataclass(frozen=True)
class IoConfig:
    """How a rank issues I/O, settled while planning."""

    threads: int = 1
    chunk_bytes: int = MIB
    buffers: int = 1
    # What the store's library holds, and how often it copies each byte, beyond our own pool.
    library_memory_bytes: int = 0
    forced_copies: int = 0
    # Direct calls so small that the threads engine is fastest on one core.
    suits_one_core: bool = False
    # Files only: whether each write is flushed, and whether it is made under a temporary name.
    flushes: bool = True
    renames: bool = False
    # Whether the store is asked if an object exists before each read and write.
    checks_presence: bool = False

    @property
    def memory_bytes(self) -> int:
        return self.buffers * (self.chunk_bytes + SLACK_BYTES) + self.library_memory_bytes


@dataclass(frozen=True)
class StoreContext:
    """What a store gets from the rank that opens it. The defaults suit listing and clean-up."""

    shape: IoConfig = field(default_factory=IoConfig)
    meters: Meters = field(default_factory=Meters)
    rank: int = 0
    report: Callable[[Finding], None] = lambda finding: None
    # What `preflight` returned on the supervisor's host; None to look on this one.
    access: Any = None
    # How long a remote store may leave a call unanswered.
    stall_seconds: float = 15


class Writer(Protocol):
    def write(self, offset: int, buffer: memoryview, length: int) -> None:
        """Write the buffer's first `length` bytes: a whole chunk, except at the object's end.

        Calls begin in order and may overlap. The buffer is free again once the call returns.
        """

    def commit(self) -> None:
        """Return once the whole object is there, and durable if the shape `flushes`."""

    def abort(self) -> None:
        """Leave no object behind. No write is under way. Never raises."""


class Reader(Protocol):
    def read(self, offset: int, length: int, buffer: memoryview) -> memoryview:
        """Exactly that range, in `buffer` or in memory of the library's. Safe from many threads."""

    def close(self) -> None: ...


class ObjectIo(Protocol):
    """The blocking calls that an engine's workers make, from many threads at once.

    Writers and readers count each call with `Meters.request`; nothing else is counted.
    """

    def open_writer(self, key: str, size_bytes: int) -> Writer: ...

    def open_reader(self, key: str, size_bytes: int) -> Reader:
        """An object of any other size fails, at the latest when its last byte is read."""

    def evict(self, key: str) -> float | None:
        """Drop the object from this host's cache; return the share still cached, if known."""

    def delete(self, key: str) -> None:
        """A missing object is no error."""

    def size(self, key: str) -> int | None:
        """None if there is no such object."""

    def flush(self) -> None:
        """Return once every write that has ended is durable."""


class Store(ObjectIo, Protocol):
    location: Location

    def list_keys(self, prefix: str) -> Iterator[str]:
        """Every key under a prefix that ends in `/`, at any depth."""

    def list_folders(self) -> Iterator[str]:
        """The first parts of keys, without the `/`."""

    def prune(self, prefix: str, on_progress: Callable[[], None] = ...) -> None:
        """Remove what holds no object under a prefix of ours: empty folders, open uploads."""

    def put_metadata(self, key: str, content: bytes) -> None:
        """A small object such as a manifest: whole or absent, durable, and not counted."""

    def get_metadata(self, key: str) -> bytes | None:
        """None if there is no such object."""

    def describe(self) -> dict[str, JsonValue]:
        """How I/O was really done, for the result."""

    def close(self) -> None: ...
