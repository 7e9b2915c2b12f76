"""The interfaces to a set of ranks: `Group` inside a rank, and `RankJob` in the supervisor.

Collectives have no timeout, since a rank may have to wait for another's long I/O. Instead the
supervisor stops the job when a rank stalls, and a rank stops itself if the supervisor dies.
"""

import queue
import threading
from collections.abc import Callable, Sequence
from typing import Any, Literal, Protocol, TypeVar

from storagebench.errors import Stopped

Value = TypeVar("Value")
Request = Literal["ready", "message", "broadcast", "gather", "maximum"]

# How long a stopping rank may go without progress before it is ended.
STOP_GRACE_SECONDS = 5.0
# Many ranks importing at once from a shared file system start slowly.
START_SECONDS = 120
# How long a rank may clean up after the supervisor has died, before it exits by itself.
ORPHAN_SECONDS = 12 * STOP_GRACE_SECONDS
_STOP = object()


class Group:
    """A rank's view of its job. Every rank calls each collective, from one thread.

    Collectives go through a hub: the supervisor, or rank 0 under MPI. They raise `Stopped` if the
    job is stopping.
    """

    def __init__(
        self,
        rank: int,
        hosts: Sequence[str],
        machines: Sequence[str],
        post: Callable[[Request, object], None],
    ) -> None:
        """`hosts` and `machines` have an entry for each rank."""
        self.rank = rank
        self.size = len(hosts)
        # Ranks with the same host share a clock and a page cache.
        self.host = hosts[rank]
        self.first_on_host = hosts.index(self.host) == rank
        # Simulated hosts share one machine, whose counters must be read only once.
        self.first_on_machine = machines.index(machines[rank]) == rank
        self.stopping = threading.Event()
        # On rank 0: the supervisor has died, so the ranks must do all the clean-up themselves.
        self.orphaned = False
        self._post = post
        self._replies: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def barrier(self) -> None:
        self.ask("broadcast", None)

    def broadcast(self, value: Value) -> Value:
        """Return rank 0's value on every rank."""
        first: Value = self.ask("broadcast", value if self.rank == 0 else None)
        return first

    def gather(self, value: Value) -> list[Value]:
        """Return all ranks' values, in rank order, on every rank."""
        return list(self.ask("gather", value))

    def maximum(self, value: Value) -> Value:
        """Return the greatest of the ranks' values on every rank."""
        greatest: Value = self.ask("maximum", value)
        return greatest

    def send(self, message: object) -> None:
        """Send a message to the supervisor. Thread-safe and ordered; dropped if it has died."""
        self._post("message", message)

    def ask(self, request: Request, value: object) -> Any:
        """Send a request to the hub and wait for its reply."""
        if self.stopping.is_set():
            raise Stopped
        self._post(request, value)
        if (reply := self._replies.get()) is _STOP:
            raise Stopped
        return reply

    def deliver(self, reply: object) -> None:
        self._replies.put(reply)

    def stop(self, *, orphaned: bool = False) -> None:
        self.orphaned |= orphaned
        self.stopping.set()
        self._replies.put(_STOP)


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
