"""Plans a KV-cache run: tier sizes, I/O settings, space and memory."""

import importlib.util
import math
import os
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

from storagebench.cluster.placement import default_ranks
from storagebench.errors import BadSetting, missing_extra
from storagebench.harness.base import Environment
from storagebench.harness.plan import PhasePlan, Plan, TierName, TierPlan
from storagebench.settings import flag_name
from storagebench.storage.backends import plan_io
from storagebench.storage.location import Location
from storagebench.storage.settings import StoreSettings
from storagebench.storage.store import IoConfig
from storagebench.storage.target import TargetInfo
from storagebench.units import MIB, format_bytes
from storagebench.workloads.kvcache.checks import check_plan
from storagebench.workloads.kvcache.forecast import Forecast, forecast, window_space_bytes
from storagebench.workloads.kvcache.planning.compliance import check_compliance
from storagebench.workloads.kvcache.planning.summary import hardware_line, summary_lines
from storagebench.workloads.kvcache.policy import CPU, GPU, STORAGE, UNBOUNDED_BYTES, Qos
from storagebench.workloads.kvcache.prefill import node_prefill
from storagebench.workloads.kvcache.scenario import Scenario
from storagebench.workloads.kvcache.serving_engines import IoProfile, describe_engine, io_profile
from storagebench.workloads.kvcache.spec import KvCacheSpec

PHASE = "serve"
SAFE_SHARE_OF_FREE_SPACE = 0.8
# A window that sizes itself takes less, as nobody asked for the space.
WINDOW_SHARE_OF_FREE_SPACE = 0.5
DEFAULT_IO_THREADS = 16
# LMCache has 4 disk workers in each of a node's 8 ranks; vLLM has 16 to read and 16 to write.
PAGED_IO_THREADS = 32
# Engines move a file in one call; beyond this, the buffers would take gigabytes.
_LARGEST_CALL_BYTES = 32 * MIB
TIER_NAMES: tuple[TierName, ...] = ("gpu", "cpu", "storage")
_KEY_PATTERN = r"rank_\d+/(?:\d+/|[0-9a-f]{3}/[0-9a-f]{2}/)?[\w-]+\.tp\d+"
_OTHER_COMPRESSIONS = (".gz", ".bz2", ".xz", ".zip", ".zstd")
_BYTES_PER_USER = 1500
_BYTES_PER_BLOCK = 250
_TORCH_BYTES = 400 * MIB


@dataclass(frozen=True, kw_only=True)
class KvPlan(Plan[KvCacheSpec]):
    scenario: Scenario
    forecast: Forecast
    modelled: tuple[bool, bool, bool]
    # One rank's.
    capacities: tuple[int, int, int]
    profile: IoProfile
    # None if dropped stores are not counted.
    staging_bytes: int | None


def plan_run(spec: KvCacheSpec, environment: Environment) -> KvPlan:
    scenario = Scenario.of(spec)
    ranks = default_ranks(spec, 1)
    _refuse_what_cannot_run(spec, scenario, ranks, environment)
    locations = () if spec.io_trace_log else locations_of(spec.cache_dir, environment)
    spec = spec.model_copy(update={"cache_dir": tuple(map(str, locations))})
    spec, profile = _with_profile(spec, locations)
    targets = [environment.target(location) for location in locations]
    free_bytes = usable_bytes(targets)
    capacities = _capacities(spec, scenario, free_bytes, ranks)
    _refuse_a_tier_without_room(scenario, capacities[STORAGE])
    is_virtual = spec.io_trace_log is not None
    modelled = (spec.gpu_device is None, is_virtual or bool(spec.warm_up), is_virtual)
    expected = forecast(spec, scenario)
    io = _storage_io(spec, scenario, profile, locations, expected)
    engine = spec.serving_engine
    staging_bytes = (capacities[CPU] or None) if engine and locations else None
    if spec.staging_size:
        staging_bytes = math.ceil(spec.staging_size / scenario.share_divisor)
    if any(capacities[tier] and not modelled[tier] for tier in (GPU, CPU)):
        # Copies to and from a real memory tier can use other cores.
        io = replace(io, suits_one_core=False)
    space_bytes = _space_bytes(spec, scenario, capacities[STORAGE], expected, free_bytes)
    prefill = node_prefill(spec, scenario.model, spec.num_gpus) if spec.warm_up else None
    is_open_ended = is_virtual or spec.warm_up or expected.request_limit
    plan = KvPlan(
        profile=profile,
        staging_bytes=staging_bytes,
        spec=spec,
        scenario=scenario,
        forecast=expected,
        modelled=modelled,
        capacities=capacities,
        title=f"{scenario.model.name} | {hardware_line(spec)}",
        summary=summary_lines(spec, scenario, profile, capacities, ranks, expected),
        ranks=ranks,
        locations=locations,
        io=io,
        phases=(
            PhasePlan(name=PHASE, planned_seconds=None if is_open_ended else expected.seconds),
        ),
        tiers=tuple(
            TierPlan(
                name=name,
                modelled=is_modelled,
                capacity_bytes=None if capacity == UNBOUNDED_BYTES else capacity * ranks,
            )
            for name, is_modelled, capacity in zip(TIER_NAMES, modelled, capacities, strict=True)
            if capacity
        ),
        key_pattern=_KEY_PATTERN if locations else None,
        space_needed_bytes=space_bytes * ranks,
        rank_memory_bytes=_memory_bytes(spec, scenario, capacities, modelled, expected),
        memory_remedy="Lower --cpu-mem-gb, --num-processes or --num-buffers.",
        figures={
            "model": scenario.model.name,
            "pattern": scenario.pattern,
            "bytes_per_token": scenario.model.bytes_per_token,
            "bytes_per_token_per_rank": scenario.shard_bytes_per_token,
            "shards": scenario.shards,
            "serving_engine": describe_engine(engine, profile) if engine else None,
            "staging_bytes": staging_bytes,
            "trace": scenario.trace.reading.model_dump() if scenario.trace else None,
            **({"prefill": prefill.model_dump()} if prefill else {}),
            "sla_seconds": {qos.label: scenario.config.qos_profiles.of(qos).sla for qos in Qos},
        },
        findings=tuple(
            check_plan(spec, scenario, capacities[STORAGE], expected, targets, space_bytes)
        ),
    )
    return check_compliance(plan, environment)


def _capacities(
    spec: KvCacheSpec, scenario: Scenario, free_bytes: int | None, ranks: int
) -> tuple[int, int, int]:
    # With a warm-up the tier's size is only modelled, so the drive at hand does not bound it.
    if free_bytes is not None and not spec.warm_up:
        return scenario.capacities(default_capacity(free_bytes, ranks))
    if spec.precondition and not (spec.precondition_size_gb or spec.storage_capacity_gb):
        raise BadSetting(
            "precondition-size-gb",
            "Preconditioning writes twice the storage tier, whose size is not known here.",
            "Give --precondition-size-gb or --storage-capacity-gb.",
        )
    return scenario.capacities()


def _with_profile(
    spec: KvCacheSpec, locations: Sequence[Location]
) -> tuple[KvCacheSpec, IoProfile]:
    """Settle each part of the I/O profile, and write a serving engine's into the settings."""
    on_files = all(location.kind.is_local_path for location in locations)
    profile = io_profile(spec.serving_engine, spec, on_files=on_files)
    for name, value in (("flush", "end"), ("publish", "rename")):
        if getattr(profile, name) == value and not on_files:
            message = f"--{name} {value} is for files, not for {locations[0].scheme}://."
            raise BadSetting(name, message, "Leave it out, or give a folder as --cache-dir.")
    if not (spec.serving_engine and locations):
        return spec, profile
    if all(location.scheme == "direct" for location in locations) and spec.io_mode == "auto":
        profile = replace(profile, io_mode="direct")
    values = asdict(profile)
    if profile.io_mode == "buffered" and sys.platform == "linux":
        # Engines give no hint, and `dontneed` would start the write-back of every file.
        values["fadvise"] = spec.fadvise or "none"
    return spec.model_copy(update=values), profile


def _storage_io(
    spec: KvCacheSpec,
    scenario: Scenario,
    profile: IoProfile,
    locations: Sequence[Location],
    expected: Forecast,
) -> IoConfig:
    if not locations:
        return IoConfig()
    shard_bytes = math.ceil(expected.longest_entry_tokens * scenario.shard_bytes_per_token)
    file_bytes = shard_bytes * scenario.shards_per_file
    if spec.serving_engine and not spec.chunk_size and not locations[0].kind.is_remote:
        spec = spec.model_copy(update={"chunk_size": min(file_bytes, _LARGEST_CALL_BYTES)})
    threads = PAGED_IO_THREADS if scenario.pattern == "paged" else DEFAULT_IO_THREADS
    return replace(
        io_shape(spec, locations, file_bytes, threads),
        flushes=profile.flush == "each",
        renames=profile.publish == "rename",
        checks_presence=profile.presence_check == "stat",
    )


def usable_bytes(targets: Sequence[TargetInfo]) -> int | None:
    """The drives' usable space. They fill evenly, so the fullest limits it. None if unknown."""
    sharing = Counter(target.file_system_id for target in targets)
    rooms = [t.free_bytes // sharing[t.file_system_id] for t in targets if t.free_bytes is not None]
    return min(rooms) * len(targets) if rooms else None


def default_capacity(free_bytes: int, ranks: int) -> int:
    return max(1, int(free_bytes * SAFE_SHARE_OF_FREE_SPACE) // ranks)


def locations_of(cache_dirs: Sequence[str], environment: Environment) -> tuple[Location, ...]:
    locations = tuple(map(Location.parse, cache_dirs)) or (environment.default_location(),)
    places = {os.path.realpath(at.path) if at.kind.is_local_path else str(at) for at in locations}
    if len(places) < len(locations):
        raise BadSetting("cache-dir", "--cache-dir names one place twice.", "Name each drive once.")
    if len({location.kind for location in locations}) > 1:
        raise BadSetting("cache-dir", "--cache-dir mixes kinds of storage.", "Run each by itself.")
    return locations


def io_shape(
    spec: StoreSettings,
    locations: Sequence[Location],
    largest_bytes: int,
    threads: int = DEFAULT_IO_THREADS,
) -> IoConfig:
    if not locations:
        return IoConfig()
    shapes = [
        plan_io(spec, location, largest_bytes, default_threads=threads) for location in locations
    ]
    # Each drive has its own threads, and the drives divide the buffers.
    return replace(shapes[0], buffers=spec.num_buffers or shapes[0].buffers * len(locations))


def _space_bytes(
    spec: KvCacheSpec,
    scenario: Scenario,
    capacity_bytes: int,
    expected: Forecast,
    free_bytes: int | None,
) -> int:
    if spec.io_trace_log:
        return 0
    if not spec.warm_up:
        return 0 if capacity_bytes == UNBOUNDED_BYTES else capacity_bytes
    estimate_bytes = min(expected.new_bytes, capacity_bytes)
    # Only synthetic write-through traffic is sure to store all that it makes.
    is_sure = spec.trace_path is None and spec.write_policy == "write-through"
    least_bytes = estimate_bytes if is_sure else 0
    limit_bytes = UNBOUNDED_BYTES
    if spec.duration is None and free_bytes is not None:
        limit_bytes = int(free_bytes * WINDOW_SHARE_OF_FREE_SPACE)
    if least_bytes >= limit_bytes:
        return limit_bytes
    # The run works out the exact figure, and checks it, before its first write.
    needed_bytes = window_space_bytes(spec, scenario, expected)
    if needed_bytes is None:
        needed_bytes = least_bytes if spec.duration else estimate_bytes
    return min(needed_bytes, limit_bytes)


def _memory_bytes(
    spec: KvCacheSpec,
    scenario: Scenario,
    capacities: Sequence[int],
    modelled: Sequence[bool],
    expected: Forecast,
) -> int:
    memory_bytes = spec.num_users * _BYTES_PER_USER + (0 if modelled[CPU] else capacities[CPU])
    if spec.gpu_device:
        memory_bytes += _TORCH_BYTES + (capacities[GPU] if spec.gpu_device == "cpu" else 0)
    if scenario.pattern == "paged":
        held_bytes = sum(min(capacity, expected.made_bytes) for capacity in capacities)
        memory_bytes += held_bytes // scenario.block_bytes * _BYTES_PER_BLOCK
    return memory_bytes


def _refuse_what_cannot_run(
    spec: KvCacheSpec, scenario: Scenario, ranks: int, environment: Environment
) -> None:
    if scenario.pattern == "paged":
        reason = "on the paged pattern, where decoding reads no tier and prefixes are the reuse"
        spec.refuse_changed("prefill_only", "decode_only", "enable_rag", reason=reason)
        if spec.write_policy == "selective":
            reason = "with --write-policy selective, which stores no block that is used only once"
            spec.refuse_changed("precondition", reason=reason)
    elif spec.reads_per_request:
        reason = "on the mlperf pattern, where a request reads one entry at a time"
        spec.refuse_changed("reads_per_request", reason=reason)
    for name in ("io_trace_log", "warm_up"):
        if ranks > 1 and getattr(spec, name):
            message = f"--{flag_name(name)} models one node in one process, not {ranks}."
            raise BadSetting("num-processes", message, "Use --num-processes 1.")
    max_users = scenario.config.autoscaler.max_users
    if spec.enable_autoscaling and spec.num_users > max_users:
        message = f"The autoscaler allows {max_users:,} users, not {spec.num_users:,}."
        remedy = "Lower --num-users, or raise autoscaler.max_users in --config."
        raise BadSetting("num-users", message, remedy)
    if (ending := os.path.splitext(spec.io_trace_log or "")[1].lower()) in _OTHER_COMPRESSIONS:
        message = f"A trace cannot be written as {ending}."
        raise BadSetting("io-trace-log", message, "End its name in .csv, or .csv.zst to compress.")
    if spec.gpu_device and environment.on_this_host:
        if importlib.util.find_spec("torch") is None:
            raise missing_extra("--gpu-device", "gpu")
        if spec.gpu_device == "cuda":
            from storagebench.workloads.kvcache.tiers.gpu import find_devices

            find_devices(spec.gpu_device, spec.num_gpus // scenario.share_divisor)


def _refuse_a_tier_without_room(scenario: Scenario, storage_bytes: int) -> None:
    if scenario.pattern == "paged" and storage_bytes < scenario.block_bytes:
        raise BadSetting(
            "storage-capacity-gb",
            f"A rank's storage tier of {format_bytes(storage_bytes)} cannot hold one block of "
            f"{format_bytes(scenario.block_bytes)}.",
            "Raise --storage-capacity-gb, or lower --block-tokens.",
        )
