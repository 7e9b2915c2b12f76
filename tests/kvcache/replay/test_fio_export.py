import json
import shutil
import subprocess
from pathlib import Path

import pytest

from storagebench.errors import BadSetting
from storagebench.units import GIB, KIB
from storagebench.workloads.replay.fio_export import export_fio
from storagebench.workloads.replay.spec import FioExportSpec
from storagebench_tui.cli.main import run

ROWS = (
    (0, "Read", 68 * KIB, "old"),
    (0, "Write", 256 * KIB, "a"),
    (0.5, "Write", 100 * KIB - 7, "b"),
    (0.5, "Read", 256 * KIB, "a"),
    (1, "Write", 300 * KIB, "c"),
    (1, "Read", 300 * KIB, "c"),
    (1, "Read", 100 * KIB - 7, "b"),
)


def export(trace, job, **more):
    values = {"trace": str(trace), "output": str(job), "chunk_size": "64KiB", "io_threads": 1}
    return export_fio(FioExportSpec.parse(values | more))


@pytest.mark.skipif(not shutil.which("fio"), reason="fio is not installed")
@pytest.mark.parametrize(("speedup", "threads", "room_kib"), [(0, 1, 400), (2, 16, 0)])
def test_fio_moves_the_bytes_of_the_slice_at_its_pace(
    io_trace, tmp_path, speedup, threads, room_kib
):
    drive = tmp_path / "my drive"
    drive.mkdir()
    settings = {"cache_dir": str(drive), "storage_capacity_gb": room_kib * KIB / GIB}
    settings["io_threads"] = threads
    done = export(io_trace(*ROWS), tmp_path / "kv job.fio", trace_speedup=speedup, **settings)
    ran = subprocess.run(["fio", "--output-format=json", done.job], capture_output=True, timeout=90)
    assert ran.returncode == 0, ran.stderr
    before, replay = json.loads(ran.stdout)["jobs"]
    assert before["write"]["io_bytes"] >= done.bytes_made_beforehand == 68 * KIB
    assert replay["write"]["io_bytes"] == done.write_bytes == 656 * KIB
    assert replay["read"]["io_bytes"] == done.read_bytes == 724 * KIB
    assert replay["read"]["runtime"] >= (450 if speedup else 0)
    assert not list(drive.iterdir())


def test_a_read_covers_what_its_write_did_and_room_is_reused(io_trace, tmp_path):
    done = export(io_trace(*ROWS), tmp_path / "kv.fio", storage_capacity_gb=400 * KIB / GIB)
    calls = [line.split() for line in Path(done.iologs[0]).read_text().splitlines()[3:-1]]

    def extents(time, verb):
        return [(int(call[3]), int(call[4])) for call in calls if call[0:3:2] == [time, verb]]

    assert extents("1000001", "read") == extents("1000001", "write") + extents("500001", "write")
    assert max(int(call[3]) + int(call[4]) for call in calls) == done.space_needed_bytes


def test_nothing_is_overwritten_and_no_path_is_misread(io_trace, tmp_path):
    (tmp_path / "mine-0.iolog").write_text("mine")
    with pytest.raises(BadSetting, match="already exists"):
        export(io_trace(*ROWS), tmp_path / "mine.fio")
    with pytest.raises(BadSetting, match="cannot name"):
        export(io_trace(*ROWS), tmp_path / "kv.fio", cache_dir="a:b")
    assert (tmp_path / "mine-0.iolog").read_text() == "mine"
    assert not list(tmp_path.glob("*.fio"))


def test_an_assumed_time_unit_is_shown_and_flagged(tmp_path, capsys):
    trace = tmp_path / "counted.csv"
    rows = "0,Write,4096,Tier-2,a,Evict\n500,Read,4096,Tier-2,a,Decode\n"
    trace.write_text("Timestamp,Operation,Object_Size_Bytes,Tier,Key,Phase\n" + rows)
    assert run(["kvcache", "export-fio", str(trace), "--output", str(tmp_path / "a.fio")]) == 0
    assert "They were read as seconds" in " ".join(capsys.readouterr().out.split())
    stated = export(trace, tmp_path / "b.fio", trace_time_unit="ms")
    assert (stated.time_unit, stated.scheduled_seconds, stated.findings) == ("ms", 0.5, [])
