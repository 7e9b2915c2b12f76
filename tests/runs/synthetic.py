"""Runs made of pulses with chosen figures, for what a real disk cannot be made to show."""

from storagebench.cluster.inventory import describe_host
from storagebench.harness.base import Measured
from storagebench.harness.heartbeat import RankReport, Stage
from storagebench.measure.meters import Totals
from storagebench.runs.record import events
from storagebench.runs.record.state import RunState
from storagebench.runs.record.summary import build_result
from storagebench.runs.running.merger import Merger
from storagebench.runs.setup.planning import plan_run
from storagebench.runs.setup.presets import Preset
from storagebench.workloads.kvcache.details import KvDetails
from storagebench.workloads.kvcache.outcome import metrics as figures
from storagebench.workloads.kvcache.outcome.checks import check_result
from storagebench.workloads.kvcache.spec import KvCacheSpec

STEP_BYTES = 1 << 30


def started_event(ranks=2, steps=1):
    flags = {"num-processes": ranks, "checkpoint-size": STEP_BYTES, "num-checkpoints-read": 0}
    (request,) = Preset.of_workload("checkpointing").requests(
        flags | {"num-checkpoints-write": steps}
    )
    planned = plan_run(request)
    return events.Started(
        id="synthetic",
        version="0",
        started_at="2026-01-01T00:00:00+00:00",
        workload="checkpointing",
        preset=None,
        hardware=None,
        labels={},
        expected_warnings=[],
        spec=planned.plan.spec.to_values(),
        plan=planned.document,
        supervisor_host="host",
        supervisor_pid=1,
        next_folder=None,
    )


def heartbeat(rank, step, seconds, counters, *, started_seconds=0, samples=0, done=True):
    totals = Totals(dict(counters))
    for sample in range(samples):
        totals.histogram("storage.write.request").record(1_000_000 + 9_000 * sample)
    return RankReport(
        rank=rank,
        stage=Stage("write", step),
        interval_ns=0,
        totals=totals,
        gauges={},
        progressing=True,
        started_ns=round(started_seconds * 1e9),
        clock_ns=round(seconds * 1e9),
        done=done,
        idle=False,
        last=done,
    )


def result_of(heartbeats, ranks=2, steps=1, hosts=None, paced_seconds=None):
    """Each pulse is followed by a sample, half a second after the one before."""
    started = started_event(ranks, steps)
    phases = [
        one.model_copy(update={"planned_seconds": paced_seconds}) for one in started.plan.phases
    ]
    plan = started.plan.model_copy(update={"phases": phases})
    state, merger = RunState(started.model_copy(update={"plan": plan})), Merger(ranks)
    merger.host_of.update(enumerate(hosts or ["host"] * ranks))
    host = describe_host("host").model_copy(update={"allowed_cpus": 4})
    state.apply(events.HostsJoined(t=0, hosts=[host]))
    for count, one in enumerate(heartbeats, 1):
        step = merger.add(one, count / 2)
        state.apply(merger.sample(count / 2))
        if step:
            state.apply(step)
    ended = {"error": None, "kept_data": [], "dashboard_cpu_seconds": None}
    state.apply(events.Ended(t=state.t, status="completed", **ended))
    return build_result(state)


def with_window(result, busy_seconds, write_seconds):
    """A real KV run, judged as if its drive had served a window of 4 s with these timings."""
    window = {"seconds": 4, "is_cut_short": False, "read_bytes": 0, "write_bytes": STEP_BYTES}
    timed = Totals({"storage.write.bytes": STEP_BYTES, "drive.0.busy_ns": int(busy_seconds * 1e9)})
    for seconds in write_seconds:
        timed.histogram("storage.write").record(int(seconds * 1e9))
    drives = figures.drive_figures(result, timed, busy_seconds, window)
    spec = KvCacheSpec.parse(result.spec)
    verdict = figures._verdict(spec, window, result, Measured(timed, {}, {}, []), drives)
    details = KvDetails.model_validate(result.details).model_copy(update={"verdict": verdict})
    findings = check_result(spec, result, details)
    return result.model_copy(update={"findings": list(findings)})
