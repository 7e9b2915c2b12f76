"""The result as a pure function of a run's events, so that a killed run has one too."""

import statistics
from typing import Any

from pydantic import JsonValue

from storagebench.checks import Outcome, worst_first
from storagebench.cluster.inventory import total_memory_bytes
from storagebench.errors import Refused
from storagebench.harness.base import Measured, Summary
from storagebench.harness.heartbeat import STORE_FACT
from storagebench.harness.plan import PhasePlan, TierPlan
from storagebench.harness.result import (
    Latency,
    Phase,
    RankRow,
    ReaderRow,
    Requests,
    Result,
    Status,
    Step,
    Tier,
    Traffic,
)
from storagebench.measure.histogram import Histogram
from storagebench.measure.meters import (
    CACHED_BYTES,
    CALL_NS,
    COMPLETED,
    DATA_WAIT_NS,
    DIRECTIONS,
    OFFERED,
    OLDEST_UNFINISHED,
    PROBED_BYTES,
    RANK_MEMORY,
    VERIFIED_BYTES,
    Direction,
    Totals,
)
from storagebench.runs.record.answer import with_answer
from storagebench.runs.record.audit import audit, own_caches
from storagebench.runs.record.call_times import call_times, merged
from storagebench.runs.record.diagnosis import diagnose
from storagebench.runs.record.endpoints import endpoint_rows, untimed_retries
from storagebench.runs.record.host_load import host_loads
from storagebench.runs.record.state import RunState
from storagebench.storage.s3.endpoints import COPY_NS
from storagebench.units import NS_PER_SECOND, ratio
from storagebench.workloads import find_workload

_LOST = (
    "The run's supervisor ended without a word: it was killed, or its host went down. "
    "For any data that it left, use: storagebench-tui runs clean"
)


def build_result(state: RunState, *, live: bool = True) -> Result:
    """Build the result from a run's events. `live` is its status if it has not ended."""
    started, ended = state.started, state.ended
    status: Status = ended.status if ended else "running" if live else "lost"
    phases = [phase for plan in started.plan.phases if (phase := _phase(state, plan))]
    timed = Totals()
    for phase in phases:
        timed.merge(state.totals[phase.name])
    peak_memory_bytes = state.peak_gauges.get(RANK_MEMORY)
    store = _store(state)
    # It travels with the store's description, but is no part of how I/O was done.
    preflight_retries = store.pop("preflight_retries", None) if store else None
    result = Result(
        id=started.id,
        version=started.version,
        workload=started.workload,
        status=status,
        error=ended.error if ended else None if live else _LOST,
        partial=status != "completed",
        started_at=started.started_at,
        elapsed_seconds=state.t,
        preset=started.preset,
        hardware=started.hardware,
        labels=started.labels,
        spec=started.spec,
        plan=started.plan,
        hosts=state.hosts,
        hosts_memory_bytes=total_memory_bytes(state.hosts),
        store=store,
        kept_data=ended.kept_data if ended else [],
        setup_seconds=state.sample.setup_seconds,
        untimed_seconds=state.sample.untimed_seconds,
        peak_rank_memory_bytes=None if peak_memory_bytes is None else int(peak_memory_bytes),
        dashboard_cpu_seconds=ended.dashboard_cpu_seconds if ended else None,
        phases=phases,
        tiers={plan.name: _tier(state, plan, phases, timed) for plan in started.plan.tiers},
        endpoints=endpoint_rows(phases, state.totals, timed, (store or {}).get("endpoints")),
        untimed_retries=untimed_retries(phases, state.totals, preflight_retries),
        requests=_requests(state, timed),
        details={},
        findings=[],
        expected_warnings=started.expected_warnings,
    )
    summary = _summarize(result, Measured(timed, state.totals, state.sample.gauges, state.facts))
    result = diagnose(result, state, summary.kept_up, summary.preparing_phases)
    # What planning could not check from here, the ranks have checked on their hosts.
    settled = {(finding.rule, Outcome.UNCHECKED) for finding in state.findings}
    findings = (
        *state.findings,
        *summary.findings,
        *audit(result, state),
        *(f for f in started.plan.findings if (f.rule, f.outcome) not in settled),
    )
    summarized = {"details": summary.details, "findings": worst_first(findings)}
    return with_answer(result.model_copy(update=summarized))


def _summarize(result: Result, measured: Measured) -> Summary:
    entry = find_workload(result.workload)
    try:
        spec: Any = entry.spec_type.parse(result.spec)
    except Refused:
        # The spec of a damaged log; the generic figures still hold.
        return Summary()
    return entry.workload.summarize(spec, result, measured)


def _store(state: RunState) -> dict[str, JsonValue] | None:
    described = [fact.value for fact in state.facts if fact.name == STORE_FACT]
    return dict(described[-1]) if described and isinstance(described[-1], dict) else None


def _phase(state: RunState, plan: PhasePlan) -> Phase | None:
    ended = state.phase_steps(plan.name)
    steps = [event.step for event in ended]
    totals = state.totals.get(plan.name, Totals())
    if (open_seconds := state.open_step_seconds(plan.name)) is not None:
        open_bytes = totals.storage_bytes - sum(step.bytes for step in steps)
        steps.append(
            Step(bytes=open_bytes, seconds=open_seconds, first_done_seconds=None, complete=False)
        )
    if not steps or plan.name not in state.totals:
        return None
    moved_bytes, seconds = sum(step.bytes for step in steps), sum(step.seconds for step in steps)
    ranks = _sum_ranks([row for event in ended for row in event.ranks])
    does_io = bool(state.started.plan.targets)
    rates = [step.bytes / step.seconds for step in steps if step.complete and step.seconds]
    return Phase(
        name=plan.name,
        complete=sum(step.complete for step in steps) >= plan.steps,
        bytes=moved_bytes,
        planned_bytes=plan.planned_bytes,
        seconds=seconds,
        bytes_per_second=ratio(moved_bytes, seconds) if does_io else None,
        mlperf_mean_bytes_per_second=statistics.fmean(rates) if rates and does_io else None,
        cpu_seconds=totals["cpu_ns"] / NS_PER_SECOND,
        call_seconds=totals[CALL_NS] / NS_PER_SECOND,
        data_wait_seconds=totals[DATA_WAIT_NS]
        / NS_PER_SECOND
        / (len(ranks) or state.started.plan.ranks),
        copy_seconds=totals[COPY_NS] / NS_PER_SECOND,
        cached_share=_cached_share(state, totals),
        verified_bytes=totals[VERIFIED_BYTES],
        kernel_bytes=_by_direction(totals, "kernel"),
        device_bytes=_by_direction(totals, "device"),
        steps=steps,
        ranks=ranks,
        hosts=host_loads(state, plan.name),
        **dict(call_times(state.started.plan, totals, len(steps), seconds)),
    )


def _cached_share(state: RunState, totals: Totals) -> float | None:
    """The fraction of read bytes that were in the page cache; None if that is unknown."""
    if not totals[CACHED_BYTES] and own_caches(state):
        return None
    return ratio(totals[CACHED_BYTES], totals[PROBED_BYTES])


def _by_direction(totals: Totals, counter: str) -> dict[str, int] | None:
    if f"{counter}.read.bytes" not in totals.counters:
        return None
    return {direction: totals[f"{counter}.{direction}.bytes"] for direction in DIRECTIONS}


def _sum_ranks(rows: list[RankRow]) -> list[RankRow]:
    by_rank: dict[int, list[RankRow]] = {}
    for row in rows:
        by_rank.setdefault(row.rank, []).append(row)
    return [
        RankRow(
            rank=rank,
            host=own[0].host,
            bytes=sum(row.bytes for row in own),
            seconds=sum(row.seconds for row in own),
            requests=_sum_known([row.requests for row in own]),
            retries=_sum_known([row.retries for row in own]),
            errors=sum(row.errors for row in own),
            readers=_sum_readers([reader for row in own for reader in row.readers]),
        )
        for rank, own in sorted(by_rank.items())
    ]


def _sum_known(counts: list[int | None]) -> int | None:
    known = [count for count in counts if count is not None]
    return sum(known) if len(known) == len(counts) else None


def _sum_readers(rows: list[ReaderRow]) -> list[ReaderRow]:
    return [
        ReaderRow(
            reader=number,
            bytes=sum(row.bytes for row in rows if row.reader == number),
            requests=sum(row.requests for row in rows if row.reader == number),
            call_seconds=sum(row.call_seconds for row in rows if row.reader == number),
        )
        for number in sorted({row.reader for row in rows})
    ]


def _tier(state: RunState, plan: TierPlan, phases: list[Phase], timed: Totals) -> Tier:
    def traffic(direction: Direction) -> Traffic:
        stream = f"{plan.name}.{direction}"
        per_request = plan.name == "storage" and state.started.plan.latency_of == "request"
        histogram = merged(timed, f"{stream}.request" if per_request else stream)
        # Over the phases in which the bytes moved: a restore does not dilute the write rate.
        seconds = sum(p.seconds for p in phases if state.totals[p.name][f"{stream}.bytes"])
        return Traffic(
            bytes=timed[f"{stream}.bytes"],
            ops=timed[f"{stream}.requests" if per_request else f"{stream}.ops"],
            bytes_per_second=None if plan.modelled else ratio(timed[f"{stream}.bytes"], seconds),
            latency_seconds=Latency.of(Histogram() if plan.modelled else histogram),
        )

    lookups = timed["misses"] + sum(timed[f"{t.name}.hits"] for t in state.started.plan.tiers)
    used_bytes = state.sample.gauges.get(f"{plan.name}.used_bytes")
    return Tier(
        modelled=plan.modelled,
        hit_share=ratio(timed[f"{plan.name}.hits"], lookups),
        capacity_bytes=plan.capacity_bytes,
        used_bytes=None if used_bytes is None else int(used_bytes),
        read=traffic("read"),
        write=traffic("write"),
    )


def _requests(state: RunState, timed: Totals) -> Requests | None:
    if OFFERED not in timed.counters:
        return None
    unfinished = timed[OFFERED] - timed[COMPLETED]
    oldest_seconds = state.sample.gauges.get(OLDEST_UNFINISHED)
    return Requests(
        offered=timed[OFFERED],
        completed=timed[COMPLETED],
        unfinished=unfinished,
        oldest_unfinished_seconds=oldest_seconds if unfinished else None,
        latency_seconds=Latency.of(merged(timed, "requests")),
    )
