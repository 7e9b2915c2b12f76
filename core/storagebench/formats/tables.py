"""Tables, written as CSV, XLSX or Markdown. Text stays text: it never becomes a formula."""

import csv
import io
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

Cell = str | int | float | bool | None

_FORMULA_STARTS = ("=", "+", "-", "@")
_CONTROL_CHARACTERS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]<>|~&$]|(?<![^\W_])_|_(?![^\W_])")
_SHEET_NAME_LENGTH = 31
_SHEET_ROWS = 1_048_575
_WIDEST_COLUMN = 70


@dataclass(frozen=True)
class Sheet:
    """A titled table of plain values, for export."""

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]

    @classmethod
    def of_records(cls, title: str, records: Iterable[Mapping[str, Cell]]) -> Self:
        """A column for each key, in order of appearance; what a record lacks is blank."""
        listed = list(records)
        columns = list(dict.fromkeys(key for record in listed for key in record))
        return cls(title, columns, [[record.get(key) for key in columns] for record in listed])


def printable(text: str) -> str:
    """Escape control characters and undecodable bytes, which file names can hold."""
    if text.isprintable():
        return text
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)


def _plain(cell: Cell) -> Cell:
    if isinstance(cell, float) and not math.isfinite(cell):
        return None
    return printable(cell) if isinstance(cell, str) else cell


def to_csv(table: Sheet) -> str:
    """Format a table as CSV. Text that a spreadsheet would run gets a leading apostrophe."""

    def escape(cell: Cell) -> Cell:
        if isinstance(cell, bool):
            return str(cell).lower()
        is_formula = isinstance(cell, str) and cell.lstrip().startswith(_FORMULA_STARTS)
        return f"'{cell}" if is_formula else cell

    text = io.StringIO()
    rows = (table.columns, *table.rows)
    csv.writer(text, lineterminator="\n").writerows([escape(_plain(c)) for c in r] for r in rows)
    return text.getvalue()


def escape_markdown(text: str) -> str:
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", printable(text)).replace("\n", "<br>")


def format_cell(cell: Cell) -> str:
    """Format a cell for people: six significant digits, and blank if missing."""
    cell = _plain(cell)
    if isinstance(cell, bool):
        return "yes" if cell else "no"
    if isinstance(cell, float):
        return f"{cell:.0f}" if 1e5 <= abs(cell) < 1e18 else f"{cell:.6g}"
    return "" if cell is None else str(cell)


def to_markdown(tables: Sequence[Sheet]) -> str:
    """A second-level heading and a pipe table for each; numbers are aligned right."""

    def line(cells: Iterable[Cell]) -> str:
        return "| " + " | ".join(escape_markdown(format_cell(cell)) for cell in cells) + " |"

    sections = []
    for table in tables:
        rules = [
            "---" if any(isinstance(row[index], str | bool) for row in table.rows) else "--:"
            for index in range(len(table.columns))
        ]
        body = [line(table.columns), line(rules), *map(line, table.rows)]
        heading = f"## {escape_markdown(table.title)}"
        sections.append("\n".join([heading, "", *(body if table.rows else ["None."]), ""]))
    return "\n".join(sections)


def _sheet_name(title: str, taken: set[str]) -> str:
    stem = re.sub(r"[\[\]:*?/\\'\s]+", " ", printable(title)).strip() or "Table"
    name, copy = stem[:_SHEET_NAME_LENGTH], 1
    while name.lower() in taken:
        copy += 1
        name = f"{stem[: _SHEET_NAME_LENGTH - 5]} {copy}"
    taken.add(name.lower())
    return name


def to_xlsx(tables: Sequence[Sheet]) -> bytes:
    """A sheet for each table; one with more rows than a sheet holds goes on in the next."""
    import xlsxwriter

    content = io.BytesIO()
    taken: set[str] = set()
    with xlsxwriter.Workbook(content, {"in_memory": True}) as book:
        bold = book.add_format({"bold": True})
        for table in tables:
            for first in range(0, max(len(table.rows), 1), _SHEET_ROWS):
                rows = table.rows[first : first + _SHEET_ROWS]
                sheet = book.add_worksheet(_sheet_name(table.title, taken))
                sheet.freeze_panes(1, 0)
                for column, name in enumerate(table.columns):
                    sheet.write_string(0, column, printable(name), bold)
                    texts = [name, *(format_cell(row[column]) for row in rows[:200])]
                    sheet.set_column(column, column, min(max(map(len, texts)) + 3, _WIDEST_COLUMN))
                for number, row in enumerate(rows, start=1):
                    for column, cell in enumerate(map(_plain, row)):
                        write = sheet.write_string if isinstance(cell, str) else sheet.write
                        write(number, column, cell)
                if rows and table.columns:
                    sheet.autofilter(0, 0, len(rows), len(table.columns) - 1)
    return content.getvalue()


def render(tables: Sequence[Sheet], suffix: str) -> bytes:
    """The content of a `.xlsx`, `.md` or `.csv` file. CSV holds the first table only."""
    if suffix == ".xlsx":
        return to_xlsx(tables)
    return (to_markdown(tables) if suffix == ".md" else to_csv(tables[0])).encode()
