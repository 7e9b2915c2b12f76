"""What is particular to checkpointing, in a result and in `datasize`."""

from collections.abc import Callable, Iterator, Sequence
from statistics import fmean
from typing import TypeVar

from storagebench.harness.plan import PlanDocument
from storagebench.harness.result import Record, Result
from storagebench.units import GIB, format_bytes, format_rate, format_seconds
from storagebench.view import (
    Block,
    Findings,
    LivePanes,
    Metric,
    Note,
    Pairs,
    Reading,
    Section,
    Table,
    folded,
)
from storagebench.workloads.checkpoint.reshard.figures import (
    SECTION,
    ReshardingMeasured,
    ReshardingPlanned,
    RestoreFigures,
    RestoreMeasured,
)

Figures = TypeVar("Figures", bound=RestoreFigures)

_PLANNED_ROWS: dict[str, Callable[[RestoreFigures], str]] = {
    "Ranks": lambda f: f"{f.ranks:,}",
    "Needed": lambda f: format_bytes(f.needed_bytes),
    "Fetched": lambda f: (
        f"{format_bytes(f.fetched_bytes)} ({f.fetched_bytes / f.needed_bytes:.2f}x)"
    ),
    "  in whole chunks": lambda f: format_bytes(f.whole_chunk_bytes),
    "Ranges": lambda f: f"{f.ranges:,}",
    "Requests": lambda f: f"{f.requests:,}",
    "  smallest": lambda f: format_bytes(f.request_bytes.min),
    "  median": lambda f: format_bytes(f.request_bytes.p50),
    "  largest": lambda f: format_bytes(f.request_bytes.max),
}
_MEASURED_ROWS: dict[str, Callable[[RestoreMeasured], str]] = {
    **_PLANNED_ROWS,
    "  p50 latency": lambda f: format_seconds(f.request_p50_seconds),
    "  p99 latency": lambda f: format_seconds(f.request_p99_seconds),
    "Reading the index": lambda f: format_seconds(f.index_seconds),
    "Planning": lambda f: format_seconds(f.planning_seconds),
    "I/O": lambda f: format_seconds(f.io_seconds),
    "Needed bytes, overall": lambda f: format_rate(f.needed_bytes_per_second),
}


class CheckpointDetails(Record):
    reshard: ReshardingMeasured | None = None
    # These three only with PyTorch.
    stall_seconds: float | None = None
    durable_seconds: float | None = None
    format_bytes: dict[str, int] | None = None


def _async_stall_seconds(result: Result, details: CheckpointDetails) -> float | None:
    return details.stall_seconds if result.spec.get("async-save") else None


def metrics(result: Result, details: CheckpointDetails) -> Iterator[Reading]:
    if details.reshard and (restore := details.reshard.restore):
        yield Metric("restore_seconds", "restore time", "seconds", headline=True), restore.seconds
        yield Metric("reshard_slowdown", "reshard slowdown", "slowdown"), details.reshard.slowdown
    if stall_seconds := _async_stall_seconds(result, details):
        yield Metric("stall_seconds", "save stall", "seconds", headline=True), stall_seconds


def answer(result: Result, details: CheckpointDetails) -> str | None:
    times = {
        phase.name: f"{format_seconds(phase.seconds / len(phase.steps))} "
        f"({format_rate(phase.bytes_per_second)})"
        for phase in result.phases
    }
    clauses = []
    if "write" in times:
        clauses.append(f"saved in {times['write']}")
        if stall_seconds := _async_stall_seconds(result, details):
            clauses[0] += f", stalling training for {format_seconds(stall_seconds)},"
    if details.reshard and (restore := details.reshard.restore):
        words = f"restored on {restore.layout} in {format_seconds(restore.seconds)}"
        if slowdown := details.reshard.slowdown:
            words += f", {slowdown:.2f}x the time on the same layout"
        clauses.append(words)
    elif "read" in times:
        clauses.append(f"restored in {times['read']}")
    if not clauses:
        return None
    size_bytes = (result.plan.model_extra or {}).get("checkpoint_bytes")
    size = f" of {format_bytes(size_bytes)}" if size_bytes else ""
    return f"A checkpoint{size} is {' and '.join(clauses).rstrip(',')}."


def report(result: Result, details: CheckpointDetails) -> Iterator[Block]:
    rows, more_rows = [], []
    for phase in result.phases:
        if steps := [step for step in phase.steps if step.complete]:
            name, seconds = f"{len(steps)} x {phase.name}", [step.seconds for step in steps]
            rate = sum(step.bytes for step in steps) / sum(seconds) if any(seconds) else None
            times = map(format_seconds, (fmean(seconds), max(seconds)))
            rows.append((name, *times, format_rate(rate)))
            first_done = format_seconds(fmean(step.first_done_seconds or 0 for step in steps))
            more_rows.append((name, first_done, format_rate(phase.mlperf_mean_bytes_per_second)))
    figures: list[Block] = []
    if rows:
        figures.append(Table(("Checkpoints", "Mean time", "Slowest", "Bandwidth"), rows))
    if stall_seconds := _async_stall_seconds(result, details):
        stall, durable = map(format_seconds, (stall_seconds, details.durable_seconds))
        figures.append(Note(f"A save stalls training for {stall}, and is durable after {durable}."))
    if (measured := details.reshard) and measured.slowdown and measured.io_slowdown:
        factors = f"{measured.slowdown:.2f}x ({measured.io_slowdown:.2f}x in I/O alone)"
        figures.append(Note(f"Slowdown against the same layout: {factors}."))
    if source := result.spec.get("from-run"):
        figures.append(Note(f"Read the checkpoints that run {source} kept."))
    if figures:
        yield Section(figures)
    if measured and measured.restore:
        by_torch = result.spec.get("framework") == "pytorch"
        yield folded("Resharding", *_resharding(measured, by_torch=by_torch))
    if rows:
        columns = ("Checkpoints", "First rank done", "MLPerf mean of rates")
        yield folded("As MLPerf counts", Table(columns, more_rows))


def live(result: Result, details: CheckpointDetails | None) -> LivePanes:
    return LivePanes("Checkpoints")


def _resharding(measured: ReshardingMeasured, *, by_torch: bool) -> Iterator[Block]:
    yield _restores_table(_MEASURED_ROWS, [measured.restore, measured.same_layout])
    gap = format_bytes(measured.merge_gap_bytes)
    reading = "PyTorch reads whole chunks" if by_torch else f"gaps up to {gap} are read through"
    yield Note(f"Saved on {measured.save_layout}; {reading}.", "dim")


def _restores_table(
    rows: dict[str, Callable[[Figures], str]], restores: Sequence[Figures | None]
) -> Table:
    shown = [restore for restore in restores if restore]
    columns = ("One restore on", *(restore.layout for restore in shown))
    return Table(columns, [(label, *map(cell, shown)) for label, cell in rows.items()])


def _exactly(size_bytes: int) -> str:
    return f"{format_bytes(size_bytes)} ({size_bytes:,} bytes)"


def datasize_report(plan: PlanDocument) -> Section:
    figures = plan.model_extra or {}
    checkpoint_bytes, model_bytes = figures["checkpoint_bytes"], figures["model_bytes"]
    rows = [
        ("Parameters", f"{figures['parameters']:,}"),
        ("One checkpoint", f"{_exactly(checkpoint_bytes)} in {figures['files']:,} files"),
        ("  weights", _exactly(model_bytes)),
        ("  optimizer", _exactly(checkpoint_bytes - model_bytes)),
        ("  busiest rank", _exactly(figures["largest_rank_bytes"])),
        ("checkpoint_size_GB", checkpoint_bytes / GIB),
        ("Space needed", _exactly(plan.space_needed_bytes)),
        ("Memory needed", f"{format_bytes(plan.memory_needed_bytes)} on a host"),
    ]
    blocks: list[Block] = [Note(plan.title, "heading"), Pairs(rows)]
    if (
        SECTION in figures
        and (planned := ReshardingPlanned.model_validate(figures[SECTION])).restore
    ):
        blocks.append(_restores_table(_PLANNED_ROWS, [planned.restore, planned.same_layout]))
    return Section([*blocks, Findings(plan.findings)])
