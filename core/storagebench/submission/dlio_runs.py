"""Training and checkpoint run folders, which hold DLIO's configuration and output."""

import re
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any, NamedTuple

from storagebench.checks import Outcome
from storagebench.mlperf.checkpoint_rules import Counts, SettingChange, official_model
from storagebench.mlperf.dlio import Operation, checkpoint_template
from storagebench.mlperf.rulebook import MissingInput, Scope, known
from storagebench.mlperf.training import TRAINING_MODELS, TrainingModel
from storagebench.submission import records
from storagebench.submission.fields import (
    BadValue,
    State,
    Value,
    count,
    integer,
    positive,
    same_setting,
)
from storagebench.submission.folders import Folder
from storagebench.submission.runs import Run

STATISTICS_SUFFIX = "per_epoch_stats.json"
_ZONE_STEP = timedelta(minutes=15)
# Settings that mlpstorage itself changes, and fsync, which rule 4.3.2 checks.
_TOOL_SETTINGS = re.compile(
    r"checkpoint\.(checkpoint_folder|num_checkpoints_(read|write)|mode|fsync)|workflow\..*"
    r"|storage\.(storage_(type|root|options\.(storage_library|uri_scheme))|s3_force_path_style)"
)


def changed_settings(template: dict[str, object], settings: dict[str, Any]) -> list[SettingChange]:
    """The template's settings that ran with another value, or with none."""
    return [
        SettingChange(key, value, settings.get(key))
        for key, value in template.items()
        if not same_setting(value, settings.get(key))
    ]


class DlioRun(Run):
    """A run with DLIO's configuration beside it."""

    @cached_property
    def config_folder(self) -> Folder:
        names = self.folder.listing.folders
        is_old = "dlio_config" not in names and ".hydra_config" in names
        return self.folder / (".hydra_config" if is_old else "dlio_config")

    @cached_property
    def config(self) -> records.RunConfig:
        return records.RunConfig.read(self.config_folder, records.RunConfig.label)

    @cached_property
    def override_file(self) -> records.Overrides:
        return records.Overrides.read(self.config_folder, records.Overrides.label)

    @cached_property
    def overrides(self) -> dict[str, Any]:
        """The overrides from both the metadata and overrides.yaml."""
        recorded = known(lambda: self.metadata.overrides)
        has_list = recorded is None or self.override_file.has("values")
        both = (recorded or {}) | (self.override_file.values if has_list else {})
        return {k: v for k, v in both.items() if k != "workload" and not k.startswith("hydra.")}

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The settings from config.yaml, or else from the metadata, which can omit overrides."""
        metadata = self.metadata
        if not self.config.has("values"):
            stated = known(lambda: metadata.v3_parameters) or known(lambda: metadata.v2_parameters)
            if stated:
                return stated | (known(lambda: self.overrides) or {})
        return self.config.values

    def setting(self, key: str, convert: Callable[[Any], Value]) -> Value:
        try:
            return convert(self.settings[key])
        except (KeyError, BadValue):
            raise MissingInput(f"config.yaml has no usable {key}.", self.config.path) from None


class DatasetRun(DlioRun):
    """A run that states the size of a training dataset."""

    @property
    def files(self) -> int:
        return self.setting("dataset.num_files_train", integer)

    @property
    def subfolders(self) -> int:
        key = "dataset.num_subfolders_train"
        return self.setting(key, integer) if key in self.settings else 0

    @property
    def data_folder(self) -> str | None:
        return known(lambda: self.metadata.argument("data_dir"))

    @property
    def samples_per_file(self) -> int:
        return self.setting("dataset.num_samples_per_file", count)

    @property
    def sample_bytes(self) -> float:
        """The size of one sample. Some Parquet templates call it `record_length`."""
        try:
            return self.setting("dataset.record_length_bytes", positive)
        except MissingInput:
            if "dataset.record_length" not in self.settings:
                raise
            return self.setting("dataset.record_length", positive)

    @property
    def dataset_bytes(self) -> float:
        return self.files * self.samples_per_file * self.sample_bytes


class DatagenRun(DatasetRun):
    scopes = (Scope.ANY_RUN, Scope.DATAGEN)


class DatasizeRun(DatasetRun):
    scopes = (Scope.ANY_RUN, Scope.DATASIZE)


class TrainingRun(DatasetRun):
    scopes = (Scope.ANY_RUN, Scope.TRAINING_RUN)

    @cached_property
    def summary(self) -> records.TrainingSummary:
        return records.TrainingSummary.read(self.folder, self.summary_name)

    @property
    def model(self) -> TrainingModel:
        if self.workload.model not in TRAINING_MODELS:
            raise MissingInput(
                "The rules give no figures for this model.", remedy="See rule 2.1.11."
            )
        return TRAINING_MODELS[self.workload.model]

    @property
    def files(self) -> int:
        """The lower of the configured and the reported count."""
        configured = known(lambda: super(TrainingRun, self).files)
        if configured is None:
            return self.summary.files
        return min(configured, self.summary.files) if self.summary.has("files") else configured

    @cached_property
    def accelerator(self) -> str:
        """The accelerator type, from the template's name (`unet3d_b200`) or the metadata."""
        template = (known(lambda: self.override_file.values) or {}).get("workload", "")
        return (
            template.rpartition("_")[2] if "_" in template else self.metadata.accelerator
        ).lower()


class Timestamp(NamedTuple):
    time: datetime
    source: str


class CheckpointRun(DlioRun):
    """A checkpoint run folder. It implements the rules' `Invocation` protocol."""

    scopes = (Scope.ANY_RUN, Scope.CHECKPOINT_RUN)

    @cached_property
    def summary(self) -> records.CheckpointSummary:
        return records.CheckpointSummary.read(self.folder, self.summary_name)

    @cached_property
    def statistics(self) -> dict[str, records.RankStatistics]:
        """Each rank's statistics, by file name."""
        names = self.folder.files_ending(STATISTICS_SUFFIX)
        return {name: records.RankStatistics.read(self.folder, name) for name in names}

    def rank_speeds(self, rank: int, operation: Operation) -> list[records.Speed]:
        name = f"{rank}_{STATISTICS_SUFFIX}"
        record = self.statistics.get(name) or records.RankStatistics(self.path, State.MISSING)
        return record.speeds[operation]

    def slowest_speeds(self, operation: Operation) -> list[records.Speed]:
        """The slowest rank's speed for each checkpoint."""
        ranks = [self.rank_speeds(rank, operation) for rank in range(self.ranks)]
        if not ranks[0] or len(set(map(len, ranks))) > 1:
            raise MissingInput("The ranks' statistics do not list the same checkpoints.", self.path)
        return [min(speeds) for speeds in zip(*ranks, strict=True)]

    @property
    def operations(self) -> list[Operation]:
        """The phases that ran, by the configuration, or else by the figures."""
        summary = self.summary
        ran = known(lambda: self.counts) or (summary.has("save_rate"), summary.has("load_rate"))
        phases: dict[Operation, object] = {"save": ran[0], "load": ran[1]}
        return [operation for operation, did_run in phases.items() if did_run]

    @property
    def model_name(self) -> str:
        return known(lambda: self.metadata.model) or self.workload.model or self.metadata.model

    @property
    def ranks(self) -> int:
        if self.metadata.has("processes") and not self.summary.has("accelerators"):
            return self.metadata.processes
        return self.summary.accelerators

    @property
    def rank_counts(self) -> set[int]:
        return {self.ranks, known(lambda: self.metadata.processes) or self.ranks}

    @property
    def hosts(self) -> int:
        return self.summary.hosts

    @cached_property
    def counts(self) -> Counts:
        keys = ("checkpoint.num_checkpoints_write", "checkpoint.num_checkpoints_read")
        return Counts(*(self.setting(key, integer) for key in keys))

    @cached_property
    def is_subset(self) -> bool:
        overrides = known(lambda: self.overrides) or {}
        return (
            overrides.get("checkpoint.mode") == "subset"
            or same_setting(True, known(lambda: self.metadata.argument("checkpoint_subset")))
            or self.settings.get("checkpoint.mode") == "subset"
        )

    @property
    def fsync(self) -> bool:
        """Whether config.yaml turns fsync on and no override turns it off."""
        key = "checkpoint.fsync"
        overridden = (known(lambda: self.overrides) or {}).get(key, True)
        return same_setting(True, self.settings.get(key)) and same_setting(True, overridden)

    @property
    def checkpoint_gib(self) -> float:
        return self.summary.size_gib

    @property
    def total_memory_gib(self) -> float:
        return self.summary.total_memory_gib

    @property
    def accelerator(self) -> str | None:
        return known(lambda: self.metadata.accelerator.lower())

    @property
    def data_and_results_folders(self) -> tuple[str | None, str | None]:
        return self.metadata.argument("checkpoint_folder"), self.metadata.argument("results_dir")

    @property
    def changes(self) -> list[SettingChange]:
        model = official_model(self.model_name)
        template = checkpoint_template(model)
        changes = {change.setting: change for change in changed_settings(template, self.settings)}
        template["model.parallelism.data"] = model.data_parallel
        overrides = known(lambda: self.overrides) or {}
        for key, value in [*self.settings.items(), *overrides.items()]:
            if not same_setting(template.get(key), value) and not _TOOL_SETTINGS.fullmatch(key):
                # The tool sets storage keys for an object store, and we may not know them all.
                outcome = Outcome.WARNING if key.startswith("storage.") else Outcome.FAIL
                changes.setdefault(
                    key, SettingChange(key, template.get(key, "not set"), value, outcome)
                )
        return list(changes.values())

    @property
    def started(self) -> Timestamp:
        if self.metadata.has("started"):
            return Timestamp(self.metadata.started, "invocation_start_time")
        return Timestamp(self.summary.start, "the summary's start")

    @property
    def ended(self) -> Timestamp:
        if self.metadata.has("ended"):
            return Timestamp(self.metadata.ended, "invocation_end_time")
        if collected := known(self._last_collection):
            return Timestamp(collected, "collection_timestamp")
        return Timestamp(self.summary.end, "the summary's end")

    def _last_collection(self) -> datetime | None:
        """The local time of the last host snapshot. The folder's name gives the UTC offset."""
        first, last = self.metadata.first_collection_utc, self.metadata.last_collection_utc
        zone = round((self.named_time - first) / _ZONE_STEP) * _ZONE_STEP
        is_plausible = abs(zone) < timedelta(days=1) and first < last < datetime(9999, 1, 1)
        return last + zone if is_plausible else None
