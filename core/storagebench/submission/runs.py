"""Run folders. Each file is read once, when a rule first needs it."""

import re
from datetime import datetime
from functools import cached_property, reduce
from typing import TYPE_CHECKING, NamedTuple

from storagebench.mlperf.editions import Edition
from storagebench.mlperf.rulebook import MissingInput, Scope, known
from storagebench.submission import records
from storagebench.submission.base import TreeDir
from storagebench.submission.fields import State
from storagebench.submission.folders import Folder

if TYPE_CHECKING:
    from storagebench.submission.workloads import WorkloadDir

_TIMESTAMP = re.compile(r"2\d{7}_\d{6}", re.ASCII)
METADATA_SUFFIX = "_metadata.json"
VECTOR_RUNS = 5
RANK_FILES_MISSING = "Rank files are missing, so the summary cannot be recomputed."
# Where the vector benchmark writes its own figures, in the order that mlpstorage looks.
_VECTOR_STATISTICS = (
    "statistics.json",
    "vectordb/simple/statistics.json",
    "vectordb/enhanced/enhanced_statistics.json",
    "vectordb/simple/vdb_multi_node_summary.json",
    "vectordb/enhanced/vdb_multi_node_summary.json",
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
        or "statistics.json" in folder.files
        or "dlio_config" in folder.listing.folders
        or folder.files_ending(METADATA_SUFFIX)
    )


class Run(TreeDir):
    """One timestamped folder, of any workload and phase."""

    scopes: tuple[Scope, ...] = (Scope.ANY_RUN,)

    def __init__(self, folder: Folder, workload: "WorkloadDir") -> None:
        super().__init__(folder, workload.context)
        self.workload = workload

    def release(self) -> None:
        """Frees the cached files that later rules do not need, so that a round fits in memory."""
        kept = ("folder", "context", "workload", "path", "pointer", "provenance")
        self.__dict__ = {name: value for name, value in vars(self).items() if name in kept}

    @cached_property
    def named_time(self) -> datetime:
        """The local time at which the tool started."""
        if time := time_in_name(self.folder):
            return time
        raise MissingInput("The run's folder is not named YYYYMMDD_HHMMSS.", self.path)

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
    def has_provenance(self) -> bool:
        """Whether it has provenance.json, which mlpstorage has written since the v3.0 round."""
        return records.Provenance.label in self.folder.files

    @property
    def tool_edition(self) -> Edition | None:
        """The edition whose tool wrote these files, if they show it."""
        if self.metadata.has("v2_parameters"):
            return Edition.V2
        is_v3 = self.metadata.has("v3_parameters") or self.pointer.state is not State.MISSING
        return Edition.V3 if is_v3 else None

    def other_command(self, phase: str) -> str | None:
        """The command that left this folder, if it is not `phase` and the folder has no results."""
        if self.summary_name in self.folder.files or "statistics.json" in self.folder.files:
            return None
        command = known(lambda: self.metadata.command.removesuffix("_benchmark")) or phase
        if command != phase:
            return command
        return f"{phase} --dry-run" if known(lambda: self.metadata.is_dry_run) else None

    @property
    def summary_name(self) -> str:
        if "summary.json" in self.folder.files:
            return "summary.json"
        return next(iter(self.folder.files_ending("summary.json")), "summary.json")


class OtherCommand(Run):
    """A dated folder left by a command that measures nothing, such as configview or a dry run."""

    scopes = ()


def is_measured(subject: object) -> bool:
    """Whether it is a run folder, other than one left by a command that measures nothing."""
    return isinstance(subject, Run) and not isinstance(subject, OtherCommand)


class KvOptionRun(NamedTuple):
    """One option's entry in the summary, and the rank files of each of its trials."""

    summary: records.KvOptionSummary
    trials: dict[str, dict[str, list[records.KvRankResult]]]

    @property
    def results(self) -> list[records.KvRankResult]:
        return [r for trial in self.trials.values() for rank in trial.values() for r in rank[-1:]]

    @property
    def declared_missing(self) -> int:
        return len(known(lambda: self.summary.missing_files) or [])

    @property
    def is_partial(self) -> bool:
        return known(lambda: self.summary.is_partial) or self.declared_missing > 0

    def every_result(self) -> list[records.KvRankResult]:
        """All rank files. Raises if any is absent that the summary does not list as missing."""
        results = self.results
        accounted = len(results) + self.declared_missing
        if not results or accounted < self.summary.ranks * self.summary.trials:
            raise MissingInput(RANK_FILES_MISSING)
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
                records.KvOptionSummary.of(metrics, self.summary.path), self._trials(number)
            )
            for number, metrics in self.summary.options.items()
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
    def is_complete(self) -> bool:
        """Whether the summary reports no failed rank or trial, overall or in any option."""
        summary = self.summary
        failures = (lambda: summary.is_partial, lambda: summary.has_trial_failures)
        if not summary.has("options") or any(map(known, failures)):
            return False
        return not any(option.is_partial for option in self.options.values())


class VectorLoad(Run):
    """The datagen phase of a vector database."""

    @cached_property
    def summary_file(self) -> records.VectorSummary:
        return records.VectorSummary.read(self.folder, "summary.json")

    @cached_property
    def arguments(self) -> records.VectorSummary:
        """What the command line says about the dataset, the index and the engine."""
        if not self.metadata.has("arguments"):
            return records.VectorSummary(self.metadata.path, State.MISSING)
        return records.VectorSummary.of(self.metadata.arguments, self.metadata.path)

    def _fill_summary(self, *sources: records.VectorSummary) -> records.VectorSummary:
        """summary.json with its gaps filled from `sources`. The first stands in if it is absent."""
        is_absent = self.summary_file.state is State.MISSING and not self.summary_file.detail
        base = sources[0] if is_absent and sources[0].state is State.READ else self.summary_file
        return base.filled_from(*sources) if base.state is State.READ else base

    @cached_property
    def summary(self) -> records.VectorSummary:
        return self._fill_summary(self.arguments)


class VectorRun(VectorLoad):
    """The query phase. Most published runs have no summary.json, only the benchmark's own file."""

    scopes = (Scope.ANY_RUN, Scope.VECTOR_RUN)

    @cached_property
    def statistics(self) -> records.VectorStatistics:
        for path in _VECTOR_STATISTICS:
            *parents, name = path.split("/")
            folder = reduce(Folder.__truediv__, parents, self.folder)
            if name in folder.files:
                return records.VectorStatistics.read(folder, name)
        return records.VectorStatistics.read(self.folder, _VECTOR_STATISTICS[0])

    @cached_property
    def summary(self) -> records.VectorSummary:
        load = self.workload.vector_load
        vectors = load and known(lambda: load.summary.vectors)
        dataset = records.VectorSummary.of({"num_vectors": vectors}, self.path)
        return self._fill_summary(self.statistics, self.arguments, dataset)

    @cached_property
    def ground_truth(self) -> records.GroundTruth:
        return records.GroundTruth.read(self.folder, records.GroundTruth.label)

    @cached_property
    def recall_statistics(self) -> records.RecallStatistics:
        return records.RecallStatistics.read(self.folder, records.RecallStatistics.label)

    @property
    def recall(self) -> float:
        if not self.summary.has("recall") and self.recall_statistics.has("recall"):
            return self.recall_statistics.recall
        return self.summary.recall
