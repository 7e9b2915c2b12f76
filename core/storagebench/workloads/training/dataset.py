"""The dataset that a run reads: ours, DLIO's or the user's own. Nothing here changes one."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from storagebench.engine.buffers import allocate_buffers
from storagebench.errors import RunFailed
from storagebench.harness.context import RankContext
from storagebench.measure.payload import Content, Payload
from storagebench.storage.store import Store
from storagebench.workloads.training import formats
from storagebench.workloads.training.parquet import ParquetLayout, ParquetReads, read_footer
from storagebench.workloads.training.shape import Numbers, Shape
from storagebench.workloads.training.spec import FileFormat, TrainingSpec

REPAIR = "Run the dataset's datagen command again."


class DataFile(NamedTuple):
    key: str
    size_bytes: int
    content: Content | None
    parquet: ParquetReads | None = None


# Gives the file at a position of a rank's order.
FileAt = Callable[[int], DataFile]


@dataclass(frozen=True, kw_only=True)
class Dataset(ABC):
    # None for the user's own data.
    file_format: FileFormat | None
    files: int
    samples_per_file: int
    # Nominal, where the dataset has such a size; else the mean of the files looked at.
    sample_bytes: float
    # Samples in one read of a streaming reader: those of a row group, or else of a file.
    samples_per_read: int
    # Who made it, for the plan.
    origin: str
    # What a rank holds of it besides its order.
    memory_bytes: int = 0

    @property
    def total_bytes(self) -> float:
        return self.files * self.samples_per_file * self.sample_bytes

    @abstractmethod
    def prepare(self, numbers: Numbers, context: RankContext, spec: TrainingSpec) -> FileAt:
        """Learn what it takes to read these files. This is not timed."""

    def series_keys(self, context: RankContext) -> Callable[[int], str] | None:
        """A file's key by its number, if files are so alike that one operation can read many."""
        return None


@dataclass(frozen=True, kw_only=True)
class OurDataset(Dataset):
    shape: Shape
    # Both are the run's own where None.
    prefix: str | None = None
    nonce: str | None = None
    run_id: str | None = None

    @classmethod
    def of(cls, shape: Shape, origin: str) -> "OurDataset":
        samples = shape.num_samples_per_file
        return cls(
            file_format=shape.file_format,
            files=shape.num_files_train,
            samples_per_file=samples,
            sample_bytes=shape.record_length_bytes,
            samples_per_read=min(shape.row_group_size or samples, samples),
            origin=origin,
            shape=shape,
        )

    def prepare(self, numbers: Numbers, context: RankContext, spec: TrainingSpec) -> FileAt:
        shape, key_of = self.shape, self._keys(context)
        maker = formats.FileMaker(shape, Payload(self.nonce or context.payload.nonce, spec.seed))
        is_parquet = shape.file_format == "parquet"
        parquet = ParquetLayout.of(shape).read_plan(spec.read_columns) if is_parquet else None
        number_at, side_at = numbers.data, shape.sides(numbers).data

        def file_at(position: int) -> DataFile:
            number, rows, columns = number_at[position], side_at[position, 0], side_at[position, 1]
            size_bytes = formats.file_bytes(shape, rows * columns)
            return DataFile(
                key_of(number), size_bytes, maker.to_read(number, rows, columns), parquet
            )

        # Builds the framing that files of one size share.
        file_at(0)
        return file_at

    def series_keys(self, context: RankContext) -> Callable[[int], str] | None:
        is_alike = self.file_format == "jpeg" and not self.shape.side_stdev
        return self._keys(context) if is_alike else None

    def _keys(self, context: RankContext) -> Callable[[int], str]:
        return self.shape.keys_under(context.data_prefix if self.prefix is None else self.prefix)


@dataclass(frozen=True, kw_only=True)
class DlioDataset(Dataset):
    # Only its names hold.
    shape: Shape
    prefix: str
    # None where the sizes vary, so that each must be asked for.
    file_bytes: int | None

    def prepare(self, numbers: Numbers, context: RankContext, spec: TrainingSpec) -> FileAt:
        key_of = self.shape.keys_under(self.prefix)

        def key_at(position: int) -> str:
            return key_of(numbers.data[position])

        if file_bytes := self.file_bytes:
            return lambda position: DataFile(key_at(position), file_bytes, None)
        sizes = _sizes(map(key_at, range(len(numbers))), context).data
        if self.file_format == "parquet":
            plans = [
                self._read_plan(key_at(at), size, context, spec) for at, size in enumerate(sizes)
            ]
            return lambda position: DataFile(
                key_at(position), sizes[position], None, plans[position]
            )
        return lambda at: DataFile(key_at(at), sizes[at], _LengthCheck(self, sizes[at]))

    def series_keys(self, context: RankContext) -> Callable[[int], str] | None:
        return self.shape.keys_under(self.prefix) if self.file_bytes else None

    def _read_plan(
        self, key: str, size_bytes: int, context: RankContext, spec: TrainingSpec
    ) -> ParquetReads:
        context.check_stop()
        store = context.stores[0]
        plan = parquet_plan(store, key, size_bytes, spec.read_columns)
        if (rows := sum(group.rows for group in plan.groups)) != self.samples_per_file:
            message = f"{store.location.describe(key)} has {rows:,} rows, unlike the first file."
            raise RunFailed(message, REPAIR)
        return plan


@dataclass(frozen=True)
class _LengthCheck:
    """Content that notices only whether one of DLIO's files was cut short."""

    dataset: DlioDataset
    size_bytes: int

    def first_mismatch(self, data: memoryview, offset: int, *, sampled: bool) -> int | None:
        zip_end = self.size_bytes - formats.ZIP_END_BYTES - offset
        if self.dataset.file_format == "npz" and offset + len(data) == self.size_bytes:
            is_whole = (offset and zip_end < 0) or data[zip_end:][:4] == formats.ZIP_END
        elif self.dataset.file_format == "tfrecord" and offset == 0:
            is_whole = tfrecord_bytes(data) * self.dataset.samples_per_file == self.size_bytes
        else:
            return None
        return None if is_whole else self.size_bytes

    def describe(self, offset: int) -> str:
        return f"its end: it is cut short, to {offset:,} bytes"

    def checked_bytes(self, data: memoryview, offset: int) -> int:
        return 0

    def fill(self, buffer: memoryview, offset: int) -> None:
        raise TypeError("DLIO's files are only read")


@dataclass(frozen=True, kw_only=True)
class OwnDataset(Dataset):
    # The sorted keys, joined, and where each starts; the last entry is the end.
    keys: bytes
    starts: NDArray[np.int64]

    def prepare(self, numbers: Numbers, context: RankContext, spec: TrainingSpec) -> FileAt:
        def key_at(position: int) -> str:
            number = numbers.data[position]
            return os.fsdecode(self.keys[self.starts[number] : self.starts[number + 1]])

        sizes = _sizes(map(key_at, range(len(numbers))), context).data
        return lambda position: DataFile(key_at(position), sizes[position], None)


def _sizes(keys: Iterator[str], context: RankContext) -> NDArray[np.int64]:
    def size_of(key: str) -> int:
        context.check_stop()
        context.mark_progress()
        return stored_size(context.stores[0], key)

    return np.fromiter(map(size_of, keys), np.int64)


def stored_size(store: Store, key: str, expected_bytes: int | None = None) -> int:
    size_bytes, path = store.size(key), store.location.describe(key)
    if size_bytes is None:
        raise RunFailed(f"{path} is missing.", f"Restore it. For generated data: {REPAIR}")
    if expected_bytes not in (None, size_bytes):
        raise RunFailed(f"{path} holds {size_bytes:,} bytes, not {expected_bytes:,}.", REPAIR)
    return size_bytes


def read_range(store: Store, key: str, size_bytes: int, offset: int, length: int) -> bytes:
    with closing(store.open_reader(key, size_bytes)) as reader:
        return bytes(reader.read(offset, length, allocate_buffers(1, length)[0]))


def parquet_plan(store: Store, key: str, size_bytes: int, columns: Collection[str]) -> ParquetReads:
    read = partial(read_range, store, key, size_bytes)
    return read_footer(store.location.describe(key), size_bytes, read, columns)


def tfrecord_bytes(start_of_file: bytes | memoryview) -> int:
    return int.from_bytes(start_of_file[:8], "little") + formats.RECORD_FRAMING_BYTES
