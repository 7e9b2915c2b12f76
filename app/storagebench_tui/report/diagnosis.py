"""What limited a run, and the call times and host load behind that."""

from collections.abc import Iterator

from storagebench.cluster.inventory import Link, describe_speed
from storagebench.harness.result import HostLoad, Phase, Result
from storagebench.units import format_bytes, format_rate, format_seconds, format_share
from storagebench.view import PERCENTILE_COLUMNS, Block, Pairs, Table, folded, percentile_cells

BUSIEST_HOSTS_SHOWN = 4


def cause_lines(result: Result) -> list[tuple[str, str]]:
    """A label and a sentence for the run's cause, and for each drop in speed."""
    lines = []
    if diagnosis := result.diagnosis:
        label = "Limit unclear" if diagnosis.cause == "unclear" else "Limit"
        phase = f" ({diagnosis.evidence['phase']})" if len(result.plan.phases) > 1 else ""
        lines.append((label + phase, diagnosis.message))
    lines += [
        (
            "Slowdown",
            f"The {phase.name} phase fell from {format_rate(drop.before_bytes_per_second)} to "
            f"{format_rate(drop.after_bytes_per_second)} after {format_bytes(drop.at_bytes)} "
            f"({format_seconds(drop.at_seconds)}), as when a cache fills or burst credit runs out.",
        )
        for phase in result.phases
        if (drop := phase.slowdown)
    ]
    return lines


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
