"""The answer of `kvcache datasize`. Units are bytes and seconds; None is unknown or unbounded."""

from typing import Literal

from storagebench.checks import Finding
from storagebench.harness.plan import TierName
from storagebench.harness.result import Record
from storagebench.workloads.kvcache.traffic.reader import TraceReading

SIZING_FORMAT = 1


class CurvePoint(Record):
    capacity_blocks: int
    capacity_bytes: int
    hit_blocks: int
    block_hit_ratio: float
    token_hit_ratio: float


class Knee(CurvePoint):
    """The smallest cache that reuses this share of what an unbounded one does."""

    share_of_best: float


class Rate(Record):
    bytes: int
    mean_bytes_per_second: float | None
    peak_bytes_per_second: float | None


class TierSizing(Record):
    capacity_bytes: int | None
    tokens: int | None
    # Where the tier stands on the curve: alone if written through, else with those above it.
    curve_blocks: int | None
    token_hit_ratio: float
    read: Rate
    write: Rate
    # The whole node's, from the flags or the hardware profile.
    read_speed_bytes_per_second: int
    write_speed_bytes_per_second: int
    # The share of the time that the tier is busy at those speeds.
    mean_load: float | None
    peak_load: float | None


class TrafficSizing(Record):
    source: str
    synthetic: bool
    requests: int
    seconds: float | None
    prompt_tokens: int
    longest_prompt_tokens: int
    block_references: int
    distinct_blocks: int
    trace: TraceReading | None = None


class Sizing(Record):
    format: int = SIZING_FORMAT
    model: str
    pattern: Literal["mlperf", "paged"]
    tensor_parallel: int
    # Shards that capacities and rates count in the CPU and storage tiers.
    shards: int
    bytes_per_token: int
    bytes_per_token_per_rank: int
    mlperf_bytes_per_token_per_rank: int
    # With sliding windows: what a long sequence adds for each token, and holds in any case.
    growth_bytes_per_token_per_rank: int
    window_bytes_per_rank: int
    weights_bytes: int | None
    block_tokens: int
    block_bytes: int
    traffic: TrafficSizing
    tiers: dict[TierName, TierSizing]
    # How many drives the storage tier's speeds are the sum of.
    storage_drives: int
    peak_window_seconds: float | None
    storage_written_bytes_per_day: float | None
    drive_writes_per_day: float | None
    best_token_hit_ratio: float
    knees: list[Knee]
    # The last knee's capacity on the first half of the requests alone.
    half_traffic_knee_bytes: int
    # At the capacities that were asked for, or else the whole curve.
    curve: list[CurvePoint]
    whole_curve: list[CurvePoint]
    findings: list[Finding]
