"""What a reader must know before buying hardware on a sizing answer."""

from collections.abc import Iterator

from storagebench.findings import Finding, Outcome
from storagebench.kvcache.assembly import Cache
from storagebench.kvcache.sizing.answer import Sizing
from storagebench.mlperf.kv_models import GPU_MEMORY_SHARE
from storagebench.units import format_bytes, format_seconds, format_share


def doubts(sizing: Sizing, cache: Cache) -> Iterator[Finding]:
    yield from _about_traffic(sizing, cache)
    yield from _about_memory(sizing, cache)
    yield from _about_storage(sizing)


def _warning(rule: str, message: str, remedy: str) -> Finding:
    return Finding(rule=rule, outcome=Outcome.WARNING, message=message, remedy=remedy)


def _about_traffic(sizing: Sizing, cache: Cache) -> Iterator[Finding]:
    if cache.trace is None:
        yield _warning(
            "synthetic-traffic",
            "The curve and the rates are those of MLPerf's synthetic users, who never wait for "
            "an answer. They say little about real traffic.",
            "Give a trace of yours with --request-trace.",
        )
    elif cache.trace.has_times and not cache.trace.block_tokens:
        yield _warning(
            "no-reuse-data",
            "This trace does not say which prompts share a prefix, so no token is reused: "
            "reads are too low and writes too high.",
            "Use a trace with block ids, as in the Mooncake format.",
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
        yield _warning(
            "prompts-too-long",
            f"Prompts have up to {sizing.traffic.longest_prompt_tokens:,} tokens, but "
            f"{sizing.model} takes {longest:,}. They are counted in full.",
            "Choose the model that served this traffic.",
        )


def _about_memory(sizing: Sizing, cache: Cache) -> Iterator[Finding]:
    if sizing.pattern != "paged" or not cache.setup.gpu_mem_gb:
        return
    if sizing.weights_bytes is None:
        yield _warning(
            "weights-unknown",
            f"The size of {sizing.model}'s weights is not known, so the GPU tier is too large.",
            "Give the model a weights_size in --config, or lower --gpu-mem-gb by a GPU's part.",
        )
    elif not sizing.tiers["gpu"].tokens:
        yield _warning(
            "no-gpu-room",
            f"The weights take {format_bytes(cache.layout.weights_bytes)} of each GPU, which "
            f"leaves no room for KV within {GPU_MEMORY_SHARE:.0%} of its memory.",
            "Raise --gpu-mem-gb or --tensor-parallel, or name a --hardware profile.",
        )


def _about_storage(sizing: Sizing) -> Iterator[Finding]:
    storage = sizing.tiers["storage"]
    if not storage.write.bytes:
        yield _warning(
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
        yield _warning(
            "storage-too-slow",
            f"At its stated speeds the storage tier would be busy {when} behind.",
            "Add drives, or correct --storage-read-speed and --storage-write-speed.",
        )
    last_knee = sizing.knees[-1].capacity_blocks if sizing.knees else 0
    if last_knee > sizing.traffic.distinct_blocks / 2:
        yield _warning(
            "curve-still-rising",
            "The curve rises until the cache holds most of the traffic, so longer traffic "
            "would reward a larger cache than this shows.",
            "Size on a longer trace.",
        )
