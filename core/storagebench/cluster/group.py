"""The interfaces to a set of ranks: `Group` inside a rank, and `RankJob` in the supervisor.

Collectives have no timeout, since a rank may have to wait for another's long I/O. Instead the
supervisor stops the job when a rank stalls, and a rank stops itself if the supervisor dies.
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
    """A rank's view of its job. Every rank calls each collective, from one thread.

    A collective raises `Stopped` if the job is stopping.
    """

    rank: int
    size: int
    # Ranks with the same host share a clock and a page cache.
    host: str
    first_on_host: bool
    # Simulated hosts share one machine, whose counters must be read only once.
    first_on_machine: bool
    stopping: threading.Event
    # On rank 0: the supervisor has died, so the ranks must do all the clean-up themselves.
    orphaned: bool

    def barrier(self) -> None: ...

    def broadcast(self, value: Value) -> Value:
        """Return rank 0's value on every rank."""

    def gather(self, value: Value) -> list[Value]:
        """Return all ranks' values, in rank order, on every rank."""

    def maximum(self, value: Value) -> Value:
        """Return the greatest of the ranks' values on every rank."""

    def send(self, message: object) -> None:
        """Send a message to the supervisor. Thread-safe and ordered; dropped if it has died."""


# Pickled and called in each rank, so a module-level function or a `partial` of one.
Work = Callable[[Group], None]


class RankJob(Protocol):
    @property
    def running(self) -> bool:
        """True until every rank has ended and all that it sent has been received."""

    def receive(self, timeout_seconds: float) -> list[object]:
        """Return the ranks' new messages, with a `RunFailed` for any rank that died."""

    def stop(self) -> None:
        """Set `stopping` in every rank."""

    def kill(self) -> None:
        """End every rank that is left, and release what the job holds."""
