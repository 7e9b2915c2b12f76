"""Each fault under MPI: a bounded end, its exit code, one message, and nothing of ours left."""

import os
import signal
from contextlib import suppress

import psutil
import pytest

from tests.cluster.test_mpi_runs import checkpoint, under_own_launcher
from tests.product import finish, start, wait_for, wait_for_state
from tests.runs.test_faults import LONG_RUNS, Scene
from tests.simulated_hosts import MPIEXEC, FarHosts, needs_mpi, two_hosts_flags, write_script

pytestmark = needs_mpi
every_workload = pytest.mark.parametrize("workload", LONG_RUNS)


class MpiScene(Scene):
    def start(self, *flags, hosts=None):
        self.follow(start(*self.arguments, *(hosts or two_hosts_flags()), *flags))

    def follow(self, process):
        self.process = process
        self.folder = wait_for_state(self.results, self.is_under_way)
        # All of them must end: ranks, the launcher and its helpers.
        self.ranks = psutil.Process(process.pid).children(recursive=True)
        self.segments = [
            region.path
            for process in self.ranks
            for region in process.memory_maps()
            if region.path.startswith("/dev/shm/")
        ]

    def rank(self, number):
        return next(
            process
            for process in self.ranks
            if process.cmdline()[-1].endswith("mpi_rank")
            and process.environ().get("PMI_RANK") == str(number)
        )

    def ranks_alive(self):
        def alive(process):
            with suppress(psutil.NoSuchProcess):
                return process.is_running() and process.status() != "zombie"

        return any(map(alive, self.ranks))

    def assert_only_theirs_is_left(self):
        wait_for(lambda: not self.ranks_alive())
        super().assert_only_theirs_is_left()
        assert self.segments
        assert not any(map(os.path.exists, self.segments))


@pytest.fixture
def workload():
    return "checkpointing"


@pytest.fixture
def scene(tmp_path, workload):
    return MpiScene(tmp_path, workload)


@every_workload
def test_ctrl_c(scene):
    scene.start()
    scene.process.send_signal(signal.SIGINT)
    assert scene.ends(130, "stopped", "stopped")["phases"][0]["bytes"] > 0
    scene.assert_only_theirs_is_left()


def test_ctrl_c_while_ranks_start(scene):
    scene.process = start(*scene.arguments, *two_hosts_flags())
    scene.folder = wait_for_state(scene.results, lambda state: True)
    supervisor = psutil.Process(scene.process.pid)
    scene.ranks = wait_for(lambda: len(found := supervisor.children(recursive=True)) > 4 and found)
    scene.process.send_signal(signal.SIGINT)
    scene.ends(130, "stopped", "stopped")
    assert list(scene.target.iterdir()) == [scene.theirs]


@every_workload
def test_a_killed_rank(scene):
    scene.start()
    scene.rank(1).kill()
    result = scene.ends(3, "failed", "Rank 1 on 127.0.0.2 was lost. The launcher exited with code")
    assert "ranks 0-1 had started and none had finished" in result["error"]
    assert "EXIT CODE: 9" in result["error"]
    assert not result["phases"][-1]["complete"]
    scene.assert_only_theirs_is_left()


@pytest.mark.parametrize(
    ("rank", "words"),
    [(1, "Rank 1 on 127.0.0.2 made no progress"), (0, "the launcher or rank 0 on localhost")],
)
def test_a_frozen_rank(scene, rank, words):
    scene.start("--stall-timeout", 5)
    scene.rank(rank).suspend()
    scene.ends(3, "failed", words)
    scene.assert_only_theirs_is_left()


def test_a_killed_supervisor(scene):
    scene.start()
    scene.process.kill()
    finish(scene.process)
    scene.assert_only_theirs_is_left()
    result = scene.folder.result()
    assert (result.status, result.partial) == ("lost", True)


def test_a_killed_launcher(scene):
    scene.start()
    next(process for process in scene.ranks if process.name().startswith("mpiexec")).kill()
    scene.ends(3, "failed", "The launcher was ended by SIGKILL")
    scene.assert_only_theirs_is_left()


def test_data_of_lost_ranks_is_removed_from_hosts_with_a_target_of_their_own(tmp_path, scene):
    far = FarHosts(tmp_path)
    scene.arguments[-1] = far.own_target
    scene.start(hosts=far.flags)
    assert far.leftovers()
    scene.rank(1).kill()
    scene.ends(3, "failed", "Rank 1 on 127.0.0.3 was lost")
    assert not far.leftovers()


@pytest.mark.parametrize("fault", ["ctrl-c", "killed rank"])
def test_faults_under_the_users_own_launcher(tmp_path, scene, fault):
    scene.follow(under_own_launcher(tmp_path, *LONG_RUNS["checkpointing"].split()))
    if fault == "ctrl-c":
        scene.process.send_signal(signal.SIGINT)
    else:
        scene.rank(1).kill()
    assert finish(scene.process).code != 0
    scene.assert_only_theirs_is_left()
    result = scene.folder.result()
    assert (result.status, result.partial) == ("stopped" if fault == "ctrl-c" else "failed", True)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (
            "echo no nodes are free; exit 7",
            "exited with code 7. Of 2 ranks, none had started and none had finished. "
            'Its last words: "no nodes are free"',
        ),
        (f'{MPIEXEC} "$@"; echo a late fault >&2; exit 5', "code 5. Of 2 ranks, ranks 0-1 had"),
        (f'shift 2; exec {MPIEXEC} -n 1 "$@"', "world has size 1, not 2; rank 0 reported"),
    ],
    ids=["never starts", "fails at the end", "wrong size"],
)
def test_a_faulty_launcher_fails_the_run(tmp_path, body, words):
    script = f"[ $1 = --version ] && exec echo HYDRA\n{body}"
    launcher = write_script(tmp_path / "launcher", script)
    result = checkpoint(tmp_path, hosts="localhost:2", mpi_bin=launcher)
    assert (result.exit_code, result.partial) == (3, True)
    assert words in result.error
    assert not (tmp_path / "target").exists()


def test_a_missing_mpi_library_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setenv("MPI4PY_LIBMPI", str(tmp_path / "libmpi.so"))
    result = checkpoint(tmp_path, hosts="localhost:1")
    assert "found no MPI library" in result.error
    assert "[mpich]" in result.error
