"""The serving loop: admits requests and tracks them to their end, on a real or virtual clock."""

import heapq
import math
from collections.abc import Callable, Iterable

from storagebench.workloads.kvcache.execution import Done, Executor, InFlightRequest, Limits
from storagebench.workloads.kvcache.policy import IoPlan, Request
from storagebench.workloads.kvcache.serving.arrivals import Arrivals
from storagebench.workloads.kvcache.serving.stats import RequestStats

# On a virtual clock, any amount of work can fall between two ticks.
_MAX_REQUESTS_PER_TICK = 256


class Server:
    def __init__(
        self,
        executor: Executor,
        arrivals: Arrivals,
        serve: Callable[[Request], IoPlan],
        limits: Limits,
        stats: RequestStats,
    ) -> None:
        self._limits = limits
        self._executor = executor
        self._arrivals = arrivals
        self._serve = serve
        self._stats = stats
        self._admitted = 0
        self._active = 0
        self._unanswered: dict[int, float] = {}
        self._generating: list[tuple[float, int, InFlightRequest]] = []

    @property
    def finished(self) -> int:
        """Requests that are answered and have nothing left to write."""
        return self._admitted - self._active

    def oldest_unanswered(self) -> float:
        """When the oldest request without an answer arrived, or when the next one will."""
        return min((self._arrivals.first_waiting(), *self._unanswered.values()))

    def run(self, tick: Callable[[float], None]) -> None:
        """Serve until a limit, then finish the I/O in flight, so bytes and time share a window."""
        executor, limits = self._executor, self._limits
        executor.begin()
        now = next_tick = 0.0
        ticked_at_request = 0
        while now < limits.seconds:
            if now >= next_tick or self._admitted >= ticked_at_request + _MAX_REQUESTS_PER_TICK:
                tick(now)
                next_tick, ticked_at_request = now + executor.tick_seconds, self._admitted
            until = self._admit(now)
            if until == math.inf and not self._active:
                if now >= limits.min_seconds:
                    break
                until = limits.min_seconds
            if self._generating and self._generating[0][0] < until:
                until = self._generating[0][0]
            now = self._settle(executor.wait(min(until, limits.seconds)))
        tick(self._settle(executor.halt()))

    def _admit(self, now: float) -> float:
        """Admit one request if there is one and room for it; gives the time to try again."""
        limits = self._limits
        active = self._active if limits.counts_generating else self._active - len(self._generating)
        if active >= limits.active_requests or self._admitted >= limits.requests:
            return math.inf
        request = self._arrivals.take(now)
        if request is None:
            return self._arrivals.first_waiting()
        self._admitted += 1
        self._active += 1
        self._unanswered[self._admitted] = request.arrival_seconds
        self._executor.submit(InFlightRequest(self._admitted, request, self._serve(request), now))
        return now

    def _settle(self, finished: Iterable[Done]) -> float:
        """Account for finished I/O and finished answers, and return the time."""
        generating, pace = self._generating, self._limits.seconds_per_token
        for at, number, is_deferred, active in finished:
            if is_deferred:
                self._stats.stored(active)
                self._release(active)
            else:
                self._stats.loaded(active, at)
                answered_at = at + active.request.output_tokens * pace
                heapq.heappush(generating, (answered_at, number, active))
        now = self._executor.now()
        while generating and generating[0][0] <= now:
            at, number, active = heapq.heappop(generating)
            del self._unanswered[number]
            self._stats.answered(active, at, active.request.output_tokens * pace)
            self._release(active)
        return now

    def _release(self, active: InFlightRequest) -> None:
        active.holds -= 1
        if not active.holds:
            self._active -= 1
