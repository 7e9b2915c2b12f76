"""The threads engine's two clocks: how long the target was busy, and how long it waited for us."""

from time import perf_counter_ns

from storagebench.engine.base import EngineSetup
from storagebench.measure.meters import DATA_WAIT_NS


class StallTimer:
    """Counts open operations, chunks being made or verified, and calls. The caller holds a lock."""

    def __init__(self, setup: EngineSetup) -> None:
        self.open = self._making = self._in_flight = 0
        self._busy_since_ns = self._shifted_ns = 0
        self._setup = setup
        self._meters = setup.meters
        self._depth = setup.depth

    def shift(self, *, making: int = 0, in_flight: int = 0) -> int:
        """Change the counts of chunks being made or verified and of calls; gives the time.

        The data wait is the time spent making or verifying, times the unused share of the depth.
        """
        now_ns = perf_counter_ns()
        if self._making and self._in_flight < self._depth:
            idle_ns = (now_ns - self._shifted_ns) * (self._depth - self._in_flight)
            self._meters.add(DATA_WAIT_NS, idle_ns // (self._depth * self._setup.drives))
        self._shifted_ns = now_ns
        self._making += making
        self._in_flight += in_flight
        return now_ns

    def shift_open(self, change: int) -> None:
        """Change the count of open operations, and add the time in which there was any."""
        now_ns = perf_counter_ns()
        if self.open:
            self._meters.add(self._setup.busy_meter, now_ns - self._busy_since_ns)
        self._busy_since_ns = now_ns
        self.open += change
        if not self.open:
            # A failed fill or check is never counted off.
            self._making = 0
