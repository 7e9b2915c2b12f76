"""A generated dataset's shape: its files' names and sizes, which are DLIO's, and its manifest."""

import math
import re
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from storagebench.errors import BadSetting
from storagebench.harness.kept_data import Manifest
from storagebench.mlperf.training import TrainingModel
from storagebench.workloads.training.spec import (
    FILE_PREFIX,
    MAX_FILES,
    MAX_SAMPLE_BYTES,
    MAX_SAMPLES_PER_FILE,
    Columns,
    DatagenSpec,
    FileFormat,
)

MANIFEST_NAME = "storagebench-dataset.json"
TRAIN_FOLDER = "train/"
_SIZE_SEED = 10
_MAX_SIDE_STDEV = 1 << 18
_FILES_IN_A_DRAW = 1 << 19
_MAX_PARQUET_CHUNKS = 1 << 20

# Numbers of files, and for each file the two sides of the byte matrix that a sample is.
Numbers = NDArray[np.uint32]
Sides = NDArray[np.uint32]


class Column(NamedTuple):
    """A Parquet column: one value in each row, or a list of `length`."""

    name: str
    value_type: str
    length: int

    @classmethod
    def parse(cls, text: str) -> Self:
        name, value_type, *length = text.split(":")
        return cls(name, value_type, int(length[0]) if length else 1)

    @property
    def row_bytes(self) -> int:
        return np.dtype(self.value_type).itemsize * self.length


class Shape(BaseModel, frozen=True):
    """All that decides a dataset's names and sizes. The fields are named as the settings are."""

    file_format: FileFormat
    num_files_train: int = Field(ge=1, le=MAX_FILES)
    num_samples_per_file: int = Field(ge=1, le=MAX_SAMPLES_PER_FILE)
    record_length_bytes: float = Field(ge=1, le=1 << 50)
    record_length_bytes_stdev: float = Field(default=0, ge=0, le=MAX_SAMPLE_BYTES)
    num_subfolders_train: int = Field(default=0, ge=0)
    file_prefix: str = Field(default="img", pattern=f"^{FILE_PREFIX}$")
    parquet_columns: Columns = ()
    row_group_size: int | None = Field(default=None, ge=1)

    @classmethod
    def of(cls, spec: DatagenSpec, model: TrainingModel, default_files: int) -> "Shape":
        """The model's dataset, with what the settings change."""
        file_format = spec.file_format or model.file_format
        samples = spec.num_samples_per_file or model.samples_per_file
        sample_bytes = spec.record_length_bytes or model.sample_bytes
        stdev_bytes = (model.sample_stdev_bytes or 0) * (sample_bytes / model.sample_bytes)
        values = {"record_length_bytes": sample_bytes, "record_length_bytes_stdev": stdev_bytes}
        if file_format == "jpeg" and samples > 1:
            message = "A JPEG file holds one sample."
            raise BadSetting("num-samples-per-file", message, "Use --num-samples-per-file 1.")
        if file_format != "parquet":
            spec.refuse_changed("parquet_columns", "row_group_size", reason=f"on {file_format}")
        shape = cls.model_validate(
            {"file_format": file_format, "num_files_train": default_files}
            | {"num_samples_per_file": samples}
            | (_parquet_values(spec, model, samples) if file_format == "parquet" else values)
            | given_shape(spec)
        )
        if shape.side_stdev > _MAX_SIDE_STDEV:
            message = "With this deviation, samples of that size would reach terabytes."
            raise BadSetting("record-length-bytes-stdev", message, "Lower it.")
        return shape

    @cached_property
    def columns(self) -> list[Column]:
        return list(map(Column.parse, self.parquet_columns))

    def keys_under(self, prefix: str) -> Callable[[int], str]:
        """A fast function from a file's number to its key in the dataset at `prefix`."""
        files, folders = self.num_files_train, self.num_subfolders_train or 1
        folder = f"{{1:0{len(str(folders))}}}/" if folders > 1 else ""
        name = f"{self.file_prefix}_{{0:0{len(str(files))}}}_of_{files}.{self.file_format}"
        fill = (TRAIN_FOLDER + folder + name).format
        return lambda number: prefix + fill(number, number % folders)

    @property
    def key_pattern(self) -> str:
        folder = r"\d+/" if self.num_subfolders_train > 1 else ""
        ending = rf"_of_{self.num_files_train}\.{self.file_format}"
        name = rf"{re.escape(self.file_prefix)}_\d{{{len(str(self.num_files_train))}}}{ending}"
        return f"{TRAIN_FOLDER}{folder}{name}|{re.escape(MANIFEST_NAME)}"

    @property
    def mean_side(self) -> int:
        return math.isqrt(int(self.record_length_bytes))

    @property
    def side_stdev(self) -> float:
        return self.record_length_bytes_stdev / (2 * math.sqrt(self.record_length_bytes))

    def drawn_sides(self, files: int) -> Iterator[tuple[int, Sides]]:
        """The sides of the first files, in blocks that each come with their first file's number."""
        draws = np.random.RandomState(_SIZE_SEED)
        for first in range(0, files, _FILES_IN_A_DRAW):
            count = min(_FILES_IN_A_DRAW, files - first)
            sides = draws.normal(self.mean_side, self.side_stdev, (count, 2))
            yield first, np.maximum(sides, 1).astype(np.uint32)

    def sides(self, numbers: Numbers) -> Sides:
        if not self.side_stdev or not len(numbers):
            return np.broadcast_to(np.uint32(self.mean_side), (len(numbers), 2))
        found = np.empty((len(numbers), 2), np.uint32)
        for first, block in self.drawn_sides(int(numbers.max()) + 1):
            (places,) = ((numbers >= first) & (numbers < first + len(block))).nonzero()
            found[places] = block[numbers[places] - first]
        return found


def given_shape(spec: DatagenSpec) -> dict[str, object]:
    """Those of a shape's settings that the user gave."""
    values = {name: getattr(spec, name) for name in Shape.model_fields}
    if values["num_subfolders_train"] == 1:
        # DLIO makes no subfolder then.
        values["num_subfolders_train"] = 0
    return {name: value for name, value in values.items() if value not in (None, ())}


def _parquet_values(spec: DatagenSpec, model: TrainingModel, rows: int) -> dict[str, object]:
    reason = "on Parquet, whose --parquet-columns set the size"
    spec.refuse_changed("record_length_bytes", "record_length_bytes_stdev", reason=reason)
    texts = spec.parquet_columns or model.parquet_columns
    if not texts:
        message = f"{model.name} has no Parquet columns."
        raise BadSetting("parquet-columns", message, "Give --parquet-columns NAME:TYPE:LENGTH.")
    widths = [Column.parse(text).row_bytes for text in texts]
    group_rows = spec.row_group_size or model.row_group_size
    if max(widths) * min(group_rows, rows) >= MAX_SAMPLE_BYTES * 0.99:
        message = "A column of one row group would pass Parquet's limit of 2 GiB."
        raise BadSetting("row-group-size", message, "Lower --row-group-size.")
    if len(widths) * rows / group_rows > _MAX_PARQUET_CHUNKS:
        message = f"A file would have over {_MAX_PARQUET_CHUNKS:,} column chunks."
        raise BadSetting("row-group-size", message, "Raise --row-group-size.")
    return {
        "parquet_columns": texts,
        "row_group_size": group_rows,
        "record_length_bytes": sum(widths),
    }


class DatasetManifest(Manifest, frozen=True):
    """Describes a dataset that datagen wrote, so that it can be verified and resumed."""

    file_name = MANIFEST_NAME
    repair = "Restore it, or remove the dataset with runs clean and generate it again."

    shape: Shape
    # Every file with a lower number is durable.
    files_done: int = Field(ge=0)
