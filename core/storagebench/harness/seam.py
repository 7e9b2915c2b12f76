"""A workload: spec to plan, plan to I/O, measurements to its own part of the result."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from pydantic import JsonValue

from storagebench.checks import Finding
from storagebench.harness.heartbeat import Fact
from storagebench.harness.plan import Plan
from storagebench.harness.result import Result
from storagebench.harness.site import Site
from storagebench.harness.spec import RunSpec
from storagebench.measure.meters import Totals

if TYPE_CHECKING:
    from storagebench.harness.context import RankContext

SpecT = TypeVar("SpecT", bound=RunSpec)
PlanT = TypeVar("PlanT", bound=Plan[Any])


@dataclass(frozen=True)
class Measured:
    """Everything that the ranks counted, merged."""

    # Over all timed phases.
    timed: Totals
    # By phase or untimed stage.
    by_stage: dict[str, Totals]
    gauges: dict[str, float]
    facts: list[Fact]


@dataclass(frozen=True)
class Conclusion:
    details: dict[str, JsonValue] = field(default_factory=dict)
    findings: tuple[Finding, ...] = ()


class Workload(ABC, Generic[SpecT, PlanT]):
    @abstractmethod
    def plan(self, spec: SpecT, site: Site) -> PlanT:
        """Writes nothing. Raises `Refused`, or `BadSetting`, for what cannot be planned."""

    @abstractmethod
    def run(self, plan: PlanT, context: "RankContext") -> None:
        """One rank's part. Its data is removed for it afterwards, however it ends."""

    def conclude(self, spec: SpecT, result: Result, measured: Measured) -> Conclusion:
        """Pure and quick: it is also called for live views and for partial runs."""
        return Conclusion()

    def write_outputs(self, spec: SpecT, result: Result) -> None:
        """Write the files that the spec asks for, once the run has ended in any way."""
        return
