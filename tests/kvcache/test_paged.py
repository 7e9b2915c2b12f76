from hypothesis import given
from hypothesis import strategies as st

from storagebench.mlperf.kv_models import KV_MODELS
from storagebench.units import MIB
from storagebench.workloads.kvcache.paged import PagedPolicy
from storagebench.workloads.kvcache.policy import (
    CPU,
    DELETE,
    GPU,
    READ,
    STORAGE,
    WRITE,
    Request,
    TierLevel,
)
from storagebench.workloads.kvcache.traffic.blocks import BlockSplitter


def policy_of(blocks, model="llama3.1-70b-instruct", tensor_parallel=8, **options):
    layout = KV_MODELS[model].rank_layout(tensor_parallel)
    block_bytes = layout.sequence_bytes(256) * (
        tensor_parallel if options.get("all_ranks", 1) else 1
    )
    return PagedPolicy(
        [count * block_bytes for count in blocks], layout, BlockSplitter(256), **options
    )


def prompt(*ids, tokens=None):
    return Request(0, "request", tokens or 256 * len(ids), 100, block_ids=ids)


def moves(operations):
    return [(op.action, op.tier, op.key[6:]) for op in operations if op.action is not DELETE]


def test_a_storage_hit_is_loaded_once_and_promoted():
    policy = policy_of([1, 1, 9])
    first = policy.serve(prompt(1))
    assert not first.awaited
    assert moves(first.deferred) == [(WRITE, tier, "1") for tier in TierLevel]
    assert {(op.shard_bytes, op.shards) for op in first.deferred} == {(10 * MIB, 8)}

    policy.serve(prompt(2))
    hit = policy.serve(prompt(1, tokens=200))
    assert moves(hit.awaited) == [(READ, STORAGE, "1"), (WRITE, GPU, "1")]
    assert moves(hit.deferred) == [(WRITE, CPU, "1")]
    assert hit.reused_tokens == [0, 0, 200]
    assert policy.serve(prompt(1))[:4] == ([], [], 256, [256, 0, 0])


def test_only_the_leading_run_is_reused_and_nothing_is_written_twice():
    policy = policy_of([0, 0, 9])
    policy.serve(prompt(1, 2, 3))
    service = policy.serve(prompt(1, 9, 3))
    assert service.reused_tokens == [0, 0, 256]
    assert moves(service.deferred) == [(WRITE, STORAGE, "9")]


def test_write_back_stores_a_block_when_it_is_evicted_and_only_once():
    policy = policy_of([1, 0, 9], write_policy="write-back")
    assert moves(policy.serve(prompt(1)).deferred) == [(WRITE, GPU, "1")]
    demotion = [(READ, GPU, "1"), (WRITE, STORAGE, "1"), (WRITE, GPU, "2")]
    assert moves(policy.serve(prompt(2)).deferred) == demotion
    assert policy.serve(prompt(1)).reused_tokens == [0, 0, 256]
    assert moves(policy.serve(prompt(3)).deferred) == [(WRITE, GPU, "3")]


def test_selective_stores_a_block_once_it_is_reused():
    policy = policy_of([2, 2, 9], write_policy="selective")
    assert moves(policy.serve(prompt(1)).deferred) == [(WRITE, GPU, "1")]
    stored = [(WRITE, CPU, "1"), (WRITE, STORAGE, "1"), (WRITE, GPU, "2")]
    assert moves(policy.serve(prompt(1, 2)).deferred) == stored
    policy.serve(prompt(3, 4))
    assert policy.serve(prompt(1, 2)).reused_tokens == [0, 256, 0]


def test_selective_stores_the_reused_blocks_before_the_window_too():
    policy = policy_of([0, 40, 99], "mistral-7b", 1, write_policy="selective")
    for first in (0, 0, 100):
        policy.serve(prompt(*range(first, first + 40)))
    assert policy.serve(prompt(*range(40))).reused_tokens == [0, 0, 40 * 256]


def test_ranks_may_share_a_file_on_storage():
    writes = policy_of([1, 1, 1], one_file=True).serve(prompt(1)).deferred
    assert [(op.shard_bytes // MIB, op.shards) for op in writes] == [(10, 8), (10, 8), (80, 1)]


def test_every_gpu_holds_the_mla_latent_and_one_rank_offloads_it():
    writes = policy_of([1, 1, 1], "deepseek-v3").serve(prompt(1)).deferred
    assert [(op.shard_bytes, op.shards) for op in writes] == [(256 * 70_272, n) for n in (8, 1, 1)]


def test_one_rank_has_one_shard():
    writes = policy_of([1, 1, 1], "qwen3-235b-a22b", all_ranks=False).serve(prompt(1)).deferred
    assert [(op.shard_bytes, op.shards) for op in writes] == [(256 * 48_128, 1)] * 3


def test_a_model_with_only_windows_loads_only_the_last_window():
    policy = policy_of([0, 0, 99], "mistral-7b", 1)
    policy.serve(prompt(*range(40)))
    service = policy.serve(prompt(*range(41)))
    assert moves(service.awaited) == [(READ, STORAGE, str(block)) for block in range(24, 40)]
    assert service.reused_tokens == [0, 0, 40 * 256]


@given(
    capacities=st.tuples(*[st.integers(0, 6)] * 3),
    prompts=st.lists(st.lists(st.integers(0, 9), min_size=1, max_size=8), max_size=30),
    write_policy=st.sampled_from(["write-through", "write-back", "selective"]),
)
def test_operations_can_be_carried_out_in_their_order(capacities, prompts, write_policy):
    policy = policy_of(capacities, write_policy=write_policy)
    held = [set() for _ in TierLevel]
    for ids in prompts:
        anywhere = set().union(*held)
        service = policy.serve(prompt(*ids))
        reused_blocks = sum(service.reused_tokens) // 256
        assert {f"block_{block}" for block in ids[:reused_blocks]} <= anywhere
        for operations in (service.awaited, service.deferred):
            for index, op in enumerate(operations):
                assert (op.key in held[op.tier]) == (op.action is not WRITE)
                assert not op.follows or (index > 0 and operations[index - 1].key == op.key)
                if op.action is not READ:
                    held[op.tier] ^= {op.key}
                assert len(held[op.tier]) <= capacities[op.tier]
        assert [policy.occupancy(tier).entries for tier in TierLevel] == list(map(len, held))
