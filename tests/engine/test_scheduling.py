"""How both engines order, limit, time and stop operations."""

import threading
import time
import weakref
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from storagebench.engine.base import Op, Ranges, wait_for_any
from storagebench.errors import RunFailed
from tests.engine.conftest import CHUNK
from tests.engine.rig import PAYLOAD, Rig, path_of, replaced
from tests.product import wait_for


class Gate:
    """A stand-in for a call that notes each one, and holds it until the gate is opened."""

    def __init__(self, *, is_open=False):
        self.opened, self.lock = threading.Event(), threading.Lock()
        self.calls, self.in_flight, self.most_in_flight = [], 0, 0
        if is_open:
            self.opened.set()

    def __call__(self, real, descriptor, parts, offset):
        with self.lock:
            self.calls.append((Path(path_of(descriptor)).name, offset))
            self.in_flight += 1
            self.most_in_flight = max(self.most_in_flight, self.in_flight)
        self.opened.wait(60)
        moved = real(descriptor, parts, offset)
        with self.lock:
            self.in_flight -= 1
        return moved

    def await_calls(self, count):
        wait_for(lambda: len(self.calls) >= count)


class Observed:
    """The payload, through the calls that any other content gets."""

    def __init__(self, key, on_fill=None, on_check=None):
        self.content = content = PAYLOAD.content(0, key)
        self.checked_bytes, self.describe = content.checked_bytes, content.describe
        self.on_fill, self.on_check = on_fill, on_check

    def fill(self, buffer, offset):
        if self.on_fill:
            self.on_fill(offset)
        self.content.fill(buffer, offset)

    def first_mismatch(self, data, offset, *, sampled):
        if self.on_check:
            self.on_check(offset, len(data))
        return self.content.first_mismatch(data, offset, sampled=sampled)


def reap_all(engine):
    completions = []
    wait_for(lambda: completions.extend(engine.reap(0.1)) or not engine.pending)
    return completions


def test_the_most_urgent_goes_first_and_equals_in_order(new_rig):
    rig, gate = new_rig(io_threads=1), Gate()
    with replaced("pwritev", gate):
        rig.engine.submit([rig.op("write", "open", 1, priority=9)])
        gate.await_calls(1)
        priorities = {"late": 5, "first": 1, "second": 1, "last": 1 << 61, "third": 2}
        rig.engine.submit([rig.op("write", key, 1, priority=p) for key, p in priorities.items()])
        gate.opened.set()
        reap_all(rig.engine)
    assert [key for key, _ in gate.calls] == ["open", "first", "second", "third", "late", "last"]


def test_any_mix_keeps_the_depth_and_each_lanes_order(engine, memory_path):
    chunks_and_lanes = st.tuples(st.integers(0, 5), st.sampled_from([None, 0, 1, 4096]))

    @settings(max_examples=15)
    @given(st.integers(1, 4), st.lists(chunks_and_lanes, min_size=1, max_size=20))
    def check(depth, objects):
        rig = Rig(memory_path, engine, io_threads=depth, chunk_size=4096)
        gate = Gate(is_open=True)
        for kind, call in (("write", "pwritev"), ("read", "preadv")):
            gate.calls.clear()
            ops = [
                rig.op(kind, str(n), 4096 * chunks, lane=lane, priority=-n, shared=n % 3 > 0)
                for n, (chunks, lane) in enumerate(objects)
            ]
            with replaced(call, gate):
                assert sorted(done.op.key for done in rig.run(*ops)) == sorted(op.key for op in ops)
            assert len(set(gate.calls)) == len(gate.calls) == sum(chunks for chunks, _ in objects)
            for lane in (0, 1, 4096):
                numbers = [int(key) for key, _ in gate.calls if objects[int(key)][1] == lane]
                assert numbers == sorted(numbers)
        rig.close()
        assert gate.most_in_flight <= depth

    check()


@pytest.mark.parametrize(("kind", "call"), [("write", "pwritev"), ("read", "preadv")])
def test_one_shared_object_fills_the_depth_and_no_more(new_rig, kind, call):
    rig, gate = new_rig(io_threads=3), Gate()
    rig.write("object", 9 * CHUNK)
    with replaced(call, gate):
        rig.engine.submit([rig.op(kind, "object", 9 * CHUNK)])
        gate.await_calls(3)
        assert sorted(offset for _, offset in gate.calls) == [0, CHUNK, 2 * CHUNK]
        gate.opened.set()
        reap_all(rig.engine)
    assert gate.most_in_flight == 3
    totals = rig.meters.drain()
    assert sum(totals[f"reader.{n}.bytes"] for n in range(3)) == totals["storage.read.bytes"]


def test_spare_buffers_are_filled_while_the_calls_are_in_flight(new_rig):
    rig, gate, filled = new_rig(io_threads=1, num_buffers=3), Gate(), []
    with replaced("pwritev", gate):
        content = Observed("object", on_fill=filled.append)
        rig.engine.submit([rig.op("write", "object", 9 * CHUNK, content=content)])
        wait_for(lambda: len(filled) == 3)
        gate.opened.set()
        reap_all(rig.engine)
    assert [offset for _, offset in gate.calls] == list(range(0, 9 * CHUNK, CHUNK))


def test_ranges_repeat_are_cut_into_chunks_and_stop_at_the_end(new_rig):
    rig, seen = new_rig(), []
    rig.write("object", 3 * CHUNK)
    rows = [(5, 3, 3, 4094), (0, 9, 0, 1), (100, CHUNK + 1, 1, 0), (3 * CHUNK - 2, 50, 1, 0)]
    ranges = Ranges(*np.array(rows, np.int64).T)
    content = Observed("object", on_check=lambda *piece: seen.append(piece))
    rig.read("object", 3 * CHUNK, content=content, ranges=ranges, shared=False)
    assert seen == [
        (5, 3),
        (4099, 3),
        (8193, 3),
        (100, CHUNK),
        (CHUNK + 100, 1),
        (3 * CHUNK - 2, 2),
    ]


@pytest.mark.parametrize("shared", [False, True])
def test_a_reads_latency_ends_before_its_last_chunk_is_verified(new_rig, shared):
    rig, checks_began_ns = new_rig(), []
    rig.write("object", 5 * CHUNK)

    def check(offset, length):
        checks_began_ns.append(time.monotonic_ns())
        time.sleep(0.01)

    began_ns = time.monotonic_ns()
    done = rig.read("object", 5 * CHUNK, content=Observed("object", on_check=check), shared=shared)
    assert 0 < done.first_chunk_ns < done.latency_ns <= max(checks_began_ns) - began_ns
    assert done.host_ns >= 4 * 0.01e9
    assert rig.meters.drain()["data_wait_ns"] >= 0.01e9 / 2


def test_a_writes_latency_leaves_out_queueing_and_making_the_first_chunk(new_rig):
    rig, made_ns, flushed_ns = new_rig(io_threads=1), [], []

    def make(offset):
        time.sleep(0.01)
        made_ns.append(time.monotonic_ns())

    def flush(real, descriptor):
        time.sleep(0.01)
        flushed_ns.append(time.monotonic_ns())

    ops = [rig.op("write", key, 9, content=Observed(key, on_fill=make)) for key in "ab"]
    with replaced("fsync", flush):
        _, second = rig.run(*ops)
    # It holds both flushes, of the file and of its folder.
    assert 2 * 0.01e9 <= second.latency_ns <= time.monotonic_ns() - made_ns[1]
    assert second.host_ns == 0


def test_a_series_reads_each_object_in_turn_and_names_the_one_that_is_wrong(new_rig):
    rig, gate, first = new_rig(), Gate(is_open=True), PAYLOAD.content(0, "a")
    rig.run(*(rig.op("write", key, 99, content=first.following(n)) for n, key in enumerate("abc")))
    series = rig.op("read", "a", 99, more_keys=["b", "c"], lane=1)
    with replaced("preadv", gate):
        assert [done.op for done in rig.run(series, series)] == [series, series]
    assert "".join(key for key, _ in gate.calls) == "abcabc"
    totals = rig.meters.drain()
    assert (totals["storage.read.ops"], totals["verified_bytes"]) == (6, 6 * 99)
    with pytest.raises(RunFailed, match=r"Wrong data read back from .*/c at offset"):
        rig.run(replace(series, more_keys=["c", "b"]))


def test_a_halt_drops_the_queue_and_lets_open_operations_end(new_rig, disk_path):
    rig, gate = new_rig(io_threads=1), Gate()
    with replaced("pwritev", gate):
        lanes = {"open": 1, "behind-it": 1, "queued": 2, "behind-that": 2}
        rig.engine.submit([rig.op("write", key, 3 * CHUNK, lane=n) for key, n in lanes.items()])
        gate.await_calls(1)
        rig.engine.halt()
        gate.opened.set()
        assert [done.op.key for done in reap_all(rig.engine)] == ["open"]
    assert [path.stat().st_size for path in disk_path.iterdir()] == [3 * CHUNK]
    assert rig.write("afterwards", 1, lane=1)


def test_a_cancelled_write_leaves_no_file(new_rig, disk_path):
    rig, gate = new_rig(), Gate()
    with replaced("pwritev", gate):
        rig.engine.submit([rig.op("write", "object", 5000 * CHUNK)])
        gate.await_calls(2)
        threading.Timer(0.05, gate.opened.set).start()
        rig.engine.cancel()
    assert (rig.engine.pending, list(disk_path.iterdir())) == (0, [])
    assert rig.meters.drain()["storage.write.ops"] == 0


def test_the_first_failure_is_raised_once_and_drops_the_rest(new_rig):
    def fail(offset):
        raise RunFailed("No data.")

    rig = new_rig(io_threads=1)
    bad = rig.op("write", "bad", 3 * CHUNK, content=Observed("bad", on_fill=fail))
    with pytest.raises(RunFailed, match="No data"):
        rig.run(bad, rig.op("write", "next", 1))
    assert (rig.engine.pending, rig.engine.reap(0), list(rig.store.list_keys(""))) == (0, [], [])


def test_a_hung_call_neither_blocks_the_end_nor_loses_its_buffer(engine, disk_path):
    rig, gate = Rig(disk_path, engine, stall_seconds=0.2, io_threads=1), Gate()
    with replaced("pwritev", gate):
        rig.engine.submit([rig.op("write", "object", CHUNK)])
        gate.await_calls(1)
        rig.close()
        with pytest.raises(RunFailed, match="stopped answering"):
            rig.engine.submit([Op("delete", "object")])
        memory, workers = weakref.ref(rig.engine.setup.buffers[0].obj), rig.engine._workers
        del rig
        assert memory() is not None
        gate.opened.set()
        for worker in workers:
            worker.join()


def test_closing_ends_the_threads_and_frees_the_buffers(engine, disk_path):
    threads, rig = threading.active_count(), Rig(disk_path, engine)
    rig.write("object", 1)
    memory, meters = weakref.ref(rig.engine.setup.buffers[0].obj), rig.meters
    rig.close()
    del rig
    assert (memory(), threading.active_count()) == (None, threads)
    assert meters.drain()["storage.write.ops"] == 1


def test_one_wait_serves_several_engines(new_rig):
    idle, busy = new_rig(), new_rig()
    busy.engine.submit([busy.op("write", "object", 1)])
    wait_for_any([idle.engine, busy.engine], 200)
    (done,) = busy.engine.take()
    assert done.op.key == "object"
