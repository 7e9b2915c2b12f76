"""Works out what checkpoints cost a training job, and the write speed that it needs."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import lru_cache

from pydantic import Field

from storagebench.checks import Finding, worst_first
from storagebench.harness.advice import (
    Advice,
    Assumption,
    Inputs,
    MeasuredRun,
    format_money,
    format_span,
)
from storagebench.harness.result import Record, Result
from storagebench.mlperf.checkpoint_models import CheckpointModel
from storagebench.units import GIB, SECONDS_PER_DAY, count_of, format_bytes, format_rate
from storagebench.view import Direction
from storagebench.workloads.checkpoint.advice import checks
from storagebench.workloads.checkpoint.advice.goodput import FASTEST_BYTES_PER_SECOND, TrainingJob
from storagebench.workloads.checkpoint.advice.spec import CheckpointAdviceSpec
from storagebench.workloads.checkpoint.own_model import model_findings

_GPUS_PER_NODE = 8
_WRITE_BYTES_PER_SECOND = 10 * GIB
_FAILURES_PER_NODE_DAY = 6.5e-3
_MTBF_SOURCE = "6.5 failures in 1,000 node-days (arXiv 2410.21680); can be 4x worse"
_COPY_BYTES_PER_SECOND = 10 * GIB
_MIN_ASYNC_STALL_SECONDS = 0.78
_ASYNC_STALL_SOURCE = "each GPU copies 10 GiB/s, and no less than PyTorch's published 0.78 s"
_GPU_MEMORY_BYTES = 192e9
# A 400 Gb/s link.
_NODE_BYTES_PER_SECOND = 50e9
_CURVE_POINTS = 41


class SaveMode(Record):
    """The job under synchronous or asynchronous saves."""

    stall_seconds: float
    # Training time between two saves.
    interval_seconds: float
    goodput: float
    lost_gpu_hours_per_day: float
    lost_cost_per_day: float
    # The part of that cost that infinitely fast storage would save.
    storage_cost_per_day: float
    # By the saves that complete: what the storage's endurance must allow.
    written_bytes_per_day: float
    required_write_bytes_per_second: int | None
    # (write bytes a second, goodput), ascending.
    goodput_curve: list[tuple[float, float]]


class CheckpointAdvice(Advice):
    model: str
    parameters: int
    num_gpus: int
    checkpoint_bytes: int
    write_bytes_per_second: float
    read_bytes_per_second: float
    save_seconds: float
    restore_seconds: float
    mtbf_seconds: float
    capacity_bytes: int
    target_goodput: float
    sync: SaveMode
    async_: SaveMode = Field(validation_alias="async", serialization_alias="async")


def format_goodput(share: float) -> str:
    """Format a goodput with enough digits to tell a small loss from none."""
    return f"{share:.{1 if share < 0.9985 else 2 if share < 0.99985 else 4}%}"


def format_target(share: float) -> str:
    return f"{100 * share:.10g}%"


def advise(spec: CheckpointAdviceSpec, measured: Result | None = None) -> CheckpointAdvice:
    """Work out goodput and cost. `measured` is the run that `spec.measured` names."""
    model, run = spec.architecture, MeasuredRun(measured) if measured else None
    size_bytes, nodes = _checkpoint_bytes(model), math.ceil(spec.num_gpus / _GPUS_PER_NODE)
    speeds = run.speeds_not_in({"write": spec.write_speed, "read": spec.read_speed}) if run else {}
    sync = TrainingJob(
        checkpoint_bytes=size_bytes,
        write_bytes_per_second=spec.write_speed or speeds.get("write") or _WRITE_BYTES_PER_SECOND,
        read_bytes_per_second=spec.read_speed or speeds.get("read"),
        mtbf_seconds=spec.mtbf or SECONDS_PER_DAY / (nodes * _FAILURES_PER_NODE_DAY),
        restart_seconds=spec.restart_time,
    )
    copy_seconds = size_bytes / spec.num_gpus / _COPY_BYTES_PER_SECOND
    stall_seconds = spec.async_stall or max(copy_seconds, _MIN_ASYNC_STALL_SECONDS)
    jobs = sync, replace(sync, async_stall_seconds=stall_seconds)
    required = [job.write_speed_for(spec.target_goodput) for job in jobs]
    curve_speeds = _curve_speeds(sync.write_bytes_per_second, required)
    modes = [_mode(spec, *pair, curve_speeds) for pair in zip(jobs, required, strict=True)]

    sentences = [_cost_sentence(spec, model, sync, modes), _speed_sentence(spec, sync, modes)]
    findings = [*model_findings(model), *_findings(spec, sync, nodes, required)]
    if run:
        findings += [*_extrapolations(run, size_bytes, nodes), *run.caveats()]
        if 0 < _step_bytes(run) < size_bytes / 2:
            sentences.append("The speeds are extrapolated from a small run.")
    if not (spec.write_speed or "write" in speeds):
        message = f"The write speed, {format_rate(_WRITE_BYTES_PER_SECOND)}, is only an example."
        findings.append(checks.SPEED_ASSUMED.flag(message))
        sentences.append(message)
    return CheckpointAdvice(
        answer=" ".join(sentences),
        assumptions=_assumptions(spec, model, jobs[1], dict.fromkeys(speeds, run)),
        findings=worst_first(findings),
        model=model.name,
        parameters=model.parameters,
        num_gpus=spec.num_gpus,
        checkpoint_bytes=size_bytes,
        write_bytes_per_second=sync.write_bytes_per_second,
        read_bytes_per_second=sync.restore_bytes_per_second,
        save_seconds=sync.save_seconds,
        restore_seconds=sync.restore_seconds,
        mtbf_seconds=sync.mtbf_seconds,
        capacity_bytes=spec.keep * size_bytes,
        target_goodput=spec.target_goodput,
        sync=modes[0],
        async_=modes[1],
    )


@lru_cache(maxsize=16)
def _checkpoint_bytes(model: CheckpointModel) -> int:
    """One checkpoint's size, as `datasize` gives it. Cached, since it visits every rank."""
    return model.checkpoint_bytes(model.closed_ranks)


def _curve_speeds(now: float, required: list[int | None]) -> list[float]:
    """Even steps on a log axis, around the present speed and those that reach the target."""
    marked = [now, *filter(None, required)]
    low, high = max(1, min(marked) / 4), max(*marked, 8 * now) * 4
    return [low * (high / low) ** (n / (_CURVE_POINTS - 1)) for n in range(_CURVE_POINTS)]


def _mode(
    spec: CheckpointAdviceSpec, job: TrainingJob, required: int | None, curve_speeds: list[float]
) -> SaveMode:
    gpu_hours = 24 * spec.num_gpus
    saves_per_day = job.goodput * SECONDS_PER_DAY / job.interval_seconds
    instant = replace(job, read_bytes_per_second=None).writing_at(FASTEST_BYTES_PER_SECOND)
    return SaveMode(
        stall_seconds=job.stall_seconds,
        interval_seconds=job.interval_seconds,
        goodput=job.goodput,
        lost_gpu_hours_per_day=(1 - job.goodput) * gpu_hours,
        lost_cost_per_day=(1 - job.goodput) * gpu_hours * spec.gpu_hour_cost,
        storage_cost_per_day=(instant.goodput - job.goodput) * gpu_hours * spec.gpu_hour_cost,
        written_bytes_per_day=saves_per_day * job.checkpoint_bytes,
        required_write_bytes_per_second=required,
        goodput_curve=[(speed, job.writing_at(speed).goodput) for speed in curve_speeds],
    )


def _out_of_range(job: TrainingJob) -> str | None:
    """Why the job would hardly ever get from one checkpoint to the next, if that is so."""
    steps = {
        "A save": job.save_seconds,
        "A restart with its restore": job.restart_seconds + job.restore_seconds,
    }
    for step, seconds in steps.items():
        if seconds >= job.mtbf_seconds:
            return (
                f"{step} takes {format_span(seconds)}, longer than the "
                f"{format_span(job.mtbf_seconds)} between failures"
            )
    return None


def _cost_sentence(
    spec: CheckpointAdviceSpec, model: CheckpointModel, job: TrainingJob, modes: list[SaveMode]
) -> str:
    subject = f"{model.name} on {count_of(spec.num_gpus, 'GPU')}"
    if reason := _out_of_range(job):
        return f"{reason}, so {subject} would make almost no progress."
    sync, background = modes
    return (
        f"Saving every {format_span(sync.interval_seconds)} at "
        f"{format_rate(job.write_bytes_per_second)}, {subject} trains for "
        f"{format_goodput(sync.goodput)} of its time and loses "
        f"{format_money(sync.lost_cost_per_day)} a day to saves and failures; asynchronous saves "
        f"make that {format_goodput(background.goodput)} and "
        f"{format_money(background.lost_cost_per_day)}."
    )


def _speed_sentence(spec: CheckpointAdviceSpec, job: TrainingJob, modes: list[SaveMode]) -> str:
    target = format_target(spec.target_goodput)
    sync, background = (mode.required_write_bytes_per_second for mode in modes)
    fastest = job.writing_at(FASTEST_BYTES_PER_SECOND)
    if sync and background:
        return (
            f"Reaching {target} takes writes of {format_rate(sync)}, "
            f"or {format_rate(background)} with asynchronous saves."
        )
    if sync:
        return (
            f"Reaching {target} takes writes of {format_rate(sync)}; with asynchronous saves "
            f"no speed reaches it, since each stalls for {format_span(modes[1].stall_seconds)}."
        )
    restore = f" and {format_span(job.restore_seconds)} to restore" * bool(
        job.read_bytes_per_second
    )
    return (
        f"No write speed reaches {target}: a failure every {format_span(job.mtbf_seconds)}, with "
        f"{format_span(job.restart_seconds)} to restart{restore}, "
        f"allows at most {format_goodput(fastest.goodput)}."
    )


def _assumptions(
    spec: CheckpointAdviceSpec,
    model: CheckpointModel,
    job: TrainingJob,
    measured_by: Mapping[Direction, MeasuredRun | None],
) -> list[Assumption]:
    inputs = Inputs(spec)
    add = inputs.add
    size = f"{model.name} with {model.parameters / 1e9:.4g} billion parameters"
    add("model", "Model", model.name, size, "MLPerf's smallest")
    optimizer, source = model.optimizer_bytes, "Adam in fp32, beside 16-bit weights"
    add("optimizer_bytes", "Optimizer", optimizer, f"{optimizer} bytes a parameter", source)
    add("num_gpus", "GPUs", spec.num_gpus, f"{spec.num_gpus:,}", "an example")
    speed, run = job.write_bytes_per_second, measured_by.get("write")
    add("write_speed", "Write speed", speed, format_rate(speed), "an example", run)
    speed, run = job.restore_bytes_per_second, measured_by.get("read")
    add("read_speed", "Read speed", speed, format_rate(speed), "the same as the write speed", run)
    for field, name, seconds, source in (
        ("mtbf", "Time between failures", job.mtbf_seconds, _MTBF_SOURCE),
        ("restart_time", "Restart", job.restart_seconds, "5 to 20 minutes in arXiv 2410.21680"),
        ("async_stall", "Asynchronous stall", job.stall_seconds, _ASYNC_STALL_SOURCE),
    ):
        add(field, name, seconds, format_span(seconds), source)
    add("keep", "Checkpoints kept", spec.keep, f"{spec.keep:,}", "two, and one being written")
    target = spec.target_goodput
    add("target_goodput", "Target goodput", target, format_target(target), "an example")
    inputs.add_gpu_hour_cost()
    return inputs.assumptions


def _findings(
    spec: CheckpointAdviceSpec, job: TrainingJob, nodes: int, required: list[int | None]
) -> Iterator[Finding]:
    if reason := _out_of_range(job):
        yield checks.SAVES_OUTLAST_FAILURES.flag(
            f"{reason}. That is outside the range of the interval's formula, "
            "and the figures only show that the job cannot run like this."
        )
    if (share_bytes := job.checkpoint_bytes / spec.num_gpus) > _GPU_MEMORY_BYTES:
        message = f"Each GPU would hold {format_bytes(share_bytes)} of state, more than a B200 has."
        yield checks.JOB_TOO_SMALL.flag(message, found=share_bytes)
    fastest = max([job.write_bytes_per_second, *filter(None, required)])
    if fastest / nodes > _NODE_BYTES_PER_SECOND:
        yield checks.JOB_TOO_SMALL.flag(
            f"Writing {format_rate(fastest)} takes {format_rate(fastest / nodes)} from each node, "
            "more than a 400 Gb/s link carries.",
            remedy="Check --num-gpus and the nodes' links, or lower --target-goodput.",
        )
    if spec.keep == 1:
        yield checks.ONE_CHECKPOINT.flag(
            "With room for one checkpoint, a failure during a save loses the whole job. "
            "The goodput assumes that the one before survives."
        )
    yield checks.ASYNC_COSTS.flag(
        f"Asynchronous saves need {format_bytes(job.checkpoint_bytes / nodes)} of each node's "
        "memory, and may slow training while they write, which is not counted."
    )


def _step_bytes(run: MeasuredRun) -> int:
    """The most that the run moved without a pause: for a checkpointing run, one checkpoint."""
    return max((step.bytes for phase in run.result.phases for step in phase.steps), default=0)


def _extrapolations(run: MeasuredRun, size_bytes: int, nodes: int) -> Iterator[Finding]:
    if 0 < (step_bytes := _step_bytes(run)) < 0.99 * size_bytes:
        yield checks.EXTRAPOLATED.flag(
            f"The speeds are extrapolated from {format_bytes(step_bytes)} at a time to checkpoints "
            f"of {format_bytes(size_bytes)}.",
            expected=size_bytes,
            found=step_bytes,
        )
    if run.hosts != nodes:
        yield checks.EXTRAPOLATED.flag(
            f"The speeds of {count_of(run.hosts, 'host')} are taken, unscaled, as the total for "
            f"the job's {count_of(nodes, 'node')}. More hosts often get more from shared storage, "
            "and drives in each node add up.",
            expected=nodes,
            found=run.hosts,
            remedy="Measure from as many hosts, or give the speeds.",
        )
