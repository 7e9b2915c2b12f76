"""What was moved, by tier and by endpoint: bytes, bandwidth and latency."""

from collections.abc import Iterator
from typing import NamedTuple

from storagebench.harness.result import PERCENTS, Result, Tier, Traffic
from storagebench.units import format_bytes, format_rate, format_seconds
from storagebench.view import Note, Section, Table, folded


class TrafficRow(NamedTuple):
    name: str
    direction: str
    tier: Tier
    traffic: Traffic

    @property
    def label(self) -> str:
        return f"{self.name} {self.direction}" + ("*" if self.tier.modelled else "")


def traffic_rows(result: Result) -> Iterator[TrafficRow]:
    for name, tier in result.tiers.items():
        yield TrafficRow(name, "write", tier, tier.write)
        yield TrafficRow(name, "read", tier, tier.read)


def tiers_section(result: Result) -> Section:
    rows = [
        (
            row.label,
            format_bytes(row.traffic.bytes),
            format_rate(row.traffic.bytes_per_second),
            *map(format_seconds, row.traffic.latency_seconds.percentiles.values()),
        )
        for row in traffic_rows(result)
    ]
    columns = ("Tier", "Moved", "Bandwidth", *(f"p{percent}" for percent in PERCENTS))
    return folded("Traffic and latency", Table(columns, rows), Note(_tiers_note(result), "dim"))


def _tiers_note(result: Result) -> str:
    chunk = format_bytes(result.plan.io.chunk_bytes)
    of = f"call of up to {chunk}" if result.plan.latency_of == "request" else "object"
    modelled = any(tier.modelled for tier in result.tiers.values())
    return f"Latency is per {of}; a dash means too few samples." + (
        " * Modelled: counted, not timed." if modelled else ""
    )


def endpoints_section(result: Result) -> Section:
    rows = [
        (
            row.endpoint,
            format_rate(row.write.bytes_per_second),
            format_rate(row.read.bytes_per_second),
            *("-" if n is None else f"{n:,}" for n in (row.requests, row.retries, row.errors)),
        )
        for row in result.endpoints
    ]
    table = Table(("Endpoint", "Write", "Read", "Requests", "Retries", "Errors"), rows)
    return folded("Endpoints", table, Note(" ".join(_notes(result)), "dim"))


def _notes(result: Result) -> Iterator[str]:
    if store := result.store:
        signed = "signed" if store.get("payload_signed") else "unsigned"
        parts = f"{signed} parts of up to {format_bytes(result.plan.io.chunk_bytes)}"
        yield f"{store.get('library')} {store.get('library_version')}, {parts}."
    if any(row.requests is None for row in result.endpoints):
        yield "It hides its requests and retries, so a write's latency is its whole object's."
    if retries := result.untimed_retries:
        counts = ", ".join(f"{count:,} in {stage}" for stage, count in retries.items())
        yield f"Retries outside the timed steps: {counts}."
    if copy_seconds := sum(phase.copy_seconds for phase in result.phases):
        yield f"The copy that it forces took {format_seconds(copy_seconds)}."
