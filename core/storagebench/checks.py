"""Checks and their findings.

A check is declared once, in a file named `checks.py` in the package that raises it. The `rules`
command and the manual's page of checks are made from those declarations.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from importlib import import_module
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, JsonValue

from storagebench.units import listed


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


# A check that fails gives exit 1; one that refuses gives exit 2, before any I/O.
Effect = Literal["warns", "fails", "refuses", "unchecked"]
_OUTCOMES = {"warns": Outcome.WARNING, "unchecked": Outcome.UNCHECKED}
_REGISTRY: dict[str, "Check"] = {}


@dataclass(frozen=True)
class Check:
    """One check. Its methods make findings, and take any other field of `Finding` by keyword."""

    topic: str
    id: str
    # What is checked, in a few words that suit a pass as well as a failure.
    title: str
    # Completes "Raised when ...".
    when: str
    remedy: str
    effect: Effect = "warns"

    def __post_init__(self) -> None:
        if _REGISTRY.setdefault(self.id, self) != self:
            raise ValueError(f"The check {self.id} is declared twice.")

    @property
    def worst(self) -> Outcome:
        return _OUTCOMES.get(self.effect, Outcome.FAIL)

    def describe(self) -> dict[str, object]:
        """The check as `rules --json` lists it: a submission rule's fields, and `topic`."""
        names = {"rule": self.id, "title": self.title, "topic": self.topic}
        effect = {"text": f"Raised when {self.when}.", "remedy": self.remedy, "worst": self.worst}
        return names | effect | {"editions": [], "division": None, "needs_person": False}

    def flag(self, message: str, **fields: Any) -> Finding:
        """Report that the check is not met, with its declared effect and remedy."""
        defaults = {"outcome": self.worst, "remedy": self.remedy}
        return Finding(rule=self.id, message=message, **defaults | fields)

    def passed(self, message: str, **fields: Any) -> Finding:
        return self.flag(message, **fields | {"outcome": Outcome.PASS, "remedy": None})

    def require(self, is_met: bool, message: str, **fields: Any) -> Finding:
        """Pass or flag, with a message that states what was measured."""
        return (self.passed if is_met else self.flag)(message, **fields)

    def unchecked(self, message: str, **fields: Any) -> Finding:
        """Report that what the check needs could not be measured."""
        return self.flag(message, **{"outcome": Outcome.UNCHECKED, "remedy": None} | fields)


def all_checks() -> dict[str, Check]:
    """Import every `checks.py` of this package, and return the checks by id, sorted by topic."""
    root = Path(__file__).parent
    for path in root.glob("*/**/checks.py"):
        import_module(".".join(path.relative_to(root.parent).with_suffix("").parts))
    return dict(sorted(_REGISTRY.items(), key=lambda item: (item[1].topic, item[0])))


def check_title(rule: str) -> str:
    """The title for a finding's `rule`. A submission rule's number is returned as it is."""
    check = _REGISTRY.get(rule) or all_checks().get(rule)
    return check.title if check else rule


def name_checks(rules: Iterable[str]) -> str:
    """Checks by their titles, for the middle of a sentence: `slow ranks and length of the run`."""
    return listed([_in_a_sentence(check_title(rule)) for rule in rules])


def _in_a_sentence(title: str) -> str:
    if title[:1].isdigit():
        return f"rule {title}"
    # A name such as MLPerf keeps its capitals.
    return title[0].lower() + title[1:] if title.partition(" ")[0][1:].islower() else title
