"""Rules 1, 2.1.1 to 2.1.6 and 2.1.10: the layout down to the workloads."""

import re

from storagebench.checks import Outcome
from storagebench.mlperf.editions import CATEGORIES, Division, Edition
from storagebench.mlperf.rulebook import (
    Rulebook,
    Ruling,
    Rulings,
    Scope,
    or_pass,
    passes_if_clean,
    require,
)
from storagebench.submission import tree
from storagebench.submission.code_images import images_in
from storagebench.submission.rules.shared import misnamed_runs, missing_folders, unexpected_entries
from storagebench.submission.workloads import WORKLOADS, Coverage, KvCacheDir, VectorDir

RULES = Rulebook()
_ILLEGAL_IN_NAME = re.compile(r"[^\w.+-]")

RULES.add_manual(
    "1.1",
    "The tree was made by mlpstorage.",
    Scope.SYSTEM,
    "Everything but system descriptions, notes and dot entries must come from the tool, unedited.",
    only=Edition.V3,
)
RULES.add_manual(
    "1.2",
    "No storage library variable was set unseen.",
    Scope.SYSTEM,
    "An s3dlio environment variable that is set but absent from the run's configuration makes "
    "the run OPEN.",
    only=Edition.V3,
)
RULES.add_manual(
    "v2.0-6",
    "The runs were conducted fairly.",
    Scope.SYSTEM,
    "Sections 6.2 to 6.7 of v2.0: the system is available or marked RDI, the storage cannot know "
    "the seeds, data is on stable storage, and a result repeats within 5% in five tries.",
    only=Edition.V2,
)


@RULES.add(
    "2.1.1",
    "The submitter's name is fit for a folder.",
    Scope.SUBMITTER,
    "Turn each blank or special character of the name into a dash.",
    only=Edition.V3,
)
def submitter_name(submitter: tree.Submitter) -> Rulings:
    """A submission's folders carry the submitter's name, with a dash for each blank and for each
    character that a file name should not hold."""
    name = submitter.folder.name
    clean = _ILLEGAL_IN_NAME.sub("-", name)
    yield require(name == clean, "The submitter's name holds blanks or symbols.", clean, name)


@RULES.add(
    "2.1.2",
    "The top level holds the divisions.",
    Scope.ROOT,
    "Keep only closed, open and code pools there; names are case-sensitive.",
)
def top_level(root: tree.Root) -> Rulings:
    """The top folder holds `closed`, `open` or both. v3.0 adds pools of code images. Dot entries,
    notes and result tables are let through."""
    pools = [pool.folder.name for pool in root.pools if root.edition is Edition.V3]
    yield from or_pass(unexpected_entries(root.folder, [*map(str, Division), *pools]))


@RULES.add(
    "2.1.3",
    "The division has the common shape.",
    Scope.DIVISION,
    "Use <division>/<submitter>/results and <division>/<submitter>/systems.",
)
def division_shape(division: tree.DivisionDir) -> Rulings:
    """`open` is laid out exactly as `closed` is, with submitters at its first level. Either may be
    absent, but not empty."""
    names = division.folder.folder_names
    is_shaped = names and not {"results", "systems", *WORKLOADS}.intersection(names)
    yield require(is_shaped, "The division has no level of submitters.", "submitters", names)


@RULES.add(
    "2.1.4",
    "The division holds submitters' folders.",
    Scope.DIVISION,
    "Keep only the submitter's folder there.",
    only=Edition.V3,
)
@passes_if_clean
def submitter_folder(division: tree.DivisionDir) -> Rulings:
    """A submission has one submitter's folder, named as the top folder is; a merged round has
    many. A top folder of another name only warns, as working copies are often renamed."""
    names = division.folder.folder_names
    top = division.folder.top.name
    yield from unexpected_entries(division.folder, names)
    if len(names) == 1 and names != [top]:
        problem = "The top folder is not named after the submitter."
        remedy = "Give it the submitter's name before you upload it."
        yield Ruling(Outcome.WARNING, problem, names[0], top, remedy=remedy)


@RULES.add(
    "2.1.5",
    "The submitter has the required folders and no others.",
    Scope.SUBMITTER,
    "Keep exactly results and systems there, and in v2.0 also code.",
)
@passes_if_clean
def submitter_folders(submitter: tree.Submitter) -> Rulings:
    """A submitter's folder holds `results` and `systems`, and in v2.0 also `code`."""
    names = ("results", "systems", *(("code",) if submitter.edition is Edition.V2 else ()))
    yield from missing_folders(submitter.folder, names)
    yield from unexpected_entries(submitter.folder, names)


@RULES.add(
    "2.1.6",
    "The code that ran is included.",
    Scope.SUBMITTER,
    "Include the benchmark's source: code/ in v2.0, the pool of code images in v3.0.",
)
def code_is_included(submitter: tree.Submitter) -> Rulings:
    """v2.0 keeps the source that ran in the submitter's `code` folder. v3.0 keeps code images in a
    pool beside the divisions, which rules CHECK-01 to CHECK-04 examine."""
    if submitter.edition is Edition.V2:
        code = submitter.folder / "code"
        entries = len(code.files) + len(code.folder_names)
        yield require(
            entries, "The code folder is missing or empty.", "the source", entries, path=code.path
        )
    else:
        images = sum(len(images_in(pool)) for pool in tree.require_pools(submitter.pools))
        yield require(images, "There is no code image.", "at least one", images)


@RULES.add(
    "2.1.10",
    "The system holds known workloads.",
    Scope.SYSTEM,
    "Keep the folders as mlpstorage made them; names are case-sensitive.",
)
@passes_if_clean
def categories(system: tree.System) -> Rulings:
    """A system holds `training` and `checkpointing`, and in v3.0 `kv_cache` and `vector_database`:
    at least one of them, and none empty."""
    yield from unexpected_entries(system.folder, CATEGORIES[system.edition])
    if not system.folder.folder_names:
        yield Ruling(Outcome.FAIL, "The system has no results.", "a workload", "none")
    for category in system.folder.folders:
        if category.name in CATEGORIES[system.edition]:
            yield from unexpected_entries(category, category.folder_names)
            if not system.workloads_in(category):
                problem = "A category holds no workload."
                yield Ruling(Outcome.FAIL, problem, "a model", "none", category.path)


@RULES.add(
    "2.1.10",
    "The KV-cache workload holds a run.",
    Scope.KV_CACHE,
    "Keep kv_cache/<model>/run/<timestamp> as mlpstorage made it.",
    only=Edition.V3,
)
def kv_cache_layout(workload: KvCacheDir) -> Rulings:
    """A KV-cache model's `run` folder holds at least one timestamped run."""
    if workload.coverage is not Coverage.ONE_RUN:
        yield from misnamed_runs(workload.phase_folder("run"))
        yield require(workload.runs, "There is no run.", "at least one", len(workload.runs))


@RULES.add(
    "2.1.10",
    "The vector database workload holds its datagen run.",
    Scope.VECTOR,
    "Keep datagen/<timestamp> beside run, as mlpstorage made it.",
    only=Edition.V3,
)
def vector_layout(workload: VectorDir) -> Rulings:
    """An index's `datagen` folder holds the run that loaded the collection, which rules 5.1.2 to
    5.2.2 read."""
    if workload.coverage is Coverage.WHOLE:
        count, path = len(workload.datagens), workload.phase_folder("datagen").path
        yield require(count, "There is no datagen run.", "at least one", count, path=path)
