"""The charts of a run: bandwidth and latency over time, and how latency is distributed."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import accumulate

from storagebench.harness.result import Result, Tier
from storagebench.runs.record.rates import stretches, untimed_spans
from storagebench.runs.record.state import RunState
from storagebench.runs.record.timeline import MAX_POINTS, Point
from storagebench.units import format_clock, format_rate, format_seconds, format_share
from storagebench.view import Curve
from storagebench_tui.report.text import DIRECTION_COLOURS

# A young run's chart grows into this span rather than stretching its first samples.
SHORTEST_SPAN_SECONDS = 10
_BINS_PER_DECADE = 8


def _span(state: RunState) -> tuple[float, float]:
    return 0, max(state.sample.reach_t, 0.1 if state.ended else SHORTEST_SPAN_SECONDS)


def _round_seconds(seconds: float) -> str:
    number, _, unit = format_seconds(seconds).partition(" ")
    return f"{float(number):g} {unit}" if unit else number


def _thinned(points: Sequence[Point], most: int) -> list[Point]:
    """Neighbours joined, for a chart too narrow to show each."""
    group = math.ceil(len(points) / max(most, 1)) or 1
    return [reduce(Point.joined, points[at : at + group]) for at in range(0, len(points), group)]


def bandwidth_curve(state: RunState, tier: str = "storage") -> Curve:
    """Traffic outside the timed steps, such as a warm-up's, is a series of its own."""
    parts = list(stretches(state, tier))
    series = {
        way: [(part.end, part.rates[way] if part.is_timed else None) for part in parts]
        for way in DIRECTION_COLOURS
    }
    if any(not part.is_timed and any(part.rates.values()) for part in parts):
        series["untimed"] = [(p.end, 0 if p.is_timed else sum(p.rates.values())) for p in parts]
    return Curve(
        "Storage bandwidth over time",
        series,
        format_clock,
        format_rate,
        kind="area",
        x_range=_span(state),
        untimed=untimed_spans(state),
        when_empty="No bytes have moved.",
    )


def latency_curve(state: RunState, tier: str = "storage", most_points: int = MAX_POINTS) -> Curve:
    """Each interval's median and its slowest: few half-seconds hold enough samples for a p99."""
    points = _thinned(state.timeline.points, most_points)
    is_by_request = state.started.plan.latency_of == "request" and tier == "storage"
    names = {way: f"{tier}.{way}" + ".request" * is_by_request for way in DIRECTION_COLOURS}
    slowest = [
        (p.t, max((p.max_seconds.get(name, 0) for name in names.values()), default=0) or None)
        for p in points
    ]
    medians = {
        f"{way} p50": [(p.t, p.p50_seconds.get(name)) for p in points]
        for way, name in names.items()
    }
    return Curve(
        "Storage latency over time",
        {"slowest": slowest, **medians},
        format_clock,
        _round_seconds,
        log_y=True,
        x_range=_span(state),
        untimed=untimed_spans(state),
        when_empty="Nothing has been timed.",
    )


def histogram_curve(tier: Tier) -> Curve:
    """How many calls took how long, on a logarithmic axis of whole decades."""
    sides = {"write": tier.write.latency_seconds, "read": tier.read.latency_seconds}
    counts = {way: Counter[int]() for way in sides}
    for way, latency in sides.items():
        for bound, count in latency.buckets:
            counts[way][math.ceil(math.log10(max(bound, 1e-9)) * _BINS_PER_DECADE)] += count
    used = [number for of_side in counts.values() for number in of_side] or [0]
    low, high = (min(used) - 1) // _BINS_PER_DECADE, math.ceil(max(used) / _BINS_PER_DECADE)
    bins = range(low * _BINS_PER_DECADE + 1, high * _BINS_PER_DECADE + 1)
    series = {
        way: [(10 ** (n / _BINS_PER_DECADE), of_side[n]) for n in bins]
        for way, of_side in counts.items()
    }
    return Curve(
        "Latency distribution",
        series,
        _round_seconds,
        "{:,.0f}".format,
        kind="area",
        log_x=True,
        x_range=(10.0**low, 10.0**high),
        when_empty="Nothing has been timed.",
    )


def cumulative_curves(result: Result) -> Iterator[Curve]:
    """The share of storage operations done within each time; nothing if none was timed."""
    storage = result.tiers.get("storage")
    sides = {"write": storage.write, "read": storage.read} if storage else {}
    series = {}
    for direction, side in sides.items():
        buckets = [bucket for bucket in side.latency_seconds.buckets if min(bucket) > 0]
        totals = list(accumulate(count for _, count in buckets))
        if shares := [(b[0], total / totals[-1]) for b, total in zip(buckets, totals, strict=True)]:
            series[direction] = shares
    if series:
        title = "Storage latency: the share done within each time"
        yield Curve(title, series, format_seconds, format_share, log_x=True)
