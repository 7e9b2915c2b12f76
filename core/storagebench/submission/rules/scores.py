"""Recomputes each score from the data beneath it: tables from runs, and summaries from ranks."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import pairwise
from statistics import fmean

from storagebench.checks import Outcome
from storagebench.formats.cells import plain_word
from storagebench.formats.tables import Cell
from storagebench.mlperf.dlio import VERBS, Operation
from storagebench.mlperf.editions import Edition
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
)
from storagebench.submission.dlio_runs import CheckpointRun, TrainingRun
from storagebench.submission.fields import BadValue, FieldSet, count, number, positive, same_setting
from storagebench.submission.folders import Folder
from storagebench.submission.records import KvRankResult, VectorSummary
from storagebench.submission.results import ResultRow, rows_of
from storagebench.submission.rules.shared import RESTORE, file_errors
from storagebench.submission.runs import KvRun, Run, VectorRun
from storagebench.submission.submitted_tables import (
    SCORE_COLUMNS,
    TABLE_NAMES,
    ResultTable,
    TableRow,
)
from storagebench.submission.workloads import CheckpointDir, Coverage, TrainingDir, WorkloadDir
from storagebench.units import MIB

_TOLERANCE = 0.005
# Published tables round to two decimals.
_TABLE_ROUNDING = 0.0051
_STEP_TOLERANCE = 1.1
_REPORT = "Write the tables again with mlpstorage reports reportgen."

RULES = Rulebook()
add_audit = partial(RULES.add, "AUDIT-04", remedy=RESTORE, worst=Outcome.WARNING)
add_table_audit = partial(RULES.add, remedy=_REPORT, only=Edition.V3, worst=Outcome.WARNING)

Scores = Mapping[str, Cell]
"""Recomputed scores, by the name of the table's column."""


def _tables(workload: WorkloadDir) -> Iterator[tuple[ResultTable, bool]]:
    """The tables from the runs' folder up to the root, and whether each is the workload's own."""
    folder: Folder | None = workload.phase_folder("run")
    while folder:
        for name in TABLE_NAMES:
            if name in folder.files:
                is_own = f"{folder.location}/".startswith(f"{workload.folder.location}/")
                yield workload.context.table(folder, name), is_own
        folder = folder.parent


def _lists_result(listed: TableRow, row: ResultRow) -> bool:
    """Whether a row of a table that covers many workloads is about this result."""
    # The name is a link to the system's YAML file, in HTML or as a spreadsheet formula.
    name = listed.get("name") or listed.get("nametext")
    names = re.split(r"""[/"'<>]|\.yaml""", str(name))
    identity = {
        "organization": row.submitter,
        "division": row.division,
        "model": row.metrics.get("model_label") or (row.workload == "training" and row.model),
    }
    return row.system in names and all(
        plain_word(str(listed.get(column, ours))) == plain_word(str(ours))
        for column, ours in identity.items()
        if ours
    )


def _run_path(listed: TableRow) -> list[str]:
    return str(listed.get("runid")).strip().rstrip("/").split("/")


def _compare(table: ResultTable, listed: TableRow, scores: Scores, outcome: Outcome) -> Rulings:
    for column, score in scores.items():
        if (cell := listed.get(plain_word(column))) is None or isinstance(score, str):
            continue
        if score is None:
            problem = "The table has a score that the files here are too few to recompute."
            yield Ruling(Outcome.UNCHECKED, problem, column, cell, table.path, RESTORE)
            continue
        try:
            stated = number(cell)
        except BadValue as wanted:
            problem = f"The table's {column} cannot be read."
            yield Ruling(Outcome.WARNING, problem, f"{wanted}, such as 1234.5", cell, table.path)
            continue
        agrees = math.isclose(stated, score, rel_tol=1e-4, abs_tol=_TABLE_ROUNDING)
        problem = f"The table's {column} is not what the runs give."
        yield Ruling(Outcome.PASS if agrees else outcome, problem, score, stated, table.path)


def _table_rulings(table: ResultTable, is_own: bool, row: ResultRow, outcome: Outcome) -> Rulings:
    """Compares a result, and each of its runs, with the rows of the table that list them."""
    for listed in table.rows:
        *parents, run = _run_path(listed)
        if run in row.run_metrics and (is_own or row.system in parents + table.path.split("/")):
            scores = {f"metrics.{name}": score for name, score in row.run_metrics[run].items()}
            yield from _compare(table, listed, scores, outcome)

    # mlpstorage publishes whichever vector run the file system lists first.
    choices = row.run_metrics.values() if row.workload == "vector_database" else [row.metrics]
    columns = SCORE_COLUMNS[row.workload]
    if is_own:
        columns = columns | {name.partition(" - ")[2] or name: m for name, m in columns.items()}
    # With runs missing, a difference may be no fault of the table.
    outcome = Outcome.WARNING if row.shortfall else outcome
    comparisons = (
        list(_compare(table, listed, {c: metrics[m] for c, m in columns.items()}, outcome))
        for listed in table.rows
        if is_own or _lists_result(listed, row)
        for metrics in choices
    )
    # A table can list several results of one model, so the closest row is taken for this one.
    yield from min(
        filter(None, comparisons),
        key=lambda rulings: sum(ruling.outcome is not Outcome.PASS for ruling in rulings),
        default=[],
    )


def _check_tables(workload: WorkloadDir, outcome: Outcome) -> Rulings:
    rows = rows_of(workload)
    for table, is_own in _tables(workload):
        # Rules 2.1.16 and 2.1.22 report damage to the table that they require.
        if not (outcome is Outcome.FAIL and table is workload.result_table):
            yield from file_errors(table, Outcome.WARNING if is_own else Outcome.UNCHECKED)
        if table.has("rows"):
            rulings = [
                ruling for row in rows for ruling in _table_rulings(table, is_own, row, outcome)
            ]
            problems = [ruling for ruling in rulings if ruling.outcome is not Outcome.PASS]
            yield from problems or rulings[:1]
            runs = {_run_path(listed)[-1] for listed in table.rows if is_own and "runid" in listed}
            if absent := sorted(runs - {run.folder.name for run in workload.find_all(Run)}):
                problem = "The table lists runs that are not here."
                yield Ruling(Outcome.UNCHECKED, problem, None, absent, table.path, _REPORT)


def _check_required_tables(workload: WorkloadDir) -> Rulings:
    rulings = list(_check_tables(workload, Outcome.FAIL))
    if not rulings:
        raise MissingInput("No result table lists a score for these runs.", remedy=_REPORT)
    yield from rulings


@RULES.add("3.3.8", "The training tables follow from the runs.", Scope.TRAINING_SERIES, _REPORT)
def training_tables(workload: TrainingDir) -> Rulings:
    """The published read bandwidth is the mean of the five timed runs' MiB a second, divided by
    1024; the warm-up is left out, and no other run is. Each score in a `results.json` or
    `results.csv`, here or above, must be what the runs give. v2.0 tables list each run."""
    yield from _check_required_tables(workload)


@RULES.add("4.3.6", "The checkpoint tables follow from the runs.", Scope.CHECKPOINT_FOLDER, _REPORT)
def checkpoint_tables(workload: CheckpointDir) -> Rulings:
    """The published write bandwidth and duration are means over the runs that wrote, and the read
    figures over those that read. Each score in a `results.json` or `results.csv`, here or above,
    must be what the runs give. v2.0 tables list each run."""
    yield from _check_required_tables(workload)


@add_table_audit("AUDIT-06", "The KV-cache tables follow from the runs.", Scope.KV_CACHE)
@add_table_audit("AUDIT-07", "The vector database tables follow from the runs.", Scope.VECTOR)
def other_tables(workload: WorkloadDir) -> Rulings:
    """Each KV-cache or vector database score in a `results.json` or `results.csv` must be what the
    runs give. No rule of MLPerf says so, so a difference only warns."""
    if workload.coverage is not Coverage.ONE_RUN:
        yield from _check_tables(workload, Outcome.WARNING)


def _disagreement(what: str, derived: float, stated: float, path: str | None = None) -> Rulings:
    if not math.isclose(derived, stated, rel_tol=_TOLERANCE):
        problem = f"The {what} disagrees with the data that it comes from."
        yield Ruling(Outcome.WARNING, problem, derived, stated, path)


Pair = tuple[str, Callable[[], tuple[float, float]]]
"""A figure's name, and a function that gives its derived and its stated value."""


def _optional_checks(pairs: Iterable[Pair], path: str) -> Rulings:
    """Compares the figures whose inputs are present; tool versions differ in what they write."""
    for what, read in pairs:
        if values := known(read):
            yield from _disagreement(what, *values, path)


def _unordered_latencies(record: FieldSet, *names: str) -> Rulings:
    latencies = [getattr(record, name) for name in names if record.has(name)]
    if any(lower > higher * (1 + _TOLERANCE) for lower, higher in pairwise(latencies)):
        problem = "The latency percentiles are not in rising order."
        yield Ruling(Outcome.WARNING, problem, sorted(latencies), latencies, record.path)


def _checkpoint_disagreements(run: CheckpointRun, operation: Operation) -> Rulings:
    verb, stated = VERBS[operation], run.summary.speed(operation)
    configured = run.counts.writes if operation == "save" else run.counts.reads
    asked = known(lambda: run.metadata.argument(f"num_checkpoints_{verb}"))
    if asked and not same_setting(configured, asked):
        problem = f"The command asked for another number of {verb}s than was configured."
        yield Ruling(Outcome.WARNING, problem, configured, asked)
    for rank in run.statistics.values():
        for rate, seconds in rank.speeds[operation] if rank.has("speeds") else ():
            derived = run.checkpoint_gib / seconds if seconds else math.inf
            if wrong := list(_disagreement(f"rank's {verb} rate", derived, rate, rank.path)):
                yield from wrong
                break
    speeds = run.rank_speeds(0, operation)
    if len(speeds) != configured:
        problem = f"Rank 0's statistics list another number of {verb}s than was configured."
        yield Ruling(Outcome.WARNING, problem, configured, len(speeds))
    if speeds:
        rates, durations = zip(*speeds, strict=True)
        yield from _disagreement(f"summary's {verb} rate", fmean(rates), stated.gib_per_second)
        yield from _disagreement(f"summary's {verb} duration", fmean(durations), stated.seconds)


@add_audit("The checkpoint summary agrees with rank 0's statistics.", Scope.CHECKPOINT_RUN)
def checkpoint_summary_agrees(run: CheckpointRun) -> Rulings:
    """Recomputes a checkpoint summary's rates, durations and counts from rank 0's statistics, and
    every rank's rates from its durations, to within 0.5%."""
    if operations := run.operations:
        yield from or_pass(check_each(partial(_checkpoint_disagreements, run), operations))


@add_audit("The training summary agrees with its epochs.", Scope.TRAINING_RUN)
@passes_if_clean
def training_summary_agrees(run: TrainingRun) -> Rulings:
    """Recomputes a training summary's samples and MiB a second from its per-epoch figures. The
    samples may not outrun what the batch size and the step time allow."""
    summary = run.summary
    samples = fmean(summary.samples_by_epoch)
    yield from _disagreement("summary's sample rate", samples, summary.samples_mean)
    bandwidth = samples * run.sample_bytes / MIB
    yield from _disagreement("summary's bandwidth", bandwidth, summary.mib_per_second)
    epochs = run.setting("train.epochs", count)
    yield from _disagreement("summary's number of epochs", len(summary.au_by_epoch), epochs)
    if step_seconds := known(lambda: run.setting("train.computation_time", positive)):
        limit = summary.accelerators * run.setting("reader.batch_size", count) / step_seconds
        if samples > limit * _STEP_TOLERANCE:
            problem = "The summary has more samples a second than its accelerators can compute."
            yield Ruling(Outcome.WARNING, problem, f"at most {limit:.1f}", samples)


def _kv_rank_disagreements(rank: KvRankResult) -> Rulings:
    yield from _unordered_latencies(rank, "read_p50_ms", "read_p95_ms", "read_p99_ms")
    pairs: list[Pair] = [
        ("rank's read bandwidth", lambda: (rank.read_gib / rank.seconds, rank.read_rate)),
        ("rank's write bandwidth", lambda: (rank.written_gib / rank.seconds, rank.write_rate)),
        (
            "rank's storage throughput",
            lambda: (rank.tokens / rank.storage_seconds, rank.storage_tokens_per_second),
        ),
    ]
    yield from _optional_checks(pairs, rank.path)
    derived = rank.tokens / rank.seconds
    yield from _disagreement("rank's throughput", derived, rank.tokens_per_second, rank.path)


@add_audit("The KV-cache rank files agree with their totals.", Scope.KV_RUN, only=Edition.V3)
def kv_ranks_agree(run: KvRun) -> Rulings:
    """Recomputes each rank's tokens a second and bandwidth from its tokens, bytes and time. Rules
    6.3.4.1 to 6.3.4.3 recompute the summary from these."""
    if ranks := [rank for option in run.options.values() for rank in option.results]:
        yield from or_pass(check_each(_kv_rank_disagreements, ranks))


_VECTOR_METRICS = {
    "queries_per_second": "query rate",
    "seconds": "duration",
    "mean_latency_ms": "mean latency",
    "p95_latency_ms": "P95 latency",
    "p99_latency_ms": "P99 latency",
    "p999_latency_ms": "P99.9 latency",
    "recall": "recall",
    "read_bytes_per_second": "read bandwidth",
    "read_iops": "read IOPS",
    "write_iops": "write IOPS",
}


def _both(source: VectorSummary, summary: VectorSummary, name: str) -> tuple[float, float]:
    return getattr(source, name), getattr(summary, name)


@add_audit("The vector summary agrees with its statistics.", Scope.VECTOR_RUN, only=Edition.V3)
@passes_if_clean
def vector_summary_agrees(run: VectorRun) -> Rulings:
    """Compares a vector run's summary with the benchmark's own statistics and recall files, and
    recomputes its query rate, read bandwidth and recall from the counts in them."""
    summary, load = run.summary, run.workload.vector_load
    pairs: list[Pair] = [
        (what, partial(_both, run.statistics, summary, name))
        for name, what in _VECTOR_METRICS.items()
    ]
    disk_seconds = known(lambda: summary.disk_seconds) or known(lambda: summary.seconds) or math.inf
    pairs += [
        ("query count", lambda: (summary.rank_queries, summary.queries)),
        (
            "read bandwidth",
            lambda: (summary.read_bytes / disk_seconds, summary.read_bytes_per_second),
        ),
        ("recall", lambda: (summary.query_recall, run.recall)),
        ("recall", lambda: (run.recall_statistics.recall, run.recall)),
        ("recall", lambda: (run.recall_statistics.query_recall, run.recall)),
        ("recall", lambda: (run.ground_truth.recall, run.recall)),
    ]
    if load:
        pairs.append(("number of vectors", partial(_both, load.summary, summary, "vectors")))
    # One edited figure differs from several of its sources; it is reported once.
    yield from {ruling.message: ruling for ruling in _optional_checks(pairs, summary.path)}.values()
    yield from _unordered_latencies(
        summary, "p95_latency_ms", "p99_latency_ms", "p999_latency_ms", "max_latency_ms"
    )
    if (recall := known(lambda: run.recall)) and recall > 1:
        yield Ruling(Outcome.WARNING, "The recall is above 100%.", "0 to 1", recall, summary.path)
    queries = summary.queries_per_second * summary.seconds
    yield from _disagreement("query count", queries, summary.queries, summary.path)
