"""Errors that carry their remedy, and the exit codes they map to."""

import difflib
import resource
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from enum import IntEnum

_USE_LESS = (
    "Raise the limit of the shell, job or container, or lower --io-threads or --num-buffers."
)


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


@contextmanager
def shortages_explained(who: str) -> Iterator[None]:
    """Turn a lack of memory or threads into a `RunFailed` that names the limits in force."""
    try:
        yield
    except MemoryError:
        raise RunFailed(f"{who} ran out of memory{_limits()}.", _USE_LESS) from None
    except RuntimeError as error:
        if "can't start new thread" not in str(error):
            raise
        raise RunFailed(f"{who} could not start another thread{_limits()}.", _USE_LESS) from None


def _limits() -> str:
    limits = (
        (
            "-v",
            resource.RLIMIT_AS,
            1024,
            "KiB of address space a process, with each thread's stack",
        ),
        ("-u", resource.RLIMIT_NPROC, 1, "threads a user"),
    )
    stated = [
        f"; ulimit {flag} allows {limit // unit:,} {scope}"
        for flag, kind, unit, scope in limits
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY
    ]
    return "".join(stated)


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


def tell_parent(error: StorageBenchError) -> int:
    """In a child process, write the error as one line of stderr and return its exit code."""
    sys.stderr.write(f"{' '.join(str(error).split())}\n")
    return error.exit_code


def child_error(stderr: bytes) -> str | None:
    """The message that `tell_parent` wrote, or the last line of a crash."""
    return stderr.decode(errors="replace").strip().rpartition("\n")[2] or None
