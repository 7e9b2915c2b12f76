"""A training run's own section of the result, and the findings that follow from it."""

from collections.abc import Iterator
from statistics import fmean
from typing import Any, Literal

from storagebench.checks import Finding
from storagebench.harness.base import Measured
from storagebench.harness.result import Record, Result
from storagebench.units import count_of, format_share
from storagebench.workloads.training import accelerator, checks
from storagebench.workloads.training.plan import PHASE
from storagebench.workloads.training.spec import TrainingSpec

# The host of each rank.
HOSTS_FACT = "training.hosts"
EPOCH_FACT = "training.epoch"
TRIAL_FACT = "training.trial"
# An accelerator's number, the epoch's, and then each step's wait for data in microseconds.
WAITS_FACT = "training.waits"

Limit = Literal["storage", "client", "search"]


class Epoch(Record):
    """Times are means over the accelerators, without the first step's wait and computation."""

    number: int
    steps: int
    au_percent: float
    samples_per_second: float
    seconds: float
    compute_seconds: float
    data_wait_seconds: float
    rank_wait_seconds: float
    # The part of the wait for ranks that the barrier itself took.
    barrier_seconds: float
    seconds_by_accelerator: list[float]


class Trial(Record):
    accelerators: int
    au_percent: float
    passed: bool
    is_full_run: bool
    cpu_share: float
    is_client_bound: bool


class Slowest(Record):
    rank: int
    host: str | None
    held_up_seconds: float


class TrainingDetails(Record):
    """Until an epoch has ended, the figures are those of its steps so far."""

    accelerators: int
    au_percent: float | None
    au_floor_percent: float
    samples_per_second: float | None
    steps_per_epoch: int
    # Shares of the accelerators' time.
    data_wait_share: float | None
    rank_wait_share: float | None
    # The rank whose late batches held up the steps for longest.
    slowest: Slowest | None
    epochs: list[Epoch]
    # These three are of a search. The limit is what one more accelerator ran into.
    max_accelerators: int | None
    limit: Limit | None
    trials: list[Trial]


class DatagenDetails(Record):
    dataset: str
    files: int
    files_written: int
    files_per_second: float | None


def training_details(spec: TrainingSpec, result: Result, measured: Measured) -> TrainingDetails:
    figures: dict[str, Any] = result.plan.model_extra or {}
    epochs = [Epoch.model_validate(f.value) for f in measured.facts if f.name == EPOCH_FACT]
    # A search may have made several full runs, of which the last counts.
    epochs = epochs[-epochs[-1].number :] if epochs else []
    trials = [Trial.model_validate(f.value) for f in measured.facts if f.name == TRIAL_FACT]
    count = len(epochs[0].seconds_by_accelerator) if epochs else result.plan.ranks
    if trials and not epochs:
        count = max((trial.accelerators for trial in trials if trial.passed), default=1)
    au = rate = data_share = rank_share = None
    if epochs:
        au = fmean(epoch.au_percent for epoch in epochs)
        rate = fmean(epoch.samples_per_second for epoch in epochs)
        data_share = fmean(epoch.data_wait_seconds / epoch.seconds for epoch in epochs)
        rank_share = fmean(epoch.rank_wait_seconds / epoch.seconds for epoch in epochs)
    elif totals := measured.by_stage.get(PHASE):
        names = (accelerator.COMPUTE_NS, accelerator.DATA_WAIT_NS, accelerator.RANK_WAIT_NS)
        if all_ns := sum(totals[name] for name in names):
            busy_share, data_share, rank_share = (totals[name] / all_ns for name in names)
            au = 100 * busy_share
            if spec.computation_time:
                rate = busy_share * count * (spec.batch_size or 0) / spec.computation_time
    most, limit = _search_outcome(trials) if trials and not result.partial else (None, None)
    return TrainingDetails(
        accelerators=count,
        au_percent=au,
        au_floor_percent=spec.au_floor or 0,
        samples_per_second=rate,
        steps_per_epoch=epochs[0].steps if epochs else figures["steps_per_epoch"],
        data_wait_share=data_share,
        rank_wait_share=rank_share,
        slowest=_slowest(measured),
        epochs=epochs,
        max_accelerators=most,
        limit=limit,
        trials=trials,
    )


def _search_outcome(trials: list[Trial]) -> tuple[int, Limit]:
    most = trials[-1].accelerators * trials[-1].passed
    failed = [trial for trial in trials if not trial.passed]
    if not failed:
        return most, "search"
    nearest = min(reversed(failed), key=lambda trial: trial.accelerators)
    return most, "client" if nearest.is_client_bound else "storage"


def _slowest(measured: Measured) -> Slowest | None:
    if not (seconds := measured.gauges.get(accelerator.SLOWEST_SECONDS)):
        return None
    rank = int(measured.gauges.get(accelerator.SLOWEST_RANK, 0))
    hosts: Any = next((fact.value for fact in measured.facts if fact.name == HOSTS_FACT), None)
    return Slowest(rank=rank, host=hosts[rank] if hosts else None, held_up_seconds=seconds)


def training_findings(
    spec: TrainingSpec, result: Result, details: TrainingDetails
) -> Iterator[Finding]:
    au, floor = details.au_percent, details.au_floor_percent
    if result.status == "running" or au is None or not details.epochs:
        return
    if not spec.computation_time:
        yield checks.UTILIZATION.unchecked("Without compute time, utilization means nothing.")
        return
    if result.partial:
        yield checks.UTILIZATION.unchecked(f"AU was {au:.1f}%, but the run did not complete.")
        return
    message = f"The accelerators were busy {au:.2f}% of the time; the floor is {floor:g}%."
    yield checks.UTILIZATION.require(au >= floor, message, expected=floor, found=au)
    figures: dict[str, Any] = result.plan.model_extra or {}
    ahead = min(figures["batches_ahead"] / details.steps_per_epoch, 1)
    yield checks.SHORT_EPOCHS.require(
        ahead <= checks.AHEAD_SHARE_LIMIT,
        f"Up to {format_share(ahead)} of an epoch loads in its first step, which AU leaves out.",
        expected=checks.AHEAD_SHARE_LIMIT,
        found=ahead,
    )
    if details.accelerators > 1:
        share = fmean(epoch.barrier_seconds / epoch.seconds for epoch in details.epochs)
        yield checks.STEP_BARRIER.require(
            share <= checks.BARRIER_SHARE_LIMIT,
            f"The barrier itself took {format_share(share)} of the accelerators' time.",
            expected=checks.BARRIER_SHARE_LIMIT,
            found=share,
        )
    if details.limit:
        yield checks.SEARCH_LIMIT.require(
            details.limit == "storage", describe_limit(details), found=details.limit
        )


def describe_limit(details: TrainingDetails) -> str:
    if details.limit == "search":
        return f"The search tried no more than {count_of(details.accelerators, 'accelerator')}."
    return f"The {details.limit} was the limit."
