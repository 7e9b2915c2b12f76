"""The replay workload: one rank's I/O, and what the lag says about the target."""

from contextlib import closing

from storagebench.findings import Finding, Outcome
from storagebench.kvcache.executor import Executor
from storagebench.kvcache.replay.details import ReplayDetails
from storagebench.kvcache.replay.plan import PHASE, ReplayPlan, plan_replay
from storagebench.kvcache.replay.player import LAG, Player
from storagebench.kvcache.replay.schedule import WRITE, Schedule
from storagebench.kvcache.replay.spec import ReplaySpec
from storagebench.kvcache.storage_tier import StorageTier
from storagebench.units import format_seconds
from storagebench.workload.context import RankContext
from storagebench.workload.result import Latency, Result
from storagebench.workload.seam import Conclusion, Measured, Workload
from storagebench.workload.site import Site

# Bursts queue on any drive, but a second's wait is as long as computing a large prompt again.
LAG_LIMIT_SECONDS = 1.0


class ReplayWorkload(Workload[ReplaySpec, ReplayPlan]):
    def plan(self, spec: ReplaySpec, site: Site) -> ReplayPlan:
        return plan_replay(spec, site)

    def run(self, plan: ReplayPlan, context: RankContext) -> None:
        rank, meters = context.group.rank, context.meters
        schedule = plan.schedules[rank]
        tier = StorageTier(context.movers, context.data_prefix, rank, context.payload, meters)

        def on_tick(is_idle: bool) -> None:
            context.check_stop()
            if is_idle:
                context.beat()

        with closing(Executor((None, None, tier), (0, 0, schedule.peak_bytes))) as executor:
            if any(each.made_beforehand for each in plan.schedules):
                context.untimed("making objects")
                making = Schedule()
                for key, size_bytes in schedule.made_beforehand.items():
                    making.add(0, WRITE, key, size_bytes)
                Player(making, 0, executor, meters).play(on_tick)
            with context.step(PHASE):
                Player(schedule, plan.spec.trace_speedup, executor, meters).play(on_tick)

    def conclude(self, spec: ReplaySpec, result: Result, measured: Measured) -> Conclusion:
        histogram = measured.timed.histograms.get(LAG)
        lag = Latency.of(histogram) if histogram else None
        kept_up = None
        findings: tuple[Finding, ...] = ()
        if lag and lag.max is not None:
            # A run that was cut short, or one on null://, can show only that it fell behind.
            is_on_storage = not any(t.location.startswith("null:") for t in result.plan.targets)
            if lag.max > LAG_LIMIT_SECONDS or (is_on_storage and not result.partial):
                kept_up = lag.max <= LAG_LIMIT_SECONDS
                findings = (_pace_finding(not kept_up, lag.max),)
        details = ReplayDetails(
            scheduled_seconds=result.plan.phases[0].planned_seconds,
            lag_seconds=lag,
            kept_up=kept_up,
        )
        return Conclusion(details.model_dump(mode="json"), findings)


def _pace_finding(is_behind: bool, worst_seconds: float) -> Finding:
    worst = format_seconds(worst_seconds)
    return Finding(
        rule="replay-lag",
        outcome=Outcome.WARNING if is_behind else Outcome.PASS,
        message=f"The replay fell up to {worst} behind the trace's schedule."
        if is_behind
        else f"The target kept up: no read or write started more than {worst} late.",
        expected=LAG_LIMIT_SECONDS,
        found=worst_seconds,
        remedy="The target is too slow for this traffic, unless more --io-threads or "
        "--num-processes help. A lower --trace-speedup shows the pace that it can hold."
        if is_behind
        else None,
    )


WORKLOAD = ReplayWorkload()
