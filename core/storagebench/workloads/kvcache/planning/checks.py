"""The warnings that a KV plan can give before any I/O."""

from collections.abc import Iterator, Sequence

from storagebench.checks import Check, Finding
from storagebench.storage.checks import SPACE
from storagebench.storage.target import TargetInfo
from storagebench.units import GIB, format_bytes
from storagebench.workloads.kvcache.checks import TOPIC, check_scenario
from storagebench.workloads.kvcache.planning.forecast import (
    PREFILLED_ENTRIES_PER_USER,
    Forecast,
    filler_tokens,
)
from storagebench.workloads.kvcache.policy import CPU, GPU, STORAGE
from storagebench.workloads.kvcache.scenario import Scenario
from storagebench.workloads.kvcache.spec import KvCacheSpec

SHARED_DRIVE = Check(
    TOPIC,
    "shared-drive",
    "One drive for each cache folder",
    "two cache folders are on one file system",
    "Give one --cache-dir for each drive.",
)
STORAGE_OUT_OF_REACH = Check(
    TOPIC,
    "storage-out-of-reach",
    "Expected traffic to storage",
    "the plan expects the GPU and CPU tiers to hold all the traffic",
    "Lengthen --duration, shrink those tiers, or fill them first with --warm-up 30m.",
)


def check_plan(
    spec: KvCacheSpec,
    cache: Scenario,
    capacities: Sequence[int],
    expected: Forecast,
    targets: Sequence[TargetInfo],
    space_bytes: int,
) -> Iterator[Finding]:
    yield from check_scenario(cache)
    if spec.warm_up and targets and not space_bytes:
        yield SPACE.unchecked(
            "The plan found no figure for the space that the window needs. "
            "The run works it out after the warm-up, and checks it before its first write."
        )
    shared = [t.file_system_id for t in targets if t.file_system_id is not None]
    if len(set(shared)) < len(shared):
        yield SHARED_DRIVE.flag(
            "Some of the cache folders are on one file system, so their figures are one drive's."
        )
    yield from _storage_out_of_reach(spec, cache, capacities, expected)


def _storage_out_of_reach(
    spec: KvCacheSpec, cache: Scenario, capacities: Sequence[int], expected: Forecast
) -> Iterator[Finding]:
    made_bytes = expected.new_bytes + expected.warm_up_bytes
    if spec.decode_only:
        entries = PREFILLED_ENTRIES_PER_USER * spec.num_users
        tokens = entries * filler_tokens(spec, cache)
        made_bytes = int(tokens * cache.shard_bytes_per_token * cache.shards)
    if spec.precondition:
        made_bytes += int(spec.precondition_size_gb * GIB) or 2 * capacities[STORAGE]
    verb = "reach"
    if cache.pattern == "mlperf":
        absorbed_bytes = int((capacities[GPU] + capacities[CPU]) * cache.watermarks[0])
    else:
        # In the CPU tier's terms: a GPU holds copies of the shards that are offloaded once.
        upper = (capacities[GPU] * cache.shards // cache.gpu_shards, capacities[CPU])
        absorbed_bytes = sum(upper)
        if spec.write_policy != "write-back":
            verb, absorbed_bytes = "read from", max(upper)
    if made_bytes < absorbed_bytes:
        yield STORAGE_OUT_OF_REACH.flag(
            f"The run will hardly {verb} storage: it makes about {format_bytes(made_bytes)} of "
            f"KV, and the GPU and CPU tiers hold {format_bytes(absorbed_bytes)}.",
            remedy="Lengthen --warm-up." if spec.warm_up else STORAGE_OUT_OF_REACH.remedy,
        )
