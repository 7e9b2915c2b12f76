"""The terminal's charts as inline SVG, for the HTML report."""

import math
from collections.abc import Callable, Iterator, Sequence
from html import escape
from itertools import groupby

from storagebench.formats.tables import printable
from storagebench.runs.stored.spread import Stats
from storagebench.units import format_bytes, format_clock, format_rate
from storagebench_tui.report.chart import Chart, Series

_WIDTH, _HEIGHT = 860, 230
_LEFT, _RIGHT, _TOP, _BOTTOM = 84, 28, 10, 26
_BAR_WIDTH = 320
_CLOCK_STEPS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 14400, 43200)
_MAX_TICKS = 7

Scale = Callable[[float], float]


def text(words: object) -> str:
    return escape(printable(str(words)))


def _even_ticks(high: float, *, binary: bool) -> list[float]:
    """From zero to the first round value at or above `high`."""
    unit = 1024.0 ** math.floor(math.log(max(high, 1), 1024)) if binary else 1
    decade = 10.0 ** math.floor(math.log10(high / unit / 4))
    step = unit * next(decade * m for m in (1, 2, 5, 10) if high / unit / (decade * m) <= 5)
    return [step * number for number in range(math.ceil(high / step - 1e-9) + 1)]


def _decades(values: Sequence[float]) -> list[float]:
    low = math.floor(math.log10(min(value for value in values if value > 0)))
    return [
        10.0**power for power in range(low, max(math.ceil(math.log10(max(values))), low + 1) + 1)
    ]


def _clock_ticks(high: float) -> list[float]:
    step = next((s for s in _CLOCK_STEPS if high / s <= _MAX_TICKS), high / _MAX_TICKS)
    return [step * number for number in range(int(high / step) + 1)]


def _scale(low: float, high: float, start: float, end: float, *, log: bool) -> Scale:
    def place(value: float) -> float:
        if log:
            share = math.log(max(value, low) / low) / math.log(high / low)
        else:
            share = (value - low) / ((high - low) or 1)
        return round(start + share * (end - start), 1)

    return place


def chart_svg(chart: Chart) -> str:
    """Areas are overlaid, so that each reads off the axis."""
    points = [(x, y) for series in chart.series for x, y in series.points if y is not None]
    if not any(y > 0 for _, y in points):
        return f'<p class="dim">{text(chart.when_empty)}</p>'
    xs, ys = [x for x, _ in points], [y for _, y in points]
    binary = chart.format_y is format_rate
    y_ticks = _decades(ys) if chart.log_y else _even_ticks(max(ys), binary=binary)
    x_high = chart.x_range[1] if chart.x_range else max(xs)
    if chart.log_x:
        x_ticks = _decades([*xs, *chart.marks])
    elif chart.format_x is format_clock:
        x_ticks = _clock_ticks(x_high)
    else:
        x_ticks = _even_ticks(x_high or 1, binary=chart.format_x in (format_bytes, format_rate))
    at_x = _scale(x_ticks[0], max(x_ticks[-1], x_high), _LEFT, _WIDTH - _RIGHT, log=chart.log_x)
    at_y = _scale(y_ticks[0], y_ticks[-1], _HEIGHT - _BOTTOM, _TOP, log=chart.log_y)
    marks = [
        f'<path class="grid" d="M{_LEFT} {at_y(tick)}H{_WIDTH - _RIGHT}"/>'
        f'<text x="{_LEFT - 8}" y="{at_y(tick) + 4}" text-anchor="end">'
        f"{text(chart.format_y(tick) if tick else 0)}</text>"
        for tick in y_ticks
    ]
    marks += [
        f'<path class="grid" d="M{at_x(tick)} {_HEIGHT - _BOTTOM}v5"/>'
        f'<text x="{at_x(tick)}" y="{_HEIGHT - 6}" text-anchor="middle">'
        f"{text(chart.format_x(tick))}</text>"
        for tick in x_ticks
    ]
    marks += [
        f'<path class="grid" d="M{at_x(x)} {_TOP}V{_HEIGHT - _BOTTOM}"/>'
        f'<text x="{at_x(x) - 4}" y="{_TOP + 14 * row}" text-anchor="end">{text(label)}</text>'
        for row, (x, label) in enumerate(chart.marks.items(), start=1)
    ]
    draw = _area if chart.kind == "area" else _lines
    for series in chart.series:
        marks += [f'<g class="{text(series.colour)}">', *draw(series, at_x, at_y), "</g>"]
    legend = " ".join(
        f'<span><b class="{text(series.colour)}">■</b> {text(series.label)}</span>'
        for series in chart.series
    )
    label = text(", ".join(series.label for series in chart.series))
    return (
        f'<figure><figcaption>{legend}</figcaption><svg viewBox="0 0 {_WIDTH} {_HEIGHT}" '
        f'role="img" aria-label="Chart of {label}">{"".join(marks)}</svg></figure>'
    )


def _area(series: Series, at_x: Scale, at_y: Scale) -> Iterator[str]:
    steps = "".join(f"V{at_y(y or 0)}H{at_x(x)}" for x, y in series.points)
    yield f'<path class="area" d="M{at_x(0)} {at_y(0)}{steps}V{at_y(0)}"/>'


def _lines(series: Series, at_x: Scale, at_y: Scale) -> Iterator[str]:
    for is_gap, stretch in groupby(series.points, key=lambda point: point[1] is None):
        if not is_gap:
            places = [(at_x(x), at_y(y or 0)) for x, y in stretch]
            yield f'<polyline class="line" points="{" ".join(f"{x},{y}" for x, y in places)}"/>'
            if len(places) <= 12:
                yield from (f'<circle cx="{x}" cy="{y}" r="2.5"/>' for x, y in places)


def bar_svg(spread: Stats | None, top: float, colour: str) -> str:
    """The median as a bar, and each run as a dot on a line over their range."""
    at = _scale(0, top, 0, _BAR_WIDTH - 4, log=False)
    marks = ""
    if spread:
        marks = f'<rect class="{colour}" y="1" width="{at(spread.median)}" height="16" rx="2"/>'
    if spread and len(spread.values) > 1:
        marks += f'<path class="range" d="M{at(spread.min)} 9H{at(spread.max)}"/>'
        marks += "".join(f'<circle cx="{at(v)}" cy="9" r="2.5"/>' for v in spread.values)
    return f'<svg class="bar" viewBox="0 0 {_BAR_WIDTH} 18" aria-hidden="true">{marks}</svg>'
