"""What a replay will do, and the space that it needs."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from storagebench.checks import Finding
from storagebench.cluster.placement import default_ranks
from storagebench.errors import BadSetting
from storagebench.formats.clock import STATE_THE_UNIT, describe_times
from storagebench.harness.base import Environment
from storagebench.harness.plan import PhasePlan, Plan, TierPlan
from storagebench.storage.target import TargetInfo
from storagebench.units import GIB, count_of, format_bytes, format_rate, format_seconds
from storagebench.workloads.kvcache.checks import TRACE_ASSUMED
from storagebench.workloads.kvcache.planning.plan import (
    default_capacity,
    io_shape,
    locations_of,
    usable_bytes,
)
from storagebench.workloads.kvcache.policy import UNBOUNDED_BYTES
from storagebench.workloads.replay.checks import IDLE_RANKS, RESIZED_READS
from storagebench.workloads.replay.schedule import DELETE, Lifetimes, Schedule
from storagebench.workloads.replay.spec import ReplaySpec, SliceSettings
from storagebench.workloads.replay.trace_slice import Bounds, TraceSlice, read_slice

PHASE = "replay"
# A step's four columns, and a dictionary entry for its object.
_MEMORY_BYTES_PER_STEP = 25
_MEMORY_BYTES_PER_OBJECT = 200


@dataclass(frozen=True, kw_only=True)
class ReplayPlan(Plan[ReplaySpec]):
    schedules: tuple[Schedule, ...]


def slice_of(settings: SliceSettings) -> TraceSlice:
    bounds = Bounds(settings.start, settings.duration, settings.max_bytes, settings.trace_time_unit)
    return read_slice(Path(settings.trace), bounds)


def settle_capacity(
    settings: SliceSettings, lifetimes: Lifetimes, targets: Sequence[TargetInfo]
) -> int:
    least_bytes = lifetimes.least_bytes
    if settings.storage_capacity_gb:
        capacity_bytes = int(settings.storage_capacity_gb * GIB)
        if capacity_bytes < least_bytes:
            other = "take a smaller slice"
            if lifetimes.ranks > 1:
                other = "share it among fewer: lower --num-processes, or --io-threads for fio"
            raise BadSetting(
                "storage-capacity-gb",
                f"The objects that this slice will still read take {format_bytes(least_bytes)} "
                f"at once, more than --storage-capacity-gb {settings.storage_capacity_gb:g}.",
                f"Raise it to {-(-least_bytes * 1000 // GIB) / 1000}, or {other}.",
            )
        return capacity_bytes
    free_bytes = usable_bytes(targets)
    if free_bytes is None:
        return UNBOUNDED_BYTES
    # Too little space is left for the space check to report, with the figure that is needed.
    return max(least_bytes, default_capacity(free_bytes, 1))


def plan_replay(spec: ReplaySpec, environment: Environment) -> ReplayPlan:
    locations = locations_of(spec.cache_dir, environment)
    targets = [environment.target(location) for location in locations]
    ranks = default_ranks(spec, 1)
    rows = slice_of(spec)
    lifetimes = Lifetimes(rows, ranks)
    capacity_bytes = settle_capacity(spec, lifetimes, targets)
    schedules = lifetimes.schedules(capacity_bytes)

    objects = int(rows.keys.max()) + 1
    writes = int(rows.is_write.sum())
    reads = len(rows.keys) - writes
    if not reads:
        spec.refuse_changed("verify", reason="on a slice without reads")
    made = [size for schedule in schedules for size in schedule.made_beforehand.values()]
    deletes = sum(schedule.actions.count(DELETE) for schedule in schedules)
    peak_bytes = sum(schedule.peak_bytes for schedule in schedules)
    moved_bytes = rows.read_bytes + rows.write_bytes
    paced_seconds = rows.span_seconds / spec.trace_speedup if spec.trace_speedup else None
    summary = [
        f"Play {format_seconds(rows.span_seconds)} of storage I/O, from "
        f"{format_seconds(rows.first_row_seconds)} into the trace, "
        f"{_pace(spec.trace_speedup, moved_bytes, paced_seconds)}.",
        f"Write {format_bytes(rows.write_bytes)} in {count_of(writes, 'object')}, each made "
        f"durable, and read {format_bytes(rows.read_bytes)} in {count_of(reads, 'read')}.",
        f"Hold up to {format_bytes(peak_bytes)}, with {count_of(deletes, 'delete')}; "
        f"the least that would do is {format_bytes(lifetimes.least_bytes)}.",
    ]
    summary.append(f"Trace: {describe_times(rows.time_unit, rows.time_unit_basis)}.")
    if made:
        summary.append(
            f"First make the {count_of(len(made), 'object')} ({format_bytes(sum(made))}) "
            "that the slice reads without writing; that is not timed."
        )
    if peak_bytes > (usable_bytes(targets) or math.inf):
        summary.append("A slice needs less: see --start, --duration and --max-bytes.")
    steps = sum(map(len, schedules))
    return ReplayPlan(
        spec=spec.model_copy(
            update={"cache_dir": tuple(map(str, locations)), "num_processes": ranks}
        ),
        title=f"Replay of {Path(spec.trace).name}",
        summary=tuple(summary),
        ranks=ranks,
        locations=locations,
        io=io_shape(spec, locations, int(rows.size_bytes.max())),
        phases=(PhasePlan(name=PHASE, planned_bytes=moved_bytes, planned_seconds=paced_seconds),),
        tiers=(
            TierPlan(
                name="storage",
                capacity_bytes=None if capacity_bytes == UNBOUNDED_BYTES else capacity_bytes,
            ),
        ),
        key_pattern=r"rank_\d+/\d+/object_\d+\.tp0",
        space_needed_bytes=peak_bytes,
        rank_memory_bytes=steps * _MEMORY_BYTES_PER_STEP
        + objects * _MEMORY_BYTES_PER_OBJECT // ranks,
        figures={
            "first_row_seconds": rows.first_row_seconds,
            "recorded_seconds": rows.span_seconds,
            "time_unit": rows.time_unit,
            "time_unit_basis": rows.time_unit_basis,
            "reads": reads,
            "read_bytes": rows.read_bytes,
            "writes": writes,
            "write_bytes": rows.write_bytes,
            "deletes": deletes,
            "objects_made_beforehand": len(made),
            "bytes_made_beforehand": sum(made),
            "least_capacity_bytes": lifetimes.least_bytes,
        },
        findings=tuple(_check_slice(spec, rows, objects, ranks)),
        schedules=schedules,
    )


def _pace(speedup: float, moved_bytes: int, paced_seconds: float | None) -> str:
    if not speedup:
        return "flat out"
    pace = "at the recorded pace" if speedup == 1 else f"at {speedup:g} times the recorded pace"
    return f"{pace} ({format_rate(moved_bytes / paced_seconds)})" if paced_seconds else pace


def _check_slice(spec: ReplaySpec, rows: TraceSlice, objects: int, ranks: int) -> Iterator[Finding]:
    if objects < ranks:
        yield IDLE_RANKS.flag(
            f"The slice has {count_of(objects, 'key')} for {ranks} ranks: some are idle."
        )
    yield from check_reading(spec, rows)


def check_reading(spec: SliceSettings, rows: TraceSlice) -> Iterator[Finding]:
    """Warn of what had to be assumed to read the trace."""
    if rows.time_unit_basis == "format" and rows.span_seconds:
        yield TRACE_ASSUMED.flag(
            "The trace's times are not Unix times. They were read as seconds, which makes "
            f"the slice {format_seconds(rows.span_seconds)} long.",
            path=spec.trace,
            remedy=STATE_THE_UNIT,
        )
    if rows.first_resized_line:
        yield RESIZED_READS.flag(
            f"Line {rows.first_resized_line} reads another size than its key holds. "
            "Such reads are played on objects of their own, made beforehand.",
            path=spec.trace,
        )
