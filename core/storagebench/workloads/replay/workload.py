"""The replay workload: one rank's I/O, and what the lag says about the target."""

from storagebench.checks import Finding, Outcome
from storagebench.harness.context import RankContext
from storagebench.harness.result import Latency, Result
from storagebench.harness.seam import Conclusion, Measured, Workload
from storagebench.harness.site import Site
from storagebench.measure.meters import DIRECTIONS
from storagebench.units import format_seconds
from storagebench.workloads.kvcache.outcome.metrics import drive_figures, storage_side
from storagebench.workloads.kvcache.tiers.scheduler import Scheduler
from storagebench.workloads.kvcache.tiers.storage import StorageTier
from storagebench.workloads.replay import report as views
from storagebench.workloads.replay.checks import REPLAY_LAG
from storagebench.workloads.replay.details import ReplayDetails
from storagebench.workloads.replay.plan import PHASE, ReplayPlan, plan_replay
from storagebench.workloads.replay.player import LAG, Player
from storagebench.workloads.replay.schedule import WRITE, Schedule
from storagebench.workloads.replay.spec import ReplaySpec

# Bursts queue on any drive, but a second's wait is as long as computing a large prompt again.
LAG_LIMIT_SECONDS = 1.0
OVERRUN_SHARE = 0.05


class ReplayWorkload(Workload[ReplaySpec, ReplayPlan, ReplayDetails]):
    details_type = ReplayDetails
    is_paced = True
    metrics = staticmethod(views.metrics)
    report = staticmethod(views.report)
    live = staticmethod(views.live)

    def plan(self, spec: ReplaySpec, site: Site) -> ReplayPlan:
        return plan_replay(spec, site)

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

    def conclude(self, spec: ReplaySpec, result: Result, measured: Measured) -> Conclusion:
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
        return Conclusion(details.model_dump(mode="json"), (finding,) if finding else ())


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
