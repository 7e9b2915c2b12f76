"""A node on a virtual clock: operations take the time that the tiers' speeds give them."""

import heapq
from collections.abc import Callable, Iterable, Sequence

from storagebench.workloads.kvcache.execution import Done, InFlightRequest
from storagebench.workloads.kvcache.policy import DELETE, READ, Operation


class SimulatedExecutor:
    """Issues operations in the policy's order, so that their times never go back.

    Each tier moves one operation at a time, at its full speed. An operation is issued without
    waiting for its tier, unless it follows one that is not done yet, or is a write too many.
    """

    tick_seconds = 5.0

    def __init__(
        self,
        read_speeds: Sequence[float],
        write_speeds: Sequence[float],
        log: Callable[[Operation, Sequence[float]], None],
        max_writes: int = 0,
    ) -> None:
        self._max_writes = max_writes
        self._write_ends: list[float] = []
        self._read_speeds = read_speeds
        self._write_speeds = write_speeds
        self._log = log
        self._earlier_seconds = 0.0
        self._now = 0.0
        self._free_at = [0.0, 0.0, 0.0]
        self._finishing: list[Done] = []

    def begin(self) -> None:
        self._earlier_seconds += self._now
        self._now = 0.0
        self._free_at = [0.0, 0.0, 0.0]
        self._write_ends = []

    def now(self) -> float:
        return self._now

    def is_held_up(self) -> bool:
        return False

    def submit(self, active: InFlightRequest) -> None:
        awaited, deferred = active.io_plan.awaited, active.io_plan.deferred
        loaded_at, active.io_seconds = self._issue(awaited)
        heapq.heappush(self._finishing, Done(loaded_at, active.number, False, active))
        if deferred:
            self._now = loaded_at
            stored_at, _ = self._issue(deferred)
            heapq.heappush(self._finishing, Done(stored_at, active.number, True, active))

    def wait(self, until: float) -> Iterable[Done]:
        finishing = self._finishing
        if finishing and finishing[0][0] < until:
            until = finishing[0][0]
        self._now = now = max(self._now, until)
        finished = []
        while finishing and finishing[0][0] <= now:
            finished.append(heapq.heappop(finishing))
        return finished

    def halt(self) -> Iterable[Done]:
        self._now = max(self._now, *self._free_at)
        return self.wait(self._now)

    def _issue(self, operations: Sequence[Operation]) -> tuple[float, float]:
        """Simulate the operations; return when all end, and how long the tiers worked on them."""
        log, free_at, earlier = self._log, self._free_at, self._earlier_seconds
        now = previous_end = last_end = self._now
        busy_seconds = 0.0
        for operation in operations:
            action, tier, _, shard_bytes, shards, _, follows, times = operation
            if follows and previous_end > now:
                now = previous_end
            if action is DELETE:
                previous_end = now
                continue
            is_capped = self._max_writes and action is not READ
            if is_capped:
                now = self._wait_to_write(shards, now)
            speeds = self._read_speeds if action is READ else self._write_speeds
            seconds = shard_bytes * shards / speeds[tier]
            issued_at = [earlier + now]
            previous_end = (free_at[tier] if free_at[tier] > now else now) + seconds
            busy_seconds += seconds * times
            while times > 1:
                times -= 1
                now = previous_end
                issued_at.append(earlier + now)
                previous_end += seconds
            if is_capped:
                for _ in range(shards):
                    heapq.heappush(self._write_ends, previous_end)
            log(operation, issued_at)
            free_at[tier] = previous_end
            if previous_end > last_end:
                last_end = previous_end
        self._now = now
        return last_end, busy_seconds

    def _wait_to_write(self, shards: int, now: float) -> float:
        """Wait for room under the cap on writes. An entry with more shards than that goes alone."""
        ends = self._write_ends
        while ends and len(ends) + shards > self._max_writes:
            now = max(now, heapq.heappop(ends))
        return now
