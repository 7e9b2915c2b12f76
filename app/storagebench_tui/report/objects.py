"""What is particular to an objects run: objects a second, and the time to the first byte."""

from collections.abc import Iterator
from typing import Any

from rich.console import Group, RenderableType

from storagebench.harness.result import Latency, Result
from storagebench.units import format_seconds
from storagebench_tui.report.common import figures_table, plain

_FIRST_BYTE_NOTES = {
    "response": "First byte: from sending a GET until its answer begins.",
    "first read": "First byte: at most this; the store hands a read over only when it is whole.",
}


def _times(latency_seconds: object) -> Iterator[str]:
    latency = Latency.model_validate(latency_seconds)
    return map(format_seconds, (latency.p50, latency.p95, latency.p99, latency.max))


def sections(result: Result) -> Iterator[RenderableType]:
    details: dict[str, Any] = result.details
    table = figures_table("Objects", "Count", "Objects/s", "p50", "p95", "p99", "Slowest")
    for label, phase in (("put", "write"), ("get", "read")):
        if figures := details.get(phase):
            rate = figures["objects_per_second"]
            table.add_row(
                label,
                f"{figures['objects']:,}",
                "-" if rate is None else f"{rate:,.{0 if rate >= 100 else 2}f}",
                *_times(figures["latency_seconds"]),
            )
    if "read" in details:
        table.add_row("first byte", "", "", *_times(details["first_byte_seconds"]))
        yield Group(table, plain(_FIRST_BYTE_NOTES[details["first_byte_of"]], "dim"))
    elif table.row_count:
        yield table
