import math
from collections import Counter
from itertools import islice, pairwise

import pytest

from storagebench.mlperf.kv_models import KV_MODELS
from storagebench.workloads.kvcache.mlperf_tool.config_file import load_config, parse_config
from storagebench.workloads.kvcache.policy import Qos, Request, Segment
from storagebench.workloads.kvcache.serving.arrivals import OnDemandArrivals, RecordedArrivals
from storagebench.workloads.kvcache.users.pool import Behaviour, Users
from storagebench.workloads.kvcache.users.rag import Corpus
from storagebench.workloads.kvcache.users.rng import Rng

CONFIG = load_config(None)


def users(count=20, seed=1, max_rate=0, config=CONFIG, **behaviour):
    return Users(Behaviour(config, seed, **behaviour), count, max_rate)


def first(pool, count):
    return list(islice(pool.in_arrival_order(), count))


def drain(pool, now):
    return list(iter(lambda: pool.take(now), None))


def corpus(count=10, model="llama3.1-8b", **rag):
    return Corpus(parse_config({"rag": rag}, "test").rag, count, KV_MODELS[model], 1, seed=1)


def test_the_mix_is_mlperfs():
    requests = first(users(1500), 20_000)
    by_user = {request.key.split("_")[2]: request.qos for request in requests}
    shares = [count / len(by_user) for _, count in sorted(Counter(by_user.values()).items())]
    assert shares == pytest.approx([0.15, 0.35, 0.5], abs=0.04)
    assert sum(r.system_prompt is not None for r in requests) / 20_000 == pytest.approx(0.2, 0.1)
    assert all(119 <= r.context_tokens <= 25_000 and 12 <= r.output_tokens <= 800 for r in requests)


def test_a_conversation_lasts_five_turns_on_average_and_lists_its_earlier_ones():
    requests = first(users(1), 5000)
    assert 5000 / sum(not r.earlier_turns for r in requests) == pytest.approx(5, rel=0.1)
    for before, after in pairwise(requests):
        if after.earlier_turns:
            assert after.earlier_turns[-1] == (before.key, before.context_tokens)


def test_trap_6_a_users_requests_depend_on_the_seed_and_not_on_other_users_or_the_server():
    alone = first(users(1), 10)
    assert [r for r in drain(users(30), 60) if "user_0001" in r.key][:10] == alone
    assert first(users(1, seed=2), 10) != alone


def test_higher_classes_are_taken_first_and_the_config_can_turn_that_round():
    taken = [request.qos for request in drain(users(), 5)]
    assert taken == sorted(taken) and len(set(taken)) == 3
    config = parse_config({"qos_profiles": {"batch": {"priority": 9}}}, "test")
    assert users(config=config).take(5).qos is Qos.BATCH


def test_trap_7_the_backlog_is_counted_without_being_taken():
    pool = users(corpus=corpus())
    offered = sum(pool.offered(30))
    assert pool.first_waiting() < 1
    assert offered == len(drain(pool, 30))
    assert offered == pytest.approx(pool.requests_per_second * 30, rel=0.1)


def test_trap_10_resizing_changes_the_load():
    pool = users(10)
    pool.resize(30, now=10)
    assert len({r.key.split("_")[2] for r in drain(pool, 20)}) == 30
    pool.resize(5, now=20)
    late = drain(pool, 40)
    assert len({r.key.split("_")[2] for r in late}) == 5


def test_a_rate_limit_slows_the_users_down():
    assert sum(users(200, max_rate=5).offered(1000)) == pytest.approx(5000, rel=0.03)


def test_switches_take_out_conversations_and_system_prompts():
    requests = first(users(multi_turn=False, system_prompts=False), 200)
    assert not any(r.earlier_turns or r.system_prompt for r in requests)
    assert len({r.key for r in requests}) == 200


def test_whole_prompts_keep_their_system_prompt_and_fit_the_context():
    requests = first(users(1, whole_prompts=True, max_context_tokens=30_000), 500)
    for before, after in pairwise(requests):
        assert not after.earlier_turns or after.system_prompt == before.system_prompt
        assert sum(turn.tokens for turn in after.earlier_turns) + after.context_tokens <= 30_000


def test_decode_only_users_ask_for_prefilled_entries():
    prefilled = (Segment("a", 2048), Segment("b", 2048))
    assert {r.key for r in first(users(prefilled=prefilled), 50)} == {"a", "b"}


@pytest.mark.parametrize(("distribution", "is_skewed"), [("zipfian", True), ("uniform", False)])
def test_retrieval_takes_distinct_chunks_by_the_chosen_weights(distribution, is_skewed):
    documents, rng = corpus(1, retrieval_distribution=distribution), Rng(1)
    picks = [documents.retrieve(rng) for _ in range(2000)]
    assert {len(set(chunks)) for chunks in picks} == {5}
    counts = Counter(chunk for chunks in picks for chunk in chunks)
    chunks = documents.kept[0].chunks
    assert (counts[chunks[0]] > 1.5 * counts[chunks[-1]]) == is_skewed


def test_documents_past_the_limit_evict_the_oldest_and_large_models_get_short_ones():
    assert [d.key for d in corpus(5, max_documents=2).kept] == ["rag_doc_0003", "rag_doc_0004"]
    assert max(d.tokens for d in corpus(50, "llama3.1-70b-instruct").kept) <= 4096
    assert corpus(1, max_chunk_bytes=131_072 * 100).kept[0].chunks[0].tokens == 100


def test_recorded_requests_wait_for_their_time_and_untimed_ones_do_not():
    requests = [Request(float(second), f"k{second}", 1, 1) for second in range(5)]
    recorded = RecordedArrivals(lambda: iter(requests))
    assert recorded.offered(2.5) == (0, 0, 3)
    assert drain(recorded, 2.5) == requests[:3]
    assert (recorded.first_waiting(), sum(recorded.offered(99))) == (3, 5)
    untimed = OnDemandArrivals(iter(requests))
    assert [r.arrival_seconds for r in drain(untimed, 0.5)] == [0.5] * 5
    assert untimed.first_waiting() == math.inf
