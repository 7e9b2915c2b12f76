"""Works out what a path is: its level in a submission, the folders above it, and its edition."""

import os
from collections.abc import Iterator
from datetime import datetime
from functools import reduce
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from storagebench.errors import Refused
from storagebench.mlperf.checkpoint_models import CHECKPOINT_MODELS
from storagebench.mlperf.editions import TRAINING_MODELS_IN_ROUND, Division, Edition
from storagebench.mlperf.rulebook import each_known, known
from storagebench.submission import tree
from storagebench.submission.base import DIVISIONS, Context, TreeDir
from storagebench.submission.code_images import is_pool
from storagebench.submission.dlio_runs import DlioRun
from storagebench.submission.folders import Folder
from storagebench.submission.records import CheckpointSummary, DlioSummary, KvSummary
from storagebench.submission.runs import Run, VectorRun, is_run_folder, time_in_name
from storagebench.submission.workloads import (
    PHASES,
    WORKLOADS,
    Coverage,
    KvCacheDir,
    TrainingDir,
    VectorDir,
    WorkloadDir,
    most_common,
)

_SAMPLED_RUNS = 24
_SEARCHED_FOLDERS = 300
_SEARCHED_LEVELS = 7
_FIRST_YEAR_OF_V3 = 2026


def locate(path: Path, edition: Edition | None) -> tree.CheckedPath:
    """Builds the tree of nodes for `path`, and detects its edition and division."""
    location = _real_folder(path)
    probe = Folder(str(location))
    if probe.listing.error:
        raise Refused(f"Cannot read {path}: {probe.listing.error}.", "Check its permissions.")
    checked = _upper_level(location, probe) or _workload_level(location, probe)
    sample = checked.find_all(Run) if checked else []
    sample = sample[:: len(sample) // _SAMPLED_RUNS + 1]
    stated = most_common(run.tool_edition for run in sample)
    if checked is None:
        _refuse_parent_folder(path, probe)
    nearby = Folder(str(location.parent)) if location.name == "systems" else probe
    if stated is None and any(map(_is_from_v1, _search(nearby))):
        raise Refused(
            f"{path} holds results of MLPerf Storage v1.0, an unsupported edition.",
            "This checker knows the rules of v2.0 and v3.0.",
        )
    if checked is None:
        raise Refused(
            f"{path} does not look like MLPerf Storage results.",
            "Name a round, a submitter, a system, a workload or a run folder; "
            "validate --example shows one.",
        )
    context = checked.context
    context.recorded_division = most_common(map(_recorded_division, sample))
    if found := edition or stated or most_common(_edition_hints(checked, sample)):
        context.edition, context.edition_basis = found, "given" if edition else "detected"
    return checked


def _real_folder(path: Path) -> Path:
    try:
        location = Path(os.path.realpath(path, strict=True))
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise Refused(f"Cannot open {path}: {reason}.", "Check the path.") from None
    if not location.is_dir():
        raise Refused(f"{path} is not a folder.", "Name the folder that holds it, or unpack it.")
    return location


def _search(start: Folder) -> Iterator[Folder]:
    """The first folders below `start`, depth first."""

    def descend(folder: Folder, levels: int) -> Iterator[Folder]:
        yield folder
        for child in folder.folders if levels else ():
            if child.name != "code":
                yield from descend(child, levels - 1)

    return islice(descend(start, _SEARCHED_LEVELS), _SEARCHED_FOLDERS)


def _is_from_v1(folder: Folder) -> bool:
    is_run = "summary.json" in folder.files and "configs" in folder.listing.folders
    return is_run or "mlperf_storage_report.json" in folder.files


def _is_root(folder: Folder) -> bool:
    return any(name.lower() in DIVISIONS for name in folder.folder_names)


def _is_submitter(folder: Folder) -> bool:
    return "systems" in folder.folder_names or any(map(_is_system, (folder / "results").folders))


def _is_system(folder: Folder) -> bool:
    """Whether it holds workload categories. A v2.0 model's `training/run` is not one."""
    categories = (folder / name for name in folder.folder_names if name in WORKLOADS)
    return any("run" not in category.folder_names for category in categories)


def _refuse_parent_folder(path: Path, folder: Folder) -> None:
    trees = [child.name for child in folder.folders[:_SEARCHED_FOLDERS] if _is_root(child)]
    if trees:
        raise Refused(
            f"{path} is a level above the results.",
            f"Name one of the trees inside it, such as {path / trees[-1]}.",
        )


class _Ancestors:
    """The folders from the top of the tree down to the checked path."""

    def __init__(self, submitter: Path | None, highest: Path) -> None:
        is_in_root = submitter and submitter.parent.name.lower() in DIVISIONS
        self.top = (submitter.parent if submitter and is_in_root else submitter or highest).parent
        self._top_folder = Folder(str(self.top))
        self.context = Context(self._top_folder if is_in_root else None)
        self.submitter = tree.Submitter(self.folder(submitter), self.context) if submitter else None

    @classmethod
    def of_system(cls, system: Path) -> "_Ancestors":
        owner = system.parent.parent
        is_owned = system.parent.name == "results" and (
            owner.parent.name.lower() in DIVISIONS or os.path.isdir(owner / "systems")
        )
        return cls(owner if is_owned else None, system)

    def folder(self, location: Path) -> Folder:
        return reduce(Folder.__truediv__, location.relative_to(self.top).parts, self._top_folder)

    def system(self, location: Path) -> tree.System:
        return tree.System(self.folder(location), self.context, self.submitter)

    def checked(self, location: Path, *nodes: TreeDir) -> tree.CheckedPath:
        return tree.CheckedPath(self.folder(location), self.context, nodes)


def _upper_level(location: Path, probe: Folder) -> tree.CheckedPath | None:
    if _is_root(probe):
        context = Context(probe)
        return tree.CheckedPath(probe, context, [tree.Root(probe, context)])
    if location.name.lower() in DIVISIONS and any(map(_is_submitter, probe.folders)):
        ancestors = _Ancestors(location / "any", location)
        return ancestors.checked(
            location, tree.DivisionDir(ancestors.folder(location), ancestors.context)
        )
    is_part = location.name in ("results", "systems") and os.path.isdir(location / "../systems")
    if is_part or _is_submitter(probe):
        ancestors = _Ancestors(location.parent if is_part else location, location)
        assert ancestors.submitter
        if is_part:
            is_results = location.name == "results"
            parts = ancestors.submitter.systems if is_results else ancestors.submitter.system_files
            return ancestors.checked(location, *parts)
        pools = [
            tree.CodePool(own, ancestors.context)
            for own in ancestors.submitter.pools[1:]
            if is_pool(own)
        ]
        return ancestors.checked(location, ancestors.submitter, *pools)
    if _is_system(probe):
        ancestors = _Ancestors.of_system(location)
        return ancestors.checked(location, ancestors.system(location))
    if location.name == "results" and any(map(_is_system, probe.folders)):
        ancestors = _Ancestors(location.parent, location)
        return ancestors.checked(
            location, *(ancestors.system(location / n) for n in probe.folder_names)
        )
    return None


def _workload_level(location: Path, probe: Folder) -> tree.CheckedPath | None:
    if is_run_folder(probe):
        coverage = Coverage.ONE_RUN
    else:
        coverage = Coverage.ONE_PHASE if location.name in PHASES else Coverage.WHOLE
    if checked := _below_category(location, coverage):
        return checked

    # The folder was copied out of its tree, so identify the workload from a run's files.
    levels = (probe, *probe.folders, *(probe / "run").folders)
    identity = next(filter(None, map(_identify, filter(is_run_folder, levels))), None)
    if identity is None:
        return None
    ancestors = _Ancestors(None, location)
    folder = ancestors.folder(location)
    if coverage is Coverage.WHOLE and identity.category != "checkpointing":
        coverage = Coverage.WHOLE if "run" in probe.folder_names else Coverage.ONE_PHASE
    elif coverage is Coverage.ONE_PHASE and identity.category == "checkpointing":
        coverage = Coverage.WHOLE
    focus = None if coverage is Coverage.WHOLE else (identity.phase, folder)
    kind = WORKLOADS[identity.category]
    return ancestors.checked(
        location, kind(folder, ancestors.system(location), identity.model, focus, coverage)
    )


def _below_category(location: Path, coverage: Coverage) -> tree.CheckedPath | None:
    """Reads the names above `location` as `<category>/<model>/<phase>/<run>`."""
    lineage = (location, *location.parents)[:6]
    for category in reversed([folder for folder in lineage if folder.name in WORKLOADS]):
        names = location.relative_to(category).parts
        depth = 2 if category.name == "vector_database" else 1
        model, rest = names[:depth], names[depth:]
        ancestors = _Ancestors.of_system(category.parent)
        system = ancestors.system(category.parent)
        if not rest and coverage is Coverage.WHOLE:
            path = ancestors.folder(location).path
            found = system.workloads_in(ancestors.folder(category))
            inside = [each for each in found if f"{each.path}/".startswith(f"{path}/")]
            if any(workload.find_all(Run) for workload in inside) or system.submitter:
                return ancestors.checked(location, *inside)
        elif phase := _phase_in(category.name, rest, coverage):
            folder = ancestors.folder(category.joinpath(*model))
            focus = (phase, ancestors.folder(location))
            workload = WORKLOADS[category.name](folder, system, "/".join(model), focus, coverage)
            return ancestors.checked(location, workload)
    return None


def _phase_in(category: str, names: tuple[str, ...], coverage: Coverage) -> str | None:
    """The phase that the names below a model's folder lead to, if they fit the layout."""
    if category == "checkpointing":
        return "run" if len(names) == 1 and coverage is Coverage.ONE_RUN else None
    names = names[names[:1] == ("training",) :]
    fits = len(names) == {Coverage.ONE_RUN: 2, Coverage.ONE_PHASE: 1}.get(coverage)
    return names[0] if fits and names[0] in PHASES else None


class _Identity(NamedTuple):
    category: str
    model: str
    phase: str


def _identify(folder: Folder) -> _Identity | None:
    workload = WorkloadDir(folder, tree.System(folder, Context(None), None), "")
    run = DlioRun(folder, workload)
    configured = str(known(lambda: run.settings.get("model.name")) or "")
    model = known(lambda: run.metadata.model) or configured.replace("llama_", "llama3-")
    category = known(lambda: run.metadata.category)
    if category not in WORKLOADS:
        category = _category_by_content(run, model)
    if category is None:
        return None
    command = known(lambda: run.metadata.command) or "run"
    phase = command if command in PHASES and category != "checkpointing" else "run"
    return _Identity(category, model.replace("_", "/", category == "vector_database"), phase)


def _category_by_content(run: DlioRun, model: str) -> str | None:
    dlio = CheckpointSummary.read(run.folder, run.summary_name)
    if model in CHECKPOINT_MODELS or dlio.has("size_gib"):
        return "checkpointing"
    if model or dlio.has("metrics"):
        return "training"
    if KvSummary.read(run.folder, run.summary_name).has("options"):
        return "kv_cache"
    summary = VectorRun(run.folder, run.workload).summary
    is_vector = summary.has("vectors") or summary.has("queries_per_second")
    return "vector_database" if is_vector else None


def _recorded_division(run: Run) -> Division | None:
    if (mode := known(lambda: run.metadata.mode.lower())) in DIVISIONS:
        return Division(mode)
    if run.metadata.has("is_closed"):
        return Division.CLOSED if run.metadata.is_closed else Division.OPEN
    return None


def _start_of(run: Run) -> datetime:
    """The run's start time, from its folder's name or, if that was changed, its summary."""
    return time_in_name(run.folder) or DlioSummary.read(run.folder, run.summary_name).start


def _edition_hints(checked: tree.CheckedPath, sample: list[Run]) -> Iterator[Edition]:
    """Yields the edition that each name, description and date suggests, for want of metadata."""
    for node in checked.walk():
        if isinstance(node, KvCacheDir | VectorDir | tree.CodePool):
            yield Edition.V3
        elif isinstance(node, TrainingDir):
            rounds = [e for e, models in TRAINING_MODELS_IN_ROUND.items() if node.model in models]
            yield from rounds if len(rounds) == 1 else ()
        if isinstance(node, WorkloadDir | tree.SystemFiles) and node.description.has("content"):
            yield Edition.V3 if "system_under_test" in node.description.content else Edition.V2
    for time in filter(None, each_known(_start_of, sample)):
        yield Edition.V3 if time.year >= _FIRST_YEAR_OF_V3 else Edition.V2
