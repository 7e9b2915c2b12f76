"""The IoEngine seam: submit batches of operations, and reap their completions.

Both engines schedule alike. Each worker thread owns one buffer. At most `depth` operations are
open and at most `depth` data calls are in flight. A free worker starts the most urgent queued
operation; if it cannot, it takes one chunk of an open `shared` operation. Workers beyond `depth`
only help with writes, so that the next chunk is ready when a call ends.
"""

import os
import select
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, cast

from storagebench.errors import RunFailed
from storagebench.measure.meters import ERRORS, Meters

if TYPE_CHECKING:
    from array import array

    import numpy as np
    from numpy.typing import NDArray

    from storagebench.measure.payload import Content, ObjectContent

Kind = Literal["read", "write", "delete", "evict", "flush"]
# The longest that `run_all` waits between two calls of its `on_batch`.
TICK_SECONDS = 0.1
LOOKAHEAD_OPS = 512


class Ranges(NamedTuple):
    """Parts of an object, as equal columns: `repeats` ranges of `length`, `stride` bytes apart.

    A range that reaches past the object's end stops there.
    """

    offset: "NDArray[np.int64]"
    length: "NDArray[np.int64]"
    repeats: "NDArray[np.int64]"
    stride: "NDArray[np.int64]"

    def each(self) -> Iterator[tuple[int, int]]:
        """Each range's offset and length."""
        for first, length, repeats, stride in zip(*(column.data for column in self), strict=True):
            for repeat in range(repeats):
                yield first + repeat * stride, length


# One of these, and a `Completion`, is made for each object. Slots are quicker than a named tuple.
@dataclass(slots=True)
class Op:
    """One operation on one object. A write ends when it is durable, and a read is cold.

    Where the store's shape leaves writes unflushed, a `flush`, which needs no key, makes those
    that have ended durable. Until then, reads of them may come from the page cache.
    """

    kind: Kind
    key: str
    size_bytes: int = 0
    # Fills a write and verifies a read. A read without it is not verified.
    content: "Content | None" = None
    # Comes back with the completion.
    tag: Any = None
    # Lowest first; equal ones in the order of submission.
    priority: int = 0
    # Operations with the same lane run one after the other, in order. Not negative.
    lane: int | None = None
    # Whether several workers may move its chunks at once.
    shared: bool = False
    # What to read; the whole object unless given.
    ranges: Ranges | None = None
    # True if an `evict` came before this read, with the share that it left cached, if known.
    is_evicted: bool = False
    cached_share: float | None = None
    # Makes a read a series: these objects of the same size follow it, each counted by itself.
    # Only the last has a completion, so a series costs Python little more than one read does.
    more_keys: Sequence[str] = ()
    # Its completion ends no wait in `reap`, and is handed over with a later one.
    is_quiet: bool = False
    # For each of `more_keys`, how far its content follows the first's; 1, 2, 3... unless given.
    more_counts: "array[int] | None" = None

    def member(self, number: int) -> "Op":
        """The read of one object of a series, counted from 0."""
        if not number:
            return self
        count = self.more_counts[number - 1] if self.more_counts else number
        content = cast("ObjectContent", self.content).following(count) if self.content else None
        return replace(self, key=self.more_keys[number - 1], content=content)


@dataclass(slots=True)
class Completion:
    op: Op
    # From the first call to the store until the object is durable or its last byte has arrived.
    # So it leaves out queueing, making the first chunk and verifying the last.
    latency_ns: int
    # The part of the latency spent making or verifying data, summed over workers.
    host_ns: int
    # The time in data calls, summed over workers.
    call_ns: int
    # From the first call until the first chunk was moved.
    first_chunk_ns: int
    # Of an `evict` or a read: the share of the object that stayed in the page cache, if known.
    cached_share: float | None


class EngineSetup(NamedTuple):
    depth: int
    chunk_bytes: int
    # One for each worker, so at least `depth`.
    buffers: Sequence[memoryview]
    meters: Meters
    # How long `cancel` waits for calls that do not return.
    stall_seconds: float = 15
    # This engine's place among the rank's targets, and their number.
    drive: int = 0
    drives: int = 1
    # Whether each read and write begins by asking the store if the object exists.
    checks_presence: bool = False
    # False for a store whose writes take no time, where helpers would only spill the CPU's cache.
    shares_writes: bool = True

    @property
    def busy_meter(self) -> str:
        """Counts the time in which at least one operation was open."""
        return f"drive.{self.drive}.busy_ns"


class IoEngine(ABC):
    """Does one target's I/O. Only one thread may call it.

    The first failure cancels every other operation, and `reap` raises it.
    """

    name: str

    def __init__(self, setup: EngineSetup) -> None:
        self.setup = setup
        # Submitted, and neither reaped nor dropped.
        self.pending = 0
        self._bell_read, self._bell_write = os.pipe()
        self._workers: list[threading.Thread] = []
        self._is_hung = False

    def submit(self, ops: Sequence[Op]) -> None:
        if self._is_hung:
            raise RunFailed("The target has stopped answering.", "Try again once it is back.")
        if ops:
            self._enqueue(ops)
            self.pending += len(ops)

    def reap(self, timeout_seconds: float, batch: int = 1) -> list[Completion]:
        """What has completed, waiting at most the timeout for `batch` completions."""
        wait_for_any((self,), timeout_seconds, batch)
        return self.take()

    def take(self) -> list[Completion]:
        """What has completed, without waiting."""
        if not self.pending:
            return []
        ended, completions, error = self._take()
        self.pending -= ended
        if error:
            self.cancel()
            if isinstance(error, RunFailed):
                self.setup.meters.add(ERRORS)
            raise error
        return completions

    def halt(self) -> None:
        """Drop the queued operations. Open ones end as usual, and must still be reaped."""
        self._stop(abort=False)

    def cancel(self) -> None:
        """Drop the queued operations, abort open ones after their present chunk, and wait."""
        self._stop(abort=True)
        deadline = time.monotonic() + self.setup.stall_seconds
        while self.pending and not self._is_hung:
            wait_for_any((self,), TICK_SECONDS)
            if dropped := self._take()[0]:
                self.pending -= dropped
                deadline = time.monotonic() + self.setup.stall_seconds
            self._is_hung = time.monotonic() > deadline

    def close(self) -> None:
        """End the workers. Whatever a hung call may still touch is left in place."""
        self.cancel()
        self._end_workers()
        if not self._is_hung:
            for worker in self._workers:
                worker.join()
            self._free()

    def _start_workers(self, work: Callable[[int], object]) -> None:
        try:
            for number in range(len(self.setup.buffers)):
                worker = threading.Thread(target=work, args=(number,), name="io", daemon=True)
                worker.start()
                self._workers.append(worker)
        except BaseException:
            self.close()
            raise

    def _free(self) -> None:
        os.close(self._bell_read)
        os.close(self._bell_write)

    @abstractmethod
    def _enqueue(self, ops: Sequence[Op]) -> None:
        """Queue operations. If none is pending, this also lifts an earlier stop."""

    @abstractmethod
    def _arm(self, batch: int) -> bool:
        """Whether a batch is ready now; if not, write to the bell once it is."""

    @abstractmethod
    def _take(self) -> tuple[int, list[Completion], BaseException | None]:
        """How many operations have ended, those of them that succeeded, and a new failure."""

    @abstractmethod
    def _stop(self, *, abort: bool) -> None: ...

    @abstractmethod
    def _end_workers(self) -> None: ...


def wait_for_any(engines: Sequence[IoEngine], timeout_seconds: float, batch: int = 1) -> None:
    """Wait until an engine has `batch` completions, or is running out of queued operations."""
    if timeout_seconds <= 0:
        return
    bells = select.poll()
    for engine in engines:
        if engine.pending:
            if engine._arm(batch):
                return
            bells.register(engine._bell_read, select.POLLIN)
    # poll counts whole milliseconds, and rounding up would make paced operations late.
    if timeout_ms := int(timeout_seconds * 1000):
        for bell, _ in bells.poll(timeout_ms):
            os.read(bell, 64)
    else:
        time.sleep(timeout_seconds)


def run_all(
    engine: IoEngine,
    ops: Iterable[Op],
    on_batch: Callable[[list[Completion]], object],
    lookahead: int = LOOKAHEAD_OPS,
) -> None:
    """Run the operations in a closed loop, with at most `lookahead` queued beyond the depth.

    `on_batch` is called at least every tick, with an empty batch if need be, and may raise.
    """
    ops = iter(ops)
    most_pending = engine.setup.depth + max(lookahead, engine.setup.depth)
    try:
        while True:
            engine.submit(list(islice(ops, most_pending - engine.pending)))
            if not engine.pending:
                return
            on_batch(engine.reap(TICK_SECONDS, most_pending // 2))
    except BaseException:
        engine.cancel()
        raise
