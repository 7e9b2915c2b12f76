"""The paged cache policy: token blocks keyed by prefix, shared, and loaded once on a hit."""

from collections import OrderedDict
from collections.abc import Sequence
from typing import Literal

from storagebench.mlperf.kv_models import RankLayout
from storagebench.workloads.kvcache.policy import (
    DELETE,
    EVICT,
    GPU,
    PREFILL,
    READ,
    STORAGE,
    WRITE,
    Action,
    InferencePhase,
    IoPlan,
    Occupancy,
    Operation,
    Request,
    TierLevel,
)
from storagebench.workloads.kvcache.traffic.blocks import BlockSplitter

WritePolicy = Literal["write-through", "write-back", "selective"]


class _Pool:
    """One tier's blocks by id, least recently used first."""

    __slots__ = ("below", "blocks", "capacity_blocks", "shard_bytes", "shards", "tier")

    def __init__(self, tier: TierLevel, capacity_bytes: int, shard_bytes: int, shards: int) -> None:
        self.tier = tier
        self.shard_bytes = shard_bytes
        self.shards = shards
        self.capacity_blocks = capacity_bytes // (shard_bytes * shards)
        self.blocks: OrderedDict[int, None] = OrderedDict()
        self.below: _Pool | None = None

    def operation(
        self, action: Action, key: int, phase: InferencePhase, follows: bool = False
    ) -> Operation:
        name = f"block_{key}"
        return Operation(action, self.tier, name, self.shard_bytes, self.shards, phase, follows)

    def eviction(self, key: int, demoted_to: "_Pool | None") -> Sequence[Operation]:
        if demoted_to is None:
            return (self.operation(DELETE, key, EVICT),)
        return (
            self.operation(READ, key, EVICT),
            demoted_to.operation(WRITE, key, EVICT, follows=True),
            self.operation(DELETE, key, EVICT, follows=True),
        )


class _KeylessPool(_Pool):
    """Gives one operation for each action, whatever the block: enough to count bytes, and fast."""

    __slots__ = ("_by_action",)

    def __init__(self, tier: TierLevel, capacity_bytes: int, shard_bytes: int, shards: int) -> None:
        super().__init__(tier, capacity_bytes, shard_bytes, shards)
        self._by_action = {action: _Pool.operation(self, action, 0, PREFILL) for action in Action}

    def operation(
        self, action: Action, key: int, phase: InferencePhase, follows: bool = False
    ) -> Operation:
        return self._by_action[action]

    def eviction(self, key: int, demoted_to: _Pool | None) -> Sequence[Operation]:
        """Deletes move no bytes, so they are left out."""
        if demoted_to is None:
            return ()
        return self._by_action[READ], demoted_to.operation(WRITE, key, EVICT)


class PagedPolicy:
    """LRU tiers that fill to the last block. Only a prompt's unbroken leading run is reused.

    Write-through puts every block of a prompt in every tier, so each tier is an LRU cache of all
    the traffic. Write-back puts it in the fastest tier and moves it down when that evicts it.
    Selective puts it in the fastest tier, and in the others only once it is reused.
    A hit on the GPU moves nothing, and decoding reads no tier.
    """

    def __init__(
        self,
        capacities: Sequence[int],
        layout: RankLayout,
        splitter: BlockSplitter,
        *,
        all_ranks: bool = True,
        write_policy: WritePolicy = "write-through",
        one_file: bool = False,
        counts_only: bool = False,
    ) -> None:
        make = _KeylessPool if counts_only else _Pool
        shard_bytes = layout.sequence_bytes(splitter.block_tokens)

        def pool_of(tier: TierLevel) -> _Pool:
            shards = _shards_in(tier, layout) if all_ranks else 1
            if one_file and tier is STORAGE:
                return make(tier, capacities[tier], shard_bytes * shards, 1)
            return make(tier, capacities[tier], shard_bytes, shards)

        self._pools_by_tier = [pool_of(tier) for tier in TierLevel]
        self._pools = [pool for pool in self._pools_by_tier if pool.capacity_blocks]
        self._is_selective = write_policy == "selective"
        self._pools_for_new_blocks = self._pools[:1] if self._is_selective else self._pools
        write_back = write_policy == "write-back"
        if write_back:
            for upper, lower in zip(self._pools, self._pools[1:], strict=False):
                upper.below = lower
        self._place = self._write_back if write_back else self._write_through
        self._splitter = splitter
        has_only_windows = not layout.full_bytes_per_token
        window_blocks = -(-layout.window_tokens // splitter.block_tokens)
        self._window_blocks = window_blocks if has_only_windows else None

    def occupancy(self, tier: TierLevel) -> Occupancy:
        pool = self._pools_by_tier[tier]
        return Occupancy(len(pool.blocks), len(pool.blocks) * pool.shard_bytes * pool.shards)

    def serve(self, request: Request) -> IoPlan:
        keys, prompt_tokens = self._splitter.split(request)
        awaited: list[Operation] = []
        deferred: list[Operation] = []
        hits = passed = self._pass_outside_window(keys)
        if self._pools:
            hits = passed + self._place(keys[len(passed) :], awaited, deferred)
        if self._is_selective:
            # A later hit needs the whole prefix, including the blocks that were not loaded.
            for key, holder in zip(keys, passed, strict=False):
                for pool in self._pools:
                    if pool.tier > holder:
                        self._keep(pool, key, deferred)

        block_tokens = self._splitter.block_tokens
        reused_tokens = [hits.count(tier) * block_tokens for tier in TierLevel]
        if hits:
            reused_tokens[hits[-1]] -= max(0, len(hits) * block_tokens - prompt_tokens)
        return IoPlan(awaited, deferred, prompt_tokens, reused_tokens)

    def _holder(self, key: int) -> _Pool | None:
        for pool in self._pools:
            if key in pool.blocks:
                return pool
        return None

    def _pass_outside_window(self, keys: Sequence[int]) -> list[TierLevel]:
        """Skip loading hits before the last attention window, if every layer has a window."""
        if self._window_blocks is None:
            return []
        held: list[TierLevel] = []
        for key in keys:
            if (holder := self._holder(key)) is None:
                break
            held.append(holder.tier)
        passed = held[: -self._window_blocks]
        for pool in self._pools:
            for key in keys[: len(passed)]:
                if key in pool.blocks:
                    pool.blocks.move_to_end(key)
        return passed

    def _write_through(
        self, keys: Sequence[int], awaited: list[Operation], deferred: list[Operation]
    ) -> list[TierLevel]:
        hits: list[TierLevel] = []
        loaded: set[int] = set()
        for key in keys:
            if (source := self._holder(key)) is None:
                break
            hits.append(source.tier)
            # A prompt that repeats an id would read a copy that is still to be written behind.
            must_load = source.tier is not GPU and key not in loaded
            loaded.add(key)
            lower_pools = self._pools
            if source.tier is not GPU and self._pools[0].tier is GPU:
                gpu, *lower_pools = self._pools
                self._make_room(gpu, awaited)
                gpu.blocks[key] = None
                if must_load:
                    awaited.append(source.operation(READ, key, PREFILL))
                awaited.append(gpu.operation(WRITE, key, PREFILL, follows=must_load))
            elif must_load:
                awaited.append(source.operation(READ, key, PREFILL))
            for pool in lower_pools:
                self._keep(pool, key, deferred)
        for key in keys[len(hits) :]:
            for pool in self._pools_for_new_blocks:
                self._keep(pool, key, deferred)
        return hits

    def _write_back(
        self, keys: Sequence[int], awaited: list[Operation], deferred: list[Operation]
    ) -> list[TierLevel]:
        top = self._pools[0]
        hits: list[TierLevel] = []
        for key in keys:
            if (source := self._holder(key)) is None:
                break
            hits.append(source.tier)
            source.blocks.move_to_end(key)
            if source is top:
                if top.tier is not GPU:
                    awaited.append(top.operation(READ, key, PREFILL))
                continue
            before_room = len(awaited)
            self._make_room(top, awaited)
            top.blocks[key] = None
            # In a tier of very few blocks, making room can push out the block to be loaded.
            survived = key in source.blocks
            read = source.operation(READ, key, PREFILL)
            awaited.insert(len(awaited) if survived else before_room, read)
            awaited.append(top.operation(WRITE, key, PREFILL, follows=survived))
        for key in keys[len(hits) :]:
            self._keep(top, key, deferred)
        return hits

    def _keep(self, pool: _Pool, key: int, operations: list[Operation]) -> None:
        if key in pool.blocks:
            pool.blocks.move_to_end(key)
        else:
            self._make_room(pool, operations)
            pool.blocks[key] = None
            operations.append(pool.operation(WRITE, key, PREFILL))

    def _make_room(self, pool: _Pool, operations: list[Operation]) -> None:
        if len(pool.blocks) < pool.capacity_blocks:
            return
        victim, _ = pool.blocks.popitem(False)
        below = pool.below
        if below is not None and victim not in below.blocks:
            self._make_room(below, operations)
            below.blocks[victim] = None
            operations += pool.eviction(victim, below)
            return
        if below is not None:
            below.blocks.move_to_end(victim)
        operations += pool.eviction(victim, None)


def _shards_in(tier: TierLevel, layout: RankLayout) -> int:
    """How many shards a tier holds: one on each GPU, but one offloaded copy with MLA."""
    return layout.tensor_parallel if tier is GPU else layout.offloaded_shards
