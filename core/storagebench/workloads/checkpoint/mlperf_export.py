"""A checkpoint run in the shape of DLIO's output, marked as ours, for tools that read that."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from storagebench.errors import Refused
from storagebench.harness.base import LoggedStep
from storagebench.harness.dlio_export import (
    OTHER_FORMAT,
    as_json_files,
    origin_mark,
    partial_run_refusal,
    time_span,
)
from storagebench.harness.result import Result
from storagebench.mlperf import dlio
from storagebench.units import GIB

_OPERATIONS: dict[str, dlio.Operation] = {"write": "save", "read": "load"}


def mlperf_files(result: Result, steps: Sequence[LoggedStep]) -> dict[str, str]:
    """The text of `summary.json` and of each `<rank>_per_epoch_stats.json`, by file name."""
    _refuse_unfit(result, steps)
    size_gib = steps[0].step.bytes / GIB
    seconds: dict[int, dict[dlio.Operation, list[float]]] = defaultdict(lambda: defaultdict(list))
    for step in steps:
        for row in step.ranks:
            seconds[row.rank][_OPERATIONS[step.phase]].append(row.seconds)
    mark, span = origin_mark(result), time_span(result, 0, result.elapsed_seconds)
    documents: dict[str, Any] = {
        "summary.json": {
            **mark,
            **span,
            "num_accelerators": result.plan.ranks,
            "num_hosts": len(result.hosts),
            "hostname": steps[0].ranks[0].host,
            # As in DLIO these are rank 0's timings, where our own result has the slowest rank's.
            "metric": dlio.checkpoint_metrics(size_gib, seconds[0]),
            "host_cpu_count": [host.cpus for host in result.hosts],
            "host_memory_GB": [host.memory_bytes / GIB for host in result.hosts],
        }
    }
    for rank, own in seconds.items():
        entries = dlio.checkpoint_statistics(size_gib, own)
        for entry, step in zip(entries.values(), steps, strict=True):
            start = step.ended_at_seconds - step.step.seconds
            entry |= time_span(result, start, start + entry["duration"])
        documents[f"{rank}_per_epoch_stats.json"] = {"1": span | mark | entries}
    return as_json_files(documents)


def _refuse_unfit(result: Result, steps: Sequence[LoggedStep]) -> None:
    phases = {phase.name for phase in result.phases}
    is_sharded = result.spec.get("save-layout") or result.spec.get("restore-layout")
    if is_sharded or not phases <= _OPERATIONS.keys():
        raise Refused(f"Run {result.id} is not a checkpoint run with MLPerf's files.", OTHER_FORMAT)
    if result.partial:
        raise partial_run_refusal(result)
    is_complete = all(
        len(step.ranks) == result.plan.ranks and all(row.seconds > 0 for row in step.ranks)
        for step in steps
    )
    if not is_complete or len(steps) != sum(phase.steps for phase in result.plan.phases):
        raise Refused(
            f"The event log of run {result.id} has lost the times of some checkpoints.",
            OTHER_FORMAT,
        )
