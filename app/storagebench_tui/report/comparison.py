"""A comparison or a series: the answer, what was changed, then each figure with its spread."""

from collections.abc import Iterator, Sequence

from storagebench import view
from storagebench.checks import Finding, Outcome, failures
from storagebench.runs.stored.comparison import (
    Comparison,
    ComparisonCell,
    ComparisonRow,
    ComparisonSection,
)
from storagebench.runs.stored.spread import Stats, difference, spread_text
from storagebench.units import count_of
from storagebench.view import (
    Bar,
    Bars,
    Block,
    Findings,
    Headline,
    Note,
    Table,
    Tone,
    folded,
    is_detail,
)

# The first swept value that comes this close to the best is the knee.
KNEE_SHARE = 0.95
_COLUMNS_IN_A_TABLE = 3
_JUDGEMENT_TONES: dict[str | None, Tone] = {
    "better": "good",
    "worse": "bad",
    "too few repeats to tell": "warning",
}
_KEY = (
    "Medians of whole runs; ± is half their range. Above 1x is better, for times too. "
    "A run's own report (runs show) explains its warnings."
)


def comparison_blocks(comparison: Comparison, gate: Sequence[Finding] = ()) -> list[Block]:
    opening: list[Block] = [Headline(comparison.answer)]
    blocks = [block for section in comparison.sections for block in _section_blocks(section)]
    if failed := failures(gate):
        opening.insert(0, Headline(f"The gate FAILED on {count_of(len(failed), 'check')}.", "bad"))
    elif gate:
        opening.insert(0, Headline("The gate passed.", "good"))
    if gate:
        opening.append(Findings(gate))
    elif comparison.gaps:
        opening.append(_warnings(comparison.gaps))
    if any(section.rows for section in comparison.sections):
        blocks.append(Note(_KEY, "dim"))
    return [view.Section(opening), *sorted(blocks, key=is_detail)]


def _difference(cell: ComparisonCell) -> view.Cell:
    if cell.ratio is None:
        return ""
    tone = _JUDGEMENT_TONES.get(cell.judgement, "dim")
    return [Note(f"{cell.ratio:.2f}x "), Note(cell.judgement or "", tone)]


def _value(row: ComparisonRow, cell: ComparisonCell) -> view.Cell:
    median = row.figure.format(cell.spread.median if cell.spread else None)
    return [Note(median), Note(f" {spread_text(cell.spread)}".rstrip(), "dim")]


def _bar(row: ComparisonRow, label: str, spread: Stats | None, remark: view.Cell = "") -> Bar:
    figure = row.figure.format(spread.median if spread else None)
    return Bar(label, spread.values if spread else (), figure, spread_text(spread), remark)


def _bars(row: ComparisonRow, bars: Sequence[Bar], by: str = "") -> Bars:
    hint = "" if row.figure.higher_is_better else " (less is better)"
    return Bars(row.label[0].upper() + row.label[1:] + by + hint, bars, row.direction)


def _warnings(messages: Sequence[str]) -> Findings:
    return Findings([Finding(rule="", outcome=Outcome.WARNING, message=m) for m in messages])


def _section_blocks(section: ComparisonSection) -> Iterator[Block]:
    yield view.Section(list(_sources(section)), title=section.title)
    if len(section.columns) == 1:
        yield from _repeats(section)
    else:
        yield from _changes(section)
        yield from _headline_figures(section)
        if sentences := [Note(found.message) for found in section.time_differences]:
            yield view.Section(sentences, title="Where the difference in time went")
    if section.notes:
        yield _warnings(section.notes)
    if len(section.columns) > 1 and (others := [row for row in section.rows if not row.headline]):
        yield folded(f"Other figures of {section.title}", *_other_figures(section, others))


def _headline_figures(section: ComparisonSection) -> Iterator[Block]:
    by, names = _headings(section, "")
    for row in (row for row in section.rows if row.headline):
        remarks = [Note("baseline", "dim"), *map(_difference, row.cells[1:])]
        columns = zip(names, section.columns, row.cells, remarks, strict=True)
        bars = [
            _bar(row, name, cell.spread, remark if column.counted else Note("partial", "bad"))
            for name, column, cell, remark in columns
        ]
        yield view.Section([_bars(row, bars, by), *_outcome(section, row)])


def _sources(section: ComparisonSection) -> Iterator[Note]:
    counts: dict[tuple[str, str], int] = {}
    one_source = len({column.source for column in section.columns}) == 1
    for column in section.columns:
        letter = "" if one_source and not column.name.isupper() else column.name.partition(" ")[0]
        counts[letter, column.source] = counts.get((letter, column.source), 0) + len(column.counted)
    for (letter, source), count in counts.items():
        yield Note(f"{letter}  {source}, {count_of(count, 'whole run')}".lstrip(), "dim")


def _slices(count: int) -> Iterator[slice]:
    size = 4 if count == 4 else _COLUMNS_IN_A_TABLE
    return (slice(start, start + size) for start in range(0, count, size))


def _headings(section: ComparisonSection, title: str) -> tuple[str, list[str]]:
    """A sweep over one setting names it once, so that its values make short headings."""
    names = [column.name for column in section.columns]
    flags = {name.partition("=")[0] for name in names}
    if len(flags) > 1 or any(" " in name for name in names):
        return title, names
    return f"{title}, by {flags.pop()}", [name.partition("=")[2] for name in names]


def _changes(section: ComparisonSection) -> Iterator[Block]:
    names = [column.name for column in section.columns]
    # A swept setting is in the columns' names already.
    changes = [c for c in section.changes if not all(f" {c.name}=" in f" {n}" for n in names)]
    if not section.changes:
        yield Note("The settings, the version and the machine are the same.")
    title, names = _headings(section, "Changed")
    for some in _slices(len(names)) if changes else ():
        rows = [(change.name, *change.values[some]) for change in changes]
        yield Table((title, *names[some]), rows, labels=len(names) + 1)


def _outcome(section: ComparisonSection, row: ComparisonRow) -> Iterator[Note]:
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
    yield Note(f"{words}.")


def _other_figures(section: ComparisonSection, rows: list[ComparisonRow]) -> Iterator[Table]:
    title, names = _headings(section, "Figure")
    if len(names) == 2:
        cells = [
            (row.label, *(_value(row, cell) for cell in row.cells), _difference(row.cells[1]))
            for row in rows
        ]
        yield Table((title, *names, "Difference"), cells)
        return
    for some in _slices(len(names)):
        cells = [(row.label, *(_value(row, cell) for cell in row.cells[some])) for row in rows]
        yield Table((title, *names[some]), cells)


def _repeats(section: ComparisonSection) -> Iterator[Block]:
    spreads = [(row, spread) for row in section.rows if (spread := row.cells[0].spread)]

    def table(*, headline: bool) -> Table:
        rows = [
            (
                row.label,
                row.figure.format(spread.median),
                spread_text(spread) or "-",
                *map(row.figure.format, (spread.min, spread.max)),
                str(len(spread.values)),
            )
            for row, spread in spreads
            if row.headline == headline
        ]
        return Table(("Figure", "Median", "Spread", "Least", "Most", "Runs"), rows)

    if (headlines := table(headline=True)).rows:
        yield headlines
    counted = section.columns[0].counted
    for row, spread in spreads:
        if row.headline and len(spread.values) == len(counted) > 1:
            runs = zip(counted, spread.values, strict=True)
            bars = [_bar(row, f"run {run.rpartition('-')[2]}", Stats.of([v])) for run, v in runs]
            yield _bars(row, bars)
    if (others := table(headline=False)).rows:
        yield folded(f"Other figures of {section.title}", others)
