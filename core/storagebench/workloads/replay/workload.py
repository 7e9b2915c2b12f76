"""The replay workload: one rank's I/O, and what the lag says about the target."""

import math
import time
from bisect import bisect_right
from collections import OrderedDict
from collections.abc import Callable

from storagebench.checks import Finding, Outcome
from storagebench.engine.base import TICK_SECONDS
from storagebench.harness.base import Environment, Measured, Summary, Workload
from storagebench.harness.context import RankContext
from storagebench.harness.result import Latency, Result
from storagebench.measure.meters import COMPLETED, DIRECTIONS, OFFERED, OLDEST_UNFINISHED, Meters
from storagebench.units import NS_PER_SECOND, format_seconds
from storagebench.workloads.kvcache.outcome.metrics import drive_figures, storage_side
from storagebench.workloads.kvcache.policy import PREFILL, STORAGE, Action, new_operation
from storagebench.workloads.kvcache.tiers.scheduler import OpBatch, Scheduler
from storagebench.workloads.kvcache.tiers.storage import StorageTier
from storagebench.workloads.replay import report as views
from storagebench.workloads.replay.checks import REPLAY_LAG
from storagebench.workloads.replay.details import ReplayDetails
from storagebench.workloads.replay.plan import PHASE, ReplayPlan, plan_replay
from storagebench.workloads.replay.schedule import DELETE, WRITE, Schedule
from storagebench.workloads.replay.spec import ReplaySpec

LAG = "replay.lag"
# Steps that wait for their key hold up no other, as long as there are fewer than this.
LOOKAHEAD_STEPS = 1024
_FLAT_OUT_BATCH_STEPS = 32
_ACTIONS = (Action.READ, Action.WRITE, Action.DELETE)


class Player:
    """Plays a schedule. With a speed-up of 0 it is unpaced, and counts no lag or requests."""

    def __init__(
        self, schedule: Schedule, speedup: float, scheduler: Scheduler, meters: Meters
    ) -> None:
        self._schedule = schedule
        self._speedup = speedup
        self._scheduler = scheduler
        self._meters = meters
        self._offered = 0
        self._submitted = 0
        self._ended = 0
        # The first step of each batch in flight, oldest first.
        self._in_flight: OrderedDict[int, None] = OrderedDict()

    def play(self, on_tick: Callable[[bool], None]) -> None:
        """Play every step. `on_tick` is told whether the player is only waiting for the next."""
        began, next_tick = time.monotonic(), 0.0
        # Without a schedule nothing is late, so steps are submitted and reaped in large batches.
        batch_steps = 1 if self._speedup else _FLAT_OUT_BATCH_STEPS
        completions = 1 if self._speedup else LOOKAHEAD_STEPS // 4
        while self._ended < len(self._schedule):
            now = time.monotonic() - began
            while self._next_due() <= now:
                self._submit(batch_steps)
            if now >= next_tick:
                next_tick = now + TICK_SECONDS
                self._publish(now)
                on_tick(not self._in_flight)
            timeout_seconds = min(self._next_due() + began - time.monotonic(), TICK_SECONDS)
            finished = self._scheduler.wait(timeout_seconds, completions)
            now = time.monotonic() - began
            for batch in finished:
                step = batch.tag.start
                del self._in_flight[step]
                self._ended += len(batch.tag)
                if self._speedup and self._schedule.actions[step] != DELETE:
                    self._count(now - self._due(step), batch.io_ns / NS_PER_SECOND)
        self._publish(time.monotonic() - began)

    def _due(self, step: int) -> float:
        return self._schedule.seconds[step] / self._speedup if self._speedup else 0

    def _next_due(self) -> float:
        is_full = self._submitted - self._ended >= LOOKAHEAD_STEPS
        if is_full or self._submitted == len(self._schedule):
            return math.inf
        return self._due(self._submitted)

    def _submit(self, count: int) -> None:
        schedule = self._schedule
        actions, keys, sizes = schedule.actions, schedule.keys, schedule.size_bytes
        steps = range(self._submitted, min(self._submitted + count, len(schedule)))
        operations = [
            new_operation(
                (_ACTIONS[actions[n]], STORAGE, f"object_{keys[n]}", sizes[n], 1, PREFILL, False, 1)
            )
            for n in steps
        ]
        self._scheduler.submit(OpBatch(steps, steps.start), operations)
        self._in_flight[steps.start] = None
        self._submitted = steps.stop

    def _count(self, latency_seconds: float, io_seconds: float) -> None:
        if self._submitted > self._offered:
            self._offer(self._submitted)
        self._meters.add(COMPLETED)
        self._meters.observe("requests", int(latency_seconds * NS_PER_SECOND))
        self._meters.observe(LAG, max(0, int((latency_seconds - io_seconds) * NS_PER_SECOND)))

    def _offer(self, due_steps: int) -> None:
        newly_due = self._schedule.actions[self._offered : due_steps]
        self._meters.add(OFFERED, len(newly_due) - newly_due.count(DELETE))
        self._offered = due_steps

    def _publish(self, now: float) -> None:
        self._meters.set_gauge("storage.used_bytes", self._scheduler.occupancy(STORAGE).used_bytes)
        if not self._speedup:
            return
        due_steps = bisect_right(range(len(self._schedule)), now, key=self._due)
        if due_steps > self._offered:
            self._offer(due_steps)
        waited_seconds = now - self._due(next(iter(self._in_flight))) if self._in_flight else 0
        self._meters.set_gauge(OLDEST_UNFINISHED, waited_seconds)


# Bursts queue on any drive, but a second's wait is as long as computing a large prompt again.
LAG_LIMIT_SECONDS = 1.0
OVERRUN_SHARE = 0.05


class ReplayWorkload(Workload[ReplaySpec, ReplayPlan, ReplayDetails]):
    details_type = ReplayDetails
    is_paced = True
    metrics = staticmethod(views.metrics)
    answer = staticmethod(views.answer)
    report = staticmethod(views.report)
    live = staticmethod(views.live)

    def plan(self, spec: ReplaySpec, environment: Environment) -> ReplayPlan:
        return plan_replay(spec, environment)

    def run(self, plan: ReplayPlan, context: RankContext) -> None:
        rank, meters = context.group.rank, context.meters
        schedule = plan.schedules[rank]
        tier = StorageTier(context.engines, context.data_prefix, rank, context.payload)
        scheduler = Scheduler((None, None, tier), (0, 0, schedule.peak_bytes), meters)

        def on_tick(is_idle: bool) -> None:
            context.check_stop()
            if is_idle:
                context.mark_progress()

        if any(each.made_beforehand for each in plan.schedules):
            context.untimed("making objects")
            making = Schedule()
            for key, size_bytes in schedule.made_beforehand.items():
                making.add(0, WRITE, key, size_bytes)
            Player(making, 0, scheduler, meters).play(on_tick)
        with context.step(PHASE):
            Player(schedule, plan.spec.trace_speedup, scheduler, meters).play(on_tick)

    def summarize(self, spec: ReplaySpec, result: Result, measured: Measured) -> Summary:
        histogram = measured.timed.histograms.get(LAG)
        lag = Latency.of(histogram) if histogram else None
        scheduled_seconds = result.plan.phases[0].planned_seconds or 0
        seconds = sum(phase.seconds for phase in result.phases)
        finding = None
        if lag and lag.max is not None:
            finding = _behind(lag.max, seconds, scheduled_seconds)
            # A run that was cut short, or one on null://, can show only that it fell behind.
            is_on_storage = all(target.keeps_data for target in result.plan.targets)
            if not finding and is_on_storage and not result.partial:
                worst = format_seconds(lag.max)
                message = f"The target kept up: no read or write started more than {worst} late."
                finding = REPLAY_LAG.passed(message)
        details = ReplayDetails(
            scheduled_seconds=scheduled_seconds if spec.trace_speedup else None,
            lag_seconds=lag,
            kept_up=finding.outcome is Outcome.PASS if finding else None,
            storage={way: storage_side(measured.timed, way) for way in DIRECTIONS},
            drives=drive_figures(result, measured.timed, seconds),
        )
        findings = (finding,) if finding else ()
        return Summary(details.model_dump(mode="json"), findings, details.kept_up)


def _behind(lag_seconds: float, seconds: float, scheduled_seconds: float) -> Finding | None:
    """A warning if I/O started late, or if it started on time but ended far too late."""
    overrun_seconds = seconds - scheduled_seconds
    if lag_seconds > LAG_LIMIT_SECONDS:
        message = f"Reads and writes started up to {format_seconds(lag_seconds)} late."
    elif overrun_seconds > max(LAG_LIMIT_SECONDS, OVERRUN_SHARE * scheduled_seconds):
        message = f"The last read or write ended {format_seconds(overrun_seconds)} late."
    else:
        return None
    return REPLAY_LAG.flag(
        f"The replay fell behind the trace's schedule. {message}",
        expected=LAG_LIMIT_SECONDS,
        found=max(lag_seconds, overrun_seconds),
    )


WORKLOAD = ReplayWorkload()
