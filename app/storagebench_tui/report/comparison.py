"""A comparison or a series: what was changed, then each figure with its spread, in words."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.table import Table
from rich.text import Text

from storagebench.checks import Finding, Outcome, failures
from storagebench.runs.stored.compare import Cell, Comparison, Row, Section
from storagebench.runs.stored.spread import Stats, difference
from storagebench.units import count_of
from storagebench.view import Metric
from storagebench_tui.report.common import figures_table, heading, plain, spaced
from storagebench_tui.report.findings import findings_table
from storagebench_tui.report.glyphs import DIRECTION_COLOURS, bar

# The first swept value that comes this close to the best is the knee.
KNEE_SHARE = 0.95
_COLUMNS_IN_A_TABLE = 3
_JUDGEMENT_STYLES = {"better": "green", "worse": "red", "too few repeats to tell": "yellow"}
_KEY = (
    "Medians of whole runs; ± is half their range. Above 1x is better, for times too. "
    "A run's own report (runs show) explains its warnings."
)


class Bar(NamedTuple):
    label: str
    spread: Stats | None
    remark: Text


@dataclass(frozen=True)
class Bars:
    """One figure, a bar for each column or run, measured from zero."""

    figure: Metric
    bars: Sequence[Bar]
    # Follows the figure's name: ", by io-threads".
    by: str = ""

    @property
    def colour(self) -> str:
        return DIRECTION_COLOURS[self.figure.direction]

    @property
    def title(self) -> Text:
        label = self.figure.label
        hint = "" if self.figure.higher_is_better else " (less is better)"
        return heading(label[0].upper() + label[1:] + self.by) + plain(hint, "dim not bold")

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        top = max((one.spread.median for one in self.bars if one.spread), default=0)
        label_width = min(max(len(one.label) for one in self.bars), options.max_width // 3)
        width = min(options.max_width - label_width - 41, 40)
        table = Table.grid(padding=(0, 1))
        table.add_column(width=label_width, overflow="fold")
        table.add_column(width=max(width, 0))
        table.add_column(width=10, justify="right", no_wrap=True)
        table.add_column(width=6, no_wrap=True)
        for one in self.bars:
            median = one.spread.median if one.spread else None
            table.add_row(
                plain(one.label),
                bar((median or 0) / (top or 1), width, self.colour),
                self.figure.format(median),
                plain(spread_text(one.spread), "dim"),
                one.remark,
            )
        yield self.title
        yield table


def spread_text(spread: Stats | None) -> str:
    share = spread.relative if spread else None
    return "" if share is None else f"±{share:.{1 if share < 0.0995 else 0}%}"


def _difference(cell: Cell) -> Text:
    if cell.ratio is None:
        return plain("")
    style = _JUDGEMENT_STYLES.get(cell.judgement or "", "dim")
    return plain(f"{cell.ratio:.2f}x ") + plain(cell.judgement, style)


def _value(row: Row, cell: Cell) -> Text:
    median = row.figure.format(cell.spread.median if cell.spread else None)
    return plain(median) + plain(f" {spread_text(cell.spread)}".rstrip(), "dim")


def comparison_report(comparison: Comparison, gate: Sequence[Finding] = ()) -> Group:
    parts = [part for section in comparison.sections for part in _section_parts(section)]
    if any(section.rows for section in comparison.sections):
        parts.append(plain(_KEY, "dim"))
    if gate:
        failed = count_of(len(failures(gate)), "check")
        word = plain(f"The gate FAILED on {failed}.", "bold red")
        word = word if failures(gate) else plain("The gate passed.", "bold green")
        parts.append(Group(findings_table(gate), word))
    elif comparison.gaps:
        parts.insert(0, _warnings(comparison.gaps))
    return spaced(parts)


def _warnings(messages: Sequence[str]) -> Table:
    return findings_table(Finding(rule="", outcome=Outcome.WARNING, message=m) for m in messages)


def _section_parts(section: Section) -> Iterator[RenderableType]:
    yield Group(heading(section.title), *_sources(section))
    if len(section.columns) > 1:
        yield from _changes(section)
    if section.notes:
        yield _warnings(section.notes)
    if len(section.columns) == 1:
        yield from _repeats(section)
        return
    by, names = _headings(section, "")
    for row in (row for row in section.rows if row.headline):
        remarks = [plain("baseline", "dim"), *map(_difference, row.cells[1:])]
        columns = zip(names, section.columns, row.cells, remarks, strict=True)
        bars = [
            Bar(name, cell.spread, remark if column.counted else plain("partial", "red"))
            for name, column, cell, remark in columns
        ]
        yield Group(Bars(row.figure, bars, by), *_outcome(section, row))
    if section.time_differences:
        sentences = (plain(found.message) for found in section.time_differences)
        yield Group(heading("Where the difference in time went"), *sentences)
    if others := [row for row in section.rows if not row.headline]:
        yield from _other_figures(section, others)


def _sources(section: Section) -> Iterator[Text]:
    counts: dict[tuple[str, str], int] = {}
    one_source = len({column.source for column in section.columns}) == 1
    for column in section.columns:
        letter = "" if one_source and not column.name.isupper() else column.name.partition(" ")[0]
        counts[letter, column.source] = counts.get((letter, column.source), 0) + len(column.counted)
    for (letter, source), count in counts.items():
        counted = plain(f"{source}, {count_of(count, 'whole run')}", "dim")
        yield (heading(f"{letter}  ") if letter else plain("")) + counted


def _slices(count: int) -> Iterator[slice]:
    size = 4 if count == 4 else _COLUMNS_IN_A_TABLE
    return (slice(start, start + size) for start in range(0, count, size))


def _headings(section: Section, title: str) -> tuple[str, list[str]]:
    """A sweep over one setting names it once, so that its values make short headings."""
    names = [column.name for column in section.columns]
    flags = {name.partition("=")[0] for name in names}
    if len(flags) > 1 or any(" " in name for name in names):
        return title, names
    return f"{title}, by {flags.pop()}", [name.partition("=")[2] for name in names]


def _changes(section: Section) -> Iterator[RenderableType]:
    names = [column.name for column in section.columns]
    # A swept setting is in the columns' names already.
    changes = [c for c in section.changes if not all(f" {c.name}=" in f" {n}" for n in names)]
    if not section.changes:
        yield plain("The settings, the version and the machine are the same.")
    title, names = _headings(section, "Changed")
    for some in _slices(len(names)) if changes else ():
        table = figures_table(title, *names[some], labels=len(names) + 1)
        for change in changes:
            table.add_row(plain(change.name), *map(plain, change.values[some]))
        yield table


def _outcome(section: Section, row: Row) -> Iterator[Text]:
    """For a sweep: the best value, and where more stops paying."""
    pairs = zip(section.columns, row.cells, strict=True)
    spreads = {column.name: cell.spread for column, cell in pairs if cell.spread}
    if len(spreads) < 2 or not all("=" in name for name in spreads):
        return
    higher = row.figure.higher_is_better
    best = (max if higher else min)(spreads, key=lambda name: spreads[name].median)
    words = f"Best: {best}"
    verdicts = {n: difference(spreads[best], own) for n, own in spreads.items() if n != best}
    if level := [name for name, verdict in verdicts.items() if verdict == "within noise"]:
        words += f"; within noise of it: {', '.join(level)}"
    elif "one run each" in verdicts.values():
        words += " (one run each; --repeat 3 shows the noise)"
    if unsure := [n for n, verdict in verdicts.items() if verdict == "too few repeats to tell"]:
        words += f"; too few repeats to tell it from {', '.join(unsure)}"
    near = (
        name for name, own in spreads.items() if own.median >= KNEE_SHARE * spreads[best].median
    )
    if higher and all(n.partition("=")[2][:1].isdigit() for n in spreads):
        knee = next(near)
        if knee != best and knee not in level:
            words += f"; {knee} is already within {1 - KNEE_SHARE:.0%}"
    yield plain(f"{words}.")


def _other_figures(section: Section, rows: list[Row]) -> Iterator[Table]:
    title, names = _headings(section, "Others")
    if len(names) == 2:
        table = figures_table(title, *names)
        table.add_column("Difference")
        for row in rows:
            values = (_value(row, cell) for cell in row.cells)
            table.add_row(plain(row.label), *values, _difference(row.cells[1]))
        yield table
        return
    for some in _slices(len(names)):
        table = figures_table(title, *names[some])
        for row in rows:
            table.add_row(plain(row.label), *(_value(row, cell) for cell in row.cells[some]))
        yield table


def _repeats(section: Section) -> Iterator[RenderableType]:
    table = figures_table("Figure", "Median", "Spread", "Least", "Most", "Runs")
    spreads = [(row, spread) for row in section.rows if (spread := row.cells[0].spread)]
    for row, spread in spreads:
        table.add_row(
            plain(row.label),
            plain(row.figure.format(spread.median), "bold" if row.headline else ""),
            spread_text(spread) or "-",
            *map(row.figure.format, (spread.min, spread.max)),
            str(len(spread.values)),
        )
    if spreads:
        yield table
    counted = section.columns[0].counted
    for row, spread in spreads:
        if row.headline and len(spread.values) == len(counted) > 1:
            bars = [
                Bar(f"run {run_id.rpartition('-')[2]}", Stats.of([value]), Text())
                for run_id, value in zip(counted, spread.values, strict=True)
            ]
            yield Bars(row.figure, bars)
