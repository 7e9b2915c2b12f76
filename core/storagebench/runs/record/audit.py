"""A run's audit of itself: the checks of its own figures."""

import math
import statistics
from collections.abc import Iterator
from functools import reduce

from storagebench.checks import Finding
from storagebench.cluster.inventory import machines
from storagebench.engine.library import BUILD_REMEDY
from storagebench.harness.result import Phase, RankRow, Result
from storagebench.measure.histogram import samples_needed
from storagebench.measure.meters import (
    CORE_BUSY_MS,
    CORE_TOTAL_MS,
    DIRECTIONS,
    HOST_BUSY_MS,
    HOST_TOTAL_MS,
    INTERPRETER_CPU_NS,
    MISMATCHES,
    READ_BYTES,
    READ_REQUESTS,
    WRITE_BYTES,
    WRITE_REQUESTS,
    Totals,
)
from storagebench.runs import checks
from storagebench.runs.record.state import RunState
from storagebench.runs.record.timeline import Point
from storagebench.storage.store import SMALL_REQUEST_BYTES
from storagebench.storage.target import OWN_CACHE_FILE_SYSTEMS
from storagebench.units import (
    MIB,
    NS_PER_SECOND,
    count_of,
    format_bytes,
    format_rate,
    format_seconds,
    format_share,
)

CACHED_SHARE_LIMIT = 0.01
DEVICE_TOLERANCE = 0.02
# Journal and folder updates, which would dominate the comparison in a very small run.
DEVICE_SLACK_BYTES = 4 * MIB
DATA_WAIT_SHARE_LIMIT = 0.10
CPU_SHARE_LIMIT = 0.85
SHORT_SECONDS = 30
STEP_VARIATION_LIMIT = 0.15
DRIFT_LIMIT = 0.25
STRAGGLER_RATIO = 1.5
# Over less time, the wait for the first chunk and the scheduler's grain dominate any share.
_NOISE_SECONDS = 0.1


def audit(result: Result, state: RunState) -> Iterator[Finding]:
    if state.damaged_lines:
        yield checks.DAMAGED_LOG.flag(
            f"{count_of(state.damaged_lines, 'line')} of events.jsonl could not be read, "
            "so the figures may be wrong.",
            found=state.damaged_lines,
        )
    if not result.plan.targets:
        return
    yield from _verification(result, state)
    yield from _caches(result, state)
    paced_seconds = {plan.name: plan.planned_seconds for plan in result.plan.phases}
    for phase in result.phases:
        yield from _client_bound(phase, result, state.totals[phase.name])
        if phase.complete:
            yield from _planned_bytes(phase)
        if phase.complete and phase.bytes:
            yield from _device_counters(phase, state)
            yield from _unsteady(phase, state, paced_seconds[phase.name])
            yield from _stragglers(phase, paced_seconds[phase.name])
    if result.status != "running":
        yield from _too_short(result)
        yield from _few_samples(result)


def _verification(result: Result, state: RunState) -> Iterator[Finding]:
    verified_bytes = sum(phase.verified_bytes for phase in result.phases)
    if any(totals[MISMATCHES] for totals in state.totals.values()):
        message = "Data read back differs from what was written."
        yield checks.VERIFICATION.flag(message, remedy=None)
    elif verified_bytes:
        how = "every byte" if result.spec.get("verify") == "full" else "a word of each 4 KiB block"
        message = f"{format_bytes(verified_bytes)} read back as written ({how})."
        yield checks.VERIFICATION.passed(message, found=verified_bytes)
    elif result.status != "running":
        yield checks.VERIFICATION.unchecked("No data was read back and checked.")


def own_caches(state: RunState) -> list[str]:
    """The targets' file systems, on any host, whose caches cannot be probed or evicted."""
    kinds = {mount.file_system for host in state.hosts for mount in host.mounts}
    kinds |= {target.file_system for target in state.started.plan.targets}
    return [kind for kind in OWN_CACHE_FILE_SYSTEMS if kind in kinds]


def _caches(result: Result, state: RunState) -> Iterator[Finding]:
    reading = [phase for phase in result.phases if state.totals[phase.name][READ_BYTES]]
    unseen = " and ".join(own_caches(state))
    for phase in reading:
        if unseen and (phase.cached_share or 0) <= CACHED_SHARE_LIMIT:
            message = f"{phase.name}: {unseen} has a cache of its own, which may have served reads."
            yield checks.CACHED_READS.unchecked(message)
            continue
        if phase.cached_share is None:
            yield checks.CACHED_READS.unchecked(f"{phase.name}: no page cache could be measured.")
            continue
        yield checks.CACHED_READS.require(
            phase.cached_share <= CACHED_SHARE_LIMIT,
            f"{phase.name}: {format_share(phase.cached_share)} of reads were in the page cache.",
            expected=0,
            found=phase.cached_share,
        )
    if reading:
        message = "Caches in a server, hypervisor or drive may have served reads."
        yield checks.SERVER_CACHES.unchecked(message)


def _planned_bytes(phase: Phase) -> Iterator[Finding]:
    if phase.planned_bytes is None:
        return
    exact = phase.bytes == phase.planned_bytes
    moved = "the planned" if exact else f"{phase.bytes:,} bytes, not the planned"
    yield checks.PLANNED_BYTES.require(
        exact,
        f"{phase.name}: moved {moved} {phase.planned_bytes:,} bytes.",
        expected=phase.planned_bytes,
        found=phase.bytes,
    )


def _device_counters(phase: Phase, state: RunState) -> Iterator[Finding]:
    if phase.device_bytes is None:
        yield checks.DEVICE_COUNTERS.unchecked(f"{phase.name}: the target has no device counters.")
        return
    for direction in DIRECTIONS:
        ours = state.totals[phase.name][f"storage.{direction}.bytes"]
        if not ours:
            continue
        theirs = phase.device_bytes[direction]
        too_few = theirs < ours * (1 - DEVICE_TOLERANCE)
        too_many = theirs > ours * (1 + DEVICE_TOLERANCE) + DEVICE_SLACK_BYTES
        yield checks.DEVICE_COUNTERS.require(
            not (too_few or too_many),
            f"{phase.name}: the device counted {theirs / ours:.1%} of our {direction} bytes.",
            expected=ours,
            found=theirs,
            remedy="A cache or compression kept the rest from the device."
            if too_few
            else checks.DEVICE_COUNTERS.remedy,
        )


def client_cpu_shares(phase: Phase, result: Result, totals: Totals) -> dict[str, float]:
    """The share in use of each of the ranks' CPU limits, by description; their cores first."""
    cores = sum(host.cpu_capacity for host in machines(result.hosts)) or 1
    whose = "its cores"
    requests = totals[READ_REQUESTS] + totals[WRITE_REQUESTS]
    is_small, ranks = (
        phase.bytes < requests * SMALL_REQUEST_BYTES,
        len(phase.ranks) or result.plan.ranks,
    )
    is_native = (result.store or {}).get("io_engine") == "native"
    if is_small and is_native and ranks * result.plan.io.threads < cores:
        cores, whose = ranks * result.plan.io.threads, "one core for each call in flight"
    elif is_small and not is_native and ranks < cores:
        cores, whose = ranks, "one core a rank, all that small requests can use"
    cpu_share = min(phase.cpu_seconds / phase.seconds / cores, 1)
    shares = {f"the client used {format_share(cpu_share)} of {whose}": cpu_share}
    if is_small and is_native:
        python_share = min(totals[INTERPRETER_CPU_NS] / NS_PER_SECOND / phase.seconds / ranks, 1)
        shares[f"Python used {format_share(python_share)} of its one core a rank"] = python_share
    return shares


def _client_bound(phase: Phase, result: Result, totals: Totals) -> Iterator[Finding]:
    if phase.seconds < _NOISE_SECONDS:
        return
    wait_share = phase.data_wait_seconds / phase.seconds
    cpu_shares = client_cpu_shares(phase, result, totals)
    cpu_share = next(iter(cpu_shares.values()))
    # Other programs can starve ranks that themselves use little.
    host_ms = totals[HOST_TOTAL_MS]
    host_share = totals[HOST_BUSY_MS] / host_ms if host_ms else None
    is_fine = {
        f"storage waited for data {format_share(wait_share)} of the time": (
            wait_share <= DATA_WAIT_SHARE_LIMIT
        ),
        **{used: share <= CPU_SHARE_LIMIT for used, share in cpu_shares.items()},
    }
    if host_share:
        is_fine[f"the hosts were {format_share(host_share)} busy"] = host_share <= CPU_SHARE_LIMIT
    if bound_ms := totals[CORE_TOTAL_MS]:
        bound_share = totals[CORE_BUSY_MS] / bound_ms
        cause = f"the cores that ranks are bound to were {format_share(bound_share)} busy"
        is_fine[cause] = bound_share <= CPU_SHARE_LIMIT
    yield checks.CLIENT_BOUND.require(
        all(is_fine.values()),
        f"{phase.name}: {'; '.join(sorted(is_fine, key=is_fine.__getitem__))}.",
        expected={"data_wait_share": DATA_WAIT_SHARE_LIMIT, "cpu_share": CPU_SHARE_LIMIT},
        found={"data_wait_share": wait_share, "cpu_share": cpu_share, "host_share": host_share},
        remedy=checks.CLIENT_BOUND.remedy + faster_engine(result),
    )


def faster_engine(result: Result) -> str:
    """How to get the native engine, for a run on files that went without it."""
    store = result.store or {}
    if (store.get("kind"), store.get("io_engine")) != ("file", "threads"):
        return ""
    if result.spec.get("io-engine") == "threads":
        return " The native engine needs less CPU; leave --io-engine out."
    return f" The native engine needs less CPU, but is not built. {BUILD_REMEDY}"


def _unsteady(phase: Phase, state: RunState, paced_seconds: float | None) -> Iterator[Finding]:
    remedy = checks.UNSTEADY.remedy
    if paced_seconds:
        remedy = f"The load itself may have changed, as it does while caches fill. {remedy}"
    rates = [step.bytes / step.seconds for step in phase.steps if step.seconds]
    if len(rates) >= 3:
        variation = statistics.pstdev(rates) / statistics.fmean(rates)
        message = (
            f"{phase.name}: steps ran at {format_rate(min(rates))} to {format_rate(max(rates))}."
        )
        fine = variation <= STEP_VARIATION_LIMIT
        yield checks.UNSTEADY.require(
            fine, message, expected=STEP_VARIATION_LIMIT, found=variation, remedy=remedy
        )
        return
    # The first and last point hold the ramp and the drain.
    points = [point for point in state.timeline.points if point.stage == phase.name][1:-1]
    if len(points) < 20:
        return
    middle = len(points) // 2
    early, late = (
        half.rate(READ_BYTES) + half.rate(WRITE_BYTES)
        for half in (reduce(Point.joined, points[:middle]), reduce(Point.joined, points[middle:]))
    )
    drift = abs(late - early) / (max(early, late) or 1)
    message = f"{phase.name}: {format_rate(early)} in the first half, {format_rate(late)} after."
    yield checks.UNSTEADY.require(
        drift <= DRIFT_LIMIT, message, expected=DRIFT_LIMIT, found=drift, remedy=remedy
    )


def last_rank(phase: Phase, paced_seconds: float | None) -> tuple[RankRow, float] | None:
    """The rank that took longest, and how many times as long as the others for its bytes."""
    ranks = [row for row in phase.ranks if row.bytes and row.seconds]
    if len(ranks) < 2 or phase.seconds < _NOISE_SECONDS:
        return None
    last = max(ranks, key=lambda row: row.seconds)
    others = [row for row in ranks if row is not last]
    # A rank that is last only because it has more to move, or is due later, is no straggler.
    return last, min(
        last.seconds / statistics.median(row.seconds for row in others),
        statistics.median(row.bytes / row.seconds for row in others) * last.seconds / last.bytes,
        last.seconds / paced_seconds if paced_seconds else math.inf,
    )


def _stragglers(phase: Phase, paced_seconds: float | None) -> Iterator[Finding]:
    if not (found := last_rank(phase, paced_seconds)):
        return
    last, lateness = found
    yield checks.STRAGGLERS.require(
        lateness <= STRAGGLER_RATIO,
        f"{phase.name}: the last rank, {last.rank} on {last.host}, "
        f"took {max(lateness, 1):.2f}x as long as the others for its bytes.",
        expected=STRAGGLER_RATIO,
        found=lateness,
    )


def _too_short(result: Result) -> Iterator[Finding]:
    if not result.phases:
        return
    shortest = min(result.phases, key=lambda phase: phase.seconds)
    yield checks.TOO_SHORT.require(
        shortest.seconds >= SHORT_SECONDS,
        f"{shortest.name}: measured for {format_seconds(shortest.seconds)}.",
        expected=SHORT_SECONDS,
        found=shortest.seconds,
    )


def _few_samples(result: Result) -> Iterator[Finding]:
    counts = {
        f"{name} {direction}": count
        for name, tier in result.tiers.items()
        for direction, traffic in (("read", tier.read), ("write", tier.write))
        if (count := traffic.latency_seconds.count)
    }
    if counts:
        fewest = min(counts, key=counts.__getitem__)
        yield checks.FEW_SAMPLES.require(
            counts[fewest] >= samples_needed(99),
            f"{fewest}: {counts[fewest]:,} latency samples; p99 needs 100 and p99.99 needs 10,000.",
            expected=samples_needed(99),
            found=counts[fewest],
        )
