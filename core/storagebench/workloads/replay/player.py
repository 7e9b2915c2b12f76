"""Hands a schedule's steps to the scheduler as they fall due, and measures how late they start."""

import math
import time
from bisect import bisect_right
from collections import deque
from collections.abc import Callable

from storagebench.engine.seam import TICK_SECONDS
from storagebench.measure.meters import Meters
from storagebench.units import NS_PER_SECOND
from storagebench.workloads.kvcache.policy import PREFILL, STORAGE, Action, Operation
from storagebench.workloads.kvcache.tiers.scheduler import OpBatch, Scheduler
from storagebench.workloads.replay.schedule import DELETE, Schedule

LAG = "replay.lag"
# Steps that wait for their key hold up no other, as long as there are fewer than this.
LOOKAHEAD_STEPS = 1024
_ACTIONS = (Action.READ, Action.WRITE, Action.DELETE)


class Player:
    """Plays a schedule. With a speed-up of 0 it is unpaced, and counts no lag or requests."""

    def __init__(
        self, schedule: Schedule, speedup: float, scheduler: Scheduler, meters: Meters
    ) -> None:
        self._schedule = schedule
        self._speedup = speedup
        self._scheduler = scheduler
        self._meters = meters
        self._offered = 0
        self._submitted = 0
        self._in_flight: set[int] = set()
        self._by_age: deque[int] = deque()

    def play(self, on_tick: Callable[[bool], None]) -> None:
        """Play every step. `on_tick` is told whether the player is only waiting for the next."""
        began, steps, next_tick = time.monotonic(), len(self._schedule), 0.0
        # Without a schedule nothing is late, so completions can be taken in large batches.
        completions = 1 if self._speedup else LOOKAHEAD_STEPS // 4
        while self._submitted < steps or self._in_flight:
            now = time.monotonic() - began
            while self._next_due() <= now:
                self._submit()
            if now >= next_tick:
                next_tick = now + TICK_SECONDS
                self._publish(now)
                on_tick(not self._in_flight)
            timeout_seconds = min(self._next_due() + began - time.monotonic(), TICK_SECONDS)
            finished = self._scheduler.wait(timeout_seconds, completions)
            now = time.monotonic() - began
            for batch in finished:
                step = batch.tag
                self._in_flight.remove(step)
                if self._speedup and self._schedule.actions[step] != DELETE:
                    self._count(now - self._due(step), batch.io_ns / NS_PER_SECOND)
        self._publish(time.monotonic() - began)

    def _due(self, step: int) -> float:
        return self._schedule.seconds[step] / self._speedup if self._speedup else 0

    def _next_due(self) -> float:
        if self._submitted == len(self._schedule) or len(self._in_flight) >= LOOKAHEAD_STEPS:
            return math.inf
        return self._due(self._submitted)

    def _submit(self) -> None:
        schedule, step = self._schedule, self._submitted
        action, key = _ACTIONS[schedule.actions[step]], f"object_{schedule.keys[step]}"
        operation = Operation(action, STORAGE, key, schedule.size_bytes[step], 1, PREFILL)
        self._scheduler.submit(OpBatch(step, step), (operation,))
        self._in_flight.add(step)
        self._by_age.append(step)
        self._submitted += 1

    def _count(self, latency_seconds: float, io_seconds: float) -> None:
        if self._submitted > self._offered:
            self._offer(self._submitted)
        self._meters.add("requests.completed")
        self._meters.observe("requests", int(latency_seconds * NS_PER_SECOND))
        self._meters.observe(LAG, max(0, int((latency_seconds - io_seconds) * NS_PER_SECOND)))

    def _offer(self, due_steps: int) -> None:
        newly_due = self._schedule.actions[self._offered : due_steps]
        self._meters.add("requests.offered", len(newly_due) - newly_due.count(DELETE))
        self._offered = due_steps

    def _publish(self, now: float) -> None:
        self._meters.set_gauge("storage.used_bytes", self._scheduler.occupancy(STORAGE).used_bytes)
        while self._by_age and self._by_age[0] not in self._in_flight:
            self._by_age.popleft()
        if not self._speedup:
            return
        due_steps = bisect_right(range(len(self._schedule)), now, key=self._due)
        if due_steps > self._offered:
            self._offer(due_steps)
        waited_seconds = now - self._due(self._by_age[0]) if self._by_age else 0
        self._meters.set_gauge("max.oldest_unfinished_seconds", waited_seconds)
