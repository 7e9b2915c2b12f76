"""Draws the blocks of `storagebench.view`. The HTML report is made from the same drawing."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import cycle

from rich.console import Group, RenderableType
from rich.text import Text

from storagebench.formats.tables import printable
from storagebench.view import Block, Curve, Findings, Note, Pairs, Section, Table
from storagebench_tui.report.chart import DEFAULT_HEIGHT, Chart, Series
from storagebench_tui.report.common import figures_table, heading, pairs_table, plain, spaced
from storagebench_tui.report.findings import findings_lines

TONE_STYLES = {
    "plain": "",
    "heading": "bold",
    "dim": "dim",
    "good": "bold green",
    "bad": "bold red",
}
_SERIES_COLOURS = ("cyan", "magenta", "yellow", "green")


def draw_all(blocks: Iterable[Block], *, with_details: bool = True) -> Group:
    """The blocks with a blank line between each two."""
    shown = (b for b in blocks if with_details or not (isinstance(b, Section) and b.detail))
    return spaced(map(draw, shown))


def draw(block: Block) -> RenderableType:
    match block:
        case Note():
            return plain(block.text, TONE_STYLES[block.tone])
        case Pairs():
            return pairs_table(block.rows)
        case Table():
            table = figures_table(*block.columns, labels=block.labels)
            for row in block.rows:
                figures = (Text(printable(cell)) for cell in row[block.labels :])
                table.add_row(*map(plain, row[: block.labels]), *figures)
            return table
        case Findings():
            return findings_lines(block.findings)
        case Curve():
            return Group(heading(block.title), replace(curve_chart(block), height=DEFAULT_HEIGHT))
        case Section():
            return Group(*map(draw, block.blocks))


def curve_chart(curve: Curve) -> Chart:
    named = zip(curve.series.items(), cycle(_SERIES_COLOURS), strict=False)
    xs = [*(x for points in curve.series.values() for x, _ in points), *curve.marks]
    return Chart(
        [Series(label, points, colour) for (label, points), colour in named],
        curve.format_y,
        curve.format_x,
        log_x=curve.log_x,
        marks=curve.marks,
        levels=curve.levels,
        y_low=curve.y_low,
        x_range=(min(xs), max(xs)) if xs else None,
        with_legend=len(curve.series) > 1,
        when_empty=curve.when_empty,
    )
