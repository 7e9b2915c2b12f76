"""What the traffic asks of each tier: hits, and bytes to move at each request's arrival."""

from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from storagebench.workloads.kvcache.policy import GPU, READ, WRITE, Policy, Request, TierLevel
from storagebench.workloads.kvcache.scenario import Scenario
from storagebench.workloads.kvcache.sizing.curve import NEVER, Reuse

Amounts = NDArray[np.float64]


@dataclass(frozen=True)
class Demand:
    """What the traffic asks of one tier, for each request."""

    reused_tokens: Amounts
    read_bytes: Amounts
    write_bytes: Amounts
    # The part of those bytes that the request waits for.
    awaited_read_bytes: Amounts
    awaited_write_bytes: Amounts


def block_bytes_by_tier(cache: Scenario) -> list[int]:
    shard_bytes = max(1, round(cache.shard_bytes_per_token * cache.block_tokens))
    return [shard_bytes * count for count in (cache.gpu_shards, cache.shards, cache.shards)]


def tier_demands(
    cache: Scenario, capacities: tuple[int, int, int], reuse: Reuse, requests: Iterable[Request]
) -> list[Demand]:
    """Each tier's demand: from stack distances where they are exact, else by running the policy."""
    writes_through = cache.pattern == "paged" and cache.setup.write_policy == "write-through"
    # Where every layer has a window, old blocks are not promoted, so the tiers differ.
    if writes_through and cache.layout.full_bytes_per_token:
        sizes = block_bytes_by_tier(cache)
        blocks = [min(NEVER - 1, capacities[tier] // sizes[tier]) for tier in TierLevel]
        return demand_of_write_through(reuse, blocks, sizes)
    return demand_of_policy(requests, cache.policy(capacities, counts_only=True))


def demand_of_policy(requests: Iterable[Request], policy: Policy) -> list[Demand]:
    amounts = array("d")
    for request in requests:
        service = policy.serve(request)
        read, written = [0] * len(TierLevel), [0] * len(TierLevel)
        amounts.extend(service.reused_tokens)
        for operations in (service.awaited, service.deferred):
            for each in operations:
                if each.action is WRITE:
                    written[each.tier] += each.shard_bytes * each.shards
                elif each.action is READ:
                    read[each.tier] += each.shard_bytes * each.shards * each.times
            amounts.extend(read + written)
    by_tier = np.asarray(amounts).reshape(-1, 5, len(TierLevel)).transpose(2, 1, 0)
    return [
        Demand(reused, reads, writes, awaited_reads, awaited_writes)
        for reused, awaited_reads, awaited_writes, reads, writes in by_tier
    ]


def demand_of_write_through(
    reuse: Reuse, capacity_blocks: Sequence[int], block_bytes: Sequence[int]
) -> list[Demand]:
    """The paged policy's demand, computed from stack distances since each tier is one LRU."""
    holders = np.full(len(reuse.distance), len(TierLevel))
    for tier in reversed(TierLevel):
        holders[reuse.distance <= capacity_blocks[tier]] = tier
    is_hit = reuse.hit_capacity <= max(capacity_blocks)

    def by_request(uses: NDArray[np.bool_], size_bytes: int) -> Amounts:
        counts = np.bincount(reuse.request_of[uses], minlength=len(reuse.arrival_seconds))
        return counts.astype(np.float64) * size_bytes

    demands = []
    for tier, blocks, size_bytes in zip(TierLevel, capacity_blocks, block_bytes, strict=True):
        hits = is_hit & (holders == tier)
        requests = len(reuse.arrival_seconds)
        reused = np.bincount(reuse.request_of[hits], reuse.tokens[hits], minlength=requests)
        reads = by_request(hits, 0 if tier is GPU else size_bytes)
        # A request waits for its loads to reach the GPU; all other writes are behind it.
        loaded = is_hit & (holders != GPU) if tier is GPU else np.zeros_like(hits)
        demands.append(
            Demand(
                reused_tokens=reused.astype(np.float64),
                read_bytes=reads,
                write_bytes=by_request(reuse.distance > blocks, size_bytes if blocks else 0),
                awaited_read_bytes=reads,
                awaited_write_bytes=by_request(loaded, size_bytes if blocks else 0),
            )
        )
    return demands


def peak_per_second(arrival_seconds: Amounts, amounts: Amounts, window_seconds: float) -> float:
    """The most that arrives within any window of that length, over its length."""
    totals = np.concatenate(([0], np.cumsum(amounts)))
    ends = np.searchsorted(arrival_seconds, arrival_seconds + window_seconds)
    return float((totals[ends] - totals[:-1]).max(initial=0)) / window_seconds
