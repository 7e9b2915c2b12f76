"""The checks of a finished KV-cache run: the drive verdict, MLPerf's health, and warnings."""

from collections.abc import Iterator

from storagebench.checks import Check, Finding
from storagebench.harness.result import Result
from storagebench.units import (
    MIB,
    count_of,
    format_bytes,
    format_rate,
    format_seconds,
    format_share,
)
from storagebench.workloads.kvcache.checks import STORAGE_NOT_REACHED, TOPIC
from storagebench.workloads.kvcache.details import (
    Criterion,
    DroppedStores,
    Health,
    KvDetails,
    Verdict,
)
from storagebench.workloads.kvcache.execution import MAX_ACTIVE_REQUESTS
from storagebench.workloads.kvcache.outcome.metrics import has_threads_to_spare
from storagebench.workloads.kvcache.prefill import RATED_YEARS, describe_life
from storagebench.workloads.kvcache.spec import KvCacheSpec

LAG_SHARE = 0.05
BUSY_CORE_SHARE = 0.85
MIN_WINDOW_REQUESTS = 100
NEVER_IDLE_HEADROOM = 1.25
NOTHING_MEASURED = "No data reached the storage tier, so this run says nothing about storage."

DRIVE_VERDICT = Check(
    TOPIC,
    "drive-verdict",
    "Keeping up with the traffic",
    "after `--warm-up`, the drive did not keep up",
    "Add drives with more --cache-dir flags, or store less: --kv-dtype fp8 halves it.",
    "fails",
)
RECOMPUTE = Check(
    TOPIC,
    "recompute",
    "Loading against recomputing",
    "a verdict's drive loaded hits more slowly than idle GPUs would recompute them",
    "It still saves GPU time. For a faster first token, add drives; kvcache advise compares them.",
)
DRIVE_WEAR = Check(
    TOPIC,
    "drive-wear",
    "Drive life",
    "a verdict's writes would use up the drive's endurance within five years",
    "Try --write-policy selective, more drives, or a drive with a higher --drive-dwpd.",
)
STORAGE_HEALTH = Check(
    TOPIC,
    "storage-health",
    "MLPerf's health criteria",
    "one of MLPerf's health criteria was missed",
    "Its limits ignore object size, so compare runs of one model only.",
    "fails",
)
BACKLOG = Check(
    TOPIC,
    "backlog",
    "Backlog of requests",
    "more requests are unfinished than can be in service, or a request trace fell behind",
    "Tier figures hold. For request latency, lower --request-rate or --num-users.",
)
ENTRY_TOO_LARGE = Check(
    TOPIC,
    "entry-too-large",
    "Entries larger than storage",
    "entries did not fit the storage tier",
    "Raise --storage-capacity-gb.",
)
STORAGE_NOT_READ = Check(
    TOPIC,
    "storage-not-read",
    "Reads from storage",
    "a verdict's window read nothing from storage",
    "Lengthen --duration or --warm-up.",
)
NEVER_IDLE = Check(
    TOPIC,
    "never-idle",
    "Hidden headroom",
    "storage kept up with a headroom under 1.25, but with over half of the I/O threads free",
    "Raise --request-rate until it no longer keeps up.",
)
FEW_REQUESTS = Check(
    TOPIC,
    "few-requests",
    "Number of requests",
    "a verdict rests on under 100 requests",
    "Lengthen --duration.",
)
WINDOW_SHORTENED = Check(
    TOPIC,
    "window-shortened",
    "Length of the window",
    "a verdict's window was cut to fit the free space",
    "Give a --cache-dir with more room.",
)
DROPPED_STORES = Check(
    TOPIC,
    "dropped-stores",
    "Stores that an engine would drop",
    "entries waiting for storage overflowed the staging memory, or would in a longer run",
    "Each dropped store is a later miss. Add drives, or store less with --write-policy selective.",
)
UNFLUSHED_WRITES = Check(
    TOPIC,
    "unflushed-writes",
    "Write latency",
    "writes were flushed only at the end, so their latency is not the time until durable",
    "For that time, add --flush each.",
    "unchecked",
)


def check_result(spec: KvCacheSpec, result: Result, details: KvDetails) -> Iterator[Finding]:
    if details.verdict and details.verdict.kept_up is not None:
        yield from _check_verdict(details.verdict, details, result)
    if details.health and details.health.status:
        yield _health(details.health, details)
    if too_large := details.lookups.get("too_large"):
        capacity_bytes = (result.tiers["storage"].capacity_bytes or 0) / result.plan.ranks
        yield ENTRY_TOO_LARGE.flag(
            f"Entries larger than a rank's storage tier of {format_bytes(capacity_bytes)} "
            f"were not cached: {too_large:,}.",
            found=too_large,
        )
    if details.dropped_stores and details.dropped_stores.stores:
        yield _dropped_stores(details.dropped_stores)
    if details.final_flush_seconds is not None:
        yield UNFLUSHED_WRITES.unchecked(
            "Write latency leaves out flushing, which was done apart from the writes. Rates "
            f"include the final flush, which took {format_seconds(details.final_flush_seconds)}."
        )
    yield from _backlog(spec, result, details)
    if result.status == "completed":
        yield from _limits_of_the_verdict(spec, result, details)


def _check_verdict(verdict: Verdict, details: KvDetails, result: Result) -> Iterator[Finding]:
    yield _drive_verdict(verdict, details, result)
    if sentence := describe_recomputing(verdict):
        yield RECOMPUTE.require(
            bool(verdict.faster_than_recomputing),
            sentence,
            expected=verdict.break_even_bytes_per_second,
            found=verdict.load_bytes_per_second,
        )
    if sentence := describe_wear(verdict):
        years = verdict.drive_life_years or 0
        yield DRIVE_WEAR.require(years >= RATED_YEARS, sentence, expected=RATED_YEARS, found=years)
    threads = result.plan.io.threads
    is_tight = verdict.kept_up and (verdict.headroom or 0) < NEVER_IDLE_HEADROOM
    if is_tight and has_threads_to_spare(verdict.mean_depth, threads):
        yield NEVER_IDLE.flag(
            f"The storage was hardly ever idle, but had only {verdict.mean_depth:.1f} of "
            f"{threads} objects in flight on average, so its headroom may be far larger.",
            expected=threads,
            found=verdict.mean_depth,
        )


def describe_keeping_up(verdict: Verdict, details: KvDetails) -> str:
    """`The drive kept up`, or `The drives did not keep up`."""
    subject = "The drives" if len(details.drives) > 1 else "The drive"
    return f"{subject} {'kept' if verdict.kept_up else 'did not keep'} up"


def _drive_verdict(verdict: Verdict, details: KvDetails, result: Result) -> Finding:
    load = details.load_seconds
    load_time = f"p99 load time {format_seconds(load.p99)}"
    if load.p99 is None:
        load_time = (
            f"slowest load {format_seconds(load.max)}, of {count_of(load.count, 'request')} "
            "(a p99 needs 100)"
        )
    if result.requests and (unloaded := result.requests.offered - load.count):
        load_time += f", and {count_of(unloaded, 'request')} never loaded"
    return DRIVE_VERDICT.require(
        bool(verdict.kept_up),
        f"{describe_keeping_up(verdict, details)} with "
        f"{format_rate(verdict.needed_read_bytes_per_second)} of reads and "
        f"{format_rate(verdict.needed_write_bytes_per_second)} of writes: "
        f"headroom {verdict.headroom or 0:.2f}x, {load_time}.",
        expected=1,
        found=verdict.headroom,
        remedy=_to_keep_up(result),
    )


def describe_recomputing(verdict: Verdict) -> str | None:
    if verdict.faster_than_recomputing is None:
        return None
    return (
        f"Loading is {'faster' if verdict.faster_than_recomputing else 'slower'} than "
        f"recomputing: hits came at {format_rate(verdict.load_bytes_per_second)}, and idle GPUs "
        f"would compute them at an estimated {format_rate(verdict.break_even_bytes_per_second)}."
    )


def describe_wear(verdict: Verdict) -> str | None:
    years, writes_per_day = verdict.drive_life_years, verdict.drive_writes_per_day
    if not (years and writes_per_day):
        return None
    rating = years * writes_per_day / RATED_YEARS
    shown = f"{writes_per_day:,.0f}" if writes_per_day >= 100 else f"{writes_per_day:.2g}"
    return (
        f"A drive would {'last' if years >= RATED_YEARS else 'wear out in'} "
        f"{describe_life(years)}: {shown} drive writes a day, if rated for {rating:g}."
    )


def _dropped_stores(stores: DroppedStores) -> Finding:
    message = (
        f"With {format_bytes(stores.staging_bytes)} of staging memory, an engine would have "
        f"dropped {stores.dropped:,} of {count_of(stores.stores, 'store')} in this run."
    )
    if stores.lasting_share:
        message += (
            f" At this pace that memory fills in {format_seconds(stores.seconds_until_full)}, "
            f"and about {format_share(stores.lasting_share)} of stores are dropped from then on."
        )
    is_met = not (stores.dropped or stores.lasting_share)
    return DROPPED_STORES.require(is_met, message, expected=0, found=stores.dropped)


def _to_keep_up(result: Result) -> str:
    storage, phase = result.tiers["storage"], result.phases[-1]
    objects = storage.read.ops + storage.write.ops
    if phase.bytes < objects * MIB and phase.cpu_seconds > BUSY_CORE_SHARE * phase.seconds:
        return (
            f"The limit may be this client, whose one process used a whole core on "
            f"{objects / phase.seconds:,.0f} small objects a second. Before blaming the drive, "
            "trace the run with --io-trace-log and replay that with --num-processes 8."
        )
    if result.spec.get("serving-engine") and (result.store or {}).get("io_mode") == "buffered":
        return (
            "Buffered I/O copies every byte, so the limit may be this host's CPU. Compare with "
            f"--io-mode direct before blaming the drive. {DRIVE_VERDICT.remedy}"
        )
    return DRIVE_VERDICT.remedy


def describe_criterion(criterion: Criterion) -> str:
    if criterion.actual is None:
        return f"{criterion.name}: too few samples"
    unit = f" {criterion.unit}" if criterion.unit else ""
    actual = f"{criterion.actual:,.0f}" if criterion.actual >= 100 else f"{criterion.actual:.3g}"
    return f"{criterion.name} is {actual}{unit} (must be {criterion.target})"


def _health(health: Health, details: KvDetails) -> Finding:
    failed = [criterion for criterion in health.criteria if criterion.passed is False]
    checked = sum(criterion.passed is not None for criterion in health.criteria)
    outcome = "; ".join(map(describe_criterion, failed))
    outcome = outcome or f"{checked} of {len(health.criteria)} criteria checked and met"
    sizes = " and ".join(
        f"{format_bytes(side.mean_object_bytes)} a {direction}"
        for direction, side in details.storage.items()
        if side.mean_object_bytes
    )
    return STORAGE_HEALTH.require(
        not failed,
        f"MLPerf's {health.profile} profile: {outcome}.",
        found=health.status,
        remedy=f"Its limits ignore object size, which here was {sizes}.",
    )


def _backlog(spec: KvCacheSpec, result: Result, details: KvDetails) -> Iterator[Finding]:
    requests = result.requests
    in_service = min(spec.num_users, MAX_ACTIVE_REQUESTS) * result.plan.ranks
    if not requests or details.verdict:
        return
    if requests.unfinished > in_service:
        yield BACKLOG.flag(
            f"{requests.unfinished:,} of {requests.offered:,} requests are unfinished, the "
            f"oldest for {format_seconds(requests.oldest_unfinished_seconds)}: request latency "
            "is mostly queueing, and grows with the run's length.",
            expected=in_service,
            found=requests.unfinished,
        )
    elif spec.trace_path and details.longest_queue_seconds > max(1, details.seconds * LAG_SHARE):
        limit = "the modelled tier speeds" if spec.io_trace_log else "this host and its storage"
        yield BACKLOG.flag(
            f"The replay fell up to {format_seconds(details.longest_queue_seconds)} behind "
            f"the trace's pace, held back by {limit} or by serving {in_service} requests at once.",
            found=details.longest_queue_seconds,
            remedy="Lower --trace-speedup, or raise --num-users"
            + (" or the speeds." if spec.io_trace_log else "."),
        )


def _limits_of_the_verdict(
    spec: KvCacheSpec, result: Result, details: KvDetails
) -> Iterator[Finding]:
    storage = result.tiers["storage"]
    if not (storage.read.bytes or storage.write.bytes):
        yield STORAGE_NOT_REACHED.flag(NOTHING_MEASURED)
    elif details.verdict and not storage.read.bytes:
        yield STORAGE_NOT_READ.flag(
            "The window read nothing from storage, so the verdict is about writes only."
        )
    if details.verdict and result.requests and result.requests.offered < MIN_WINDOW_REQUESTS:
        yield FEW_REQUESTS.flag(
            f"The verdict rests on {count_of(result.requests.offered, 'request')}, whose "
            "load may be far from the traffic's average.",
            expected=MIN_WINDOW_REQUESTS,
            found=result.requests.offered,
        )
    if details.verdict and details.verdict.is_cut_short:
        yield WINDOW_SHORTENED.flag(
            f"The window was cut to {format_seconds(details.verdict.window_seconds)}, "
            f"{format_share(details.verdict.window_seconds / (spec.window_seconds or 1))} of its "
            "length, to fit half of the free space."
        )
    has_verdict = details.verdict and details.verdict.kept_up is not None
    if not (has_verdict or (details.health and details.health.status)):
        cause = "no I/O was done" if spec.io_trace_log else "too little I/O reached any storage"
        yield STORAGE_HEALTH.unchecked(f"No verdict on storage: {cause}.")
