"""What is particular to checkpointing, in a result and in `datasize`."""

from collections.abc import Iterator

from rich.console import Group, RenderableType

from storagebench.harness.plan import PlanDocument
from storagebench.harness.result import Result
from storagebench.units import GIB, format_bytes, format_rate, format_seconds
from storagebench_tui.report import reshard
from storagebench_tui.report.common import figures_table, heading, pairs_table, plain
from storagebench_tui.report.findings import findings_lines


def sections(result: Result) -> Iterator[RenderableType]:
    table = figures_table(
        "Checkpoints", "Mean time", "Slowest", "First rank done", "MLPerf mean of rates"
    )
    for phase in result.phases:
        steps = [step for step in phase.steps if step.complete]
        if steps:
            table.add_row(
                plain(f"{len(steps)} x {phase.name}"),
                format_seconds(sum(step.seconds for step in steps) / len(steps)),
                format_seconds(max(step.seconds for step in steps)),
                format_seconds(sum(step.first_done_seconds or 0 for step in steps) / len(steps)),
                format_rate(phase.mlperf_mean_bytes_per_second),
            )
    if table.row_count:
        yield table
    yield from reshard.sections(result)
    if source := result.spec.get("from-run"):
        yield plain(f"Read the checkpoints that run {source} kept.")


def _exactly(size_bytes: int) -> str:
    return f"{format_bytes(size_bytes)} ({size_bytes:,} bytes)"


def datasize_report(plan: PlanDocument) -> Group:
    figures = plan.model_extra or {}
    checkpoint_bytes, model_bytes = figures["checkpoint_bytes"], figures["model_bytes"]
    rows = [
        ("One checkpoint", f"{_exactly(checkpoint_bytes)} in {figures['files']:,} files"),
        ("  weights", _exactly(model_bytes)),
        ("  optimizer", _exactly(checkpoint_bytes - model_bytes)),
        ("  busiest rank", _exactly(figures["largest_rank_bytes"])),
        ("checkpoint_size_GB", checkpoint_bytes / GIB),
        ("Space needed", _exactly(plan.space_needed_bytes)),
        ("Memory needed", f"{format_bytes(plan.memory_needed_bytes)} on a host"),
    ]
    return Group(
        heading(plan.title),
        pairs_table(rows),
        *reshard.plan_sections(plan),
        findings_lines(plan.findings),
    )
