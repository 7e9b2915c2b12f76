"""A `Group` whose collectives go through a hub: the supervisor, or rank 0 under MPI."""

import queue
import threading
from collections.abc import Callable, Sequence
from typing import Any, Literal

from storagebench.cluster.group import STOP_GRACE_SECONDS, Value
from storagebench.errors import Stopped

# How long a rank may clean up after the supervisor has died, before it exits by itself.
ORPHAN_SECONDS = 12 * STOP_GRACE_SECONDS

Request = Literal["ready", "message", "broadcast", "gather", "maximum"]
_STOP = object()


class HubGroup:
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
        self.host = hosts[rank]
        self.first_on_host = hosts.index(self.host) == rank
        self.first_on_machine = machines.index(machines[rank]) == rank
        self.stopping = threading.Event()
        self.orphaned = False
        self._post = post
        self._replies: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def barrier(self) -> None:
        self.ask("broadcast", None)

    def broadcast(self, value: Value) -> Value:
        first: Value = self.ask("broadcast", value if self.rank == 0 else None)
        return first

    def gather(self, value: Value) -> list[Value]:
        return list(self.ask("gather", value))

    def maximum(self, value: Value) -> Value:
        greatest: Value = self.ask("maximum", value)
        return greatest

    def send(self, message: object) -> None:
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
