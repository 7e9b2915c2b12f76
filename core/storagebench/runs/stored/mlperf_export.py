"""A run in the shape of MLPerf's own output, for the workloads that declare such an export."""

from collections.abc import Iterator

from pydantic import ValidationError

from storagebench.errors import Refused
from storagebench.harness.seam import LoggedStep
from storagebench.runs.record.event_log import LINE_LIMIT_BYTES
from storagebench.runs.record.events import StepEnded
from storagebench.runs.record.folder import RunFolder
from storagebench.workloads import find_workload


def mlperf_files(folder: RunFolder) -> dict[str, str]:
    """The text of each file, by name."""
    result = folder.result()
    if (exporter := find_workload(result.workload).workload.exports.get("mlperf")) is None:
        message = f"Run {result.id} is of {result.workload}, which has no mlperf export."
        raise Refused(message, "Export it in another format.")
    steps = [LoggedStep(e.phase, e.t, e.step, e.ranks) for e in _step_events(folder)]
    return exporter(result, steps)


def _step_events(folder: RunFolder) -> Iterator[StepEnded]:
    """Read each rank's steps from the event log, as the result holds only their sums."""
    try:
        with folder.events_path.open("rb") as log:
            while line := log.readline(LINE_LIMIT_BYTES):
                if line.startswith(b'{"type":"step"'):
                    yield StepEnded.model_validate_json(line)
    except (OSError, ValidationError):
        return
