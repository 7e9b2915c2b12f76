"""An accelerator's data loader: the reads of each batch, and how far ahead they are asked for."""

import time
from abc import ABC, abstractmethod
from array import array
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, islice, zip_longest
from typing import Literal

import numpy as np

from storagebench.engine.base import Completion, IoEngine, Op, Ranges
from storagebench.workloads.training.dataset import DataFile, FileAt
from storagebench.workloads.training.shape import Numbers

# whole files:  a batch goes to one reader, which reads its files one after another (PyTorch).
# interleaved:  each reader goes through one file, and a batch takes from all in turn (tf.data).
# streamed:     many objects or row groups are in flight, and any that arrive make a batch.
Pattern = Literal["whole files", "interleaved", "streamed"]


@dataclass(frozen=True)
class Loading:
    """How each accelerator reads."""

    pattern: Pattern
    batch_size: int
    readers: int
    samples_per_file: int
    # How many batches are asked for beyond the one being computed.
    batches_ahead: int

    def files_for(self, steps: int) -> int:
        """How many files these steps may touch, rounded up to one open file for each reader."""
        files = -(-steps * self.batch_size // self.samples_per_file)
        return files + -files % self.readers if self.samples_per_file > 1 else files


class Loader(ABC):
    def __init__(self, engine: IoEngine) -> None:
        self.engine = engine
        # Whole batches that have arrived, and the monotonic time when the latest was reaped.
        self.batches_ready = 0
        self.ready_at = 0.0

    def poll(self, timeout_seconds: float) -> None:
        self._note(self.engine.reap(timeout_seconds))

    def _note(self, completions: list[Completion]) -> None:
        ready = self._count(completions)
        if ready > self.batches_ready:
            self.batches_ready, self.ready_at = ready, time.monotonic()

    @abstractmethod
    def ask_for(self, batches: int) -> None:
        """Submit the reads of the epoch's first batches, as far as that is not yet done."""

    @abstractmethod
    def _count(self, completions: list[Completion]) -> int:
        """Take in completions, and return how many batches are ready."""


class _OrderedLoader(Loader):
    """Delivers batches in order, so one slow read holds up those behind it."""

    def __init__(self, engine: IoEngine, batches: Iterator[list[Op]]) -> None:
        super().__init__(engine)
        self._batches = batches
        self._asked = 0
        # By batch. Quiet reads are not counted: a counted one follows each in the same lane.
        self._reads_left: Counter[int] = Counter()

    def ask_for(self, batches: int) -> None:
        for ops in islice(self._batches, max(batches - self._asked, 0)):
            self._reads_left[self._asked] = [op.is_quiet for op in ops].count(False)
            self._asked += 1
            self.engine.submit(ops)
            if not ops:
                # Its records came with an earlier batch's last chunk.
                self._note([])

    def _count(self, completions: list[Completion]) -> int:
        self._reads_left.subtract([done.op.tag for done in completions if not done.op.is_quiet])
        ready = self.batches_ready
        while ready < self._asked and not self._reads_left[ready]:
            del self._reads_left[ready]
            ready += 1
        return ready


class _StreamingLoader(Loader):
    """Counts off a batch for every `batch_size` samples that arrive. Tags count samples."""

    def __init__(self, engine: IoEngine, reads: Iterator[Op], batch_size: int) -> None:
        super().__init__(engine)
        self._reads = reads
        self._batch_size = batch_size
        self._asked = self._arrived = 0

    def ask_for(self, batches: int) -> None:
        ops = []
        while self._asked < batches * self._batch_size:
            ops.append(next(self._reads))
            self._asked += ops[-1].tag
        self.engine.submit(ops)

    def _count(self, completions: list[Completion]) -> int:
        self._arrived += sum(done.op.tag for done in completions)
        return self._arrived // self._batch_size


def open_loader(
    loading: Loading,
    engine: IoEngine,
    file_at: FileAt,
    numbers: Numbers,
    series_keys: Callable[[int], str] | None,
) -> Loader:
    files = len(numbers)
    if loading.pattern == "whole files" and series_keys:
        return _OrderedLoader(engine, _series(loading, file_at, numbers, series_keys))
    if loading.pattern == "whole files":
        return _OrderedLoader(engine, _whole_files(loading, file_at, files))
    chunk_bytes = engine.setup.chunk_bytes
    if loading.pattern == "interleaved":
        return _OrderedLoader(engine, _interleaved(loading, file_at, files, chunk_bytes))
    reads = _row_groups if file_at(0).parquet else _objects
    return _StreamingLoader(engine, reads(loading, file_at, files, chunk_bytes), loading.batch_size)


def _whole_files(loading: Loading, file_at: FileAt, files: int) -> Iterator[list[Op]]:
    size = loading.batch_size
    for batch in range(files // size):
        lane, last = batch % loading.readers, (batch + 1) * size - 1
        yield [
            Op("read", *file_at(at)[:3], batch, 0, lane, is_quiet=at < last)
            for at in range(batch * size, last + 1)
        ]


def _series(
    loading: Loading, file_at: FileAt, numbers: Numbers, key_of: Callable[[int], str]
) -> Iterator[list[Op]]:
    """Batches like `_whole_files`, as one operation each, which saves most of Python's time."""
    size = loading.batch_size
    for batch in range(len(numbers) // size):
        first, *rest = numbers[batch * size : (batch + 1) * size].tolist()
        keys, counts = list(map(key_of, rest)), array("q", [number - first for number in rest])
        first_file, lane = file_at(batch * size)[:3], batch % loading.readers
        yield [Op("read", *first_file, tag=batch, lane=lane, more_keys=keys, more_counts=counts)]


def _side_by_side(loading: Loading, file_at: FileAt, files: int) -> Iterator[list[DataFile]]:
    """The files that the readers have open together, one for each."""
    for first in range(0, files, loading.readers):
        yield list(map(file_at, range(first, min(first + loading.readers, files))))


def _interleaved(
    loading: Loading, file_at: FileAt, files: int, chunk_bytes: int
) -> Iterator[list[Op]]:
    """Batches that each read the next whole chunks of every open file, to cover their records."""
    records, batch, wanted = loading.samples_per_file, 0, loading.batch_size
    ops: list[Op] = []
    for group in _side_by_side(loading, file_at, files):
        taken, read_to = 0, [-1] * len(group)
        while taken < len(group) * records:
            more = min(wanted, len(group) * records - taken)
            taken, wanted = taken + more, wanted - more
            for lane, file in enumerate(group[:taken]):
                needed_bytes = -(-len(range(lane, taken, len(group))) * file.size_bytes // records)
                end = min(needed_bytes + -needed_bytes % chunk_bytes, file.size_bytes)
                if end > read_to[lane]:
                    ops.append(_read_on(file, max(read_to[lane], 0), end, batch, lane))
                    read_to[lane] = end
            if not wanted:
                yield ops
                ops, batch, wanted = [], batch + 1, loading.batch_size


def _read_on(file: DataFile, start: int, end: int, batch: int, lane: int) -> Op:
    """The read of one part of a file. Only the first part evicts it, so that read-ahead works."""
    is_whole = end - start == file.size_bytes
    ranges = None if is_whole else Ranges(*np.array([[start], [end - start], [1], [0]], np.int64))
    return Op("read", *file[:3], tag=batch, lane=lane, ranges=ranges, is_evicted=start > 0)


def _objects(loading: Loading, file_at: FileAt, files: int, chunk_bytes: int) -> Iterator[Op]:
    for file in map(file_at, range(files)):
        is_large = file.size_bytes > chunk_bytes
        yield Op("read", *file[:3], tag=loading.samples_per_file, shared=is_large)


def _row_groups(loading: Loading, file_at: FileAt, files: int, chunk_bytes: int) -> Iterator[Op]:
    """Reads of every footer, which also evict the files, then of the row groups in turn."""

    def groups_of(file: DataFile) -> Iterator[Op]:
        assert file.parquet
        for rows, ranges in file.parquet.groups:
            is_large = bool(ranges.length.max() > chunk_bytes)
            yield Op("read", *file[:3], tag=rows, shared=is_large, ranges=ranges, is_evicted=True)

    for at, file in enumerate(map(file_at, range(files))):
        assert file.parquet
        yield Op("read", *file[:3], tag=0, lane=at % loading.readers, ranges=file.parquet.footer)
    for group in _side_by_side(loading, file_at, files):
        yield from filter(None, chain.from_iterable(zip_longest(*map(groups_of, group))))
