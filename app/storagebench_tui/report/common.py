"""The pieces that every report is made of. Text goes through `plain`, so it is never markup."""

import re
from collections.abc import Iterable

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from storagebench.formats.tables import printable


def plain(text: object, style: str = "") -> Text:
    return Text(printable(str(text)), style, overflow="fold")


def heading(text: str) -> Text:
    return plain(text, "bold")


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


def pairs_table(pairs: Iterable[tuple[str, object]]) -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="dim", no_wrap=True)
    table.add_column()
    for label, value in pairs:
        table.add_row(plain(label), plain(value))
    return table


_PATH = re.compile(r"(?:^|[\s:])/\S*/")


def names_a_path(text: str) -> bool:
    return bool(_PATH.search(text))


def whole_line(text: object, style: str = "") -> Text:
    """Left for the terminal to wrap. Not for a table or a screen, which would cut it off."""
    line = plain(text, style)
    line.no_wrap, line.overflow = True, "ignore"
    return line
