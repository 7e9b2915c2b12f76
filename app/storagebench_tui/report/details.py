"""The folded parts of a result: traffic by tier, endpoint and host, call times and host load."""

from collections.abc import Iterator
from typing import NamedTuple

from storagebench.cluster.inventory import Link, describe_speed
from storagebench.harness.result import PERCENTS, HostLoad, Phase, Result, Tier, Traffic
from storagebench.units import format_bytes, format_rate, format_seconds, format_share
from storagebench.view import (
    PERCENTILE_COLUMNS,
    Block,
    Note,
    Pairs,
    Section,
    Table,
    folded,
    percentile_cells,
)
from storagebench_tui.report.hosts import hosts_total

SLOWEST_HOSTS_SHOWN = 8
BUSIEST_HOSTS_SHOWN = 4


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
    return folded("Endpoints", table, Note(" ".join(_endpoint_notes(result)), "dim"))


def _endpoint_notes(result: Result) -> Iterator[str]:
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


def hosts_section(result: Result) -> Section:
    columns = ("Phase", "Host, slowest first", "Ranks", "Moved", "Time", "Bandwidth")
    table = Table(columns, list(_host_rows(result)), labels=2)
    return folded("Hosts", table, Note(f"{hosts_total(result.hosts)}.", "dim"))


def _host_rows(result: Result) -> Iterator[tuple[str, ...]]:
    for phase in result.phases:
        by_host: dict[str, list[tuple[int, float]]] = {}
        for rank in phase.ranks:
            by_host.setdefault(rank.host, []).append((rank.bytes, rank.seconds))
        rows = [
            (max(seconds for _, seconds in ranks), host, len(ranks), sum(n for n, _ in ranks))
            for host, ranks in by_host.items()
        ]
        for seconds, host, count, moved in sorted(rows, reverse=True)[:SLOWEST_HOSTS_SHOWN]:
            rate = format_rate(moved / seconds if seconds else None)
            figures = (str(count), format_bytes(moved), format_seconds(seconds), rate)
            yield phase.name, host, *figures


def evidence_blocks(result: Result) -> Iterator[Block]:
    if calls := [row for phase in result.phases for row in _call_rows(phase)]:
        columns = ("Phase", "Calls", "Count", "All threads", *PERCENTILE_COLUMNS)
        yield folded("Time in storage calls", Table(columns, calls, labels=2))
    loads = [
        (phase.name + (f", {load.host or 'all hosts'}" if len(result.hosts) > 1 else ""), text)
        for phase in result.phases
        for load in sorted(phase.hosts, key=_highest_use, reverse=True)[:BUSIEST_HOSTS_SHOWN]
        if phase.call_seconds_by_kind and (text := "; ".join(_load_figures(load)))
    ]
    if loads:
        yield folded("Load on the hosts", Pairs([(f"In {label}", text) for label, text in loads]))


def _call_rows(phase: Phase) -> Iterator[tuple[str, ...]]:
    seconds: dict[str, float | None] = dict(phase.call_seconds_by_kind or {})
    if stages := phase.request_seconds_by_stage:
        # A library that hides the first byte leaves the data calls whole.
        replaced = ("flush",) if stages["transfer"] is None else ("flush", "data")
        seconds = {kind: spent for kind, spent in seconds.items() if kind not in replaced} | stages
    for kind, spent in seconds.items():
        if spent and (latency := phase.call_latency_seconds[kind]).count:
            figures = f"{latency.count:,}", format_seconds(spent), *percentile_cells(latency)
            yield phase.name, kind.replace("_", " "), *figures


def _highest_use(load: HostLoad) -> float:
    shares = [part.utilisation for parts in (load.devices, load.links) for part in parts]
    return max(share or 0 for share in (load.cpu_share, *shares))


def _load_figures(load: HostLoad) -> Iterator[str]:
    for device in load.devices:
        yield (
            f"{device.name} {format_share(device.utilisation)} busy, "
            f"queue {device.queue_depth:.1f}, wait {format_seconds(device.wait_seconds)}"
        )
    for link in load.links:
        if link.utilisation:
            speed = describe_speed(Link(name=link.name, bits_per_second=link.bits_per_second))
            yield f"{link.name} at {format_share(link.utilisation)} of {speed}"
    if load.tcp_retransmits:
        yield f"{load.tcp_retransmits:,} TCP retransmits"
    if nfs := load.nfs:
        yield f"NFS round trip {format_seconds(nfs.round_trip_seconds)}, {nfs.retries:,} retries"
    known = {name: share for name, share in load.pressure.items() if share is not None}
    if known:
        yield "pressure " + ", ".join(f"{name} {format_share(n)}" for name, n in known.items())
