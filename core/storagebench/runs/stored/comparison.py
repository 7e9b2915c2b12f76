"""A comparison as `runs compare --json` prints it, with its answer in one plain sentence."""

from collections.abc import Sequence
from typing import Literal

from pydantic import Field, computed_field

from storagebench.harness.result import Record, Result
from storagebench.runs.stored.spread import Stats, difference, spread_text
from storagebench.runs.stored.time_difference import TimeDifference
from storagebench.units import count_of, listed
from storagebench.view import Direction, Metric, MetricUnit

COMPARISON_FORMAT = 1
Judgement = Literal["better", "worse", "within noise", "too few repeats to tell", "one run each"]
_ONE_RUN_EACH = "one run each cannot show the noise"


class ComparisonColumn(Record):
    """Runs of the same settings. `name` is a letter, a swept value, or both."""

    name: str
    source: str
    counted: list[str]
    left_out: list[str]
    # The counted runs themselves, for the gate.
    results: list[Result] = Field(default=[], exclude=True, repr=False)


class Change(Record):
    """A setting, or a fact about the tool or the machine, with its value in each column."""

    name: str
    values: list[str]


class ComparisonCell(Record):
    """`ratio` is against the first column, and above 1 is better: for times it is inverted."""

    spread: Stats | None
    ratio: float | None = None
    judgement: Judgement | None = None


class ComparisonRow(Record):
    key: str
    label: str
    unit: MetricUnit
    headline: bool
    direction: Direction = Field(default="read", exclude=True)
    cells: list[ComparisonCell]

    @property
    def figure(self) -> Metric:
        return Metric(self.key, self.label, self.unit, self.headline, self.direction)


class ComparisonSection(Record):
    """The comparison of one workload's runs. The first column is the baseline."""

    title: str
    workload: str
    columns: list[ComparisonColumn]
    changes: list[Change]
    rows: list[ComparisonRow]
    notes: list[str]
    time_differences: list[TimeDifference] = Field(default_factory=list)


class Comparison(Record):
    format: int = COMPARISON_FORMAT
    sections: list[ComparisonSection]
    # Runs that are partial or unreadable, or have no counterpart: none of them passes a gate.
    gaps: list[str]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def answer(self) -> str:
        """What the headline figures show, in one plain sentence."""
        return _answer(self.sections)


def _answer(sections: Sequence[ComparisonSection]) -> str:
    clauses = [
        f"for {section.title}, {clause}" if len(sections) > 1 else clause
        for section in sections
        if (clause := _clause(section))
    ]
    if not clauses:
        return "There are no whole runs with a figure in common to compare."
    judgements = {cell.judgement for s in sections for row in _judged(s) for cell in row.cells}
    if "one run each" in judgements:
        clauses.append(_ONE_RUN_EACH)
    sentence = "; ".join(clauses)
    return f"{sentence[0].upper()}{sentence[1:]}."


def _judged(section: ComparisonSection) -> list[ComparisonRow]:
    """The headline rows that enough columns have."""
    needed = min(len(section.columns), 2)
    rows = (row for row in section.rows if row.headline)
    return [row for row in rows if sum(bool(cell.spread) for cell in row.cells) >= needed]


def _clause(section: ComparisonSection) -> str:
    rows, names = _judged(section), [column.name for column in section.columns]
    if not rows:
        return ""
    if len(names) == 1:
        runs = count_of(len(section.columns[0].counted), "run")
        return f"over {runs}, the medians are {listed([_median(row) for row in rows])}"
    if len(names) == 2 and not all("=" in name for name in names):
        return _against_baseline(rows, names)
    return f"of the {len(names)} compared, {_best(rows, names)}"


def _median(row: ComparisonRow) -> str:
    spread = row.cells[0].spread
    median = row.figure.format(spread.median if spread else None)
    return f"{row.label} {median} {spread_text(spread)}".rstrip()


def _against_baseline(rows: list[ComparisonRow], names: list[str]) -> str:
    labels: dict[str, list[str]] = {}
    for row in rows:
        if (cell := row.cells[1]).ratio is not None:
            factor = "" if cell.judgement == "within noise" else f" ({cell.ratio:.2f}x)"
            labels.setdefault(_standing(cell), []).append(row.label + factor)
    parts = [f"{standing} in {listed(of_it)}" for standing, of_it in labels.items()]
    return f"against {names[0]}, {names[1]} is {', and '.join(parts)}" if parts else ""


def _standing(cell: ComparisonCell) -> str:
    if cell.judgement in ("better", "worse", "within noise"):
        return cell.judgement
    if round(cell.ratio or 1, 2) == 1:
        return "level"
    side = "ahead" if (cell.ratio or 1) > 1 else "behind"
    return side if cell.judgement == "one run each" else f"perhaps {side}"


def _best(rows: list[ComparisonRow], names: list[str]) -> str:
    labels: dict[str, list[str]] = {}
    for row in rows:
        spreads = {n: cell.spread for n, cell in zip(names, row.cells, strict=True) if cell.spread}
        best = (max if row.figure.higher_is_better else min)(
            spreads, key=lambda name: spreads[name].median
        )
        gaps = {difference(spreads[best], own) for name, own in spreads.items() if name != best}
        if gaps == {"within noise"}:
            lead = "all are within noise"
        elif gaps <= {"differs", "one run each"}:
            lead = f"{best} is best"
        else:
            lead = f"{best} is best, though not clearly,"
        figure = row.figure.format(spreads[best].median)
        labels.setdefault(lead, []).append(f"{row.label} ({figure})")
    return ", and ".join(f"{lead} in {listed(of_it)}" for lead, of_it in labels.items())
