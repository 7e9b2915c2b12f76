"""Stored runs: a result's report with the charts from its event log, or a series' summary."""

from collections.abc import Sequence
from contextlib import suppress

from storagebench.errors import Refused
from storagebench.runs.record.folder import RunFolder
from storagebench.runs.record.state import RunState
from storagebench.runs.setup.request import batch_id
from storagebench.runs.setup.series import in_series
from storagebench.runs.stored.compare import compare
from storagebench.runs.stored.history import (
    Selection,
    StoredRun,
    wrap_corrupt_run,
    wrap_report_fault,
)
from storagebench.runs.stored.listing import is_complete
from storagebench.view import Block, Note, folded
from storagebench_tui.report.comparison import comparison_blocks
from storagebench_tui.report.result import result_blocks
from storagebench_tui.report.run_charts import bandwidth_curve, cumulative_curves, latency_curve


def is_series(selection: Selection) -> bool:
    """Whether it has a summary: repeats or a sweep, of which a run has completed."""
    return selection.is_batch and any(
        in_series(r.labels) and is_complete(r) for r in selection.results
    )


def batch_of(runs: Sequence[StoredRun]) -> Selection:
    """The runs that one command started, under their common name."""
    first_id = runs[0].result.id
    return Selection(batch_id(first_id) or first_id, tuple(runs))


def selection_blocks(selection: Selection, *, fold_charts: bool = False) -> list[Block]:
    """A repeat or a sweep as its summary; other runs one after another."""
    if is_series(selection):
        return comparison_blocks(compare([selection]))
    reports = (stored_run_blocks(run, fold_charts=fold_charts) for run in selection.runs)
    faults = (Note(fault, "bad") for fault in selection.faults)
    return [*faults, *(block for report in reports for block in report)]


def stored_run_blocks(run: StoredRun, *, fold_charts: bool = False) -> list[Block]:
    """The chart of bandwidth is a part of the summary, unless `fold_charts`."""
    result, path = run.result, run.folder.path if run.folder else None
    with wrap_report_fault(path or result.id):
        charts: list[Block] = []
        latencies = list(cumulative_curves(result))
        if run.folder and result.plan.targets and result.phases:
            if (state := _state(run.folder)) and state.timeline.points:
                bandwidth = bandwidth_curve(state)
                charts.append(folded("", bandwidth) if fold_charts else bandwidth)
                latencies.insert(0, latency_curve(state))
            else:
                name = run.folder.events_path.name
                charts.append(Note(f"No timeline: {name} is missing or damaged.", "dim"))
        charts += [folded("", curve) for curve in latencies]
        return result_blocks(result, path, charts)


def _state(folder: RunFolder) -> RunState | None:
    with suppress(Refused), wrap_corrupt_run(folder.events_path):
        return folder.reader().seek()
    return None
