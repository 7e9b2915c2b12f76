"""Named counters, histograms and gauges, which each thread updates without meeting another.

The result is built from these names, where TIER is gpu, cpu or storage and DIR read or write:

    TIER.DIR.bytes, TIER.DIR.ops   counters: payload moved, and whole objects moved
    TIER.DIR                       histogram: latency of one object
    TIER.hits, misses              counters: lookups that a tier served, and that none did
    TIER.used_bytes                gauge
    storage.DIR.requests           counter: calls to the store
    storage.DIR.request            histogram: latency of one such call
    storage.retries, .errors       counters
    calls.data_ns                  counter: the engines' time in calls that move data
    calls.open, .flush, .other     histograms: their other calls; `other` closes, deletes and evicts
    hidden.requests, .retries      counters that a store bumps when its library hides that count
    requests.offered, .completed   counters
    requests                       histogram: latency from the scheduled arrival
    max.oldest_unfinished_seconds  gauge

A workload may add any others. Gauges are summed over ranks, except those named `max.*`.
"""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from storagebench.measure.histogram import Histogram

Direction = Literal["read", "write"]
DIRECTIONS: tuple[Direction, ...] = ("read", "write")
# A counter: the CPU time of a rank's main thread and of the native engine's calls into Python.
INTERPRETER_CPU_NS = "interpreter_cpu_ns"
DATA_CALLS_NS = "calls.data_ns"
OPEN_CALLS, FLUSH_CALLS, OTHER_CALLS = "calls.open", "calls.flush", "calls.other"
# Names that one module writes and another reads. A misspelt string would silently read as 0.
READ_BYTES, WRITE_BYTES = "storage.read.bytes", "storage.write.bytes"
READ_REQUESTS, WRITE_REQUESTS = "storage.read.requests", "storage.write.requests"
RETRIES, ERRORS = "storage.retries", "storage.errors"
HIDDEN_REQUESTS, HIDDEN_RETRIES = "hidden.requests", "hidden.retries"
CALL_NS, DATA_WAIT_NS = "call_ns", "data_wait_ns"
VERIFIED_BYTES, MISMATCHES = "verified_bytes", "mismatches"
CACHED_BYTES, PROBED_BYTES = "cache.cached_bytes", "cache.probed_bytes"
HOST_BUSY_MS, HOST_TOTAL_MS = "host.cpu_busy_ms", "host.cpu_total_ms"
CORE_BUSY_MS, CORE_TOTAL_MS = "core.cpu_busy_ms", "core.cpu_total_ms"
OFFERED, COMPLETED = "requests.offered", "requests.completed"
OLDEST_UNFINISHED, RANK_MEMORY = "max.oldest_unfinished_seconds", "max.rank_memory_bytes"

_REQUEST_NAMES = {
    direction: tuple(f"storage.{direction}.{name}" for name in ("bytes", "requests", "request"))
    for direction in DIRECTIONS
}


@dataclass(slots=True)
class Totals:
    counters: dict[str, int] = field(default_factory=dict)
    histograms: dict[str, Histogram] = field(default_factory=dict)

    def __getitem__(self, name: str) -> int:
        return self.counters.get(name, 0)

    def add(self, name: str, amount: int) -> None:
        self.counters[name] = self.counters.get(name, 0) + amount

    def histogram(self, name: str) -> Histogram:
        """The named histogram, created empty if need be."""
        return self.histograms.get(name) or self.histograms.setdefault(name, Histogram())

    def merge(self, other: "Totals") -> None:
        add_counters(self.counters, other.counters)
        for name, histogram in other.histograms.items():
            self.histogram(name).merge(histogram)

    @property
    def storage_bytes(self) -> int:
        return self["storage.read.bytes"] + self["storage.write.bytes"]


def add_counters(counters: dict[str, int], more: dict[str, int]) -> None:
    for name, amount in more.items():
        counters[name] = counters.get(name, 0) + amount


class _ThreadMeter:
    def __init__(self) -> None:
        self.thread = threading.current_thread()
        # Only `Meters.drain` ever contends for it, twice a second.
        self.lock = threading.Lock()
        self.totals = Totals()


class _OwnMeter(threading.local):
    """A thread's own meter: `__init__` runs once in each thread that uses it."""

    def __init__(self, all_meters: list[_ThreadMeter]) -> None:
        self.meter = _ThreadMeter()
        all_meters.append(self.meter)


class Meters:
    """A rank's meters. Any thread may update them; `drain` takes what has been added since.

    A small object updates a dozen of them, so the methods call as few others as they can.
    """

    def __init__(self) -> None:
        self._thread_meters: list[_ThreadMeter] = []
        self._own = _OwnMeter(self._thread_meters)
        self._gauges: dict[str, float] = {}
        self._sources: list[Callable[[], Totals]] = []

    def add(self, name: str, amount: int = 1) -> None:
        meter = self._own.meter
        with meter.lock:
            counters = meter.totals.counters
            counters[name] = counters.get(name, 0) + amount

    def observe(self, name: str, duration_ns: int) -> None:
        meter = self._own.meter
        with meter.lock:
            totals = meter.totals
            (totals.histograms.get(name) or totals.histogram(name)).record(duration_ns)

    def request(self, direction: Direction, payload_bytes: int, duration_ns: int) -> None:
        """One finished call to a store. Every byte of the storage tier is counted here."""
        bytes_name, requests_name, latency_name = _REQUEST_NAMES[direction]
        meter = self._own.meter
        with meter.lock:
            counters = meter.totals.counters
            counters[bytes_name] = counters.get(bytes_name, 0) + payload_bytes
            counters[requests_name] = counters.get(requests_name, 0) + 1
            counters[CALL_NS] = counters.get(CALL_NS, 0) + duration_ns
            meter.totals.histogram(latency_name).record(duration_ns)

    def merge(self, totals: Totals) -> None:
        """Add a batch, for loops too hot to update the meters at each turn."""
        meter = self._own.meter
        with meter.lock:
            meter.totals.merge(totals)

    def add_source(self, drain: Callable[[], Totals]) -> None:
        """Include what is counted elsewhere, such as in the native engine."""
        self._sources.append(drain)

    def remove_source(self, drain: Callable[[], Totals]) -> None:
        self.merge(drain())
        self._sources.remove(drain)

    def set_gauge(self, name: str, value: float) -> None:
        self._gauges[name] = value

    def gauges(self) -> dict[str, float]:
        return self._gauges.copy()

    def drain(self) -> Totals:
        drained = Totals()
        for drain in self._sources.copy():
            drained.merge(drain())
        for meter in self._thread_meters.copy():
            if not meter.thread.is_alive():
                self._thread_meters.remove(meter)
            with meter.lock:
                totals, meter.totals = meter.totals, Totals()
            drained.merge(totals)
        return drained
