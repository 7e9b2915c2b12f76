"""A stored log with call times and host load keeps its diagnosis. Never change the log.

It is of a real run whose one fsync was delayed by 2 s; only its host's names were replaced.
"""

from pathlib import Path

from storagebench.runs.record.folder import RunFolder
from storagebench.runs.record.summary import build_result


def test_a_stored_log_gives_its_cause_and_its_hosts_load():
    state = RunFolder(Path(__file__).with_name("diagnosed")).reader().seek()
    result = build_result(state)
    assert (state.damaged_lines, result.diagnosis.cause) == (0, "flush")
    (load,) = result.phases[0].hosts
    assert (load.host, [device.name for device in load.devices]) == ("node1", ["sda"])
