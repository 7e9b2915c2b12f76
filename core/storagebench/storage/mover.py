"""The one loop that streams objects between the buffer pool and any Store."""

import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from time import perf_counter_ns
from typing import Literal, NamedTuple

from storagebench.errors import RunFailed, Stopped
from storagebench.measure.meters import DIRECTIONS, Direction, Meters
from storagebench.measure.payload import Content
from storagebench.storage.buffers import BufferPool
from storagebench.storage.data_wait import DataWait
from storagebench.storage.store import IoShape, Reader, Store, Writer

Verify = Literal["sampled", "full", "off"]
# Takes the offset of a piece that was read, and the piece, valid only during the call.
Consumer = Callable[[int, memoryview], None]
# The offset and length of each.
Pieces = Iterator[tuple[int, int]]

_OBJECT_METERS = {way: (f"storage.{way}.ops", f"storage.{way}") for way in DIRECTIONS}


class Transfer(NamedTuple):
    """From the first call to the store until durable or read; and of that, making or checking.

    So neither holds the making of the first chunk, or the check of the last.
    """

    latency_ns: int
    host_ns: int


class Mover:
    """Safe to use from many threads. All movers of a rank share one pool and one `DataWait`."""

    def __init__(
        self,
        store: Store,
        shape: IoShape,
        pool: BufferPool,
        data_wait: DataWait,
        meters: Meters,
        verify: Verify,
        stopping: threading.Event,
    ) -> None:
        self.store = store
        self.shape = shape
        self.verify: Verify = verify if store.keeps_data else "off"
        self._pool = pool
        self._data_wait = data_wait
        self._meters = meters
        self._stopping = stopping
        self._reader_threads = ThreadPoolExecutor(shape.threads, "read")
        # Whole reads and shared ones run on different threads, and together keep to one limit.
        self._read_slots: queue.SimpleQueue[None] = queue.SimpleQueue()
        for _ in range(shape.threads):
            self._read_slots.put(None)
        self._cached_shares: dict[str, list[float | None]] = {}

    def write(self, key: str, size_bytes: int, content: Content) -> Transfer:
        """Write an object and wait until it is durable. The next chunk is made during each call."""
        started_ns = perf_counter_ns()
        writer: Writer | None = None
        try:
            writer = self.store.open_writer(key, size_bytes)
            lead_ns = host_ns = 0
            for offset, length in self._chunks([(0, size_bytes)]):
                before_ns, making_ns = self._append(writer, content, offset, length)
                if offset == 0:
                    lead_ns = before_ns
                else:
                    host_ns += making_ns
            writer.commit()
        except BaseException as error:
            self._count_error(error)
            if writer is not None:
                writer.abort()
            raise
        return self._finish("write", perf_counter_ns() - started_ns - lead_ns, host_ns)

    def evict(self, key: str, *, reads: int = 1) -> None:
        """Make `key` cold now for its next reads, outside a timed step; else each read does it."""
        self._cached_shares[key] = [self.store.evict(key)] * reads

    def read(self, key: str, size_bytes: int, content: Content, *, readers: int = 1) -> Transfer:
        """Read a whole object, cold, and check it. More than one reader shares out its chunks."""
        check = partial(self.check, key, content)
        return self.read_ranges(key, size_bytes, ((0, size_bytes),), check, readers=readers)

    def read_ranges(
        self,
        key: str,
        size_bytes: int,
        ranges: Iterable[tuple[int, int]],
        consume: Consumer,
        *,
        readers: int = 1,
    ) -> Transfer:
        """Read (offset, length) ranges of an object, cold, in pieces of at most one chunk."""
        try:
            evicted = self._cached_shares.pop(key, None)
            cached_share = evicted.pop() if evicted else self.store.evict(key)
            if evicted:
                self._cached_shares[key] = evicted
            started_ns = perf_counter_ns()
            reader, pieces = self.store.open_reader(key, size_bytes), self._chunks(ranges)
            try:
                if readers > 1:
                    read = self._read_together(reader, pieces, consume, cached_share, readers)
                else:
                    read = self._read(reader, pieces, consume, cached_share)
            finally:
                reader.close()
        except BaseException as error:
            self._count_error(error)
            raise
        arrived_ns, host_ns = read
        return self._finish("read", max(arrived_ns - started_ns, 0), host_ns)

    def check(self, key: str, content: Content, offset: int, data: memoryview) -> None:
        if self.verify == "off":
            return
        mismatch = content.first_mismatch(data, offset, sampled=self.verify == "sampled")
        if mismatch is not None:
            self._meters.add("mismatches")
            raise RunFailed(
                f"Wrong data read back from {self.store.location.describe(key)} "
                f"at offset {mismatch}.",
                "The storage lost or changed data, or something else wrote to it; "
                "do not trust this run's figures.",
            )
        self._meters.add("verified_bytes", len(data))

    def close(self) -> None:
        self._reader_threads.shutdown()
        self.store.close()

    def _chunks(self, ranges: Iterable[tuple[int, int]]) -> Pieces:
        for start, length in ranges:
            end = start + length
            for offset in range(start, end, self.shape.chunk_bytes):
                if self._stopping.is_set():
                    raise Stopped
                yield offset, min(self.shape.chunk_bytes, end - offset)

    def _append(
        self, writer: Writer, content: Content, offset: int, length: int
    ) -> tuple[int, int]:
        """Returns the time until the chunk was handed over, and the part spent making it."""
        started_ns = perf_counter_ns()
        lease = self._pool.acquire()
        making_from_ns = self._data_wait.shift(making=1)
        try:
            content.fill(lease.memory[:length], offset)
        except BaseException:
            self._data_wait.shift(making=-1)
            lease.release()
            raise
        made_ns = self._data_wait.shift(making=-1, in_flight=1)
        lease.on_release = self._data_wait.call_ended
        writer.append(lease, length)
        return made_ns - started_ns, made_ns - making_from_ns

    def _read_together(
        self,
        reader: Reader,
        pieces: Pieces,
        consume: Consumer,
        cached_share: float | None,
        readers: int,
    ) -> tuple[int, int]:
        """As `_read`, but without the time in which every thread was busy with other objects."""
        shared = _SharedPieces(pieces)

        def take_part(number: int) -> tuple[int, int]:
            try:
                return self._read(reader, shared, consume, cached_share, number)
            finally:
                shared.abandon()

        futures = [self._reader_threads.submit(take_part, number) for number in range(readers)]
        wait(futures)
        arrivals_ns, hosts_ns = zip(*(future.result() for future in futures), strict=True)
        return max(arrivals_ns) - (shared.queued_ns or 0), sum(hosts_ns) // readers

    def _read(
        self,
        reader: Reader,
        pieces: Pieces,
        consume: Consumer,
        cached_share: float | None,
        reader_number: int | None = None,
    ) -> tuple[int, int]:
        """Take pieces until none is left; gives when the last came, and `consume`'s time before."""
        read_ns = host_ns = consuming_ns = 0
        shift = self._data_wait.shift
        self._read_slots.get()
        lease = self._pool.acquire()
        try:
            for offset, length in pieces:
                host_ns += consuming_ns
                issued_ns = shift(in_flight=1)
                try:
                    data = reader.read(offset, length, lease.memory)
                except BaseException:
                    shift(in_flight=-1)
                    raise
                read_ns = shift(making=1, in_flight=-1)
                try:
                    if cached_share is not None:
                        self._meters.add("cache.probed_bytes", length)
                        self._meters.add("cache.cached_bytes", round(length * cached_share))
                    if reader_number is not None:
                        self._count_reader(reader_number, length, read_ns - issued_ns)
                    consume(offset, data)
                finally:
                    consuming_ns = shift(making=-1) - read_ns
                # It may be a library's own memory, which the next read can then use again.
                del data
        finally:
            lease.release()
            self._read_slots.put(None)
        return read_ns, host_ns

    def _count_reader(self, number: int, length: int, call_ns: int) -> None:
        self._meters.add(f"reader.{number}.bytes", length)
        self._meters.add(f"reader.{number}.requests")
        self._meters.add(f"reader.{number}.call_ns", call_ns)

    def _count_error(self, error: BaseException) -> None:
        if isinstance(error, RunFailed):
            self._meters.add("storage.errors")

    def _finish(self, direction: Direction, latency_ns: int, host_ns: int) -> Transfer:
        counter, histogram = _OBJECT_METERS[direction]
        self._meters.add(counter)
        self._meters.observe(histogram, latency_ns)
        return Transfer(latency_ns, host_ns)


class _SharedPieces(Pieces):
    """The pieces of one read, shared out among its readers."""

    def __init__(self, pieces: Pieces) -> None:
        self._pieces = pieces
        self._lock = threading.Lock()
        self._offered_ns = perf_counter_ns()
        # Until the first piece was taken.
        self.queued_ns: int | None = None

    def __next__(self) -> tuple[int, int]:
        with self._lock:
            if self.queued_ns is None:
                self.queued_ns = perf_counter_ns() - self._offered_ns
            return next(self._pieces)

    def abandon(self) -> None:
        """Once a reader has ended, because it failed or nothing was left, so do the others."""
        self._pieces = iter(())
