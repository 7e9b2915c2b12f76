from collections import OrderedDict
from functools import cache

import pytest
from hypothesis import given
from hypothesis import strategies as st

from storagebench.errors import Refused
from storagebench.mlperf.kv_models import KV_MODELS
from storagebench.workloads.kvcache.paged import PagedPolicy
from storagebench.workloads.kvcache.policy import Request
from storagebench.workloads.kvcache.sizing import curve as curve_module
from storagebench.workloads.kvcache.sizing.curve import HitCurve, Reuse
from storagebench.workloads.kvcache.sizing.demand import demand_of_policy, demand_of_write_through
from storagebench.workloads.kvcache.traffic.blocks import BlockSplitter
from storagebench.workloads.kvcache.traffic.reader import open_request_trace

LAYOUT = KV_MODELS["tiny-1b"].rank_layout(1)
BLOCKING = BlockSplitter(512)
BLOCK_BYTES = LAYOUT.sequence_bytes(512)
# By capacity in blocks: hit blocks and the token hit ratio of one LRU cache.
MOONCAKE = {
    "conversation": {
        1_000: (12_831, 0.0454),
        5_859: (39_101, 0.1382),
        10_000: (60_921, 0.2153),
        30_000: (93_967, 0.3321),
        50_000: (102_290, 0.3615),
        100_000: (104_924, 0.3708),
        1 << 36: (105_710, 0.3736),
    },
    "synthetic": {
        1_000: (10_050, 0.0840),
        5_859: (37_703, 0.3151),
        10_000: (51_614, 0.4313),
        30_000: (76_077, 0.6356),
        50_000: (77_953, 0.6512),
        100_000: (77_953, 0.6512),
        1 << 36: (77_953, 0.6512),
    },
}


@cache
def mooncake(folder, name):
    return list(open_request_trace(folder / f"traces/mooncake_{name}_trace.jsonl").requests())


@pytest.mark.parametrize("name", MOONCAKE)
def test_the_curve_of_the_mooncake_traces(test_data, name):
    reuse = Reuse.of(mooncake(test_data, name), BLOCKING)
    hits = map(HitCurve(reuse).at, MOONCAKE[name])
    found = [(hit.blocks, round(hit.tokens / reuse.prompt_tokens.sum(), 4)) for hit in hits]
    assert found == list(MOONCAKE[name].values())


@pytest.mark.parametrize("name", MOONCAKE)
def test_the_paged_policy_on_the_mooncake_traces(test_data, name):
    requests = mooncake(test_data, name)
    prompt_tokens = sum(request.context_tokens for request in requests)
    for blocks, expected in MOONCAKE[name].items():
        policy = PagedPolicy([0, 0, blocks * BLOCK_BYTES], LAYOUT, BLOCKING)
        loads = tokens = 0
        for service in map(policy.serve, requests):
            loads += len(service.awaited)
            tokens += sum(service.reused_tokens)
        assert (loads, round(tokens / prompt_tokens, 4)) == expected


def traffic(unique):
    ids = st.lists(st.integers(0, 14), min_size=1, max_size=7, unique=unique)
    prompt = st.builds(
        lambda ids, short: Request(0, "", 512 * len(ids) - short, 1, block_ids=ids),
        ids,
        st.integers(0, 511),
    )
    return st.lists(prompt, max_size=25)


@given(traffic(unique=False))
def test_the_curve_is_an_lru_cache_at_every_capacity(requests):
    curve = HitCurve(Reuse.of(requests, BLOCKING))
    for capacity in range(17):
        held, blocks, tokens = OrderedDict(), 0, 0
        for request in requests:
            present = []
            for block in request.block_ids:
                present.append(held.pop(block, False))
                held[block] = True
                if len(held) > capacity:
                    held.popitem(last=False)
            leading = [*present, False].index(False)
            blocks += leading
            tokens += min(512 * leading, request.context_tokens)
        assert curve.at(capacity) == (blocks, tokens)
    least = curve.capacity_for(1)
    assert curve.at(least).tokens == tokens
    assert not least or curve.at(least - 1).tokens < tokens


@given(traffic(unique=True), st.tuples(*[st.integers(0, 12)] * 3))
def test_write_through_demand_is_what_the_policy_does(requests, blocks):
    policy = PagedPolicy([count * BLOCK_BYTES for count in blocks], LAYOUT, BLOCKING)
    derived = demand_of_write_through(Reuse.of(requests, BLOCKING), blocks, [BLOCK_BYTES] * 3)
    for quick, played in zip(derived, demand_of_policy(requests, policy), strict=True):
        for name, amounts in vars(quick).items():
            assert list(amounts) == list(getattr(played, name)), name


def test_traffic_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(curve_module, "MAX_REFERENCES", 100)
    endless = iter(lambda: Request(0, "short", 1, 1), None)
    with pytest.raises(Refused, match="--duration"):
        Reuse.of(endless, BLOCKING)
