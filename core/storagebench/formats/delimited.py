"""CSV as people save it: any separator, letter case or column order, under a title or not."""

import csv
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from operator import itemgetter
from pathlib import Path
from typing import TypeVar

from storagebench.errors import Refused
from storagebench.formats.cells import CellReader, plain_word
from storagebench.formats.streams import bad_line, read_lines

Row = TypeVar("Row")

HEADER_SEARCH_LINES = 50
_SAMPLE_LINES = 200
_SAMPLE_LINE_CHARS = 4096
_STRETCH_LINES = 32
_SEPARATORS = ",;\t|"
_OPEN_QUOTE = "a quote is never closed"


@dataclass(frozen=True)
class TableHeader:
    """Where a file's header is, and which of the wanted layouts it has."""

    path: Path
    layout: str
    columns: tuple[str, ...]
    positions: tuple[int, ...]
    separator: str
    header_line: int
    sample: tuple[str, ...]

    def cell_reader(self) -> CellReader:
        # Where the comma is the decimal mark, spreadsheets separate with something else.
        return CellReader(self.sample, "." if self.separator == "," else None)

    def rows(
        self, parse: Callable[..., Row], is_early: Callable[[Row], bool] | None = None
    ) -> Generator[tuple[int, Row], None, None]:
        """Each data row's line and `parse(*its cells)`, which raises `ValueError` for a bad one.

        With `is_early`, leading stretches of rows that end in an early one are passed over unread.
        """
        pick = itemgetter(*self.positions)
        lines: Iterator[str] = islice(read_lines(self.path), self.header_line, None)
        lines_before = self.header_line
        if is_early:
            lines, passed = self._pass_over(lines, lambda cells: is_early(parse(*pick(cells))))
            lines_before += passed
        # The blank line at the end is a row of its own, unless an open quote swallows it.
        reader = csv.reader(chain(lines, [""]), delimiter=self.separator, skipinitialspace=True)
        line = lines_before
        try:
            for cells in reader:
                line_before, line = line, lines_before + reader.line_num
                try:
                    row = parse(*pick(cells))
                except (ValueError, IndexError) as error:
                    if self._is_decoration(cells, line - self.header_line):
                        continue
                    if self._positions_in(cells):
                        problem = "a second header puts the columns in another order"
                        raise bad_line(self.path, line, problem, "Split the file here.") from None
                    cause = error if isinstance(error, ValueError) else self._shortfall(cells)
                    raise bad_line(self.path, line, cause) from None
                yield line, row
        except csv.Error as error:
            spans_lines = lines_before + reader.line_num > line + 1
            raise bad_line(self.path, line + 1, _OPEN_QUOTE if spans_lines else error) from None
        if cells:
            raise bad_line(self.path, line_before + 1, _OPEN_QUOTE)

    def _pass_over(
        self, lines: Iterator[str], is_early: Callable[[list[str]], bool]
    ) -> tuple[Iterator[str], int]:
        passed = 0
        while stretch := list(islice(lines, _STRETCH_LINES)):
            try:
                if not is_early(_split(stretch[-1], self.separator)):
                    break
            except (ValueError, IndexError, csv.Error):
                break
            passed += len(stretch)
        return chain(stretch, lines), passed

    def _is_decoration(self, cells: list[str], lines_below_header: int) -> bool:
        """Whether a row is not data: blank, a comment, a total, units or a repeated header."""
        filled = [cell.strip() for cell in cells if cell.strip()]
        # A spreadsheet's errors, such as #DIV/0!, start like a comment.
        if not filled or filled[0].startswith(("# ", "```")) or filled == ["#"]:
            return True
        words = [plain_word(cell) for cell in filled]
        if words[0] in ("total", "totals", "sum", "grandtotal"):
            return True
        is_units = lines_below_header == 1 and not any(map(str.isdigit, "".join(filled)))
        return is_units or self._positions_in(cells) == self.positions

    def _positions_in(self, cells: list[str]) -> tuple[int, ...] | None:
        """Where the columns are, if the row is a header."""
        names = [plain_word(cell) for cell in cells]
        wanted = [plain_word(column) for column in self.columns]
        return tuple(map(names.index, wanted)) if set(wanted) <= set(names) else None

    def _shortfall(self, cells: list[str]) -> str:
        missing = [
            c for c, at in zip(self.columns, self.positions, strict=True) if at >= len(cells)
        ]
        return f"the row ends before {missing[0]}"


def find_table(path: Path, layouts: Mapping[str, Sequence[str]], remedy: str) -> TableHeader:
    """The first header near the top that has every column of one of the layouts."""
    head = [line[:_SAMPLE_LINE_CHARS] for line in islice(read_lines(path), _SAMPLE_LINES)]
    if not any(line.strip() for line in head):
        raise Refused(f"{path} is empty.", "Check that it is the right file.")
    nearest: tuple[int, int, list[str]] = (1, 0, [])
    for number, line in enumerate(head[:HEADER_SEARCH_LINES], start=1):
        for separator in _SEPARATORS:
            names = [plain_word(cell) for cell in _split(line, separator)]
            for layout, columns in layouts.items():
                missing = [column for column in columns if plain_word(column) not in names]
                if missing:
                    nearest = max(nearest, (len(columns) - len(missing), -number, missing))
                    continue
                positions = tuple(names.index(plain_word(column)) for column in columns)
                rows = (_split(row, separator) for row in head[number:])
                sample = tuple(row[at] for row in rows for at in positions if at < len(row))
                return TableHeader(
                    path, layout, tuple(columns), positions, separator, number, sample
                )
    found, minus_line, missing = nearest
    if found > 1:
        raise bad_line(path, -minus_line, f"the header has no {' or '.join(missing)}", remedy)
    raise Refused(f"{path} has no header that is known here.", remedy)


def _split(line: str, separator: str) -> list[str]:
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
