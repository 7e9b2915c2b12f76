import pytest

from storagebench.runs.record import events
from storagebench.runs.record.state import RunState
from storagebench.runs.record.timeline import SHORTEST_POINT_SECONDS
from storagebench.runs.running.merger import Merger
from tests.runs.synthetic import heartbeat, started_event

WRITTEN = "storage.write.bytes"


def steady_run(step_ms, steps, **changes):
    """A byte each millisecond. The rank pulses each 500 ms; the supervisor samples between."""
    state, merger = RunState(started_event(ranks=1, steps=steps)), Merger(1)
    merger.host_of[0] = "host"
    counted_ms = 0
    for ms in range(1, step_ms * steps + 1):
        t, step_ends = ms / 1000, ms % step_ms == 0
        if step_ends or ms % 500 == 0:
            moved, counted_ms = {WRITTEN: ms - counted_ms}, ms
            merger.add(heartbeat(0, (ms - 1) // step_ms, t, moved, done=step_ends), t)
        if step_ends or ms % 500 == 250:
            state.apply(merger.sample(t).model_copy(update=changes))
    ended = {"error": None, "kept_data": [], "dashboard_cpu_seconds": None}
    state.apply(events.Ended(t=state.t, status="completed", **ended))
    return state


@pytest.mark.parametrize("step_ms", [7, 260, 720, 1230])
def test_a_steady_rate_is_shown_as_such_wherever_steps_end(step_ms):
    state = steady_run(step_ms, steps=9)
    assert list(state.recent) == state.timeline.points
    assert [round(point.rate(WRITTEN)) for point in state.recent] == [1000] * len(state.recent)
    assert sum(point.counters[WRITTEN] for point in state.recent) == 9 * step_ms


def test_a_log_that_does_not_say_how_far_it_counted_has_no_short_point_either():
    points = steady_run(260, steps=9, counted_t=None).timeline.points
    assert min(point.seconds for point in points) >= SHORTEST_POINT_SECONDS
    assert sum(point.counters[WRITTEN] for point in points) == 9 * 260
