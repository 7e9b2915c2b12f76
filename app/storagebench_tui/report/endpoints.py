"""An object store's endpoints, and what its library cost or hid."""

from collections.abc import Iterator

from rich.console import Group

from storagebench.harness.result import Result
from storagebench.units import format_bytes, format_rate, format_seconds
from storagebench_tui.report.parts import figures_table, plain


def endpoints_section(result: Result) -> Group:
    table = figures_table("Endpoint", "Write", "Read", "Requests", "Retries", "Errors")
    for row in result.endpoints:
        table.add_row(
            plain(row.endpoint),
            format_rate(row.write.bytes_per_second),
            format_rate(row.read.bytes_per_second),
            *("-" if n is None else f"{n:,}" for n in (row.requests, row.retries, row.errors)),
        )
    return Group(table, plain(" ".join(_notes(result)), "dim"))


def _notes(result: Result) -> Iterator[str]:
    if store := result.store:
        signed = "signed" if store.get("payload_signed") else "unsigned"
        parts = f"{signed} parts of up to {format_bytes(result.plan.io.chunk_bytes)}"
        yield f"{store.get('library')} {store.get('library_version')}, {parts}."
    if any(row.requests is None for row in result.endpoints):
        yield "It hides its requests and retries, so a write's latency is its whole object's."
    if retries := result.untimed_retries:
        counts = ", ".join(f"{count:,} in {stage}" for stage, count in retries.items())
        yield f"Retries outside the timed steps: {counts}."
    if copy_seconds := sum(phase.copy_seconds for phase in result.phases):
        yield f"The copy that it forces took {format_seconds(copy_seconds)}."
