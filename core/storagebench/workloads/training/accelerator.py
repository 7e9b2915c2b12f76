"""An emulated accelerator's epoch, and MLPerf's formulas for it.

A step is: wait for a batch, compute, and wait for the slowest rank. As a rank starts to compute
it tells the others when it will be done, and all go on at the latest of those times. So the
barrier's own messages travel during the computation, and do not count against the storage.
"""

import math
import time
from collections import Counter
from dataclasses import dataclass
from operator import sub
from statistics import fmean

import psutil

from storagebench.cluster.inventory import allowed_cpu_numbers, cpu_quota
from storagebench.engine.base import TICK_SECONDS
from storagebench.harness.context import RankContext
from storagebench.units import NS_PER_SECOND
from storagebench.workloads.training.loader import Loader

# Counters over all steps but an epoch's first. Together they are an accelerator's time.
COMPUTE_NS = "training.compute_ns"
DATA_WAIT_NS = "training.data_wait_ns"
RANK_WAIT_NS = "training.rank_wait_ns"
# The part of the wait for ranks in which all were done, but the barrier had not yet said so.
BARRIER_NS = "training.barrier_ns"
# Gauges of rank 0: the rank that has held the others up for longest, and for how long.
SLOWEST_RANK = "training.slowest_rank"
SLOWEST_SECONDS = "training.slowest_seconds"


def au_percent(compute_seconds: float, seconds: float) -> float:
    """Accelerator utilization. Both times leave out the first step's wait and computation."""
    return 100 * compute_seconds / seconds


def samples_per_second(steps: int, batch_size: int, seconds: float, edition: str | None) -> float:
    """Throughput as DLIO computes it. v2.0 counts one step fewer than it times."""
    return (steps - (2 if edition == "v2.0" else 1)) * batch_size / seconds


@dataclass
class EpochTimes:
    """One accelerator's epoch. The sums leave out the first step's wait and computation."""

    steps: int = 0
    seconds: float = 0
    data_wait_seconds: float = 0
    barrier_seconds: float = 0
    # How busy the client was; see `CpuUse`.
    cpu_share: float = 0


class CpuUse:
    """Measures how busy the client is, from the moment that it is created."""

    def __init__(self, has_native_engine: bool, ranks_on_host: int) -> None:
        # Python's threads share one core; the native engine's do not.
        self._python_seconds = time.thread_time if has_native_engine else time.process_time
        self._ranks_on_host = ranks_on_host
        self._began = self._clocks()
        psutil.cpu_percent(percpu=True)

    def _clocks(self) -> tuple[float, float, float]:
        return time.monotonic(), self._python_seconds(), time.process_time()

    def share(self) -> float:
        """The greatest use of: Python's one core, the cores that we may run on, and a CPU quota."""
        seconds, python_seconds, own_seconds = map(sub, self._clocks(), self._began)
        allowed, percents = allowed_cpu_numbers(), psutil.cpu_percent(percpu=True)
        ours = [percent for number, percent in enumerate(percents) if number in allowed]
        # The ranks of a host do the same work, and share its quota.
        quota_share = own_seconds / seconds * self._ranks_on_host / (cpu_quota() or math.inf)
        return min(max(python_seconds / seconds, fmean(ours or percents) / 100, quota_share), 1)


class Accelerator:
    def __init__(self, context: RankContext, compute_seconds: float, batches_ahead: int) -> None:
        self._context = context
        self._compute_seconds = compute_seconds
        self._batches_ahead = batches_ahead
        self._held_up_ns: Counter[int] = Counter()

    def forget_slowest(self) -> None:
        self._held_up_ns.clear()
        self._context.meters.set_gauge(SLOWEST_SECONDS, 0)

    def run_epoch(
        self,
        loader: Loader | None,
        steps: int,
        *,
        limit_seconds: float = math.inf,
        waits: list[float] | None = None,
        progress: tuple[float, float] = (0, 0),
    ) -> EpochTimes:
        """Run the steps, or as many as fit the limit. Without a loader, only join the barriers.

        Each step's wait for its batch is added to `waits`. `progress` is the share of the run
        that is done before this epoch, and after it.
        """
        context, times = self._context, EpochTimes()
        # Ranks compare times as seconds since their own `origin`, since hosts share no clock.
        origin = released = counted_from = time.monotonic()
        all_done = first_done = 0.0
        if loader:
            loader.ask_for(min(self._batches_ahead, steps))
        for step in range(steps):
            started = self._take_batch(loader, step, steps, released) if loader else origin
            done, done_before = started + self._compute_seconds, all_done
            all_done, slowest = self._latest(done - origin if loader else 0)
            # A late answer moves this rank's origin, which also takes up the skew of clocks.
            late_seconds = max(time.monotonic() - origin - all_done, 0)
            origin += late_seconds
            wait_seconds, released = started - released, origin + all_done
            if waits is not None:
                waits.append(wait_seconds)
            if step:
                self._note_slowest(slowest, all_done - done_before - self._compute_seconds)
            else:
                counted_from, first_done = done, all_done
            if loader:
                self._count(times, wait_seconds, released - done, late_seconds)
                self._compute_until(released, loader, min(step + 2, steps))
            if context.group.rank == 0:
                share = (step + 1) / steps
                context.meters.set_gauge(
                    "progress", progress[0] * (1 - share) + progress[1] * share
                )
            if step and all_done - first_done > limit_seconds:
                break
        times.seconds = time.monotonic() - counted_from
        return times

    def _take_batch(self, loader: Loader, step: int, steps: int, released: float) -> float:
        """Wait for a step's batch and ask for another. Returns when the computation starts."""
        while loader.batches_ready <= step:
            loader.poll(TICK_SECONDS)
            self._context.check_stop()
        started = max(released, loader.ready_at)
        loader.ask_for(min(step + 1 + self._batches_ahead, steps))
        return started

    def _latest(self, done_seconds: float) -> tuple[float, int]:
        own = done_seconds, self._context.group.rank
        return self._context.maximum(own) if self._context.group.size > 1 else own

    def _compute_until(self, deadline: float, loader: Loader, batches: int) -> None:
        """Sleep until the deadline, but note the time at which that many batches have arrived."""
        context = self._context
        while (left_seconds := deadline - time.monotonic()) > 0:
            if loader.batches_ready < batches:
                loader.poll(min(left_seconds, TICK_SECONDS))
            else:
                context.pause(left_seconds)
            context.check_stop()
        context.check_stop()

    def _count(
        self, times: EpochTimes, data_wait_seconds: float, rank_wait_seconds: float, late: float
    ) -> None:
        add = self._context.meters.add
        if times.steps:
            times.data_wait_seconds += data_wait_seconds
            add(COMPUTE_NS, round(self._compute_seconds * NS_PER_SECOND))
            add(DATA_WAIT_NS, round(data_wait_seconds * NS_PER_SECOND))
        times.steps += 1
        times.barrier_seconds += late
        add(RANK_WAIT_NS, round(rank_wait_seconds * NS_PER_SECOND))
        add(BARRIER_NS, round(late * NS_PER_SECOND))

    def _note_slowest(self, rank: int, seconds: float) -> None:
        if self._context.group.rank == 0 and seconds > 1e-6:
            held_up, meters = self._held_up_ns, self._context.meters
            held_up[rank] += round(seconds * NS_PER_SECOND)
            if held_up[rank] / NS_PER_SECOND > meters.gauges().get(SLOWEST_SECONDS, 0):
                meters.set_gauge(SLOWEST_RANK, rank)
                meters.set_gauge(SLOWEST_SECONDS, held_up[rank] / NS_PER_SECOND)
