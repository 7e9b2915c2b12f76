"""LRU hits at every capacity from one pass over the requests, by stack distance.

A block's stack distance is the number of distinct blocks used since its last use, itself
included. An LRU cache holds it exactly if its capacity is at least that.
"""

from array import array
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import repeat
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from storagebench.errors import Refused
from storagebench.workloads.kvcache.policy import Request
from storagebench.workloads.kvcache.traffic.blocks import BlockSplitter

Integers = NDArray[np.int64]
# About 2 GiB of memory, and seventy times an hour of the Mooncake trace.
MAX_REFERENCES = 20_000_000
NEVER = 1 << 31


class Hits(NamedTuple):
    blocks: int
    tokens: int


@dataclass(frozen=True)
class Reuse:
    """Every use of a block, in order, and the requests that they belong to."""

    arrival_seconds: NDArray[np.float64]
    prompt_tokens: Integers
    request_of: Integers
    tokens: Integers
    distance: Integers
    """`NEVER` for a block's first use."""
    hit_capacity: Integers
    """The least capacity at which the block, and all before it in its prompt, are there."""
    distinct_blocks: int

    @classmethod
    def of(cls, requests: Iterable[Request], splitter: BlockSplitter) -> Self:
        arrivals, prompts, counts, previous = array("d"), array("q"), array("q"), array("q")
        last_use: dict[int, int] = {}
        for request in requests:
            ids, prompt_tokens = splitter.split(request)
            uses = range(len(previous), len(previous) + len(ids))
            if uses.stop + len(counts) > MAX_REFERENCES:
                raise Refused(
                    f"The traffic uses more than the limit of {MAX_REFERENCES:,} blocks.",
                    "Take a part of it with --duration, or raise --block-tokens.",
                )
            if len(set(ids)) == len(ids):
                previous.extend(map(last_use.get, ids, repeat(-1)))
                last_use.update(zip(ids, uses, strict=True))
            else:
                for block_id, use in zip(ids, uses, strict=True):
                    previous.append(last_use.get(block_id, -1))
                    last_use[block_id] = use
            arrivals.append(request.arrival_seconds)
            prompts.append(prompt_tokens)
            counts.append(len(ids))
        distinct_blocks = len(last_use)
        last_use.clear()

        blocks, prompt_lengths = np.asarray(counts), np.asarray(prompts)
        request_of = np.repeat(np.arange(len(blocks)), blocks)
        position = np.arange(len(previous)) - (np.cumsum(blocks) - blocks)[request_of]
        tokens_left = prompt_lengths[request_of] - position * splitter.block_tokens
        distance = _stack_distances(np.asarray(previous))
        # Lifting each request above the one before makes one running maximum serve them all.
        lift = request_of * (2 * NEVER)
        return cls(
            arrival_seconds=np.asarray(arrivals),
            prompt_tokens=prompt_lengths,
            request_of=request_of,
            tokens=np.clip(tokens_left, 0, splitter.block_tokens),
            distance=distance,
            hit_capacity=np.maximum.accumulate(distance + lift) - lift,
            distinct_blocks=distinct_blocks,
        )


class HitCurve:
    """Hits in one LRU cache that starts empty, by its capacity in blocks."""

    def __init__(self, reuse: Reuse, first_requests: int = NEVER) -> None:
        can_hit = (reuse.hit_capacity < NEVER) & (reuse.request_of < first_requests)
        steps, step_of = np.unique(reuse.hit_capacity[can_hit], return_inverse=True)
        tokens = np.bincount(step_of, weights=reuse.tokens[can_hit]).astype(np.int64)
        self._capacities = np.concatenate(([0], steps))
        self._blocks = np.concatenate(([0], np.cumsum(np.bincount(step_of))))
        self._tokens = np.concatenate(([0], np.cumsum(tokens)))

    def at(self, capacity_blocks: int) -> Hits:
        step = np.searchsorted(self._capacities, min(capacity_blocks, NEVER), side="right") - 1
        return Hits(int(self._blocks[step]), int(self._tokens[step]))

    def capacity_for(self, share_of_best: float) -> int:
        """The fewest blocks that reuse this share of the tokens that an unbounded cache does."""
        step = np.searchsorted(self._tokens, share_of_best * self._tokens[-1])
        return int(self._capacities[step])


def _stack_distances(previous: Integers) -> Integers:
    """LRU stack distances: the distinct blocks used since each block's previous use."""
    distance = np.full(len(previous), NEVER, dtype=np.int64)
    (uses,) = np.nonzero(previous >= 0)
    if not len(uses):
        return distance
    earlier = previous[uses]
    # A prefix comes back as a run of blocks that all have one distance, so runs are counted.
    continues = (np.diff(uses) == 1) & (np.diff(earlier) == 1)
    (starts,) = np.nonzero(np.concatenate(([True], ~continues)))
    lengths = np.diff(starts, append=len(uses))
    repeats = _weight_of_greater_before(earlier[starts], lengths)
    distance[uses] = uses - earlier - np.repeat(repeats, lengths)
    return distance


def _weight_of_greater_before(values: Integers, weights: Integers) -> Integers:
    """For each of the distinct values, the weight of the earlier ones that are greater.

    A radix sort from the top bit: among values that agree so far, those with a 1 in this bit
    are greater than those with a 0.
    """
    rank_of = np.empty(len(values), dtype=np.int64)
    rank_of[np.argsort(values)] = np.arange(len(values))
    ranks = rank_of
    totals = np.zeros(len(values), dtype=np.int64)
    for bit in reversed(range(len(values).bit_length())):
        is_one = (ranks >> bit) & 1
        ones_weight = is_one * weights
        before = np.cumsum(ones_weight) - ones_weight
        group_start = ranks >> (bit + 1) << (bit + 1)
        totals += (1 - is_one) * (before - before[group_start])
        order = np.argsort(ranks >> bit, kind="stable")
        ranks, weights, totals = ranks[order], weights[order], totals[order]
    return totals[rank_of]
