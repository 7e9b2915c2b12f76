"""Pieces of terminal text: words, bars, trends and aligned rows, and their colours.

Users' text goes through `plain`, so that it is never markup.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean

from rich.cells import cell_len, set_cell_size
from rich.console import Console, ConsoleOptions, RenderResult
from rich.text import Text

from storagebench.formats.tables import printable
from storagebench.view import Note

TONE_STYLES = {
    "plain": "",
    "heading": "bold",
    "dim": "dim",
    "good": "green",
    "warning": "yellow",
    "bad": "bold red",
}
DIRECTION_COLOURS = {"write": "magenta", "read": "cyan"}
TIER_COLOURS = {"gpu": "bright_green", "cpu": "bright_yellow", "storage": "blue"}
TIER_NAMES = {"gpu": "GPU", "cpu": "CPU", "storage": "Storage"}
MUTED = "white"
TRACK = "bright_black"
EIGHTHS = " ▁▂▃▄▅▆▇█"

Part = str | tuple[str, str] | Text


def plain(text: object, style: str = "") -> Text:
    return Text(printable(str(text)), style, overflow="fold")


def notes_of(cell: object) -> list[Note]:
    """A cell, or any value, as its pieces of text."""
    notes = cell if isinstance(cell, list) else [cell]
    return [note if isinstance(note, Note) else Note(str(note)) for note in notes]


def styled(cell: object, style: str = "") -> Text:
    """`style` is that of the pieces without a tone."""
    pieces = (plain(note.text, TONE_STYLES[note.tone] or style) for note in notes_of(cell))
    return Text.assemble(*pieces, overflow="fold")


@dataclass(frozen=True)
class Fitted:
    """Lines that are drawn for the room there is, and cut rather than wrapped."""

    draw: Callable[[int, int], Iterable[Text]]

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        try:
            texts = list(self.draw(options.max_width, options.height or options.max_height))
        except Exception as error:  # noqa: BLE001  (odd figures in a log must not close the app)
            texts = [Text(printable(f"Cannot be drawn: {error!r}"), "red")]
        for text in texts:
            text.truncate(options.max_width, overflow="ellipsis")
            yield from text.render(console, end="\n")


def line(*parts: Part) -> Text:
    return Text.assemble(*parts, no_wrap=True, overflow="ellipsis")


def spread_out(left: Text, right: Text, width: int) -> Text:
    """`right` at the right edge; `left` gives way."""
    left.truncate(max(width - right.cell_len - 2, 1), overflow="ellipsis")
    return line(left, " " * (width - left.cell_len - right.cell_len), right)


def cut(text: str, width: int) -> str:
    """Someone's text in exactly this many cells."""
    text = printable(text)
    if cell_len(text) > width > 0:
        return set_cell_size(text, width - 1) + "…"
    return set_cell_size(text, width)


def bar(share: float | None, width: int, colour: str, *, thick: bool = False) -> Text:
    """The filled part differs in shape too, so that it shows without colour."""
    width = max(width, 0)
    filled = round(min(max(share or 0, 0), 1) * width)
    full, empty = "▇▁" if thick else "━─"
    return line((full * filled, colour), (empty * (width - filled), TRACK))


def trend(values: Sequence[float], width: int, colour: str) -> Text:
    """The newest at the right. Measured from zero, so that a steady rate looks steady."""
    if len(values) > width:
        ends = [len(values) * column // width for column in range(width + 1)]
        values = [fmean(values[start:end]) for start, end in pairwise(ends)]
    values = [0.0] * (width - len(values)) + list(values)
    top = max(values, default=0)
    text = line()
    for value in values:
        text.append(*((EIGHTHS[max(round(value / top * 6), 1)], colour) if value else ("▁", TRACK)))
    return text
