"""What the advise commands share: where each input came from, and speeds from a stored run."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, JsonValue

from storagebench.checks import Finding, Outcome, failures
from storagebench.errors import BadSetting
from storagebench.harness.checks import MEASURED_EXTENT, MEASURED_PACED
from storagebench.harness.command import Question
from storagebench.harness.result import Record, Result
from storagebench.settings import FilePath, InputFile, Settings, Speed, Unit, flag_name
from storagebench.units import count_of, format_bytes, format_seconds, ratio
from storagebench.view import Block, Direction, Findings, Note, Pairs, Section

# Findings that say nothing about a run's speeds.
_NOT_ABOUT_SPEED = ("few-samples", "new-target", "manifest", "leftovers")

Origin = Literal["measured", "given", "assumed"]


def _needs_unit(value: object) -> object:
    if isinstance(value, str) and re.fullmatch(r"\s*\d{1,5}(\.\d*)?\s*", value) and float(value):
        number = value.strip()
        raise ValueError(f"{number} would be bytes a second; add a unit, such as {number}GB/s")
    return value


# A speed off a data sheet, where a bare 14 would mean 14GB/s.
StatedSpeed = Annotated[Speed, BeforeValidator(_needs_unit), Field(le=1 << 60)]


class AdviceSettings(Settings):
    section = "Advice"

    measured: Annotated[str | None, Unit("RUN"), InputFile(("result.json",))] = Field(
        default=None,
        description="Take the storage's speeds from this stored run: its id, its folder or latest.",
    )
    results_dir: FilePath | None = Field(
        default=None, description="Where that run's folder is; your data folder unless given."
    )
    gpu_hour_cost: float = Field(
        default=2.5, ge=0, le=1e9, description="What one GPU costs an hour, in dollars."
    )

    def measured_result(self, question: Question) -> Result | None:
        """The run that `--measured` names. Of repeats, it is the one with the median time."""
        if self.measured is None:
            self.refuse_changed("results_dir", reason="without --measured")
            return None
        results = question.stored_results(self.measured, self.results_dir)
        if any(result.spec != results[0].spec for result in results):
            ids = ", ".join(result.id for result in results[:3])
            message = f"{self.measured} stands for {len(results)} runs with different settings."
            raise BadSetting("measured", message, f"Name one of them, such as {ids}.")
        completed = [result for result in results if result.status == "completed"] or results
        completed.sort(key=lambda result: sum(phase.seconds for phase in result.phases))
        return completed[len(completed) // 2]


class Assumption(Record):
    """One input of an advice. `value` is in bytes and seconds; `shown` is it as people read it."""

    name: str
    value: JsonValue
    shown: str
    origin: Origin
    # The run that measured it, or why it is assumed. Empty if it was given.
    source: str
    flag: str


class Inputs:
    """Collects an advice's inputs, and marks each as measured, given or assumed."""

    def __init__(self, spec: AdviceSettings, inherited: Mapping[str, str] | None = None) -> None:
        """`inherited` gives the source of each setting that has a value but was not typed."""
        self.assumptions: list[Assumption] = []
        self._spec = spec
        self.inherited = inherited or {}

    def add(
        self,
        field: str,
        name: str,
        value: JsonValue,
        shown: str,
        source: str = "the default",
        measured_by: "MeasuredRun | None" = None,
    ) -> None:
        """`source` says why the value is assumed, if the setting `field` has none."""
        flag = flag_name(field)
        origin: Origin = "assumed"
        if measured_by:
            origin, source = "measured", measured_by.description
        elif field in self._spec.model_fields_set and getattr(self._spec, field) is not None:
            source = self.inherited.get(flag, "")
            origin = "assumed" if source else "given"
        self.assumptions.append(
            Assumption(
                name=name, value=value, shown=shown, origin=origin, source=source, flag=f"--{flag}"
            )
        )

    def add_gpu_hour_cost(self) -> None:
        cost, source = self._spec.gpu_hour_cost, "a round figure for a rented H100"
        self.add("gpu_hour_cost", "A GPU-hour", cost, format_money(cost), source)


class Advice(Record):
    """The fields that every advice has. Its findings are the caveats on its answer."""

    answer: str
    assumptions: list[Assumption]
    findings: list[Finding]


def advice_report(advice: Advice, figures: Sequence[Block]) -> list[Block]:
    """The answer, the figures behind it, its caveats, and where each input came from."""
    caveats = [Section([Note("Caveats", "heading"), Findings(advice.findings)])]
    return [
        Note(advice.answer, "heading"),
        *figures,
        *(caveats if advice.findings else []),
        Section([Note("What it rests on", "heading"), Pairs(list(_input_rows(advice)))]),
    ]


def _input_rows(advice: Advice) -> Iterator[tuple[str, str]]:
    """A row for each input. Four or more with one source share a row, to keep to one page."""
    counts = Counter(one.source for one in advice.assumptions)
    shared: dict[str, list[str]] = {}
    for one in advice.assumptions:
        if one.origin == "assumed" and counts[one.source] >= 4:
            shared.setdefault(one.source, []).append(f"{one.name} {one.shown} ({one.flag})")
        else:
            origin = f"{one.origin}: {one.source}" if one.source else one.origin
            yield one.name, f"{one.shown}, {origin} ({one.flag})"
    for source, inputs in shared.items():
        yield "Also assumed", f"{source}: {'; '.join(inputs)}"


def format_span(seconds: float) -> str:
    """A duration in the unit that people would say it in: 43.1 min, 3.1 h."""
    for unit, unit_seconds in ("days", 86_400), ("h", 3600), ("min", 60):
        if seconds >= 1.5 * unit_seconds:
            return f"{seconds / unit_seconds:,.1f}".removesuffix(".0") + f" {unit}"
    return format_seconds(seconds)


def format_money(dollars: float) -> str:
    return f"${dollars:,.{0 if dollars >= 100 else 2}f}"


@dataclass(frozen=True)
class MeasuredRun:
    """A stored run's speeds, as totals over all its hosts and targets."""

    result: Result

    def __post_init__(self) -> None:
        result = self.result
        if result.status != "completed":
            raise self.unusable(f"did not complete: it is {result.status}")
        storage = result.tiers.get("storage")
        keeps_data = any(target.keeps_data for target in result.plan.targets)
        if storage is None or storage.modelled or not keeps_data:
            raise self.unusable("measured no storage")
        if any(finding.rule == "verification" for finding in failures(result.findings)):
            raise self.unusable("read back wrong data")

    @property
    def hosts(self) -> int:
        return len(self.result.plan.ranks_by_host)

    @property
    def description(self) -> str:
        return f"run {self.result.id}, on {count_of(self.hosts, 'host')}"

    @property
    def is_paced(self) -> bool:
        """Whether requests arrived on a schedule, so that the run's rates are only its load."""
        return bool(self.result.details.get("drives"))

    @property
    def is_small(self) -> bool:
        """Whether the run itself warned that it was scaled down or too short."""
        warnings = (one for one in self.result.findings if one.outcome is Outcome.WARNING)
        return any(warning.rule in ("scaled", "too-short") for warning in warnings)

    def bytes_per_second(self, direction: Direction) -> float | None:
        """The storage's speed in one direction; None if the run moved nothing that way."""
        if self.is_paced:
            return self._rate_while_busy(direction)
        phases = {phase.name: phase.bytes_per_second for phase in self.result.phases}
        return phases.get(direction) or None

    def speeds_not_in(self, given: Mapping[Direction, int | None]) -> dict[Direction, float]:
        """The measured speeds that the user has not replaced. Refuses a run that adds none."""
        measured = {way: self.bytes_per_second(way) for way in given if not given[way]}
        if not any(measured.values()):
            which = "that is not also given" if any(given.values()) else "of plain reads or writes"
            raise self.unusable(f"measured no speed {which}")
        return {way: speed for way, speed in measured.items() if speed}

    def caveats(self) -> Iterator[Finding]:
        """The run's own warnings, and what its size and kind leave open."""
        result = self.result
        for finding in result.findings:
            is_warning = finding.outcome in (Outcome.FAIL, Outcome.WARNING)
            if is_warning and finding.rule not in _NOT_ABOUT_SPEED:
                message = f"In the measured run: {finding.message}"
                yield finding.model_copy(update={"outcome": Outcome.WARNING, "message": message})
        moved_bytes = sum(phase.bytes for phase in result.phases)
        seconds = sum(phase.seconds for phase in result.phases)
        yield MEASURED_EXTENT.flag(
            f"The measured run moved {format_bytes(moved_bytes)} in {format_seconds(seconds)}. "
            "The advice assumes that its speeds hold for any amount.",
            found=moved_bytes,
        )
        if self.is_paced:
            yield MEASURED_PACED.flag(
                "The measured run was paced, so its speeds are those of the storage while it was "
                "busy. Under a heavier load it may be faster."
            )

    def _rate_while_busy(self, direction: Direction) -> float | None:
        """The drives' speed while busy. Reads and writes share that time as their calls do."""
        total = 0.0
        drives: Any = self.result.details["drives"]
        for drive in drives:
            latencies = {way: drive[way]["latency_seconds"] for way in ("read", "write")}
            calls = {way: (one["mean"] or 0) * one["count"] for way, one in latencies.items()}
            if busy_seconds := drive["busy_seconds"] * (
                ratio(calls[direction], sum(calls.values())) or 0
            ):
                total += drive[direction]["bytes"] / busy_seconds
        return total or None

    def unusable(self, reason: str) -> BadSetting:
        message = f"Run {self.result.id} {reason}, so --measured cannot use it."
        return BadSetting("measured", message, "Name another run, or give the speeds.")
