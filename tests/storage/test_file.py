"""What is particular to files: short transfers, refused direct I/O, hints and durability."""

import errno
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from storagebench.errors import Refused, RunFailed
from storagebench.measure import page_cache
from storagebench.measure.meters import Meters
from storagebench.measure.payload import Payload
from storagebench.storage.backends import open_store
from storagebench.storage.buffers import BufferPool
from storagebench.storage.data_wait import DataWait
from storagebench.storage.location import Location
from storagebench.storage.mover import Mover
from storagebench.storage.settings import StoreSettings
from storagebench.storage.store import IoShape, StoreContext

SHAPE = IoShape(threads=2, chunk_bytes=64 << 10, buffers=3)
SIZE = 5 * SHAPE.chunk_bytes + 1234
CONTENT = Payload("nonce").content(0, "object")


class Rig:
    def __init__(self, folder, **settings):
        self.meters, self.findings = Meters(), []
        context = StoreContext(SHAPE, self.meters, report=self.findings.append)
        self.store = open_store(Location.parse(str(folder)), StoreSettings(**settings), context)
        pool, data_wait = BufferPool(SHAPE.buffers, SHAPE.chunk_bytes), DataWait(2, self.meters)
        self.mover = Mover(
            self.store, SHAPE, pool, data_wait, self.meters, "full", threading.Event()
        )

    def round_trip(self):
        self.mover.write("a/object", SIZE, CONTENT)
        self.mover.read("a/object", SIZE, CONTENT, readers=2)
        totals = self.meters.drain()
        assert totals["storage.write.bytes"] == totals["verified_bytes"] == SIZE


@pytest.mark.parametrize(("io_mode", "most_bytes"), [("direct", 8192), ("buffered", 5001)])
def test_short_writes_and_reads_are_finished(disk_path, monkeypatch, io_mode, most_bytes):
    for name in ("pwritev", "preadv"):

        def short(descriptor, parts, offset, real=getattr(os, name)):  # noqa: B008
            return real(descriptor, [parts[0][:most_bytes]], offset)

        monkeypatch.setattr(os, name, short)
    Rig(disk_path, io_mode=io_mode).round_trip()


def test_a_write_that_moves_nothing_fails_and_leaves_no_file(disk_path, monkeypatch):
    rig = Rig(disk_path)
    with monkeypatch.context() as patch, pytest.raises(RunFailed, match="accepts no more data"):
        patch.setattr(os, "pwritev", lambda *_: 0)
        rig.mover.write("object", SIZE, CONTENT)
    assert list(disk_path.iterdir()) == []
    assert rig.meters.drain()["storage.errors"] == 1
    rig.round_trip()  # every buffer came back to the pool


def test_auto_falls_back_where_direct_io_is_refused_and_says_so(mount):
    folder = mount("ramfs", "mode=755")
    rig = Rig(folder)
    rig.round_trip()
    assert rig.store.describe()["io_mode"] == "buffered"
    assert [finding.rule for finding in rig.findings] == ["io-mode"]
    with pytest.raises(Refused, match="refuses direct I/O"):
        Rig(folder, io_mode="direct").round_trip()


def test_auto_falls_back_when_only_the_first_write_is_refused(disk_path, monkeypatch):
    real, refusals = os.pwritev, [OSError(errno.EINVAL, "Invalid argument")]

    def refuse_once(*arguments):
        if refusals:
            raise refusals.pop()
        return real(*arguments)

    monkeypatch.setattr(os, "pwritev", refuse_once)
    rig = Rig(disk_path)
    rig.round_trip()
    assert rig.store.describe()["io_mode"] == "buffered"


@pytest.mark.parametrize(
    ("settings", "stays_cached"),
    [
        ({"io_mode": "direct"}, False),
        ({"io_mode": "buffered"}, False),
        ({"io_mode": "buffered", "fadvise": "none"}, True),
        ({"io_mode": "buffered", "fadvise": "sequential"}, True),
    ],
)
def test_the_mode_and_the_hint_decide_what_stays_cached(disk_path, settings, stays_cached):
    Rig(disk_path, **settings).mover.write("object", SIZE, CONTENT)
    with open(disk_path / "object", "rb") as file:
        assert (page_cache.cached_share(file.fileno(), SIZE) > 0.5) == stays_cached


def test_a_write_returns_only_after_the_whole_file_and_its_folders_are_flushed(
    disk_path, monkeypatch
):
    flushed, real = [], os.fsync

    def fsync(descriptor):
        flushed.append((os.readlink(f"/proc/self/fd/{descriptor}"), os.fstat(descriptor).st_size))
        real(descriptor)

    monkeypatch.setattr(os, "fsync", fsync)
    Rig(disk_path).mover.write("a/object", SIZE, CONTENT)
    assert [path for path, _ in flushed] == [
        str(disk_path / name) for name in ("", "a/object", "a")
    ]
    assert flushed[1][1] == SIZE


def test_a_flush_of_the_folder_serves_only_the_files_created_before_it(disk_path, monkeypatch):
    flushed = []
    monkeypatch.setattr(os, "fsync", lambda at: flushed.append(os.readlink(f"/proc/self/fd/{at}")))
    store = Rig(disk_path).store
    first, second = store.open_writer("first", 0), store.open_writer("second", 0)
    first.commit()
    third = store.open_writer("third", 0)
    second.commit()
    third.commit()
    assert flushed == [str(disk_path / name) for name in ("first", "", "second", "third", "")]


def test_a_key_cannot_leave_the_location(disk_path):
    with pytest.raises(RunFailed, match="points outside"):
        Rig(disk_path / "inner").store.delete("../victim")


def test_a_lease_goes_back_to_the_pool_only_once():
    pool = BufferPool(2, 4096)
    first = pool.acquire()
    first.release()
    second = pool.acquire()
    first.release()
    assert pool.acquire().memory is not second.memory


def test_reads_of_a_file_that_was_evicted_for_them_do_not_evict_it_again(disk_path, monkeypatch):
    rig, evicted = Rig(disk_path), []
    rig.mover.write("object", SIZE, CONTENT)
    monkeypatch.setattr(rig.store, "evict", evicted.append)
    rig.mover.evict("object", reads=2)
    for evictions in (1, 1, 2):
        rig.mover.read("object", SIZE, CONTENT)
        assert len(evicted) == evictions


@pytest.mark.parametrize(("io_mode", "is_sampled"), [("direct", True), ("buffered", False)])
def test_only_direct_io_may_leave_a_file_unprobed(disk_path, io_mode, is_sampled):
    rig = Rig(disk_path, io_mode=io_mode)
    rig.mover.write("object", SIZE, CONTENT)
    assert (None in [rig.store.evict("object") for _ in range(200)]) == is_sampled


@pytest.mark.parametrize("readers", [1, 2])
def test_a_reads_latency_ends_before_its_last_piece_is_checked(disk_path, readers):
    rig, checks_began_ns = Rig(disk_path), []
    rig.mover.write("object", SIZE, CONTENT)

    def check(offset, data):
        checks_began_ns.append(time.perf_counter_ns())
        time.sleep(0.05)

    began_ns = time.perf_counter_ns()
    transfer = rig.mover.read_ranges("object", SIZE, [(0, SIZE)], check, readers=readers)
    assert 0 < transfer.host_ns < transfer.latency_ns <= max(checks_began_ns) - began_ns


def test_a_shared_reads_latency_leaves_out_its_wait_for_a_thread(tmp_path):
    mover, all_held = Rig(tmp_path).mover, threading.Barrier(SHAPE.threads + 1, timeout=30)
    mover.write("object", SIZE, CONTENT)
    released_at = []

    def hold(offset, data):
        all_held.wait()
        time.sleep(0.5)
        released_at.append(time.perf_counter_ns())

    ranges = [(0, SHAPE.threads * SHAPE.chunk_bytes)]
    with ThreadPoolExecutor(1) as other:
        holding = other.submit(mover.read_ranges, "object", SIZE, ranges, hold, readers=2)
        all_held.wait()
        latency_ns, _ = mover.read("object", SIZE, CONTENT, readers=2)
        holding.result()
    # Beside the reads themselves it holds only the opening of the file.
    assert latency_ns < time.perf_counter_ns() - min(released_at) + 0.25e9
