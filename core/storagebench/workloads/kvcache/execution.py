"""The interface between the serving loop and the executors that do its I/O."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from storagebench.workloads.kvcache.policy import IoPlan, Request

MAX_ACTIVE_REQUESTS = 500


class InFlightRequest:
    """A request from its admission until it is answered and its deferred writes are done."""

    __slots__ = ("admitted_at", "holds", "io_plan", "io_seconds", "number", "request")

    def __init__(self, number: int, request: Request, io_plan: IoPlan, now: float) -> None:
        self.number = number
        self.request = request
        self.io_plan = io_plan
        self.admitted_at = now
        self.io_seconds = 0.0  # summed over the awaited operations and their shards
        # What must still end: the answer, and any deferred writes.
        self.holds = 2 if io_plan.deferred else 1


class Done(NamedTuple):
    """The completion of a request's awaited operations, or of its deferred ones."""

    at: float
    number: int
    is_deferred: bool
    active: InFlightRequest


class Executor(Protocol):
    """Carries operations out. Its clock reads seconds since `begin`."""

    tick_seconds: float

    def begin(self) -> None: ...

    def now(self) -> float: ...

    def is_held_up(self) -> bool:
        """Whether real I/O is in flight, and none has ended since this was last asked."""

    def submit(self, active: InFlightRequest) -> None: ...

    def wait(self, until: float) -> Iterable[Done]:
        """Return at `until`, or earlier with whatever got done."""

    def halt(self) -> Iterable[Done]:
        """Start nothing more, and let what is in flight end."""


@dataclass
class Limits:
    """The serving loop's limits, which may be changed at each tick."""

    active_requests: int
    seconds: float = math.inf
    # The run lasts this long even if the requests run out.
    min_seconds: float = 0
    requests: float = math.inf
    seconds_per_token: float = 0
    # Whether a request counts as active while it generates its answer.
    counts_generating: bool = True
