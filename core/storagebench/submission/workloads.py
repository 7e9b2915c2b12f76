"""A workload's folder, which holds the runs of one model on one system."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from enum import IntEnum
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

from storagebench.mlperf.rulebook import Scope, each_known
from storagebench.submission.base import AnyDir, TreeDir
from storagebench.submission.descriptions import Description
from storagebench.submission.dlio_runs import CheckpointRun, DatagenRun, DatasizeRun, TrainingRun
from storagebench.submission.fields import Value
from storagebench.submission.folders import Folder
from storagebench.submission.runs import (
    KvRun,
    OtherCommand,
    Run,
    VectorLoad,
    VectorRun,
    is_run_folder,
)
from storagebench.submission.submitted_tables import ResultTable

if TYPE_CHECKING:
    from storagebench.submission.tree import System

PHASES = ("datasize", "datagen", "run")


def most_common(values: Iterable[Value | None]) -> Value | None:
    ranked = Counter(value for value in values if value).most_common(1)
    return ranked[0][0] if ranked else None


class Coverage(IntEnum):
    """How much of a workload the checked path covers."""

    ONE_RUN = 1
    ONE_PHASE = 2
    WHOLE = 3


class WorkloadDir(TreeDir):
    """One model on one system. `focus` narrows it to a phase's folder or to one run's."""

    category: str
    phases: ClassVar[Mapping[str, type[Run]]] = {}
    scopes_by_coverage: tuple[tuple[Scope, Coverage], ...] = ()

    def __init__(
        self,
        folder: Folder,
        system: "System",
        model: str,
        focus: tuple[str, Folder] | None = None,
        coverage: Coverage = Coverage.WHOLE,
    ) -> None:
        super().__init__(folder, system.context)
        self.system = system
        self.model = model
        self.focus = focus
        self.coverage = coverage
        has_runs = focus is None or focus[0] == "run"
        reach = coverage if has_runs else Coverage.ONE_RUN
        self.scopes = tuple(scope for scope, least in self.scopes_by_coverage if reach >= least)

    @property
    def description(self) -> Description:
        return self.system.description

    @property
    def pools(self) -> list[Folder]:
        return self.system.submitter.pools if self.system.submitter else []

    def phase_folder(self, phase: str) -> Folder:
        if self.focus and self.focus[0] == phase and self.coverage is Coverage.ONE_PHASE:
            return self.focus[1]
        return self.folder / phase

    def _dated_folders(self, phase: str) -> list[Folder]:
        if self.focus and self.focus[0] != phase:
            return []
        if self.focus and self.coverage is Coverage.ONE_RUN:
            return [self.focus[1]]
        return list(filter(is_run_folder, self.phase_folder(phase).folders))

    @cached_property
    def by_phase(self) -> dict[str, list[Run]]:
        """Each phase's dated folders. Those left by another command are `OtherCommand`s."""
        return {
            phase: [
                OtherCommand(run.folder, self) if run.other_command(phase) else run
                for run in (kind(folder, self) for folder in self._dated_folders(phase))
            ]
            for phase, kind in self.phases.items()
        }

    def runs_of(self, phase: str, kind: type[AnyDir]) -> list[AnyDir]:
        return [run for run in self.by_phase[phase] if isinstance(run, kind)]

    @property
    def children(self) -> Sequence[Run]:
        return [run for runs in self.by_phase.values() for run in runs]

    @property
    def vector_load(self) -> VectorLoad | None:
        return None

    @property
    def result_table(self) -> ResultTable:
        return self.context.table(self.phase_folder("run"), "results.json")


class TrainingDir(WorkloadDir):
    category = "training"
    phases: ClassVar = {"datasize": DatasizeRun, "datagen": DatagenRun, "run": TrainingRun}
    scopes_by_coverage = (
        (Scope.TRAINING, Coverage.ONE_RUN),
        (Scope.TRAINING_SERIES, Coverage.ONE_PHASE),
        (Scope.TRAINING_FOLDER, Coverage.WHOLE),
    )

    @property
    def is_nested(self) -> bool:
        """Whether the runs are in `<model>/training/run`, as in some published v2.0 trees."""
        names = self.folder.folder_names
        return "run" not in names and "training" in names and self.coverage is Coverage.WHOLE

    def phase_folder(self, phase: str) -> Folder:
        if phase == "run" and self.is_nested:
            return self.folder / "training" / "run"
        return super().phase_folder(phase)

    @cached_property
    def datasizes(self) -> list[DatasizeRun]:
        return self.runs_of("datasize", DatasizeRun)

    @cached_property
    def datagens(self) -> list[DatagenRun]:
        return self.runs_of("datagen", DatagenRun)

    @cached_property
    def runs(self) -> list[TrainingRun]:
        return self.runs_of("run", TrainingRun)

    @cached_property
    def series(self) -> list[list[TrainingRun]]:
        """The runs by accelerator type and count: v2.0 folders can hold several results.

        A run that states neither joins the largest group, so that it is not counted as missing.
        """
        types = each_known(lambda run: run.accelerator, self.runs)
        counts = each_known(lambda run: run.summary.accelerators, self.runs)
        usual_type, usual_count = most_common(types), most_common(counts)
        series: dict[object, list[TrainingRun]] = {}
        for run, kind, count in zip(self.runs, types, counts, strict=True):
            series.setdefault((kind or usual_type, count or usual_count), []).append(run)
        return list(series.values())


class CheckpointDir(WorkloadDir):
    """One model's checkpoint runs. It implements the rules' `CheckpointSeries` protocol."""

    category = "checkpointing"
    phases: ClassVar = {"run": CheckpointRun}
    scopes_by_coverage = (
        (Scope.CHECKPOINTING, Coverage.ONE_RUN),
        (Scope.CHECKPOINT_FOLDER, Coverage.WHOLE),
    )

    def phase_folder(self, phase: str) -> Folder:
        return self.folder

    @property
    def is_complete(self) -> bool:
        return self.coverage is Coverage.WHOLE

    @cached_property
    def runs(self) -> list[CheckpointRun]:
        return self.runs_of("run", CheckpointRun)


class KvCacheDir(WorkloadDir):
    category = "kv_cache"
    phases: ClassVar = {"datasize": OtherCommand, "run": KvRun}
    scopes_by_coverage = ((Scope.KV_CACHE, Coverage.ONE_RUN),)

    @cached_property
    def runs(self) -> list[KvRun]:
        return self.runs_of("run", KvRun)


class VectorDir(WorkloadDir):
    """One vector index's runs. Its `model` is `<engine>/<INDEX>`."""

    category = "vector_database"
    phases: ClassVar = {"datasize": OtherCommand, "datagen": VectorLoad, "run": VectorRun}
    scopes_by_coverage = (
        (Scope.VECTOR, Coverage.ONE_RUN),
        (Scope.VECTOR_FOLDER, Coverage.ONE_PHASE),
    )

    @cached_property
    def datagens(self) -> list[VectorLoad]:
        return self.runs_of("datagen", VectorLoad)

    @cached_property
    def runs(self) -> list[VectorRun]:
        return self.runs_of("run", VectorRun)

    @cached_property
    def vector_load(self) -> VectorLoad | None:
        """The latest datagen run, even if only the query runs are being checked."""
        folders = filter(is_run_folder, self.phase_folder("datagen").folders)
        loads = self.datagens or [VectorLoad(folder, self) for folder in folders]
        return next((run for run in reversed(loads) if not run.other_command("datagen")), None)


WORKLOADS = {kind.category: kind for kind in (TrainingDir, CheckpointDir, KvCacheDir, VectorDir)}
