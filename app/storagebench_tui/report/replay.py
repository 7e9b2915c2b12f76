"""What is particular to a replay: the slice, and how far it fell behind its schedule."""

import shlex
from collections.abc import Iterator

from rich.console import Group, RenderableType

from storagebench.harness.result import Result
from storagebench.units import count_of, format_bytes, format_seconds
from storagebench.workloads.replay.details import ReplayDetails
from storagebench.workloads.replay.fio_export import FioExport
from storagebench_tui.report.common import figures_table, pairs_table, plain
from storagebench_tui.report.kvcache import drives_table, sizes_table


def sections(result: Result) -> Iterator[RenderableType]:
    if not result.details:
        return
    details = ReplayDetails.model_validate(result.details)
    yield pairs_table(_slice(result, details))
    if details.lag_seconds and result.requests:
        table = figures_table("After it was due", "Count", "p50", "p95", "p99", "Worst")
        for label, latency in (
            ("started (lag)", details.lag_seconds),
            ("done", result.requests.latency_seconds),
        ):
            times = (latency.p50, latency.p95, latency.p99, latency.max)
            table.add_row(label, f"{latency.count:,}", *map(format_seconds, times))
        yield table
    if any(side.by_size for side in details.storage.values()):
        yield sizes_table(details.storage)
    if len(details.drives) > 1:
        yield drives_table(details.drives, sum(phase.seconds for phase in result.phases))


def _slice(result: Result, details: ReplayDetails) -> Iterator[tuple[str, object]]:
    figures = result.plan.model_extra or {}
    recorded, first = (format_seconds(figures[f"{n}_seconds"]) for n in ("recorded", "first_row"))
    yield "Slice", f"{recorded} of the trace, from {first} on"
    if details.scheduled_seconds is None:
        yield "Pace", "flat out, so the bandwidth is the target's, and there is no lag"
    else:
        words = {True: "kept up", False: "fell behind", None: "no verdict"}[details.kept_up]
        yield "Pace", f"scheduled over {format_seconds(details.scheduled_seconds)}: {words}"
        if details.kept_up:
            yield "", "the bandwidth is the trace's; --trace-speedup 0 gives the target's"
    if made := figures["objects_made_beforehand"]:
        size = format_bytes(figures["bytes_made_beforehand"])
        yield "Beforehand", f"{count_of(made, 'object')} of {size} in all, untimed"


def export_report(export: FioExport) -> Group:
    scheduled = export.scheduled_seconds
    rows = [
        ("Job", f"{export.job}, with {count_of(len(export.iologs), 'iolog')} beside it"),
        ("Writes", format_bytes(export.write_bytes)),
        ("Reads", format_bytes(export.read_bytes)),
        ("Beforehand", format_bytes(export.bytes_made_beforehand)),
        ("Pace", "flat out" if scheduled is None else f"over {format_seconds(scheduled)}"),
        ("Space", f"{format_bytes(export.space_needed_bytes)} in {export.cache_dir}"),
    ]
    return Group(pairs_table(rows), plain(f"Run it with: fio {shlex.quote(export.job)}"))
