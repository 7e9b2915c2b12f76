from hypothesis import given
from hypothesis import strategies as st

from storagebench.workloads.kvcache.policy import (
    CPU,
    DELETE,
    EVICT,
    GPU,
    READ,
    STORAGE,
    WRITE,
    Request,
    Segment,
    TierLevel,
)
from storagebench.workloads.kvcache.waterfall import WaterfallPolicy, WaterfallRules


def cache(gpu=0, cpu=0, storage=10**9, **rules):
    return WaterfallPolicy((gpu, cpu, storage), WaterfallRules(**{"bytes_per_token": 1} | rules))


def put(policy, key, tokens, output=0, **parts):
    return policy.serve(Request(0, key, tokens, output, **parts))


def moves(service):
    return [(op.action, op.tier, op.key) for op in service.awaited]


def test_the_deepest_demotion_comes_first_and_the_write_that_caused_it_last():
    policy = cache(gpu=100, cpu=100)
    for key in "abcd":
        put(policy, key, 40)
    service = put(policy, "e", 40)
    assert moves(service) == [
        (READ, CPU, "a"),
        (WRITE, STORAGE, "a"),
        (DELETE, CPU, "a"),
        (READ, GPU, "c"),
        (WRITE, CPU, "c"),
        (DELETE, GPU, "c"),
        (WRITE, GPU, "e"),
    ]
    assert {op.phase for op in service.awaited[:-1]} == {EVICT}


def test_a_read_refreshes_an_entry_and_never_promotes_it():
    policy = cache(cpu=100)
    for key in "abc":
        put(policy, key, 40)
    service = put(policy, "d", 1, earlier_turns=(Segment("a", 40), Segment("b", 40)))
    assert moves(service)[:3] == [(READ, STORAGE, "a"), (READ, CPU, "b"), (READ, CPU, "c")]
    assert list(service.reused_tokens) == [0, 40, 40]
    assert service.prompt_tokens == 81


def test_a_demoted_entry_keeps_its_last_use():
    policy = cache(cpu=100, storage=170)
    put(policy, "old", 40)
    put(policy, "large", 96)
    put(policy, "b", 40)
    put(policy, "c", 40)
    assert (DELETE, STORAGE, "old") in moves(put(policy, "d", 40))


def test_demotion_starts_at_the_high_watermark_and_goes_down_to_the_low_one():
    policy = cache(cpu=100, high_watermark=0.9, low_watermark=0.5)
    for number in range(9):
        put(policy, str(number), 10)
    assert policy.occupancy(CPU).used_bytes == 90
    put(policy, "over", 10)
    assert policy.occupancy(CPU).used_bytes == 50


def test_the_three_exceptions_to_the_watermark():
    policy = cache(cpu=100)
    assert moves(put(policy, "too-large", 96)) == [(WRITE, STORAGE, "too-large")]
    put(policy, "speck", 4)
    assert moves(put(policy, "into-empty", 95)) == [(WRITE, CPU, "into-empty")]
    policy = cache(cpu=100)
    put(policy, "small", 15)
    assert moves(put(policy, "passes-by", 70)) == [(WRITE, STORAGE, "passes-by")]


def test_an_entry_larger_than_the_storage_tier_is_counted_and_not_stored():
    policy = cache(storage=100)
    service = put(policy, "a", 101, output=10)
    assert (moves(service), service.counts) == ([], {"too_large": 1, "decode_misses": 1})


def test_decode_reads_once_and_once_more_for_each_batch_of_output():
    policy = cache()
    assert [put(policy, f"k{n}", 9999, n).awaited[-1].times for n in (1, 32, 33)] == [2, 2, 3]
    assert moves(put(policy, "long", 10_000, 50)) == [(WRITE, STORAGE, "long")]
    assert moves(put(cache(decodes=False), "a", 5, 50)) == [(WRITE, STORAGE, "a")]


def test_trap_2_every_shard_counts_against_capacity():
    policy = cache(storage=1000, bytes_per_token=8, tensor_parallel=8, shards=8)
    first = put(policy, "a", 100).awaited[0]
    assert (first.shard_bytes, first.shards) == (100, 8)
    assert moves(put(policy, "b", 100))[0] == (DELETE, STORAGE, "a")


def test_trap_4_decode_reads_are_not_reuse():
    service = put(cache(), "a", 100, output=320)
    assert service.awaited[-1].times == 11
    assert sum(service.reused_tokens) == 0


def test_trap_5_a_prefix_hit_needs_stored_data():
    policy, prompt = cache(), Segment("system", 9)
    first, second = (put(policy, key, 10, system_prompt=prompt) for key in "ab")
    assert (moves(first)[0], first.counts["prefix_hits"]) == ((WRITE, STORAGE, "system"), 0)
    assert (moves(second)[0], second.counts["prefix_hits"]) == ((READ, STORAGE, "system"), 1)


def test_a_discarded_entry_frees_its_room():
    policy = cache(cpu=100)
    put(policy, "a", 40)
    assert [(op.action, op.key) for op in policy.discard("a")] == [(DELETE, "a")]
    assert policy.discard("a") == []
    assert policy.occupancy(CPU) == (0, 0)
    assert [moves(put(policy, key, 40))[0] for key in "bcd"][-1] == (READ, CPU, "b")


@given(
    capacities=st.tuples(st.integers(0, 300), st.integers(0, 300), st.integers(1, 600)),
    watermarks=st.tuples(st.floats(0.05, 1), st.floats(0.05, 1)).map(sorted),
    requests=st.lists(
        st.tuples(st.integers(0, 30), st.integers(1, 200), st.integers(0, 30)), max_size=80
    ),
)
def test_trap_9_the_operations_account_for_exactly_what_each_tier_holds(
    capacities, watermarks, requests
):
    policy = cache(*capacities, low_watermark=watermarks[0], high_watermark=watermarks[1])
    held = {tier: {} for tier in TierLevel}
    for key, tokens, earlier in requests:
        service = put(policy, f"k{key}", tokens, 5, earlier_turns=(Segment(f"k{earlier}", 1),))
        for op in service.awaited:
            if op.action is WRITE:
                assert op.key not in held[op.tier]
                held[op.tier][op.key] = op.shard_bytes
                assert sum(held[op.tier].values()) <= capacities[op.tier]
            else:
                assert held[op.tier][op.key] == op.shard_bytes
                if op.action is DELETE:
                    del held[op.tier][op.key]
        keys = [key for entries in held.values() for key in entries]
        assert len(keys) == len(set(keys))
        for tier, entries in held.items():
            assert policy.occupancy(tier) == (len(entries), sum(entries.values()))
