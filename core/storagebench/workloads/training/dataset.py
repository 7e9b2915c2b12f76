"""The dataset that a run reads: ours, DLIO's or the user's own. Nothing here changes one."""

import os
import re
import statistics
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import NamedTuple, TypeVar, get_args

import numpy as np
from numpy.typing import NDArray

from storagebench.bounded import Progress, run_bounded
from storagebench.engine.buffers import allocate_buffers
from storagebench.errors import BadSetting, NothingToRead, Refused, RunFailed, StorageBenchError
from storagebench.harness.context import RankContext
from storagebench.measure.payload import Content, Payload
from storagebench.mlperf.training import TRAINING_MODELS, TrainingModel
from storagebench.settings import flag_name
from storagebench.storage.backends import open_store
from storagebench.storage.location import Location
from storagebench.storage.store import Store
from storagebench.workloads.training import formats
from storagebench.workloads.training.parquet import ParquetLayout, ReadPlan, read_footer
from storagebench.workloads.training.shape import (
    TRAIN_FOLDER,
    Manifest,
    Numbers,
    Shape,
    given_shape,
)
from storagebench.workloads.training.spec import FILE_PREFIX, DatagenSpec, FileFormat, TrainingSpec

MAX_OWN_FILES = 10_000_000
# How many files planning looks at, the first and the last among them.
_PROBED_FILES = 32
_ANSWER_SECONDS = 60
_DLIO_NAME = re.compile(
    rf"{TRAIN_FOLDER}(\d+/)?({FILE_PREFIX})_\d+_of_([1-9]\d{{0,8}})\.({'|'.join(get_args(FileFormat))})"
)
_REPAIR = "Run the dataset's datagen command again."

Value = TypeVar("Value")


class File(NamedTuple):
    key: str
    size_bytes: int
    content: Content | None
    parquet: ReadPlan | None = None


# Gives the file at a position of a rank's order.
FileAt = Callable[[int], File]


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
        shape, prefix = self.shape, self._prefix(context)
        maker = formats.FileMaker(shape, Payload(self.nonce or context.payload.nonce, spec.seed))
        is_parquet = shape.file_format == "parquet"
        parquet = ParquetLayout.of(shape).read_plan(spec.read_columns) if is_parquet else None
        number_at, side_at, name = numbers.data, shape.sides(numbers).data, shape.name

        def file_at(position: int) -> File:
            number, rows, columns = number_at[position], side_at[position, 0], side_at[position, 1]
            size_bytes = formats.file_bytes(shape, rows * columns)
            return File(
                prefix + name(number), size_bytes, maker.to_read(number, rows, columns), parquet
            )

        # Builds the framing that files of one size share.
        file_at(0)
        return file_at

    def series_keys(self, context: RankContext) -> Callable[[int], str] | None:
        is_alike = self.file_format == "jpeg" and not self.shape.side_stdev
        return self.shape.keys_under(self._prefix(context)) if is_alike else None

    def _prefix(self, context: RankContext) -> str:
        return context.data_prefix if self.prefix is None else self.prefix


@dataclass(frozen=True, kw_only=True)
class DlioDataset(Dataset):
    # Only its names hold.
    shape: Shape
    prefix: str
    # None where the sizes vary, so that each must be asked for.
    file_bytes: int | None

    def prepare(self, numbers: Numbers, context: RankContext, spec: TrainingSpec) -> FileAt:
        def key_at(position: int) -> str:
            return self.prefix + self.shape.name(numbers.data[position])

        if file_bytes := self.file_bytes:
            return lambda position: File(key_at(position), file_bytes, None)
        sizes = _sizes(map(key_at, range(len(numbers))), context).data
        if self.file_format == "parquet":
            plans = [
                self._read_plan(key_at(at), size, context, spec) for at, size in enumerate(sizes)
            ]
            return lambda position: File(key_at(position), sizes[position], None, plans[position])
        return lambda at: File(key_at(at), sizes[at], _LengthCheck(self, sizes[at]))

    def series_keys(self, context: RankContext) -> Callable[[int], str] | None:
        return self.shape.keys_under(self.prefix) if self.file_bytes else None

    def _read_plan(
        self, key: str, size_bytes: int, context: RankContext, spec: TrainingSpec
    ) -> ReadPlan:
        context.check_stop()
        store = context.stores[0]
        plan = _parquet_plan(store, key, size_bytes, spec.read_columns)
        if (rows := sum(group.rows for group in plan.groups)) != self.samples_per_file:
            message = f"{store.location.describe(key)} has {rows:,} rows, unlike the first file."
            raise RunFailed(message, _REPAIR)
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
            is_whole = _record_bytes(data) * self.dataset.samples_per_file == self.size_bytes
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
        return lambda position: File(key_at(position), sizes[position], None)


def _sizes(keys: Iterator[str], context: RankContext) -> NDArray[np.int64]:
    def size_of(key: str) -> int:
        context.check_stop()
        context.mark_progress()
        return _size(context.stores[0], key)

    return np.fromiter(map(size_of, keys), np.int64)


def _size(store: Store, key: str, expected_bytes: int | None = None) -> int:
    size_bytes, path = store.size(key), store.location.describe(key)
    if size_bytes is None:
        raise RunFailed(f"{path} is missing.", f"Restore it. For generated data: {_REPAIR}")
    if expected_bytes not in (None, size_bytes):
        raise RunFailed(f"{path} holds {size_bytes:,} bytes, not {expected_bytes:,}.", _REPAIR)
    return size_bytes


def _read_range(store: Store, key: str, size_bytes: int, offset: int, length: int) -> bytes:
    with closing(store.open_reader(key, size_bytes)) as reader:
        return bytes(reader.read(offset, length, allocate_buffers(1, length)[0]))


def _parquet_plan(store: Store, key: str, size_bytes: int, columns: Collection[str]) -> ReadPlan:
    read = partial(_read_range, store, key, size_bytes)
    return read_footer(store.location.describe(key), size_bytes, read, columns)


def _record_bytes(start_of_file: bytes | memoryview) -> int:
    return int.from_bytes(start_of_file[:8], "little") + formats.RECORD_FRAMING_BYTES


# Finding a dataset while planning.


def dataset_prefix(location: Location, model: TrainingModel) -> str:
    """The model's folder, unless the location already ends in a model's name."""
    return "" if location.path.rpartition("/")[2] in TRAINING_MODELS else f"{model.name}/"


def inspect(
    location: Location, spec: DatagenSpec, look: Callable[[Store, Progress], Value]
) -> Value:
    """Look at a store within a time bound. No I/O has been timed yet, so any fault is a refusal."""

    def work(progress: Progress) -> Value:
        with closing(open_store(location, spec)) as store:
            return look(store, progress)

    try:
        return run_bounded(work, min(spec.stall_timeout, _ANSWER_SECONDS), location)
    except Refused:
        raise
    except StorageBenchError as error:
        raise Refused(error.message, error.remedy) from None


def refuse_other_shape(asked: dict[str, object], found: Shape, path: str, remedy: str) -> None:
    for name, value in asked.items():
        if (has := getattr(found, name)) != value:
            message = f"The dataset in {path} has {flag_name(name)} {has}, not {value}."
            raise BadSetting(flag_name(name), message, remedy)


def find_dataset(
    spec: TrainingSpec, model: TrainingModel, store: Store, progress: Progress
) -> Dataset:
    """The generated dataset at a location. Its folder is never listed beyond the first names."""
    for prefix in dict.fromkeys((dataset_prefix(store.location, model), "")):
        if manifest := Manifest.read(store, prefix):
            return _ours(spec, manifest, store, prefix, progress)
        keys = islice(store.list_keys(prefix + TRAIN_FOLDER), _PROBED_FILES)
        for key in keys:
            if name := _DLIO_NAME.fullmatch(key.removeprefix(prefix)):
                return _dlio(spec, model, name, store, prefix, progress)
    raise NothingToRead(
        f"There is no generated {model.name} dataset in {store.location}.",
        "Make one with training datagen, add --generate, or read other files with --own-data.",
    )


def _probed(files: int) -> Numbers:
    return np.unique(np.linspace(0, files - 1, _PROBED_FILES).astype(np.uint32))


def _files_to_read(spec: TrainingSpec, files: int, path: str) -> int:
    if (spec.num_files_train or 0) > files:
        message = f"{path} has {files:,} files, not {spec.num_files_train:,}."
        raise BadSetting("num-files-train", message, "Ask for fewer, or use a larger dataset.")
    return spec.num_files_train or files


def _refuse_unlike(spec: TrainingSpec, shape: Shape, path: str) -> None:
    asked = {name: v for name, v in given_shape(spec).items() if name != "num_files_train"}
    refuse_other_shape(asked, shape, path, "Leave the setting out.")


def _ours(
    spec: TrainingSpec, manifest: Manifest, store: Store, prefix: str, progress: Progress
) -> Dataset:
    shape, path = manifest.shape, store.location.describe(prefix)
    if manifest.files_done < shape.num_files_train:
        done = f"{manifest.files_done:,} of {shape.num_files_train:,} files"
        raise NothingToRead(f"The dataset in {path} is unfinished, with {done}.", _REPAIR)
    _refuse_unlike(spec, shape, path)
    files = _files_to_read(spec, shape.num_files_train, path)
    numbers = _probed(files)
    for number, (rows, columns) in zip(
        numbers.tolist(), shape.sides(numbers).tolist(), strict=True
    ):
        progress()
        _size(store, prefix + shape.name(number), formats.file_bytes(shape, rows * columns))
    dataset = OurDataset.of(shape, f"written by run {manifest.run_id}")
    return replace(
        dataset, files=files, prefix=prefix, nonce=manifest.nonce, run_id=manifest.run_id
    )


def _dlio(
    spec: TrainingSpec,
    model: TrainingModel,
    name: re.Match[str],
    store: Store,
    prefix: str,
    progress: Progress,
) -> Dataset:
    subfolder, file_prefix, generated, file_format = name.groups()
    path, stdev_bytes = store.location.describe(prefix), spec.record_length_bytes_stdev
    shape = Shape.model_validate(
        {
            "file_format": file_format,
            "file_prefix": file_prefix,
            "num_files_train": generated,
            "num_subfolders_train": _count_subfolders(spec, store, prefix) if subfolder else 0,
            "num_samples_per_file": spec.num_samples_per_file or 1,
            "record_length_bytes": spec.record_length_bytes or model.sample_bytes,
            "record_length_bytes_stdev": stdev_bytes or 0,
        }
    )
    files = _files_to_read(spec, shape.num_files_train, path)
    keys, sizes = [prefix + shape.name(number) for number in _probed(files).tolist()], []
    for key in keys:
        progress()
        sizes.append(_size(store, key))
    if stdev_bytes is None:
        stdev_bytes = model.sample_stdev_bytes or 0
    file_bytes = None if stdev_bytes or file_format == "parquet" else max(sizes)
    for key in keys if file_bytes else ():
        _size(store, key, file_bytes)
    samples = per_read = shape.num_samples_per_file
    if file_format == "parquet":
        groups = _parquet_plan(store, keys[0], sizes[0], spec.read_columns).groups
        samples, per_read = sum(g.rows for g in groups), max((g.rows for g in groups), default=0)
    elif file_format == "tfrecord" and sizes[0] >= formats.RECORD_FRAMING_BYTES:
        samples = per_read = sizes[0] // _record_bytes(_read_range(store, keys[0], sizes[0], 0, 8))
    if not samples or not min(sizes):
        shortest = store.location.describe(keys[sizes.index(min(sizes)) if samples else 0])
        raise Refused(f"{shortest} holds no whole sample.", _REPAIR)
    _refuse_unlike(spec, shape.model_copy(update={"num_samples_per_file": samples}), path)
    sample_bytes = statistics.fmean(sizes) / samples
    # DLIO records no nominal size. The model's holds if the files fit it.
    if abs(sample_bytes - model.sample_bytes) <= 0.02 * model.sample_bytes + stdev_bytes / 2:
        sample_bytes = model.sample_bytes
    return DlioDataset(
        file_format=shape.file_format,
        files=files,
        samples_per_file=samples,
        sample_bytes=spec.record_length_bytes or sample_bytes,
        samples_per_read=per_read,
        origin="written by DLIO, so they cannot be verified",
        shape=shape,
        prefix=prefix,
        file_bytes=file_bytes,
    )


def _count_subfolders(spec: TrainingSpec, store: Store, prefix: str) -> int:
    train = replace(store.location, path=f"{store.location.path}/{prefix}train")
    with closing(open_store(train, spec)) as inside:
        return spec.num_subfolders_train or sum(map(str.isdigit, inside.list_folders()))


def list_own_data(spec: TrainingSpec, store: Store, progress: Progress) -> Dataset:
    """Every file under a location, at any depth, in the order of their names."""
    location, keys = store.location, []
    for key in store.list_keys(""):
        progress()
        # Not pipes, links to folders, or the empty objects that stand for folders.
        if location.kind.is_local_path:
            is_file = os.path.isfile(os.path.join(location.path, key))
        else:
            is_file = not key.endswith("/")
        if is_file:
            keys.append(os.fsencode(key))
        if len(keys) > MAX_OWN_FILES:
            raise Refused(f"{location} has over {MAX_OWN_FILES:,} files.", "Name a part of it.")
    if not keys:
        raise Refused(f"There is no file in {location}.", "Check --data-dir.")
    keys = sorted(keys)[: _files_to_read(spec, len(keys), str(location))]
    sizes = [_size(store, os.fsdecode(keys[number])) for number in _probed(len(keys))]
    starts, samples = np.cumsum([0, *map(len, keys)]), spec.num_samples_per_file or 1
    return OwnDataset(
        file_format=None,
        files=len(keys),
        samples_per_file=samples,
        sample_bytes=max(statistics.fmean(sizes) / samples, 1),
        samples_per_read=samples,
        origin="your own, which are only read",
        memory_bytes=int(starts[-1]) + starts.nbytes,
        keys=b"".join(keys),
        starts=starts,
    )
