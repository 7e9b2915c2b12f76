"""Rules 1 and 2.1.1 to 2.1.11: the layout down to the workloads, and the system descriptions."""

import re

from storagebench.findings import Outcome
from storagebench.mlperf.editions import CATEGORIES, Division, Edition
from storagebench.mlperf.rulebook import (
    NEEDS_PERSON,
    Rulebook,
    Scope,
    Verdict,
    Verdicts,
    each_known,
    known,
    or_pass,
    require,
)
from storagebench.submission import tree
from storagebench.submission.code_images import images_in
from storagebench.submission.dlio_runs import CheckpointRun, TrainingRun
from storagebench.submission.rules.shared import (
    absence_or_damage,
    misnamed_runs,
    missing_folders,
    strays,
)
from storagebench.submission.runs import Run

RULES = Rulebook()
_ILLEGAL_IN_NAME = re.compile(r"[^\w.+-]")
_SAME_MEMORY = 1.05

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
    "TREE-01",
    "Every folder could be read, and holds only plain files with plain names.",
    Scope.ANY_PATH,
    "Put a real file or folder in its place, or remove it.",
)
def readable_tree(checked: tree.CheckedPath) -> Verdicts:
    """Not one of MLPerf's rules. A folder that cannot be listed fails, as it may hide results.
    Links are followed only to files inside the tree, and pipes and devices are never opened."""

    def problems() -> Verdicts:
        for folder in checked.folder.listed_folders():
            listing = folder.listing
            if listing.error:
                remedy = "Make it readable."
                problem = "A folder cannot be listed."
                yield Verdict(
                    Outcome.FAIL, problem, "a listing", listing.error, folder.path, remedy
                )
            for name, obstacle in listing.unusable.items():
                problem = "A link or special file was not opened."
                path = folder.path_of(name)
                yield Verdict(Outcome.WARNING, problem, "a file or folder", obstacle, path)
            for name in (*listing.folders, *listing.files):
                if not name.isprintable():
                    problem = "A name holds control characters, or bytes that are not UTF-8."
                    path = folder.path_of(name)
                    yield Verdict(Outcome.WARNING, problem, "plain text", name, path, "Rename it.")

    yield from or_pass(problems())


@RULES.add(
    "TREE-02",
    "The run is of the edition being checked.",
    Scope.ANY_RUN,
    "Keep each edition in a tree of its own, and check it with the right --edition.",
    worst=Outcome.WARNING,
)
def one_edition(run: Run) -> Verdicts:
    """Not one of MLPerf's rules. One edition's rules are applied to everything below the path;
    this warns of a run whose files were written by the other edition's tool."""
    if written_for := run.written_for:
        problem = "The run was made by another edition's tool."
        is_same = written_for is run.edition
        yield require(is_same, problem, run.edition, written_for, otherwise=Outcome.WARNING)


@RULES.add(
    "TREE-03",
    "The summary names no other tool as its maker.",
    Scope.CHECKPOINT_RUN,
    "Run the benchmark with MLCommons' mlpstorage: only its results are official.",
)
def not_an_imitation(run: CheckpointRun) -> Verdicts:
    """Not one of MLPerf's rules. Results that storagebench-tui exports in DLIO's shape say so, and
    fail here."""
    if run.summary.has("metrics"):
        maker = known(lambda: run.summary.imitator)
        yield require(not maker, "The summary says that another tool wrote it.", "DLIO", maker)


@RULES.add(
    "TREE-04",
    "The path holds something to check.",
    Scope.ANY_PATH,
    "Name a folder that holds results, or copy them into it.",
)
def not_empty(checked: tree.CheckedPath) -> Verdicts:
    """Not one of MLPerf's rules. A folder with no run and no system description is not valid merely
    because no rule applies to it."""
    holds = any(isinstance(subject, Run | tree.SystemFiles) for subject in checked.walk())
    problem = "There is no run and no system description here."
    yield require(holds, problem, "at least one", None if holds else "none")


@RULES.add(
    "2.1.1",
    "The submitter's name is fit for a folder.",
    Scope.SUBMITTER,
    "Turn each blank or special character of the name into a dash.",
    only=Edition.V3,
)
def submitter_name(submitter: tree.Submitter) -> Verdicts:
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
def top_level(root: tree.Root) -> Verdicts:
    """The top folder holds `closed`, `open` or both. v3.0 adds pools of code images. Dot entries,
    notes and result tables are let through."""
    pools = [pool.folder.name for pool in root.pools if root.edition is Edition.V3]
    yield from or_pass(strays(root.folder, [*map(str, Division), *pools]))


@RULES.add(
    "2.1.3",
    "The division has the common shape.",
    Scope.DIVISION,
    "Use <division>/<submitter>/results and <division>/<submitter>/systems.",
)
def division_shape(division: tree.DivisionFolder) -> Verdicts:
    """`open` is laid out exactly as `closed` is, with submitters at its first level. Either may be
    absent, but not empty."""
    names = division.folder.folder_names
    is_shaped = names and not {"results", "systems", *tree.WORKLOADS}.intersection(names)
    yield require(is_shaped, "The division has no level of submitters.", "submitters", names)


@RULES.add(
    "2.1.4",
    "The division holds submitters' folders.",
    Scope.DIVISION,
    "Keep only the submitter's folder there.",
    only=Edition.V3,
)
def submitter_folder(division: tree.DivisionFolder) -> Verdicts:
    """A submission has one submitter's folder, named as the top folder is; a merged round has
    many. A top folder of another name only warns, as working copies are often renamed."""
    names = division.folder.folder_names
    top = division.folder.top.name
    problems = list(strays(division.folder, names))
    if len(names) == 1 and names != [top]:
        problem = "The top folder is not named after the submitter."
        remedy = "Give it the submitter's name before you upload it."
        problems.append(Verdict(Outcome.WARNING, problem, names[0], top, remedy=remedy))
    yield from or_pass(problems)


@RULES.add(
    "2.1.5",
    "The submitter has the required folders and no others.",
    Scope.SUBMITTER,
    "Keep exactly results and systems there, and in v2.0 also code.",
)
def submitter_folders(submitter: tree.Submitter) -> Verdicts:
    """A submitter's folder holds `results` and `systems`, and in v2.0 also `code`."""
    names = ("results", "systems", *(("code",) if submitter.edition is Edition.V2 else ()))
    yield from or_pass(
        (*missing_folders(submitter.folder, names), *strays(submitter.folder, names))
    )


@RULES.add(
    "2.1.6",
    "The code that ran is included.",
    Scope.SUBMITTER,
    "Include the benchmark's source: code/ in v2.0, the pool of code images in v3.0.",
)
def code_is_included(submitter: tree.Submitter) -> Verdicts:
    """v2.0 keeps the source that ran in the submitter's `code` folder. v3.0 keeps code images in a
    pool beside the divisions, which rules CHECK-01 to CHECK-04 examine."""
    if submitter.edition is Edition.V2:
        code = submitter.folder / "code"
        entries = len(code.files) + len(code.folder_names)
        yield require(
            entries, "The code folder is missing or empty.", "the source", entries, path=code.path
        )
    else:
        images = sum(len(images_in(pool)) for pool in tree.reachable(submitter.pools))
        yield require(images, "There is no code image.", "at least one", images)


@RULES.add(
    "2.1.7",
    "The system has a YAML description and a PDF.",
    Scope.DESCRIPTION,
    "Put <system>.yaml and <system>.pdf side by side in systems.",
)
def description_pair(files: tree.SystemFiles) -> Verdicts:
    """Each system is described by a YAML file and a PDF of the same name."""
    name = f"{files.name}.pdf"
    path = files.folder.path_of(name)
    problems = list(
        absence_or_damage(
            files.description, Outcome.WARNING if files.edition is Edition.V2 else Outcome.FAIL
        )
    )
    if name not in files.folder.files:
        problems.append(
            Verdict(Outcome.FAIL, "The system's PDF is missing.", name, "nothing", path)
        )
    elif b"%PDF" not in files.folder.ends_of(name, 1024)[0]:
        problem = "The system's PDF is not a PDF file."
        problems.append(
            Verdict(Outcome.WARNING, problem, "%PDF", "other bytes", path, "Export it again.")
        )
    yield from or_pass(problems)


@RULES.add(
    "2.1.7",
    "The systems folder holds only descriptions.",
    Scope.SUBMITTER,
    "Remove it, or rename it to <system>.yaml or <system>.pdf.",
    only=Edition.V3,
)
def only_descriptions(submitter: tree.Submitter) -> Verdicts:
    """Besides the pairs, only Markdown notes and dot files may be in `systems`."""
    folder = submitter.folder / "systems"
    names = (*sorted(folder.files), *folder.folder_names)
    others = [n for n in names if n[0] != "." and not n.endswith((".yaml", ".pdf", ".md"))]
    problem = "This is not a system description."
    if folder.exists:
        yield from or_pass(
            Verdict(Outcome.FAIL, problem, ".yaml, .pdf or .md", name, folder.path_of(name))
            for name in others
        )


@RULES.add(
    "2.1.7",
    "The system description fits the schema.",
    Scope.DESCRIPTION,
    "Correct that key under system_under_test.",
    only=Edition.V3,
)
def description_schema(files: tree.SystemFiles) -> Verdicts:
    """The YAML file has one root key, `system_under_test`, and no unknown keys outside drives. On
    premises, all hardware states rack units and power, and `total_rack_units` is the sum over
    product nodes and switches; in a cloud none is stated. Storage that is not local needs
    networking on every node. The remap time is 0 exactly when both simultaneous flags are true."""
    yield from or_pass(
        Verdict(Outcome.FAIL, f"The system description is wrong at {key[:120]}.", expected, found)
        for key, expected, found in files.description.schema.breaches[:50]
    )


RULES.add_manual(
    "2.1.7",
    "The description is complete and true.",
    Scope.DESCRIPTION,
    "The PDF states the system, its power and its topology. v2.0 has no schema for the YAML file; "
    "in v3.0 it leaves out the switches that clients attach to.",
)


@RULES.add(
    "2.1.8",
    "Each system with results is described.",
    Scope.SUBMITTER,
    "Name each folder in results exactly as its files in systems.",
)
def systems_are_described(submitter: tree.Submitter) -> Verdicts:
    """`results` holds at least one system, and each has its YAML and PDF files in `systems`."""
    results, described = submitter.folder / "results", (submitter.folder / "systems").files
    problems = list(strays(results, results.folder_names))
    if not submitter.systems:
        problems.append(
            Verdict(Outcome.FAIL, "There are no results.", "a system", "none", results.path)
        )
    for system in submitter.systems:
        pair = [f"{system.folder.name}.yaml", f"{system.folder.name}.pdf"]
        if not described.issuperset(pair):
            found = [name for name in pair if name in described] or "neither"
            problem = "The system lacks its description files."
            problems.append(Verdict(Outcome.FAIL, problem, pair, found, system.path))
    yield from or_pass(problems)


@RULES.add(
    "2.1.9",
    "All results under one name come from one system.",
    Scope.SYSTEM,
    "Confirm it yourself, and give each different setup its own system name.",
    only=Edition.V3,
    worst=Outcome.WARNING,
    needs_person=True,
)
def same_system(system: tree.System) -> Verdicts:
    """One system name stands for one hardware and software setup. Files show only the clients'
    processors and memory: a difference there warns, and the rest needs a person."""
    summaries = [r.summary for r in system.all_runs if isinstance(r, TrainingRun | CheckpointRun)]
    processors = sorted(set(filter(None, each_known(lambda s: s.cpu_model, summaries))))
    memories = sorted(filter(None, each_known(lambda s: s.total_memory_gib / s.hosts, summaries)))
    problem = "The runs of this system had different clients."
    if len(processors) > 1:
        yield Verdict(Outcome.WARNING, problem, "one processor model", processors)
    elif memories and memories[-1] > memories[0] * _SAME_MEMORY:
        found = f"{memories[0]:.0f} to {memories[-1]:.0f} GiB"
        yield Verdict(Outcome.WARNING, problem, "one memory size", found)
    else:
        yield Verdict(Outcome.UNCHECKED, f"{NEEDS_PERSON} The storage was not changed.")


@RULES.add(
    "2.1.10",
    "The system holds known workloads.",
    Scope.SYSTEM,
    "Keep the folders as mlpstorage made them; names are case-sensitive.",
)
def categories(system: tree.System) -> Verdicts:
    """A system holds `training` and `checkpointing`, and in v3.0 `kv_cache` and `vector_database`:
    at least one of them, and none empty."""
    problems = list(strays(system.folder, CATEGORIES[system.edition]))
    if not system.folder.folder_names:
        problems.append(Verdict(Outcome.FAIL, "The system has no results.", "a workload", "none"))
    for category in system.folder.folders:
        if category.name in CATEGORIES[system.edition]:
            problems.extend(strays(category, category.folder_names))
            if not system.workloads_in(category):
                problem = "A category holds no workload."
                problems.append(Verdict(Outcome.FAIL, problem, "a model", "none", category.path))
    yield from or_pass(problems)


@RULES.add(
    "2.1.10",
    "The KV-cache workload holds a run.",
    Scope.KV_CACHE,
    "Keep kv_cache/<model>/run/<timestamp> as mlpstorage made it.",
    only=Edition.V3,
)
def kv_cache_layout(workload: tree.KvCache) -> Verdicts:
    """A KV-cache model's `run` folder holds at least one timestamped run."""
    if workload.extent is not tree.Extent.ONE_RUN:
        yield from misnamed_runs(workload.phase_folder("run"))
        yield require(workload.runs, "There is no run.", "at least one", len(workload.runs))


@RULES.add(
    "2.1.10",
    "The vector database workload holds its datagen run.",
    Scope.VECTOR,
    "Keep datagen/<timestamp> beside run, as mlpstorage made it.",
    only=Edition.V3,
)
def vector_layout(workload: tree.VectorDatabase) -> Verdicts:
    """An index's `datagen` folder holds the run that loaded the collection, which rules 5.1.2 to
    5.2.2 read."""
    if workload.extent is tree.Extent.WHOLE:
        count, path = len(workload.datagens), workload.phase_folder("datagen").path
        yield require(count, "There is no datagen run.", "at least one", count, path=path)
