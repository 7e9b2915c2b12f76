"""`objects run` on files and on null://; the object stores are tested with their libraries."""

import threading

import pytest

from storagebench.errors import BadSetting
from storagebench.harness.base import Environment
from storagebench.units import KIB
from storagebench.workloads.objects.plan import plan_objects
from storagebench.workloads.objects.spec import ObjectsSpec
from tests.product import command, outcomes, run_workload


def test_every_object_is_unique_and_counted(tmp_path):
    settings = {"num_objects": 7, "object_size": 5000, "num_processes": 2, "keep_data": True}
    result = run_workload("objects", tmp_path / "runs", location=tmp_path / "data", **settings)
    contents = [path.read_bytes() for path in (tmp_path / "data").rglob("*.bin")]
    assert len(set(contents)) == len(contents) == 7
    assert outcomes(result, "planned-bytes") == outcomes(result, "verification") == {"pass"}
    for phase in result.phases:
        figures = result.details[phase.name]
        assert phase.bytes == sum(map(len, contents)) == 35_000
        assert figures["objects"] == figures["latency_seconds"]["count"] == 7
        assert figures["objects_per_second"] == pytest.approx(7 / phase.seconds)
    assert result.details["first_byte_of"] == "first read"
    assert result.details["first_byte_seconds"]["count"] == 7


def test_ranges_cover_each_object_once(tmp_path):
    settings = {"num_objects": 2, "object_size": 100 * KIB, "range_size": 30_000, "verify": "full"}
    result = run_workload("objects", tmp_path / "runs", location=tmp_path / "data", **settings)
    assert result.phases[1].verified_bytes == 200 * KIB
    assert result.tiers["storage"].read.ops == 2 * 4
    assert not (tmp_path / "data").exists()


def test_the_last_objects_share_the_threads_without_adding_requests(bucket, proxy, tmp_path):
    lock, in_flight, depths = threading.Lock(), set(), []

    whole_depth = threading.Barrier(4, timeout=60)

    def note_depth(request, forward):
        with lock:
            in_flight.add(id(request))
            depths.append(len(in_flight))
        # Ranges of the last object are held until it has the whole depth to itself.
        if request.path.endswith("/4.bin"):
            whole_depth.wait()
        answer = forward()
        with lock:
            in_flight.remove(id(request))
        return answer

    proxy.on(lambda request: request.reads_data, note_depth)
    store = {"target": bucket.location, "endpoint": proxy.endpoint, "io_threads": 4}
    settings = {"num_objects": 5, "object_size": 32 * KIB, "range_size": 4 * KIB}
    result = run_workload("objects", tmp_path, **store, **settings)
    assert len(result.phases[1].ranks[0].readers) == 4
    assert max(depths) == 4


def test_the_report_shows_the_rate_and_the_first_byte():
    outcome = command("objects", "run", "--location", "null://", "--num-objects", 1234)
    assert outcome.code == 0
    assert all(words in outcome.stdout for words in ("Objects/s", "1,234", "first byte"))


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"range-size": "2MiB"}, "larger than its object"),
        ({"object-size": "1TiB", "range-size": "4KiB"}, "at most 16,777,216 ranges"),
        ({"object-size": "1GiB", "range-size": "64MiB"}, "--chunk-size 64MiB"),
        ({"num-objects": 1, "num-processes": 2}, "cannot share"),
    ],
)
def test_refusals(values, words):
    with pytest.raises(BadSetting, match=words):
        plan_objects(ObjectsSpec.parse(values | {"location": "null://"}), Environment())
