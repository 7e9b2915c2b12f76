"""Faults that only MPI has. Those that any run can meet are in test_fault_matrix.py."""

import signal

import pytest

from tests.cluster.test_mpi_runs import checkpoint, under_own_launcher
from tests.fault_scene import RUNS, OnFiles, Scene
from tests.product import finish
from tests.simulated_hosts import MPIEXEC, FarHosts, needs_mpi, two_hosts_flags, write_script

pytestmark = needs_mpi


@pytest.fixture
def scene(tmp_path):
    with Scene(tmp_path, "checkpointing", OnFiles(tmp_path / "target"), two_hosts_flags()) as scene:
        yield scene


def test_a_frozen_first_rank_silences_all(scene):
    scene.start(flags="--stall-timeout 5")
    scene.rank(0).suspend()
    scene.ends("failed", "the launcher or rank 0 on localhost")
    scene.assert_only_theirs_is_left()


def test_a_killed_launcher(scene):
    scene.start()
    assert scene.shared_memory
    next(process for process in scene.family if process.name().startswith("mpiexec")).kill()
    scene.ends("failed", "The launcher was ended by SIGKILL")
    scene.assert_only_theirs_is_left()


def test_data_of_lost_ranks_is_removed_from_hosts_with_a_target_of_their_own(tmp_path, scene):
    far = FarHosts(tmp_path)
    scene.target.flags, scene.placement = ["--target", far.own_target], far.flags
    scene.start()
    assert far.leftovers()
    scene.rank(1).kill()
    result = scene.ends("failed", "Rank 1 on 127.0.0.3 was lost. The launcher exited with code")
    assert "ranks 0-1 had started and none had finished" in result["error"]
    assert "EXIT CODE: 9" in result["error"]
    assert not far.leftovers()


@pytest.mark.parametrize("fault", ["ctrl-c", "killed rank"])
def test_faults_under_the_users_own_launcher(tmp_path, scene, fault):
    run = RUNS["checkpointing"]
    scene.follow(under_own_launcher(tmp_path, *f"{run['command']} {run['writing']}".split()))
    if fault == "ctrl-c":
        scene.process.send_signal(signal.SIGINT)
    else:
        scene.rank(1).kill()
    assert finish(scene.process).code != 0
    scene.assert_no_process_is_left()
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
