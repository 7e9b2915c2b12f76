"""A run in the shape of MLPerf's own output, for the workloads that declare such an export."""

from contextlib import suppress

from pydantic import ValidationError

from storagebench.errors import Refused
from storagebench.harness.base import LoggedStep
from storagebench.harness.heartbeat import Annotation
from storagebench.runs.record.event_log import LINE_LIMIT_BYTES
from storagebench.runs.record.events import FactEvent, StepEnded
from storagebench.runs.record.folder import RunFolder
from storagebench.workloads import find_workload


def mlperf_files(folder: RunFolder) -> dict[str, str]:
    """The text of each file, by name."""
    result = folder.result()
    if (exporter := find_workload(result.workload).workload.exports.get("mlperf")) is None:
        message = f"Run {result.id} is of {result.workload}, which has no mlperf export."
        raise Refused(message, "Export it in another format.")
    return exporter(result, _logged_steps(folder))


def _logged_steps(folder: RunFolder) -> list[LoggedStep]:
    """Read each rank's steps from the event log, as the result holds only their sums."""
    steps: list[LoggedStep] = []
    with suppress(OSError, ValidationError), folder.events_path.open("rb") as log:
        while line := log.readline(LINE_LIMIT_BYTES):
            if line.startswith(b'{"type":"step"'):
                ended = StepEnded.model_validate_json(line)
                steps.append(LoggedStep(ended.phase, ended.t, ended.step, ended.ranks, []))
            elif steps and line.startswith(b'{"type":"fact"'):
                noted = FactEvent.model_validate_json(line)
                steps[-1].facts.append(Annotation(noted.rank, noted.name, noted.value))
    return steps
