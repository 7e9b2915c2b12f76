"""The figures by which runs are listed, compared and exported, whatever their workload."""

import math
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

from pydantic import BaseModel

from storagebench.harness.base import Workload
from storagebench.harness.result import Latency, Result
from storagebench.view import Direction, Metric, MetricUnit, Reading
from storagebench.workloads import find_workload


def figures_of(result: Result) -> dict[Metric, float]:
    """The figures that the run measured, headline ones first."""
    workload = find_workload(result.workload).workload
    readings = [
        *_bandwidths(result, workload),
        *_latencies(result, workload.is_paced),
        *_hit_shares(result),
    ]
    if (details := workload.details(result)) is not None:
        readings += workload.metrics(result, details)
    # Without I/O, the requests' times are modelled.
    if result.requests and result.plan.targets:
        readings += _percentiles("request", result.requests.latency_seconds)
    return _measured(sorted(readings, key=lambda reading: not reading[0].headline))


def headline_figures(result: Result, details: BaseModel | None) -> dict[Metric, float]:
    """The headline part of `figures_of`, at less cost, for a list of many runs."""
    workload = find_workload(result.workload).workload
    readings = list(_bandwidths(result, workload))
    if workload.is_paced:
        readings += _latencies(result, is_paced=True)
    if details is not None:
        readings += workload.metrics(result, details)
    return _measured(reading for reading in readings if reading[0].headline)


def _measured(readings: Iterable[Reading]) -> dict[Metric, float]:
    return {
        metric: float(value)
        for metric, value in readings
        if value is not None and math.isfinite(value)
    }


def _key(label: str, unit: MetricUnit) -> str:
    return f"{label}_{unit}".replace(" ", "_").replace("-", "_")


def _bandwidths(result: Result, workload: Workload[Any, Any, Any]) -> Iterator[Reading]:
    rates: list[tuple[str, Direction, float | None]] = [
        (p.name, "write" if p.name in workload.write_phases else "read", p.bytes_per_second)
        for p in result.phases
    ]
    if workload.is_paced:
        sides = result.tiers["storage"].by_direction if "storage" in result.tiers else {}
        rates = [(way, way, side.bytes_per_second) for way, side in sides.items() if side.bytes]
    # Under a paced load, a rate says what was asked for rather than what the storage can do.
    noun = "traffic" if workload.is_paced else "bandwidth"
    for name, direction, rate in rates:
        key = _key(name, "bytes_per_second")
        yield Metric(key, f"{name} {noun}", "bytes_per_second", True, direction), rate


def _latencies(result: Result, is_paced: bool) -> Iterator[Reading]:
    for name, tier in sorted(result.tiers.items(), key=lambda item: item[0] != "storage"):
        # Under a paced load, slower storage shows in latency long before it does in bandwidth.
        headline = name == "storage" and is_paced
        for direction, side in tier.by_direction.items():
            label = direction if name == "storage" else f"{name} {direction}"
            yield from _percentiles(label, side.latency_seconds, headline, direction)


def _percentiles(
    label: str, latency: Latency, headline: bool = False, direction: Direction = "read"
) -> Iterator[Reading]:
    values = latency.p50, latency.p99, latency.p99_9
    return zip(_percentile_metrics(label, headline, direction), values, strict=True)


@cache
def _percentile_metrics(label: str, headline: bool, direction: Direction) -> list[Metric]:
    names = (f"{label} {percentile}" for percentile in ("p50", "p99", "p99.9"))
    return [
        Metric(_key(name, "seconds"), name, "seconds", headline and name.endswith("p50"), direction)
        for name in names
    ]


def _hit_shares(result: Result) -> Iterator[Reading]:
    for name, tier in result.tiers.items():
        yield Metric(f"{name}_hit_share", f"{name} hit share", "share"), tier.hit_share
