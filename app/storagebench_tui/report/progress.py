"""Where a run has got to, in one line."""

from rich.progress_bar import ProgressBar
from rich.table import Table

from storagebench.measure.meters import DIRECTIONS
from storagebench.runs.record.state import RunState
from storagebench.units import format_clock, format_rate
from storagebench_tui.report.text import plain


def stage_label(state: RunState) -> str:
    """`write 2/10`, or the name of what is being done untimed."""
    stage, step = state.sample.stage, state.sample.step
    steps = next((phase.steps for phase in state.started.plan.phases if phase.name == stage), 1)
    return f"{stage} {step + 1}/{steps}" if step is not None and steps > 1 else stage


def _activity(state: RunState) -> str:
    """In a timed step, its phase's rate so far, as the result will count it; else no rate."""
    phase = state.sample.stage
    open_seconds = state.open_step_seconds(phase)
    if open_seconds is None or phase not in state.totals or not state.started.plan.targets:
        return stage_label(state)
    seconds = open_seconds + sum(ended.step.seconds for ended in state.phase_steps(phase))
    rates = [
        f"{direction} " * (direction != phase) + format_rate(moved_bytes / seconds)
        for direction in DIRECTIONS
        if seconds and (moved_bytes := state.totals[phase][f"storage.{direction}.bytes"])
    ]
    return "  ".join([stage_label(state), *rates]) + (" so far" if rates else "")


def progress_line(state: RunState) -> str:
    return f"{format_clock(state.t)} {state.progress:4.0%}  {_activity(state)}"


def progress_bar(state: RunState) -> Table:
    row = Table.grid(padding=(0, 1))
    row.add_row(
        ProgressBar(total=1, completed=state.progress, width=20), plain(progress_line(state))
    )
    return row
