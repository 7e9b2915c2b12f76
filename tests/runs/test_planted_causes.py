"""Real runs whose planted cause holds by a wide margin. `bench_diagnosis` plants the others."""

import sys

import pytest

from tests.engine.rig import ENGINES
from tests.runs import planted

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the plants need Linux")


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("plant", "cause", "kind"),
    [(planted.slow_fsync, "flush", "flush"), (planted.slow_open, "metadata", "open")],
)
def test_a_slow_call(tmp_path, engine, plant, cause, kind):
    result = plant(tmp_path, io_engine=engine)
    assert result.diagnosis.cause == cause, result.diagnosis
    write = result.phases[0]
    assert write.call_seconds_by_kind[kind] >= 2
    assert write.call_latency_seconds[kind].p50 >= 1.98
    assert sum(write.elapsed_seconds_by_kind.values()) == pytest.approx(write.seconds)
    assert [load.host for load in write.hosts] == [result.hosts[0].name]


def test_one_slow_rank(tmp_path):
    diagnosis = planted.slow_rank(tmp_path).diagnosis
    assert (diagnosis.cause, diagnosis.evidence.get("rank")) == ("straggler", 1), diagnosis


def test_a_starved_cpu(tmp_path):
    diagnosis = planted.starved_cpu(tmp_path).diagnosis
    assert diagnosis.cause == "client", diagnosis


def test_too_little_in_flight_against_a_distant_store(tmp_path, bucket, proxy):
    result = planted.distant_store(tmp_path, bucket, proxy)
    assert [phase.diagnosis.cause for phase in result.phases] == ["concurrency"] * 2
    assert "--io-threads 4" in result.diagnosis.message
    write, read = (phase.request_seconds_by_stage for phase in result.phases)
    assert write["first_byte"] is None
    assert write["transfer"] >= 1.5
    assert read["first_byte"] >= 1.5 > read["transfer"]


def test_a_throttled_link(tmp_path, bucket, proxy):
    diagnosis = planted.throttled_link(tmp_path, bucket, proxy).diagnosis
    assert diagnosis.cause == "network", diagnosis
    assert diagnosis.evidence["link"]["name"] == "lo"


def test_a_paced_load_that_is_met(tmp_path):
    diagnosis = planted.paced_load(tmp_path).diagnosis
    assert diagnosis.cause == "paced", diagnosis
