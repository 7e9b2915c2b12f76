"""Spreads traffic over nodes, and finds what each node's share asks of its tiers."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from storagebench.workloads.kvcache.advice.spec import MAX_NODES
from storagebench.workloads.kvcache.policy import STORAGE, Request
from storagebench.workloads.kvcache.prefill import Prefill
from storagebench.workloads.kvcache.scenario import Scenario
from storagebench.workloads.kvcache.sizing.curve import Reuse
from storagebench.workloads.kvcache.sizing.demand import Amounts, Demand, tier_demands
from storagebench.workloads.kvcache.traffic.blocks import BlockSplitter

# Nodes are added until prefill takes no more of their time than this: beyond it, queues soar.
MAX_PREFILL_LOAD = 0.8
# A request follows its prefix if that is this much of its prompt,
_FOLLOWED_SHARE = 0.2
# unless its node has this much more prefill waiting than the least busy one.
_MAX_EXTRA_QUEUE_SECONDS = 10


class NodeTraffic:
    """The requests that one node serves."""

    def __init__(self, cache: Scenario, requests: Sequence[Request]) -> None:
        self._cache = cache
        self._requests = requests
        self._reuse = Reuse.of(requests, cache.splitter)
        self.arrival_seconds = self._reuse.arrival_seconds
        self.prompt_tokens = self._reuse.prompt_tokens
        # By CPU bytes and write policy: a storage capacity that never filled, and its demands.
        self._unfilled: dict[tuple[int, str], tuple[int, list[Demand]]] = {}

    def demands(self, cpu_bytes: int, storage_bytes: int, write_policy: str) -> list[Demand]:
        """Each tier's demand. One whose storage never filled is reused for larger storage."""
        known = self._unfilled.get((cpu_bytes, write_policy))
        if known and storage_bytes >= known[0]:
            return known[1]
        setup = self._cache.setup.model_copy(update={"write_policy": write_policy})
        cache = replace(self._cache, setup=setup)
        capacities = (cache.capacities()[0], cpu_bytes, storage_bytes)
        demands = tier_demands(cache, capacities, self._reuse, self._requests)
        if storage_bytes and demands[STORAGE].write_bytes.sum() <= storage_bytes:
            self._unfilled[cpu_bytes, write_policy] = storage_bytes, demands
        return demands

    def prefill_seconds(self, demands: Sequence[Demand], prefill: Prefill) -> Amounts:
        """By request, what is left to prefill after its hits."""
        reused = np.sum([demand.reused_tokens for demand in demands], axis=0)
        left: Amounts = prefill.seconds(self.prompt_tokens * 1.0) - prefill.seconds(reused)
        return left

    def seconds_without_offload(self, prefill: Prefill) -> float:
        return float(self.prefill_seconds(self.demands(0, 0, "write-through"), prefill).sum())

    def spread(self, nodes: int, prefill: Prefill, by_prefix: bool = True) -> list["NodeTraffic"]:
        if nodes == 1:
            return [self]
        routed = _route(self._requests, nodes, self._cache.splitter, prefill, by_prefix)
        return [NodeTraffic(self._cache, requests) for requests in routed]


def nodes_for(
    whole: NodeTraffic, prefill: Prefill, seconds: float
) -> tuple[int, list[NodeTraffic]]:
    """How many nodes prefill needs without offload, and each one's traffic up to MAX_NODES."""

    def needed_by(shares: Sequence[NodeTraffic]) -> int:
        work_seconds = sum(share.seconds_without_offload(prefill) for share in shares)
        return max(1, math.ceil(work_seconds / seconds / MAX_PREFILL_LOAD))

    nodes = needed_by([whole])
    if nodes > MAX_NODES:
        return nodes, []
    shares = whole.spread(nodes, prefill)
    # Each node brings GPU memory, so the spread traffic has more hits and may need fewer nodes.
    if 1 < (fewer := needed_by(shares)) < nodes:
        fewer_shares = whole.spread(fewer, prefill)
        if needed_by(fewer_shares) <= fewer:
            return fewer, fewer_shares
    return nodes, shares


def shares_without_offload(
    whole: NodeTraffic, shares: list[NodeTraffic], nodes: int, prefill: Prefill, seconds: float
) -> list[NodeTraffic]:
    """Each node's traffic without offload: `shares`, or routing by load if they overload a node.

    Following a prefix that the GPUs no longer hold only piles work on one node.
    """

    def load(routed: Sequence[NodeTraffic]) -> float:
        return max(share.seconds_without_offload(prefill) for share in routed) / seconds

    if load(shares) <= 1:
        return shares
    return min(shares, whole.spread(nodes, prefill, by_prefix=False), key=load)


def _route(
    requests: Sequence[Request],
    nodes: int,
    splitter: BlockSplitter,
    prefill: Prefill,
    by_prefix: bool,
) -> list[list[Request]]:
    """Route as a cache-aware router does: to the node that last had the prefix, or the least busy.

    The router assumes that a node still holds what it was sent, so every kind of offload gets the
    same routing. Nodes that get no request are left out.
    """
    shares: list[list[Request]] = [[] for _ in range(nodes)]
    free_at = np.zeros(nodes)
    node_of: dict[int, int] = {}
    for request in requests:
        ids, tokens = splitter.split(request)
        known = next((n for n, block in enumerate(ids) if block not in node_of), len(ids))
        known_tokens = min(tokens, known * splitter.block_tokens)
        now, node = request.arrival_seconds, int(free_at.argmin())
        seconds = prefill.seconds(tokens)
        if known and known_tokens >= _FOLLOWED_SHARE * tokens:
            home = node_of[ids[known - 1]]
            if free_at[home] <= max(now, free_at[node]) + _MAX_EXTRA_QUEUE_SECONDS:
                node, seconds = home, seconds - prefill.seconds(known_tokens)
        free_at[node] = max(now, free_at[node]) + seconds
        if by_prefix:
            node_of.update(dict.fromkeys(ids, node))
        shares[node].append(request)
    return [share for share in shares if share]
