"""Running the installed product as a user would."""

import json
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import storagebench
from storagebench.runs.record.folder import RunFolder

COMMAND = [sys.executable, "-m", "storagebench_tui"]
WAIT_SECONDS = 120


@dataclass
class Outcome:
    code: int
    stdout: str
    stderr: str

    @property
    def documents(self):
        return [json.loads(line) for line in self.stdout.splitlines()]

    @property
    def document(self):
        (only,) = self.documents
        return only


def start(*arguments, **options):
    return subprocess.Popen(
        [*COMMAND, *map(str, arguments)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        **options,
    )


def finish(process):
    """Waits for the command, and holds every command to showing no traceback."""
    try:
        stdout, stderr = process.communicate(timeout=WAIT_SECONDS)
    finally:
        process.kill()
    assert "Traceback" not in stderr, stderr
    return Outcome(process.returncode, stdout, stderr)


def command(*arguments, **options):
    return finish(start(*arguments, **options))


def run_workload(workload, results_dir, **settings):
    """One real run through the engine, which is cheaper than `command`. Returns its Result."""
    return storagebench.run(workload, results_dir=results_dir, **settings)


def wait_for(condition):
    deadline = time.monotonic() + WAIT_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, "the awaited condition never held"
        time.sleep(0.02)
    return value


def wait_for_state(results_dir, condition):
    """The folder of the only run in `results_dir`, once its state meets the condition."""
    folder = RunFolder(
        wait_for(lambda: next(Path(results_dir).glob("*/events.jsonl"), None)).parent
    )
    reader = folder.reader()
    wait_for(lambda: (state := reader.advance()) and condition(state))
    return folder


def outcomes(result, rule):
    """The outcomes of a rule's findings, in a Result, a plan, or the JSON of either."""
    document = result if isinstance(result, dict) else result.model_dump(mode="json")
    return {finding["outcome"] for finding in document["findings"] if finding["rule"] == rule}
