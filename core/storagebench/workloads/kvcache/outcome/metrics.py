"""Builds the result's `details` from the ranks' counters."""

from collections.abc import Mapping
from typing import Any, Literal

from storagebench.harness.base import Measured
from storagebench.harness.result import Latency, Result
from storagebench.measure.histogram import Histogram
from storagebench.measure.meters import COMPLETED, DIRECTIONS, READ_BYTES, Totals
from storagebench.storage.location import Location
from storagebench.units import GIB, NS_PER_SECOND, SECONDS_PER_DAY, ratio
from storagebench.workloads.kvcache.details import (
    Criterion,
    Drive,
    DriveSide,
    DroppedStores,
    Health,
    KvDetails,
    QosRow,
    ScalingEvent,
    SizeRow,
    StorageSide,
    TierFlow,
    TraceFile,
    Verdict,
)
from storagebench.workloads.kvcache.prefill import DEFAULT_DWPD, Prefill, drive_life_years
from storagebench.workloads.kvcache.spec import KvCacheSpec
from storagebench.workloads.kvcache.warm_window import CREATING

SLA_SHARE = 0.95
WRITE_P95_LIMIT_MS = 500
READ_P95_LIMIT_MS = 200
CPU_P95_LIMIT_MS = 150
MIN_HIT_RATE = 0.3
MAX_OVERRUN_SECONDS = 1.0
# The least and the most overrun that is allowed, as fractions of the window.
OVERRUN_SHARES = (0.02, 0.25)


def build_details(spec: KvCacheSpec, result: Result, measured: Measured) -> KvDetails:
    timed, is_virtual = measured.timed, spec.io_trace_log is not None
    seconds = sum(phase.seconds for phase in result.phases)
    if is_virtual:
        seconds = measured.gauges.get("max.clock_seconds", 0)
    figures = result.plan.model_extra or {}
    lookups = {
        name.removeprefix("policy."): count
        for name, count in timed.counters.items()
        if name.startswith("policy.")
    }
    hits, misses = hits_and_misses(lookups)
    hit_rate = ratio(hits, hits + misses)
    flows: dict[str, TierFlow] = {name: _flow(name, measured) for name in result.tiers}
    reused_tokens = sum(flow.reused_tokens for flow in flows.values())
    io_seconds = timed.histograms.get("request_io", Histogram()).sum_ns / NS_PER_SECOND
    window = next(iter(_facts(measured, "window")), None) if not is_virtual else None
    drives = drive_figures(result, timed, seconds, window)
    verdict = _verdict(spec, window, result, measured, drives) if window else None
    staging_bytes = figures.get("staging_bytes")
    has_health = not (is_virtual or spec.warm_up)
    return KvDetails(
        clock="virtual" if is_virtual else "real",
        seconds=seconds,
        requests_per_second=ratio(timed[COMPLETED], seconds),
        output_tokens=timed["output_tokens"],
        tokens_per_second=ratio(timed["output_tokens"], seconds),
        storage_tokens_per_second=None if is_virtual else ratio(timed["output_tokens"], io_seconds),
        prompt_tokens=reused_tokens + timed["misses"],
        reused_share=ratio(reused_tokens, reused_tokens + timed["misses"]),
        mlperf_hit_rate=hit_rate,
        lookups=lookups,
        load_seconds=_latency(timed, "load"),
        io_seconds=_latency(timed, "request_io"),
        generation_seconds=_latency(timed, "generation"),
        longest_queue_seconds=measured.gauges.get("max.queue_seconds", 0),
        flows=flows,
        storage={} if is_virtual else {way: storage_side(timed, way) for way in DIRECTIONS},
        drives=drives,
        qos={name: _qos(timed, name, sla) for name, sla in figures["sla_seconds"].items()},
        health=_health(spec, result, timed, hit_rate) if has_health else None,
        verdict=verdict,
        serving_engine=figures.get("serving_engine"),
        final_flush_seconds=measured.gauges.get("max.final_flush_seconds"),
        dropped_stores=_dropped_stores(staging_bytes, timed, verdict) if staging_bytes else None,
        autoscaling=[ScalingEvent(**event) for event in _facts(measured, "scaling")],
        trace=next((TraceFile(**trace) for trace in _facts(measured, "trace")), None),
    )


def hits_and_misses(lookups: Mapping[str, int]) -> tuple[int, int]:
    """Sum the policy's lookups of all kinds: prefix, turn, RAG and decode."""
    hits = sum(count for name, count in lookups.items() if name.endswith("_hits"))
    misses = sum(count for name, count in lookups.items() if name.endswith("_misses"))
    return hits, misses


def _facts(measured: Measured, name: str) -> list[dict[str, Any]]:
    return [
        fact.value | {"rank": fact.rank}
        for fact in measured.facts
        if fact.name == name and isinstance(fact.value, dict)
    ]


def _latency(timed: Totals, name: str) -> Latency:
    return Latency.of(timed.histograms.get(name, Histogram()))


def _flow(tier: str, measured: Measured) -> TierFlow:
    timed, is_counted = measured.timed, "max.counts_evictions" in measured.gauges
    return TierFlow(
        entries=int(measured.gauges.get(f"{tier}.entries", 0)),
        reused_tokens=timed[f"{tier}.hits"],
        prefill_writes=timed[f"{tier}.write.entries"],
        reads=timed[f"{tier}.read.entries"],
        demotions_in=timed[f"{tier}.write.demotions"],
        demoted_in_bytes=timed[f"{tier}.write.demotions_bytes"],
        demotions_out=timed[f"{tier}.read.demotions"],
        demoted_out_bytes=timed[f"{tier}.read.demotions_bytes"],
        evictions=timed[f"{tier}.evictions"] if is_counted else None,
        evicted_bytes=timed[f"{tier}.evictions_bytes"] if is_counted else None,
    )


def storage_side(timed: Totals, direction: str) -> StorageSide:
    stream = f"storage.{direction}"
    prefix = f"{stream}.up_to."
    sizes = sorted(int(n.removeprefix(prefix)) for n in timed.histograms if n.startswith(prefix))
    return StorageSide(
        mean_object_bytes=ratio(timed[f"{stream}.bytes"], timed[f"{stream}.ops"]),
        device_seconds=_latency(timed, f"{stream}.device"),
        host_seconds=_latency(timed, f"{stream}.host"),
        by_size=[
            SizeRow(up_to_bytes=size, latency_seconds=_latency(timed, f"{prefix}{size}"))
            for size in sizes
        ],
    )


def _qos(timed: Totals, name: str, target_seconds: float) -> QosRow:
    latency = _latency(timed, f"qos.{name}")
    # Requests that are still waiting past their target have missed it, too.
    compliance = ratio(timed[f"qos.{name}.on_time"], max(latency.count, timed[f"qos.{name}.due"]))
    return QosRow(
        offered=timed[f"qos.{name}.offered"],
        completed=latency.count,
        target_seconds=target_seconds,
        compliance=compliance,
        met=None if compliance is None else compliance >= SLA_SHARE,
        latency_seconds=latency,
    )


def _done_share(window: dict[str, Any], timed: Totals) -> float | None:
    return ratio(timed.storage_bytes, window["read_bytes"] + window["write_bytes"])


def drive_figures(
    result: Result, timed: Totals, seconds: float, window: dict[str, Any] | None = None
) -> list[Drive]:
    targets, drives = result.plan.targets, []
    for number, target in enumerate(targets):
        stream = f"drive.{number}" if len(targets) > 1 else "storage"
        read, write = (
            DriveSide(
                bytes=timed[f"{stream}.{way}.bytes"],
                bytes_per_second=ratio(timed[f"{stream}.{way}.bytes"], seconds),
                latency_seconds=_latency(timed, f"{stream}.{way}"),
            )
            for way in DIRECTIONS
        )
        busy_seconds = timed[f"drive.{number}.busy_ns"] / NS_PER_SECOND / result.plan.ranks
        headroom = None
        if window and (done_share := _done_share(window, timed)):
            headroom = ratio(window["seconds"] * done_share, busy_seconds)
        drives.append(
            Drive(
                location=target.location,
                busy_seconds=busy_seconds,
                read=read,
                write=write,
                headroom=headroom,
            )
        )
    return drives


def _verdict(
    spec: KvCacheSpec,
    window: dict[str, Any],
    result: Result,
    measured: Measured,
    drives: list[Drive],
) -> Verdict:
    done_share = _done_share(window, measured.timed)
    headroom = min((drive.headroom for drive in drives if drive.headroom), default=None)
    busiest = max(drives, key=lambda drive: drive.busy_seconds)
    latencies = (busiest.read.latency_seconds, busiest.write.latency_seconds)
    in_flight_seconds = sum((latency.mean or 0) * latency.count for latency in latencies)
    mean_depth = ratio(in_flight_seconds, busiest.busy_seconds)
    kept_up = None
    if done_share is not None and _is_judged(result):
        only_answered_late = has_threads_to_spare(mean_depth, result.plan.io.threads) and (
            busiest.busy_seconds - window["seconds"] <= _allowed_overrun_seconds(latencies, window)
        )
        kept_up = done_share >= 1 and ((headroom or 0) >= 1 or only_answered_late)
    load_rate = break_even = writes_per_day = None
    if kept_up is not None:
        load_rate = _load_rate(spec, measured.timed, busiest)
        break_even = _break_even(result, measured.timed)
        writes_per_day = _drive_writes_per_day(spec, result, window)
    return Verdict(
        window_seconds=window["seconds"],
        is_cut_short=window["is_cut_short"],
        needed_read_bytes_per_second=window["read_bytes"] / window["seconds"],
        needed_write_bytes_per_second=window["write_bytes"] / window["seconds"],
        created_bytes=measured.by_stage.get(CREATING, Totals()).storage_bytes,
        done_share=done_share,
        headroom=headroom,
        kept_up=kept_up,
        mean_depth=mean_depth,
        load_bytes_per_second=load_rate,
        break_even_bytes_per_second=break_even,
        faster_than_recomputing=load_rate > break_even if load_rate and break_even else None,
        drive_writes_per_day=writes_per_day,
        drive_life_years=drive_life_years(writes_per_day or 0, spec.drive_dwpd or DEFAULT_DWPD),
    )


def _load_rate(spec: KvCacheSpec, timed: Totals, busiest: Drive) -> float | None:
    """Estimate the rate at which hits load, as the higher of two cautious rates.

    Bytes read over load time counts a wait twice where loads overlap. All bytes over busy time
    includes the slower writes.
    """
    if not (read_bytes := timed[READ_BYTES]):
        return None
    load_seconds = timed.histograms.get("load", Histogram()).sum_ns / NS_PER_SECOND
    if spec.reads_per_request:
        # A request that reads its entries in turn cannot get all that the drive moves.
        return ratio(read_bytes, load_seconds)
    rates = (ratio(read_bytes, load_seconds), ratio(timed.storage_bytes, busiest.busy_seconds))
    return max(rate or 0 for rate in rates) or None


def _break_even(result: Result, timed: Totals) -> float | None:
    """The bytes of KV that the node's GPUs compute a second, on a prompt of the mean length."""
    figures = result.plan.model_extra or {}
    prompt_tokens = timed["misses"] + sum(timed[f"{tier}.hits"] for tier in result.tiers)
    mean_tokens = ratio(prompt_tokens, timed.histograms.get("load", Histogram()).count)
    if not (figures.get("prefill") and mean_tokens):
        return None
    seconds = Prefill.model_validate(figures["prefill"]).seconds(mean_tokens)
    return float(mean_tokens * figures["bytes_per_token_per_rank"] * figures["shards"] / seconds)


def _drive_writes_per_day(
    spec: KvCacheSpec, result: Result, window: dict[str, Any]
) -> float | None:
    if any(Location.parse(target.location).kind.is_remote for target in result.plan.targets):
        return None
    capacity_bytes = result.tiers["storage"].capacity_bytes or 0
    if spec.drive_capacity:
        capacity_bytes = spec.drive_capacity * len(result.plan.targets)
    return ratio(window["write_bytes"] / window["seconds"] * SECONDS_PER_DAY, capacity_bytes)


def _dropped_stores(staging_bytes: int, timed: Totals, verdict: Verdict | None) -> DroppedStores:
    """Count the dropped stores, and estimate them for a longer run.

    Reads go first, so all that a slow drive cannot move is taken from the writes.
    """
    seconds_until_full = lasting_share = None
    if verdict and verdict.kept_up is False and (writes := verdict.needed_write_bytes_per_second):
        needed = verdict.needed_read_bytes_per_second + writes
        shortfall = min(writes, needed * (1 - (verdict.headroom or 0)))
        if shortfall > 0:
            seconds_until_full, lasting_share = staging_bytes / shortfall, shortfall / writes
    return DroppedStores(
        staging_bytes=staging_bytes,
        stores=timed["staging.stores"],
        dropped=timed["staging.dropped"],
        dropped_bytes=timed["staging.dropped_bytes"],
        seconds_until_full=seconds_until_full,
        lasting_share=lasting_share,
    )


def _allowed_overrun_seconds(latencies: tuple[Latency, Latency], window: dict[str, Any]) -> float:
    """How long after the window high-latency storage may finish: the time of a read and a write.

    That time is taken from the fastest object, as the others' latency may include queueing.
    """
    fastest_seconds = max((side.buckets[0][0] for side in latencies if side.buckets), default=0)
    least, most = (share * float(window["seconds"]) for share in OVERRUN_SHARES)
    return min(max(2 * fastest_seconds, least), most, MAX_OVERRUN_SECONDS)


def has_threads_to_spare(mean_depth: float | None, threads: int) -> bool:
    return mean_depth is not None and mean_depth <= threads / 2


def _is_judged(result: Result) -> bool:
    """Only a completed run on real storage gets a verdict."""
    return result.status == "completed" and all(target.keeps_data for target in result.plan.targets)


def _health(spec: KvCacheSpec, result: Result, timed: Totals, hit_rate: float | None) -> Health:
    if spec.performance_profile == "throughput":
        of_storage = [_bandwidth(result, way) for way in DIRECTIONS]
        others = []
    else:
        of_storage = [
            _p95("Storage write device p95", timed, WRITE_P95_LIMIT_MS, "storage.write.device"),
            _p95("Storage read device p95", timed, READ_P95_LIMIT_MS, "storage.read.device"),
        ]
        if not result.plan.io.flushes:
            # MLPerf's limit is on the time until a write is durable.
            del of_storage[0]
        others = [_p95("CPU tier p95", timed, CPU_P95_LIMIT_MS, "cpu.read", "cpu.write")]
        others = others if "cpu" in result.tiers else []
        if hit_rate is not None:
            name, target = "Hit rate, decode re-reads included", f"> {MIN_HIT_RATE}"
            passed = hit_rate > MIN_HIT_RATE
            others.append(
                Criterion(name=name, target=target, actual=hit_rate, unit="", passed=passed)
            )
    criteria = [*of_storage, *others]
    status: Literal["PASS", "FAIL"] | None = None
    is_measured = any(criterion.passed is not None for criterion in of_storage)
    if is_measured and _is_judged(result):
        status = "FAIL" if any(criterion.passed is False for criterion in criteria) else "PASS"
    return Health(profile=spec.performance_profile, status=status, criteria=criteria)


def _p95(name: str, timed: Totals, limit_ms: int, *histograms: str) -> Criterion:
    samples = Histogram()
    for histogram in histograms:
        samples.merge(timed.histograms.get(histogram, Histogram()))
    seconds = samples.percentile_seconds(95)
    actual = None if seconds is None else seconds * 1000
    passed = None if actual is None else actual < limit_ms
    return Criterion(name=name, target=f"< {limit_ms}", actual=actual, unit="ms", passed=passed)


def _bandwidth(result: Result, direction: str) -> Criterion:
    rate = getattr(result.tiers["storage"], direction).bytes_per_second
    return Criterion(
        name=f"Storage {direction} bandwidth",
        target="> 0",
        actual=rate / GIB if rate else None,
        unit="GiB/s",
        passed=True if rate else None,
    )
