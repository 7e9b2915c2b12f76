"""What a reader must know before buying hardware on a sizing answer."""

from collections.abc import Iterator

from storagebench.findings import Finding, Outcome
from storagebench.kvcache.assembly import Cache
from storagebench.kvcache.doubts import cache_doubts, warning
from storagebench.kvcache.sizing.answer import Sizing
from storagebench.kvcache.spec import KvCacheSpec
from storagebench.settings import flag_name
from storagebench.units import format_seconds, format_share

_NOT_SIZED = ("enable_rag", "enable_autoscaling", "prefill_only", "decode_only")


def left_out_of(run: KvCacheSpec) -> Iterator[Finding]:
    if flags := [f"--{flag_name(name)}" for name in _NOT_SIZED if getattr(run, name)]:
        yield warning(
            "not-sized",
            f"The preset runs with {' and '.join(flags)}, which sizing leaves out, "
            "so its run will ask other rates of the storage than these.",
            "Trace the run itself with kvcache run --io-trace-log.",
        )


def doubts(sizing: Sizing, cache: Cache) -> Iterator[Finding]:
    yield from _about_traffic(sizing, cache)
    yield from cache_doubts(cache)
    yield from _about_storage(sizing)


def _about_traffic(sizing: Sizing, cache: Cache) -> Iterator[Finding]:
    if cache.trace is None:
        yield warning(
            "synthetic-traffic",
            "The curve and the rates are those of MLPerf's synthetic users, who never wait for "
            "an answer. They say little about real traffic.",
            "Give a trace of yours with --request-trace.",
        )
    if sizing.traffic.seconds is None:
        yield Finding(
            rule="no-arrival-times",
            outcome=Outcome.UNCHECKED,
            message="The requests all arrive at once, so there are no rates.",
            remedy="Give --request-rate.",
        )
    longest = cache.model.max_context_tokens
    if cache.trace and longest and sizing.traffic.longest_prompt_tokens > longest:
        yield warning(
            "prompts-too-long",
            f"Prompts have up to {sizing.traffic.longest_prompt_tokens:,} tokens, but "
            f"{sizing.model} takes {longest:,}. They are counted in full.",
            "Choose the model that served this traffic.",
        )


def _about_storage(sizing: Sizing) -> Iterator[Finding]:
    storage = sizing.tiers["storage"]
    if not storage.write.bytes:
        yield warning(
            "storage-not-reached",
            "Nothing reaches the storage tier in this much traffic, so its rates say nothing.",
            "Use a longer trace, more --replay-cycles or a longer --duration.",
        )
    elif storage.mean_load is not None and storage.peak_load is not None and storage.peak_load > 1:
        when = (
            f"{format_share(storage.mean_load)} of the time on average, so it falls ever further"
            if storage.mean_load > 1
            else f"{format_share(storage.peak_load)} of the time in the busiest "
            f"{format_seconds(sizing.peak_window_seconds)}, so there it falls"
        )
        yield warning(
            "storage-too-slow",
            f"At its stated speeds the storage tier would be busy {when} behind.",
            "Add drives, or correct --storage-read-speed and --storage-write-speed.",
        )
    last_knee = sizing.knees[-1].capacity_blocks if sizing.knees else 0
    if last_knee > sizing.traffic.distinct_blocks / 2:
        yield warning(
            "curve-still-rising",
            "The curve rises until the cache holds most of the traffic, so longer traffic "
            "would reward a larger cache than this shows.",
            "Size on a longer trace.",
        )
