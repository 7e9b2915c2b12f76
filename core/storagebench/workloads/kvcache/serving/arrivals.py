"""Request queues. A waiting request is not stored, but generated when it is taken."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

from storagebench.workloads.kvcache.policy import Qos, Request

# An endless trace at a huge speed-up arrives faster than it can be counted.
_MAX_COUNTED_AT_ONCE = 50_000


class Arrivals(Protocol):
    """A source of requests. The time that is passed to it must never decrease."""

    def take(self, now: float) -> Request | None:
        """The most urgent request that has arrived and was not taken yet."""

    def first_waiting(self) -> float:
        """When the earliest request not yet taken arrived, or will; infinity if there is none."""

    def offered(self, now: float) -> Sequence[int]:
        """How many requests of each QoS class have arrived, taken or not."""


class RecordedArrivals:
    """Requests from a list or a trace, first come first served."""

    def __init__(self, requests: Callable[[], Iterator[Request]]) -> None:
        self._requests = requests()
        self._next = next(self._requests, None)
        self._taken = 0
        # A second pass counts the backlog, so that the requests in it need not be held.
        self._uncounted = requests()
        self._next_uncounted = next(self._uncounted, None)
        self._offered = [0] * len(Qos)

    def take(self, now: float) -> Request | None:
        request = self._next
        if request is None or request.arrival_seconds > now:
            return None
        self._next = next(self._requests, None)
        self._taken += 1
        return request

    def first_waiting(self) -> float:
        return math.inf if self._next is None else self._next.arrival_seconds

    def offered(self, now: float) -> Sequence[int]:
        for _ in range(max(0, self._taken - sum(self._offered)) + _MAX_COUNTED_AT_ONCE):
            request = self._next_uncounted
            if request is None or request.arrival_seconds > now:
                break
            self._offered[request.qos] += 1
            self._next_uncounted = next(self._uncounted, None)
        return tuple(self._offered)


class OnDemandArrivals:
    """Requests without times: each arrives as soon as there is room for it, so none waits."""

    def __init__(self, requests: Iterator[Request]) -> None:
        self._requests = requests
        self._next = next(requests, None)
        self._offered = [0] * len(Qos)
        self._now = 0.0

    def take(self, now: float) -> Request | None:
        request = self._next
        if request is None:
            return None
        self._next = next(self._requests, None)
        self._offered[request.qos] += 1
        self._now = now
        return request._replace(arrival_seconds=now)

    def first_waiting(self) -> float:
        return math.inf if self._next is None else self._now

    def offered(self, now: float) -> Sequence[int]:
        return tuple(self._offered)
