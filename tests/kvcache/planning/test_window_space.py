"""The space that a plan asks for is what the window after a warm-up really takes."""

import json

import pytest

import storagebench
from storagebench.runs.setup.planning import plan_run
from storagebench.runs.setup.presets import Preset
from storagebench.units import MIB
from storagebench.workloads.kvcache.warm_window import prepare_window
from tests.product import outcomes

BLOCK_BYTES = 64 * MIB  # 512 tokens of llama3.1-8b


@pytest.fixture
def settings(tmp_path):
    """A request a second, for a block of 20 s ago, and one for a new block."""
    rows = (
        {"timestamp": 1000 * n, "input_length": 512, "output_length": 1, "hash_ids": [block]}
        for n in range(20, 200)
        for block in (n - 20, n)
    )
    (tmp_path / "trace.jsonl").write_text("\n".join(map(json.dumps, rows)))
    trace = str(tmp_path / "trace.jsonl")
    return {"request-trace": trace, "gpu-mem-gb": 0, "cpu-mem-gb": 0, "warm-up": 60}


@pytest.mark.parametrize("block_tokens", [512, 256, 1])
def test_the_plan_counts_what_the_window_reads_as_well_as_what_it_writes(settings, block_tokens):
    plan = storagebench.plan("kvcache", **settings, duration=20, block_tokens=block_tokens)
    assert plan.space_needed_bytes == (20 + 20) * BLOCK_BYTES


def test_a_window_that_does_not_fit_fails_the_plan(settings, mount):
    plan = storagebench.plan("kvcache", **settings, duration=10, target=mount("tmpfs", "size=4m"))
    assert outcomes(plan, "space") == {"fail"}


def test_a_window_too_long_to_play_through_is_not_taken_to_fit(settings):
    endless = settings | {"warm-up": "6d", "replay-cycles": 0}
    assert outcomes(storagebench.plan("kvcache", **endless, duration=10), "space") == {"unchecked"}


def test_a_window_that_is_cut_short_still_knows_its_whole_need(settings):
    cache = plan_run(*Preset.of_workload("kvcache").requests(settings)).plan.scenario
    policy = cache.policy(cache.capacities())
    window = prepare_window(policy, cache.requests(0), 60, 10, 4 * BLOCK_BYTES, lambda: None)
    assert (window.seconds, window.space_bytes) == (2, 4 * BLOCK_BYTES)
    assert (window.needed_bytes, window.is_need_exact) == (20 * BLOCK_BYTES, True)
