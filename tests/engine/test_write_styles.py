"""Unflushed writes, temporary names, presence checks and very many folders, on both engines."""

import ctypes
import errno
import os

import pytest

from storagebench.engine.base import Op, run_all
from storagebench.errors import RunFailed
from storagebench.measure.meters import FLUSH_CALLS
from storagebench.runs.running.run_data import Marker, remove_run_data
from storagebench.storage.posix import store as posix_store
from storagebench.storage.store import TEMPORARY_ENDING
from tests.engine.conftest import CHUNK
from tests.engine.rig import ENGINES, path_of, replaced

SIZE = 2 * CHUNK + 5


def names(folder):
    return sorted(path.name for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize("io_mode", ["auto", "buffered"])
def test_unflushed_writes_are_whole_and_cold_after_a_flush(new_rig, io_mode):
    hint = {"fadvise": "none"} if io_mode == "buffered" else {}
    rig, flushed = new_rig(io_mode=io_mode, shape_changes={"flushes": False}, **hint), []
    with replaced("fsync", lambda real, descriptor: flushed.append(descriptor)):
        rig.write("a/b/object", SIZE)
    assert not flushed
    rig.meters.drain()
    rig.run(Op("flush", ""))
    totals = rig.meters.drain()
    assert totals.histograms[FLUSH_CALLS].count == 1
    assert totals["drive.0.busy_ns"] >= totals.histograms[FLUSH_CALLS].sum_ns
    assert rig.read("a/b/object", SIZE).cached_share == 0
    assert rig.meters.drain()["verified_bytes"] == SIZE


def test_a_failed_flush_names_the_target(new_rig, disk_path):
    (disk_path / "gone").mkdir()
    rig = new_rig(disk_path / "gone")
    (disk_path / "gone").rmdir()
    with pytest.raises(RunFailed, match=r"Cannot flush .*gone"):
        rig.run(Op("flush", ""))


def test_a_file_is_flushed_then_renamed_then_its_folder_is_flushed(new_rig, disk_path):
    rig, seen = new_rig(shape_changes={"renames": True}), []

    def note(real, descriptor):
        seen.append((os.path.basename(path_of(descriptor)), names(disk_path)))

    with replaced("fsync", note):
        rig.write("a/object", SIZE)
    temporary = "object" + TEMPORARY_ENDING
    assert seen[-2:] == [(temporary, [temporary]), ("a", ["object"])]
    rig.read("a/object", SIZE)
    assert rig.meters.drain()["verified_bytes"] == SIZE


def test_a_failed_write_keeps_the_earlier_file_and_leaves_no_temporary_one(new_rig, disk_path):
    rig = new_rig(shape_changes={"renames": True})
    rig.write("object", SIZE)

    def fail(*_):
        raise OSError(errno.EIO, "")

    with replaced("pwritev", fail), pytest.raises(RunFailed, match="Cannot write"):
        rig.write("object", SIZE, generation=1)
    rig.read("object", SIZE)
    (disk_path / "folder").mkdir()
    with pytest.raises(RunFailed, match=r"Cannot rename .*folder: Is a directory"):
        rig.write("folder", SIZE)
    assert names(disk_path) == ["object"]


def test_presence_is_checked_first_and_only_if_asked(new_rig, disk_path):
    checking = new_rig(shape_changes={"checks_presence": True})
    checking.write("file", 10)
    checking.read("file", 10)
    with pytest.raises(RunFailed, match="Cannot inspect"):
        checking.write("file/below", 10)
    with pytest.raises(RunFailed, match="Cannot create"):
        new_rig().write("file/below", 10)


def test_clean_up_claims_temporary_names_in_deep_folders(new_rig, disk_path):
    rig, progress = new_rig(), []
    marker = Marker(id="1", workload="", supervisor_host="", run_folder="", key_pattern=r"a/b/c/x")
    marker.write(rig.store)
    rig.write(f"{marker.prefix}a/b/c/x{TEMPORARY_ENDING}", 10)
    remove_run_data(rig.store, rig.engine, marker, lambda: progress.append(1))
    assert not list(disk_path.iterdir())
    # The file and each folder, so that a million folders do not look like a stall.
    assert len(progress) == 5


class _HeapUse(ctypes.Structure):
    _fields_ = (
        ("before", ctypes.c_size_t * 7),
        ("used", ctypes.c_size_t),
        ("after", ctypes.c_size_t * 2),
    )


def test_the_store_forgets_folders(new_rig, monkeypatch):
    monkeypatch.setattr(posix_store, "MAX_KNOWN_FOLDERS", 8)
    rig = new_rig()
    with replaced("fsync", lambda *_: None):
        for kind in ("write", "read"):
            run_all(rig.engine, (rig.op(kind, f"{n % 50}/x/{n}", 1) for n in range(100)), len)
    assert rig.meters.drain()["verified_bytes"] == 100
    assert len(rig.store._made_folders) < 16
    assert len(rig.store._folder_flushes._locks) < 16


@pytest.mark.parametrize("engine", [ENGINES[1]])
def test_the_native_engine_forgets_folders(new_rig):
    heap_use = ctypes.CDLL(None).mallinfo2
    heap_use.restype = _HeapUse
    rig = new_rig(shape_changes={"flushes": False})

    def heap_after(batches):
        for batch in batches:
            # In one lane and cancelled at once, so that few of the folders are really made.
            keys = (f"{batch}/{number}/x" for number in range(5000))
            rig.engine.submit([rig.op("write", key, 0, lane=0) for key in keys])
            rig.engine.cancel()
        return heap_use().used

    before = heap_after(range(4))
    # Keeping them all would take over 6 MB.
    assert heap_after(range(4, 14)) - before < 2_000_000
