"""Both engines split their time alike into open, data, flush and other calls."""

import time
from contextlib import closing

import pytest

from tests.engine.rig import ENGINES, Rig, replaced

DELAY_NS = 20_000_000


@pytest.fixture(params=ENGINES)
def rig(request, tmp_path):
    with closing(Rig(tmp_path, request.param, chunk_size=4096)) as rig:
        yield rig


def test_each_call_is_counted_once_under_its_kind(rig):
    rig.write("a", 3 * 4096)
    rig.read("a", 3 * 4096)
    rig.run(rig.op("evict", "a", 0))
    rig.run(rig.op("delete", "a", 0))
    histograms = rig.meters.drain().histograms
    counts = {kind: histograms[f"calls.{kind}"].count for kind in ("open", "flush", "other")}
    # The read evicts and closes.
    assert counts == {"open": 2, "flush": 1, "other": 4}
    assert not rig.meters.drain().counters, "an idle engine must not look like progress"


@pytest.mark.parametrize(
    ("call", "kind"), [("open", "open"), ("pwritev", "data"), ("fsync", "flush")]
)
def test_a_slow_call_counts_under_its_kind(rig, call, kind):
    def slowly(real, *arguments):
        time.sleep(DELAY_NS / 1e9)
        return real(*arguments)

    with replaced(call, slowly):
        rig.write("a", 4096)
    totals = rig.meters.drain()
    spent_ns = (
        totals["calls.data_ns"] if kind == "data" else totals.histogram(f"calls.{kind}").sum_ns
    )
    assert spent_ns >= DELAY_NS
