"""The Store seam. Keys are relative and `/`-separated; every fault is a `StorageBenchError`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Protocol

from pydantic import JsonValue

from storagebench.findings import Finding
from storagebench.measure.meters import Meters
from storagebench.storage.buffers import SLACK_BYTES, Lease
from storagebench.storage.location import Location
from storagebench.storage.s3.access import Access
from storagebench.units import MIB

NOTE_LIMIT_BYTES = 16 * MIB


@dataclass(frozen=True)
class IoShape:
    """How a rank issues I/O, settled while planning."""

    threads: int = 1
    chunk_bytes: int = MIB
    buffers: int = 1
    # What the store's library holds, and how often it copies each byte, beyond our own pool.
    library_memory_bytes: int = 0
    forced_copies: int = 0
    # Direct calls so small that a rank is fastest on one core, and nothing else to compute.
    suits_one_core: bool = False

    @property
    def memory_bytes(self) -> int:
        return self.buffers * (self.chunk_bytes + SLACK_BYTES) + self.library_memory_bytes


@dataclass(frozen=True)
class StoreContext:
    """What a store gets from the rank that opens it. The defaults suit listing and clean-up."""

    shape: IoShape = field(default_factory=IoShape)
    meters: Meters = field(default_factory=Meters)
    rank: int = 0
    report: Callable[[Finding], None] = lambda finding: None
    # What `preflight` returned on the supervisor's host; None to look on this one.
    access: Access | None = None
    # How long a remote store may leave a call unanswered.
    stall_seconds: float = 15


class Writer(Protocol):
    def append(self, lease: Lease, length: int) -> None:
        """Queue the buffer's first `length` bytes: a whole chunk, except at the object's end.

        The store now owns the lease and releases it, whether or not the write succeeds.
        """

    def commit(self) -> None:
        """Return once the whole object is durable."""

    def abort(self) -> None:
        """Wait for queued writes and leave no object behind. Never raises."""


class Reader(Protocol):
    def read(self, offset: int, length: int, buffer: memoryview) -> memoryview:
        """Exactly that range, in `buffer` or in memory of the library's. Safe from many threads."""

    def close(self) -> None: ...


class Store(Protocol):
    """Writers and readers count each call with `Meters.request`; nothing else is counted."""

    location: Location
    # False where writes are discarded, so that there is nothing to verify.
    keeps_data: bool

    def open_writer(self, key: str, size_bytes: int) -> Writer: ...

    def open_reader(self, key: str, size_bytes: int) -> Reader:
        """An object of any other size fails, at the latest when its last byte is read."""

    def evict(self, key: str) -> float | None:
        """Drop the object from this host's cache; return the share still cached, if known."""

    def size(self, key: str) -> int | None:
        """None if there is no such object."""

    def list_keys(self, prefix: str) -> Iterator[str]:
        """Every key under a prefix that ends in `/`, at any depth."""

    def list_folders(self) -> Iterator[str]:
        """The first parts of keys, without the `/`."""

    def delete(self, key: str) -> None:
        """A missing object is no error."""

    def prune(self, prefix: str) -> None:
        """Remove what holds no object under a prefix of ours: empty folders, open uploads."""

    def write_note(self, key: str, content: bytes) -> None:
        """A small object such as a manifest: whole or absent, durable, and not counted."""

    def read_note(self, key: str) -> bytes | None:
        """None if there is no such object."""

    def describe(self) -> dict[str, JsonValue]:
        """How I/O was really done, for the result."""

    def close(self) -> None: ...
