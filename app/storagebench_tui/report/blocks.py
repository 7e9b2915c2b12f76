"""Draws the blocks of `storagebench.view` for the terminal and the app. `html` draws them too."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import cycle
from statistics import median

from rich import table as rich_table
from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult

from storagebench.view import (
    Bars,
    Block,
    Curve,
    Findings,
    Headline,
    Note,
    Pairs,
    Section,
    Table,
    is_detail,
)
from storagebench_tui.report.chart import DEFAULT_HEIGHT, Chart, Series
from storagebench_tui.report.common import (
    TONE_STYLES,
    figures_table,
    heading,
    names_a_path,
    pairs_table,
    plain,
    spaced,
    styled,
    whole_line,
)
from storagebench_tui.report.findings import findings_table
from storagebench_tui.report.glyphs import DIRECTION_COLOURS, MUTED, bar

_SERIES_COLOURS = ("cyan", "magenta", "yellow", "green")
# By the first word of a series' label.
_NAMED_COLOURS = DIRECTION_COLOURS | {"slowest": "yellow", "untimed": MUTED}
_RUN_CHART_HEIGHT = 9
# A table with more columns has one space between them, to fit 80 characters.
_MAX_SPACED_COLUMNS = 7


def draw_all(
    blocks: Iterable[Block],
    *,
    with_details: bool = True,
    hint: str = "",
    whole_paths: bool = False,
) -> Group:
    """Draw the blocks with a blank line between each two.

    `hint` says how to see the details, if some are left out. `whole_paths` leaves lines with a
    path for the terminal to wrap; a screen would cut them off.
    """
    blocks = list(blocks)
    shown = [block for block in blocks if with_details or not is_detail(block)]
    drawn = spaced(draw(block, whole_paths=whole_paths) for block in shown)
    return Group(drawn, plain(hint, "dim")) if hint and len(shown) < len(blocks) else drawn


def draw(block: Block, *, whole_paths: bool = False) -> RenderableType:
    match block:
        case Headline() | Note():
            style = "bold " * isinstance(block, Headline) + TONE_STYLES[block.tone]
            is_whole = whole_paths and names_a_path(block.text)
            return (whole_line if is_whole else plain)(block.text, style.strip())
        case Pairs():
            return pairs_table(block.rows, whole_paths=whole_paths)
        case Table():
            table = figures_table(*block.columns, labels=block.labels)
            table.collapse_padding = len(block.columns) > _MAX_SPACED_COLUMNS
            for row in block.rows:
                table.add_row(*map(styled, row))
            return table
        case Findings():
            return findings_table(*block, whole_paths=whole_paths)
        case Bars():
            return Group(heading(block.title), _BarRows(block))
        case Curve():
            height = _RUN_CHART_HEIGHT if block.x_range else DEFAULT_HEIGHT
            return Group(heading(block.title), replace(curve_chart(block), height=height))
        case Section():
            parts = (draw(part, whole_paths=whole_paths) for part in block.blocks)
            return Group(*[heading(block.title)] * bool(block.title), *parts)


@dataclass(frozen=True)
class _BarRows:
    """Bars as long as the width allows."""

    block: Bars

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        bars = self.block.bars
        medians = [median(one.values or [0]) for one in bars]
        label_width = min(max(len(one.label) for one in bars), options.max_width // 3)
        width = min(options.max_width - label_width - 41, 40)
        table = rich_table.Table.grid(padding=(0, 1))
        table.add_column(width=label_width, overflow="fold")
        table.add_column(width=max(width, 0))
        table.add_column(width=10, justify="right", no_wrap=True)
        table.add_column(width=6, no_wrap=True)
        for one, value in zip(bars, medians, strict=True):
            table.add_row(
                plain(one.label),
                bar(value / (max(medians) or 1), width, DIRECTION_COLOURS[self.block.direction]),
                one.figure,
                plain(one.spread, "dim"),
                styled(one.remark),
            )
        yield table


def curve_chart(curve: Curve) -> Chart:
    series = [
        Series(label, points, _NAMED_COLOURS.get(label.partition(" ")[0], colour))
        for (label, points), colour in zip(curve.series.items(), cycle(_SERIES_COLOURS))
    ]
    xs = [*(x for points in curve.series.values() for x, _ in points), *curve.marks]
    return Chart(
        series,
        curve.format_y,
        curve.format_x,
        kind=curve.kind,
        log_x=curve.log_x,
        log_y=curve.log_y,
        marks=curve.marks,
        levels=curve.levels,
        y_low=curve.y_low,
        x_range=curve.x_range or ((min(xs), max(xs)) if xs else None),
        untimed=curve.untimed,
        with_legend=len(series) > 1,
        when_empty=curve.when_empty,
    )
