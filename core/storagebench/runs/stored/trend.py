"""A figure over time for like runs: its levels, and what changed where it shifted."""

import statistics
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Literal

from pydantic import Field

from storagebench.errors import BadSetting, Refused, suggest
from storagebench.harness.result import Record, Result
from storagebench.runs.record.answer import VOIDING
from storagebench.runs.record.figures import figures_of
from storagebench.runs.setup.request import batch_id
from storagebench.runs.setup.series import describe_sweep
from storagebench.runs.stored.compare import run_config
from storagebench.runs.stored.comparison import Change
from storagebench.runs.stored.history import list_folders, select
from storagebench.runs.stored.like_runs import completed_batches, like_runs, start_time
from storagebench.runs.stored.listing import Listing, is_complete
from storagebench.runs.stored.shifts import MIN_VALUES, find_levels
from storagebench.units import SECONDS_PER_DAY, count_of
from storagebench.view import (
    Block,
    Curve,
    Headline,
    Metric,
    MetricUnit,
    Note,
    Pairs,
    Section,
    Table,
)

TREND_FORMAT = 1
MAX_POINTS = 365
# Noise can place a shift a run early or late, so its changes are looked for this far around it.
_NEARBY_POINTS = 3
_ROWS_SHOWN = 10


class TrendPoint(Record):
    """What one command measured: the median of its repeats. `level` is that of its stretch."""

    id: str
    started_at: str
    value: float
    level: float
    runs: list[str]
    labels: dict[str, str]


class Shift(Record):
    """A move to a new level, at the point with this `index` and `id`."""

    index: int
    id: str
    started_at: str
    before: float
    after: float
    judgement: Literal["better", "worse"]
    # Each has the value before and the value after.
    changes: list[Change]
    message: str


class Trend(Record):
    format: int = TREND_FORMAT
    answer: str
    title: str
    workload: str
    figure: str
    label: str
    unit: MetricUnit
    # One run's usual distance from its level, as a share; None with too few points.
    noise: float | None
    points: list[TrendPoint]
    shifts: list[Shift]
    notes: list[str]
    start_times: list[float] = Field(default=[], exclude=True, repr=False)


def find_trend(
    words: Sequence[str], key: str | None, like: str | None, results_dirs: Sequence[Path]
) -> Trend:
    """The trend of the runs that match `words` and are like `like`, or like the newest of them."""
    listings = map(Listing.of, list_folders(results_dirs))
    matching = [listing for listing in listings if listing.matches(words)]
    batches = completed_batches(listing.folder for listing in matching)
    where = ", ".join(map(str, results_dirs))
    none_fits = Refused(
        f"No completed run in {where} fits.", "storagebench-tui runs list shows what there is."
    )
    models = [result for batch in batches for result in batch][::-1]
    if like is not None:
        models = [result for result in select(like, results_dirs).results if is_complete(result)]
        if not models:
            raise Refused(f"Run {like} is partial, so it has no figures.", "Name a completed one.")
    if not batches:
        raise none_fits
    model, metric = _choose(models, key)
    alike = list(like_runs(batches, model))
    measured = ([result for result in group if metric in figures_of(result)] for group in alike)
    if not (groups := list(filter(None, measured))):
        raise none_fits
    completed, like_it, charted = (sum(map(len, runs)) for runs in (batches, alike, groups))
    left_out = {
        "with other work or storage; choose them with words or --like": completed - like_it,
        f"without {metric.label}": like_it - charted,
        "that did not complete": sum(one.status != "completed" for one in matching),
        "whose figures cannot be trusted": sum(
            one.status == "completed" and not VOIDING.keys().isdisjoint(one.failed_rules)
            for one in matching
        ),
        f"before the newest {MAX_POINTS}": sum(map(len, groups[:-MAX_POINTS])),
    }
    notes = [f"Left out: {count_of(n, 'run')} {why}." for why, n in left_out.items() if n]
    return _trend(groups[-MAX_POINTS:], metric, notes)


def _choose(models: Sequence[Result], key: str | None) -> tuple[Result, Metric]:
    """The first run that has the figure, and the figure: its first headline one unless named."""
    known: dict[str, None] = {}
    for result in models:
        for metric in figures_of(result):
            if key in (None, metric.key):
                return result, metric
            known[metric.key] = None
    if key is None:
        raise Refused("These runs measured no figure.", "Choose runs that did I/O.")
    raise BadSetting("figure", f"These runs have no figure {key}.", suggest(key, known))


def _trend(groups: Sequence[Sequence[Result]], metric: Metric, notes: list[str]) -> Trend:
    values = [statistics.median(figures_of(r)[metric] for r in group) for group in groups]
    found = find_levels(values)
    bounds = [0, *found.starts, len(values)]
    levels = [statistics.median(values[a:b]) for a, b in pairwise(bounds) for _ in range(a, b)]
    points = [
        TrendPoint(
            id=(batch_id(group[0].id) if len(group) > 1 else None) or group[0].id,
            started_at=group[0].started_at,
            value=value,
            level=level,
            runs=[result.id for result in group],
            labels=group[0].labels,
        )
        for group, value, level in zip(groups, values, levels, strict=True)
    ]
    firsts = [group[0] for group in groups]
    shifts = []
    for start, at, end in zip(bounds, bounds[1:], bounds[2:], strict=False):
        changes = _changes(firsts[start:at][::-1], firsts[at:end])
        shifts.append(_shift(points, at, metric, list(changes)))
    answer = _answer(points, shifts, metric)
    if found.ends_oddly:
        answer += (
            f" The newest run, at {metric.format(values[-1])}, is far from that;"
            " one more would tell whether it is a shift."
        )
    newest = firsts[-1]
    return Trend(
        answer=answer,
        title=", ".join(filter(None, (newest.plan.title, describe_sweep(newest.labels)))),
        workload=newest.workload,
        figure=metric.key,
        label=metric.label,
        unit=metric.unit,
        noise=found.noise,
        points=points,
        shifts=shifts,
        notes=notes,
        start_times=list(map(start_time, firsts)),
    )


def _changes(before: Sequence[Result], after: Sequence[Result]) -> Iterator[Change]:
    """The facts whose usual value differs across a shift. Each side lists the nearest run first."""
    sides = [[run_config(result) for result in side[:_NEARBY_POINTS]] for side in (before, after)]
    for name in dict.fromkeys(name for side in sides for facts in side for name in facts):
        seen = [[facts.get(name, "unset") for facts in side] for side in sides]
        # What is new in every run, such as a job's number, explains nothing.
        is_always_new = len({*seen[0], *seen[1]}) == len(seen[0]) + len(seen[1])
        old, new = map(statistics.mode, seen)
        if old != new and not is_always_new:
            yield Change(name=name, values=[old, new])


def _shift(points: Sequence[TrendPoint], at: int, metric: Metric, changes: list[Change]) -> Shift:
    before, after = points[at - 1].level, points[at].level
    size = f" {abs(after / before - 1):.0%}" if before else ""
    changed = "; ".join(f"{c.name} from {c.values[0]} to {c.values[1]}" for c in changes)
    message = (
        f"{_capital(metric.label)} {'rose' if after > before else 'fell'}{size} on "
        f"{_when(points[at].started_at)}, from {metric.format(before)} to {metric.format(after)}. "
        + (f"Changed then: {changed}." if changes else "Nothing that runs record changed then.")
    )
    return Shift(
        index=at,
        id=points[at].id,
        started_at=points[at].started_at,
        before=before,
        after=after,
        judgement="better" if (after > before) == metric.higher_is_better else "worse",
        changes=changes,
        message=message,
    )


def _answer(points: Sequence[TrendPoint], shifts: Sequence[Shift], metric: Metric) -> str:
    if shifts:
        return shifts[-1].message
    label, level = _capital(metric.label), metric.format(points[-1].level)
    runs = count_of(len(points), "run")
    if len(points) < MIN_VALUES:
        return f"{label} is {level} over {runs}; it takes {MIN_VALUES} to tell a shift from noise."
    return f"{label} stayed near {level} over {runs}, with no shift beyond its noise."


def _capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def _when(started_at: str) -> str:
    return started_at[:16].replace("T", " ")


def trend_blocks(trend: Trend) -> Iterator[Block]:
    """The report: the answer, the chart, earlier shifts, and the newest runs."""
    metric, points = Metric(trend.figure, trend.label, trend.unit), trend.points
    yield Headline(trend.answer)
    in_days = trend.start_times[-1] - trend.start_times[0] > 2 * SECONDS_PER_DAY
    ticks = [p.started_at[5:10] if in_days else _when(p.started_at)[5:] for p in points]
    if len(points) > 1:
        yield Curve(
            f"{_capital(trend.label)}, run by run",
            {trend.label: [(index, point.value) for index, point in enumerate(points)]},
            format_x=lambda index: ticks[round(index)],
            format_y=metric.format,
            marks={shift.index: shift.judgement for shift in trend.shifts},
        )
    if earlier := trend.shifts[:-1]:
        yield Section([Note("Earlier shifts", "heading"), *(Note(s.message) for s in earlier)])
    about = [("Runs", f"{len(points)} of {trend.workload}: {trend.title}")]
    if trend.noise is not None:
        about.append(("Noise", f"{trend.noise:.1%} from run to run"))
    yield Section([Pairs(about), *(Note(note, "dim") for note in trend.notes)])
    rows = [
        (_when(point.started_at), point.id, metric.format(point.value), metric.format(point.level))
        for point in points[-_ROWS_SHOWN:]
    ]
    yield Table(("Started", "Newest runs", "Measured", "Level"), rows, labels=2)
