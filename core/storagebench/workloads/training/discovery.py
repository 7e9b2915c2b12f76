"""Finding the dataset at a location while planning. Nothing here changes one."""

import math
import os
import re
import statistics
from contextlib import closing
from dataclasses import replace
from itertools import islice
from typing import get_args

import numpy as np

from storagebench.bounded import Progress
from storagebench.errors import BadSetting, NothingToRead, Refused
from storagebench.mlperf.training import TRAINING_MODELS, TrainingModel
from storagebench.settings import flag_name
from storagebench.storage.backends import open_store
from storagebench.storage.location import Location
from storagebench.storage.store import Store
from storagebench.workloads.training import formats
from storagebench.workloads.training.dataset import (
    REPAIR,
    Dataset,
    DlioDataset,
    OurDataset,
    OwnDataset,
    parquet_plan,
    read_range,
    stored_size,
    tfrecord_bytes,
)
from storagebench.workloads.training.shape import (
    TRAIN_FOLDER,
    DatasetManifest,
    Numbers,
    Shape,
    given_shape,
)
from storagebench.workloads.training.spec import FILE_PREFIX, DatagenSpec, FileFormat, TrainingSpec

MAX_OWN_FILES = 10_000_000
# How many files planning looks at, the first and the last among them.
_PROBED_FILES = 32
_DLIO_NAME = re.compile(
    rf"{TRAIN_FOLDER}(\d+/)?({FILE_PREFIX})_\d+_of_([1-9]\d{{0,8}})\.({'|'.join(get_args(FileFormat))})"
)
_DEFAULT_MODEL = "unet3d"
# An NPZ file of DLIO's starts with the header of an array whose last side counts the samples.
_NPZ_SAMPLES = re.compile(rb"'shape': \(\d+, \d+, (\d{1,8})\)")
_NPZ_HEADER_BYTES = 256


def _model_in_name(location: Location) -> TrainingModel | None:
    return TRAINING_MODELS.get(location.path.rpartition("/")[2])


def choose_model(spec: DatagenSpec, location: Location) -> TrainingModel:
    if spec.model:
        return TRAINING_MODELS[spec.model]
    return _model_in_name(location) or TRAINING_MODELS[_DEFAULT_MODEL]


def dataset_prefix(location: Location, model: TrainingModel) -> str:
    """The model's folder, unless the location already ends in a model's name."""
    return "" if _model_in_name(location) else f"{model.name}/"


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
        if manifest := DatasetManifest.read(store, prefix):
            return _ours(spec, manifest, store, prefix, progress)
        keys = islice(store.list_keys(prefix + TRAIN_FOLDER), _PROBED_FILES)
        for key in keys:
            if name := _DLIO_NAME.fullmatch(key.removeprefix(prefix)):
                return _dlio(spec, model, name, store, prefix, progress)
    raise NothingToRead(
        f"There is no generated {model.name} dataset in {store.location}.",
        "Check --model. Make one with training datagen, add --generate, "
        "or read other files with --own-data.",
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
    spec: TrainingSpec, manifest: DatasetManifest, store: Store, prefix: str, progress: Progress
) -> Dataset:
    shape, path = manifest.shape, store.location.describe(prefix)
    if manifest.files_done < shape.num_files_train:
        done = f"{manifest.files_done:,} of {shape.num_files_train:,} files"
        raise NothingToRead(f"The dataset in {path} is unfinished, with {done}.", REPAIR)
    _refuse_unlike(spec, shape, path)
    files = _files_to_read(spec, shape.num_files_train, path)
    numbers, key_of = _probed(files), shape.keys_under(prefix)
    sizes = formats.file_sizes(shape, shape.sides(numbers))
    for number, size_bytes in zip(numbers.data, sizes.data, strict=True):
        progress()
        stored_size(store, key_of(number), size_bytes)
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
    spec.refuse_changed("parquet_columns", reason="on a dataset that DLIO made")
    path = store.location.describe(prefix)
    nominal_bytes = spec.record_length_bytes or model.sample_bytes
    stdev_bytes = spec.record_length_bytes_stdev
    if stdev_bytes is None:
        stdev_bytes = (model.sample_stdev_bytes or 0) * nominal_bytes / model.sample_bytes
    shape = Shape.model_validate(
        {
            "file_format": file_format,
            "file_prefix": file_prefix,
            "num_files_train": generated,
            "num_subfolders_train": _count_subfolders(spec, store, prefix) if subfolder else 0,
            "num_samples_per_file": 1,
            "record_length_bytes": nominal_bytes,
            "record_length_bytes_stdev": stdev_bytes,
        }
    )
    files = _files_to_read(spec, shape.num_files_train, path)
    keys, sizes = list(map(shape.keys_under(prefix), _probed(files).data)), []
    for key in keys:
        progress()
        sizes.append(stored_size(store, key))
    file_bytes = None if stdev_bytes or file_format == "parquet" else max(sizes)
    for key in keys if file_bytes else ():
        stored_size(store, key, file_bytes)
    reads = _samples_by_read(spec, file_format, store, keys[0], sizes[0])
    if not (samples := sum(reads)) or not min(sizes):
        shortest = store.location.describe(keys[sizes.index(min(sizes)) if samples else 0])
        raise Refused(f"{shortest} holds no whole sample.", REPAIR)
    group_rows = max(reads) if file_format == "parquet" else None
    found = {"num_samples_per_file": samples, "row_group_size": group_rows}
    _refuse_unlike(spec, shape.model_copy(update=found), path)
    # DLIO records no nominal size. The given one, or else the model's, holds if the files fit it.
    sample_bytes = statistics.fmean(sizes) / samples
    if _fits(sample_bytes, shape, len(sizes)):
        sample_bytes = nominal_bytes
    elif spec.record_length_bytes:
        message = f"The samples in {path} have about {sample_bytes:,.0f} bytes."
        raise BadSetting("record-length-bytes", message, "Leave the setting out.")
    return DlioDataset(
        file_format=shape.file_format,
        files=files,
        samples_per_file=samples,
        sample_bytes=sample_bytes,
        samples_per_read=max(reads),
        origin="written by DLIO, so they cannot be verified",
        shape=shape,
        prefix=prefix,
        file_bytes=file_bytes,
    )


def _samples_by_read(
    spec: TrainingSpec, file_format: str, store: Store, key: str, size_bytes: int
) -> list[int]:
    """The samples in one of DLIO's files: those of each Parquet row group, or else of the whole."""
    if file_format == "parquet":
        plan = parquet_plan(store, key, size_bytes, spec.read_columns)
        return [group.rows for group in plan.groups]
    if file_format == "jpeg":
        return [1]
    if size_bytes < formats.RECORD_FRAMING_BYTES:
        return []
    start = read_range(store, key, size_bytes, 0, min(size_bytes, _NPZ_HEADER_BYTES))
    if file_format == "tfrecord":
        return [size_bytes // tfrecord_bytes(start)]
    # A compressed file does not show its header.
    stated = _NPZ_SAMPLES.search(start)
    return [int(stated[1]) if stated else spec.num_samples_per_file or 1]


def _fits(mean_bytes: float, shape: Shape, files: int) -> bool:
    """Whether the samples of so many files, if DLIO made them in this shape, can have this mean."""
    rounding_bytes = 0.02 * shape.record_length_bytes + 2 * shape.mean_side
    chance_bytes = shape.record_length_bytes_stdev * min(3 / math.sqrt(files), 1)
    slack_bytes = rounding_bytes + chance_bytes + formats.NPZ_FRAMING_BYTES
    return abs(mean_bytes - shape.record_length_bytes) <= slack_bytes


def _count_subfolders(spec: TrainingSpec, store: Store, prefix: str) -> int:
    train = replace(store.location, path=f"{store.location.path}/{prefix}train")
    with closing(open_store(train, spec)) as inside:
        return spec.num_subfolders_train or sum(map(str.isdigit, inside.list_folders()))


def list_own_data(spec: TrainingSpec, store: Store, progress: Progress) -> Dataset:
    """Every file under a location, at any depth, in the order of their names."""
    location, keys, left_out = store.location, [], 0
    is_local = location.kind.is_local_path
    for key in store.list_keys(""):
        progress()
        if is_local and not os.path.isfile(os.path.join(location.path, key)):
            left_out += 1
        elif not key.endswith("/"):  # such objects stand for folders
            keys.append(os.fsencode(key))
        if len(keys) > MAX_OWN_FILES:
            raise Refused(f"{location} has over {MAX_OWN_FILES:,} files.", "Name a part of it.")
    if not keys:
        remedy = "Links to folders are not followed." if left_out else "Check --data-dir."
        raise Refused(f"There is no file in {location}.", remedy)
    keys = sorted(keys)[: _files_to_read(spec, len(keys), str(location))]
    # A few large files may hold most of the bytes. Only an object's size takes a request.
    sized, total_bytes = range(len(keys)) if is_local else _probed(len(keys)), 0
    for number in sized:
        progress()
        total_bytes += stored_size(store, os.fsdecode(keys[number]))
    samples, file_bytes = spec.num_samples_per_file or 1, total_bytes / len(sized)
    if samples > max(file_bytes, 1):
        message = f"Files of about {file_bytes:,.0f} bytes cannot hold {samples:,} samples."
        raise BadSetting("num-samples-per-file", message, "Lower it.")
    origin = "your own, which are only read"
    if left_out:
        origin += f"; links to folders, broken links and pipes are left out ({left_out:,})"
    starts = np.cumsum([0, *map(len, keys)])
    return OwnDataset(
        file_format=None,
        files=len(keys),
        samples_per_file=samples,
        sample_bytes=max(file_bytes / samples, 1),
        samples_per_read=samples,
        origin=origin,
        memory_bytes=int(starts[-1]) + starts.nbytes,
        keys=b"".join(keys),
        starts=starts,
    )
