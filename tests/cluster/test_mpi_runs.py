"""Runs under the real mpiexec."""

import os
import random
import subprocess
import time
from functools import partial
from pathlib import Path

import psutil
import pytest

from storagebench.cluster.placement import start_job
from storagebench.cluster.settings import RankSettings
from storagebench.errors import Refused
from tests.cluster.rank_work import meet
from tests.cluster.test_placement import MLPERF_COMMAND
from tests.product import (
    COMMAND,
    WAIT_SECONDS,
    command,
    finish,
    outcomes,
    run_workload,
    wait_for_state,
)
from tests.s3_server import ENVIRONMENT
from tests.simulated_hosts import HOSTS, MPIEXEC, FarHosts, needs_mpi, two_hosts

pytestmark = needs_mpi
SMALL = {"checkpoint_size": "2MiB", "num_checkpoints_write": 1, "time_between_checkpoints": 0}
SMALL_FLAGS = [f"--{name.replace('_', '-')}={value}" for name, value in SMALL.items()]


def checkpoint(tmp_path, target=None, **settings):
    folder = target or tmp_path / "target"
    return run_workload(
        "checkpointing", tmp_path / "results", checkpoint_folder=folder, **SMALL | settings
    )


@pytest.fixture
def far(tmp_path):
    return FarHosts(tmp_path)


def test_collectives_carry_much_and_keep_their_order(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]), prepend=":")
    settings = RankSettings.parse({"hosts": "localhost:2,127.0.0.2"})
    work, messages = partial(meet, random.Random(0).randbytes(500_000)), []
    deadline = time.monotonic() + WAIT_SECONDS
    with (tmp_path / "log").open("wb") as log:
        job = start_job(settings, 3, work, log)
        try:
            while job.running and time.monotonic() < deadline:
                messages += job.receive(0.1)
        finally:
            job.kill()
    for rank in range(3):
        large, (_, _, everyone) = (m for m in messages if m[0] == rank)
        assert large[1:3] == ("large", True)
        assert everyone == [
            (0, "localhost", True, True),
            (1, "localhost", False, False),
            (2, "127.0.0.2", True, False),
        ]


def test_mlperfs_command_line_runs_on_loopback_and_a_later_run_reads_it_shifted(tmp_path):
    line = MLPERF_COMMAND.replace("node1", " ".join(HOSTS)).replace("/mnt/pfs", str(tmp_path))
    line = line.replace("--closed", "--checkpoint-size 2MiB --json")
    written = command(*line.split(), cwd=tmp_path)
    (phase,) = written.document["phases"]
    assert (written.code, phase["bytes"]) == (0, 2 << 20)
    assert [rank["host"] for rank in phase["ranks"]] == [HOSTS[0]] * 4 + [HOSTS[1]] * 4
    assert [host["ranks"] for host in written.document["hosts"]] == [4, 4]
    assert written.document["hosts_memory_bytes"] == psutil.virtual_memory().total

    target = tmp_path / "checkpoint"
    before = sorted(target.rglob("*"))
    reading = {"num_checkpoints_write": 0, "shift_restore": True, "verify": "full"}
    result = checkpoint(tmp_path, target, hosts=list(HOSTS), **reading)
    assert result.phases[0].verified_bytes == 2 << 20
    sizes = [rank["bytes"] for rank in phase["ranks"]]
    assert [rank.bytes for rank in result.phases[0].ranks] == sizes[4:] + sizes[:4]
    assert outcomes(result, "shared-target") == {"pass"}
    assert sorted(target.rglob("*")) == before


def test_objects_are_shared_out_and_their_histograms_merged(tmp_path):
    many = {"location": tmp_path / "target", "num_objects": 40, "object_size": "4KiB"}
    result = run_workload("objects", tmp_path / "results", **many, **two_hosts())
    assert result.tiers["storage"].read.latency_seconds.count == 40
    assert [(row.host, row.bytes) for row in result.phases[0].ranks] == [
        (host, 20 * 4096) for host in HOSTS
    ]


def test_far_hosts_check_themselves_and_may_each_have_a_target_of_their_own(tmp_path, far):
    result = checkpoint(tmp_path, far.own_target, num_processes=2, **far.settings)
    assert result.status == "completed"
    assert outcomes(result, "shared-target") == {"warning"}
    assert outcomes(result, "space") == outcomes(result, "memory") == {"pass"}
    assert not far.leftovers()


@pytest.mark.parametrize("shared", [True, False])
def test_a_target_that_far_hosts_create_is_flagged_and_removed(tmp_path, far, shared):
    target = f"{tmp_path if shared else far.own_target}/new/folder"
    result = checkpoint(tmp_path, target, num_processes=2, **far.settings)
    (warning,) = (finding for finding in result.findings if finding.rule == "new-target")
    # On a shared target rank 0 comes first, so the other host never finds it missing.
    assert warning.message.startswith(f"On {', '.join(far.names[: 1 if shared else 2])}: ")
    assert outcomes(result, "placement") == {"pass"}
    assert not far.leftovers()
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"shift_restore": True}, r"not shared: 127\.0\.0\.3 cannot see what 127\.0\.0\.2 wrote"),
        ({"checkpoint_size": "900TiB"}, r"On 127\.0\.0\.2: Needs .* of space"),
        ({"num_buffers": 4096, "chunk_size": "1GiB"}, r"On 127\.0\.0\.2: Needs .* of memory"),
    ],
    ids=["sharing", "space", "memory"],
)
def test_far_hosts_refuse_before_any_io(tmp_path, far, settings, cause):
    with pytest.raises(Refused, match=cause):
        checkpoint(tmp_path, far.own_target, num_processes=2, **far.settings, **settings)
    assert not far.leftovers()


def test_keys_reach_ranks_without_a_shell_and_are_stored_nowhere(tmp_path, far, bucket):
    result = checkpoint(tmp_path, bucket.location, num_processes=2, **far.settings)
    assert (result.status, result.phases[1].bytes) == ("completed", 2 << 20)
    assert not bucket.keys()
    for path in (tmp_path / "results" / result.id).iterdir():
        assert ENVIRONMENT["AWS_SECRET_ACCESS_KEY"] not in path.read_text()


def under_own_launcher(tmp_path, *flags, ranks=2):
    launcher = [
        MPIEXEC,
        "-launcher",
        "fork",
        "-iface",
        "lo",
        "-hosts",
        ",".join(HOSTS),
        "-n",
        ranks,
    ]
    places = ["--results-dir", tmp_path / "results", "--target", tmp_path / "target"]
    return subprocess.Popen(
        [str(word) for word in (*launcher, *COMMAND, *flags, *places, "--json")],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | {"UCX_NET_DEVICES": "lo"},
    )


def test_the_users_own_launcher_gives_one_result_for_each_run(tmp_path):
    flags = ["checkpointing", "run", *SMALL_FLAGS, "--repeat", 2]
    outcome = finish(under_own_launcher(tmp_path, *flags))
    results = [document for document in outcome.documents if "phases" in document]
    assert (outcome.code, len(results)) == (0, 2)
    for result in results:
        assert [rank["host"] for rank in result["phases"][1]["ranks"]] == list(HOSTS)
        assert result["phases"][1]["bytes"] == 2 << 20


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["-np", 4], "needs 4 ranks; the launcher started 2"),
        (["--hosts", "localhost"], "no effect"),
    ],
)
def test_a_refusal_under_the_users_launcher_is_told_once(tmp_path, flags, cause):
    outcome = finish(under_own_launcher(tmp_path, "checkpointing", "run", *SMALL_FLAGS, *flags))
    assert (outcome.code, outcome.stderr.count(cause)) == (2, 1)


def test_the_users_launcher_ends_the_job_when_our_own_rank_0_is_lost(tmp_path):
    flags = ["--checkpoint-size=2MiB", "--time-between-checkpoints=600"]
    launcher = under_own_launcher(tmp_path, "checkpointing", "run", *flags)
    folder = wait_for_state(tmp_path / "results", lambda state: state.steps)
    (rank_0,) = psutil.Process(folder.reader().advance(0).started.supervisor_pid).children()
    rank_0.kill()
    assert finish(launcher).code != 0
    assert "Rank 0 was ended by SIGKILL" in folder.result().error


def test_one_host_without_mpi_ends_the_job_at_once(tmp_path, far):
    login, broken = tmp_path / "login", f"[ $1 = {far.names[1]} ] && broken=MPI4PY_LIBMPI=/none\n"
    login.write_text(login.read_text().replace("exec 77", f"{broken}exec 77"))
    login.write_text(login.read_text().replace("env -i", "env -i $broken"))
    assert "found no MPI library" in checkpoint(tmp_path, **far.settings, num_processes=2).error
