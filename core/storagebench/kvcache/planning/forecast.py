"""A quick estimate of a run's traffic, and the warnings that follow from it."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from storagebench.errors import BadSetting
from storagebench.findings import Finding, Outcome
from storagebench.kvcache.assembly import Cache
from storagebench.kvcache.policy import CPU, GPU, STORAGE, UNBOUNDED_BYTES
from storagebench.kvcache.serving.server import MAX_ACTIVE_REQUESTS
from storagebench.kvcache.spec import KvCacheSpec
from storagebench.kvcache.users.pool import SYSTEM_PROMPTS
from storagebench.kvcache.users.rag import document_lengths
from storagebench.storage.target import Target
from storagebench.units import GIB, format_bytes, format_seconds

FILLER_TOKENS = 2048
PREFILLED_ENTRIES_PER_USER = 10


class Forecast(NamedTuple):
    """For one rank. A trace's reuse is not known yet, so its bytes are an upper bound."""

    requests_per_second: float | None  # None where requests arrive as fast as they are served
    request_limit: int | None
    longest_entry_tokens: int
    new_bytes: int
    warm_up_bytes: int


def seconds_per_token(spec: KvCacheSpec, cache: Cache) -> float:
    return float(getattr(cache.config.generation_timing, spec.generation_mode))


def filler_tokens(spec: KvCacheSpec, cache: Cache) -> int:
    """The length of the entries that preconditioning and --decode-only write beforehand."""
    tokens = max(1, round(FILLER_TOKENS * spec.context_scale))
    return max(tokens, cache.blocking.block_tokens) if cache.pattern == "paged" else tokens


def forecast(spec: KvCacheSpec, cache: Cache) -> Forecast:
    limit = spec.max_requests or math.inf
    if cache.trace is None:
        users = cache.users(spec.seed)
        rate = served_rate = users.requests_per_second
        context_tokens, output_tokens = users.mean_tokens
        if pace := seconds_per_token(spec, cache):
            slots = min(spec.num_users, MAX_ACTIVE_REQUESTS)
            served_rate = min(rate, slots / (output_tokens * pace))
        lengths = [template.context_range[1] for template in cache.config.user_templates.all]
        if spec.enable_rag:
            lengths.append(document_lengths(cache.config.rag, cache.model)[1])
        longest = max(math.ceil(max(lengths) * spec.context_scale), SYSTEM_PROMPTS[-1].tokens)
    else:
        summary = cache.trace.summary()
        context_tokens = summary.prompt_tokens / summary.requests
        longest = summary.longest_prompt_tokens
        rate = spec.request_rate or math.inf
        if spec.trace_speedup and summary.seconds:
            rate = min(rate, summary.requests / summary.seconds * spec.trace_speedup)
        served_rate = rate
        if spec.cycles:
            limit = min(limit, summary.requests * spec.cycles)
            _refuse_warm_up_past_the_end(spec, limit / rate)
        elif spec.warm_up and rate == math.inf:
            _refuse_warm_up_past_the_end(spec, 0)
    if spec.precondition or spec.decode_only:
        longest = max(longest, filler_tokens(spec, cache))
    requests = min(limit, served_rate * (spec.window_seconds or math.inf))
    request_bytes = context_tokens * cache.shard_bytes_per_token * cache.shards
    return Forecast(
        requests_per_second=None if rate == math.inf else rate,
        request_limit=None if limit == math.inf else int(limit),
        longest_entry_tokens=cache.blocking.block_tokens if cache.pattern == "paged" else longest,
        new_bytes=int(min(requests * request_bytes, UNBOUNDED_BYTES)),
        warm_up_bytes=int(spec.warm_up and spec.warm_up * rate * request_bytes),
    )


def _refuse_warm_up_past_the_end(spec: KvCacheSpec, trace_seconds: float) -> None:
    if spec.warm_up and spec.warm_up >= trace_seconds:
        raise BadSetting(
            "warm-up",
            f"The trace ends after {format_seconds(trace_seconds)}, within the warm-up of "
            f"{format_seconds(spec.warm_up)}.",
            "Shorten --warm-up, or repeat the trace with --replay-cycles.",
        )


def plan_findings(
    spec: KvCacheSpec,
    cache: Cache,
    capacities: Sequence[int],
    expected: Forecast,
    targets: Sequence[Target],
) -> Iterator[Finding]:
    if spec.tensor_parallel.bit_count() > 1:
        yield _warning(
            "tensor-parallel",
            f"TP={spec.tensor_parallel} is not a power of two, which few models can be split by.",
            "Check --tensor-parallel.",
        )
    if spec.gpu_mem_gb and not capacities[GPU] and cache.pattern == "paged":
        yield _warning(
            "gpu-room",
            f"The weights take {format_bytes(cache.layout.weights_bytes)} of each "
            f"{spec.gpu_mem_gb:g} GiB GPU and leave no room for KV, so there is no GPU tier.",
            "Raise --tensor-parallel or --gpu-mem-gb.",
        )
    shared = [t.file_system_id for t in targets if t.file_system_id is not None]
    if len(set(shared)) < len(shared):
        yield _warning(
            "shared-drive",
            "Some of the cache folders are on one file system, so their figures are one drive's.",
            "Give one --cache-dir for each drive.",
        )
    yield from _storage_out_of_reach(spec, cache, capacities, expected)


def _storage_out_of_reach(
    spec: KvCacheSpec, cache: Cache, capacities: Sequence[int], expected: Forecast
) -> Iterator[Finding]:
    made_bytes = expected.new_bytes + expected.warm_up_bytes
    if spec.decode_only:
        entries = PREFILLED_ENTRIES_PER_USER * spec.num_users
        tokens = entries * filler_tokens(spec, cache)
        made_bytes = int(tokens * cache.shard_bytes_per_token * cache.shards)
    if spec.precondition:
        made_bytes += int(spec.precondition_size_gb * GIB) or 2 * capacities[STORAGE]
    verb = "reach"
    if cache.pattern == "mlperf":
        absorbed_bytes = int((capacities[GPU] + capacities[CPU]) * cache.watermarks[0])
    else:
        # In the CPU tier's terms: a GPU holds copies of the shards that are offloaded once.
        gpu_shards = 1 if spec.tp_ranks == "one" else spec.tensor_parallel
        upper = (capacities[GPU] * cache.shards // gpu_shards, capacities[CPU])
        absorbed_bytes = sum(upper)
        if spec.write_policy == "write-through":
            verb, absorbed_bytes = "read from", max(upper)
    if made_bytes < absorbed_bytes:
        yield _warning(
            "storage-out-of-reach",
            f"The run will hardly {verb} storage: it makes about {format_bytes(made_bytes)} of "
            f"KV, and the GPU and CPU tiers hold {format_bytes(absorbed_bytes)}.",
            "Lengthen --warm-up."
            if spec.warm_up
            else "Lengthen --duration, shrink those tiers, or fill them first with --warm-up 30m.",
        )


def _warning(rule: str, message: str, remedy: str) -> Finding:
    return Finding(rule=rule, outcome=Outcome.WARNING, message=message, remedy=remedy)
