"""The settings of `training datagen` and `training run`."""

import re
from collections.abc import Mapping
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from storagebench.cluster.host_list import MAX_RANKS
from storagebench.errors import BadSetting
from storagebench.harness.spec import RunSpec
from storagebench.mlperf.training import TRAINING_MODELS, find_training_model
from storagebench.settings import (
    Gibibytes,
    Primary,
    Repeated,
    Seconds,
    SpaceSeparated,
    Target,
    Tuning,
    Unit,
)
from storagebench.storage.location import LocationText
from storagebench.workloads.training.params import with_params_as_flags

FileFormat = Literal["npz", "jpeg", "tfrecord", "parquet"]
MAX_FILES = 1_000_000_000
MAX_SAMPLES_PER_FILE = 1 << 26
MAX_SAMPLE_BYTES = 1 << 31
FILE_PREFIX = r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}"
DLIO_SEED = 123
_COLUMN = re.compile(r"\w{1,64}:(int8|int32|int64|float16|float32|float64)(:[1-9]\d{0,8})?")
_MAX_COLUMNS = 1000


def _words(given: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(" ".join(given).replace(",", " ").split())


def _checked_columns(given: tuple[str, ...]) -> tuple[str, ...]:
    columns = _words(given)
    if not all(map(_COLUMN.fullmatch, columns)):
        raise ValueError(
            "write each as NAME:TYPE or NAME:TYPE:LENGTH, with int8, int32, int64, float16, "
            "float32 or float64"
        )
    if len({column.partition(":")[0] for column in columns}) < len(columns):
        raise ValueError("two columns have one name")
    if len(columns) > _MAX_COLUMNS:
        raise ValueError(f"give at most {_MAX_COLUMNS} columns")
    return columns


Columns = Annotated[Repeated, AfterValidator(_checked_columns)]


class DatagenSpec(RunSpec):
    section = "Dataset"

    model: Annotated[str | None, Primary(), Unit("NAME")] = Field(
        default=None,
        description=f"{', '.join(TRAINING_MODELS)}. Unless given, the one that --data-dir ends in, "
        "or else unet3d.",
    )
    data_dir: Annotated[LocationText | None, Primary(), Target(), Tuning()] = Field(
        default=None,
        description="The dataset is in a folder here that is named after the model; "
        "your cache folder unless given.",
    )
    num_files_train: Annotated[int | None, Primary()] = Field(
        default=None,
        ge=1,
        le=MAX_FILES,
        description="Files to write (the model's number unless given), or to read (all).",
    )
    num_subfolders_train: int | None = Field(
        default=None, ge=0, le=1_000_000, description="Spread the files over this many folders."
    )
    num_samples_per_file: int | None = Field(
        default=None, ge=1, le=MAX_SAMPLES_PER_FILE, description="The model's unless given."
    )
    record_length_bytes: float | None = Field(
        default=None,
        ge=1,
        le=MAX_SAMPLE_BYTES,
        description="The nominal size of a sample; the model's unless given.",
    )
    record_length_bytes_stdev: float | None = Field(
        default=None,
        ge=0,
        le=MAX_SAMPLE_BYTES,
        description="Its nominal deviation; the model's share of the size unless given.",
    )
    file_format: FileFormat | None = Field(default=None, description="The model's unless given.")
    file_prefix: Annotated[str | None, Unit("NAME")] = Field(
        default=None, pattern=f"^{FILE_PREFIX}$", description="Starts each name; img unless given."
    )
    parquet_columns: Annotated[Columns, SpaceSeparated(), Unit("NAME:TYPE[:LENGTH]")] = Field(
        default=(), description="The columns of a Parquet file; the model's unless given."
    )
    row_group_size: int | None = Field(
        default=None,
        ge=1,
        le=MAX_SAMPLES_PER_FILE,
        description="Rows in a Parquet row group; the model's unless given.",
    )
    params: Annotated[Repeated, SpaceSeparated(), Unit("KEY=VALUE")] = Field(
        default=(), description="DLIO's settings, as for mlpstorage; each stands for a flag here."
    )
    closed: bool = Field(default=False, description="Hold the plan to MLPerf's CLOSED rules.")
    open: bool = Field(default=False, description="Hold the plan to MLPerf's OPEN rules.")
    edition: Literal["v2.0", "v3.0"] | None = Field(
        default=None,
        description="The rules, which are those of the accelerator's round unless given. "
        "v2.0 also counts samples a second as that round did.",
    )

    @classmethod
    def parse(cls, values: Mapping[str, object]) -> Self:
        return super().parse(with_params_as_flags(values, cls.fields()))

    @classmethod
    def layered(cls, saved: Mapping[str, object], flags: Mapping[str, object]) -> Self:
        """A `--params` key overrides a preset's setting, as its flag would."""
        known = cls.fields()
        return cls.parse(with_params_as_flags(saved, known) | with_params_as_flags(flags, known))

    @field_validator("model")
    @classmethod
    def _known_model(cls, given: str | None) -> str | None:
        return None if given is None else find_training_model(given).name

    @model_validator(mode="after")
    def _one_division(self) -> Self:
        if self.closed and self.open:
            raise BadSetting("open", "A run is in one division.", "Give --closed or --open.")
        return self


class TrainingSpec(DatagenSpec):
    section = "Training"

    accelerator_type: Annotated[str | None, Primary(), Unit("NAME")] = Field(
        default=None,
        description="a100, h100, b200 or mi355, which sets the batch size and the step's time; "
        "the model's newest unless given.",
    )
    num_accelerators: Annotated[int | None, Primary()] = Field(
        default=None,
        ge=1,
        le=MAX_RANKS,
        description="Accelerators in all, each a rank; 1 unless given. "
        "With --find-max-accelerators, the most to try.",
    )
    find_max_accelerators: Annotated[bool, Primary()] = Field(
        default=False,
        description="Search for the most accelerators that hold the floor, then run those in full.",
    )
    trial_time: Seconds = Field(
        default=10, gt=0, le=3600, description="The least compute time of each trial of the search."
    )
    generate: bool = Field(
        default=False, description="Write a dataset for this run alone, and remove it afterwards."
    )
    own_data: bool = Field(
        default=False, description="Read every file under --data-dir as it is, in any format."
    )
    batch_size: int | None = Field(
        default=None, ge=1, le=1 << 20, description="Samples in one accelerator's step."
    )
    computation_time: Seconds | None = Field(
        default=None, ge=0, le=3600, description="How long an accelerator computes in one step."
    )
    epochs: int | None = Field(
        default=None, ge=1, le=1000, description="Passes over the data; the model's unless given."
    )
    max_steps: int | None = Field(default=None, ge=2, description="End an epoch after this many.")
    au_floor: float | None = Field(
        default=None,
        gt=0,
        le=100,
        description="The least accelerator utilization that passes, in percent; "
        "the model's, or 90, unless given.",
    )
    file_shuffle: Literal["off", "seed"] | None = Field(
        default=None, description="Deal the files anew in each epoch; the model's unless given."
    )
    read_threads: Annotated[int | None, Tuning()] = Field(
        default=None, ge=1, le=1024, description="Readers for each accelerator."
    )
    prefetch_size: Annotated[int, Tuning()] = Field(
        default=2,
        ge=0,
        le=1024,
        description="Batches to read ahead, rounded up to one a reader; 0 is two a reader.",
    )
    prefetch_window: Annotated[int, Tuning()] = Field(
        default=64,
        ge=1,
        le=4096,
        description="Objects or Parquet row groups that each reader asks for ahead.",
    )
    read_columns: Annotated[Repeated, AfterValidator(_words), SpaceSeparated(), Unit("NAME")] = (
        Field(default=(), description="Read only these Parquet columns; all unless given.")
    )
    client_host_memory_in_gb: Gibibytes | None = Field(
        default=None,
        gt=0,
        le=1 << 24,
        description="Memory of each client host, to check that the dataset is five times theirs.",
    )
    num_client_hosts: Annotated[int | None, Tuning()] = Field(
        default=None, ge=1, le=MAX_RANKS, description="Refuse to run on another number of hosts."
    )
    seed: int = Field(
        default=DLIO_SEED,
        ge=0,
        lt=1 << 31,
        description="Fixes the order of the files, and the word that sampled verification reads.",
    )

    @field_validator("accelerator_type")
    @classmethod
    def _in_lower_case(cls, name: str | None) -> str | None:
        return name and name.strip().lower()

    @model_validator(mode="after")
    def _check_modes(self) -> Self:
        if self.num_accelerators and self.num_processes not in (None, self.num_accelerators):
            message = "Each accelerator is a rank, but --num-processes is another number."
            raise BadSetting("num-processes", message, "Give only --num-accelerators.")
        if not self.find_max_accelerators:
            self.refuse_changed("trial_time", reason="without --find-max-accelerators")
        if not self.generate:
            self.refuse_changed("keep_data", reason="on a run that only reads")
        if self.own_data:
            self.refuse_changed(
                *("generate", "closed", "open", "num_subfolders_train", "file_format"),
                *("record_length_bytes", "record_length_bytes_stdev", "file_prefix"),
                *("parquet_columns", "row_group_size", "read_columns", "verify"),
                reason="with --own-data",
            )
            if not self.data_dir:
                raise BadSetting("data-dir", "--own-data needs a dataset.", "Give --data-dir.")
        return self
