"""Finding a lasting drop in speed within a phase, such as a drive's write cache filling."""

import statistics
from itertools import accumulate
from typing import NamedTuple

from storagebench.harness.result import Phase, Slowdown
from storagebench.measure.meters import Totals
from storagebench.runs.record.call_times import busy_seconds
from storagebench.runs.record.state import RunState

# The rate after a drop is at most this share of the rate before it.
DROP_RATIO = 0.7
_FEWEST_INTERVALS = 3
_FULLY_BUSY_SHARE = 0.9


class Interval(NamedTuple):
    # How far the phase had got when the interval began.
    from_seconds: float
    from_bytes: int
    bytes_per_second: float


def find_slowdown(state: RunState, phase: Phase) -> Slowdown | None:
    return find_drop(_busy_intervals(state, phase)) or find_drop(_steps(phase))


def find_drop(intervals: list[Interval]) -> Slowdown | None:
    """Split the intervals where two levels fit best, and see if the second is clearly lower."""
    rates, count = [one.bytes_per_second for one in intervals], len(intervals)
    if count < 2 * _FEWEST_INTERVALS:
        return None
    # A running median keeps one wild interval from deciding the split.
    smooth = (statistics.median_low(rates[max(at - 1, 0) : at + 2]) for at in range(count))
    sums = [0.0, *accumulate(smooth)]
    split = max(
        range(1, count),
        key=lambda at: sums[at] ** 2 / at + (sums[-1] - sums[at]) ** 2 / (count - at),
    )
    if min(split, count - split) < _FEWEST_INTERVALS:
        return None
    before_low, before, _ = statistics.quantiles(rates[:split])
    _, after, after_high = statistics.quantiles(rates[split:])
    # No bytes at all is a last flush or a stall. Overlapping quartiles are noise.
    if not 0 < after <= DROP_RATIO * before or after_high >= DROP_RATIO * before_low:
        return None
    return Slowdown(
        at_seconds=intervals[split].from_seconds,
        at_bytes=intervals[split].from_bytes,
        before_bytes_per_second=statistics.fmean(rates[:split]),
        after_bytes_per_second=statistics.fmean(rates[split:]),
    )


def _busy_intervals(state: RunState, phase: Phase) -> list[Interval]:
    """The intervals in which all ranks had work, so that a pause or a finished rank is no drop."""
    intervals, seconds, moved_bytes = [], 0.0, 0
    plan = state.started.plan
    points = [point for point in state.timeline.points if point.stage == phase.name]
    for at, point in enumerate(points):
        own_bytes = Totals(point.counters).storage_bytes
        is_busy = busy_seconds(plan, point.counters) >= _FULLY_BUSY_SHARE * point.seconds > 0
        # The first and last point may hold bytes of the stages beside the phase.
        if is_busy and 0 < at < len(points) - 1:
            intervals.append(Interval(seconds, moved_bytes, own_bytes / point.seconds))
        seconds, moved_bytes = seconds + point.seconds, moved_bytes + own_bytes
    return intervals


def _steps(phase: Phase) -> list[Interval]:
    intervals, seconds, moved_bytes = [], 0.0, 0
    for step in phase.steps:
        if step.complete and step.seconds:
            intervals.append(Interval(seconds, moved_bytes, step.bytes / step.seconds))
        seconds, moved_bytes = seconds + step.seconds, moved_bytes + step.bytes
    return intervals
