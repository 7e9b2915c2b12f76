"""Times and counts the I/O that a library does by itself, outside our engines."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import perf_counter_ns
from typing import IO, Any

from storagebench.harness.heartbeat import Reporter
from storagebench.measure.meters import DATA_CALLS_NS, FLUSH_CALLS, Direction, Meters
from storagebench.units import MIB

# A longer call is cut into pieces of this size, so that it shows live and can be stopped.
LARGEST_CALL_BYTES = 64 * MIB
# Counts what a library moved besides payload: its headers and metadata.
FORMAT_BYTES = "format_bytes"

CountRequest = Callable[[Direction, int, int], None]


class ExternalIo:
    """One call of a library, such as saving a checkpoint. Any of its threads may use this.

    Between its uses of the storage the rank counts as waiting, as it may be for its peers.
    """

    def __init__(
        self,
        meters: Meters,
        reporter: Reporter,
        check_stop: Callable[[], None],
        count_request: CountRequest,
    ) -> None:
        self.meters = meters
        self.check_stop = check_stop
        self.count_request = count_request
        self._reporter = reporter
        self._lock = threading.Lock()
        self._users = 0

    @contextmanager
    def using_storage(self) -> Iterator[None]:
        """Within this, a rank that moves no data is stalled."""
        self._add_user(1)
        try:
            yield
        finally:
            self._add_user(-1)

    def _add_user(self, change: int) -> None:
        with self._lock:
            self._users += change
            self._reporter.advanced = True
            self._reporter.waiting = not self._users


class MeteredStream:
    """A library's open file. Its calls add up to a request for each item, such as a tensor.

    `error` keeps the first failure of a call, which the library may hide behind its own.
    """

    def __init__(
        self, stream: IO[bytes], direction: Direction, io: ExternalIo, cached_share: float | None
    ) -> None:
        self.error: Exception | None = None
        self._stream = stream
        self._direction = direction
        self._io = io
        self._cached_share = cached_share
        self._moved_bytes = self._counted_bytes = self._call_ns = 0
        self._syncing_from_ns = 0
        # Libraries seek far more often than they read, so these go straight to the stream.
        self.seek, self.tell = stream.seek, stream.tell

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, data: bytes | memoryview) -> int:
        return self._in_pieces(self._stream.write, data)

    def readinto(self, buffer: memoryview) -> int:
        return self._in_pieces(self._stream.readinto, buffer)  # type: ignore[attr-defined]

    def read(self, size: int = -1) -> bytes:
        data: bytes = self._timed(self._stream.read, size)
        self._moved_bytes += len(data)
        return data

    def flush(self) -> None:
        self._timed(self._stream.flush)

    def fileno(self) -> int:
        """A writer asks for the descriptor to sync it, so the time until `close` is a call."""
        self._syncing_from_ns = perf_counter_ns()
        return self._stream.fileno()

    def close(self) -> None:
        started_ns = self._syncing_from_ns or perf_counter_ns()
        self._stream.close()
        duration_ns = perf_counter_ns() - started_ns
        self._io.meters.add("call_ns", duration_ns)
        self._io.meters.observe(FLUSH_CALLS, duration_ns)

    def end_item(self, payload_bytes: int) -> None:
        """Count the calls since the last item. What they moved beyond its payload is format."""
        if rest_bytes := min(self._moved_bytes, payload_bytes - self._counted_bytes):
            self._count(rest_bytes)
        self._io.meters.add(FORMAT_BYTES, self._moved_bytes)
        self._io.meters.add("call_ns", self._call_ns)
        self._io.meters.add(DATA_CALLS_NS, self._call_ns)
        self._moved_bytes = self._counted_bytes = self._call_ns = 0
        self._io.check_stop()

    def _in_pieces(self, call: Callable[[Any], int], data: bytes | memoryview) -> int:
        view, done_bytes = memoryview(data), 0
        while len(view) > LARGEST_CALL_BYTES:
            moved_bytes = int(self._timed(call, view[:LARGEST_CALL_BYTES]))
            self._moved_bytes += moved_bytes
            self._count(moved_bytes)
            done_bytes += moved_bytes
            if moved_bytes < LARGEST_CALL_BYTES:
                return done_bytes
            self._timed(self._io.check_stop)
            view = view[LARGEST_CALL_BYTES:]
        moved_bytes = int(self._timed(call, view))
        self._moved_bytes += moved_bytes
        return done_bytes + moved_bytes

    def _timed(self, call: Callable[..., Any], *arguments: object) -> Any:
        started_ns = perf_counter_ns()
        try:
            return call(*arguments)
        except Exception as error:
            self.error = self.error or error
            raise
        finally:
            self._call_ns += perf_counter_ns() - started_ns

    def _count(self, payload_bytes: int) -> None:
        self._io.count_request(self._direction, payload_bytes, self._call_ns)
        self._io.meters.add(DATA_CALLS_NS, self._call_ns)
        self._moved_bytes -= payload_bytes
        self._counted_bytes += payload_bytes
        self._call_ns = 0
        if self._cached_share is not None:
            self._io.meters.add("cache.probed_bytes", payload_bytes)
            self._io.meters.add("cache.cached_bytes", round(payload_bytes * self._cached_share))
