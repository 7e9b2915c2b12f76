"""The training workloads, the settings that may be changed, and the smallest dataset allowed."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

from storagebench.errors import BadSetting, suggest
from storagebench.mlperf.editions import ACCELERATORS_IN_ROUND, Division, Edition
from storagebench.units import GIB

MINIMUM_STEPS = 500
MEMORY_MULTIPLE = 5
TIMED_RUNS = 5


class TrainStep(NamedTuple):
    """One accelerator's batch size and step time. Those from draft rules are not `confirmed`."""

    batch_size: int
    seconds: float
    confirmed: bool = True
    read_threads: int = 4
    # Where its template has another number of files than the model's.
    default_files: int | None = None


@dataclass(frozen=True)
class TrainingModel:
    name: str
    au_floor_percent: int
    file_format: str
    sample_bytes: float
    samples_per_file: int
    epochs: int
    default_files: int
    sample_stdev_bytes: int | None = None
    is_draft: bool = False
    shuffles_files: bool = True
    # Each as NAME:TYPE, or NAME:TYPE:LENGTH for a list.
    parquet_columns: tuple[str, ...] = ()
    row_group_size: int = 1024

    @property
    def steps(self) -> Mapping[str, TrainStep]:
        """By accelerator."""
        return _STEPS[self.name]

    @property
    def default_accelerator(self) -> str:
        return "b200" if "b200" in self.steps else "h100"

    def step_on(self, accelerator: str) -> TrainStep:
        if accelerator not in self.steps:
            message = f"No batch size is published for {self.name} on {accelerator!r}."
            raise BadSetting("accelerator-type", message, f"Choose from {', '.join(self.steps)}.")
        return self.steps[accelerator]

    def template(self, accelerator: str) -> dict[str, object]:
        """The settings that define the workload, keyed as in DLIO's config."""
        step = self.steps.get(accelerator)
        framework = "tensorflow" if self.file_format == "tfrecord" else "pytorch"
        settings = {
            "framework": framework,
            "dataset.format": self.file_format,
            "dataset.num_samples_per_file": self.samples_per_file,
            "dataset.record_length_bytes": self.sample_bytes,
            "dataset.record_length_bytes_stdev": self.sample_stdev_bytes,
            "reader.data_loader": framework,
            "reader.batch_size": step and step.batch_size,
            "train.epochs": self.epochs,
            "train.computation_time": step and step.seconds,
            "metric.au": self.au_floor_percent / 100,
        }
        return {key: value for key, value in settings.items() if value is not None}


_STEPS = {
    "unet3d": {
        "a100": TrainStep(7, 0.636),
        "h100": TrainStep(7, 0.323),
        "b200": TrainStep(7, 0.162, read_threads=32, default_files=7200),
    },
    "resnet50": {
        "a100": TrainStep(400, 0.435, read_threads=8),
        "h100": TrainStep(400, 0.224, read_threads=8),
    },
    "cosmoflow": {"a100": TrainStep(1, 0.00551), "h100": TrainStep(1, 0.0035)},
    "retinanet": {
        "b200": TrainStep(24, 0.04755, confirmed=False),
        "mi355": TrainStep(36, 0.071325, confirmed=False, read_threads=8),
    },
    "dlrm": {"b200": TrainStep(12288, 0.000375), "mi355": TrainStep(18432, 0.0005625)},
    "flux": {
        "b200": TrainStep(48, 1.35, read_threads=8),
        "mi355": TrainStep(72, 2.025, read_threads=8),
    },
}
# The draft gives these counts of each type; the order is ours.
_DLRM_TYPES = ["int8"] * 45 + ["float16"] * 50 + ["float32"] * 56 + ["float64"] * 49
_FLUX_LENGTHS = {
    "t5_encodings": 524328,
    "clip_encodings": 409,
    "mean": 8232,
    "logvar": 8232,
    "timestamp": 7,
}
_MODELS = (
    TrainingModel("unet3d", 90, "npz", 146600628, 1, 5, 168, 68341808),
    TrainingModel("resnet50", 90, "tfrecord", 114660.07, 1251, 5, 1024, shuffles_files=False),
    TrainingModel("cosmoflow", 70, "tfrecord", 2828486, 1, 5, 524288, 71311),
    TrainingModel("retinanet", 85, "jpeg", 322957, 1, 8, 1170301),
    TrainingModel(
        "dlrm", 70, "parquet", 761, 4718592, 1, 1024, is_draft=True, row_group_size=8192,
        parquet_columns=tuple(f"feature_{n:03}:{kind}" for n, kind in enumerate(_DLRM_TYPES)),
    ),
    TrainingModel(
        "flux", 90, "parquet", 2164832, 288, 1, 4296, is_draft=True,
        parquet_columns=tuple(f"{name}:float32:{n}" for name, n in _FLUX_LENGTHS.items()),
    ),
)  # fmt: skip
TRAINING_MODELS = {model.name: model for model in _MODELS}


def find_training_model(name: str) -> TrainingModel:
    name = name.strip().lower()
    if name not in TRAINING_MODELS:
        message = f"There is no training model {name!r}."
        raise BadSetting("model", message, suggest(name, TRAINING_MODELS))
    return TRAINING_MODELS[name]


def edition_of(accelerator: str) -> Edition:
    """The round that an accelerator belongs to."""
    return next(edition for edition, has in ACCELERATORS_IN_ROUND.items() if accelerator in has)


_CLOSED_SETTINGS = frozenset(
    [
        "dataset.num_files_train",
        "dataset.num_subfolders_train",
        "dataset.data_folder",
        "reader.read_threads",
        "reader.computation_threads",
        "reader.transfer_size",
        "reader.prefetch_size",
        "reader.odirect",
        "storage.storage_root",
        "storage.storage_type",
        "checkpoint.checkpoint_folder",
    ]
)
_OPEN_SETTINGS = frozenset(
    ("framework", "dataset.format", "dataset.num_samples_per_file", "reader.data_loader")
)
# All but the first are set by mlpstorage itself.
_V3_SETTINGS = frozenset(
    [
        "storage.storage_options.prefetch_window",
        "dataset.skip_listing",
        "dataset.listing_validation_interval",
        "dataset.num_files_generated",
        "dataset.total_disk_bytes",
        "storage.storage_options.storage_library",
        "storage.storage_options.uri_scheme",
        "storage.s3_force_path_style",
    ]
)


def may_change(key: str, edition: Edition, division: Division) -> bool:
    return (
        key in _CLOSED_SETTINGS
        or key.startswith("workflow.")
        or (edition is Edition.V3 and key in _V3_SETTINGS)
        or (division is Division.OPEN and key in _OPEN_SETTINGS)
    )


@dataclass(frozen=True)
class DatasetMinimum:
    """The two bounds on a dataset, in files and before rounding."""

    by_steps: Fraction
    by_memory: Fraction

    @classmethod
    def of(
        cls,
        *,
        batch_size: int,
        accelerators: int,
        samples_per_file: int,
        sample_bytes: float | None,
        total_memory_gib: float | None,
    ) -> "DatasetMinimum":
        """Computes both bounds. The memory bound is 0 if one of its inputs is unknown."""
        by_steps = Fraction(MINIMUM_STEPS * batch_size * accelerators, samples_per_file)
        if sample_bytes is None or total_memory_gib is None:
            return cls(by_steps, Fraction(0))
        samples = Fraction(MEMORY_MULTIPLE * total_memory_gib * GIB) / Fraction(sample_bytes)
        return cls(by_steps, samples / samples_per_file)

    def files(self, edition: Edition) -> int:
        """The minimum file count, rounded as the edition's mlpstorage rounds it."""
        bound = max(self.by_steps, self.by_memory)
        return max(1, math.floor(bound) if edition is Edition.V2 else math.ceil(bound))

    def accepted_files(self, edition: Edition) -> int:
        """The smallest count that passes. v3.0 accepts one fewer, as early tools rounded down."""
        return max(1, self.files(edition) - (edition is Edition.V3))
