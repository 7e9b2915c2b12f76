"""A row for each tier and direction: bytes, bandwidth and latency percentiles."""

from collections.abc import Iterator
from typing import NamedTuple

from rich.table import Table

from storagebench.harness.result import PERCENTS, Result, Tier, Traffic
from storagebench.units import format_bytes, format_rate, format_seconds
from storagebench_tui.report.parts import figures_table, plain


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


def tiers_table(result: Result) -> Table:
    table = figures_table("Tier", "Moved", "Bandwidth", *(f"p{percent}" for percent in PERCENTS))
    table.collapse_padding = True
    for row in traffic_rows(result):
        percentiles = row.traffic.latency_seconds.percentiles.values()
        table.add_row(
            plain(row.label),
            format_bytes(row.traffic.bytes),
            format_rate(row.traffic.bytes_per_second),
            *map(format_seconds, percentiles),
        )
    return table


def tiers_note(result: Result) -> str:
    chunk = format_bytes(result.plan.io.chunk_bytes)
    of = f"call of up to {chunk}" if result.plan.latency_of == "request" else "object"
    modelled = any(tier.modelled for tier in result.tiers.values())
    return f"Latency is per {of}; a dash means too few samples." + (
        " * Modelled: counted, not timed." if modelled else ""
    )
