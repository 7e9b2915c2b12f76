"""Rules 5.1 to 5.6: the vector database. MLPerf publishes no thresholds for them."""

from functools import partial

from storagebench.checks import Outcome
from storagebench.mlperf.checkpoint_rules import distinct_folders
from storagebench.mlperf.editions import Division, Edition
from storagebench.mlperf.rulebook import (
    MissingInput,
    Rulebook,
    Ruling,
    Rulings,
    Scope,
    check_each,
    known,
    or_pass,
    passes_if_clean,
    require,
)
from storagebench.submission.fields import FieldSet, State
from storagebench.submission.records import VectorSummary
from storagebench.submission.rules.shared import (
    RESTORE,
    file_errors,
    misnamed_runs,
    missing_evidence_severity,
    required_file_errors,
    separate_filesystems,
    uses_object_api,
)
from storagebench.submission.runs import VECTOR_RUNS, VectorRun
from storagebench.submission.workloads import VectorDir

RULES = Rulebook()
add = partial(RULES.add, only=Edition.V3)
add_manual = partial(RULES.add_manual, only=Edition.V3)

_CLOSED_INDEXES = ("DISKANN", "HNSW", "AISAQ")
_OPEN_INDEXES = (*_CLOSED_INDEXES, "IVF_FLAT", "IVF_SQ8", "FLAT")
_OPEN_ENGINES = ("milvus", "elasticsearch", "pgvector")
_CLOSED_SETTINGS = frozenset(
    f"{section}.{key}"
    for section, keys in {
        "database": "database",
        "index": "index_type metric_type max_degree search_list_size M ef_construction inline_pq",
        "search": "search_ef",
        "run": "mode num_query_processes batch_size report_count",
        "dataset": "collection_name num_shards chunk_size batch_size vector_dtype",
        "storage": "storage_root storage_type",
    }.items()
    for key in keys.split()
)
_METRICS = {
    "throughput_qps": "queries_per_second",
    **{f"{kind}_latency_ms": f"{kind}_latency_ms" for kind in ("mean", "p95", "p99", "p999")},
}


def _missing_keys(record: FieldSet, fields: dict[str, str]) -> list[str]:
    record.require_readable()
    return [key for key, name in fields.items() if not record.has(name)]


def _no_threshold(what: str, found: object) -> Ruling:
    remedy = "Ask the review chairs for this round's threshold."
    return Ruling(
        Outcome.UNCHECKED, f"The rules do not give the {what}.", None, found, remedy=remedy
    )


def _datagen_summary(workload: VectorDir) -> VectorSummary:
    if workload.vector_load is None:
        raise MissingInput("There is no datagen run to compare with.", remedy="Include it.")
    return workload.vector_load.summary


@add("5.1.1", "The dataset has a defined scale.", Scope.VECTOR_RUN, RESTORE, needs_person=True)
def scale(run: VectorRun) -> Rulings:
    """The summary states the number of vectors and their dimension. Whether they make one of the
    round's scales needs a person: the rules list none."""
    summary = run.summary
    absent = _missing_keys(summary, {"num_vectors": "vectors", "dimension": "dimension"})
    if absent and run.summary_file.state is State.MISSING:
        remedy = "Include the datagen run and the metadata files."
        raise MissingInput("No file states the dataset's scale.", remedy=remedy)
    if absent:
        yield Ruling(Outcome.FAIL, "The summary does not state the scale.", absent, "nothing")
    else:
        yield _no_threshold("dataset scales", f"{summary.vectors} x {summary.dimension}")


@add(
    "5.1.2",
    "Queries and data have one dimension.",
    Scope.VECTOR_FOLDER,
    "Query the collection that datagen loaded.",
)
def same_dimension(workload: VectorDir) -> Rulings:
    """Each run's vector dimension is the datagen run's."""
    expected = _datagen_summary(workload).dimension

    def check(run: VectorRun) -> Rulings:
        found = run.summary.dimension
        yield require(
            found == expected, "The dimension is not datagen's.", expected, found, path=run.path
        )

    yield from check_each(check, workload.runs)


@add("5.2.1", "The collection was fully loaded.", Scope.VECTOR_FOLDER, "Run datagen to its end.")
def populated(workload: VectorDir) -> Rulings:
    """Datagen must have inserted at least as many vectors as the dataset has."""
    loaded = _datagen_summary(workload)
    yield from file_errors(loaded)
    if loaded.state is State.READ and not loaded.has("inserted_vectors"):
        remedy = "Confirm it from datagen's stdout log."
        raise MissingInput(
            "No file records how many vectors datagen inserted.", loaded.path, remedy
        )
    holds = loaded.inserted_vectors >= loaded.vectors
    problem = "Datagen inserted too few vectors."
    yield require(holds, problem, loaded.vectors, loaded.inserted_vectors, path=loaded.path)


@add(
    "5.2.2",
    "The queried index is the one that was built.",
    Scope.VECTOR_FOLDER,
    "Build and query one index type.",
)
def index_was_built(workload: VectorDir) -> Rulings:
    """Datagen must name the index type that it built, and each run must use it."""
    loaded = _datagen_summary(workload)
    loaded.require_readable()
    if not loaded.has("index_type"):
        yield Ruling(Outcome.FAIL, "Datagen names no index.", "index_type", "nothing", loaded.path)
        return

    def check(run: VectorRun) -> Rulings:
        built, found = loaded.index_type, run.summary.index_type
        yield require(found == built, "The index is not datagen's.", built, found, path=run.path)

    yield from check_each(check, workload.runs)


@add("5.3.1", "There are five runs.", Scope.VECTOR_FOLDER, "Keep exactly five runs.")
def five_runs(workload: VectorDir) -> Rulings:
    """`run` holds exactly five timestamped runs."""
    yield from misnamed_runs(workload.phase_folder("run"))
    found = len(workload.runs)
    yield require(found == VECTOR_RUNS, "There are not five runs.", VECTOR_RUNS, found)


@add("5.3.1", "The run has its summary.", Scope.VECTOR_RUN, RESTORE)
def has_summary(run: VectorRun) -> Rulings:
    """Each run has a readable `summary.json`. The v3.0 review only warned of a run that has the
    benchmark's own `statistics.json` instead, and published it from that file, so this fails only
    for runs with a provenance stamp."""
    if run.summary is not run.summary_file and run.summary_file.state is State.MISSING:
        problem = "summary.json is missing, so the figures come from the benchmark's statistics."
        remedy = "Run with a current mlpstorage, which writes summary.json and requires it."
        outcome, path = missing_evidence_severity(run.has_provenance), run.summary_file.path
        yield Ruling(outcome, problem, "summary.json", run.statistics.path, path, remedy)
        yield from file_errors(run.statistics)
    else:
        problems = (
            *required_file_errors(run.summary_file),
            *file_errors(run.statistics, Outcome.WARNING),
        )
        yield from or_pass(problems)


@add(
    "5.3.2",
    "Recall is reported and meets the target.",
    Scope.VECTOR_RUN,
    "Run with ground truth, so that recall is measured.",
    needs_person=True,
)
def recall(run: VectorRun) -> Rulings:
    """Recall is in the summary or in `recall_stats.json`, and is above zero. Whether it is high
    enough needs a person: the rules give no target."""
    yield from file_errors(run.recall_statistics)
    found = known(lambda: run.recall)
    if found:
        yield _no_threshold("recall target", found)
    elif found == 0 or _missing_keys(run.summary, {"recall": "recall"}):
        yield Ruling(Outcome.FAIL, "The run reports no recall.", "a recall above 0", found)


@add(
    "5.3.3",
    "Enough queries ran.",
    Scope.VECTOR_RUN,
    RESTORE,
    worst=Outcome.UNCHECKED,
    needs_person=True,
)
def enough_queries(run: VectorRun) -> Rulings:
    """Queries a second times the run's length must reach a minimum, which the rules do not give.
    The finding shows the count."""
    yield _no_threshold(
        "fewest queries", round(run.summary.queries_per_second * run.summary.seconds)
    )


@add("5.3.4", "Throughput and latencies are reported.", Scope.VECTOR_RUN, RESTORE)
@passes_if_clean
def metrics_are_filled(run: VectorRun) -> Rulings:
    """The summary has queries a second, and the mean, P95, P99 and P99.9 latency."""
    absent = _missing_keys(run.summary, _METRICS)
    if absent:
        yield Ruling(Outcome.FAIL, "The summary lacks a required figure.", absent, "nothing")


@add(
    "5.3.5",
    "The ground truth covers every vector.",
    Scope.VECTOR_RUN,
    "Rebuild the ground truth, and run again.",
)
def ground_truth(run: VectorRun) -> Rulings:
    """Recall counts only against ground truth built from every vector, which
    `result_verdict.json` records. Older tools did not write that file, so its absence warns."""
    truth = run.ground_truth
    if truth.state is not State.READ:
        remedy = "Include the file, if your version of the tool wrote it."
        yield Ruling(Outcome.WARNING, truth.problem, "the file", truth.detail, truth.path, remedy)
    else:
        coverage = truth.coverage if truth.is_built else 0
        yield require(
            coverage >= 1, "The ground truth is incomplete.", 1, coverage, path=truth.path
        )


@add(
    "5.4.1",
    "Data and results go to different folders.",
    Scope.VECTOR_RUN,
    "Give --storage-root and --results-dir different folders.",
)
def vector_paths(run: VectorRun) -> Rulings:
    """With a file API, the storage root must be set and differ from the results folder. An unset
    one fails only for runs with a provenance stamp."""
    if not uses_object_api(run):
        root = run.metadata.argument("storage_root")
        ruling = distinct_folders(root, run.metadata.argument("results_dir"))
        if_unset = missing_evidence_severity(run.has_provenance)
        yield ruling if root else ruling._replace(outcome=if_unset)


@add(
    "5.4.2",
    "Data and results are on different file systems.",
    Scope.VECTOR_RUN,
    "Put --results-dir on another file system than the one under test.",
)
def vector_filesystems(run: VectorRun) -> Rulings:
    """As rule 3.4.2, for the database's storage root."""
    yield from separate_filesystems(run, "storage_root")


add_manual(
    "5.5.1",
    "Object storage is S3-compatible.",
    Scope.VECTOR,
    "A database on object storage uses an S3-compatible back end, which the description states.",
)
add_manual(
    "5.6.1",
    "The benchmark's code is unchanged.",
    Scope.VECTOR,
    "CLOSED runs use the benchmark as released. MLCommons pins no digest to compare with.",
    division=Division.CLOSED,
)


@add(
    "5.6.2",
    "The CLOSED engine is Milvus.",
    Scope.VECTOR_RUN,
    "Run Milvus, or submit in OPEN.",
    division=Division.CLOSED,
)
def closed_engine(run: VectorRun) -> Rulings:
    """CLOSED runs use Milvus."""
    engine = run.summary.engine
    yield require(engine.lower() == "milvus", "The engine is not Milvus.", "milvus", engine)


@add(
    "5.6.3",
    "The CLOSED index is an allowed one, in its own folder.",
    Scope.VECTOR_RUN,
    "Use an allowed index, in a folder of its name.",
    division=Division.CLOSED,
)
def closed_index(run: VectorRun) -> Rulings:
    """CLOSED runs use DISKANN, HNSW or AISAQ, and lie in the folder of that name."""
    index, folder = run.summary.index_type, run.workload.model.partition("/")[2]
    if folder and folder != index:
        yield Ruling(Outcome.FAIL, "The run is in another index's folder.", folder, index)
    else:
        yield require(
            index in _CLOSED_INDEXES, "CLOSED does not allow this index.", _CLOSED_INDEXES, index
        )


@add(
    "5.6.4",
    "Only settings that CLOSED allows were changed.",
    Scope.VECTOR_RUN,
    "Run without that change, or submit in OPEN.",
    division=Division.CLOSED,
)
def vector_closed_overrides(run: VectorRun) -> Rulings:
    """CLOSED may set the index's type, metric and build parameters; the search width; the run's
    mode, processes, batch size and report count; the collection's name, shards, chunks, batches
    and vector type; and the storage's root and type."""
    others = sorted(run.metadata.overrides.keys() - _CLOSED_SETTINGS)
    yield require(not others, "CLOSED does not allow these overrides.", "none", others)


@add(
    "5.6.5",
    "The OPEN engine, index and settings are allowed ones.",
    Scope.VECTOR_RUN,
    "Use an engine, index and settings that OPEN lists.",
    division=Division.OPEN,
)
def vector_open(run: VectorRun) -> Rulings:
    """OPEN adds Elasticsearch and pgvector with their own indexes and settings, the database's host
    and port, and for Milvus the IVF_FLAT, IVF_SQ8 and FLAT indexes."""
    engine = run.summary.engine.lower()
    if engine != "milvus":
        yield require(
            engine in _OPEN_ENGINES, "OPEN does not allow this engine.", _OPEN_ENGINES, engine
        )
    elif (index := run.summary.index_type) not in _OPEN_INDEXES:
        yield Ruling(Outcome.FAIL, "OPEN does not allow this index.", _OPEN_INDEXES, index)
    else:
        allowed = _CLOSED_SETTINGS | {"database.host", "database.port"}
        others = sorted(run.metadata.overrides.keys() - allowed)
        yield require(not others, "OPEN does not allow these overrides.", "none", others)
