"""A restore on another layout, beside one on the layout that saved."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from rich.console import Group, RenderableType
from rich.table import Table

from storagebench.harness.plan import PlanDocument
from storagebench.harness.result import Result
from storagebench.units import format_bytes, format_rate, format_seconds
from storagebench.workloads.checkpoint.reshard.figures import (
    SECTION,
    ReshardingMeasured,
    ReshardingPlanned,
    RestoreFigures,
    RestoreMeasured,
)
from storagebench_tui.report.common import figures_table, heading, plain

Figures = TypeVar("Figures", bound=RestoreFigures)

_PLANNED_ROWS: dict[str, Callable[[RestoreFigures], str]] = {
    "Ranks": lambda f: f"{f.ranks:,}",
    "Needed": lambda f: format_bytes(f.needed_bytes),
    "Fetched": lambda f: (
        f"{format_bytes(f.fetched_bytes)} ({f.fetched_bytes / f.needed_bytes:.2f}x)"
    ),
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


def _table(rows: dict[str, Callable[[Figures], str]], restores: Sequence[Figures | None]) -> Table:
    columns = [restore for restore in restores if restore]
    table = figures_table("One restore on", *(restore.layout for restore in columns))
    for label, cell in rows.items():
        table.add_row(plain(label), *map(cell, columns))
    return table


def plan_sections(plan: PlanDocument) -> Iterator[RenderableType]:
    if section := (plan.model_extra or {}).get(SECTION):
        planned = ReshardingPlanned.model_validate(section)
        if planned.restore:
            yield _table(_PLANNED_ROWS, [planned.restore, planned.same_layout])


def sections(result: Result) -> Iterator[RenderableType]:
    if not (section := result.details.get(SECTION)):
        return
    measured = ReshardingMeasured.model_validate(section)
    if not measured.restore:
        return
    parts: list[RenderableType] = [_table(_MEASURED_ROWS, [measured.restore, measured.same_layout])]
    if measured.slowdown and measured.io_slowdown:
        parts.append(
            heading(
                f"Slowdown against the same layout: {measured.slowdown:.2f}x "
                f"({measured.io_slowdown:.2f}x in I/O alone)."
            )
        )
    gap = format_bytes(measured.merge_gap_bytes)
    parts.append(
        plain(f"Saved on {measured.save_layout}; gaps up to {gap} are read through.", "dim")
    )
    yield Group(*parts)
