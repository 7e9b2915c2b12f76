"""Defines rules and applies them. A rule with a missing input never passes.

A check is a generator of rulings about one subject. It yields nothing where the rule does not
apply. Reading an input that is absent raises `MissingInput`, which makes the rule unchecked.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial, wraps
from typing import Any, NamedTuple, Protocol, TypeVar

from pydantic import JsonValue

from storagebench.checks import Finding, Outcome
from storagebench.formats.tables import printable
from storagebench.mlperf.editions import Division, Edition

CHECKER_FAULT = "The checker itself failed here; this says nothing about the submission."
NEEDS_PERSON = "A person must confirm this:"
_MAX_TEXT_CHARS = 300
_MAX_LIST_ITEMS = 20

Item = TypeVar("Item")
Value = TypeVar("Value")


class Scope(Enum):
    """The kind of folder or run that a rule applies to. A subject can have several."""

    ANY_PATH = auto()
    ROOT = auto()
    DIVISION = auto()
    SUBMITTER = auto()
    DESCRIPTION = auto()
    CODE_POOL = auto()
    SYSTEM = auto()
    TRAINING = auto()
    TRAINING_SERIES = auto()
    TRAINING_FOLDER = auto()
    TRAINING_RUN = auto()
    DATAGEN = auto()
    DATASIZE = auto()
    CHECKPOINTING = auto()
    CHECKPOINT_FOLDER = auto()
    CHECKPOINT_RUN = auto()
    KV_CACHE = auto()
    KV_RUN = auto()
    VECTOR = auto()
    VECTOR_FOLDER = auto()
    VECTOR_RUN = auto()
    ANY_RUN = auto()


class MissingInput(Exception):
    """An input that a rule needs is absent or unusable."""

    def __init__(self, reason: str, path: str | None = None, remedy: str | None = None) -> None:
        super().__init__(reason)
        self.reason = reason
        self.path = path
        self.remedy = remedy or "Restore it as the tool wrote it, then check again."

    def ruling(self) -> "Ruling":
        return Ruling(Outcome.UNCHECKED, self.reason, path=self.path, remedy=self.remedy)


def known(read: Callable[[], Value]) -> Value | None:
    """Returns `read()`, or None if it raises `MissingInput`."""
    try:
        return read()
    except MissingInput:
        return None


def each_known(read: Callable[[Item], Value], items: Iterable[Item]) -> list[Value | None]:
    return [known(partial(read, item)) for item in items]


class Ruling(NamedTuple):
    """One result of a check. `message` has no numbers, so that findings can be grouped by it."""

    outcome: Outcome
    message: str
    expected: object = None
    found: object = None
    path: str | None = None
    remedy: str | None = None


Rulings = Iterator[Ruling]


def require(
    holds: object,
    problem: str,
    expected: object = None,
    found: object = None,
    *,
    otherwise: Outcome = Outcome.FAIL,
    path: str | None = None,
    remedy: str | None = None,
) -> Ruling:
    return Ruling(Outcome.PASS if holds else otherwise, problem, expected, found, path, remedy)


def or_pass(problems: Iterable[Ruling]) -> Rulings:
    """Yields the problems, or a single pass if there are none."""
    is_clean = True
    for problem in problems:
        is_clean = False
        yield problem
    if is_clean:
        yield Ruling(Outcome.PASS, "")


def passes_if_clean(check: Callable[[Item], Rulings]) -> Callable[[Item], Rulings]:
    """Decorates a check that yields only problems, so that it passes when there are none."""
    return wraps(check)(lambda subject: or_pass(check(subject)))


def check_each(check: Callable[[Item], Rulings], items: Iterable[Item]) -> Rulings:
    """Checks every item, continuing past those with a missing input."""
    for item in items:
        try:
            yield from check(item)
        except MissingInput as missing:
            yield missing.ruling()


class Subject(Protocol):
    @property
    def path(self) -> str | None: ...
    @property
    def edition(self) -> Edition: ...
    @property
    def division(self) -> Division: ...


def _sanitize(value: object) -> JsonValue:
    """Makes a value from a submitted file short, printable and valid JSON."""
    if isinstance(value, str):
        text = printable(value)
        return text if len(text) <= _MAX_TEXT_CHARS else text[:_MAX_TEXT_CHARS] + "..."
    if value is None or (isinstance(value, int) and value.bit_length() < 64):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if isinstance(value, list | tuple):
        rest = len(value) - _MAX_LIST_ITEMS
        return [
            *map(_sanitize, value[:_MAX_LIST_ITEMS]),
            *([f"and {rest} more"] if rest > 0 else []),
        ]
    return _sanitize(str(value))


def format_value(value: object) -> str:
    """Formats an expected or found value for display."""
    if isinstance(value, list):
        return ", ".join(map(format_value, value)) or "none"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return f"{value:.10g}"
    return "" if value is None else str(value)


@dataclass(frozen=True)
class Rule:
    """One check. A number with several parts, such as 4.7.1, has a `Rule` for each."""

    number: str
    title: str
    text: str
    remedy: str
    scope: Scope
    check: Callable[[Any], Rulings]
    editions: tuple[Edition, ...]
    division: Division | None
    worst: Outcome
    needs_person: bool

    def apply(self, subject: Subject) -> list[Finding]:
        rulings: list[Ruling] = []
        try:
            if subject.edition in self.editions and (
                self.division is None or subject.division is self.division
            ):
                # extend() keeps the rulings yielded before an exception.
                rulings.extend(self.check(subject))
        except MissingInput as missing:
            rulings.append(missing.ruling())
        except Exception as error:  # noqa: BLE001 - one rule's bug must not hide the other rules
            rulings.append(fault(error))
        return [self.finding(ruling, subject.path) for ruling in rulings]

    def finding(self, ruling: Ruling, subject_path: str | None) -> Finding:
        outcome, message, expected, found, path, remedy = ruling
        if outcome is Outcome.FAIL:
            outcome = self.worst
        # Set only the fields with a value, for speed: most of a round's findings are passes.
        details: dict[str, Any] = {"message": self.title}
        if outcome is not Outcome.PASS:
            details = {"message": printable(message), "remedy": printable(remedy or self.remedy)}
        if expected is not None:
            details["expected"] = _sanitize(expected)
        if found is not None:
            details["found"] = _sanitize(found)
        return Finding(rule=self.number, outcome=outcome, path=path or subject_path, **details)


def fault(error: Exception, path: str | None = None) -> Ruling:
    remedy = "Please report it to storagebench-tui, with this finding."
    return Ruling(Outcome.UNCHECKED, CHECKER_FAULT, None, ascii(error), path, remedy)


RuleCheck = TypeVar("RuleCheck", bound=Callable[[Any], Rulings])


class Rulebook(list[Rule]):
    def add(
        self,
        number: str,
        title: str,
        scope: Scope,
        remedy: str,
        *,
        only: Edition | None = None,
        division: Division | None = None,
        worst: Outcome = Outcome.FAIL,
        needs_person: bool = False,
    ) -> Callable[[RuleCheck], RuleCheck]:
        """Registers a check; its docstring is the rule's explanation.

        `worst` is the outcome of its failures, so that a rule declared to warn can never fail.
        """

        def register(check: RuleCheck) -> RuleCheck:
            text = " ".join((check.__doc__ or "").replace("`", "").split())
            editions = (only,) if only else tuple(Edition)
            self.append(
                Rule(
                    number, title, text, remedy, scope, check, editions, division, worst,
                    needs_person,
                )
            )  # fmt: skip
            return check

        return register

    def add_manual(
        self,
        number: str,
        title: str,
        scope: Scope,
        text: str,
        *,
        only: Edition | None = None,
        division: Division | None = None,
    ) -> None:
        """Registers a rule that only a person can check. Its outcome is always unchecked."""

        def report_unchecked(_: object) -> Rulings:
            yield Ruling(Outcome.UNCHECKED, f"{NEEDS_PERSON} {title}", text)

        report_unchecked.__doc__ = text
        remedy = "Confirm it yourself; reviewers may ask for evidence."
        self.add(
            number, title, scope, remedy, only=only, division=division, worst=Outcome.UNCHECKED,
            needs_person=True,
        )(report_unchecked)  # fmt: skip
