"""The lines of `events.jsonl`. `t` is seconds since the run started.

Stored logs must stay readable: add fields only with a default, and rename none.
"""

from typing import Annotated, Literal

from pydantic import AfterValidator, ConfigDict, Field, JsonValue, TypeAdapter

from storagebench.checks import Finding
from storagebench.cluster.inventory import Host
from storagebench.harness.plan import PlanDocument
from storagebench.harness.result import RankRow, Record, Step
from storagebench.measure.meters import Totals
from storagebench.runs.record.timeline import Point, Timeline

EVENTS_FORMAT = 1
# That of 2**64 ns is lower. A bucket's bound grows exponentially, so a wild one would fill memory.
_BUCKETS = range(4096)


def _check_buckets(totals: Totals) -> Totals:
    if not all(at in _BUCKETS for one in totals.histograms.values() for at in one.counts):
        raise ValueError("a histogram has an impossible bucket")
    return totals


_Totals = Annotated[Totals, AfterValidator(_check_buckets)]


class Started(Record):
    type: Literal["started"] = "started"
    t: float = 0
    format: int = EVENTS_FORMAT
    id: str
    version: str
    started_at: str
    workload: str
    preset: str | None
    hardware: str | None
    labels: dict[str, str]
    expected_warnings: list[str]
    spec: dict[str, JsonValue]
    plan: PlanDocument
    supervisor_host: str
    supervisor_pid: int
    # The folder of the run that the same supervisor starts after this one.
    next_folder: str | None


class HostsJoined(Record):
    type: Literal["hosts"] = "hosts"
    t: float
    hosts: list[Host]


class RankProgress(Record):
    """The progress of a rank in the current step, or of a whole host if `rank` is None."""

    rank: int | None
    host: str
    bytes: int
    seconds: float
    done: bool


class Sample(Record):
    """A half-second sample: `totals` is the change since the last one, the rest current values."""

    type: Literal["sample"] = "sample"
    t: float
    # How far `totals` reaches: ranks count a little before the sample is taken.
    counted_t: float | None = None
    stage: str = "start-up"
    step: int | None = None
    # The clock of a step that has not ended yet.
    step_seconds: float | None = None
    totals: dict[str, _Totals] = Field(default_factory=dict)
    gauges: dict[str, float] = Field(default_factory=dict)
    slowest_ranks: list[RankProgress] = Field(default_factory=list)
    slowest_hosts: list[RankProgress] = Field(default_factory=list)
    setup_seconds: float = 0
    untimed_seconds: dict[str, float] = Field(default_factory=dict)

    @property
    def reach_t(self) -> float:
        return self.t if self.counted_t is None else self.counted_t


class StepEnded(Record):
    type: Literal["step"] = "step"
    t: float
    phase: str
    step: Step
    ranks: list[RankRow]
    # What each machine's kernel counted during the step.
    hosts: dict[str, dict[str, int]] = Field(default_factory=dict)


class FindingEvent(Record):
    type: Literal["finding"] = "finding"
    t: float
    finding: Finding


class FactEvent(Record):
    type: Literal["fact"] = "fact"
    t: float
    rank: int
    name: str
    value: JsonValue


class Snapshot(Record):
    """A checkpoint for seeking, written each minute: the totals, and other events' offsets."""

    type: Literal["snapshot"] = "snapshot"
    t: float
    totals: dict[str, _Totals]
    last_sample: Sample
    peak_gauges: dict[str, float]
    timeline: Timeline
    short_point: Point | None = None
    milestone_offsets: list[int]


class Ended(Record):
    type: Literal["ended"] = "ended"
    t: float
    status: Literal["completed", "failed", "stopped"]
    error: str | None
    kept_data: list[str]
    dashboard_cpu_seconds: float | None


Event = Started | HostsJoined | Sample | StepEnded | FindingEvent | FactEvent | Snapshot | Ended
EVENT_ADAPTER: TypeAdapter[Event] = TypeAdapter(
    Annotated[Event, Field(discriminator="type")], config=ConfigDict(defer_build=True)
)
