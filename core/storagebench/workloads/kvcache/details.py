"""The `details` of a KV run's result. Stored results must stay readable: only add fields."""

from typing import Literal

from storagebench.harness.result import Latency, Record


class SizeRow(Record):
    up_to_bytes: int
    latency_seconds: Latency


class StorageSide(Record):
    """One direction of the storage tier, by object: a shard of an entry."""

    mean_object_bytes: float | None
    # The parts of the latency spent in the store's calls, and making or checking data between them.
    device_seconds: Latency
    host_seconds: Latency
    by_size: list[SizeRow]


class TierFlow(Record):
    """Whole entries moved into and out of a tier. Its bytes include the demoted ones."""

    entries: int
    reused_tokens: int
    prefill_writes: int
    reads: int
    demotions_in: int
    demoted_in_bytes: int
    demotions_out: int
    demoted_out_bytes: int
    # What left the tier, demoted or not. None in runs stored before these were counted.
    evictions: int | None = None
    evicted_bytes: int | None = None


class QosRow(Record):
    """One QoS class. `compliance` is the fraction on time, of those answered or overdue."""

    offered: int
    completed: int
    target_seconds: float
    compliance: float | None
    met: bool | None
    latency_seconds: Latency


class DriveSide(Record):
    bytes: int
    bytes_per_second: float | None
    latency_seconds: Latency


class Drive(Record):
    location: str
    # The time with at least one operation in flight, as a mean over ranks.
    busy_seconds: float
    read: DriveSide
    write: DriveSide
    headroom: float | None


class Criterion(Record):
    name: str
    target: str
    actual: float | None
    unit: str
    passed: bool | None


class Health(Record):
    """MLPerf's storage health. `status` is None if no storage I/O was measured."""

    profile: str
    status: Literal["PASS", "FAIL"] | None
    criteria: list[Criterion]


class Verdict(Record):
    """Whether the drives kept up. `headroom` is the slowest one's busy rate over the need."""

    window_seconds: float
    is_cut_short: bool
    needed_read_bytes_per_second: float
    needed_write_bytes_per_second: float
    created_bytes: int
    done_share: float | None
    headroom: float | None
    kept_up: bool | None
    # Objects in flight on the busiest drive while it had work.
    mean_depth: float | None = None
    # The rate at which hits were loaded, and at which idle GPUs would have recomputed them.
    load_bytes_per_second: float | None = None
    break_even_bytes_per_second: float | None = None
    faster_than_recomputing: bool | None = None
    # For each drive. None for an object store, or without a capacity.
    drive_writes_per_day: float | None = None
    drive_life_years: float | None = None


class ServingEngineRecord(Record):
    """The profile as it ran. `changed` names the parts that are not the engine's own."""

    name: str
    version: str
    backend: str
    block_tokens: int
    rank_files: str
    io_mode: str
    flush: str
    publish: str
    folder_layout: str
    presence_check: str
    reads_per_request: int
    changed: list[str]


class DroppedStores(Record):
    """Entries that found the staging memory full. The run wrote them all the same."""

    staging_bytes: int
    stores: int
    dropped: int
    dropped_bytes: int
    # For a drive that did not keep up: when staging would be full, and the share lost from then on.
    seconds_until_full: float | None
    lasting_share: float | None


class ScalingEvent(Record):
    rank: int
    seconds: float
    from_users: int
    to_users: int
    saturation: float
    tokens_per_second: float


class TraceFile(Record):
    """A written I/O trace. `rows` includes those before the timed window."""

    path: str
    rows: int
    text_bytes: int
    file_bytes: int


class KvDetails(Record):
    # On a virtual clock, every time and rate here is modelled.
    clock: Literal["real", "virtual"]
    seconds: float
    requests_per_second: float | None
    output_tokens: int
    tokens_per_second: float | None
    # Output tokens over the I/O seconds of their requests, summed over threads and tiers.
    storage_tokens_per_second: float | None
    prompt_tokens: int
    reused_share: float | None
    # MLPerf's figure, in which every decode re-read is a hit.
    mlperf_hit_rate: float | None
    lookups: dict[str, int]
    # By request: from admission until its reads and writes are done; their sum; generating.
    load_seconds: Latency
    io_seconds: Latency
    generation_seconds: Latency
    # The longest time that a served request waited to be admitted.
    longest_queue_seconds: float = 0
    flows: dict[str, TierFlow]
    storage: dict[str, StorageSide]
    drives: list[Drive]
    qos: dict[str, QosRow]
    health: Health | None
    verdict: Verdict | None
    autoscaling: list[ScalingEvent]
    trace: TraceFile | None
    serving_engine: ServingEngineRecord | None = None
    # None where each write was flushed. It is a part of `seconds`.
    final_flush_seconds: float | None = None
    dropped_stores: DroppedStores | None = None
