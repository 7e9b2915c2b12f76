"""What every store must do, on each engine that it has."""

import json
from contextlib import closing

import pytest

from storagebench.engine.base import Op
from storagebench.errors import RunFailed
from storagebench.units import MIB
from tests.engine.rig import Rig, needs_native, ranges_of
from tests.s3_server import LIBRARIES

CHUNK = 5 * MIB
# More chunks than there are buffers, and an end that fits no block.
LARGE = 3 * CHUNK + 4099
NATIVE = [pytest.param(f"{mode}-native", marks=needs_native) for mode in ("direct", "buffered")]
KEEPING = ("direct", "buffered", *NATIVE, *LIBRARIES, "azure")

on_all = pytest.mark.parametrize("rig", [*KEEPING, "null"], indirect=True)
on_keeping = pytest.mark.parametrize("rig", KEEPING, indirect=True)


@pytest.fixture
def rig(request, tmp_path):
    kind, _, engine = request.param.partition("-")
    values = {"chunk-size": CHUNK, "io-threads": 2, "num-buffers": 3}
    if kind in LIBRARIES:
        place = request.getfixturevalue("bucket").location + "/é +%20&"
        values["storage-library"] = kind
    elif kind == "azure":
        place = request.getfixturevalue("container").location + "/é +%20&"
    elif kind == "null":
        place = "null://"
    else:
        place, values["io-mode"] = str(tmp_path), "auto" if kind == "direct" else kind
    with closing(Rig(place, engine or "threads", LARGE, **values)) as rig:
        yield rig


@on_all
@pytest.mark.parametrize("size_bytes", [0, 1, CHUNK, LARGE])
def test_each_byte_comes_back_and_is_counted_once(rig, size_bytes):
    rig.write("run/a/object", size_bytes)
    rig.read("run/a/object", size_bytes)
    totals = rig.meters.drain()
    assert totals["storage.write.bytes"] == totals["storage.read.bytes"] == size_bytes
    assert totals["storage.errors"] == 0
    if rig.store.location.kind.keeps_data:
        assert totals["verified_bytes"] == rig.store.size("run/a/object") == size_bytes


@on_keeping
def test_ranges_at_any_offset(rig):
    size_bytes = CHUNK + 77
    ranges = [(0, 1), (4095, 2), (CHUNK - 3, 50), (size_bytes - 1, 1), (77, CHUNK)]
    rig.write("run/object", size_bytes)
    rig.read("run/object", size_bytes, ranges=ranges_of(*ranges))
    totals = rig.meters.drain()
    assert totals["verified_bytes"] == totals["storage.read.bytes"] == CHUNK + 54
    assert totals["storage.read.requests"] == len(ranges)


@on_keeping
def test_many_objects_are_moved_at_once(rig):
    sizes = {f"run/{n}": size for n, size in enumerate([CHUNK + 1, 10, CHUNK + 2, CHUNK + 3])}
    for kind in ("write", "read"):
        rig.run(*(rig.op(kind, key, size_bytes) for key, size_bytes in sizes.items()))
    assert rig.meters.drain()["verified_bytes"] == sum(sizes.values())
    rig.run(*(Op("delete", key) for key in (*sizes, "run/absent")))
    assert list(rig.store.list_keys("run/")) == []


@on_keeping
def test_a_second_write_replaces_the_first(rig):
    rig.write("run/object", 9000)
    rig.read("run/object", 9000)
    rig.write("run/object", 5000, generation=1)
    rig.read("run/object", 5000, generation=1)
    with pytest.raises(RunFailed, match="Wrong data"):
        rig.read("run/object", 5000)


@on_keeping
@pytest.mark.parametrize("expected_bytes", [8191, 8193])
def test_an_object_of_another_size_fails(rig, expected_bytes):
    rig.write("run/object", 8192)
    with pytest.raises(RunFailed, match=f"8,192 bytes, but {expected_bytes:,} were written"):
        rig.read("run/object", expected_bytes)


@pytest.mark.parametrize("rig", [*LIBRARIES, "azure"], indirect=True)
def test_a_range_past_the_end_gives_both_sizes(rig):
    rig.write("run/object", 8192)
    with pytest.raises(RunFailed, match="8,192 bytes, but 20,000 were written"):
        rig.store.open_reader("run/object", 20_000).read(10_000, 10, memoryview(bytearray(10)))


@on_keeping
def test_a_missing_object_fails_by_name(rig):
    with pytest.raises(RunFailed, match="run/absent") as raised:
        rig.read("run/absent", 10)
    assert "removes" in raised.value.remedy
    assert rig.meters.drain()["storage.errors"] == 1


@on_all
def test_an_aborted_write_leaves_no_object(rig):
    writer = rig.store.open_writer("run/object", LARGE)
    writer.write(0, rig.engine.setup.buffers[0], CHUNK)
    writer.abort()
    assert rig.store.size("run/object") is None
    assert list(rig.store.list_keys("run/")) == []


@on_all
def test_what_is_absent_is_no_error(rig):
    rig.store.delete("run/absent")
    rig.store.prune("run/")
    assert rig.store.size("run/absent") is None
    assert rig.store.get_metadata("run/absent") is None
    assert list(rig.store.list_folders()) == []


@on_keeping
def test_listing_and_deleting_keep_to_their_prefix(rig):
    for key in ("run/a/b/deep", "run/top", "run-2/other", "loose"):
        rig.store.put_metadata(key, b"x")
    assert sorted(rig.store.list_keys("run/")) == ["run/a/b/deep", "run/top"]
    assert sorted(rig.store.list_folders()) == ["run", "run-2"]
    for key in list(rig.store.list_keys("run/")):
        rig.store.delete(key)
    rig.store.prune("run/")
    assert list(rig.store.list_folders()) == ["run-2"]


@on_keeping
def test_notes_are_whole_and_not_counted(rig):
    rig.store.put_metadata("run/note.json", b"first, and longer")
    rig.store.put_metadata("run/note.json", b"second")
    assert rig.store.get_metadata("run/note.json") == b"second"
    assert rig.meters.drain().storage_bytes == 0


@on_all
def test_it_describes_itself(rig):
    assert json.loads(json.dumps(rig.store.describe()))["kind"] == rig.store.location.scheme
