"""How long the storage stood idle because the client was making or checking data."""

import threading
from time import perf_counter_ns

from storagebench.measure.meters import Meters


class DataWait:
    """Adds up wall time in which data was being made, times the share of I/O slots left empty."""

    def __init__(self, slots: int, meters: Meters) -> None:
        self._slots = slots
        self._meters = meters
        self._lock = threading.Lock()
        self._making = 0
        self._in_flight = 0
        self._since_ns = 0

    def shift(self, *, making: int = 0, in_flight: int = 0) -> int:
        """Change the count of chunks being made and in the store's hands; returns the time."""
        with self._lock:
            now_ns = perf_counter_ns()
            idle_slots = self._slots - self._in_flight if self._making else 0
            waited_ns = (now_ns - self._since_ns) * idle_slots // self._slots
            self._since_ns = now_ns
            self._making += making
            self._in_flight += in_flight
        if waited_ns > 0:
            self._meters.add("data_wait_ns", waited_ns)
        return now_ns

    def call_ended(self) -> None:
        self.shift(in_flight=-1)
