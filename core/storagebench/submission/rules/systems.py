"""Rules 2.1.7 to 2.1.9: the system descriptions, and the results filed under each."""

from storagebench.checks import Outcome
from storagebench.mlperf.editions import Edition
from storagebench.mlperf.rulebook import (
    NEEDS_PERSON,
    Rulebook,
    Ruling,
    Rulings,
    Scope,
    each_known,
    or_pass,
    passes_if_clean,
)
from storagebench.submission import tree
from storagebench.submission.dlio_runs import CheckpointRun, TrainingRun
from storagebench.submission.rules.shared import required_file_errors, unexpected_entries

RULES = Rulebook()
_MAX_MEMORY_RATIO = 1.05


@RULES.add(
    "2.1.7",
    "The system has a YAML description and a PDF.",
    Scope.DESCRIPTION,
    "Put <system>.yaml and <system>.pdf side by side in systems.",
)
@passes_if_clean
def description_pair(files: tree.SystemFiles) -> Rulings:
    """Each system is described by a YAML file and a PDF of the same name."""
    name = f"{files.name}.pdf"
    path = files.folder.path_of(name)
    if_damaged = Outcome.WARNING if files.edition is Edition.V2 else Outcome.FAIL
    yield from required_file_errors(files.description, if_damaged)
    if name not in files.folder.files:
        yield Ruling(Outcome.FAIL, "The system's PDF is missing.", name, "nothing", path)
    elif b"%PDF" not in files.folder.head_and_tail(name, 1024)[0]:
        problem = "The system's PDF is not a PDF file."
        yield Ruling(Outcome.WARNING, problem, "%PDF", "other bytes", path, "Export it again.")


@RULES.add(
    "2.1.7",
    "The systems folder holds only descriptions.",
    Scope.SUBMITTER,
    "Remove it, or rename it to <system>.yaml or <system>.pdf.",
    only=Edition.V3,
)
def only_descriptions(submitter: tree.Submitter) -> Rulings:
    """Besides the pairs, only Markdown notes and dot files may be in `systems`."""
    folder = submitter.folder / "systems"
    names = (*sorted(folder.files), *folder.folder_names)
    others = [n for n in names if n[0] != "." and not n.endswith((".yaml", ".pdf", ".md"))]
    problem = "This is not a system description."
    if folder.exists:
        yield from or_pass(
            Ruling(Outcome.FAIL, problem, ".yaml, .pdf or .md", name, folder.path_of(name))
            for name in others
        )


@RULES.add(
    "2.1.7",
    "The system description fits the schema.",
    Scope.DESCRIPTION,
    "Correct that key under system_under_test.",
    only=Edition.V3,
)
def description_schema(files: tree.SystemFiles) -> Rulings:
    """The YAML file has one root key, `system_under_test`, and no unknown keys outside drives. On
    premises, all hardware states rack units and power, and `total_rack_units` is the sum over
    product nodes and switches; in a cloud none is stated. Storage that is not local needs
    networking on every node. The remap time is 0 exactly when both simultaneous flags are true."""
    yield from or_pass(
        Ruling(Outcome.FAIL, f"The system description is wrong at {key[:120]}.", expected, found)
        for key, expected, found in files.description.schema.violations[:50]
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
@passes_if_clean
def systems_are_described(submitter: tree.Submitter) -> Rulings:
    """`results` holds at least one system, and each has its YAML and PDF files in `systems`."""
    results, described = submitter.folder / "results", (submitter.folder / "systems").files
    yield from unexpected_entries(results, results.folder_names)
    if not submitter.systems:
        yield Ruling(Outcome.FAIL, "There are no results.", "a system", "none", results.path)
    for system in submitter.systems:
        pair = [f"{system.folder.name}.yaml", f"{system.folder.name}.pdf"]
        if not described.issuperset(pair):
            found = [name for name in pair if name in described] or "neither"
            problem = "The system lacks its description files."
            yield Ruling(Outcome.FAIL, problem, pair, found, system.path)


@RULES.add(
    "2.1.9",
    "All results under one name come from one system.",
    Scope.SYSTEM,
    "Confirm it yourself, and give each different setup its own system name.",
    only=Edition.V3,
    worst=Outcome.WARNING,
    needs_person=True,
)
def same_system(system: tree.System) -> Rulings:
    """One system name stands for one hardware and software setup. Files show only the clients'
    processors and memory: a difference there warns, and the rest needs a person."""
    summaries = [r.summary for r in system.walk() if isinstance(r, TrainingRun | CheckpointRun)]
    processors = sorted(set(filter(None, each_known(lambda s: s.cpu_model, summaries))))
    memories = sorted(filter(None, each_known(lambda s: s.total_memory_gib / s.hosts, summaries)))
    problem = "The runs of this system had different clients."
    if len(processors) > 1:
        yield Ruling(Outcome.WARNING, problem, "one processor model", processors)
    elif memories and memories[-1] > memories[0] * _MAX_MEMORY_RATIO:
        found = f"{memories[0]:.0f} to {memories[-1]:.0f} GiB"
        yield Ruling(Outcome.WARNING, problem, "one memory size", found)
    else:
        yield Ruling(Outcome.UNCHECKED, f"{NEEDS_PERSON} The storage was not changed.")
