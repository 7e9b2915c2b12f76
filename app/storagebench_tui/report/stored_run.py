"""A stored run in full: the verdict and the doubts, then figures, timeline, settings, machine."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate

from rich.console import Group, RenderableType

from storagebench.errors import Refused
from storagebench.harness.result import Result
from storagebench.runs.record.folder import RunFolder
from storagebench.runs.record.timeline import Point
from storagebench.runs.setup.series import describe_place, in_series
from storagebench.runs.stored.compare import compare, run_config
from storagebench.runs.stored.figures import figures_of
from storagebench.runs.stored.history import (
    Selection,
    StoredRun,
    wrap_corrupt_run,
    wrap_report_fault,
)
from storagebench.runs.stored.listing import is_complete
from storagebench.units import count_of, format_bytes, format_seconds, format_share
from storagebench.workloads import find_workload
from storagebench_tui.report.chart import Chart, Series
from storagebench_tui.report.common import heading, pairs_table, plain, spaced
from storagebench_tui.report.comparison import comparison_report
from storagebench_tui.report.findings import findings_table
from storagebench_tui.report.glyphs import DIRECTION_COLOURS
from storagebench_tui.report.result import causes, figure_sections, verdict
from storagebench_tui.report.run_charts import bandwidth_chart, latency_chart

_CHART_HEIGHT = 9
_MAX_HOSTS = 8
# The phases and the tiers come before the charts; what is the workload's own comes after.
_SHARED_SECTIONS = 2


def is_series(selection: Selection) -> bool:
    """Whether it has a summary: repeats or a sweep, of which a run has completed."""
    return selection.is_batch and any(
        in_series(r.labels) and is_complete(r) for r in selection.results
    )


def selection_report(selection: Selection) -> Group:
    """A repeat or a sweep as its summary; other runs one after another."""
    if is_series(selection):
        return comparison_report(compare([selection]))
    faults = [plain(fault, "red") for fault in selection.faults]
    return spaced([*faults, *map(stored_run_report, selection.runs)])


def stored_run_report(run: StoredRun) -> Group:
    result = run.result
    with wrap_report_fault(run.folder.path if run.folder else result.id):
        sections = list(figure_sections(result))
        return spaced(
            [
                Group(heading(f"{result.workload}: {result.plan.title}"), *opening(result)),
                findings_table(result.findings, result.expected_warnings, fold_passes=True),
                *sections[:_SHARED_SECTIONS],
                *_timeline(run),
                *_distribution(result),
                *sections[_SHARED_SECTIONS:],
                Group(heading("Settings"), pairs_table(_settings(result))),
                Group(heading("Run and machine"), pairs_table(_setting_of(run))),
                plain(result.notice, "dim"),
            ]
        )


def opening(result: Result) -> Iterator[RenderableType]:
    yield verdict(result)
    figures = figures_of(result).items() if is_complete(result) else ()
    words = [
        f"{figure.label} {figure.format(value)}" for figure, value in figures if figure.headline
    ]
    if sentence := ", ".join(words):
        yield plain(f"{sentence[0].upper()}{sentence[1:]}.")
    yield from causes(result)


def _points(folder: RunFolder) -> list[Point]:
    with suppress(Refused), wrap_corrupt_run(folder.events_path):
        if state := folder.reader().seek():
            return state.timeline.points
    return []


def _timeline(run: StoredRun) -> Iterator[RenderableType]:
    if not (run.folder and run.result.plan.targets and run.result.phases):
        return
    if not (points := _points(run.folder)):
        yield plain(f"No timeline: {run.folder.events_path.name} is missing or damaged.", "dim")
        return
    charts = {
        "Storage bandwidth over time": bandwidth_chart(points),
        "Storage latency over time": latency_chart(points, run.result.plan.latency_of),
    }
    for title, chart in charts.items():
        yield Group(heading(title), replace(chart, height=_CHART_HEIGHT, x_range=(0, points[-1].t)))


def _distribution(result: Result) -> Iterator[RenderableType]:
    storage = result.tiers.get("storage")
    sides = {"write": storage.write, "read": storage.read} if storage else {}
    series = []
    for direction, side in sides.items():
        buckets = [bucket for bucket in side.latency_seconds.buckets if min(bucket) > 0]
        totals = list(accumulate(count for _, count in buckets))
        shares = [(b[0], total / totals[-1]) for b, total in zip(buckets, totals, strict=True)]
        series += [Series(direction, shares, DIRECTION_COLOURS[direction])] if shares else []
    if series:
        chart = Chart(series, format_share, format_seconds, log_x=True, height=_CHART_HEIGHT)
        yield Group(heading("Storage latency: the share done within each time"), chart)


def _settings(result: Result) -> Iterator[tuple[str, object]]:
    """Those that are not at their default, and how I/O was shaped."""
    try:
        spec = find_workload(result.workload).spec_type.parse(result.spec)
        names = [*spec.to_values(changed_only=True)]
    except Refused:
        names = [*result.spec]
    facts = run_config(result)
    shape = ("io-threads", "chunk-size", "num-buffers")
    for name in dict.fromkeys([*names, *shape, *(n for n in facts if n.startswith("store "))]):
        if name in facts:
            yield name, facts[name]


def _setting_of(run: StoredRun) -> Iterator[tuple[str, object]]:
    result = run.result
    started = result.started_at[:19].replace("T", " ")
    yield "Started", f"{started}, took {format_seconds(result.elapsed_seconds)}"
    known = {
        "Series": describe_place(result.labels),
        "System": result.labels.get("system"),
        "Preset": result.preset,
        "Hardware": result.hardware,
    }
    yield from ((label, value) for label, value in known.items() if value)
    for target in result.plan.targets:
        traits = " on ".join(filter(None, (target.file_system, target.source)))
        yield "Target", target.location + (f" ({traits})" if traits else "")
    for place in result.kept_data:
        yield "Data kept", place
    for host in result.hosts[:_MAX_HOSTS]:
        size = f"{count_of(host.allowed_cpus, 'core')}, {format_bytes(host.memory_bytes)}"
        yield "Host", f"{host.name}: {size}, {host.system} {host.kernel}"
    if len(result.hosts) > _MAX_HOSTS:
        yield "", f"and {len(result.hosts) - _MAX_HOSTS:,} more"
    yield "Version", result.version
    yield "Run", result.id
    if run.folder:
        yield "Folder", run.folder.path
