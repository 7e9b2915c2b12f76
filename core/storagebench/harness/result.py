"""`result.json`. Units are bytes and seconds; None is "not measured", never zero or a pass.

Stored results must stay readable: add fields only with a default, and rename none.
"""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, JsonValue

from storagebench.checks import Finding, failures
from storagebench.cluster.inventory import Host
from storagebench.errors import ExitCode
from storagebench.harness.plan import PlanDocument, TierName
from storagebench.measure.histogram import Histogram, bucket_bounds_ns
from storagebench.measure.meters import Direction
from storagebench.units import NS_PER_SECOND

RESULT_FORMAT = 1
NOTICE = "An MLPerf-shaped run, not an official MLPerf Storage result."
PERCENTS = (50, 95, 99, 99.9, 99.99)

Status = Literal["running", "completed", "failed", "stopped", "lost"]
Cause = Literal[
    "flush",
    "metadata",
    "device",
    "network",
    "client",
    "concurrency",
    "straggler",
    "other-load",
    "paced",
    "unclear",
]


class Record(BaseModel):
    model_config = ConfigDict(
        frozen=True, validate_by_name=True, serialize_by_alias=True, defer_build=True
    )


class Latency(Record):
    count: int
    mean: float | None
    p50: float | None
    p95: float | None
    p99: float | None
    p99_9: float | None = Field(alias="p99.9")
    p99_99: float | None = Field(alias="p99.99")
    max: float | None
    # (the bucket's upper bound in seconds, its count), for the buckets that are not empty.
    buckets: list[tuple[float, int]]

    @classmethod
    def of(cls, histogram: Histogram, *, with_buckets: bool = True) -> Self:
        count = histogram.count
        buckets = sorted(histogram.counts.items()) if with_buckets else []
        return cls.model_validate(
            {
                "count": count,
                "mean": histogram.sum_ns / count / NS_PER_SECOND if count else None,
                "max": histogram.max_ns / NS_PER_SECOND if count else None,
                "buckets": [(bucket_bounds_ns(at)[1] / NS_PER_SECOND, n) for at, n in buckets],
            }
            | {f"p{percent}": histogram.percentile_seconds(percent) for percent in PERCENTS}
        )

    @property
    def percentiles(self) -> dict[float, float | None]:
        values = (self.p50, self.p95, self.p99, self.p99_9, self.p99_99)
        return dict(zip(PERCENTS, values, strict=True))


class Traffic(Record):
    """One direction of one tier. `ops` counts what the latency times."""

    bytes: int
    ops: int
    bytes_per_second: float | None
    latency_seconds: Latency


class Tier(Record):
    modelled: bool
    hit_share: float | None
    capacity_bytes: int | None
    used_bytes: int | None
    read: Traffic
    write: Traffic

    @property
    def by_direction(self) -> dict[Direction, Traffic]:
        return {"write": self.write, "read": self.read}


class EndpointRow(Record):
    """One server of an object store. `requests` is all that it was sent, retries included."""

    endpoint: str
    requests: int | None
    retries: int | None
    errors: int
    read: Traffic
    write: Traffic


class Step(Record):
    bytes: int
    seconds: float
    first_done_seconds: float | None
    complete: bool


class ReaderRow(Record):
    reader: int
    bytes: int
    requests: int
    call_seconds: float


class RankRow(Record):
    rank: int
    host: str
    bytes: int
    seconds: float
    requests: int | None
    retries: int | None
    errors: int
    readers: list[ReaderRow]


class DeviceLoad(Record):
    """A block device's load from all programs. `wait_seconds` is the mean time of a request."""

    name: str
    utilisation: float
    queue_depth: float
    wait_seconds: float | None


class LinkLoad(Record):
    """`utilisation` is the busier direction's share of the link's speed."""

    name: str
    in_bytes_per_second: float
    out_bytes_per_second: float
    bits_per_second: int | None
    utilisation: float | None


class NfsLoad(Record):
    calls: int
    retries: int
    round_trip_seconds: float | None


class HostLoad(Record):
    """What a host's kernel counted. Without `host`: the mean of several, in an unfinished step."""

    host: str | None
    cpu_share: float | None
    # The share of time in which some task was stalled, for cpu, io and memory.
    pressure: dict[str, float | None]
    devices: list[DeviceLoad]
    links: list[LinkLoad]
    tcp_segments: int | None
    tcp_retransmits: int | None
    nfs: NfsLoad | None


class Diagnosis(Record):
    """What limited a phase. `message` gives the cause with its figures, and then `next_step`."""

    cause: Cause
    message: str
    evidence: dict[str, JsonValue]
    next_step: str


class Slowdown(Record):
    """A lasting drop in speed, `at_seconds` and `at_bytes` into a phase."""

    at_seconds: float
    at_bytes: int
    before_bytes_per_second: float
    after_bytes_per_second: float


class CallTimes(Record):
    """Where a phase's time went. Unknown without I/O, and in runs of earlier versions."""

    # Summed over all threads: open, data, flush and other.
    call_seconds_by_kind: dict[str, float] | None = None
    # The same for an object store: first_byte, transfer and complete.
    request_seconds_by_stage: dict[str, float | None] | None = None
    # Of one call, for each of those kinds and stages.
    call_latency_seconds: dict[str, Latency] = {}
    # Adds up to the phase's seconds: the four kinds, client and idle.
    elapsed_seconds_by_kind: dict[str, float] | None = None


class Phase(CallTimes):
    """A measured phase. `bytes` is the storage tier's; `data_wait_seconds` is a mean over ranks."""

    name: str
    complete: bool
    bytes: int
    planned_bytes: int | None
    seconds: float
    bytes_per_second: float | None
    mlperf_mean_bytes_per_second: float | None
    cpu_seconds: float
    call_seconds: float
    data_wait_seconds: float
    # Spent, over all threads, on copies that the store's library forces.
    copy_seconds: float = 0
    cached_share: float | None
    verified_bytes: int
    # What the kernel counted for our processes, and for the target's device, by direction.
    kernel_bytes: dict[str, int] | None
    device_bytes: dict[str, int] | None
    steps: list[Step]
    ranks: list[RankRow]
    hosts: list[HostLoad] = []
    diagnosis: Diagnosis | None = None
    slowdown: Slowdown | None = None


class Requests(Record):
    offered: int
    completed: int
    unfinished: int
    oldest_unfinished_seconds: float | None
    latency_seconds: Latency


class Result(Record):
    format: int = RESULT_FORMAT
    id: str
    version: str
    workload: str
    status: Status
    # What the run found, in one sentence. For a run of an earlier version, it is made on reading.
    answer: str = ""
    # Why the run did not complete: the cause, then the remedy.
    error: str | None
    # True for any run but a completed one: its figures cover only a part of the plan.
    partial: bool
    notice: str = NOTICE
    started_at: str
    elapsed_seconds: float
    preset: str | None
    hardware: str | None
    # What sets the run apart: a system name, its place in a repeat or a sweep.
    labels: dict[str, str]
    spec: dict[str, JsonValue]
    plan: PlanDocument
    hosts: list[Host]
    # Summed over the hosts; simulated hosts count as the one machine that they are.
    hosts_memory_bytes: int | None = None
    # How I/O was really done, as the store describes it.
    store: dict[str, JsonValue] | None
    # Where the run's data still is.
    kept_data: list[str]
    setup_seconds: float
    # All untimed stages by name: setup, pauses, eviction, clean-up.
    untimed_seconds: dict[str, float]
    peak_rank_memory_bytes: int | None
    # CPU time of a dashboard that started the run, or None without one.
    dashboard_cpu_seconds: float | None
    # That of the longest phase, or of the latest while the run goes on.
    diagnosis: Diagnosis | None = None
    phases: list[Phase]
    tiers: dict[TierName, Tier]
    endpoints: list[EndpointRow] = []
    # By stage; the endpoints' own counts cover only timed steps.
    untimed_retries: dict[str, int] = {}
    requests: Requests | None
    # The workload's own section.
    details: dict[str, JsonValue]
    findings: list[Finding]
    # Rules whose warnings the preset expects; a summary names them in one sentence.
    expected_warnings: list[str]

    @property
    def exit_code(self) -> ExitCode:
        if self.status == "completed":
            return ExitCode.FINDING_FAILED if failures(self.findings) else ExitCode.DONE
        return ExitCode.STOPPED if self.status == "stopped" else ExitCode.COULD_NOT_FINISH
