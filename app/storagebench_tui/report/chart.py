"""A chart with axes as a Rich renderable: braille lines, or stacked areas of blocks."""

import math
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle, groupby, pairwise
from typing import NamedTuple

from rich.console import Console, ConsoleOptions, RenderResult
from rich.text import Text

from storagebench.formats.tables import printable
from storagebench.view import Curve
from storagebench_tui.report.text import DIRECTION_COLOURS, EIGHTHS, MUTED, TRACK, Fitted, line

DEFAULT_HEIGHT = 12
# An area's scale is known only once it is drawn; this fits any rate.
_AREA_MARGIN = len("1023 MiB/s")
_SERIES_COLOURS = ("cyan", "magenta", "yellow", "green")
# By the first word of a series' label.
_NAMED_COLOURS = DIRECTION_COLOURS | {"slowest": "yellow", "untimed": MUTED}
# Without colour, series differ by these.
_LINE_MARKERS = "•xo+*#"
_AREA_SHADES = "█▒░"
# The bit of each dot in a braille cell, by column and then row.
_DOTS = ((1, 2, 4, 64), (8, 16, 32, 128))
_BRAILLE = 0x2800
_ASCII = {"┤": "|", "│": "|", "┊": "|", "·": "."}

Cell = tuple[str, str]
Grid = list[list[Cell]]
_BLANK: Cell = (" ", "")
_MARK: Cell = ("┊", MUTED)
_SHADE: Cell = ("·", TRACK)


class Series(NamedTuple):
    label: str
    points: Sequence[tuple[float, float | None]]
    colour: str


def coloured_series(curve: Curve) -> list[Series]:
    return [
        Series(label, points, _NAMED_COLOURS.get(label.partition(" ")[0], colour))
        for (label, points), colour in zip(curve.series.items(), cycle(_SERIES_COLOURS))
    ]


class _Axis(NamedTuple):
    low: float
    high: float
    log: bool

    def share(self, value: float) -> float:
        if self.high <= self.low:
            return 0.5
        if self.log:
            return math.log(max(value, self.low) / self.low) / math.log(self.high / self.low)
        return (value - self.low) / (self.high - self.low)

    def value(self, share: float) -> float:
        if self.log:
            return self.low * math.pow(self.high / self.low, share)
        return self.low + share * (self.high - self.low)

    def cell(self, value: float, cells: int) -> int:
        return min(max(round(self.share(value) * (cells - 1)), 0), cells - 1)


@dataclass(frozen=True)
class Chart:
    """Fills the height that it is given, unless it has its own."""

    curve: Curve
    height: int | None = None
    # False where the caller shows `legend` itself.
    with_legend: bool = True

    @cached_property
    def series(self) -> list[Series]:
        return coloured_series(self.curve)

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        height = self.height or options.height or DEFAULT_HEIGHT
        shown = _in_ascii if options.ascii_only else lambda text: text
        mono = console.no_color or console.color_system is None
        yield Fitted(lambda width, _: map(shown, self.lines(width, height, mono)))

    def legend(self, mono: bool) -> Text:
        signs = (_AREA_SHADES if self.curve.kind == "area" else _LINE_MARKERS) if mono else "■"
        entries = {
            series.label: (f"{signs[number % len(signs)]} ", series.colour)
            for number, series in enumerate(self.series)
        }
        if self.curve.untimed:
            entries.setdefault("untimed", (f"{_SHADE[0]} ", MUTED))
        return Text("  ").join(line(sign, printable(label)) for label, sign in entries.items())

    def lines(self, width: int, height: int, mono: bool = False) -> Iterator[Text]:
        points = [(x, y) for one in self.series for x, y in one.points if y is not None]
        if not any(y > 0 for _, y in points):
            yield from [line()] * ((height - 1) // 2)
            yield line((self.curve.when_empty.center(width), MUTED))
            return
        has_legend = self.with_legend and len(self.series) > 1 and height > 4
        has_x_labels = height > 3
        rows = max(height - has_legend - has_x_labels, 1)
        x_axis = self._x_axis([x for one in self.series for x, _ in one.points])
        y_axis = self._y_axis([y for _, y in points])
        margin = max(map(len, self._y_labels(y_axis, rows).values()))
        margin = max(margin, _AREA_MARGIN) if self.curve.kind == "area" else margin
        columns = max(width - margin - 2, 1)
        grid = [[_BLANK] * columns for _ in range(rows)]
        if self.curve.kind == "area":
            y_axis = self._draw_areas(grid, x_axis, mono)
        else:
            self._draw_lines(grid, x_axis, y_axis, mono)
        labels = self._y_labels(y_axis, rows)
        self._draw_marks(grid, x_axis)
        self._shade(grid, x_axis)
        if has_legend:
            yield line(" " * (margin + 2), self.legend(mono))
        for row, cells in enumerate(grid):
            label, tick = (labels[row], " ┤") if row in labels else ("", " │")
            runs = groupby(cells, key=lambda cell: cell[1])
            drawn = (("".join(sign for sign, _ in run), style) for style, run in runs)
            yield line((label.rjust(margin), MUTED), (tick, TRACK), *drawn)
        if has_x_labels:
            yield line(" " * (margin + 2), (self._x_labels(x_axis, columns), MUTED))

    def _x_axis(self, values: list[float]) -> _Axis:
        values = list(self.curve.x_range or [*values, *self.curve.marks])
        positive = [value for value in values if value > 0]
        if self.curve.log_x and positive:
            return _Axis(min(positive), max(positive), True)
        return _Axis(min(values), max(values), False)

    def _y_axis(self, values: list[float]) -> _Axis:
        if not self.curve.log_y:
            return _Axis(self.curve.y_low, max(values), False)
        low = math.floor(math.log10(min(value for value in values if value > 0)))
        return _Axis(10.0**low, 10.0 ** max(math.ceil(math.log10(max(values))), low + 1), True)

    def _y_labels(self, axis: _Axis, rows: int) -> dict[int, str]:
        if axis.log:
            decades = round(math.log10(axis.high / axis.low))
            gaps = max(
                n for n in range(1, decades + 1) if n == 1 or (decades % n == 0 and 2 * n <= rows)
            )
            values = [axis.value(gap / gaps) for gap in range(gaps + 1)]
        else:
            values = [axis.low, *([axis.value(0.5)] if rows > 4 and rows % 2 else []), axis.high]
        return {rows - 1 - axis.cell(v, rows): self.curve.format_y(v) if v else "0" for v in values}

    def _x_labels(self, axis: _Axis, columns: int) -> str:
        """A few points are labelled where they are; many, at even distances."""
        values = sorted({x for series in self.series for x, _ in series.points})
        if self.curve.x_range or len(values) > 12:
            count = max(columns // 18, 1)
            values = [axis.value(tick / count) for tick in range(count + 1)]
        text, before = "", None
        for value in values:
            label = printable(self.curve.format_x(value))
            start = max(min(axis.cell(value, columns) - len(label) // 2, columns - len(label)), 0)
            if label != before and (not text or start > len(text)):
                text, before = text.ljust(start) + label, label
        return text

    def _draw_lines(self, grid: Grid, x_axis: _Axis, y_axis: _Axis, mono: bool) -> None:
        across, down = 2 * len(grid[0]), 4 * len(grid)
        for number, series in enumerate(self.series):
            dots = [
                None if y is None else (x_axis.cell(x, across), down - 1 - y_axis.cell(y, down))
                for x, y in series.points
            ]
            bits: dict[tuple[int, int], int] = {}
            for x, y in _joined(dots):
                bits[y // 4, x // 2] = bits.get((y // 4, x // 2), 0) | _DOTS[x % 2][y % 4]
            marker = _LINE_MARKERS[number % len(_LINE_MARKERS)]
            by_marker = mono and len(self.series) > 1
            for (row, column), cell in bits.items():
                grid[row][column] = (marker if by_marker else chr(_BRAILLE + cell), series.colour)
            for x, y in filter(None, dots if len(dots) <= 12 and not self.curve.x_range else ()):
                grid[y // 4][x // 2] = (marker if by_marker else "●", series.colour)

    def _draw_areas(self, grid: Grid, x_axis: _Axis, mono: bool) -> _Axis:
        """Returns the y axis, which ends at the highest column."""
        rows, columns = len(grid), len(grid[0])
        edges = [x_axis.value(column / columns) for column in range(columns + 1)]
        layers = [_column_means(series.points, edges) for series in self.series]
        stacks = list(zip(*layers, strict=True))
        y_axis = _Axis(0, max(map(sum, stacks)) or 1, False)
        for column, values in enumerate(stacks):
            tops, total = [], 0.0
            for value in values:
                total += value
                tops.append(math.ceil(y_axis.share(total) * rows * 8 - 1e-9))
            for level in range(min(math.ceil(tops[-1] / 8), rows)):
                grid[rows - 1 - level][column] = self._area_cell(tops, level * 8, mono)
        return y_axis

    def _area_cell(self, tops: list[int], floor: int, mono: bool) -> Cell:
        """`tops` are the stacked series' heights and `floor` the cell's, in eighths of a row."""
        lower = next(number for number, top in enumerate(tops) if top > floor)
        filled, own = min(tops[-1] - floor, 8), min(tops[lower] - floor, 8)
        upper = next(number for number, top in enumerate(tops) if top >= floor + filled)
        if filled == 8 and own < 8 and not mono:
            return EIGHTHS[own], f"{self.series[lower].colour} on {self.series[upper].colour}"
        shown = lower if 2 * own >= filled else upper
        sign = _AREA_SHADES[shown % len(_AREA_SHADES)] if mono and shown else EIGHTHS[filled]
        return sign, self.series[shown].colour

    def _shade(self, grid: Grid, axis: _Axis) -> None:
        columns = len(grid[0])
        for start, end in self.curve.untimed:
            first, last = (min(round(axis.share(x) * columns), columns) for x in (start, end))
            for cells in grid:
                for column in range(max(first, 0), last):
                    if cells[column] is _BLANK:
                        cells[column] = _SHADE

    def _draw_marks(self, grid: Grid, axis: _Axis) -> None:
        columns = len(grid[0])
        placed = [
            (axis.cell(x, columns), printable(label)) for x, label in self.curve.marks.items()
        ]
        for column, _ in placed:
            for cells in grid:
                if cells[column] is _BLANK:
                    cells[column] = _MARK
        for column, label in placed:
            starts = [
                s for s in (column + 1, column - len(label)) if 0 <= s <= columns - len(label)
            ]
            # Clear of everything if it can be, else across another mark's line.
            for free in ({_BLANK}, {_BLANK, _MARK}):
                places = ((cells, start) for cells in grid for start in starts)
                fits = (p for p in places if free.issuperset(p[0][p[1] : p[1] + len(label)]))
                if place := next(fits, None):
                    place[0][place[1] : place[1] + len(label)] = [(sign, "bold") for sign in label]
                    break


def _in_ascii(text: Text) -> Text:
    """For output whose encoding has no box or braille signs."""
    text.plain = re.sub(r"[^ -~]", lambda sign: _ASCII.get(sign[0], "#"), text.plain)
    return text


def _joined(dots: list[tuple[int, int] | None]) -> Iterator[tuple[int, int]]:
    yield from filter(None, dots)
    for start, end in pairwise(dots):
        if start and end:
            across, down = end[0] - start[0], end[1] - start[1]
            steps = max(abs(across), abs(down))
            for step in range(1, steps):
                yield start[0] + round(across * step / steps), start[1] + round(down * step / steps)


def _column_means(points: Sequence[tuple[float, float | None]], edges: list[float]) -> list[float]:
    """The mean height over each column. Gaps are left out, so they do not lower a short step."""
    ends = [x for x, _ in points]
    means = []
    for left, right in pairwise(edges):
        area, covered, start = 0.0, 0.0, left
        for index in range(bisect_left(ends, left), len(ends)):
            end = min(ends[index], right)
            if (height := points[index][1]) is not None:
                area += height * (end - start)
                covered += end - start
            if (start := end) >= right:
                break
        means.append(area / covered if covered else 0)
    return means
