"""What the two native libraries have in common: they hide their requests and own their buffers."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from time import perf_counter_ns

from storagebench.storage.s3.faults import diagnose_library, wrong_length
from storagebench.storage.s3.remote import Remote
from storagebench.storage.s3.tally import COPY_NS

# Takes the start and the end of a range, and returns what the object holds of it, in pieces.
Fetch = Callable[[int, int], Sequence[bytes | memoryview]]


class NativeCalls:
    def __init__(self, library: str, remote: Remote, *error_types: type[Exception]) -> None:
        self.library = library
        self.remote = remote
        self.location = remote.location
        self.tally = remote.tally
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
        """Neither tells an object's size, so the read that reaches its end asks for a byte more."""
        end = offset + length
        self.tally.hidden()
        started_ns = perf_counter_ns()
        with self.explained("read", key):
            pieces = fetch(offset, end + (end == size_bytes))
        if (received := sum(map(len, pieces))) != length:
            raise self.remote.failure("read", key, wrong_length(received, length, offset))
        data = memoryview(pieces[0]) if len(pieces) == 1 else self._join(pieces, buffer)
        self.tally.finished("read", length, perf_counter_ns() - started_ns)
        return data

    def _join(self, pieces: Sequence[bytes | memoryview], buffer: memoryview) -> memoryview:
        started_ns, filled = perf_counter_ns(), 0
        for piece in pieces:
            buffer[filled : filled + len(piece)] = piece
            filled += len(piece)
        self.tally.meters.add(COPY_NS, perf_counter_ns() - started_ns)
        return buffer[:filled]
