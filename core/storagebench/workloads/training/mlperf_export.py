"""A training run in the shape of DLIO's output, marked as ours, for tools that read that."""

from collections.abc import Sequence
from statistics import fmean, pstdev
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
from storagebench.units import GIB, MIB
from storagebench.workloads.training.accelerator import au_percent, samples_per_second
from storagebench.workloads.training.details import WAITS_FACT, Epoch, TrainingDetails
from storagebench.workloads.training.plan import PHASE


def mlperf_files(result: Result, steps: Sequence[LoggedStep]) -> dict[str, str]:
    """The text of `summary.json` and of each rank's two files, by file name."""
    if result.partial or not result.details:
        raise partial_run_refusal(result)
    details = TrainingDetails.model_validate(result.details)
    logged = [step for step in steps if step.phase == PHASE][-len(details.epochs) :]
    if not len(logged) == len(details.epochs) == result.spec["epochs"]:
        raise Refused(
            f"The log of run {result.id} has lost the times of some epochs.", OTHER_FORMAT
        )
    mark, span = origin_mark(result), time_span(result, 0, result.elapsed_seconds)
    documents = {"summary.json": mark | span | _summary(result, details)}
    statistics: dict[str, Any] = dict(mark)
    for epoch, step in zip(details.epochs, logged, strict=True):
        times = time_span(result, step.ended_at_seconds - step.step.seconds, step.ended_at_seconds)
        times["duration"] = f"{step.step.seconds:.2f}"
        statistics[str(epoch.number)] = {**times, "block1": times}
    waits: list[Any] = [
        fact.value for step in logged for fact in step.facts if fact.name == WAITS_FACT
    ]
    waits_of = {(rank, epoch): microseconds for rank, epoch, *microseconds in waits}
    for rank in range(details.accelerators):
        documents[f"{rank}_per_epoch_stats.json"] = statistics
        documents[f"{rank}_output.json"] = mark | {
            str(epoch.number): _output(result, epoch, rank, waits_of.get((rank, epoch.number), []))
            for epoch in details.epochs
        }
    return as_json_files(documents)


def _summary(result: Result, details: TrainingDetails) -> dict[str, Any]:
    figures: dict[str, Any] = result.plan.model_extra or {}
    au = [epoch.au_percent for epoch in details.epochs]
    rates = [epoch.samples_per_second for epoch in details.epochs]
    sample_mib, hosts = figures["sample_bytes"] / MIB, result.hosts
    dataset_bytes = figures["files"] * figures["samples_per_file"] * figures["sample_bytes"]
    return {
        "num_accelerators": details.accelerators,
        "num_hosts": len(hosts),
        "hostname": result.phases[-1].ranks[0].host,
        "metric": {
            "train_au_percentage": au,
            "train_au_mean_percentage": fmean(au),
            "train_au_meet_expectation": "success"
            if fmean(au) >= details.au_floor_percent
            else "fail",
            "train_au_stdev_percentage": pstdev(au),
            "train_throughput_samples_per_second": rates,
            "train_throughput_mean_samples_per_second": fmean(rates),
            "train_throughput_stdev_samples_per_second": pstdev(rates),
            # As in DLIO these are nominal MiB, where our own result counts the bytes read.
            "train_io_mean_MB_per_second": fmean(rates) * sample_mib,
            "train_io_stdev_MB_per_second": pstdev(rates) * sample_mib,
        },
        "num_files_train": figures["files"],
        "num_files_eval": 0,
        "num_samples_per_file": figures["samples_per_file"],
        "host_cpu_count": [host.cpus for host in hosts],
        "potential_caching": [
            int(host.memory_bytes > dataset_bytes / len(hosts)) for host in hosts
        ],
        "host_memory_GB": [host.memory_bytes / GIB for host in hosts],
        "data_size_per_host_GB": dataset_bytes / len(hosts) / GIB,
        "epochs": len(details.epochs),
    }


def _output(result: Result, epoch: Epoch, rank: int, waits_us: list[int]) -> dict[str, Any]:
    spec: dict[str, Any] = result.spec
    seconds, compute = epoch.seconds_by_accelerator[rank], spec["computation-time"]
    values = {
        "load": [wait / 1e6 for wait in waits_us],
        "proc": [wait / 1e6 + compute for wait in waits_us],
        "throughput": samples_per_second(
            epoch.steps, spec["batch-size"], seconds, spec.get("edition")
        ),
        "au": au_percent(epoch.compute_seconds, seconds),
        "compute": [compute] * len(waits_us),
    }
    return {key: {"block1": value} for key, value in values.items()}
