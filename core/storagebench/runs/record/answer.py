"""What a run found, in one plain sentence."""

from pydantic import ValidationError

from storagebench.checks import failures
from storagebench.errors import Refused
from storagebench.harness.result import Result
from storagebench.runs.checks import DAMAGED_LOG, PLANNED_BYTES, VERIFICATION
from storagebench.units import count_of, format_rate, format_seconds, listed
from storagebench.workloads import find_workload

_ENDINGS = {"failed": "failed", "stopped": "was stopped", "lost": "was cut off"}
# If one of these checks fails, no figure of the run stands.
VOIDING = {
    VERIFICATION.id: "the data read back was not what had been written",
    PLANNED_BYTES.id: "it did not move the bytes that it planned to",
    DAMAGED_LOG.id: "its event log is damaged",
}


def why_untrusted(result: Result) -> str | None:
    """The reason why none of the run's figures can be trusted, if a check found one."""
    return next((VOIDING[f.rule] for f in failures(result.findings) if f.rule in VOIDING), None)


def with_answer(result: Result) -> Result:
    """The result with its `answer`, which runs of earlier versions lack."""
    if result.answer:
        return result
    try:
        return result.model_copy(update={"answer": _answer(result)})
    except (Refused, ValidationError):
        # An unknown workload or damaged details: whoever needs those refuses the result.
        return result


def _answer(result: Result) -> str:
    if result.status == "running":
        return "The run is still going, so there is no answer yet."
    if result.status != "completed":
        ending = f"The run {_ENDINGS[result.status]} after {format_seconds(result.elapsed_seconds)}"
        if not result.phases:
            return f"{ending}, before anything was measured."
        return f"{ending}, so there is no answer and its figures are partial."
    if reason := why_untrusted(result):
        return f"The run's figures cannot be trusted: {reason}."
    workload = find_workload(result.workload).workload
    details = workload.details(result)
    sentence = (details is not None and workload.answer(result, details)) or _rates(result)
    if failed := failures(result.findings):
        return f"{sentence.removesuffix('.')}; {count_of(len(failed), 'check')} failed."
    return sentence


def _rates(result: Result) -> str:
    rates = [
        f"its {phase.name} phase at {format_rate(phase.bytes_per_second)}"
        for phase in result.phases
        if phase.bytes_per_second
    ]
    return f"The run did {listed(rates)}." if rates else "The run measured no storage I/O."
