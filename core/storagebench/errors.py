"""Errors that carry their remedy, and the exit codes they map to."""

import difflib
from collections.abc import Iterable
from enum import IntEnum


class ExitCode(IntEnum):
    DONE = 0
    FINDING_FAILED = 1
    REFUSED = 2
    COULD_NOT_FINISH = 3
    STOPPED = 130


class StorageBenchError(Exception):
    """A fault that is shown as one message, never as a traceback."""

    exit_code = ExitCode.COULD_NOT_FINISH

    def __init__(self, message: str, remedy: str = "") -> None:
        super().__init__(message, remedy)
        self.message = message
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.message} {self.remedy}".strip()


class Refused(StorageBenchError):
    """A flag, file or plan was turned down before any I/O."""

    exit_code = ExitCode.REFUSED


class BadSetting(Refused):
    """A refusal that belongs to one setting, so that a form can show it beside the field."""

    def __init__(self, setting: str, message: str, remedy: str = "") -> None:
        super().__init__(message, remedy)
        self.args = (setting, message, remedy)
        self.setting = setting


class NothingToRead(Refused):
    """A run reads kept data that is not there, though an earlier run may yet write it."""


class RunFailed(StorageBenchError):
    """A run could not finish: an I/O error, wrong data read back or a lost rank."""


class Stopped(StorageBenchError):
    """The run was asked to stop."""

    exit_code = ExitCode.STOPPED

    def __init__(self, message: str = "The run was stopped.", remedy: str = "") -> None:
        super().__init__(message, remedy)


def suggest(word: str, choices: Iterable[str]) -> str:
    """The remedy for a mistyped name: the nearest choice, or else the list of them."""
    names = list(choices)
    if nearest := difflib.get_close_matches(word.lower(), names, n=1):
        return f"Did you mean {nearest[0]}?"
    shown = ", ".join(names[:12]) + (", ..." if len(names) > 12 else "")
    return f"Choose from {shown}." if names else ""


def missing_extra(purpose: str, extra: str) -> Refused:
    return Refused(
        f"{purpose} needs the '{extra}' extra, which is not installed.",
        f"In the project's folder, with this environment active, run: pip install '.[{extra}]'",
    )
