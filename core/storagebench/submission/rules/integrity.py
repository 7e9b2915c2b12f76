"""Our own TREE rules, which check that the path can be read as a submission."""

from storagebench.checks import Outcome
from storagebench.mlperf.rulebook import (
    Rulebook,
    Ruling,
    Rulings,
    Scope,
    known,
    passes_if_clean,
    require,
)
from storagebench.submission import tree
from storagebench.submission.dlio_runs import CheckpointRun
from storagebench.submission.runs import Run, is_measured

RULES = Rulebook()


@RULES.add(
    "TREE-01",
    "Every folder could be read, and holds only plain files with plain names.",
    Scope.ANY_PATH,
    "Put a real file or folder in its place, or remove it.",
)
@passes_if_clean
def readable_tree(checked: tree.CheckedPath) -> Rulings:
    """Not one of MLPerf's rules. A folder that cannot be listed fails, as it may hide results.
    Links are followed only to files inside the tree, and pipes and devices are never opened."""
    for folder in checked.folder.listed_folders():
        listing = folder.listing
        if listing.error:
            remedy = "Make it readable."
            problem = "A folder cannot be listed."
            yield Ruling(Outcome.FAIL, problem, "a listing", listing.error, folder.path, remedy)
        for name, reason in listing.unusable.items():
            problem = "A link or special file was not opened."
            path = folder.path_of(name)
            yield Ruling(Outcome.WARNING, problem, "a file or folder", reason, path)
        for name in (*listing.folders, *listing.files):
            if not name.isprintable():
                problem = "A name holds control characters, or bytes that are not UTF-8."
                path = folder.path_of(name)
                yield Ruling(Outcome.WARNING, problem, "plain text", name, path, "Rename it.")


@RULES.add(
    "TREE-02",
    "The run is of the edition being checked.",
    Scope.ANY_RUN,
    "Keep each edition in a tree of its own, and check it with the right --edition.",
    worst=Outcome.WARNING,
)
def one_edition(run: Run) -> Rulings:
    """Not one of MLPerf's rules. One edition's rules are applied to everything below the path;
    this warns of a run whose files were written by the other edition's tool."""
    if tool_edition := run.tool_edition:
        problem = "The run was made by another edition's tool."
        yield require(tool_edition is run.edition, problem, run.edition, tool_edition)


@RULES.add(
    "TREE-03",
    "The summary names no other tool as its maker.",
    Scope.CHECKPOINT_RUN,
    "Run the benchmark with MLCommons' mlpstorage: only its results are official.",
)
def not_an_imitation(run: CheckpointRun) -> Rulings:
    """Not one of MLPerf's rules. Results that storagebench-tui exports in DLIO's shape say so, and
    fail here."""
    if run.summary.has("metrics"):
        maker = known(lambda: run.summary.generated_by)
        yield require(not maker, "The summary says that another tool wrote it.", "DLIO", maker)


@RULES.add(
    "TREE-04",
    "The path holds something to check.",
    Scope.ANY_PATH,
    "Name a folder that holds results, or copy them into it.",
)
def not_empty(checked: tree.CheckedPath) -> Rulings:
    """Not one of MLPerf's rules. A folder with no run and no system description is not valid merely
    because no rule applies to it."""
    holds = any(is_measured(each) or isinstance(each, tree.SystemFiles) for each in checked.walk())
    problem = "There is no run and no system description here."
    yield require(holds, problem, "at least one", None if holds else "none")
