"""What the libraries' transports share: parts of writers, and help for native libraries."""

import ctypes
import os
import platform
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from time import perf_counter_ns

from storagebench.storage.s3.endpoints import COPY_NS, EndpointStats
from storagebench.storage.s3.errors import Remote, diagnose_library, wrong_length

# Takes the start and the end of a range, and returns what the object holds of it, in pieces.
Fetch = Callable[[int, int], Sequence[bytes | memoryview]]

# glibc's numbers for these settings of `mallopt`.
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_NEVER = -1
# For the library's receive buffers, and the gaps between allocations.
_SPARE_PARTS = 2


class SinglePut:
    """A writer for an object of at most one part, sent in one request."""

    def __init__(self, put: Callable[[memoryview], None], stats: EndpointStats) -> None:
        self._put = put
        self._stats = stats
        self._is_sent = False

    def write(self, offset: int, buffer: memoryview, length: int) -> None:
        started_ns = perf_counter_ns()
        self._put(buffer[:length])
        self._stats.finished("write", length, perf_counter_ns() - started_ns)
        self._is_sent = True

    def commit(self) -> None:
        if not self._is_sent:
            self.write(0, memoryview(b""), 0)

    def abort(self) -> None:
        """A put is whole or absent. One that got through is left to the run's clean-up."""


class InOrder:
    """Lets overlapping writes into a stream one at a time, by their offsets."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._offset = 0
        self._error: BaseException | None = None

    @contextmanager
    def turn(self, offset: int, length: int) -> Iterator[None]:
        """Once a write has failed, the later ones raise its error."""
        with self._changed:
            self._changed.wait_for(lambda: self._offset == offset or self._error)
            if self._error:
                raise self._error
            try:
                yield
            except BaseException as error:
                self._error = error
                raise
            finally:
                self._offset += length
                self._changed.notify_all()


class NativeCalls:
    """Times calls to s3torchconnector or s3dlio, and translates their errors."""

    def __init__(self, library: str, remote: Remote, *error_types: type[Exception]) -> None:
        self.library = library
        self.remote = remote
        self.location = remote.location
        self.stats = remote.stats
        self._error_types = error_types

    @contextmanager
    def explained(self, action: str, key: str) -> Iterator[None]:
        try:
            yield
        except self._error_types as error:
            raise self.remote.failure(action, key, diagnose_library(self.library, error)) from None

    def read(
        self, fetch: Fetch, key: str, size_bytes: int, offset: int, length: int, buffer: memoryview
    ) -> memoryview:
        """Read a range, and check its length.

        Neither library reports the object's size. To detect a longer object, the read that
        reaches the expected end asks for one more byte.
        """
        end = offset + length
        self.stats.hidden()
        started_ns = perf_counter_ns()
        with self.explained("read", key):
            pieces = fetch(offset, end + (end == size_bytes))
        if (received := sum(map(len, pieces))) != length:
            raise self.remote.failure("read", key, wrong_length(received, length, offset))
        data = memoryview(pieces[0]) if len(pieces) == 1 else self._join(pieces, buffer)
        self.stats.finished("read", length, perf_counter_ns() - started_ns)
        return data

    def _join(self, pieces: Sequence[bytes | memoryview], buffer: memoryview) -> memoryview:
        started_ns, filled = perf_counter_ns(), 0
        for piece in pieces:
            buffer[filled : filled + len(piece)] = piece
            filled += len(piece)
        self.stats.meters.add(COPY_NS, perf_counter_ns() - started_ns)
        return buffer[:filled]


def keep_heap(threads: int, part_bytes: int) -> None:
    """Make glibc keep freed memory, and fault in one part's worth for each thread.

    Native libraries allocate for each read. Without this the kernel zeroes new pages for most
    reads, which takes about half of their CPU time. It is done only if all threads share one
    malloc arena, as a rank's do; separate arenas would each keep their own peak.
    """
    if os.environ.get("MALLOC_ARENA_MAX") != "1" or platform.libc_ver()[0] != "glibc":
        return
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_M_MMAP_MAX, 0)
    mallopt(_M_TRIM_THRESHOLD, _NEVER)
    touched = b"\1" * ((threads + _SPARE_PARTS) * part_bytes)
    del touched
