"""Our own warnings about suspicious results. They never make a submission invalid."""

import math
from functools import lru_cache, partial
from statistics import fmean, median

from storagebench.checks import Outcome
from storagebench.mlperf.checkpoint_rules import official_model
from storagebench.mlperf.dlio import VERBS
from storagebench.mlperf.rulebook import (
    Rulebook,
    Ruling,
    Rulings,
    Scope,
    known,
    or_pass,
    passes_if_clean,
    require,
)
from storagebench.submission.dlio_runs import CheckpointRun, TrainingRun
from storagebench.units import GIB, MIB

RULES = Rulebook()
add = partial(RULES.add, worst=Outcome.WARNING)

_CACHED_SPEED_UP = 2.5
_CACHED_READ_TO_WRITE = 3
_CACHED_EPOCH_SPEED_UP = 1.5
_MAX_HOST_GIB_PER_SECOND = 100
_MAX_RATE_RATIO = 1.15
_CLEAR_CACHES = "Clear the clients' caches before reading, or use more data than they can hold."


def _network_limit(run: CheckpointRun | TrainingRun, gib_per_second: float) -> Rulings:
    """Warns if reads are faster than the clients' network can carry."""
    limit, what = float(_MAX_HOST_GIB_PER_SECOND * run.summary.hosts), "fast hosts' links"
    system = known(lambda: run.workload.description.schema.system)
    is_remote = system and system.solution.architecture.storage_location == "remote"
    if system and is_remote and system.client_gigabits:
        limit, what = system.client_gigabits * 1e9 / 8 / GIB, "the described data ports"
    if gib_per_second > limit:
        problem = f"Reads look cached: they are faster than {what} can carry."
        yield Ruling(
            Outcome.WARNING, problem, f"at most {limit:.1f} GiB/s", f"{gib_per_second:.1f} GiB/s"
        )


@add("AUDIT-01", "Checkpoint reads show no sign of a cache.", Scope.CHECKPOINT_RUN, _CLEAR_CACHES)
def cached_checkpoint_reads(run: CheckpointRun) -> Rulings:
    """Warns when checkpoint reads outrun the clients' described network (or 100 GiB/s a host); when
    they are three times as fast as the writes of a checkpoint that fits in memory; or when some
    are 2.5 times as fast as the median."""
    if "load" not in run.operations:
        return

    def signs() -> Rulings:
        summary = run.summary
        yield from _network_limit(run, summary.load_rate)
        if (written := known(lambda: summary.save_rate)) and (
            summary.load_rate > written * _CACHED_READ_TO_WRITE
            and run.checkpoint_gib < run.total_memory_gib
        ):
            problem = (
                "Reads look cached: the checkpoint fits in memory, and they far outrun writes."
            )
            found = f"{summary.load_rate / written:.1f}x"
            yield Ruling(Outcome.WARNING, problem, f"under {_CACHED_READ_TO_WRITE}x", found)
        rates = [speed.gib_per_second for speed in run.rank_speeds(0, "load")]
        if fast := [rate for rate in rates if rate > median(rates) * _CACHED_SPEED_UP]:
            problem = "Reads look cached: some are far faster than the rest."
            found = f"{len(fast)} of {len(rates)} at up to {max(fast):.1f} GiB/s"
            yield Ruling(Outcome.WARNING, problem, f"about {median(rates):.1f} GiB/s", found)

    yield from or_pass(signs())


@add("AUDIT-01", "Training reads show no sign of a cache.", Scope.TRAINING_RUN, _CLEAR_CACHES)
@passes_if_clean
def cached_training_reads(run: TrainingRun) -> Rulings:
    """Warns when training reads outrun the clients' network in the same way, when DLIO flags a host
    whose memory could hold its data, or when later epochs are 1.5 times as fast as the first."""
    summary = run.summary
    yield from _network_limit(run, summary.mib_per_second * MIB / GIB)
    # DLIO can credit one host with the memory of all, so its flag needs confirming.
    if any(known(lambda: summary.potential_caching) or ()):
        multiple = run.dataset_bytes / GIB / summary.total_memory_gib
        if multiple < 1:
            problem = "Reads look cached: the dataset fits in the hosts' memory."
            yield Ruling(Outcome.WARNING, problem, "5x memory", f"{multiple:.2f}x")
    first, *later = summary.samples_by_epoch
    if later and median(later) > first * _CACHED_EPOCH_SPEED_UP:
        problem = "Reads look cached: later epochs are far faster than the first."
        yield Ruling(Outcome.WARNING, problem, first, median(later))


@add(
    "AUDIT-02",
    "The mean of rates is close to bytes over time.",
    Scope.CHECKPOINT_RUN,
    "Quote bytes over time beside it, and look into why the checkpoints' times vary.",
)
def mean_of_rates(run: CheckpointRun) -> Rulings:
    """MLPerf's bandwidth is the mean of each checkpoint's rate, which a few fast ones pull up.
    Warns when it is 15% or more from the checkpoint's size over the mean duration."""
    for operation in run.operations:
        rate, seconds = run.summary.speed(operation)
        sustained = run.checkpoint_gib / seconds if seconds else math.inf
        yield require(
            sustained / _MAX_RATE_RATIO < rate < sustained * _MAX_RATE_RATIO,
            f"The published mean of {VERBS[operation]} rates is far from bytes over time.",
            f"about {sustained:.2f} GiB/s",
            f"{rate:.2f} GiB/s",
        )


@add(
    "AUDIT-03",
    "Rank 0 is about as fast as the slowest rank.",
    Scope.CHECKPOINT_RUN,
    "Quote the slowest rank's rate beside it, and look into what holds that rank back.",
)
def rank_zero(run: CheckpointRun) -> Rulings:
    """The summary holds rank 0's timings alone, but a job waits for its slowest rank. Warns when
    rank 0's rate is 15% or more above the mean of each checkpoint's slowest."""
    for operation in run.operations:
        slowest = fmean(speed.gib_per_second for speed in run.slowest_speeds(operation))
        first = fmean(speed.gib_per_second for speed in run.rank_speeds(0, operation))
        yield require(
            first < slowest * _MAX_RATE_RATIO,
            f"The summary's rank 0 {VERBS[operation]}s much faster than the slowest rank.",
            f"about {slowest:.2f} GiB/s",
            f"{first:.2f} GiB/s",
        )


@lru_cache(maxsize=64)
def _checkpoint_gib(model_name: str, ranks: int, is_subset: bool) -> float:
    model = official_model(model_name)
    if not is_subset:
        model = model.model_copy(update={"data_parallel": max(1, ranks // model.replica_ranks)})
    return model.checkpoint_bytes(ranks) / GIB


@add(
    "AUDIT-05",
    "The checkpoint has the size that the model gives.",
    Scope.CHECKPOINT_RUN,
    "Check that the model's template and DLIO are unchanged.",
)
def checkpoint_size(run: CheckpointRun) -> Rulings:
    """Works out one checkpoint's bytes from the model's architecture and the number of processes,
    and compares it with `checkpoint_size_GB`, which is in GiB."""
    expected = _checkpoint_gib(run.model_name, run.ranks, run.is_subset)
    holds = math.isclose(run.checkpoint_gib, expected, rel_tol=1e-6)
    yield require(holds, "The checkpoint's size is not the model's.", expected, run.checkpoint_gib)
