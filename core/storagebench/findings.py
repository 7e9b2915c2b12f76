"""A finding: what a rule, a plan check or a run's audit of itself concluded."""

from collections.abc import Iterable
from enum import StrEnum

from pydantic import BaseModel, JsonValue


class Outcome(StrEnum):
    """Listed worst first."""

    FAIL = "fail"
    WARNING = "warning"
    UNCHECKED = "unchecked"
    PASS = "pass"


class Finding(BaseModel, frozen=True):
    rule: str
    outcome: Outcome
    path: str | None = None
    message: str
    expected: JsonValue = None
    found: JsonValue = None
    remedy: str | None = None


def worst_first(findings: Iterable[Finding]) -> list[Finding]:
    order = list(Outcome)
    return sorted(findings, key=lambda finding: order.index(finding.outcome))


def failures(findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.outcome is Outcome.FAIL]
