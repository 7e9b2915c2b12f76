"""A workload: spec to plan, plan to I/O, measurements to its own part of the result."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, TypeVar

import psutil
from pydantic import BaseModel, JsonValue, ValidationError

from storagebench.checks import Finding
from storagebench.cluster.inventory import memory_limit_bytes
from storagebench.harness.heartbeat import Annotation
from storagebench.harness.plan import Plan
from storagebench.harness.result import RankRow, Result, Step
from storagebench.harness.spec import RunSpec
from storagebench.measure.meters import Totals
from storagebench.storage.location import Location
from storagebench.storage.target import TargetInfo, inspect_target, nearest_existing
from storagebench.user_folders import user_path
from storagebench.version import APP_NAME
from storagebench.view import Block, Curve, LivePanes, Reading

if TYPE_CHECKING:
    from storagebench.harness.context import RankContext

SpecT = TypeVar("SpecT", bound=RunSpec)
PlanT = TypeVar("PlanT", bound=Plan[Any])
DetailsT = TypeVar("DetailsT", bound=BaseModel)


@dataclass(frozen=True)
class Environment:
    """What planning may ask about the host. Nothing here writes, or contacts another host."""

    # False when ranks run elsewhere, so that this host's disks and memory say nothing of theirs.
    on_this_host: bool = True

    def target(self, location: Location) -> TargetInfo:
        return inspect_target(location) if self.on_this_host else TargetInfo(location=str(location))

    def available_memory_bytes(self) -> int | None:
        if not self.on_this_host:
            return None
        available_bytes = psutil.virtual_memory().available
        return min(available_bytes, memory_limit_bytes() or available_bytes)

    def default_location(self) -> Location:
        """A writable folder on a real disk: the usual temp folder is often memory."""
        folders = (
            str(user_path("cache") / "data"),
            f"/var/tmp/{APP_NAME}-{os.getuid()}",
            f"{APP_NAME}-data",
        )
        for location in (Location("file", os.path.abspath(folder)) for folder in folders):
            writable = os.access(nearest_existing(location.path), os.W_OK)
            if writable and not inspect_target(location).in_memory:
                return location
        return Location("file", folders[0])


@dataclass(frozen=True)
class Measured:
    """Everything that the ranks counted, merged."""

    # Over all timed phases.
    timed: Totals
    # By phase or untimed stage.
    by_stage: dict[str, Totals]
    gauges: dict[str, float]
    facts: list[Annotation]


@dataclass(frozen=True)
class Summary:
    details: dict[str, JsonValue] = field(default_factory=dict)
    findings: tuple[Finding, ...] = ()
    # Whether the storage met a load that sets its own pace; None if unknown, or not paced.
    kept_up: bool | None = None
    # Phases that only prepare the others, so that they do not give the run its diagnosis.
    preparing_phases: tuple[str, ...] = ()


class LoggedStep(NamedTuple):
    """A timed step as the event log has it, with each rank's own time."""

    phase: str
    ended_at_seconds: float
    step: Step
    ranks: Sequence[RankRow]
    # What the ranks recorded between its end and the next step's.
    facts: list[Annotation]


# Gives the text of each file of another tool's format, by name, or raises `Refused`.
Exporter = Callable[[Result, Sequence[LoggedStep]], dict[str, str]]


class Workload(ABC, Generic[SpecT, PlanT, DetailsT]):
    # The model of `Result.details`.
    details_type: type[DetailsT]
    # The phases whose bandwidth is of writes; the others read.
    write_phases: ClassVar[tuple[str, ...]] = ("write",)
    # True if phases mix reads and writes, at a pace that the load may set rather than the storage.
    is_paced: ClassVar[bool] = False
    # By `runs export --format`.
    exports: ClassVar[Mapping[str, Exporter]] = {}
    # Given by a workload that has a `preview`.
    preview_title: ClassVar[str | None] = None

    @abstractmethod
    def plan(self, spec: SpecT, environment: Environment) -> PlanT:
        """Plan a run without writing anything. Raises `Refused` or `BadSetting` if it cannot."""

    @abstractmethod
    def run(self, plan: PlanT, context: "RankContext") -> None:
        """One rank's part. Its data is removed for it afterwards, however it ends."""

    def summarize(self, spec: SpecT, result: Result, measured: Measured) -> Summary:
        """Summarize a run. Must be pure and quick: live views and partial runs call it too."""
        return Summary()

    def write_outputs(self, spec: SpecT, result: Result) -> None:
        """Write the files that the spec asks for, once the run has ended in any way."""
        return

    def details(self, result: Result) -> DetailsT | None:
        """The result's own section; None where a damaged log left it empty."""
        try:
            return self.details_type.model_validate(result.details)
        except ValidationError:
            if result.details:
                raise
            return None

    def metrics(self, result: Result, details: DetailsT) -> Iterable[Reading]:
        """Its own metrics, besides the bandwidths and latencies that every run has."""
        return ()

    def answer(self, result: Result, details: DetailsT) -> str | None:
        """What a completed run found, in one plain sentence. None gives its phases' rates."""
        return None

    def report(self, result: Result, details: DetailsT) -> Iterable[Block]:
        """Its own part of the report: the few figures behind the answer, and `folded` details."""
        return ()

    def live(self, result: Result, details: DetailsT | None) -> LivePanes:
        """The top of the Live screen. It is asked twice a second."""
        return LivePanes()

    def preview(self, spec: SpecT) -> Curve | None:
        """A chart beside the Run screen's form. It is worked out in a process of its own."""
        return None
