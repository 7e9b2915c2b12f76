"""The charts of a run: bandwidth and latency over time, and how latency is distributed."""

import math
from collections.abc import Iterator, Sequence
from functools import reduce

from rich.text import Text

from storagebench.harness.plan import LatencyOf
from storagebench.harness.result import Latency, Tier
from storagebench.runs.record.timeline import Point
from storagebench.units import format_clock, format_rate, format_seconds
from storagebench_tui.report.chart import Chart, Series
from storagebench_tui.report.glyphs import DIRECTION_COLOURS, EIGHTHS, MUTED, TRACK, line

# A young run's chart grows into this span rather than stretching its first samples.
SHORTEST_SPAN_SECONDS = 10


def _span(points: Sequence[Point]) -> tuple[float, float]:
    start = points[0].t - points[0].seconds if points else 0
    return start, max(points[-1].t if points else 0, start + SHORTEST_SPAN_SECONDS)


def _round_seconds(seconds: float) -> str:
    number, _, unit = format_seconds(seconds).partition(" ")
    return f"{float(number):g} {unit}" if unit else number


def thinned(points: Sequence[Point], most: int) -> list[Point]:
    """Neighbours joined, for a chart too narrow to show each."""
    group = math.ceil(len(points) / max(most, 1)) or 1
    return [reduce(Point.joined, points[at : at + group]) for at in range(0, len(points), group)]


def bandwidth_chart(points: Sequence[Point], tier: str = "storage") -> Chart:
    series = [
        Series(way, [(point.t, point.rate(f"{tier}.{way}.bytes")) for point in points], colour)
        for way, colour in DIRECTION_COLOURS.items()
    ]
    return Chart(
        series,
        format_rate,
        format_clock,
        kind="area",
        x_range=_span(points),
        when_empty="No bytes have moved.",
    )


def latency_chart(points: Sequence[Point], latency_of: LatencyOf, tier: str = "storage") -> Chart:
    """Each interval's median and its slowest: few half-seconds hold enough samples for a p99."""
    suffix = ".request" if latency_of == "request" and tier == "storage" else ""
    names = {way: f"{tier}.{way}{suffix}" for way in DIRECTION_COLOURS}
    slowest = [
        (p.t, max((p.max_seconds.get(name, 0) for name in names.values()), default=0) or None)
        for p in points
    ]
    medians = [
        Series(f"{way} p50", [(p.t, p.p50_seconds.get(names[way])) for p in points], colour)
        for way, colour in DIRECTION_COLOURS.items()
    ]
    return Chart(
        [Series("slowest", slowest, "yellow"), *medians],
        _round_seconds,
        format_clock,
        log_y=True,
        x_range=_span(points),
        when_empty="Nothing has been timed.",
    )


def distribution_lines(tier: Tier, width: int, height: int) -> Iterator[Text]:
    """A histogram for each direction, on one logarithmic axis."""
    sides = {"write": tier.write.latency_seconds, "read": tier.read.latency_seconds}
    sides = {way: latency for way, latency in sides.items() if latency.buckets}
    if not sides:
        yield from Chart([], when_empty="Nothing has been timed.").lines(width, height)
        return
    bounds = [max(bound, 1e-9) for one in sides.values() for bound, _ in one.buckets]
    low = math.floor(math.log10(min(bounds)))
    decades = max(math.ceil(math.log10(max(bounds))) - low, 1)
    margin, rows = len("write "), max((height - 1) // len(sides), 1)
    columns = max(width - margin, 1)
    for way, latency in sides.items():
        counts = _binned(latency, low, decades, columns)
        # Any sample shows, however rare: the tail is what the reader looks for.
        heights = [math.ceil(count / max(counts) * (rows * 8 - 1)) for count in counts]
        colour = DIRECTION_COLOURS[way]
        for level in reversed(range(rows)):
            text = line(("" if level else way).ljust(margin))
            for eighths in heights:
                sign = EIGHTHS[min(max(eighths - level * 8, 0), 8)]
                text.append(*((sign, colour) if eighths or level else ("_", TRACK)))
            yield text
    axis = ""
    for decade in range(decades + 1):
        label = _round_seconds(10.0 ** (low + decade))
        start = min(max(decade * columns // decades - len(label) // 2, 0), columns - len(label))
        if not axis or start > len(axis) + 1:
            axis = axis.ljust(start) + label
    yield line(" " * margin, (axis, MUTED))


def _binned(latency: Latency, low: int, decades: int, columns: int) -> list[int]:
    counts = [0] * columns
    for bound, count in latency.buckets:
        column = int((math.log10(max(bound, 1e-9)) - low) / decades * columns)
        counts[min(column, columns - 1)] += count
    return counts
