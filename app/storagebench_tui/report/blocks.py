"""Draws the blocks of `storagebench.view` for the terminal and the app. `html` draws them too."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from statistics import median

from rich import table as rich_table
from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.segment import Segment
from rich.text import Text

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
    Verbatim,
    is_detail,
)
from storagebench_tui.report.chart import DEFAULT_HEIGHT, Chart
from storagebench_tui.report.findings import finding_rows
from storagebench_tui.report.text import DIRECTION_COLOURS, TONE_STYLES, bar, plain, styled

_RUN_CHART_HEIGHT = 9
# A table with more columns has one space between them, to fit 80 characters.
_MAX_SPACED_COLUMNS = 7
_MIN_WRAP_WIDTH = 10
_PATH = re.compile(r"(?:^|[\s:])/\S*/")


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
    parts = [part for block in shown for part in (Text(), draw(block, whole_paths=whole_paths))]
    if hint and len(shown) < len(blocks):
        parts.append(plain(hint, "dim"))
    return Group(*parts[bool(shown) :])


def draw(block: Block, *, whole_paths: bool = False, indent: int = 0) -> RenderableType:
    match block:
        case Headline() | Note() | Verbatim():
            style = "bold " * isinstance(block, Headline) + TONE_STYLES[block.tone]
            is_path = isinstance(block, Verbatim) or bool(_PATH.search(block.text))
            text = plain(block.text, style.strip())
            return _Hanging(Text(" " * indent), text, is_whole=whole_paths and is_path)
        case Pairs():
            return Group(*_pairs(block, whole_paths=whole_paths, indent=indent))
        case Table():
            return _table(block)
        case Findings():
            pairs = Pairs(list(finding_rows(*block)), gap=1)
            return draw(pairs, whole_paths=whole_paths, indent=indent)
        case Bars():
            return Group(plain(block.title, "bold"), _BarRows(block))
        case Curve():
            height = _RUN_CHART_HEIGHT if block.x_range else DEFAULT_HEIGHT
            return Group(plain(block.title, "bold"), Chart(block, height))
        case Section():
            indent += block.indent
            parts = [Note(block.title, "heading"), *block.blocks] if block.title else block.blocks
            return Group(*(draw(part, whole_paths=whole_paths, indent=indent) for part in parts))


@dataclass(frozen=True)
class _Hanging:
    """Text that wraps to the right of its label. If `is_whole`, the terminal wraps it."""

    label: Text
    text: Text
    is_whole: bool

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        margin = self.label.cell_len
        width = max(options.max_width - margin, _MIN_WRAP_WIDTH)
        lines = [self.text] if self.is_whole else self.text.wrap(console, width)
        for number, text in enumerate(lines):
            row = Text.assemble(" " * margin if number else self.label, text)
            yield from row.render(console)
            yield Segment.line()


def _pairs(pairs: Pairs, *, whole_paths: bool, indent: int) -> Iterator[_Hanging]:
    rows = [(styled(label, "dim"), styled(value)) for label, value in pairs.rows]
    width = max((label.cell_len for label, _ in rows), default=0) + pairs.gap
    for label, value in rows:
        label.pad_right(width - label.cell_len)
        label.pad_left(indent)
        yield _Hanging(label, value, is_whole=whole_paths and bool(_PATH.search(value.plain)))


def _table(block: Table) -> rich_table.Table:
    table = rich_table.Table(box=None, pad_edge=False, header_style="bold", padding=(0, 1))
    table.collapse_padding = len(block.columns) > _MAX_SPACED_COLUMNS
    for position, column in enumerate(block.columns):
        is_figure = position >= block.labels
        table.add_column(
            plain(column),
            justify="right" if is_figure else "left",
            no_wrap=is_figure or position < block.unbroken,
        )
    for row in block.rows:
        table.add_row(*map(styled, row))
    return table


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
