"""Run folders. Each file is read once, when a rule first needs it."""

import re
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any, NamedTuple, Protocol

from storagebench.mlperf.checkpoint_rules import Change, Counts, official_model
from storagebench.mlperf.dlio import Operation, checkpoint_template
from storagebench.mlperf.editions import Division, Edition
from storagebench.mlperf.rulebook import Lacking, Scope, known
from storagebench.mlperf.training import TRAINING_MODELS, TrainingModel
from storagebench.submission import records
from storagebench.submission.descriptions import Description
from storagebench.submission.fields import (
    Mistyped,
    State,
    Value,
    count,
    positive,
    same_setting,
    switch,
    whole,
)
from storagebench.submission.folders import Folder

_TIMESTAMP = re.compile(r"2\d{7}_\d{6}", re.ASCII)
METADATA_SUFFIX = "_metadata.json"
STATISTICS_SUFFIX = "per_epoch_stats.json"
_ZONE_STEP = timedelta(minutes=15)
# What mlpstorage itself sets for a checkpoint run, or what rule 4.3.2 judges.
_TOOL_SETTINGS = re.compile(
    r"checkpoint\.(checkpoint_folder|num_checkpoints_(read|write)|mode|fsync)|(storage|workflow)\..*"
)


def time_in_name(folder: Folder) -> datetime | None:
    try:
        return datetime.fromisoformat(folder.name) if _TIMESTAMP.fullmatch(folder.name) else None
    except ValueError:
        return None


def is_run_folder(folder: Folder) -> bool:
    return bool(
        time_in_name(folder)
        or "summary.json" in folder.files
        or "dlio_config" in folder.listing.folders
        or folder.files_ending(METADATA_SUFFIX)
    )


class Place(Protocol):
    """What a run takes from the folders above it."""

    @property
    def edition(self) -> Edition: ...
    @property
    def division(self) -> Division: ...
    @property
    def model(self) -> str: ...
    @property
    def description(self) -> Description: ...
    @property
    def pools(self) -> list[Folder]: ...


class Run:
    """One timestamped folder, of any workload and phase."""

    scopes: tuple[Scope, ...] = (Scope.ANY_RUN,)

    def __init__(self, folder: Folder, place: Place) -> None:
        self.folder = folder
        self.place = place
        self.path = folder.path

    @property
    def edition(self) -> Edition:
        return self.place.edition

    @property
    def division(self) -> Division:
        return self.place.division

    def release(self) -> None:
        """Drops the records that no rule above a system reads, so that a round fits in memory."""
        kept = ("folder", "place", "path", "pointer", "provenance")
        self.__dict__ = {name: value for name, value in vars(self).items() if name in kept}

    @cached_property
    def named_time(self) -> datetime:
        """The local time at which the tool started."""
        if time := time_in_name(self.folder):
            return time
        raise Lacking("The run's folder is not named YYYYMMDD_HHMMSS.", self.path)

    @cached_property
    def metadata(self) -> records.Metadata:
        unusable = (name for name in self.folder.listing.unusable if name.endswith(METADATA_SUFFIX))
        names = self.folder.files_ending(METADATA_SUFFIX) or sorted(unusable)
        return records.Metadata.read(self.folder, names[0] if names else f"*{METADATA_SUFFIX}")

    @cached_property
    def pointer(self) -> records.ImagePointer:
        return records.ImagePointer.read(self.folder, records.ImagePointer.label)

    @cached_property
    def provenance(self) -> records.Provenance:
        return records.Provenance.read(self.folder, records.Provenance.label)

    @cached_property
    def separation(self) -> records.Separation:
        return records.Separation.read(self.folder, records.Separation.label)

    @property
    def is_stamped(self) -> bool:
        """Made by a tool from after the v3.0 round, which the review's leniency does not cover."""
        return records.Provenance.label in self.folder.files

    @property
    def written_for(self) -> Edition | None:
        """The edition whose tool wrote these files, if they show it."""
        if self.metadata.has("v2_parameters"):
            return Edition.V2
        is_v3 = self.metadata.has("v3_parameters") or self.pointer.state is not State.MISSING
        return Edition.V3 if is_v3 else None

    @property
    def summary_name(self) -> str:
        if "summary.json" in self.folder.files:
            return "summary.json"
        return next(iter(self.folder.files_ending("summary.json")), "summary.json")


class DlioRun(Run):
    """A run with DLIO's configuration beside it."""

    @cached_property
    def config_folder(self) -> Folder:
        names = self.folder.listing.folders
        is_old = "dlio_config" not in names and ".hydra_config" in names
        return self.folder / (".hydra_config" if is_old else "dlio_config")

    @cached_property
    def config(self) -> records.Config:
        return records.Config.read(self.config_folder, records.Config.label)

    @cached_property
    def override_file(self) -> records.Overrides:
        return records.Overrides.read(self.config_folder, records.Overrides.label)

    @cached_property
    def overrides(self) -> dict[str, Any]:
        """Every setting that either account says was overridden."""
        recorded = known(lambda: self.metadata.overrides)
        has_list = recorded is None or self.override_file.has("values")
        both = (recorded or {}) | (self.override_file.values if has_list else {})
        return {k: v for k, v in both.items() if k != "workload" and not k.startswith("hydra.")}

    @cached_property
    def settings(self) -> dict[str, Any]:
        """What ran. The metadata stands in only for a lost config: it can ignore overrides."""
        metadata = self.metadata
        if not self.config.has("values"):
            stated = known(lambda: metadata.v3_parameters) or known(lambda: metadata.v2_parameters)
            if stated:
                return stated | (known(lambda: self.overrides) or {})
        return self.config.values

    def setting(self, key: str, convert: Callable[[Any], Value]) -> Value:
        try:
            return convert(self.settings[key])
        except (KeyError, Mistyped):
            raise Lacking(f"config.yaml has no usable {key}.", self.config.path) from None

    def changes_to(self, template: dict[str, object]) -> list[Change]:
        """The template's settings that ran with another value, or with none."""
        settings = self.settings
        return [
            Change(key, value, settings.get(key))
            for key, value in template.items()
            if not same_setting(value, settings.get(key))
        ]


class DatasetRun(DlioRun):
    """A run that states the size of a training dataset."""

    @property
    def files(self) -> int:
        return self.setting("dataset.num_files_train", whole)

    @property
    def samples_per_file(self) -> int:
        return self.setting("dataset.num_samples_per_file", count)

    @property
    def sample_bytes(self) -> float:
        """Some Parquet templates state it as `record_length`."""
        key, older_key = "dataset.record_length_bytes", "dataset.record_length"
        is_older = key not in self.settings and older_key in self.settings
        return self.setting(older_key if is_older else key, positive)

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
        if self.place.model not in TRAINING_MODELS:
            raise Lacking("The rules give no figures for this model.", remedy="See rule 2.1.11.")
        return TRAINING_MODELS[self.place.model]

    @property
    def files(self) -> int:
        """The lower of the configured and the reported count."""
        configured = known(lambda: super(TrainingRun, self).files)
        if configured is None:
            return self.summary.files
        return min(configured, self.summary.files) if self.summary.has("files") else configured

    @cached_property
    def accelerator(self) -> str:
        """From the template's name, such as `unet3d_b200`, or else from the metadata."""
        template = (known(lambda: self.override_file.values) or {}).get("workload", "")
        return (
            template.rpartition("_")[2] if "_" in template else self.metadata.accelerator
        ).lower()


class Moment(NamedTuple):
    time: datetime
    source: str


class CheckpointRun(DlioRun):
    """An `Invocation`, as the checkpointing rules know it."""

    scopes = (Scope.ANY_RUN, Scope.CHECKPOINT_RUN)

    @cached_property
    def summary(self) -> records.CheckpointSummary:
        return records.CheckpointSummary.read(self.folder, self.summary_name)

    @cached_property
    def statistics(self) -> dict[str, records.RankStatistics]:
        """By file name."""
        names = self.folder.files_ending(STATISTICS_SUFFIX)
        return {name: records.RankStatistics.read(self.folder, name) for name in names}

    def rank_speeds(self, rank: int, operation: Operation) -> list[records.Speed]:
        name = f"{rank}_{STATISTICS_SUFFIX}"
        record = self.statistics.get(name) or records.RankStatistics(self.path, State.MISSING)
        return record.speeds[operation]

    def slowest_speeds(self, operation: Operation) -> list[records.Speed]:
        """Each checkpoint at the pace of its slowest rank."""
        ranks = [self.rank_speeds(rank, operation) for rank in range(self.ranks)]
        if not ranks[0] or len(set(map(len, ranks))) > 1:
            raise Lacking("The ranks' statistics do not list the same checkpoints.", self.path)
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
        return known(lambda: self.metadata.model) or self.place.model or self.metadata.model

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
        return Counts(*(self.setting(key, whole) for key in keys))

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
        """DLIO's default is off. An override that the config does not show still counts."""
        key = "checkpoint.fsync"
        overridden = (known(lambda: self.overrides) or {}).get(key, True)
        return key in self.settings and self.setting(key, switch) and same_setting(True, overridden)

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
    def changes(self) -> list[Change]:
        model = official_model(self.model_name)
        template = checkpoint_template(model)
        changes = {change.setting: change for change in self.changes_to(template)}
        template["model.parallelism.data"] = model.data_parallel
        for key, value in [*self.settings.items(), *self.overrides.items()]:
            if not same_setting(template.get(key), value) and not _TOOL_SETTINGS.fullmatch(key):
                changes.setdefault(key, Change(key, template.get(key, "not set"), value))
        return list(changes.values())

    @property
    def started(self) -> Moment:
        if self.metadata.has("started"):
            return Moment(self.metadata.started, "invocation_start_time")
        return Moment(self.summary.start, "the summary's start")

    @property
    def ended(self) -> Moment:
        if self.metadata.has("ended"):
            return Moment(self.metadata.ended, "invocation_end_time")
        if collected := known(self._last_collection):
            return Moment(collected, "collection_timestamp")
        return Moment(self.summary.end, "the summary's end")

    def _last_collection(self) -> datetime | None:
        """In local time. The first collection follows the folder's name, which gives the zone."""
        first, last = self.metadata.first_collection_utc, self.metadata.last_collection_utc
        zone = round((self.named_time - first) / _ZONE_STEP) * _ZONE_STEP
        is_sound = abs(zone) < timedelta(days=1) and first < last < datetime(9999, 1, 1)
        return last + zone if is_sound else None


class KvOptionRun(NamedTuple):
    """One option's line of the summary, and the rank files found for each of its trials."""

    summary: records.KvOptionSummary
    trials: dict[str, dict[str, list[records.KvRankResult]]]

    @property
    def results(self) -> list[records.KvRankResult]:
        return [r for trial in self.trials.values() for rank in trial.values() for r in rank[-1:]]

    def every_result(self) -> list[records.KvRankResult]:
        """A rank that the summary itself lists as missing adds nothing, as in the tool."""
        results = self.results
        declared = len(known(lambda: self.summary.missing_files) or [])
        if not results or len(results) + declared < self.summary.ranks * self.summary.trials:
            raise Lacking("Rank files are missing, so the summary cannot be recomputed.")
        return results


class KvRun(Run):
    scopes = (Scope.ANY_RUN, Scope.KV_RUN)

    @cached_property
    def summary(self) -> records.KvSummary:
        older = [name for name in self.folder.files if name.startswith("kvcache_run_summary_")]
        is_old = older and "summary.json" not in self.folder.files
        return records.KvSummary.read(self.folder, max(older) if is_old else "summary.json")

    @cached_property
    def options(self) -> dict[str, KvOptionRun]:
        return {
            number: KvOptionRun(
                records.KvOptionSummary.of(figures, self.summary.path), self._trials(number)
            )
            for number, figures in self.summary.options.items()
        }

    def _trials(self, option: str) -> dict[str, dict[str, list[records.KvRankResult]]]:
        def results(rank: Folder) -> list[records.KvRankResult]:
            names = (n for n in rank.files_ending(".json") if n.startswith("kvcache_results"))
            return [records.KvRankResult.read(rank, name) for name in names]

        # The option's name comes from a file, so only a listed folder is opened for it.
        if f"option_{option}" not in self.folder.listing.folders:
            return {}
        return {
            trial.name: {rank.name: results(rank) for rank in trial.folders}
            for trial in (self.folder / f"option_{option}").folders
        }

    @property
    def is_whole(self) -> bool:
        summary = self.summary
        failures = (lambda: summary.is_partial, lambda: summary.has_trial_failures)
        return summary.has("options") and not any(map(known, failures))


class VectorLoad(Run):
    """The datagen phase of a vector database."""

    @cached_property
    def summary(self) -> records.VectorSummary:
        return records.VectorSummary.read(self.folder, "summary.json")


class VectorRun(VectorLoad):
    scopes = (Scope.ANY_RUN, Scope.VECTOR_RUN)

    @cached_property
    def recall_statistics(self) -> records.RecallStatistics:
        return records.RecallStatistics.read(self.folder, records.RecallStatistics.label)

    @property
    def recall(self) -> float:
        if not self.summary.has("recall") and self.recall_statistics.has("recall"):
            return self.recall_statistics.recall
        return self.summary.recall
