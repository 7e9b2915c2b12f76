"""Spreads traffic over nodes, and finds what each node's requests ask of its tiers."""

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
        """Work out each tier's demand. If storage never filled, a larger one reuses the result."""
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
        """Each request's prefill time for the tokens that were not hits."""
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


def size_fleet(
    whole: NodeTraffic, prefill: Prefill, seconds: float
) -> tuple[int, list[NodeTraffic]]:
    """How many nodes prefill needs without offload, and each one's traffic up to MAX_NODES."""

    def needed_by(by_node: Sequence[NodeTraffic]) -> int:
        work_seconds = sum(node.seconds_without_offload(prefill) for node in by_node)
        return max(1, math.ceil(work_seconds / seconds / MAX_PREFILL_LOAD))

    nodes = needed_by([whole])
    if nodes > MAX_NODES:
        return nodes, []
    by_node = whole.spread(nodes, prefill)
    # Each node brings GPU memory, so the spread traffic has more hits and may need fewer nodes.
    if 1 < (fewer := needed_by(by_node)) < nodes:
        by_fewer_nodes = whole.spread(fewer, prefill)
        if needed_by(by_fewer_nodes) <= fewer:
            return fewer, by_fewer_nodes
    return nodes, by_node


def route_without_offload(
    whole: NodeTraffic, by_node: list[NodeTraffic], nodes: int, prefill: Prefill, seconds: float
) -> list[NodeTraffic]:
    """Each node's traffic without offload: `by_node`, or routing by load if they overload a node.

    Following a prefix that the GPUs no longer hold only piles work on one node.
    """

    def load(routed: Sequence[NodeTraffic]) -> float:
        return max(node.seconds_without_offload(prefill) for node in routed) / seconds

    if load(by_node) <= 1:
        return by_node
    return min(by_node, whole.spread(nodes, prefill, by_prefix=False), key=load)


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
    by_node: list[list[Request]] = [[] for _ in range(nodes)]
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
        by_node[node].append(request)
    return [routed for routed in by_node if routed]
