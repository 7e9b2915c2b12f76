"""The provenance stamps, manifests and tables that mlpstorage added after the v3.0 round."""

from functools import partial

from storagebench.checks import Outcome
from storagebench.mlperf import editions
from storagebench.mlperf.editions import Division, Edition
from storagebench.mlperf.rulebook import (
    MissingInput,
    Rulebook,
    Ruling,
    Rulings,
    Scope,
    known,
    or_pass,
    require,
)
from storagebench.submission import tree
from storagebench.submission.code_images import POINTER
from storagebench.submission.dlio_runs import CheckpointRun, TrainingRun
from storagebench.submission.fields import State
from storagebench.submission.records import SubmittedManifest
from storagebench.submission.rules.shared import RESTORE, file_errors, required_file_errors
from storagebench.submission.runs import METADATA_SUFFIX, KvRun, Run, VectorLoad, VectorRun

RULES = Rulebook()
add = partial(RULES.add, only=Edition.V3)

_REPORT = "Refresh it with mlpstorage reports reportgen."
_ASK_THE_TOOL = "Check it with mlpstorage validate."


def _unsupported_provenance(reason: str, run: Run) -> MissingInput:
    return MissingInput(reason, run.provenance.path, _ASK_THE_TOOL)


@add("PROV-01", "The provenance stamp names the run's code image.", Scope.ANY_RUN, RESTORE)
def stamp_is_sound(run: Run) -> Rulings:
    """Later tools write `provenance.json`. It must be there if the metadata says so, be readable,
    and name the code image that the run points at. Earlier runs are exempt."""
    if run.has_provenance or run.metadata.has("provenance_file"):
        yield from required_file_errors(run.provenance)
    if run.provenance.state is State.READ:
        expected, found = run.pointer.line, run.provenance.code_image
        if not POINTER.fullmatch(found):
            raise _unsupported_provenance(
                "The stamp names no code image in a form that we know.", run
            )
        yield require(found == expected, "The stamp names another code image.", expected, found)


def _below_results(path: str) -> str:
    return f"/{path}".rpartition("/results/")[2].strip("/")


@add("PROV-02", "The manifest lists exactly the runs.", Scope.SUBMITTER, _REPORT)
def manifest_is_current(submitter: tree.Submitter) -> Rulings:
    """If there is a `submission.yaml`, it lists every run folder and no other, and its edition is
    that of every stamped run."""
    manifest = SubmittedManifest.read(submitter.folder, SubmittedManifest.label)
    if manifest.state is State.MISSING:
        return

    def problems() -> Rulings:
        yield from file_errors(manifest)
        runs = submitter.find_all(Run)
        held = {_below_results(run.path) for run in runs}
        if differing := sorted(held.symmetric_difference(map(_below_results, manifest.leaves))):
            problem = "The manifest and the tree list different runs."
            yield Ruling(Outcome.FAIL, problem, "no difference", differing, manifest.path)
        for run in runs:
            if run.provenance.has("edition") and run.provenance.edition != manifest.edition:
                problem = "The run is stamped with another edition than the manifest's."
                yield Ruling(
                    Outcome.FAIL, problem, manifest.edition, run.provenance.edition, run.path
                )

    yield from or_pass(problems())


@add("LEAF-01", "The run has exactly one metadata file.", Scope.ANY_RUN, RESTORE)
def one_metadata_file(run: Run) -> Rulings:
    """Only its metadata identifies a KV-cache or vector database run. With none, or with two, the
    run is left out of the published table."""
    if isinstance(run, KvRun | VectorLoad):
        yield from file_errors(run.metadata)
    if isinstance(run, KvRun | VectorRun):
        count = len(run.folder.files_ending(METADATA_SUFFIX))
        yield require(count == 1, "The run has no metadata file, or several.", 1, count)


@add(
    "RPT-01",
    "The submitter's table and the workloads' tables have the same rows.",
    Scope.SUBMITTER,
    _REPORT,
)
def tables_agree(submitter: tree.Submitter) -> Rulings:
    """If `results/results.json` is there, its Public IDs are exactly those of the `results.json`
    files below it."""
    results = submitter.folder / "results"
    rollup = submitter.context.table(results, "results.json")
    if rollup.state is State.MISSING:
        return
    yield from file_errors(rollup)
    below: set[str] = set()
    for folder in list(results.listed_folders())[1:]:
        if "results.json" in folder.files:
            below |= submitter.context.table(folder, "results.json").public_ids
    if not below and not rollup.public_ids:
        raise MissingInput("The tables hold no Public IDs to compare.", rollup.path, _ASK_THE_TOOL)
    differing = sorted(below ^ rollup.public_ids)
    problem = "A Public ID is in only one of the tables."
    yield require(not differing, problem, "no difference", differing, path=rollup.path)


@add("EDN-01", "The stamp's edition exists.", Scope.ANY_RUN, _ASK_THE_TOOL, worst=Outcome.WARNING)
def edition_is_known(run: Run) -> Rulings:
    """A stamped run names an edition of the rules that MLCommons has published. Our list is that
    of September 2026, so another edition only warns; MLCommons' tool rejects one it lacks."""
    if run.has_provenance:
        found = run.provenance.edition
        holds = found in editions.KNOWN_EDITIONS
        problem = "The stamp names an edition that we do not know."
        yield require(holds, problem, editions.KNOWN_EDITIONS, found)


def _provenance_value(run: Run, value: str) -> str:
    if value == "unknown" or run.provenance.edition != "3.0":
        raise _unsupported_provenance("The stamp gives nothing to compare with edition 3.0.", run)
    return value


@add(
    "EDN-02",
    "The CLOSED configuration is a declared one.",
    Scope.ANY_RUN,
    _ASK_THE_TOOL,
    division=Division.CLOSED,
    worst=Outcome.WARNING,
)
def declared_configuration(run: Run) -> Rulings:
    """A stamped CLOSED training or checkpoint run has the configuration hash that MLCommons
    declares for its model and accelerator. Our list is that of September 2026, so another hash
    only warns; rules 3.6.2 and 4.6.3 judge the settings themselves."""
    if run.has_provenance and isinstance(run, TrainingRun | CheckpointRun):
        accelerator = run.accelerator if isinstance(run, TrainingRun) else None
        declared = editions.CLOSED_CONFIG_HASHES.get((run.workload.model, accelerator))
        found = _provenance_value(run, run.provenance.config_hash)
        if declared is None:
            raise _unsupported_provenance(
                "We know no declared configuration for this workload.", run
            )
        problem = "The configuration is not one that we know to be declared."
        yield require(found in declared, problem, declared, found)


@add(
    "EDN-03",
    "The DLIO commit is a listed one.",
    Scope.ANY_RUN,
    "Install the DLIO version that mlpstorage pins.",
    worst=Outcome.WARNING,
)
def listed_dlio(run: Run) -> Rulings:
    """A stamped run on a DLIO commit that the edition does not list is flagged. The list is that
    of September 2026."""
    if run.has_provenance and isinstance(run, TrainingRun | CheckpointRun):
        found = _provenance_value(run, run.provenance.dlio_commit)
        holds = found.startswith(editions.DLIO_COMMITS)
        problem = "The DLIO commit is not on the edition's list."
        yield require(holds, problem, "a listed commit", found)


@add(
    "EDN-04",
    "The stamp's edition can be checked.",
    Scope.ANY_RUN,
    "Check it with the tools of its own round.",
)
def edition_is_checkable(run: Run) -> Rulings:
    """A run stamped with an edition from before v2.0 cannot be judged by these rules."""
    if (found := known(lambda: run.provenance.edition)) in editions.KNOWN_EDITIONS:
        problem = "The stamp names an edition that cannot be checked."
        yield require(
            found in editions.CHECKABLE_EDITIONS, problem, editions.CHECKABLE_EDITIONS, found
        )
