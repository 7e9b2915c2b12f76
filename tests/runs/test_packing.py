import pickle
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from storagebench.harness.heartbeat import Stage
from storagebench.measure.meters import Totals
from storagebench.runs.running.merger import Merger
from storagebench.runs.running.packing import Packer
from tests.runs.synthetic import heartbeat

names = st.sampled_from(["a", "b", "c", "storage.write.bytes", "reader.1.bytes"])
amounts = st.integers(0, 999) | st.integers(-5, 1 << 50)


@st.composite
def heartbeats(draw):
    totals = Totals(draw(st.dictionaries(names, amounts)))
    for name, duration_ns in draw(st.lists(st.tuples(names, amounts.map(abs)), max_size=8)):
        totals.histogram(name).record(duration_ns)
    stage = draw(st.sampled_from([Stage("write", 0), Stage("pause")]))
    return replace(
        heartbeat(draw(st.integers(0, 2)), 0, 1, {}, done=False), totals=totals, stage=stage
    )


@pytest.mark.slow
@given(st.lists(st.lists(heartbeats(), max_size=5), max_size=3))
def test_packing_changes_no_event(beats):
    plain, packed, packers = Merger(3), Merger(3), [Packer() for _ in range(3)]
    plain.host_of = packed.host_of = dict.fromkeys(range(3), "host")
    for mark_progress in beats:
        for one in mark_progress:
            plain.add(one, 1)
            packed.add(packed.unpack(pickle.loads(pickle.dumps(packers[one.rank](one)))), 1)
        assert packed.sample(1) == plain.sample(1)
    assert packed.end_open_steps(1) == plain.end_open_steps(1)


def test_names_beyond_the_numbers_still_count():
    merger, counters = Merger(1), {f"name.{number}": number for number in range(5000)}
    merger.host_of[0] = "host"
    merger.add(merger.unpack(Packer()(heartbeat(0, 0, 1, counters))), 1)
    assert merger.sample(1).totals["write"].counters == counters
