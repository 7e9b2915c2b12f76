"""Faults in whole runs on each library: a bounded end, one message, nothing of ours left."""

import os
import signal
import threading
from contextlib import suppress
from dataclasses import replace

import psutil
import pytest

from tests.product import finish, run_workload, start, wait_for
from tests.s3_proxy import refuse
from tests.s3_server import LIBRARIES

# An upload that would take hours to send: a run that ends has noticed the fault.
ENDLESS = {"num-objects": 1, "object-size": "40GiB", "part-size": "5MiB", "io-threads": 2}
THEIRS = "data/theirs"

every_library = pytest.mark.parametrize("library", LIBRARIES)


@pytest.fixture(autouse=True)
def others_data(bucket):
    bucket.put(THEIRS, b"theirs")
    bucket.start_upload(THEIRS)
    yield
    assert bucket.uploads() == [THEIRS]
    assert bucket.get(THEIRS) == b"theirs"


def is_data_part(request):
    return request.is_part and request.is_data


@pytest.fixture
def begin(bucket, proxy, tmp_path):
    processes = []

    def begin_run(library, *more):
        flags = [word for flag, value in ENDLESS.items() for word in (f"--{flag}", value)]
        flags += ["--location", bucket.location, "--endpoint", proxy.endpoint, "--json"]
        flags += ["--storage-library", library, "--results-dir", tmp_path, *more]
        process = start("objects", "run", *flags, start_new_session=True)
        processes.append(process)
        wait_for(lambda: any(map(is_data_part, proxy.requests)) or process.poll() is not None)
        return process, psutil.Process(process.pid).children()

    yield begin_run
    for process in processes:
        process.kill()


def assert_ends(run, code, *words):
    process, ranks = run
    outcome = finish(process)
    result = outcome.document
    assert (outcome.code, result["partial"]) == (code, True), outcome.stderr
    assert all(word in result["error"] for word in words), result["error"]
    assert outcome.stderr.count(result["error"]) == 1
    for rank in ranks:
        with suppress(psutil.NoSuchProcess):
            assert rank.status() == "zombie"
    return result


@every_library
def test_a_throttling_server(begin, bucket, proxy, library):
    proxy.on(is_data_part, refuse(503, "SlowDown"))
    result = assert_ends(begin(library, "--stall-timeout", 6), 3, proxy.endpoint, "throttles us")
    assert result["phases"][0]["bytes"] == 0
    assert result["phases"][0]["ranks"][0]["errors"] == 1
    assert bucket.keys() == [THEIRS]


@every_library
def test_a_stalled_server(begin, bucket, proxy, library):
    proxy.on(is_data_part, proxy.stall)
    result = assert_ends(begin(library, "--stall-timeout", 4), 3, "raise --stall-timeout")
    assert result["phases"][0]["bytes"] == 0
    # Making data has had seconds to run ahead of the upload.
    assert result["peak_rank_memory_bytes"] < 1.25 * result["plan"]["memory_per_rank_bytes"]
    assert bucket.keys() == [THEIRS]


@every_library
def test_ctrl_c(begin, bucket, library):
    run = begin(library)
    os.killpg(run[0].pid, signal.SIGINT)
    assert_ends(run, 130, "stopped")
    assert bucket.keys() == [THEIRS]


@pytest.mark.parametrize(
    ("library", "flags"), [("minio", ["--keep-data"]), ("s3torchconnector", []), ("s3dlio", [])]
)
def test_a_killed_rank(begin, bucket, library, flags):
    run = begin(library, *flags)
    assert len(bucket.uploads()) == 2
    run[1][0].kill()
    assert_ends(run, 3, "SIGKILL")
    assert flags or bucket.keys() == [THEIRS]


def test_a_killed_supervisor(begin, bucket):
    process, _ = begin("minio")
    process.kill()
    finish(process)
    wait_for(lambda: bucket.keys() == bucket.uploads() == [THEIRS])


def test_a_server_that_stays_down_leaves_a_warning(bucket, proxy, tmp_path):
    down = threading.Event()

    def rule(request, forward):
        if request.reads_data:
            down.set()
        return None if down.is_set() else forward()

    proxy.rule = rule
    settings = {"location": bucket.location, "endpoint": proxy.endpoint, "stall_timeout": 4}
    result = run_workload("objects", tmp_path, num_objects=1, object_size=10, **settings)
    assert "Cannot read" in result.error
    assert "leftovers" in {finding.rule for finding in result.findings}


@every_library
def test_a_flipped_byte(bucket, proxy, tmp_path, library):
    def flip(request, forward):
        answer = forward()
        return replace(answer, body=answer.body[:-1] + bytes([answer.body[-1] ^ 1]))

    proxy.on(lambda request: request.reads_data, flip)
    settings = {"location": bucket.location, "endpoint": proxy.endpoint, "verify": "full"}
    result = run_workload(
        "objects", tmp_path, num_objects=1, object_size=8192, storage_library=library, **settings
    )
    assert result.exit_code == 3
    assert "at offset 8191" in result.error
    assert bucket.keys() == [THEIRS]
