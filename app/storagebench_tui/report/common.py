"""The pieces that every report is made of. Text goes through `plain`, so it is never markup."""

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
