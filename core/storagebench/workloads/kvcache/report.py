"""The report and the live panes of a KV-cache run."""

from collections.abc import Iterator, Mapping, Sequence

from storagebench.harness.result import Latency, Result
from storagebench.settings import flag_name
from storagebench.units import count_of, format_bytes, format_rate, format_seconds, format_share
from storagebench.view import (
    PERCENTILE_COLUMNS,
    Block,
    LivePanes,
    LiveRow,
    Metric,
    Note,
    Pairs,
    Reading,
    Section,
    Table,
    Tone,
    folded,
    percentile_cells,
)
from storagebench.workloads.kvcache.details import (
    Drive,
    Health,
    KvDetails,
    StorageSide,
    TraceFile,
    Verdict,
)
from storagebench.workloads.kvcache.outcome.checks import (
    NOTHING_MEASURED,
    describe_criterion,
    describe_keeping_up,
    describe_recomputing,
    describe_wear,
)
from storagebench.workloads.kvcache.prefill import RATED_YEARS, describe_life
from storagebench.workloads.kvcache.serving_engines import SERVING_ENGINES

_MAX_SCALING_STEPS = 12
_NO_BREAK_EVEN = "not compared with recomputing, which needs reads and a prefill rate"
_NO_WEAR = "unknown: it needs writes to a local drive, and --drive-capacity"
_NO_PREFILL = (
    "The time without prefill, which the SLA judges, is queueing, cache I/O and generating. "
    "It is not the time to first token."
)
_RATES_OF_THE_LOAD = "These rates are what this load drew; the storage may be able to do more."
KEPT_UP_WORDS: dict[bool | None, str] = {True: "kept up", False: "fell behind"}
_KEPT_UP_TONES: dict[bool | None, Tone] = {True: "good", False: "bad", None: "heading"}


def metrics(result: Result, details: KvDetails) -> Iterator[Reading]:
    # On a virtual clock, times and rates are modelled.
    if details.clock == "virtual":
        return
    if details.verdict:
        yield Metric("headroom", "headroom", "ratio", headline=True), details.verdict.headroom
    yield Metric("requests_per_second", "requests", "per_second"), details.requests_per_second
    yield Metric("tokens_per_second", "output tokens", "per_second"), details.tokens_per_second
    yield Metric("load_p99_seconds", "load time p99", "seconds"), details.load_seconds.p99


def describe_traffic(result: Result) -> str:
    """`317 MiB/s of reads and 186 MiB/s of writes`, as the storage tier served them."""
    storage = result.tiers["storage"]
    sides = {"reads": storage.read, "writes": storage.write}
    rates = (f"{format_rate(s.bytes_per_second)} of {n}" for n, s in sides.items() if s.bytes)
    return " and ".join(rates) or "no I/O"


def answer(result: Result, details: KvDetails) -> str | None:
    if details.trace:
        rows = count_of(details.trace.rows, "operation")
        return f"The traffic came to a trace of {rows}; no storage was measured."
    if not any(phase.bytes for phase in result.phases):
        return NOTHING_MEASURED
    if (verdict := details.verdict) and verdict.kept_up is not None:
        ran = details.serving_engine.name if details.serving_engine else None
        load = next((one.title for name, one in SERVING_ENGINES.items() if name == ran), "the load")
        load += f" on {result.hardware}" if result.hardware else ""
        if result.spec.get("tp-ranks") == "one" and result.spec["tensor-parallel"] != 1:
            load = f"one TP rank's share of {load}"
        outcome = describe_keeping_up(verdict, details)
        words = f"{outcome} with {load}, at a headroom of {_headroom(verdict.headroom)}"
        if (years := verdict.drive_life_years) and years < RATED_YEARS:
            link = "but" if verdict.kept_up else "and"
            words += f", {link} would wear out in {describe_life(years)}"
        return f"{words}."
    words = f"The storage served this load's {describe_traffic(result)}"
    if (load_seconds := details.load_seconds.p99) is not None:
        words += f", and 99% of requests had their cache within {format_seconds(load_seconds)}"
    return f"{words}."


def report(result: Result, details: KvDetails) -> Iterator[Block]:
    verdict = details.verdict
    if details.trace:
        yield Pairs(list(_trace(details.trace, result)))
    elif verdict and verdict.kept_up is not None:
        yield _verdict(verdict, details, result)
    elif any(phase.bytes for phase in result.phases):
        yield _storage_served(result)
    yield folded("Reuse", _reuse_table(result, details), Pairs(list(_traffic(result, details))))
    yield folded("Requests", _requests_table(details, result), Note(_NO_PREFILL, "dim"))
    yield from storage_tables(
        details.storage, details.drives, details.seconds, with_headroom=bool(verdict)
    )
    if verdict:
        yield _window(verdict, details)
    if details.health and details.health.status:
        yield _health(details.health)


def live(result: Result, details: KvDetails | None) -> LivePanes:
    modelled = any(tier.modelled for tier in result.tiers.values())
    note = "* modelled, not timed · " * modelled + "hits: prompt tokens reused"
    return LivePanes("Tiers", note, "tiers", "Requests", list(_live_rows(result, details)))


def _live_rows(result: Result, details: KvDetails | None) -> Iterator[LiveRow | Note]:
    if result.requests is None or details is None:
        yield Note("None has arrived.")
        return
    requests, tokens_per_second = result.requests, details.tokens_per_second or 0
    yield LiveRow(
        "Answered", f"{requests.completed:,}", f"{details.requests_per_second or 0:,.1f}/s"
    )
    oldest = f"oldest {format_seconds(requests.oldest_unfinished_seconds)}"
    yield LiveRow("Unfinished", f"{requests.unfinished:,}", oldest if requests.unfinished else "")
    yield LiveRow("Tokens out", f"{details.output_tokens:,}", f"{tokens_per_second:,.0f}/s")
    for label, times in (("Load", details.load_seconds), ("Served", requests.latency_seconds)):
        yield LiveRow(f"{label} p50", format_seconds(times.p50), f"p99 {format_seconds(times.p99)}")
    if verdict := details.verdict:
        headroom = "" if verdict.headroom is None else f"headroom {verdict.headroom:.2f}x"
        word = KEPT_UP_WORDS.get(verdict.kept_up, "-")
        yield LiveRow("Storage", word, headroom, _KEPT_UP_TONES[verdict.kept_up])
    else:
        yield LiveRow("Reused", format_share(details.reused_share), "of prompt tokens")


def _reuse_table(result: Result, details: KvDetails) -> Table:
    rows = [
        (
            name + "*" * tier.modelled,
            format_share(tier.hit_share),
            format_bytes(details.flows[name].demoted_in_bytes),
            f"{details.flows[name].entries:,}",
            format_bytes(tier.used_bytes),
            format_bytes(tier.capacity_bytes),
        )
        for name, tier in result.tiers.items()
    ]
    return Table(("Tier", "Prompt reused", "Demoted into", "Entries", "Used", "Capacity"), rows)


def _number(value: float | None, decimals: int = 0) -> str:
    return "-" if value is None else f"{value:,.{decimals}f}"


def _traffic(result: Result, details: KvDetails) -> Iterator[tuple[str, object]]:
    if details.clock == "virtual":
        yield "Virtual clock", f"{format_seconds(details.seconds)}; all times here are modelled"
    if engine := details.serving_engine:
        changed = f", with other {', '.join(map(flag_name, engine.changed))}" * bool(engine.changed)
        yield "Serving engine", f"{engine.name} {engine.version} ({engine.backend}){changed}"
    if details.final_flush_seconds is not None:
        yield "Final flush", f"{format_seconds(details.final_flush_seconds)}, counted in all rates"
    if (stores := details.dropped_stores) and stores.stores:
        yield "Dropped stores", f"an engine would drop {stores.dropped:,} of {stores.stores:,}"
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


def latency_row(label: str, latency: Latency) -> list[str]:
    return [label, f"{latency.count:,}", *percentile_cells(latency)]


def _requests_table(details: KvDetails, result: Result) -> Table:
    rows = [latency_row("load time", details.load_seconds)]
    if result.requests:
        rows.append(latency_row("without prefill", result.requests.latency_seconds))
    rows += [
        [
            f"  {name}",
            f"{row.completed:,}",
            *percentile_cells(row.latency_seconds),
            format_seconds(row.target_seconds),
            format_share(row.compliance),
            {True: "met", False: "missed", None: "-"}[row.met],
        ]
        for name, row in details.qos.items()
        if row.offered
    ]
    return Table(("Per request", "Count", *PERCENTILE_COLUMNS, "Target", "On time", "SLA"), rows)


def storage_tables(
    storage: Mapping[str, StorageSide],
    drives: Sequence[Drive],
    seconds: float,
    *,
    with_headroom: bool = False,
) -> Iterator[Section]:
    """Latency by object size and, where there are several drives, each one's figures."""
    rows = []
    for direction in ("write", "read"):
        if (side := storage.get(direction)) and side.by_size:
            rows.append([f"{direction}, {format_bytes(side.mean_object_bytes)} on average"])
            for size in side.by_size:
                label = f"  up to {format_bytes(size.up_to_bytes)}"
                rows.append(latency_row(label, size.latency_seconds))
            rows.append(latency_row("  device time", side.device_seconds))
            rows.append(latency_row("  host time", side.host_seconds))
    if rows:
        table = Table(("Storage objects", "Count", *PERCENTILE_COLUMNS), rows)
        yield folded("Latency by object size", table)
    if len(drives) > 1:
        columns = ("Drive", "Write", "p99", "Read", "p99", "Headroom" if with_headroom else "Busy")
        cells = [_drive_row(drive, seconds, with_headroom) for drive in drives]
        yield folded("Drives", Table(columns, cells))


def _headroom(headroom: float | None) -> str:
    return "-" if headroom is None else f"{headroom:.2f}x"


def _drive_row(drive: Drive, seconds: float, with_headroom: bool) -> Sequence[str]:
    busy_share = min(1, drive.busy_seconds / seconds) if seconds else None
    return (
        drive.location,
        format_rate(drive.write.bytes_per_second),
        format_seconds(drive.write.latency_seconds.p99),
        format_rate(drive.read.bytes_per_second),
        format_seconds(drive.read.latency_seconds.p99),
        _headroom(drive.headroom) if with_headroom else format_share(busy_share),
    )


def _trace(trace: TraceFile, result: Result) -> Iterator[tuple[str, object]]:
    yield "Trace", trace.path
    size = f"{trace.rows:,} rows, {format_bytes(trace.file_bytes)}"
    if trace.file_bytes not in (0, trace.text_bytes):
        size += f" (zstd {trace.text_bytes / trace.file_bytes:.1f}x)"
    yield "Size", size
    if (shards := (result.plan.model_extra or {})["shards"]) > 1:
        yield "Shards", f"a row for each: {shards} times the bytes of MLPerf's tool, which logs one"


def _storage_served(result: Result) -> Section:
    storage = result.tiers["storage"]
    rows = [
        (name, format_rate(side.bytes_per_second), *percentile_cells(side.latency_seconds))
        for name, side in (("read", storage.read), ("write", storage.write))
        if side.bytes
    ]
    table = Table(("Storage", "Served", *PERCENTILE_COLUMNS), rows)
    return Section([table, Note(_RATES_OF_THE_LOAD, "dim")])


def _verdict(verdict: Verdict, details: KvDetails, result: Result) -> Section:
    storage = result.tiers["storage"]
    sides = (
        ("read", verdict.needed_read_bytes_per_second, storage.read),
        ("write", verdict.needed_write_bytes_per_second, storage.write),
    )
    rows = [
        (
            name,
            format_rate(needed),
            format_rate(needed * verdict.headroom if needed and verdict.headroom else None),
            format_seconds(side.latency_seconds.p99),
        )
        for name, needed, side in sides
    ]
    load = details.load_seconds
    p99 = "" if load.p99 is None else f"p99 {format_seconds(load.p99)}, "
    facts = [("Load time", f"{p99}slowest {format_seconds(load.max)}")]
    # Otherwise these two are among the warnings.
    if verdict.faster_than_recomputing:
        facts.append(("Speed", describe_recomputing(verdict) or ""))
    if (verdict.drive_life_years or 0) >= RATED_YEARS:
        facts.append(("Wear", describe_wear(verdict) or ""))
    return Section([Table(("", "Needed", "While busy", "p99 an object"), rows), Pairs(facts)])


def _window(verdict: Verdict, details: KvDetails) -> Section:
    needs = (verdict.needed_read_bytes_per_second, verdict.needed_write_bytes_per_second)
    rows = [
        ("Verdict", KEPT_UP_WORDS.get(verdict.kept_up, "none")),
        ("Window", f"{format_seconds(verdict.window_seconds)} of traffic"),
        ("It needs", f"{format_rate(needs[0])} of reads and {format_rate(needs[1])} of writes"),
        (
            "Done",
            f"{format_share(verdict.done_share)} of that in {format_seconds(details.seconds)}",
        ),
        ("Headroom", f"{_headroom(verdict.headroom)} (rate while busy, over the rate needed)"),
    ]
    if verdict.kept_up is not None:
        rows += [
            ("Speed", describe_recomputing(verdict) or _NO_BREAK_EVEN),
            ("Wear", describe_wear(verdict) or _NO_WEAR),
        ]
    return folded("Behind the verdict", Pairs(rows))


def _health(health: Health) -> Section:
    rows = [
        ({True: "PASS", False: "FAIL", None: "-"}[criterion.passed], describe_criterion(criterion))
        for criterion in health.criteria
    ]
    title = f"Storage health, by MLPerf's {health.profile} profile: {health.status}"
    return folded(title, Pairs(rows))
