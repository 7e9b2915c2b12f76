"""Everything that is knowable before I/O."""

from dataclasses import dataclass, field
from typing import Generic, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, JsonValue

from storagebench.checks import Finding
from storagebench.harness.spec import RunSpec
from storagebench.storage.location import Location
from storagebench.storage.store import IoConfig
from storagebench.storage.target import TargetInfo

SpecT_co = TypeVar("SpecT_co", bound=RunSpec, covariant=True)
TierName = Literal["gpu", "cpu", "storage"]
# What one sample of the storage tier's latency times: a call to the store, or a whole object.
LatencyOf = Literal["request", "object"]
DATA_FOLDER_START = "storagebench-"
# The marker of a run that has a `Plan.data_folder`.
FOLDER_MARKER_NAME = "storagebench-run.json"


def data_prefix(run_id: str) -> str:
    """The key prefix under which a run writes all its data."""
    return f"{DATA_FOLDER_START}{run_id}/"


class PhasePlan(BaseModel, frozen=True):
    """A timed phase, over all ranks and steps.

    Progress follows its bytes, else its seconds, else a `progress` gauge to which each rank
    adds its share of 1. Moving other storage bytes than were planned is a failed finding.
    """

    name: str
    steps: int = 1
    planned_bytes: int | None = None
    planned_seconds: float | None = None


class TierPlan(BaseModel, frozen=True):
    """A planned tier, with its capacity over all ranks. A modelled one has no rate or latency."""

    name: TierName
    modelled: bool = False
    capacity_bytes: int | None = None


@dataclass(frozen=True, kw_only=True)
class Plan(Generic[SpecT_co]):
    """A workload's plan, which it subclasses for what its ranks need. It is pickled to them."""

    # With the defaults that planning chose filled in, so that it repeats the run.
    spec: SpecT_co
    title: str
    # What the run will do, a sentence a line.
    summary: tuple[str, ...]
    ranks: int
    # Empty for a run without I/O. Each gets an I/O engine in every rank.
    locations: tuple[Location, ...]
    io: IoConfig
    phases: tuple[PhasePlan, ...]
    tiers: tuple[TierPlan, ...] = (TierPlan(name="storage"),)
    latency_of: LatencyOf = "object"
    # Matches every key that the run may write under its prefix; only those are ever deleted.
    # None for a run that writes nothing.
    key_pattern: str | None
    # The prefix to write under, where the data must have a known name: "unet3d/", or "".
    # The workload has made sure that nothing of anyone else's is there.
    data_folder: str | None = None
    # Keep the data of a completed run even without --keep-data.
    keeps_data: bool = False
    # True if ranks read what other hosts wrote, so that all must see the same target.
    needs_shared_target: bool = False
    # Over all ranks, and spread evenly over the locations.
    space_needed_bytes: int = 0
    # What one rank holds besides the interpreter and its buffer pool.
    rank_memory_bytes: int = 0
    # How to need less memory, where the workload has settings of its own for that.
    memory_remedy: str | None = None
    # The workload's own figures, which join the plan's JSON.
    figures: dict[str, JsonValue] = field(default_factory=dict)
    findings: tuple[Finding, ...] = ()


class PlanDocument(BaseModel):
    """A plan as `--dry-run` prints it and a run records it. Extra fields are `Plan.figures`."""

    model_config = ConfigDict(frozen=True, extra="allow")

    workload: str
    title: str
    summary: list[str]
    ranks: int
    ranks_by_host: dict[str, int]
    # None unless the run starts an MPI launcher.
    launch_command: list[str] | None = None
    targets: list[TargetInfo]
    io: IoConfig
    phases: list[PhasePlan]
    tiers: list[TierPlan]
    latency_of: LatencyOf
    keeps_data: bool
    space_needed_bytes: int
    # On the host with the most ranks.
    memory_needed_bytes: int
    memory_per_rank_bytes: int
    # A hash of the trace, model or config file that each flag names, to tell if two runs match.
    input_fingerprints: dict[str, str] = {}
    findings: list[Finding]
