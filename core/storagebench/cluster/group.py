"""The Group seam, from a rank's side (`Group`) and from the supervisor's (`Job`).

A wait for other ranks can rightly last as long as their I/O, so it has no fixed deadline: the
supervisor stops the job when any rank stalls, and a rank whose supervisor is gone stops itself.
"""

import threading
from collections.abc import Callable
from typing import Protocol, TypeVar

Value = TypeVar("Value")

# How long a stopping rank may go without progress before it is ended.
STOP_GRACE_SECONDS = 5.0
# Many ranks importing at once from a shared file system start slowly.
START_SECONDS = 120


class Group(Protocol):
    """Collectives are called by every rank, from one thread; they raise `Stopped` on a stop."""

    rank: int
    size: int
    # Ranks with the same host share a clock and a page cache.
    host: str
    first_on_host: bool
    # Simulated hosts share one machine, whose counters must be read only once.
    first_on_machine: bool
    stopping: threading.Event
    # On rank 0: the stop came from losing the supervisor, which will not clean up after us.
    orphaned: bool

    def barrier(self) -> None: ...

    def broadcast(self, value: Value) -> Value:
        """Rank 0's value."""

    def gather(self, value: Value) -> list[Value]:
        """Every rank's value, in rank order, on every rank."""

    def send(self, message: object) -> None:
        """To the supervisor, from any thread, in order. Dropped if the supervisor is gone."""


# Pickled and called in each rank, so a module-level function or a `partial` of one.
Work = Callable[[Group], None]


class Job(Protocol):
    @property
    def running(self) -> bool:
        """True until every rank has ended and all that it sent has been received."""

    def receive(self, timeout_seconds: float) -> list[object]:
        """What ranks have sent. A rank that died gives a `RunFailed` in the list."""

    def stop(self) -> None:
        """Set `stopping` in every rank."""

    def kill(self) -> None:
        """End every rank that is left, and release what the job holds."""
