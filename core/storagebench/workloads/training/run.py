"""One rank's part of a training run: the search for the most accelerators, and the epochs."""

import math
from collections import Counter
from collections.abc import Callable
from statistics import fmean

import numpy as np

from storagebench.harness.context import RankContext
from storagebench.workloads.training import datagen
from storagebench.workloads.training.accelerator import (
    Accelerator,
    CpuUse,
    EpochTimes,
    au_percent,
    samples_per_second,
)
from storagebench.workloads.training.dataset import OurDataset
from storagebench.workloads.training.details import (
    EPOCH_FACT,
    HOSTS_FACT,
    TRIAL_FACT,
    WAITS_FACT,
    Epoch,
    Trial,
)
from storagebench.workloads.training.loader import Loader, open_loader
from storagebench.workloads.training.order import epoch_order
from storagebench.workloads.training.plan import PHASE, TrainingPlan

# Each step's wait is kept for the MLPerf export, up to this many in a run.
MAX_KEPT_STEPS = 200_000
_BUSY_CPU_SHARE = 0.85


def most_that_pass(passes: Callable[[int], bool], limit: int) -> int:
    """The largest count that passes, or 0. Doubles the count until it fails, then bisects."""
    passed, failed = 0, limit + 1
    while failed - passed > 1:
        count = min(2 * passed or 1, limit) if failed > limit else (passed + failed) // 2
        passed, failed = (count, failed) if passes(count) else (passed, count)
    return passed


class Training:
    def __init__(self, plan: TrainingPlan, context: RankContext) -> None:
        self._plan, self._spec, self._context = plan, plan.spec, context
        self._compute_seconds = plan.spec.computation_time or 0
        self._floor_percent = plan.spec.au_floor or 0
        self._accelerator = Accelerator(context, self._compute_seconds, plan.loading.batches_ahead)
        self._hosts = context.gather(context.group.host)
        # This rank's accelerator number.
        self._place = context.group.rank
        self._trials = 0

    def run(self) -> None:
        plan, context = self._plan, self._context
        if context.group.rank == 0:
            context.record(HOSTS_FACT, list(self._hosts))
        if self._spec.generate and isinstance(plan.dataset, OurDataset):
            numbers = np.arange(context.group.rank, plan.dataset.files, plan.ranks, dtype=np.uint32)
            shape = plan.dataset.shape
            datagen.write_files(shape, context.data_prefix, context.payload, numbers, context)
            context.meters.set_gauge("progress", 0)
        if not self._spec.find_max_accelerators:
            self._run_in_full(plan.ranks)
            return
        self._place = self._place_across_hosts()
        context.untimed("search")
        count = max(most_that_pass(self._passes_trial, plan.ranks), 1)
        # Trials are short, so a full run confirms the count, and lowers it if it fails.
        while True:
            trial = self._record_trial(count, self._run_in_full(count), is_full_run=True)
            if trial.passed or count == 1:
                return
            count = max(min(count - 1, int(count * trial.au_percent / self._floor_percent)), 1)

    def _place_across_hosts(self) -> int:
        """This rank's accelerator number, dealt round-robin over hosts to spread any count."""
        seen: Counter[str] = Counter()
        turns = []
        for rank, host in enumerate(self._hosts):
            turns.append((seen[host], rank))
            seen[host] += 1
        return sorted(turns).index(turns[self._context.group.rank])

    def _passes_trial(self, count: int) -> bool:
        steps = self._plan.trial_steps(count)
        # Each trial reads other files, which a server's cache is less likely to hold.
        self._trials += 1
        loader = self._loader(count, steps, 1, self._spec.seed + 1000 * self._trials)
        self._context.barrier()
        # Past this time, the trial can no longer reach the floor.
        limit_seconds = (steps - 1) * self._compute_seconds * 100 / self._floor_percent
        cpu = self._cpu_use(count)
        times = self._accelerator.run_epoch(loader, steps, limit_seconds=limit_seconds)
        times.cpu_share = cpu.share()
        outcomes = self._gather(times if loader else None)
        self._context.engines[0].cancel()
        return self._record_trial(count, outcomes, is_full_run=False).passed

    def _run_in_full(self, count: int) -> list[EpochTimes]:
        spec, context, steps = self._spec, self._context, self._plan.steps(count)
        epochs, outcomes = spec.epochs or 1, []
        keeps_waits = count * steps * epochs <= MAX_KEPT_STEPS
        self._accelerator.forget_slowest()
        for epoch in range(1, epochs + 1):
            context.untimed("shuffling")
            loader = self._loader(count, steps, epoch, spec.seed)
            waits: list[float] | None = [] if loader and keeps_waits else None
            with context.step(PHASE, idle=loader is None):
                cpu, progress = self._cpu_use(count), ((epoch - 1) / epochs, epoch / epochs)
                times = self._accelerator.run_epoch(loader, steps, waits=waits, progress=progress)
                # A streaming reader may have asked for a little more than the last batch took.
                while loader and loader.engine.pending:
                    loader.poll(0.1)
                    context.check_stop()
                times.cpu_share = cpu.share()
            own = self._gather(times if loader else None)
            outcomes += own
            if context.group.rank == 0:
                context.record(EPOCH_FACT, self._epoch(epoch, own).model_dump(mode="json"))
            if waits:
                microseconds = [round(wait * 1e6) for wait in waits]
                context.record(WAITS_FACT, [self._place, epoch, *microseconds])
        return outcomes

    def _loader(self, count: int, steps: int, epoch: int, seed: int) -> Loader | None:
        """Open this rank's loader for an epoch; None if it is not among the `count` in use."""
        if self._place >= count:
            return None
        plan, context = self._plan, self._context
        shuffle_seed = seed if self._spec.file_shuffle == "seed" else None
        numbers = epoch_order(
            plan.dataset.files, count, self._place, epoch, shuffle_seed, context.mark_progress
        )[: plan.loading.files_for(steps)]
        file_at = plan.dataset.prepare(numbers, context, self._spec)
        series_keys = plan.dataset.series_keys(context)
        return open_loader(plan.loading, context.engines[0], file_at, numbers, series_keys)

    def _cpu_use(self, count: int) -> CpuUse:
        ranks_on_host = math.ceil(count / len(set(self._hosts)))
        return CpuUse(self._context.engines[0].name == "native", ranks_on_host)

    def _gather(self, own: EpochTimes | None) -> list[EpochTimes]:
        """Gather the times of all accelerators in use, in accelerator order."""
        by_place = dict(self._context.gather((self._place, own)))
        return [times for _, times in sorted(by_place.items()) if times]

    def _mean_au(self, outcomes: list[EpochTimes]) -> float:
        compute = self._compute_seconds
        return fmean(au_percent((one.steps - 1) * compute, one.seconds) for one in outcomes)

    def _epoch(self, number: int, outcomes: list[EpochTimes]) -> Epoch:
        steps, batch_size = outcomes[0].steps, self._plan.loading.batch_size
        seconds = fmean(one.seconds for one in outcomes)
        compute_seconds = (steps - 1) * self._compute_seconds
        data_wait_seconds = fmean(one.data_wait_seconds for one in outcomes)
        return Epoch(
            number=number,
            steps=steps,
            au_percent=self._mean_au(outcomes),
            samples_per_second=sum(
                samples_per_second(steps, batch_size, one.seconds, self._spec.edition)
                for one in outcomes
            ),
            seconds=seconds,
            compute_seconds=compute_seconds,
            data_wait_seconds=data_wait_seconds,
            rank_wait_seconds=max(seconds - compute_seconds - data_wait_seconds, 0),
            barrier_seconds=fmean(one.barrier_seconds for one in outcomes),
            seconds_by_accelerator=[one.seconds for one in outcomes],
        )

    def _record_trial(self, count: int, outcomes: list[EpochTimes], *, is_full_run: bool) -> Trial:
        au = self._mean_au(outcomes)
        cpu_share = max(one.cpu_share for one in outcomes)
        barrier_percent = 100 * fmean(one.barrier_seconds / one.seconds for one in outcomes)
        trial = Trial(
            accelerators=count,
            au_percent=au,
            passed=au >= self._floor_percent,
            is_full_run=is_full_run,
            cpu_share=cpu_share,
            is_client_bound=cpu_share > _BUSY_CPU_SHARE
            or au < self._floor_percent <= au + barrier_percent
            or not self._plan.locations[0].kind.keeps_data,
        )
        if self._context.group.rank == 0:
            self._context.record(TRIAL_FACT, trial.model_dump(mode="json"))
        return trial
