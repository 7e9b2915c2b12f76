"""Each fault, on each workload: a bounded end, its exit code, a partial result, nothing left."""

import os
import shutil
import signal
import subprocess
from contextlib import suppress
from itertools import cycle

import psutil
import pytest

from tests.product import command, finish, start, wait_for, wait_for_state

LONG_RUNS = {
    "checkpointing": "checkpointing run --checkpoint-size 2MiB --num-checkpoints-write 1000 "
    "--time-between-checkpoints 0.2",
    "kvcache": "kvcache run --model tiny-1b --context-scale 0.005 --num-users 2 --duration 200 "
    "--gpu-mem-gb 0 --cpu-mem-gb 0 --storage-capacity-gb 0.5 --generation-mode none",
    # Its faults strike in the restore, where a rank also waits for the others' planning.
    "reshard": "checkpointing run --checkpoint-size 2MiB --save-layout tp=1 --restore-layout tp=2 "
    "--num-checkpoints-write 1 --num-checkpoints-read 1000 --time-between-checkpoints 0.2",
    "objects": "objects run --num-objects 200000 --object-size 8KiB --io-threads 2",
    "replay": "kvcache replay",
}
TRACE = "Timestamp,Operation,Object_Size_Bytes,Tier,Key,Phase\n" + "".join(
    f"{1_700_000_000 + row / 10},Write,65536,Tier-2,key{row},Evict\n" for row in range(2000)
)


def on(*workloads):
    """A fault that the supervisor alone handles is tried only where a workload changes it."""
    return pytest.mark.parametrize("workload", workloads)


class Scene:
    def __init__(self, root, workload, target=None):
        self.results, self.target = root / "results", target or root / "target"
        self.target.mkdir(exist_ok=True)
        self.theirs = self.target / "their_model_states.pt"
        self.theirs.write_text("theirs")
        places = ["--results-dir", self.results, "--target", self.target]
        words = LONG_RUNS[workload].split()
        if workload == "replay":
            words.append(root / "trace.csv")
            words[-1].write_text(TRACE)
        self.arguments = [*words, "--num-processes", 2, "--json", *places]
        self.restores = workload == "reshard"

    def is_under_way(self, state):
        moving = [phase for phase, totals in state.totals.items() if totals.storage_bytes]
        return "read" in moving if self.restores else moving

    def start(self, *flags, until=None):
        self.process = start(*self.arguments, *flags, start_new_session=True)
        self.folder = wait_for_state(self.results, until or self.is_under_way)
        supervisor = psutil.Process(self.process.pid)
        self.ranks = wait_for(lambda: len(found := supervisor.children()) == 2 and found)

    def ends(self, code, status, words):
        outcome = finish(self.process)
        result = outcome.document
        assert (outcome.code, result["status"], result["partial"]) == (code, status, True)
        assert words in result["error"]
        assert outcome.stderr.count(result["error"]) == 1
        assert self.folder.result().model_dump(mode="json") == result
        assert not self.ranks_alive()
        return result

    def ranks_alive(self):
        with suppress(psutil.NoSuchProcess):
            return any(rank.is_running() and rank.status() != "zombie" for rank in self.ranks)

    def assert_only_theirs_is_left(self):
        assert list(self.target.iterdir()) == [self.theirs]
        assert self.theirs.read_text() == "theirs"


@pytest.fixture
def scene(tmp_path, workload):
    return Scene(tmp_path, workload)


@pytest.mark.parametrize(
    ("workload", "number"), list(zip(LONG_RUNS, cycle([signal.SIGINT, signal.SIGTERM])))
)
def test_a_signal_stops_the_run(scene, number):
    scene.start()
    os.killpg(scene.process.pid, number)
    result = scene.ends(130, "stopped", "stopped")
    assert result["phases"][-1]["bytes"] > 0
    assert not result["phases"][-1]["complete"]
    scene.assert_only_theirs_is_left()


@pytest.mark.parametrize(
    ("stage", "flags"),
    [
        ("start-up", []),
        ("pause", ["--time-between-checkpoints", 100]),
    ],
)
def test_ctrl_c_in_every_other_stage(tmp_path, stage, flags):
    scene = Scene(tmp_path, "checkpointing")
    for flag in set(flags[::2]) & set(scene.arguments):
        del scene.arguments[(at := scene.arguments.index(flag)) : at + 2]
    scene.start(*flags, until=lambda state: stage == "start-up" or stage in state.totals)
    os.killpg(scene.process.pid, signal.SIGINT)
    scene.ends(130, "stopped", "stopped")
    scene.assert_only_theirs_is_left()


@on("kvcache", "reshard")
def test_a_killed_rank(scene):
    scene.start()
    scene.ranks[1].kill()
    scene.ends(3, "failed", f"(process {scene.ranks[1].pid}) was ended by SIGKILL")
    scene.assert_only_theirs_is_left()


@on("checkpointing")
def test_a_frozen_rank(scene):
    scene.start("--stall-timeout", 5)
    frozen = next(rank for rank in scene.ranks if rank.cmdline()[-3] == "1")
    frozen.suspend()
    scene.ends(3, "failed", "Rank 1 made no progress for 5")
    scene.assert_only_theirs_is_left()


@on("kvcache", "objects")
def test_a_killed_supervisor_takes_its_ranks_along_and_leaves_a_lost_run(scene):
    scene.start()
    scene.process.kill()
    finish(scene.process)
    wait_for(lambda: not scene.ranks_alive())
    result = scene.folder.result()
    assert (result.status, result.partial) == ("lost", True)
    assert result.phases[0].bytes > 0
    scene.assert_only_theirs_is_left()


@on("checkpointing", "kvcache", "objects")
def test_a_full_disk_that_also_holds_the_results(workload, mount):
    disk = mount("tmpfs", "size=3g")
    scene = Scene(disk, workload)
    scene.start()
    used_bytes = shutil.disk_usage(disk).used
    subprocess.run(["mount", "-o", f"remount,size={used_bytes + (8 << 20)}", disk], check=True)
    scene.ends(3, "failed", "No space left on device. Free some space")
    assert scene.folder.reader().advance().ended.status == "failed"
    scene.assert_only_theirs_is_left()


@on(*LONG_RUNS)
def test_a_vanished_target_is_not_made_again(scene):
    scene.start()
    scene.target.rename(scene.target.with_name("elsewhere"))
    scene.ends(3, "failed", "still mounted")
    assert not scene.target.exists()


@on("checkpointing", "replay")
def test_a_read_only_target_is_refused_before_any_io(tmp_path, workload, mount):
    scene = Scene(tmp_path, workload, mount("tmpfs", "size=3g"))
    subprocess.run(["mount", "-o", "remount,ro", scene.target], check=True)
    outcome = command(*scene.arguments)
    assert (outcome.code, outcome.stdout) == (2, "")
    assert "is read-only" in outcome.stderr
    assert not scene.results.exists()


@on("checkpointing")
def test_two_runs_on_one_target_and_a_stranger_in_our_folder(tmp_path, scene):
    scene.start()
    (ours,) = scene.target.glob("storagebench-*")
    (ours / "notes.txt").write_text("theirs")
    flags = "--checkpoint-size 1MiB --num-processes 1 --num-checkpoints-write 1 --json"
    places = ["--target", scene.target, "--results-dir", tmp_path / "other"]
    other = command(
        "checkpointing", "run", *flags.split(), "--time-between-checkpoints", 0, *places
    )
    assert other.code == 0
    assert scene.folder.is_live()
    scene.folder.request_stop()
    scene.ends(130, "stopped", "stopped")
    assert sorted(scene.target.rglob("*")) == [ours, ours / "notes.txt", scene.theirs]
