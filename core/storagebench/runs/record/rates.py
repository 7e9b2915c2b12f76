"""A tier's rates over a run, with the timed steps told apart from all else."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from storagebench.measure.meters import DIRECTIONS
from storagebench.runs.record.state import RunState
from storagebench.runs.record.timeline import SHORTEST_POINT_SECONDS, Point


class Span(NamedTuple):
    """A timed step on the run's clock, and its share of its phase's bytes."""

    start: float
    end: float
    phase: str
    share: float


class Stretch(NamedTuple):
    """The bytes a second in each direction, from the stretch before until `end`."""

    end: float
    is_timed: bool
    rates: dict[str, float]


def timed_spans(state: RunState) -> list[Span]:
    steps = [(ended.t, ended.step.seconds, ended.phase, ended.step.bytes) for ended in state.steps]
    stage = state.sample.stage
    if stage in state.totals and (seconds := state.open_step_seconds(stage)):
        done_bytes = sum(ended.step.bytes for ended in state.phase_steps(stage))
        open_bytes = state.totals[stage].storage_bytes - done_bytes
        steps.append((state.sample.reach_t, seconds, stage, open_bytes))
    spans: list[Span] = []
    for end, seconds, phase, moved_bytes in steps:
        if phase in state.totals and seconds > 0:
            # A step's end is logged a little late, so steps without a pause could overlap.
            start = max(end - seconds, spans[-1].end if spans else 0)
            phase_bytes = state.totals[phase].storage_bytes
            share = moved_bytes / phase_bytes if phase_bytes else 1
            spans.append(Span(start, start + seconds, phase, share))
    return spans


def untimed_spans(state: RunState) -> list[tuple[float, float]]:
    edges = [0.0, *(t for span in timed_spans(state) for t in (span.start, span.end))]
    # The last sample may be ahead of a step that is still open.
    is_open = state.open_step_seconds(state.sample.stage) is not None
    edges.append(edges[-1] if is_open else state.sample.reach_t)
    return [(start, end) for start, end in zip(edges[::2], edges[1::2], strict=True) if end > start]


def stretches(state: RunState, tier: str) -> Iterator[Stretch]:
    """A tier's rates over the whole run. Each timed step's area is its bytes, however short."""
    points, phases = state.timeline.points, {phase.name for phase in state.started.plan.phases}
    counters: dict[str, str] = {way: f"{tier}.{way}.bytes" for way in DIRECTIONS}
    ends = [point.t for point in points]

    def within(start: float, end: float) -> list[Point]:
        some = points[bisect_left(ends, start) : bisect_right(ends, end)]
        return [point for point in some if point.t - point.seconds >= start - 1e-9]

    def measured(some: Sequence[Point], *, is_timed: bool) -> Iterator[Stretch]:
        for point in some:
            yield Stretch(point.t, is_timed, {way: point.rate(n) for way, n in counters.items()})

    def untimed(start: float, end: float) -> Iterator[Stretch]:
        # A point that reaches into a step holds some of that step's bytes.
        if some := [point for point in within(start, end) if point.stage not in phases]:
            yield Stretch(some[0].t - some[0].seconds, False, {})
            yield from measured(some, is_timed=False)
        yield Stretch(end, False, {})

    reached = 0.0
    for start, end, phase, share in timed_spans(state):
        yield from untimed(reached, start)
        inside = within(start, end)
        # What the points inside do not hold was moved at the step's two ends. Those need a
        # point's length for a true rate.
        while (rest := end - start - sum(p.seconds for p in inside)) < SHORTEST_POINT_SECONDS:
            if not inside:
                break
            inside.pop()
        totals = state.totals[phase]
        at_ends = {
            way: max(share * totals[n] - sum(p.counters.get(n, 0) for p in inside), 0) / rest
            for way, n in counters.items()
        }
        if inside:
            yield Stretch(inside[0].t - inside[0].seconds, True, at_ends)
            yield from measured(inside, is_timed=True)
        yield Stretch(end, True, at_ends)
        reached = end
    if ends and ends[-1] > reached:
        yield from untimed(reached, ends[-1])
