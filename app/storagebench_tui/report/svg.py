"""The terminal's charts as inline SVG, for the HTML report."""

import math
from collections.abc import Callable, Iterator, Sequence
from html import escape
from itertools import groupby
from statistics import median

from storagebench.formats.tables import printable
from storagebench.units import format_bytes, format_clock, format_rate
from storagebench.view import Curve
from storagebench_tui.report.chart import Series, coloured_series

_WIDTH, _HEIGHT = 860, 230
_LEFT, _RIGHT, _TOP, _BOTTOM = 84, 36, 10, 26
_BAR_WIDTH = 320
_CLOCK_STEPS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 14400, 43200)
_MAX_TICKS = 7

Scale = Callable[[float], float]


def text(words: object) -> str:
    return escape(printable(str(words)))


def _even_ticks(high: float, *, binary: bool, low: float = 0) -> list[float]:
    """Round values, from the last at or below `low` to the first at or above `high`."""
    unit = 1024.0 ** math.floor(math.log(max(high, 1), 1024)) if binary else 1
    span = (high - low or high) / unit
    decade = 10.0 ** math.floor(math.log10(span / 4))
    step = unit * next(decade * m for m in (1, 2, 5, 10) if span / (decade * m) <= 5)
    first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
    return [step * number for number in range(first, last + 1)]


def _doublings(low: float, high: float) -> list[float]:
    """Powers of two within the range, which are round in binary units."""
    first, last = math.ceil(math.log2(low)), math.floor(math.log2(high))
    stride = max(1, math.ceil((last - first + 1) / _MAX_TICKS))
    return [2.0**power for power in range(first, last + 1, stride)]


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


def chart_svg(curve: Curve) -> str:
    """Areas are overlaid, so that each reads off the axis."""
    all_series = coloured_series(curve)
    points = [(x, y) for series in all_series for x, y in series.points if y is not None]
    if not any(y > 0 for _, y in points):
        return f'<p class="dim">{text(curve.when_empty)}</p>'
    xs, ys = [x for x, _ in points], [y for _, y in points]
    binary = curve.format_y is format_rate
    y_high = max([*ys, *curve.levels])
    y_ticks = _decades(ys) if curve.log_y else _even_ticks(y_high, binary=binary, low=curve.y_low)
    x_low, x_high = 0.0, curve.x_range[1] if curve.x_range else max([*xs, *curve.marks])
    x_is_binary = curve.format_x in (format_bytes, format_rate)
    if curve.log_x:
        x_low = min(x for x in (*xs, *curve.marks) if x > 0)
        is_wide = x_is_binary and x_high >= 4 * x_low
        x_ticks = _doublings(x_low, x_high) if is_wide else _decades([*xs, *curve.marks])
    elif curve.format_x is format_clock:
        x_ticks = _clock_ticks(x_high)
    else:
        x_ticks = _even_ticks(x_high or 1, binary=x_is_binary)
    x_low, x_high = min(x_ticks[0], x_low), max(x_ticks[-1], x_high)
    at_x = _scale(x_low, x_high, _LEFT, _WIDTH - _RIGHT, log=curve.log_x)
    at_y = _scale(y_ticks[0], y_ticks[-1], _HEIGHT - _BOTTOM, _TOP, log=curve.log_y)
    marks = [
        f'<path class="shade" d="M{at_x(start)} {_TOP}H{at_x(end)}V{_HEIGHT - _BOTTOM}'
        f'H{at_x(start)}"/>'
        for start, end in curve.untimed
    ]
    marks += [
        f'<path class="grid" d="M{_LEFT} {at_y(tick)}H{_WIDTH - _RIGHT}"/>'
        f'<text x="{_LEFT - 8}" y="{at_y(tick) + 4}" text-anchor="end">'
        f"{text(curve.format_y(tick) if tick else 0)}</text>"
        for tick in y_ticks
    ]
    marks += [
        f'<path class="grid" d="M{at_x(tick)} {_HEIGHT - _BOTTOM}v5"/>'
        f'<text x="{at_x(tick)}" y="{_HEIGHT - 6}" text-anchor="middle">'
        f"{text(curve.format_x(tick))}</text>"
        for tick in x_ticks
    ]
    for row, (x, label) in enumerate(curve.marks.items()):
        # Each label is on the side of its line that has more room.
        side, anchor = (5, "start") if at_x(x) < _WIDTH / 2 else (-5, "end")
        marks.append(
            f'<path class="mark" d="M{at_x(x)} {_TOP}V{_HEIGHT - _BOTTOM}"/>'
            f'<text x="{at_x(x) + side}" y="{_HEIGHT - _BOTTOM - 6 - 14 * row}" '
            f'text-anchor="{anchor}">{text(label)}</text>'
        )
    marks += [
        f'<path class="mark" d="M{_LEFT} {at_y(y)}H{_WIDTH - _RIGHT}"/>'
        f'<text x="{_WIDTH - _RIGHT}" y="{at_y(y) + 14}" text-anchor="end">{text(label)}</text>'
        for y, label in curve.levels.items()
    ]
    draw = _area if curve.kind == "area" else _lines
    for series in all_series:
        marks += [f'<g class="{text(series.colour)}">', *draw(series, at_x, at_y), "</g>"]
    legend = " ".join(
        f'<span><b class="{text(series.colour)}">■</b> {text(series.label)}</span>'
        for series in all_series
    )
    legend += '<span class="dim">Shaded: untimed, and no part of the result</span>' * bool(
        curve.untimed
    )
    label = text(", ".join(series.label for series in all_series))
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


def bar_svg(values: Sequence[float], top: float, colour: str) -> str:
    """The median as a bar, and each run as a dot on a line over their range."""
    at = _scale(0, top, 0, _BAR_WIDTH - 4, log=False)
    marks = ""
    if values:
        marks = f'<rect class="{colour}" y="1" width="{at(median(values))}" height="16" rx="2"/>'
    if len(values) > 1:
        marks += f'<path class="range" d="M{at(min(values))} 9H{at(max(values))}"/>'
        marks += "".join(f'<circle cx="{at(v)}" cy="9" r="2.5"/>' for v in values)
    return f'<svg class="bar" viewBox="0 0 {_BAR_WIDTH} 18" aria-hidden="true">{marks}</svg>'
