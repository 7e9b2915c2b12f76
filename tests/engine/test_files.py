"""What both engines do on files: the same bytes, short transfers, hints, durability and errors."""

import errno
import os
import threading
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from storagebench.engine.base import Op
from storagebench.errors import Refused, RunFailed
from storagebench.measure import page_cache
from storagebench.measure.payload import ROW_BYTES
from storagebench.storage.posix import files
from tests.engine.conftest import CHUNK
from tests.engine.rig import PAYLOAD, needs_native, path_of, ranges_of, replaced

SIZE = 5 * CHUNK + 1234


def round_trip(rig):
    rig.meters.drain()
    rig.write("a/object", SIZE)
    rig.read("a/object", SIZE)
    totals = rig.meters.drain()
    assert totals["storage.write.bytes"] == totals["verified_bytes"] == SIZE


def failing(error_number):
    def fail(real, *arguments):
        raise OSError(error_number, os.strerror(error_number))

    return fail


def flip(path, offset):
    with open(path, "r+b") as file:
        file.seek(offset)
        byte = file.read(1)[0]
        file.seek(offset)
        file.write(bytes([byte ^ 1]))


@pytest.mark.parametrize("size_bytes", [0, 1, 4099, 2 * ROW_BYTES + 13])
@pytest.mark.parametrize("io_mode", ["direct", "buffered"])
def test_a_file_holds_exactly_the_payload(new_rig, disk_path, size_bytes, io_mode):
    new_rig(io_mode=io_mode, chunk_size=3 * CHUNK).write("é/object", size_bytes)
    expected = bytearray(size_bytes)
    PAYLOAD.content(0, "é/object").fill(memoryview(expected), 0)
    assert (disk_path / "é/object").read_bytes() == expected


@needs_native
def test_each_engine_reads_what_the_other_wrote_and_counts_the_same(new_rig, engine):
    counted = []
    for rig in (new_rig(), new_rig(engine="threads" if engine == "native" else "native")):
        rig.write(f"by-{rig.engine.name}", SIZE)
        rig.read(f"by-{engine}", SIZE, shared=False)
        totals = rig.meters.drain()
        counts = {name: n for name, n in totals.counters.items() if n and not name.endswith("_ns")}
        counted.append((counts, {name: h.count for name, h in totals.histograms.items()}))
        assert totals["call_ns"] > 0 < totals["drive.0.busy_ns"]
    assert counted[0] == counted[1]


def test_histograms_hold_the_completions_latencies(new_rig):
    rig = new_rig()
    writes = rig.run(*(rig.op("write", f"k{n}", 100) for n in range(30)))
    found = rig.meters.drain().histograms["storage.write"]
    expected = type(found)()
    for done in writes:
        expected.record(done.latency_ns)
    assert found == expected


@pytest.mark.parametrize("verify", ["sampled", "full"])
def test_verification_finds_what_the_payload_does(new_rig, disk_path, verify):
    rig, content = new_rig(verify=verify, chunk_size=2 * ROW_BYTES), PAYLOAD.content(0, "object")
    size_bytes, sampled_at = ROW_BYTES + 9000, 8 * PAYLOAD.sampled_word
    rig.write("object", size_bytes)
    places = st.integers(0, size_bytes - 1)
    samples = st.integers(0, size_bytes // 4096).map(lambda block: 4096 * block + sampled_at)

    @given(wrong=places | samples, before=st.integers(0, 9000), after=st.integers(1, 9000))
    def check(wrong, before, after):
        offset = max(wrong - before, 0)
        flip(disk_path / "object", wrong)
        data = memoryview((disk_path / "object").read_bytes())[offset : wrong + after]
        try:
            rig.read("object", size_bytes, ranges=ranges_of((offset, len(data))))
            message = None
        except RunFailed as error:
            message = error.message
        flip(disk_path / "object", wrong)
        found = content.first_mismatch(data, offset, sampled=verify == "sampled")
        assert found == wrong or (found is None and verify == "sampled")
        expected = f"Wrong data read back from {disk_path}/object at offset {wrong}."
        assert message == (None if found is None else expected)
        assert rig.meters.drain()["mismatches"] == (found is not None)

    check()


@pytest.mark.parametrize(("io_mode", "most_bytes"), [("direct", 8192), ("buffered", 5001)])
def test_short_writes_and_reads_are_finished(new_rig, io_mode, most_bytes):
    calls = []

    def short(real, descriptor, parts, offset):
        calls.append(offset)
        return real(descriptor, [parts[0][:most_bytes]], offset)

    with replaced("pwritev", short), replaced("preadv", short):
        round_trip(new_rig(io_mode=io_mode))
    assert len(calls) >= 2 * SIZE / most_bytes


@pytest.mark.parametrize(
    ("call", "stand_in", "words"),
    [
        ("pwritev", lambda *_: 0, "Cannot write .*object: the file system accepts no more data"),
        (
            "pwritev",
            failing(errno.ENOSPC),
            "Cannot write .*No space .* needs 321 KiB, .* free.* Free",
        ),
        ("fsync", failing(errno.EIO), "Cannot flush .*object: Input/output error.* the device"),
    ],
)
def test_a_failed_write_names_its_cause_and_leaves_no_file(
    new_rig, disk_path, call, stand_in, words
):
    rig = new_rig()
    with replaced(call, stand_in), pytest.raises(RunFailed, match=words):
        rig.write("object", SIZE)
    assert list(disk_path.iterdir()) == []
    assert rig.meters.drain()["storage.errors"] == 1
    round_trip(rig)


@pytest.mark.parametrize(
    ("stand_in", "words"),
    [
        (lambda *_: 0, f"Cannot read .*object: it ends early, after 0 of its {SIZE:,} bytes"),
        (failing(errno.EIO), "Cannot read .*object: Input/output error"),
    ],
)
def test_a_failed_read_names_its_cause(new_rig, stand_in, words):
    rig = new_rig()
    rig.write("object", SIZE)
    with replaced("preadv", stand_in), pytest.raises(RunFailed, match=words):
        rig.read("object", SIZE, shared=False)


def test_a_vanished_target_is_not_made_again(new_rig, disk_path):
    rig = new_rig(disk_path / "gone")
    with pytest.raises(RunFailed, match=r"Cannot create .*a/object: No such .* still mounted"):
        rig.write("a/object", 1)
    assert list(disk_path.iterdir()) == []


def test_auto_falls_back_where_direct_io_is_refused_and_says_so(new_rig, mount):
    folder = mount("ramfs", "mode=755")
    rig = new_rig(folder)
    round_trip(rig)
    assert rig.store.describe()["io_mode"] == "buffered"
    assert [finding.rule for finding in rig.findings] == ["io-mode"]
    with pytest.raises(Refused, match="refuses direct I/O"):
        round_trip(new_rig(folder, io_mode="direct"))


def test_auto_falls_back_when_only_the_first_write_is_refused(new_rig):
    refusals = [OSError(errno.EINVAL, "Invalid argument")]

    def refuse_once(real, *arguments):
        if refusals:
            raise refusals.pop()
        return real(*arguments)

    rig = new_rig()
    with replaced("pwritev", refuse_once):
        round_trip(rig)
    assert rig.store.describe()["io_mode"] == "buffered"


def test_a_mounted_bucket_gets_the_flags_that_help_and_runs_with_them(
    new_rig, mount, monkeypatch, disk_path
):
    """A stand-in that takes writes only in order, and neither allocates nor renames."""
    second_chunk_came = threading.Event()

    def in_order(real, descriptor, parts, offset):
        if offset:
            second_chunk_came.set()
        elif rig.engine.setup.depth > 1:
            second_chunk_came.wait(30)
        if offset != os.fstat(descriptor).st_size or rig.engine.setup.depth > 1 < offset:
            raise OSError(errno.EINVAL, "Invalid argument")
        return real(descriptor, parts, offset)

    monkeypatch.setattr(files, "_FIRST_CHUNK_SECONDS", 0.01)
    monkeypatch.setattr(os, "replace", failing(errno.ENOSYS))
    # Too small to allocate the file in advance.
    folder = mount("tmpfs", "size=128k")
    with replaced("pwritev", in_order):
        rig = new_rig(folder)
        with pytest.raises(RunFailed, match=r"mounted bucket .* --io-threads 1 --io-mode buffered"):
            rig.write("object", SIZE)
        assert rig.findings == []
        rig = new_rig(io_threads=1, io_mode="buffered")
        round_trip(rig)
    rig.store.put_metadata("note", b"whole")
    assert sorted(path.name for path in disk_path.iterdir()) == ["a", "note"]
    assert rig.store.get_metadata("note") == b"whole"


@pytest.mark.parametrize(
    ("values", "stays_cached"),
    [
        ({"io_mode": "direct"}, False),
        ({"io_mode": "buffered"}, False),
        ({"io_mode": "buffered", "fadvise": "none"}, True),
        ({"io_mode": "buffered", "fadvise": "sequential"}, True),
    ],
)
def test_the_mode_and_the_hint_decide_what_stays_cached(new_rig, disk_path, values, stays_cached):
    rig = new_rig(**values)
    rig.write("object", SIZE)
    with open(disk_path / "object", "rb") as file:
        assert (page_cache.cached_share(file.fileno(), SIZE) > 0.5) == stays_cached
    assert rig.read("object", SIZE).cached_share == 0


def test_a_file_that_cannot_be_evicted_is_counted_as_cached(new_rig, memory_path):
    rig = new_rig(memory_path, io_mode="buffered")
    rig.write("object", SIZE)
    assert rig.run(Op("evict", "object"))[0].cached_share == 1
    rig.read("object", SIZE)
    totals = rig.meters.drain()
    assert totals["cache.cached_bytes"] == totals["cache.probed_bytes"] == SIZE


def test_a_read_of_an_evicted_file_takes_the_share_that_it_is_given(new_rig):
    rig = new_rig()
    rig.write("object", CHUNK)
    rig.read("object", CHUNK, is_evicted=True, cached_share=0.25)
    rig.read("object", CHUNK, is_evicted=True)
    totals = rig.meters.drain()
    assert (totals["cache.cached_bytes"], totals["cache.probed_bytes"]) == (CHUNK / 4, CHUNK)


@pytest.mark.parametrize(("io_mode", "is_sampled"), [("direct", True), ("buffered", False)])
def test_only_direct_io_may_leave_a_file_unprobed(new_rig, io_mode, is_sampled):
    rig = new_rig(io_mode=io_mode)
    rig.write("object", SIZE)
    shares = [done.cached_share for done in rig.run(*[Op("evict", "object")] * 2000)]
    assert (None in shares) == is_sampled
    assert 0 in shares[-1000:]


def test_a_write_ends_only_after_the_whole_file_and_its_folders_are_flushed(new_rig, disk_path):
    flushed = []

    def note(real, descriptor):
        flushed.append((path_of(descriptor), os.fstat(descriptor).st_size))

    with replaced("fsync", note):
        new_rig().write("a/object", SIZE)
    assert [path for path, _ in flushed] == [str(disk_path / n) for n in ("", "a/object", "a")]
    assert flushed[1][1] == SIZE


def test_a_flush_of_the_folder_serves_only_the_files_created_before_it(new_rig):
    flushed, both_are_open = [], threading.Barrier(2, timeout=30)

    def note(real, descriptor):
        name = Path(path_of(descriptor)).name
        if name in ("first", "second"):
            both_are_open.wait()
        flushed.append(name)

    rig = new_rig()
    rig.write("a/earlier", 0)
    with replaced("fsync", note):
        rig.run(rig.op("write", "a/first", 0), rig.op("write", "a/second", 0))
        assert sorted(flushed) == ["a", "first", "second"]
        rig.write("a/third", 0)
    assert flushed[3:] == ["third", "a"]


@pytest.mark.parametrize("key", ["../victim", "a/../../victim", "/victim", "a\0b"])
def test_a_key_cannot_leave_the_location(new_rig, disk_path, key):
    with pytest.raises(RunFailed, match="points outside"):
        new_rig(disk_path / "inner").run(Op("delete", "fine"), Op("delete", key))
