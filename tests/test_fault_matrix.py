"""Faults on S3 and under MPI: a mix that has every workload, every fault and both kinds of rank.

`STORAGEBENCH_ALL_FAULTS=1` runs every combination instead.
"""

import os
import shutil
import signal
import subprocess
import threading
import time
from dataclasses import replace
from itertools import product

import psutil
import pytest

from tests.cluster.test_mpi_faults import MpiScene
from tests.product import finish, start, wait_for, wait_for_state
from tests.runs.test_faults import LONG_RUNS, TRACE
from tests.s3_proxy import refuse
from tests.simulated_hosts import needs_mpi, two_hosts_flags

pytestmark = needs_mpi
THEIRS = "data/theirs"


def ctrl_c(scene, proxy):
    scene.process.send_signal(signal.SIGINT)
    scene.ends(130, "stopped", "stopped")


def killed_rank(scene, proxy):
    last_rank(scene).kill()
    scene.ends(3, "failed", "Rank 1")


def frozen_rank(scene, proxy):
    last_rank(scene).suspend()
    scene.ends(3, "failed", "made no progress")


def killed_supervisor(scene, proxy):
    scene.process.kill()
    finish(scene.process)
    assert scene.folder.result().status == "lost"


def stalled_server(scene, proxy):
    proxy.on(lambda request: request.writes_data or request.reads_data, proxy.stall)
    scene.ends(3, "failed", "--stall-timeout")


def throttling_server(scene, proxy):
    proxy.on(lambda request: request.writes_data or request.reads_data, refuse(503, "SlowDown"))
    scene.ends(3, "failed", "throttles us")


def last_rank(scene):
    local = [process for process in scene.ranks if "local_rank" in " ".join(process.cmdline())]
    return local[-1] if local else scene.rank(1)


FAULTS = (ctrl_c, killed_rank, frozen_rank, killed_supervisor, stalled_server, throttling_server)


def combinations():
    cases = product(enumerate(LONG_RUNS), enumerate(FAULTS), enumerate(("local", "mpi")))
    for (w, workload), (f, fault), (r, ranks) in cases:
        if os.environ.get("STORAGEBENCH_ALL_FAULTS") or ((w + f) % 2 == r and (w + f) % 3):
            yield pytest.param(workload, fault, ranks, id=f"{workload}-{fault.__name__}-{ranks}")


def on_s3(tmp_path, workload, bucket, proxy):
    scene = MpiScene(tmp_path, workload)
    scene.arguments[scene.arguments.index(scene.target)] = bucket.location
    scene.arguments += ["--endpoint", proxy.endpoint]
    bucket.put(THEIRS, b"theirs")
    return scene


@pytest.mark.parametrize(("workload", "fault", "ranks"), list(combinations()))
def test_on_s3(tmp_path, bucket, proxy, workload, fault, ranks):
    scene = on_s3(tmp_path, workload, bucket, proxy)
    flags = ["--stall-timeout", 6, *(two_hosts_flags() if ranks == "mpi" else ())]
    scene.process = start(*scene.arguments, *flags)
    scene.folder = wait_for_state(scene.results, scene.is_under_way)
    scene.ranks = psutil.Process(scene.process.pid).children(recursive=True)
    fault(scene, proxy)
    wait_for(lambda: not scene.ranks_alive())
    assert (bucket.keys(), bucket.uploads(), bucket.get(THEIRS)) == ([THEIRS], [], b"theirs")


def test_an_upload_that_arrives_after_the_supervisor_died_is_removed_too(tmp_path, bucket, proxy):
    held = threading.Event()

    def arrive_late(request, forward):
        held.set()
        time.sleep(2)
        return forward()

    scene = on_s3(tmp_path, "replay", bucket, proxy)
    scene.process = start(*scene.arguments)
    scene.folder = wait_for_state(scene.results, scene.is_under_way)
    scene.ranks = psutil.Process(scene.process.pid).children()
    proxy.on(lambda request: request.writes_data and "/rank_1/" in request.path, arrive_late)
    wait_for(held.is_set)
    killed_supervisor(scene, proxy)
    wait_for(lambda: not scene.ranks_alive())
    assert bucket.keys() == [THEIRS]


@pytest.mark.parametrize("workload", ["kvcache", "reshard", "replay"])
def test_a_flipped_byte_on_s3_under_mpi(tmp_path, bucket, proxy, workload):
    def flip(request, forward):
        answer = forward()
        return replace(answer, body=bytes([answer.body[0] ^ 1]) + answer.body[1:])

    scene = on_s3(tmp_path, workload, bucket, proxy)
    (tmp_path / "trace.csv").write_text(TRACE.replace("Write", "Read", 3))
    proxy.on(lambda request: request.reads_data, flip)
    outcome = finish(start(*scene.arguments, "--verify", "full", *two_hosts_flags()))
    assert (outcome.code, outcome.document["partial"]) == (3, True)
    assert "Wrong data read back" in outcome.document["error"]
    assert bucket.keys() == [THEIRS]


@pytest.mark.parametrize("workload", ["checkpointing", "kvcache", "objects", "replay"])
def test_a_full_disk_under_mpi(tmp_path, mount, workload):
    disk = mount("tmpfs", "size=3g")
    scene = MpiScene(tmp_path, workload, disk)
    scene.start()
    size_bytes = shutil.disk_usage(disk).used + (4 << 20)
    subprocess.run(["mount", "-o", f"remount,size={size_bytes}", disk], check=True)
    scene.ends(3, "failed", "No space left on device")
    scene.assert_only_theirs_is_left()


def test_a_vanished_target_under_mpi(tmp_path):
    scene = MpiScene(tmp_path, "checkpointing")
    scene.start()
    scene.target.rename(tmp_path / "elsewhere")
    scene.ends(3, "failed", "still mounted")
    assert not scene.target.exists()
