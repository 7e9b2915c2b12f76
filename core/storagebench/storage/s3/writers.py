"""What the libraries' writers share."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import perf_counter_ns

from storagebench.storage.s3.tally import Tally


class SinglePut:
    """An object of one chunk or none, sent in one request."""

    def __init__(self, put: Callable[[memoryview], None], tally: Tally) -> None:
        self._put = put
        self._tally = tally
        self._is_sent = False

    def write(self, offset: int, buffer: memoryview, length: int) -> None:
        started_ns = perf_counter_ns()
        self._put(buffer[:length])
        self._tally.finished("write", length, perf_counter_ns() - started_ns)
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
