"""What is particular to a KV-cache run: reuse, requests, object sizes, drives and the verdict."""

from collections.abc import Iterator, Mapping, Sequence

from rich.console import Group, RenderableType
from rich.table import Table

from storagebench.harness.result import Latency, Result
from storagebench.units import format_bytes, format_rate, format_seconds, format_share
from storagebench.workloads.kvcache.details import (
    Drive,
    Health,
    KvDetails,
    StorageSide,
    TraceFile,
    Verdict,
)
from storagebench.workloads.kvcache.outcome.checks import describe_criterion
from storagebench_tui.report.common import figures_table, heading, pairs_table, plain

_MAX_SCALING_STEPS = 12


def sections(result: Result) -> Iterator[RenderableType]:
    if not result.details:
        return
    details = KvDetails.model_validate(result.details)
    yield reuse_table(result, details)
    yield pairs_table(_traffic(result, details))
    yield requests_table(details, result)
    if any(side.by_size for side in details.storage.values()):
        yield sizes_table(details.storage)
    if len(details.drives) > 1:
        yield drives_table(details.drives, details.seconds, with_headroom=bool(details.verdict))
    if details.trace:
        yield pairs_table(_trace(details.trace, result))
    if details.verdict:
        yield _verdict(details.verdict, details)
    if details.health and details.health.status:
        yield _health(details.health)


def reuse_table(result: Result, details: KvDetails) -> Table:
    table = figures_table("Tier", "Prompt reused", "Demoted into", "Entries", "Used", "Capacity")
    for name, tier in result.tiers.items():
        flow = details.flows[name]
        table.add_row(
            name + "*" * tier.modelled,
            format_share(tier.hit_share),
            format_bytes(flow.demoted_in_bytes),
            f"{flow.entries:,}",
            format_bytes(tier.used_bytes),
            format_bytes(tier.capacity_bytes),
        )
    return table


def _number(value: float | None, decimals: int = 0) -> str:
    return "-" if value is None else f"{value:,.{decimals}f}"


def _traffic(result: Result, details: KvDetails) -> Iterator[tuple[str, object]]:
    if details.clock == "virtual":
        yield "Virtual clock", f"{format_seconds(details.seconds)}; all times here are modelled"
    if requests := result.requests:
        text = f"{requests.completed:,} of {requests.offered:,} answered"
        text += f", {_number(details.requests_per_second, 1)} a second"
        if requests.unfinished:
            text += f"; the oldest waits {format_seconds(requests.oldest_unfinished_seconds)}"
        yield "Requests", text
    tokens = f"{_number(details.tokens_per_second)} a second"
    if details.storage_tokens_per_second is not None:
        tokens += f"; {_number(details.storage_tokens_per_second)} a second of I/O (storage tok/s)"
    yield "Output tokens", tokens
    reuse = f"{format_share(details.reused_share)} of {details.prompt_tokens:,} reused"
    if details.mlperf_hit_rate is not None:
        reuse += f"; with decode re-reads, {format_share(details.mlperf_hit_rate)} hits"
    yield "Prompt tokens", reuse
    if (storage := details.flows.get("storage")) and storage.evictions:
        evicted = f"{format_bytes(storage.evicted_bytes)} left the storage tier to make room"
        yield "Evictions", f"{storage.evictions:,}; {evicted}"
    if steps := [event for event in details.autoscaling if event.rank == 0]:
        users = [str(steps[0].from_users), *(str(event.to_users) for event in steps)]
        if len(users) > _MAX_SCALING_STEPS:
            users[1 : 2 - _MAX_SCALING_STEPS] = ["..."]
        yield "Users" + " (rank 0)" * (result.plan.ranks > 1), " > ".join(users)


def _percentiles(latency: Latency) -> list[str]:
    return [format_seconds(value) for value in (latency.p50, latency.p95, latency.p99)]


def requests_table(details: KvDetails, result: Result) -> Table:
    table = figures_table("Per request", "Count", "p50", "p95", "p99", "Target", "On time", "SLA")
    load = details.load_seconds
    table.add_row("load time", f"{load.count:,}", *_percentiles(load))
    if result.requests:
        whole = result.requests.latency_seconds
        table.add_row("end to end", f"{whole.count:,}", *_percentiles(whole))
    for name, row in details.qos.items():
        if row.offered:
            table.add_row(
                plain(f"  {name}"),
                f"{row.completed:,}",
                *_percentiles(row.latency_seconds),
                format_seconds(row.target_seconds),
                format_share(row.compliance),
                {True: "met", False: "missed", None: "-"}[row.met],
            )
    return table


def sizes_table(storage: Mapping[str, StorageSide]) -> Table:
    table = figures_table("Storage objects", "Count", "p50", "p95", "p99")
    for direction in ("write", "read"):
        side = storage[direction]
        rows = [(f"up to {format_bytes(r.up_to_bytes)}", r.latency_seconds) for r in side.by_size]
        rows += [("device time", side.device_seconds), ("host time", side.host_seconds)]
        if side.by_size:
            table.add_row(plain(f"{direction}, {format_bytes(side.mean_object_bytes)} on average"))
            for label, latency in rows:
                table.add_row(f"  {label}", f"{latency.count:,}", *_percentiles(latency))
    return table


def _headroom(headroom: float | None) -> str:
    return "-" if headroom is None else f"{headroom:.2f}x"


def drives_table(drives: Sequence[Drive], seconds: float, *, with_headroom: bool = False) -> Table:
    last_column = "Headroom" if with_headroom else "Busy"
    table = figures_table("Drive", "Write", "p99", "Read", "p99", last_column)
    for drive in drives:
        busy_share = min(1, drive.busy_seconds / seconds) if seconds else None
        table.add_row(
            plain(drive.location),
            format_rate(drive.write.bytes_per_second),
            format_seconds(drive.write.latency_seconds.p99),
            format_rate(drive.read.bytes_per_second),
            format_seconds(drive.read.latency_seconds.p99),
            _headroom(drive.headroom) if with_headroom else format_share(busy_share),
        )
    return table


def _trace(trace: TraceFile, result: Result) -> Iterator[tuple[str, object]]:
    yield "Trace", trace.path
    size = f"{trace.rows:,} rows, {format_bytes(trace.file_bytes)}"
    if trace.file_bytes not in (0, trace.text_bytes):
        size += f" (zstd {trace.text_bytes / trace.file_bytes:.1f}x)"
    yield "Size", size
    if (shards := (result.plan.model_extra or {})["shards"]) > 1:
        yield "Shards", f"a row for each: {shards} times the bytes of MLPerf's tool, which logs one"


def _verdict(verdict: Verdict, details: KvDetails) -> Group:
    words = {
        True: ("Verdict: the storage kept up", "bold green"),
        False: ("Verdict: the storage did not keep up", "bold red"),
        None: ("No verdict on the storage", "bold"),
    }
    load = details.load_seconds
    needs = (verdict.needed_read_bytes_per_second, verdict.needed_write_bytes_per_second)
    rows = [
        ("Window", f"{format_seconds(verdict.window_seconds)} of traffic"),
        ("It needs", f"{format_rate(needs[0])} of reads and {format_rate(needs[1])} of writes"),
        (
            "Done",
            f"{format_share(verdict.done_share)} of that in {format_seconds(details.seconds)}",
        ),
        ("Headroom", f"{_headroom(verdict.headroom)} (rate while busy, over the rate needed)"),
        ("Load time", f"p99 {format_seconds(load.p99)}, slowest {format_seconds(load.max)}"),
    ]
    return Group(plain(*words[verdict.kept_up]), pairs_table(rows))


def _health(health: Health) -> Group:
    rows = [
        ({True: "PASS", False: "FAIL", None: "-"}[criterion.passed], describe_criterion(criterion))
        for criterion in health.criteria
    ]
    title = f"Storage health, by MLPerf's {health.profile} profile: {health.status}"
    return Group(heading(title), pairs_table(rows))
