"""The published result tables, recomputed from the run files. A missing input leaves a blank."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from statistics import fmean

from pydantic import BaseModel

from storagebench.formats.tables import Cell, printable
from storagebench.mlperf.checkpoint_rules import official_model
from storagebench.mlperf.dlio import CHECKPOINTS, OPERATIONS, Operation
from storagebench.mlperf.editions import KV_OPTIONS, Edition
from storagebench.mlperf.rulebook import MissingInput, each_known, known
from storagebench.mlperf.training import TIMED_RUNS
from storagebench.submission.base import AnyDir
from storagebench.submission.descriptions import Description
from storagebench.submission.dlio_runs import CheckpointRun, TrainingRun
from storagebench.submission.runs import VECTOR_RUNS, KvOptionRun, OtherCommand, Run, VectorRun
from storagebench.submission.workloads import (
    CheckpointDir,
    KvCacheDir,
    TrainingDir,
    VectorDir,
    WorkloadDir,
)
from storagebench.units import GIB, MIB

Metrics = Mapping[str, Callable[[], Cell]]

_ACCESS_PROTOCOLS = {"file": "POSIX", "object": "S3", "daos": "S3"}
_MODEL_LABELS = {
    "llama3-8b": "8B",
    "llama3-70b": "70B",
    "llama3-405b": "405B",
    "llama3-1t": "1250B",
}


class ResultRow(BaseModel, frozen=True):
    """One published result. Metrics keep mlpstorage's names, in which GB means GiB."""

    path: str
    workload: str
    model: str
    edition: Edition
    division: str | None
    submitter: str | None
    system: str
    metrics: dict[str, Cell]
    system_columns: dict[str, Cell]
    runs_used: list[str]
    runs_dropped: dict[str, str]
    """The reason for leaving out each run, by folder name."""
    shortfall: str | None
    """What is missing, if the runs do not make a complete result."""
    run_metrics: dict[str, dict[str, Cell]]
    """Each run's own metrics, by folder name."""


def _cells(metrics: Metrics) -> dict[str, Cell]:
    cells = {name: known(read) for name, read in metrics.items()}
    return {name: printable(c) if isinstance(c, str) else c for name, c in cells.items()}


def _mean(read: Callable[[AnyDir], float], runs: Sequence[AnyDir]) -> float | None:
    return fmean(map(read, runs)) if runs else None


def _system_columns(description: Description, edition: Edition) -> Metrics:
    def kind() -> str:
        is_shared = description.simultaneous_write and description.simultaneous_read
        sharing = "Shared" if is_shared else "Failover"
        return f"{sharing} {description.location} {description.product_api}"

    columns: dict[str, Callable[[], Cell]] = {
        "type": kind,
        "rack_units": lambda: description.rack_units,
    }
    if edition is Edition.V3:
        columns |= {
            "access_protocol": lambda: _ACCESS_PROTOCOLS.get(description.benchmark_api),
            "provisioned_watts": lambda: (
                system.provisioned_watts if (system := description.schema.system) else None
            ),
        }
    return columns


def _row(
    workload: WorkloadDir,
    metrics: Metrics,
    used: Sequence[Run],
    dropped: Mapping[Run, str],
    shortfall: str | None,
    run_metrics: Mapping[Run, Metrics] | None = None,
) -> ResultRow:
    submitter = workload.system.submitter
    dropped = {**dropped} | {
        run: f"not a run: left by mlpstorage {run.other_command('run')}"
        for run in workload.runs_of("run", OtherCommand)
    }
    return ResultRow(
        path=workload.focus[1].path if workload.focus else workload.path,
        workload=workload.category,
        model=printable(workload.model),
        edition=workload.edition,
        division=known(lambda: workload.division),
        submitter=submitter and printable(submitter.folder.name),
        system=printable(workload.system.folder.name),
        metrics=_cells(metrics),
        system_columns=_cells(_system_columns(workload.description, workload.edition)),
        runs_used=[printable(run.folder.name) for run in used],
        runs_dropped={
            printable(run.folder.name): printable(reason) for run, reason in dropped.items()
        },
        shortfall=shortfall,
        run_metrics={printable(r.folder.name): _cells(f) for r, f in (run_metrics or {}).items()},
    )


def _too_few(found: int, needed: int, what: str) -> str | None:
    return f"{found} of {needed} {what}" if found < needed else None


def _differing(read: Callable[[AnyDir], int], runs: Sequence[AnyDir], what: str) -> str | None:
    sizes = set(each_known(read, runs)) - {None}
    return f"runs with different numbers of {what}" if len(sizes) > 1 else None


def _training_metrics(runs: Sequence[TrainingRun]) -> Metrics:
    def au(run: TrainingRun) -> float:
        summary = run.summary
        return fmean(summary.au_by_epoch) if summary.has("au_by_epoch") else summary.au_mean

    return {
        "accelerator": lambda: runs[0].accelerator,
        "accelerators": lambda: runs[0].summary.accelerators,
        "client_nodes": lambda: runs[0].summary.hosts,
        "read_GiB_per_second": lambda: _mean(lambda r: r.summary.mib_per_second * MIB / GIB, runs),
        "train_io_mean_MB_per_second": lambda: _mean(lambda r: r.summary.mib_per_second, runs),
        "train_throughput_mean_samples_per_second": lambda: _mean(
            lambda run: run.summary.samples_mean, runs
        ),
        "train_au_mean_percentage": lambda: _mean(au, runs),
    }


def _training_rows(workload: TrainingDir) -> Iterator[ResultRow]:
    for series in workload.series:
        used, earlier = series[-TIMED_RUNS:], series[:-TIMED_RUNS]
        dropped: dict[Run, str] = dict.fromkeys(earlier[:-1], "before the last six")
        dropped |= dict.fromkeys(earlier[-1:], "warm-up")
        each: dict[Run, Metrics] = {run: _training_metrics([run]) for run in series}
        shortfall = (
            _too_few(len(used), TIMED_RUNS, "runs")
            or _differing(lambda run: run.summary.hosts, used, "hosts")
            or (None if earlier else "no warm-up run")
        )
        yield _row(workload, _training_metrics(used), used, dropped, shortfall, each)


def _operation_metrics(runs: Sequence[CheckpointRun], operation: Operation) -> Metrics:
    runs = [run for run in runs if operation in run.operations]

    def slowest(field: str) -> float | None:
        speeds = [speed for run in runs for speed in run.slowest_speeds(operation)]
        return fmean(getattr(speed, field) for speed in speeds) if speeds else None

    return {
        f"{operation}_checkpoint_io_mean_GB_per_second": lambda: _mean(
            lambda run: run.summary.speed(operation).gib_per_second, runs
        ),
        f"{operation}_checkpoint_duration_mean_seconds": lambda: _mean(
            lambda run: run.summary.speed(operation).seconds, runs
        ),
        f"{operation}_mean_of_min_throughput": partial(slowest, "gib_per_second"),
        f"{operation}_mean_of_max_duration": partial(slowest, "seconds"),
    }


def _checkpoint_metrics(runs: Sequence[CheckpointRun]) -> Metrics:
    first = runs[0]
    metrics: dict[str, Callable[[], Cell]] = {
        "model_label": lambda: _MODEL_LABELS.get(first.model_name),
        "checkpoint_mode": lambda: "Subset" if first.is_subset else "Full",
        "accelerators": lambda: first.ranks,
        "client_nodes": lambda: first.hosts,
        "dp_instances": lambda: _published_replicas(first),
        "checkpoint_size_GB": lambda: first.checkpoint_gib,
    }
    for operation in OPERATIONS:
        metrics |= _operation_metrics(runs, operation)
    return metrics


def _published_replicas(run: CheckpointRun) -> int:
    """The "DP Instances" of MLCommons' table: a constant per model, and 1 for 8b."""
    model = official_model(run.model_name)
    return 1 if model.replica_ranks == 1 else model.data_parallel


def _missing_checkpoints(runs: Sequence[CheckpointRun]) -> str | None:
    counts = [run.counts for run in runs]
    writes = _too_few(sum(count.writes for count in counts), CHECKPOINTS, "writes")
    reads = _too_few(sum(count.reads for count in counts), CHECKPOINTS, "reads")
    return ", ".join(filter(None, (writes, reads))) or None


def _checkpoint_rows(workload: CheckpointDir) -> Iterator[ResultRow]:
    if runs := workload.runs:
        used = [run for run in runs if run.operations]
        dropped: dict[Run, str] = {run: "no figures" for run in runs if not run.operations}
        each: dict[Run, Metrics] = {run: _checkpoint_metrics([run]) for run in runs}
        shortfall = (
            _differing(lambda run: run.ranks, runs, "processes")
            or known(partial(_missing_checkpoints, runs))
            or _differing(lambda run: run.hosts, runs, "hosts")
        )
        yield _row(workload, _checkpoint_metrics(runs), used, dropped, shortfall, each)


def _kv_option_metrics(number: str, option: Callable[[], KvOptionRun]) -> Metrics:
    def read_p95_ms() -> float:
        if option().summary.has("read_p95_ms"):
            return option().summary.read_p95_ms
        return max(rank.read_p95_ms for rank in option().every_result())

    return {
        f"option_{number}_tokens_per_second": lambda: option().summary.tokens_per_second,
        f"option_{number}_read_GiB_per_second": lambda: option().summary.read_rate,
        f"option_{number}_write_GiB_per_second": lambda: option().summary.write_rate,
        f"option_{number}_read_p95_ms": read_p95_ms,
    }


def _kv_rows(workload: KvCacheDir) -> Iterator[ResultRow]:
    if not workload.runs:
        return
    chosen = ([run for run in workload.runs if run.is_complete] or workload.runs)[-1]

    def option(number: str) -> KvOptionRun:
        if number not in chosen.options:
            raise MissingInput("The summary lacks an option.")
        return chosen.options[number]

    metrics: dict[str, Callable[[], Cell]] = {
        "clients": lambda: chosen.summary.ranks,
        "client_nodes": lambda: chosen.summary.hosts,
        "partial_failure": lambda: not chosen.is_complete,
    }
    for number in KV_OPTIONS:
        metrics |= _kv_option_metrics(number, partial(option, number))
    dropped: dict[Run, str] = {
        run: "not the latest" if run.is_complete else "incomplete"
        for run in workload.runs
        if run is not chosen
    }
    yield _row(
        workload,
        metrics,
        [chosen],
        dropped,
        None if chosen.is_complete else "some ranks or trials failed",
    )


def _vector_metrics(run: VectorRun) -> Metrics:
    summary = run.summary
    return {
        "vectors": lambda: summary.vectors,
        "dimension": lambda: summary.dimension,
        "throughput_qps": lambda: summary.queries_per_second,
        "p99_latency_ms": lambda: summary.p99_latency_ms,
        "recall": lambda: run.recall,
        "recall_percent": lambda: run.recall * 100,
        "read_GiB_per_second": lambda: summary.read_bytes_per_second / GIB,
        "iops": lambda: summary.read_iops + summary.write_iops,
    }


def _vector_rows(workload: VectorDir) -> Iterator[ResultRow]:
    if runs := workload.runs:
        dropped: dict[Run, str] = dict.fromkeys(runs[1:], "only the first is published")
        each: dict[Run, Metrics] = {run: _vector_metrics(run) for run in runs}
        shortfall = _too_few(len(runs), VECTOR_RUNS, "runs")
        yield _row(workload, each[runs[0]], runs[:1], dropped, shortfall, each)


def rows_of(workload: WorkloadDir) -> list[ResultRow]:
    match workload:
        case TrainingDir():
            return list(_training_rows(workload))
        case CheckpointDir():
            return list(_checkpoint_rows(workload))
        case KvCacheDir():
            return list(_kv_rows(workload))
        case VectorDir():
            return list(_vector_rows(workload))
    return []
