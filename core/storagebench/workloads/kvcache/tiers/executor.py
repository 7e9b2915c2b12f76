"""Carries requests out on real tiers, by the real clock."""

import time
from collections.abc import Callable, Iterable

from storagebench.units import NS_PER_SECOND
from storagebench.workloads.kvcache.execution import Done, InFlightRequest
from storagebench.workloads.kvcache.tiers.scheduler import OpBatch, Scheduler

# Priorities: loads before writes behind, then by QoS class, then the oldest request first.
_DEFERRED_PRIORITY = 1 << 60
_QOS_PRIORITY = 1 << 56


class RealExecutor:
    tick_seconds = 0.1

    def __init__(self, scheduler: Scheduler, check_stop: Callable[[], None]) -> None:
        self._scheduler = scheduler
        self._check_stop = check_stop
        self._began = time.monotonic()
        self.is_held_up = scheduler.is_held_up

    def begin(self) -> None:
        self._began = time.monotonic()

    def now(self) -> float:
        return time.monotonic() - self._began

    def submit(self, active: InFlightRequest) -> None:
        priority = active.request.qos * _QOS_PRIORITY + active.number
        awaited, deferred = active.io_plan[:2]
        afterwards = (
            (OpBatch(active, priority + _DEFERRED_PRIORITY), deferred) if deferred else None
        )
        self._scheduler.submit(OpBatch(active, priority), awaited, afterwards)

    def wait(self, until: float) -> Iterable[Done]:
        return self._report(self._scheduler.wait(min(until - self.now(), self.tick_seconds)))

    def halt(self) -> Iterable[Done]:
        finished = self._report(self._scheduler.drain(0))
        while self._scheduler.is_busy():
            self._check_stop()
            finished += self._report(self._scheduler.drain(self.tick_seconds))
        return finished

    def _report(self, batches: list[OpBatch]) -> list[Done]:
        now, finished = self.now(), []
        for batch in batches:
            active, is_deferred = batch.tag, batch.priority >= _DEFERRED_PRIORITY
            if not is_deferred:
                active.io_seconds = batch.io_ns / NS_PER_SECOND
            finished.append(Done(now, active.number, is_deferred, active))
        return finished
