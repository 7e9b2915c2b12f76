"""The writer that more than one library uses."""

from collections.abc import Callable
from time import perf_counter_ns

from storagebench.storage.buffers import Lease
from storagebench.storage.s3.tally import Tally


class SinglePut:
    """An object of one chunk or none, sent in one request from the caller's thread."""

    def __init__(self, put: Callable[[memoryview], None], tally: Tally) -> None:
        self._put = put
        self._tally = tally
        self._lease: Lease | None = None
        self._data = memoryview(b"")

    def append(self, lease: Lease, length: int) -> None:
        self._lease, self._data = lease, lease.memory[:length]

    def commit(self) -> None:
        started_ns = perf_counter_ns()
        try:
            self._put(self._data)
            self._tally.finished("write", len(self._data), perf_counter_ns() - started_ns)
        finally:
            self.abort()

    def abort(self) -> None:
        if self._lease:
            self._lease.release()
