"""The `threads` engine: Python workers on any store. It is the reference for the native one."""

import heapq
import itertools
import os
import threading
from collections.abc import Iterator, Sequence
from time import perf_counter_ns
from typing import Any

from storagebench.engine.base import Completion, EngineSetup, IoEngine, Op
from storagebench.engine.timers import StallTimer
from storagebench.measure.meters import (
    CACHED_BYTES,
    DATA_CALLS_NS,
    DIRECTIONS,
    FLUSH_CALLS,
    OPEN_CALLS,
    OTHER_CALLS,
    PROBED_BYTES,
    Totals,
)
from storagebench.measure.verifier import Verifier
from storagebench.storage.store import ObjectIo

_OBJECT_METERS = {way: (f"storage.{way}.ops", f"storage.{way}") for way in DIRECTIONS}


class _Aborted(Exception):
    """Unwinds a worker whose operation was cancelled."""


class _Job:
    """An operation's state. The engine's lock guards it."""

    # The next chunk to take, as offset and length.
    chunk: tuple[int, int] | None = None
    chunks: Iterator[tuple[int, int]]
    taken = issued = workers = 0
    # The store's Writer or Reader, once the first chunk has opened it.
    handle: Any = None
    has_failed = False
    next_in_lane: "_Job | None" = None
    started_ns = first_chunk_ns = ended_ns = host_ns = call_ns = last_check_ns = 0

    def __init__(self, submitted: Op, number: int, member: int = 0) -> None:
        self.submitted = submitted
        self.member = member
        self.op = op = submitted.member(member)
        self.number = number
        self.cached_share = op.cached_share


class ThreadEngine(IoEngine):
    name = "threads"

    def __init__(self, store: ObjectIo, verifier: Verifier, setup: EngineSetup) -> None:
        super().__init__(setup)
        self._store = store
        self._verifier = verifier
        self._meters = setup.meters
        self._depth = setup.depth
        self._lock = threading.Lock()
        self._has_work = threading.Condition(self._lock)
        self._has_spare_work = threading.Condition(self._lock)
        self._has_turn = threading.Condition(self._lock)
        self._numbers = itertools.count()
        self._queue: list[tuple[int, int, _Job]] = []
        self._last_in_lane: dict[int, _Job] = {}
        # Open jobs that have chunks left for other workers, oldest first.
        self._shared: dict[_Job, None] = {}
        self._timer = StallTimer(setup)
        # Data calls are admitted in the order of their tickets.
        self._tickets = self._calls_ended = self._waiting_for_turn = 0
        self._is_halted = self._is_aborting = self._is_closing = False
        self._ended = self._ended_aloud = self._awaited_batch = 0
        self._completions: list[Completion] = []
        self._error: BaseException | None = None
        # Counted under the lock that is held then anyway, which costs less than the meters do.
        self._calls, self._data_ns = Totals(), 0
        self._meters.add_source(self._drain)
        self._start_workers(self._work)

    def _enqueue(self, ops: Sequence[Op]) -> None:
        with self._lock:
            if not self.pending:
                self._is_halted = self._is_aborting = False
            for op in ops:
                job, earlier = _Job(op, next(self._numbers)), None
                if op.lane is not None:
                    earlier = self._last_in_lane.get(op.lane)
                    self._last_in_lane[op.lane] = job
                if earlier:
                    earlier.next_in_lane = job
                else:
                    heapq.heappush(self._queue, (op.priority, job.number, job))
            self._has_work.notify(min(len(self._queue), self._depth - self._timer.open))

    def _arm(self, batch: int) -> bool:
        with self._lock:
            is_ready = self._is_ready(batch)
            self._awaited_batch = 0 if is_ready else batch
            return is_ready

    def _take(self) -> tuple[int, list[Completion], BaseException | None]:
        with self._lock:
            taken = self._ended, self._completions, self._error
            self._ended, self._completions, self._error = 0, [], None
            self._ended_aloud = self._awaited_batch = 0
        return taken

    def _stop(self, *, abort: bool) -> None:
        with self._lock:
            self._is_halted = True
            self._is_aborting |= abort
            while self._queue:
                self._end(heapq.heappop(self._queue)[2])
            self._has_turn.notify_all()

    def _end_workers(self) -> None:
        with self._lock:
            self._is_closing = True
            self._has_work.notify_all()
            self._has_spare_work.notify_all()

    def _drain(self) -> Totals:
        with self._lock:
            calls, self._calls = self._calls, Totals()
            if self._data_ns:
                calls.counters[DATA_CALLS_NS], self._data_ns = self._data_ns, 0
                # A long operation's busy time is counted as it goes; a hung one counts nothing.
                self._timer.shift_open(0)
        return calls

    def _free(self) -> None:
        self._meters.remove_source(self._drain)
        super()._free()

    def _work(self, worker: int) -> None:
        while found := self._find_job(worker):
            job, is_owner = found
            try:
                if job.op.kind not in DIRECTIONS:
                    self._call_without_data(job)
                else:
                    while self._move_chunk(job, worker) and is_owner:
                        pass
            except BaseException as error:  # noqa: BLE001 - `reap` raises it
                self._fail(job, error)
            self._leave(job, worker)

    def _call_without_data(self, job: _Job) -> None:
        called_ns = perf_counter_ns()
        if job.op.kind == "delete":
            self._store.delete(job.op.key)
        elif job.op.kind == "flush":
            self._store.flush()
        else:
            job.cached_share = self._store.evict(job.op.key)
        calls = FLUSH_CALLS if job.op.kind == "flush" else OTHER_CALLS
        self._meters.observe(calls, perf_counter_ns() - called_ns)

    def _find_job(self, worker: int) -> tuple[_Job, bool] | None:
        """Wait for a job, and say whether this worker opened it. None ends the worker."""
        is_spare = worker >= self._depth
        with self._lock:
            while not self._is_closing:
                if self._queue and self._timer.open < self._depth and not is_spare:
                    return self._open_next(), True
                for job in self._shared:
                    if not is_spare or job.op.kind == "write":
                        job.workers += 1
                        return job, False
                (self._has_spare_work if is_spare else self._has_work).wait()
        return None

    def _open_next(self) -> _Job:
        job = heapq.heappop(self._queue)[2]
        job.workers = 1
        self._timer.shift_open(1)
        if job.op.kind in DIRECTIONS:
            job.chunks = _chunks(job.op, self.setup.chunk_bytes)
            # An empty object is still opened.
            job.chunk = next(job.chunks, (0, 0))
        return job

    def _move_chunk(self, job: _Job, worker: int) -> bool:
        """Write or read the job's next chunk; False if no other is left."""
        op, buffer = job.op, self.setup.buffers[worker]
        is_write = op.kind == "write"
        with self._lock:
            if job.chunk is None:
                return False
            if self._is_aborting:
                raise _Aborted
            (offset, length), number = job.chunk, job.taken
            job.chunk, job.taken = next(job.chunks, None), number + 1
            if op.shared and (self.setup.shares_writes or not is_write):
                self._share(job)
            making_from_ns = self._timer.shift(making=1) if is_write else 0
        if is_write:
            assert op.content
            op.content.fill(buffer[:length], offset)
        elif number == 0 and not op.is_evicted:
            self._call_without_data(job)
        self._await_turn(job, number, making_from_ns)
        data = self._call_store(job, number, buffer, offset, length, worker)
        if data is not None and op.content:
            arrived_ns = perf_counter_ns()
            self._verifier.check(op.key, op.content, offset, data)
            with self._lock:
                job.last_check_ns = self._timer.shift(making=-1) - arrived_ns
                job.host_ns += job.last_check_ns
        return job.chunk is not None

    def _share(self, job: _Job) -> None:
        if job.chunk is None:
            self._shared.pop(job, None)
        elif job.taken == 1:
            self._shared[job] = None
            self._has_work.notify_all()
            self._has_spare_work.notify_all()

    def _await_turn(self, job: _Job, number: int, making_from_ns: int) -> None:
        """Wait until the job's earlier chunks are issued and the depth allows one more call."""
        with self._lock:
            if making_from_ns:
                made_ns = self._timer.shift(making=-1)
                job.host_ns += made_ns - making_from_ns if number else 0
            while job.issued != number:
                if self._is_aborting:
                    raise _Aborted
                self._sleep_for_turn()
            ticket = self._tickets
            self._tickets += 1
            # The first chunk lets the others follow only once it has opened the object.
            if number:
                job.issued += 1
                self._wake_for_turn()
            while ticket >= self._calls_ended + self._depth:
                self._sleep_for_turn()
            self._timer.shift(in_flight=1)

    def _call_store(
        self, job: _Job, number: int, buffer: memoryview, offset: int, length: int, worker: int
    ) -> memoryview | None:
        """Move a chunk whose turn has come. Gives what was read."""
        op, data, call_ns = job.op, None, 0
        try:
            if number == 0:
                self._open_object(job)
            called_ns = perf_counter_ns()
            if length and op.kind == "write":
                job.handle.write(offset, buffer, length)
            elif length:
                data = job.handle.read(offset, length, buffer)
            call_ns = perf_counter_ns() - called_ns
        finally:
            with self._lock:
                verifies = data is not None and op.content is not None
                job.ended_ns = self._timer.shift(making=verifies, in_flight=-1)
                job.first_chunk_ns = job.first_chunk_ns or job.ended_ns - job.started_ns
                job.call_ns += call_ns
                self._data_ns += call_ns
                self._calls_ended += 1
                self._wake_for_turn()
        if data is not None and job.cached_share is not None:
            self._meters.add(PROBED_BYTES, length)
            self._meters.add(CACHED_BYTES, round(length * job.cached_share))
        if data is not None and op.shared and self._depth > 1:
            for name, amount in (("bytes", length), ("requests", 1), ("call_ns", call_ns)):
                self._meters.add(f"reader.{worker}.{name}", amount)
        return data

    def _open_object(self, job: _Job) -> None:
        op, job.started_ns = job.op, perf_counter_ns()
        if self.setup.checks_presence:
            self._store.size(op.key)
        opener = self._store.open_writer if op.kind == "write" else self._store.open_reader
        job.handle = opener(op.key, op.size_bytes)
        open_ns = perf_counter_ns() - job.started_ns
        with self._lock:
            self._calls.histogram(OPEN_CALLS).record(open_ns)
            job.issued = 1
            self._wake_for_turn()

    def _leave(self, job: _Job, worker: int) -> None:
        """The last worker to leave a job closes its object and completes it."""
        with self._lock:
            job.workers -= 1
            if job.workers:
                return
            self._shared.pop(job, None)
            self._timer.shift(in_flight=1)
        called_ns = perf_counter_ns()
        completion = self._close_object(job)
        close_ns = perf_counter_ns() - called_ns
        with self._lock:
            if job.handle:
                commits = completion and job.op.kind == "write"
                self._calls.histogram(FLUSH_CALLS if commits else OTHER_CALLS).record(close_ns)
            self._timer.shift(in_flight=-1)
            self._timer.shift_open(-1)
            if completion and job.member < len(job.submitted.more_keys):
                self._continue_series(job)
            else:
                self._completions += [completion] if completion else []
                self._end(job)
            if worker >= self._depth:
                self._has_work.notify()

    def _continue_series(self, job: _Job) -> None:
        if self._is_halted:
            self._end(job)
            return
        following = _Job(job.submitted, job.number, job.member + 1)
        following.next_in_lane = job.next_in_lane
        if job.op.lane is not None and not job.next_in_lane:
            self._last_in_lane[job.op.lane] = following
        heapq.heappush(self._queue, (job.op.priority, job.number, following))

    def _close_object(self, job: _Job) -> Completion | None:
        kind = job.op.kind
        try:
            if job.handle and kind == "read":
                job.handle.close()
            elif job.handle and not job.has_failed:
                job.handle.commit()
                job.ended_ns = perf_counter_ns()
        except BaseException as error:  # noqa: BLE001 - `reap` raises it
            self._fail(job, error)
        if job.has_failed:
            if job.handle and kind == "write":
                job.handle.abort()
            return None
        latency_ns = job.ended_ns - job.started_ns
        if kind == "read" or kind == "write":
            counter, histogram = _OBJECT_METERS[kind]
            self._meters.add(counter)
            self._meters.observe(histogram, latency_ns)
        host_ns = job.host_ns - job.last_check_ns
        times_ns = latency_ns, host_ns, job.call_ns, job.first_chunk_ns
        return Completion(job.submitted, *times_ns, job.cached_share)

    def _fail(self, job: _Job, error: BaseException) -> None:
        with self._lock:
            job.has_failed = True
            self._shared.pop(job, None)
            if not self._is_aborting:
                self._error, self._is_aborting = error, True
        self._stop(abort=True)

    def _end(self, job: _Job) -> None:
        """Count the job as ended, and queue the next of its lane or drop them all."""
        self._ended += 1
        self._ended_aloud += self._is_halted or not job.op.is_quiet
        while self._is_halted and job.next_in_lane:
            job = job.next_in_lane
            self._ended += 1
        if following := job.next_in_lane:
            heapq.heappush(self._queue, (following.op.priority, following.number, following))
        elif job.op.lane is not None:
            del self._last_in_lane[job.op.lane]
        if self._awaited_batch and self._is_ready(self._awaited_batch):
            self._awaited_batch = 0
            os.write(self._bell_write, b"!")

    def _is_ready(self, batch: int) -> bool:
        return self._ended_aloud >= (batch if len(self._queue) >= self._depth else 1)

    def _sleep_for_turn(self) -> None:
        self._waiting_for_turn += 1
        self._has_turn.wait()
        self._waiting_for_turn -= 1

    def _wake_for_turn(self) -> None:
        if self._waiting_for_turn:
            self._has_turn.notify_all()


def _chunks(op: Op, chunk_bytes: int) -> Iterator[tuple[int, int]]:
    for start, length in op.ranges.each() if op.ranges else ((0, op.size_bytes),):
        end = min(start + length, op.size_bytes)
        for offset in range(start, end, chunk_bytes):
            yield offset, min(chunk_bytes, end - offset)
