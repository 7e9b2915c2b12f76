"""Closed, broken and full output streams."""

import json
import os
import subprocess

import pytest

from tests.product import COMMAND, WAIT_SECONDS

TINY = "checkpointing run --checkpoint-size 1MiB -np 1 -ncw 1 --time-between-checkpoints 0 --json"


def run(line, **streams):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
    return subprocess.run([*COMMAND, *line.split()], text=True, timeout=WAIT_SECONDS, **streams)


@pytest.fixture
def broken_pipe():
    reading, writing = os.pipe()
    os.close(reading)
    yield writing
    os.close(writing)


def test_a_reader_that_leaves_does_not_change_the_exit_code(broken_pipe):
    assert run("checkpointing run -m llama3-1t --dry-run", stdout=broken_pipe).returncode == 2


def test_losing_stderr_does_not_lose_the_result(broken_pipe):
    done = run(TINY, stderr=broken_pipe)
    assert (done.returncode, json.loads(done.stdout)["status"]) == (0, "completed")


def test_output_to_a_full_disk_is_one_message():
    with open("/dev/full", "w") as full:
        done = run("presets list", stdout=full)
    assert done.returncode == 3
    assert done.stderr.startswith("Error: Cannot write the output: No space left on device.")


@pytest.mark.parametrize("descriptor", [0, 1, 2])
def test_a_closed_stream_is_an_empty_one(descriptor):
    done = run("presets list", preexec_fn=lambda: os.close(descriptor))
    assert (done.returncode, done.stderr) == (0, "")
