"""The pieces that every report is made of. Text goes through `plain`, so it is never markup."""

import re
from collections.abc import Iterable

from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from storagebench.formats.tables import printable
from storagebench.view import Cell, Note

TONE_STYLES = {
    "plain": "",
    "heading": "bold",
    "dim": "dim",
    "good": "green",
    "warning": "yellow",
    "bad": "bold red",
}


def plain(text: object, style: str = "") -> Text:
    return Text(printable(str(text)), style, overflow="fold")


def heading(text: str) -> Text:
    return plain(text, "bold")


def notes_of(cell: object) -> list[Note]:
    """A cell, or any value, as its pieces of text."""
    notes = cell if isinstance(cell, list) else [cell]
    return [note if isinstance(note, Note) else Note(str(note)) for note in notes]


def styled(cell: object, style: str = "") -> Text:
    """`style` is that of the pieces without a tone."""
    pieces = (plain(note.text, TONE_STYLES[note.tone] or style) for note in notes_of(cell))
    return Text.assemble(*pieces, overflow="fold")


def spaced(parts: Iterable[RenderableType]) -> Group:
    return Group(*[piece for part in parts for piece in (Text(), part)][1:])


def figures_table(*columns: str, labels: int = 1) -> Table:
    """The first `labels` columns hold words; the rest hold figures, aligned to the right."""
    table = Table(box=None, pad_edge=False, header_style="bold", padding=(0, 1))
    for position, column in enumerate(columns):
        is_label = position < labels
        table.add_column(
            plain(column), justify="left" if is_label else "right", no_wrap=not is_label
        )
    return table


def pairs_table(
    pairs: Iterable[tuple[Cell, object]], *, gap: int = 2, whole_paths: bool = False
) -> Group:
    """With `whole_paths`, a value that names a path stays on one line, so that it can be copied."""
    rows = [(styled(label, "dim"), styled(value)) for label, value in pairs]
    width = max((label.cell_len for label, _ in rows), default=0) + gap
    parts: list[RenderableType] = []
    for label, value in rows:
        label.pad_right(width - label.cell_len)
        if whole_paths and names_a_path(value.plain):
            parts.append(whole_line("").append_text(label).append_text(value))
        else:
            parts.append(row := Table.grid(Column(no_wrap=True, width=width), Column()))
            row.add_row(label, value)
    return Group(*parts)


_PATH = re.compile(r"(?:^|[\s:])/\S*/")


def names_a_path(text: str) -> bool:
    return bool(_PATH.search(text))


def whole_line(text: object, style: str = "") -> Text:
    """Left for the terminal to wrap. Not for a table or a screen, which would cut it off."""
    line = plain(text, style)
    line.no_wrap, line.overflow = True, "ignore"
    return line
