"""The levels of a submission above its workloads: root, division, submitter and system."""

from collections.abc import Sequence
from functools import cached_property

from storagebench.mlperf.rulebook import MissingInput, Scope
from storagebench.submission.base import DIVISIONS, Context, TreeDir
from storagebench.submission.code_images import SHARED_POOL, is_pool
from storagebench.submission.descriptions import Description
from storagebench.submission.fields import State
from storagebench.submission.folders import Folder
from storagebench.submission.workloads import WORKLOADS, VectorDir, WorkloadDir


def require_pools(pools: list[Folder]) -> list[Folder]:
    if not pools:
        raise MissingInput(
            "The pool of code images lies beside closed/ and open/, and this is outside them.",
            remedy="Check it where it lies in the submission.",
        )
    return pools


class CheckedPath(TreeDir):
    """The folder that was asked for, whatever its level, and the parts of the tree inside it."""

    scopes = (Scope.ANY_PATH,)

    def __init__(self, folder: Folder, context: Context, parts: Sequence[TreeDir]) -> None:
        super().__init__(folder, context)
        self._parts = parts

    @property
    def children(self) -> Sequence[TreeDir]:
        return self._parts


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
        if kind is VectorDir:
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


class DivisionDir(TreeDir):
    scopes = (Scope.DIVISION,)

    @cached_property
    def children(self) -> Sequence[Submitter]:
        return [Submitter(folder, self.context) for folder in self.folder.folders]


class CodePool(TreeDir):
    scopes = (Scope.CODE_POOL,)


class Root(TreeDir):
    scopes = (Scope.ROOT,)

    @cached_property
    def divisions(self) -> list[DivisionDir]:
        folders = (f for f in self.folder.folders if f.name.lower() in DIVISIONS)
        return [DivisionDir(folder, self.context) for folder in folders]

    @cached_property
    def pools(self) -> list[CodePool]:
        others = (f for f in self.folder.folders if f.name.lower() not in DIVISIONS)
        return [CodePool(folder, self.context) for folder in others if is_pool(folder)]

    @property
    def children(self) -> Sequence[TreeDir]:
        return [*self.divisions, *self.pools]
