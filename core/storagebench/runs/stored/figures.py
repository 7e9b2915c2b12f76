"""The figures by which runs are listed, compared and exported, whatever their workload."""

import math
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from storagebench.harness.result import Latency, Result
from storagebench.units import format_rate, format_seconds, format_share

FigureUnit = Literal["bytes_per_second", "seconds", "per_second", "share", "ratio", "slowdown"]


class Figure(NamedTuple):
    """`key` is released: scripts name it in `--figure` and read it as a column."""

    key: str
    label: str
    unit: FigureUnit
    # What a list shows, a sweep charts and the gate judges.
    headline: bool = False

    @property
    def higher_is_better(self) -> bool:
        return self.unit not in ("seconds", "slowdown")

    @property
    def direction(self) -> str:
        return "write" if "write" in self.key else "read"

    def format(self, value: float | None) -> str:
        if value is None:
            return "-"
        if self.unit == "per_second":
            return f"{value:,.{0 if value >= 100 else 1}f}/s"
        if self.unit in ("ratio", "slowdown"):
            return f"{value:.2f}x"
        formats = {"bytes_per_second": format_rate, "seconds": format_seconds}
        return formats.get(self.unit, format_share)(value)


_Reading = tuple[Figure, Any]
# Their phases mix reads and writes, at a pace that the load may set rather than the storage.
_PACED_WORKLOADS = ("kvcache", "kvcache-replay")
# By their path in a result's `details`.
_OWN_FIGURES = {
    "verdict.headroom": Figure("headroom", "headroom", "ratio", headline=True),
    "requests_per_second": Figure("requests_per_second", "requests", "per_second"),
    "tokens_per_second": Figure("tokens_per_second", "output tokens", "per_second"),
    "load_seconds.p99": Figure("load_p99_seconds", "load time p99", "seconds"),
    "lag_seconds.p99": Figure("lag_p99_seconds", "lag p99", "seconds"),
    "write.objects_per_second": Figure("writes_per_second", "objects written", "per_second"),
    "read.objects_per_second": Figure("reads_per_second", "objects read", "per_second"),
    "first_byte_seconds.p50": Figure("first_byte_p50_seconds", "first byte p50", "seconds"),
    "first_byte_seconds.p99": Figure("first_byte_p99_seconds", "first byte p99", "seconds"),
    "reshard.restore.seconds": Figure("restore_seconds", "restore time", "seconds", headline=True),
    "reshard.slowdown": Figure("reshard_slowdown", "reshard slowdown", "slowdown"),
}


def figures_of(result: Result) -> dict[Figure, float]:
    """Only what the run measured, headline figures first."""
    readings = [*_bandwidths(result), *_latencies(result), *_hit_shares(result)]
    # On a virtual clock, times and rates are modelled.
    if result.details.get("clock") != "virtual":
        readings += [(figure, _detail(result, path)) for path, figure in _OWN_FIGURES.items()]
        if result.requests:
            readings += _percentiles("request", result.requests.latency_seconds)
    return {
        figure: float(value)
        for figure, value in sorted(readings, key=lambda reading: not reading[0].headline)
        if isinstance(value, int | float) and math.isfinite(value)
    }


def _key(label: str, unit: FigureUnit) -> str:
    return f"{label}_{unit}".replace(" ", "_").replace("-", "_")


def _bandwidths(result: Result) -> Iterator[_Reading]:
    rates = {phase.name: phase.bytes_per_second for phase in result.phases}
    if result.workload in _PACED_WORKLOADS:
        storage = result.tiers.get("storage")
        sides = {"write": storage.write, "read": storage.read} if storage else {}
        rates = {name: side.bytes_per_second for name, side in sides.items() if side.bytes}
    for name, rate in rates.items():
        key = _key(name, "bytes_per_second")
        yield Figure(key, f"{name} bandwidth", "bytes_per_second", headline=True), rate


def _latencies(result: Result) -> Iterator[_Reading]:
    for name, tier in sorted(result.tiers.items(), key=lambda item: item[0] != "storage"):
        # Under a paced load, slower storage shows in latency long before it does in bandwidth.
        headline = name == "storage" and result.workload in _PACED_WORKLOADS
        for direction, side in (("write", tier.write), ("read", tier.read)):
            label = direction if name == "storage" else f"{name} {direction}"
            yield from _percentiles(label, side.latency_seconds, headline=headline)


def _percentiles(label: str, latency: Latency, *, headline: bool = False) -> Iterator[_Reading]:
    for name, value in (("p50", latency.p50), ("p99", latency.p99), ("p99.9", latency.p99_9)):
        key = _key(f"{label} {name}", "seconds")
        yield Figure(key, f"{label} {name}", "seconds", headline and name == "p50"), value


def _hit_shares(result: Result) -> Iterator[_Reading]:
    for name, tier in result.tiers.items():
        yield Figure(f"{name}_hit_share", f"{name} hit share", "share"), tier.hit_share


def _detail(result: Result, path: str) -> Any:
    value: Any = result.details
    for name in path.split("."):
        value = value.get(name) if isinstance(value, dict) else None
    return value
