"""What the advise commands share: where each figure came from, and speeds from a stored run."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, JsonValue

from storagebench.checks import Finding, Outcome, failures
from storagebench.errors import BadSetting
from storagebench.harness.checks import MEASURED_EXTENT, MEASURED_PACED
from storagebench.harness.command import Question
from storagebench.harness.result import Latency, Record, Result
from storagebench.settings import FilePath, InputFile, Settings, Size, Unit, flag_name
from storagebench.units import count_of, format_bytes, format_seconds
from storagebench.view import Block, Direction, Findings, Note, Pairs, Section

GPU_HOUR_COST = 2.5
GPU_HOUR_COST_SOURCE = "a round figure for a rented H100"
# Findings that say nothing about a run's speeds.
_NOT_ABOUT_SPEED = ("few-samples", "new-target", "manifest", "leftovers")


def _without_per_second(value: object) -> object:
    if not isinstance(value, str):
        return value
    # Sizes ignore letter case, which would read a link's 100Gb/s as eight times too fast.
    if re.search(r"[KMGT]i?b/s|bit/s|bps", value):
        raise ValueError(f"{value[:80]!r} is in bits; give bytes, such as 12.5GB/s for 100 Gb/s")
    if re.fullmatch(r"\s*\d{1,5}(\.\d*)?\s*", value) and float(value):
        number = value.strip()
        raise ValueError(f"{number} would be bytes a second; add a unit, such as {number}GB/s")
    return re.sub(r"/[sS]\s*$", "", value)


# Bytes a second, typed as 14GB/s or 2GiB.
Speed = Annotated[Size, BeforeValidator(_without_per_second), Field(ge=1, le=1 << 60)]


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
        default=GPU_HOUR_COST, ge=0, le=1e9, description="What one GPU costs an hour, in dollars."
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
    origin: Literal["measured", "given", "assumed"]
    # The run that measured it, or why it is assumed. Empty if it was given.
    source: str
    flag: str

    @classmethod
    def of(
        cls, spec: Settings, field: str, name: str, value: JsonValue, shown: str, source: str
    ) -> Self:
        """Given if the user set `field`, and otherwise assumed for the reason in `source`."""
        is_given = field in spec.model_fields_set and getattr(spec, field) is not None
        return cls(
            name=name,
            value=value,
            shown=shown,
            origin="given" if is_given else "assumed",
            source="" if is_given else source,
            flag=f"--{flag_name(field)}",
        )

    def measured_by(self, run: "MeasuredRun") -> Self:
        return self.model_copy(update={"origin": "measured", "source": run.description})


class Advice(Record):
    """The fields that every advice has. Its findings are the caveats on its answer."""

    answer: str
    assumptions: list[Assumption]
    findings: list[Finding]


def advice_report(advice: Advice, figures: Sequence[Block]) -> list[Block]:
    """The answer, the figures behind it, its caveats, and where each input came from."""
    inputs = []
    for one in advice.assumptions:
        origin = f"{one.origin}: {one.source}" if one.source else one.origin
        inputs.append((one.name, f"{one.shown}, {origin} ({one.flag})"))
    caveats = [Section([Note("Caveats", "heading"), Findings(advice.findings)])]
    return [
        Note(advice.answer, "heading"),
        *figures,
        *(caveats if advice.findings else []),
        Section([Note("What it rests on", "heading"), Pairs(inputs)]),
    ]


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

    def bytes_per_second(self, direction: Direction) -> float | None:
        """The storage's speed in one direction; None if the run moved nothing that way."""
        if self.is_paced:
            return self._rate_while_busy(direction)
        phases = {phase.name: phase.bytes_per_second for phase in self.result.phases}
        return phases.get(direction) or None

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
        for drive in _Drives.model_validate(self.result.details).drives:
            side = drive.read if direction == "read" else drive.write
            if side.call_seconds and drive.busy_seconds:
                share = side.call_seconds / (drive.read.call_seconds + drive.write.call_seconds)
                total += side.bytes / (drive.busy_seconds * share)
        return total or None

    def unusable(self, reason: str) -> BadSetting:
        message = f"Run {self.result.id} {reason}, so --measured cannot use it."
        return BadSetting("measured", message, "Name another run, or give the speeds.")


class _DriveSide(Record):
    bytes: int
    latency_seconds: Latency

    @property
    def call_seconds(self) -> float:
        return (self.latency_seconds.mean or 0) * self.latency_seconds.count


class _Drive(Record):
    busy_seconds: float
    read: _DriveSide
    write: _DriveSide


class _Drives(Record):
    drives: list[_Drive]
