"""MLPerf's cache policy: an entry is in one tier, and is demoted when least recently used."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass

from storagebench.workloads.kvcache.policy import (
    CPU,
    DECODE,
    DELETE,
    EVICT,
    GPU,
    PREFILL,
    READ,
    STORAGE,
    WRITE,
    IoPlan,
    Occupancy,
    Operation,
    Request,
    Segment,
    TierLevel,
    new_operation,
)

DECODE_CONTEXT_LIMIT_TOKENS = 10_000
_ADMITS_ANYTHING_BELOW = 0.05
_NOT_EMPTIED_BELOW = 0.2
_DISCARDED = -1


@dataclass(frozen=True)
class WaterfallRules:
    bytes_per_token: int
    tensor_parallel: int = 1
    shards: int = 1  # that are moved and counted: every rank's, or one
    high_watermark: float = 0.8
    low_watermark: float = 0.8
    largest_entry_share: float = 0.95
    decode_batch_tokens: int = 32
    decodes: bool = True


class _Entry:
    __slots__ = ("key", "last_use", "shard_bytes", "tier")

    def __init__(self, key: str, shard_bytes: int, tier: TierLevel, last_use: int) -> None:
        self.key = key
        self.shard_bytes = shard_bytes
        self.tier = tier
        self.last_use = last_use


class WaterfallPolicy:
    """MLPerf's tiering policy. It counts hits and misses for prefix, turn, rag and decode."""

    def __init__(self, capacity_bytes: Sequence[int], rules: WaterfallRules) -> None:
        self._counts: dict[str, int] = {}
        self._capacity_bytes = capacity_bytes
        self._rules = rules
        self._shards = rules.shards
        self._entries: dict[str, _Entry] = {}
        self._used_bytes = [0, 0, 0]
        self._entry_counts = [0, 0, 0]
        # A demoted entry keeps its last use, so a tier's order is not the order of entry. A read
        # leaves the heap alone: an item that turns out to be stale is put back when it surfaces.
        self._by_last_use: list[list[tuple[int, _Entry]]] = [[], [], []]
        self._uses = 0
        upper = [tier for tier in (GPU, CPU) if capacity_bytes[tier]]
        self._upper_tiers_from = [[tier for tier in upper if tier >= top] for top in TierLevel]

    def occupancy(self, tier: TierLevel) -> Occupancy:
        return Occupancy(self._entry_counts[tier], self._used_bytes[tier])

    def serve(self, request: Request) -> IoPlan:
        operations: list[Operation] = []
        reused = [0, 0, 0]
        self._counts = {}
        prompt_tokens = tokens = request.context_tokens
        if prompt := request.system_prompt:
            prompt_tokens += prompt.tokens
            if self._reuse((prompt,), "prefix", reused, operations)[1]:
                self._write(prompt.key, prompt.tokens, operations)
            else:
                self._counts["prefix_bytes_saved"] = operations[-1].shard_bytes * self._shards
        if request.earlier_turns:
            prompt_tokens += self._reuse(request.earlier_turns, "turn", reused, operations)[0]
        stored = self._entries.get(request.key)
        if stored is None:
            self._write(request.key, tokens, operations)
        else:
            reused[stored.tier] += tokens
        if request.rag_chunks:
            prompt_tokens += self._reuse(request.rag_chunks, "rag", reused, operations)[0]
        if self._rules.decodes and request.output_tokens:
            self._decode(request, stored is not None, operations)
        return IoPlan(operations, (), prompt_tokens, reused, self._counts)

    def discard(self, key: str) -> list[Operation]:
        """Drop an entry from whichever tier has it."""
        entry = self._entries.pop(key, None)
        if entry is None:
            return []
        entry.last_use = _DISCARDED
        return [self._leave(entry)]

    def _reuse(
        self, segments: Sequence[Segment], kind: str, reused: list[int], operations: list[Operation]
    ) -> tuple[int, int]:
        """Read the segments that are cached; gives their tokens in all, and how many are not."""
        all_tokens = misses = 0
        for key, tokens in segments:
            all_tokens += tokens
            entry = self._entries.get(key)
            if entry is None:
                misses += 1
            else:
                reused[entry.tier] += tokens
                self._read(entry, 1, operations)
        self._counts[kind + "_hits"] = len(segments) - misses
        self._counts[kind + "_misses"] = misses
        return all_tokens, misses

    def _decode(self, request: Request, was_stored: bool, operations: list[Operation]) -> None:
        entry = self._entries.get(request.key)
        if request.context_tokens >= DECODE_CONTEXT_LIMIT_TOKENS:
            # MLPerf skips the decode of a long context, but reuse that is counted must be read.
            if entry and was_stored:
                self._read(entry, 1, operations)
        elif entry is None:
            self._counts["decode_misses"] = 1
        else:
            times = 1 - (-request.output_tokens // self._rules.decode_batch_tokens)
            self._counts["decode_hits"] = times
            self._read(entry, times, operations)

    def _read(self, entry: _Entry, times: int, operations: list[Operation]) -> None:
        self._uses = entry.last_use = self._uses + 1
        fields = (READ, entry.tier, entry.key, entry.shard_bytes, self._shards, DECODE, True, times)
        operations.append(new_operation(fields))

    def _write(self, key: str, tokens: int, operations: list[Operation]) -> None:
        shard_bytes = tokens * self._rules.bytes_per_token // self._rules.tensor_parallel
        if not shard_bytes:
            return
        tier = self._make_room(GPU, shard_bytes * self._shards, operations)
        if tier is None:
            self._counts["too_large"] = self._counts.get("too_large", 0) + 1
            return
        self._uses += 1
        self._entries[key] = entry = _Entry(key, shard_bytes, tier, self._uses)
        self._enter(entry)
        operations.append(
            new_operation((WRITE, tier, key, shard_bytes, self._shards, PREFILL, True, 1))
        )

    def _make_room(self, top: int, size: int, operations: list[Operation]) -> TierLevel | None:
        """The fastest tier from `top` down that takes `size` bytes, once it has room for them."""
        for tier in self._upper_tiers_from[top]:
            if self._clear_upper_tier(tier, size, operations):
                return tier
        capacity = self._capacity_bytes[STORAGE]
        if size > capacity:
            return None
        while self._used_bytes[STORAGE] + size > capacity:
            victim = self._pop_least_recent(STORAGE)
            del self._entries[victim.key]
            operations.append(self._leave(victim))
        return STORAGE

    def _clear_upper_tier(self, tier: TierLevel, size: int, operations: list[Operation]) -> bool:
        rules, capacity, used = self._rules, self._capacity_bytes[tier], self._used_bytes
        if size > capacity * rules.largest_entry_share:
            return False
        high = capacity * rules.high_watermark
        if used[tier] + size <= high:
            return True
        while used[tier] + size > capacity * rules.low_watermark:
            if used[tier] < capacity * _ADMITS_ANYTHING_BELOW and used[tier] + size <= capacity:
                return True
            if used[tier] < capacity * _NOT_EMPTIED_BELOW and used[tier] + size > high:
                return False
            self._demote(self._pop_least_recent(tier), operations)
        return True

    def _demote(self, entry: _Entry, operations: list[Operation]) -> None:
        key, shard_bytes, shards = entry.key, entry.shard_bytes, self._shards
        below = self._make_room(entry.tier + 1, shard_bytes * shards, operations)
        if below is None:
            del self._entries[key]
            self._counts["too_large"] = self._counts.get("too_large", 0) + 1
            operations.append(self._leave(entry))
            return
        operations += (
            new_operation((READ, entry.tier, key, shard_bytes, shards, EVICT, True, 1)),
            new_operation((WRITE, below, key, shard_bytes, shards, EVICT, True, 1)),
            self._leave(entry),
        )
        entry.tier = below
        self._enter(entry)

    def _enter(self, entry: _Entry) -> None:
        self._used_bytes[entry.tier] += entry.shard_bytes * self._shards
        self._entry_counts[entry.tier] += 1
        heapq.heappush(self._by_last_use[entry.tier], (entry.last_use, entry))

    def _leave(self, entry: _Entry) -> Operation:
        self._used_bytes[entry.tier] -= entry.shard_bytes * self._shards
        self._entry_counts[entry.tier] -= 1
        return new_operation(
            (DELETE, entry.tier, entry.key, entry.shard_bytes, self._shards, EVICT, True, 1)
        )

    def _pop_least_recent(self, tier: TierLevel) -> _Entry:
        heap = self._by_last_use[tier]
        while (entry := heap[0][1]).last_use != heap[0][0]:
            if entry.last_use == _DISCARDED:
                heapq.heappop(heap)
            else:
                heapq.heapreplace(heap, (entry.last_use, entry))
        heapq.heappop(heap)
        return entry
