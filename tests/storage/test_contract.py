"""What every Store must do."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass

import pytest

from storagebench.errors import RunFailed
from storagebench.measure.meters import Meters
from storagebench.measure.payload import Payload
from storagebench.storage.backends import open_store, plan_io
from storagebench.storage.buffers import BufferPool
from storagebench.storage.data_wait import DataWait
from storagebench.storage.location import Location
from storagebench.storage.mover import Mover
from storagebench.storage.settings import StoreSettings
from storagebench.storage.store import Store, StoreContext
from storagebench.units import MIB
from tests.s3_server import LIBRARIES

CHUNK = 5 * MIB
# More chunks than the pool has buffers, and an end that fits no block.
LARGE = 3 * CHUNK + 4099
KEEPING = ("direct", "buffered", *LIBRARIES, "azure")
PAYLOAD = Payload("contract")

on_all = pytest.mark.parametrize("rig", [*KEEPING, "null"], indirect=True)
on_keeping = pytest.mark.parametrize("rig", KEEPING, indirect=True)


@dataclass
class Rig:
    store: Store
    mover: Mover
    meters: Meters
    pool: BufferPool

    def write(self, key, size_bytes, generation=0):
        self.mover.write(key, size_bytes, PAYLOAD.content(0, key, generation))

    def read(self, key, size_bytes, generation=0, readers=1):
        self.mover.read(key, size_bytes, PAYLOAD.content(0, key, generation), readers=readers)


@pytest.fixture
def rig(request, tmp_path):
    kind = request.param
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
    settings, location, meters = StoreSettings.parse(values), Location.parse(place), Meters()
    shape = plan_io(settings, location, LARGE)
    context = StoreContext(shape, meters)
    store = open_store(location, settings, context)
    pool = BufferPool(shape.buffers, shape.chunk_bytes)
    mover = Mover(store, shape, pool, DataWait(2, meters), meters, "full", threading.Event())
    with closing(mover):
        yield Rig(store, mover, meters, pool)
    assert len(pool._free) == shape.buffers, "a buffer was never given back"


@on_all
@pytest.mark.parametrize("size_bytes", [0, 1, CHUNK, LARGE])
def test_each_byte_comes_back_and_is_counted_once(rig, size_bytes):
    rig.write("run/a/object", size_bytes)
    rig.read("run/a/object", size_bytes, readers=2)
    totals = rig.meters.drain()
    assert totals["storage.write.bytes"] == totals["storage.read.bytes"] == size_bytes
    assert totals["storage.errors"] == 0
    if rig.store.keeps_data:
        assert totals["verified_bytes"] == rig.store.size("run/a/object") == size_bytes


@on_keeping
def test_ranges_at_any_offset(rig):
    size_bytes, content = CHUNK + 77, PAYLOAD.content(0, "run/object")
    ranges = [(0, 1), (4095, 2), (CHUNK - 3, 50), (size_bytes - 1, 1), (77, CHUNK)]
    rig.write("run/object", size_bytes)
    seen = []

    def consume(offset, data):
        assert content.first_mismatch(data, offset, sampled=False) is None
        seen.append((offset, len(data)))

    rig.mover.read_ranges("run/object", size_bytes, ranges, consume)
    assert seen == ranges


@on_keeping
def test_many_threads_write_at_once(rig):
    sizes = {f"run/{n}": size for n, size in enumerate([CHUNK + 1, 10, CHUNK + 2, CHUNK + 3])}
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(rig.write, sizes, sizes.values()))
        list(threads.map(rig.read, sizes, sizes.values()))
    assert rig.meters.drain()["verified_bytes"] == sum(sizes.values())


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
@pytest.mark.parametrize("size_bytes", [CHUNK, LARGE])
def test_an_aborted_write_leaves_no_object(rig, size_bytes):
    writer = rig.store.open_writer("run/object", size_bytes)
    writer.append(rig.pool.acquire(), CHUNK)
    writer.abort()
    assert rig.store.size("run/object") is None
    assert list(rig.store.list_keys("run/")) == []


@on_all
def test_what_is_absent_is_no_error(rig):
    rig.store.delete("run/absent")
    rig.store.prune("run/")
    assert rig.store.size("run/absent") is None
    assert rig.store.read_note("run/absent") is None
    assert list(rig.store.list_folders()) == []


@on_keeping
def test_listing_and_deleting_keep_to_their_prefix(rig):
    for key in ("run/a/b/deep", "run/top", "run-2/other", "loose"):
        rig.store.write_note(key, b"x")
    assert sorted(rig.store.list_keys("run/")) == ["run/a/b/deep", "run/top"]
    assert sorted(rig.store.list_folders()) == ["run", "run-2"]
    for key in list(rig.store.list_keys("run/")):
        rig.store.delete(key)
    rig.store.prune("run/")
    assert list(rig.store.list_folders()) == ["run-2"]


@on_keeping
def test_notes_are_whole_and_not_counted(rig):
    rig.store.write_note("run/note.json", b"first, and longer")
    rig.store.write_note("run/note.json", b"second")
    assert rig.store.read_note("run/note.json") == b"second"
    assert rig.meters.drain().storage_bytes == 0


@on_all
def test_it_describes_itself(rig):
    assert json.loads(json.dumps(rig.store.describe()))["kind"] == rig.store.location.scheme
