"""The levels of a submission above its runs: root, division, submitter, system and workload."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import ClassVar, Literal, TypeVar

from storagebench.mlperf.editions import LATEST_EDITION, Division, Edition
from storagebench.mlperf.rulebook import MissingInput, Scope, each_known
from storagebench.submission.code_images import SHARED_POOL, is_pool
from storagebench.submission.descriptions import Description
from storagebench.submission.dlio_runs import CheckpointRun, DatagenRun, DatasizeRun, TrainingRun
from storagebench.submission.fields import State, Value
from storagebench.submission.folders import Folder
from storagebench.submission.runs import (
    KvRun,
    OtherCommand,
    Run,
    VectorLoad,
    VectorRun,
    is_run_folder,
)
from storagebench.submission.submitted_tables import ResultTable, read_table

DIVISIONS = tuple(Division)
PHASES = ("datasize", "datagen", "run")

AnyRun = TypeVar("AnyRun", bound=Run)


def most_common(values: Iterable[Value | None]) -> Value | None:
    ranked = Counter(value for value in values if value).most_common(1)
    return ranked[0][0] if ranked else None


def require_pools(pools: list[Folder]) -> list[Folder]:
    if not pools:
        raise MissingInput(
            "The pool of code images lies beside closed/ and open/, and this is outside them.",
            remedy="Check it where it lies in the submission.",
        )
    return pools


@dataclass
class Context:
    """State shared by the whole check. The edition is set after sampling some runs."""

    root: Folder | None
    """The folder that holds `closed` and `open`, when the checked path is inside one."""
    edition: Edition = LATEST_EDITION
    edition_basis: Literal["given", "detected", "assumed"] = "assumed"
    recorded_division: Division | None = None
    """The division in the runs' metadata. Used only outside a `closed` or `open` folder."""
    tables: dict[str, ResultTable] = field(default_factory=dict)

    def table(self, folder: Folder, name: str) -> ResultTable:
        """A result table, read once however many workloads it lists."""
        location = folder.location_of(name)
        if location not in self.tables:
            self.tables[location] = read_table(folder, name)
        return self.tables[location]


class TreeDir:
    """A folder that rules apply to. Its ancestors give it a division, a submitter and a system."""

    scopes: tuple[Scope, ...] = ()

    def __init__(self, folder: Folder, context: Context) -> None:
        self.folder = folder
        self.context = context
        self.path = folder.path

    @property
    def edition(self) -> Edition:
        return self.context.edition

    @cached_property
    def division(self) -> Division:
        name = self.path.partition("/")[0].lower()
        if self.context.root and name in DIVISIONS:
            return Division(name)
        if self.context.recorded_division is None:
            raise MissingInput(
                "Neither the path nor the metadata says whether this is CLOSED or OPEN.",
                remedy="Check it where it lies, under closed/ or open/.",
            )
        return self.context.recorded_division

    @property
    def children(self) -> Sequence["TreeDir | Run"]:
        return ()

    def walk(self) -> Iterator["TreeDir | Run"]:
        """Yields this node and all below it, children first."""
        for child in self.children:
            yield from child.walk() if isinstance(child, TreeDir) else (child,)
        yield self

    @property
    def all_runs(self) -> list[Run]:
        return [subject for subject in self.walk() if isinstance(subject, Run)]


class FolderGroup(TreeDir):
    """A folder that has no rules of its own, such as `results` or `training`."""

    def __init__(self, folder: Folder, context: Context, members: Sequence[TreeDir]) -> None:
        super().__init__(folder, context)
        self._members = members

    @property
    def children(self) -> Sequence[TreeDir]:
        return self._members


class CheckedPath(FolderGroup):
    """The folder that was asked for, whatever its level."""

    scopes = (Scope.ANY_PATH,)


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

    def runs_of(self, phase: str, kind: type[AnyRun]) -> list[AnyRun]:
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


class Training(WorkloadDir):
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


class KvCache(WorkloadDir):
    category = "kv_cache"
    phases: ClassVar = {"datasize": OtherCommand, "run": KvRun}
    scopes_by_coverage = ((Scope.KV_CACHE, Coverage.ONE_RUN),)

    @cached_property
    def runs(self) -> list[KvRun]:
        return self.runs_of("run", KvRun)


class VectorDatabase(WorkloadDir):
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


WORKLOADS = {kind.category: kind for kind in (Training, CheckpointDir, KvCache, VectorDatabase)}


class System(TreeDir):
    scopes = (Scope.SYSTEM,)

    def __init__(self, folder: Folder, context: Context, submitter: "Submitter | None") -> None:
        super().__init__(folder, context)
        self.submitter = submitter

    @cached_property
    def description(self) -> Description:
        if self.submitter is None:
            return Description(self.path, State.MISSING)
        return self.submitter.description_of(self.folder.name)

    def workloads_in(self, category: Folder) -> list[WorkloadDir]:
        kind = WORKLOADS[category.name]
        if kind is VectorDatabase:
            indexes = [(engine, index) for engine in category.folders for index in engine.folders]
            return [kind(index, self, f"{engine.name}/{index.name}") for engine, index in indexes]
        return [kind(folder, self, folder.name) for folder in category.folders]

    @cached_property
    def children(self) -> Sequence[WorkloadDir]:
        categories = [folder for folder in self.folder.folders if folder.name in WORKLOADS]
        return [workload for category in categories for workload in self.workloads_in(category)]


class SystemFiles(TreeDir):
    """The YAML and PDF files that describe one system."""

    scopes = (Scope.DESCRIPTION,)

    def __init__(self, submitter: "Submitter", name: str) -> None:
        super().__init__(submitter.folder / "systems", submitter.context)
        self.submitter = submitter
        self.name = name
        self.path = self.folder.path_of(f"{name}.yaml")

    @property
    def description(self) -> Description:
        return self.submitter.description_of(self.name)


class Submitter(TreeDir):
    scopes = (Scope.SUBMITTER,)

    def __init__(self, folder: Folder, context: Context) -> None:
        super().__init__(folder, context)
        self._descriptions: dict[str, Description] = {}

    def description_of(self, system: str) -> Description:
        if system not in self._descriptions:
            self._descriptions[system] = Description.read(self.folder / "systems", f"{system}.yaml")
        return self._descriptions[system]

    @cached_property
    def systems(self) -> list[System]:
        return [System(folder, self.context, self) for folder in (self.folder / "results").folders]

    @cached_property
    def system_files(self) -> list[SystemFiles]:
        folder = self.folder / "systems"
        names = {n.rpartition(".")[0] for s in (".yaml", ".pdf") for n in folder.files_ending(s)}
        return [SystemFiles(self, name) for name in sorted(names)]

    @property
    def pools(self) -> list[Folder]:
        """The folders that may hold its code images, in search order."""
        root = self.context.root
        return [root / SHARED_POOL, root / self.folder.name] if root else []

    @property
    def children(self) -> Sequence[TreeDir]:
        return [*self.systems, *self.system_files]


class DivisionFolder(TreeDir):
    scopes = (Scope.DIVISION,)

    @cached_property
    def children(self) -> Sequence[Submitter]:
        return [Submitter(folder, self.context) for folder in self.folder.folders]


class Pool(TreeDir):
    scopes = (Scope.CODE_POOL,)


class Root(TreeDir):
    scopes = (Scope.ROOT,)

    @cached_property
    def divisions(self) -> list[DivisionFolder]:
        folders = (f for f in self.folder.folders if f.name.lower() in DIVISIONS)
        return [DivisionFolder(folder, self.context) for folder in folders]

    @cached_property
    def pools(self) -> list[Pool]:
        others = (f for f in self.folder.folders if f.name.lower() not in DIVISIONS)
        return [Pool(folder, self.context) for folder in others if is_pool(folder)]

    @property
    def children(self) -> Sequence[TreeDir]:
        return [*self.divisions, *self.pools]
