"""A quick estimate of a run's traffic."""

import math
from dataclasses import replace
from typing import NamedTuple

from storagebench.errors import BadSetting
from storagebench.units import GIB, format_seconds, ratio
from storagebench.workloads.kvcache.execution import MAX_ACTIVE_REQUESTS
from storagebench.workloads.kvcache.policy import UNBOUNDED_BYTES
from storagebench.workloads.kvcache.scenario import Scenario
from storagebench.workloads.kvcache.spec import KvCacheSpec
from storagebench.workloads.kvcache.traffic.blocks import DEFAULT_BLOCK_TOKENS
from storagebench.workloads.kvcache.users.pool import SYSTEM_PROMPTS
from storagebench.workloads.kvcache.users.rag import document_lengths
from storagebench.workloads.kvcache.warm_window import prepare_window

FILLER_TOKENS = 2048
PREFILLED_ENTRIES_PER_USER = 10
# A plan plays a warm-up through if it has no more blocks or entries: a few seconds' work.
_MAX_PLAYED = 750_000
# Without --duration the window shrinks to fit, so the figure is not worth a second.
_MAX_PLAYED_QUICKLY = 50_000


class Forecast(NamedTuple):
    """One rank's expected traffic. For a trace it is an upper bound, as reuse is unknown."""

    requests_per_second: float | None  # None where requests arrive as fast as they are served
    request_limit: int | None
    seconds: float | None  # None where a finite replay is played to its end
    longest_entry_tokens: int
    # The KV that the timed window makes, and that it and the warm-up make together.
    new_bytes: int
    made_bytes: int


def seconds_per_token(spec: KvCacheSpec, scenario: Scenario) -> float:
    return float(getattr(scenario.config.generation_timing, spec.generation_mode))


def filler_tokens(spec: KvCacheSpec, scenario: Scenario) -> int:
    """The length of the entries that preconditioning and --decode-only write beforehand."""
    tokens = max(1, round(FILLER_TOKENS * spec.context_scale))
    return max(tokens, scenario.block_tokens) if scenario.pattern == "paged" else tokens


def precondition_bytes(spec: KvCacheSpec, storage_capacity_bytes: int) -> int:
    return int(spec.precondition_size_gb * GIB) or 2 * storage_capacity_bytes


def forecast(spec: KvCacheSpec, scenario: Scenario) -> Forecast:
    limit, seconds = spec.max_requests or math.inf, spec.window_seconds
    if scenario.trace is None:
        users = scenario.users(spec.seed)
        rate = served_rate = users.requests_per_second
        context_tokens, output_tokens = users.mean_tokens
        if not spec.warm_up and (pace := seconds_per_token(spec, scenario)):
            slots = min(spec.num_users, MAX_ACTIVE_REQUESTS)
            served_rate = min(rate, slots / (output_tokens * pace))
        lengths = [template.context_range[1] for template in scenario.config.user_templates.all]
        if spec.enable_rag:
            lengths.append(document_lengths(scenario.config.rag, scenario.model)[1])
        longest = max(math.ceil(max(lengths) * spec.context_scale), SYSTEM_PROMPTS[-1].tokens)
    else:
        summary = scenario.trace.summary()
        context_tokens = summary.prompt_tokens / summary.requests
        longest = summary.longest_prompt_tokens
        rate = spec.request_rate or math.inf
        if spec.trace_speedup and summary.seconds:
            rate = min(rate, summary.requests / summary.seconds * spec.trace_speedup)
        served_rate = rate
        if spec.warm_up and rate == math.inf:
            message = "--warm-up judges a drive at the traffic's pace, and this traffic has none."
            raise BadSetting("warm-up", message, "Give it one with --request-rate.")
        if spec.cycles:
            limit = min(limit, summary.requests * spec.cycles)
        if spec.cycles and spec.warm_up:
            seconds = _window_within_the_trace(spec, summary.requests, summary.seconds)
    if spec.precondition or spec.decode_only:
        longest = max(longest, filler_tokens(spec, scenario))
    requests = min(limit, served_rate * (seconds or math.inf))
    request_bytes = context_tokens * scenario.stored_bytes_per_token
    new_bytes = int(min(requests * request_bytes, UNBOUNDED_BYTES))
    return Forecast(
        requests_per_second=None if rate == math.inf else rate,
        request_limit=None if limit == math.inf else int(limit),
        seconds=seconds,
        longest_entry_tokens=scenario.block_tokens if scenario.pattern == "paged" else longest,
        new_bytes=new_bytes,
        made_bytes=new_bytes + int(spec.warm_up and spec.warm_up * rate * request_bytes),
    )


def window_space_bytes(spec: KvCacheSpec, scenario: Scenario, expected: Forecast) -> int | None:
    """The space that the window after a warm-up takes; None if finding out would take long."""
    count = (expected.requests_per_second or math.inf) * (spec.warm_up + (expected.seconds or 0))
    if scenario.pattern == "paged":
        tokens = expected.made_bytes / scenario.stored_bytes_per_token
        if scenario.block_tokens < DEFAULT_BLOCK_TOKENS and not scenario.layout.window_tokens:
            # Larger blocks give nearly the same bytes for far less work.
            coarse = spec.model_copy(update={"block_tokens": DEFAULT_BLOCK_TOKENS})
            is_slow = tokens / scenario.block_tokens > _MAX_PLAYED_QUICKLY
            scenario = replace(scenario, setup=coarse) if is_slow else scenario
        count += tokens / scenario.block_tokens
    else:
        # Each request of this pattern costs about as much as ten blocks.
        count *= 10
    if count > (_MAX_PLAYED if spec.duration else _MAX_PLAYED_QUICKLY):
        return None
    policy = scenario.policy(scenario.capacities(), decodes=not spec.prefill_only)
    requests, seconds = scenario.requests(spec.seed), spec.window_seconds or 0
    window = prepare_window(policy, requests, spec.warm_up, seconds, UNBOUNDED_BYTES, lambda: None)
    return window.space_bytes


def _window_within_the_trace(spec: KvCacheSpec, requests: int, recorded_seconds: float) -> float:
    """The window's length: no more than what the warm-up leaves of the trace."""
    trace_seconds = max(
        ratio(recorded_seconds * spec.cycles, spec.trace_speedup) or 0,
        ratio(requests * spec.cycles - 1, spec.request_rate) or 0,
    )
    if spec.warm_up >= trace_seconds:
        raise BadSetting(
            "warm-up",
            f"The trace ends after {format_seconds(trace_seconds)}, within the warm-up of "
            f"{format_seconds(spec.warm_up)}.",
            "Shorten --warm-up, or repeat the trace with --replay-cycles.",
        )
    return min(trace_seconds - spec.warm_up, spec.window_seconds or math.inf)
