"""`kvcache advise`: prefill speed, the virtual clock, the options and the recommendation."""

import csv
import json
import random
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import storagebench
from storagebench.errors import BadSetting, Refused
from storagebench.harness.advice import format_money
from storagebench.mlperf.kv_models import KV_MODELS
from storagebench.runs.commands import answers
from storagebench.settings import flag_name
from storagebench.units import GIB
from storagebench.view import Curve
from storagebench.workloads import find_command
from storagebench.workloads.kvcache.advice.clock import Speeds, simulate
from storagebench.workloads.kvcache.model_config import resolve_model
from storagebench.workloads.kvcache.prefill import PrefillAndWearSettings, node_prefill
from storagebench.workloads.kvcache.sizing.demand import Demand
from storagebench_tui.cli.main import run
from tests.pairs import covers, pair
from tests.product import run_workload

BLOCK_TOKENS = 512
# llama3.1-8b keeps 128 KiB a token.
BLOCK_BYTES = BLOCK_TOKENS * 131_072
NODE = {"model": "llama3.1-8b", "gpu_mem_gb": 0, "cpu_mem_gb": 1, "max_drives": 2}
GOOD_DRIVE = {"drive_dwpd": 100, "drive_cost": 100, "prefill_tokens_per_second": 1000}


def write_trace(path, prompts, gap_seconds=10):
    rows = (
        {"timestamp": n * gap_seconds * 1000, "input_length": BLOCK_TOKENS * len(ids)}
        | {"output_length": 10, "hash_ids": ids}
        for n, ids in enumerate(prompts)
    )
    path.write_text("\n".join(map(json.dumps, rows)))
    return path


@pytest.fixture(scope="module")
def trace(tmp_path_factory):
    """200 requests, each one of 20 prompts of 8 blocks. The RAM holds two of them."""
    draw = random.Random(1)
    starts = [8 * draw.randrange(20) for _ in range(200)]
    prompts = [list(range(start, start + 8)) for start in starts]
    return write_trace(tmp_path_factory.mktemp("advice") / "requests.jsonl", prompts)


def advise(trace, **settings):
    (advice,) = storagebench.ask("kvcache advise", **NODE | {"request_trace": trace} | settings)
    return advice


def rate(model, gpus, tokens, **settings):
    return tokens / node_prefill(PrefillAndWearSettings(**settings), model, gpus).seconds(tokens)


def test_prefill_is_near_the_published_rates():
    llama = KV_MODELS["llama3.1-70b-instruct"]
    # NVIDIA: Llama 3.3 70B in fp8 on two H100s prefills 5,000 tokens in 407 ms.
    assert rate(llama, 2, 5000, compute_dtype="fp8") == pytest.approx(5000 / 0.407, rel=0.15)
    # SGLang: DeepSeek-V3 on eight H100s. The share of peak for experts is set from this.
    assert rate(KV_MODELS["deepseek-v3"], 8, 2000) == pytest.approx(52_300, rel=0.1)
    assert rate(llama, 8, 128_000) == pytest.approx(12_800, rel=0.01)


@pytest.mark.parametrize("name", ["mistral-7b", "gpt-oss-20b", "qwen3-32b"])
def test_prefill_time_is_the_sum_over_each_token_and_what_it_attends_to(name):
    model, positions = KV_MODELS[name], np.arange(10_000) + 0.5
    attended = (model.num_layers - model.window_layers) * positions
    attended += model.window_layers * np.minimum(positions, model.window_tokens)
    flops = 2 * model.active_parameters + 4 * model.num_heads * model.head_dim * attended
    prefill = node_prefill(PrefillAndWearSettings(gpu_tflops=1, gpu_utilization=1), model, 1)
    assert prefill.seconds(10_000) == pytest.approx(flops.sum() / 1e12)


def test_a_config_with_experts_prefills_by_its_active_parameters(tmp_path):
    shape = {"model_type": "mixtral", "hidden_size": 4096, "intermediate_size": 14336}
    shape |= {"num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": 8}
    shape |= {"vocab_size": 32000, "num_local_experts": 8, "num_experts_per_tok": 2}
    (tmp_path / "config.json").write_text(json.dumps(shape))
    prefill = node_prefill(PrefillAndWearSettings(), resolve_model(str(tmp_path)), 1)
    assert prefill.active_parameters == pytest.approx(12.9e9, rel=0.01)


def waits(arrivals, loads, prefills, writes, replicas=1):
    none, loads = np.zeros(len(arrivals)), np.array(loads, float)
    idle, storage = Demand(*[none] * 5), Demand(none, loads, np.array(writes, float), loads, none)
    amounts = np.array(arrivals, float), [idle, idle, storage], np.array(prefills, float)
    return simulate(*amounts, Speeds(1, 1, 1), replicas)


def test_a_request_that_loads_does_not_hold_up_one_that_does_not():
    played = waits([0, 1, 1], loads=[5, 0, 2], prefills=[3, 1, 1], writes=[0, 0, 0])
    assert list(played.load) == [5, 0, 6]
    assert list(played.first_token) == [8, 1, 8]


def test_a_load_shares_the_drive_with_writes_that_appear_while_it_runs():
    played = waits([0, 0], loads=[0, 4], prefills=[1, 0], writes=[2, 0])
    assert list(played.load) == [0, 6]


def test_replicas_each_take_longer_but_work_side_by_side():
    assert list(waits([0, 0], [0, 0], [1, 1], [0, 0], replicas=2).first_token) == [2, 2]


@given(st.lists(st.tuples(*[st.floats(0, 5)] * 4), min_size=1, max_size=12))
def test_writes_slow_loads_to_half_speed_at_most(rows):
    gaps, loads, prefills, writes = map(np.array, zip(*rows, strict=True))
    arrivals = np.cumsum(gaps)
    played = waits(arrivals, loads, prefills, writes)
    alone, halved = (waits(arrivals, n * loads, prefills, 0 * writes) for n in (1, 2))
    assert all(alone.load - 1e-6 <= played.load) and all(played.load <= halved.load + 1e-6)
    assert all(played.first_token >= played.load + prefills - 1e-6)


@pytest.mark.parametrize("policy", ["write-through", "write-back", "selective"])
def test_each_option_has_the_hits_and_writes_of_sizing(trace, policy):
    advice = advise(trace, **GOOD_DRIVE, drive_capacity="3GiB", max_drives=5, write_policy=policy)
    assert [option.drives for option in advice.options] == [0, 0, 1, 2, 3, 4, 5]
    for option in advice.options[2:]:
        (sizing,) = storagebench.ask(
            "kvcache datasize",
            **{name: NODE[name] for name in ("model", "gpu_mem_gb", "cpu_mem_gb")},
            request_trace=trace,
            write_policy=policy,
            storage_capacity_gb=3 * option.drives,
        )
        hits = sum(tier.token_hit_ratio for tier in sizing.tiers.values())
        assert option.token_hit_ratio == pytest.approx(hits)
        # Policies that start writing late are averaged over less time.
        assert 0.999 < option.drive_writes_per_day / sizing.drive_writes_per_day < 1.1


def test_a_drive_that_pays_is_bought_and_its_figures_add_up(trace):
    advice = advise(trace, **GOOD_DRIVE, drive_read_speed="1GiB/s", gpu_hour_cost=2)
    assert advice.answer.startswith("Buy 1 drive, with the write-")
    assert advice.break_even_bytes_per_second == pytest.approx(1000 * 131_072)
    none, drive = advice.options[0], advice.option("1 drive, write-through")
    assert none.ttft_seconds.p50 == pytest.approx(4.096)
    assert drive.token_hit_ratio == pytest.approx(0.9)
    assert drive.ttft_seconds.p50 == pytest.approx(8 * BLOCK_BYTES / GIB)
    assert drive.prefill_gpu_seconds == pytest.approx(20 * 4.096)
    writes_per_day = 160 * BLOCK_BYTES / 1990 * 86_400 / 15.36e12
    assert drive.drive_life_years == pytest.approx(5 * 100 / writes_per_day)
    assert drive.cost_per_month == pytest.approx(20 * 4.096 / 1990 * 730 * 2 + 100 / 60)
    origins = {one.flag: one.origin for one in advice.assumptions}
    assert (origins["--drive-read-speed"], origins["--drive-write-speed"]) == ("given", "assumed")


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"cpu_mem_gb": 100}, "would add no hits"),
        ({"drive_read_speed": "10MB"}, "would not keep up"),
        ({"drive_read_speed": "45MB"}, "would delay the p99 first token"),
        ({"drive_dwpd": 0.001}, "would wear out in"),
        ({"drive_cost": 1e6}, "a month more than they save"),
        ({"max_drives": 0}, "no drives were considered"),
    ],
)
def test_buy_no_drive_is_an_answer_with_its_reason(trace, settings, reason):
    advice = advise(trace, **GOOD_DRIVE | settings)
    assert advice.answer.startswith("Buy no drive") and reason in advice.answer
    assert advice.option(advice.recommended).drives == 0


def test_drives_get_no_credit_for_what_their_policy_finds_in_ram(trace):
    # The GPU holds 120 of the 160 blocks. The RAM is as large, so write-through wastes it.
    tiers = {"gpu_mem_gb": 25, "cpu_mem_gb": 7.5}
    advice = advise(trace, **GOOD_DRIVE, **tiers)
    through, back, drive = map(
        advice.option, ("RAM alone", "RAM alone, write-back", "1 drive, write-through")
    )
    assert through.token_hit_ratio == advice.option("no offload").token_hit_ratio
    assert through.token_hit_ratio < back.token_hit_ratio < drive.token_hit_ratio
    assert "against RAM alone with the write-back policy" in advice.answer
    saving = back.cost_per_month - advice.option(advice.recommended).cost_per_month
    assert f"you save {format_money(saving)} a month" in advice.answer
    dear = advise(trace, **GOOD_DRIVE | {"drive_cost": 5000}, **tiers)
    assert dear.recommended == "RAM alone, write-back"
    only_through = advise(
        trace, **GOOD_DRIVE | {"drive_cost": 5000}, **tiers, write_policy="write-through"
    )
    assert only_through.recommended == "1 drive, write-through"


def test_the_answer_says_when_the_traffic_cannot_support_it(tmp_path):
    trace = tmp_path / "azure.csv"
    rows = (f"2023-11-16 18:15:{second:02}.0,900,1\n" for second in range(0, 60, 5))
    trace.write_text("TIMESTAMP,ContextTokens,GeneratedTokens\n" + "".join(rows))
    assert "does not say which prompts share a prefix" in advise(trace).answer
    (synthetic,) = storagebench.ask("kvcache advise", **NODE, num_users=1, duration=5)
    assert synthetic.answer.endswith("these users are synthetic.")


@covers("several-nodes gpus-overloaded short-traffic drives-below-break-even")
def test_traffic_is_spread_over_the_nodes_that_it_needs(trace):
    light, heavy = advise(trace, **GOOD_DRIVE), advise(trace, **GOOD_DRIVE, trace_speedup=10)
    assert (light.nodes_needed, heavy.nodes_needed) == (1, 6)
    assert "6 nodes" in heavy.answer
    assert heavy.option("1 drive, write-through").token_hit_ratio > 0.85
    pair("several-nodes", heavy, light)
    pair("short-traffic", heavy, light)
    assert "too short to be sure" in heavy.answer and "too short" not in light.answer
    crammed = advise(trace, **GOOD_DRIVE, trace_speedup=10, num_nodes=1)
    pair("gpus-overloaded", crammed, light)
    slow = GOOD_DRIVE | {"drive_read_speed": "45MB"}
    pair("drives-below-break-even", advise(trace, **slow), light)
    pair("drives-below-break-even", advise(trace, **slow), advise(trace, **slow, cpu_mem_gb=100))


@covers("drives-extrapolated ttft-modelled")
def test_a_measured_run_gives_the_speeds_and_its_caveats(trace, tmp_path):
    small = {"num_objects": 8, "object_size": "256k", "location": tmp_path / "data"}
    result = run_workload("objects", tmp_path / "runs", **small)
    advice = advise(trace, measured=result.id, results_dir=tmp_path / "runs")
    inputs = {one.flag: one for one in advice.assumptions}
    for phase in result.phases[:2]:
        speed = inputs[f"--drive-{phase.name}-speed"]
        assert (speed.origin, speed.value) == ("measured", phase.bytes_per_second)
    assert "measured-extent" in {finding.rule for finding in advice.findings}
    assert advice.answer.endswith("but the speeds are extrapolated from a small run.")
    pair("drives-extrapolated", advice, advise(trace))
    # Every advice says what its times leave out; sizing gives no times.
    (sizing,) = storagebench.ask("kvcache datasize", request_trace=trace)
    pair("ttft-modelled", advice, sizing, levels=["unchecked"])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"storage_capacity_gb": 10}, "no effect on advice"),
        ({"rank_files": "shared"}, "no effect on advice"),
        ({"pattern": "mlperf"}, "paged pattern"),
        ({"trace_speedup": 0}, "all arrive at once"),
        ({"prefill_tokens_per_second": 9, "gpu_tflops": 9}, "--gpu-tflops has no effect"),
        ({"prefill_tokens_per_second": 9, "compute_dtype": "fp8"}, "--compute-dtype has no"),
        ({"drive_capacity": "15.36"}, "less than one block"),
        ({"trace_speedup": 1e6}, "over the limit of 512"),
    ],
)
def test_what_cannot_be_advised_on_is_refused(trace, settings, message):
    with pytest.raises(Refused, match=message):
        advise(trace, **settings)


def test_a_model_of_unknown_size_needs_a_prefill_rate(trace, tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text(
        "model_configs: {mine: {num_layers: 2, hidden_dim: 64, num_heads: 2, kv_heads: 2}}"
    )
    with pytest.raises(BadSetting, match="parameters of mine are not known"):
        advise(trace, config=config, model="mine")
    assert advise(trace, config=config, model="mine", **GOOD_DRIVE).nodes == 1


def test_a_sweep_over_profiles_writes_a_row_for_each_option(trace, tmp_path, capsys):
    output = tmp_path / "advice.csv"
    flags = ["--request-trace", trace, "--max-drives", 1, "--output", output]
    sweep = ["--sweep", "hardware=8xh200-tp8,8xb200-tp8"]
    assert run(["kvcache", "advise", *map(str, flags), *sweep]) == 0
    assert capsys.readouterr().out.count("Buy no drive") >= 2
    rows = list(csv.DictReader(output.read_text(encoding="utf-8-sig").splitlines()))
    assert len(rows) == 2 * 5
    h200, b200 = (float(row["prefill_tokens_per_second"]) for row in (rows[0], rows[-1]))
    assert b200 / h200 == pytest.approx(2250 / 989, rel=1e-3)


def test_prefixes_that_no_gpu_holds_do_not_pile_up_on_one_node(tmp_path):
    same_prompt = write_trace(tmp_path / "same.jsonl", [list(range(8))] * 200, gap_seconds=1)
    advice = advise(same_prompt, **GOOD_DRIVE)
    assert advice.nodes == 6
    assert advice.option("no offload").prefill_load < 0.8
    assert "gpus-overloaded" not in {finding.rule for finding in advice.findings}


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"drive_read_speed": "14"}, "add a unit, such as 14GB/s"),
        ({"num_gpus": 6, "tensor_parallel": 4}, "6 GPUs do not divide"),
    ],
)
def test_a_slip_that_would_skew_the_answer_is_refused(trace, settings, cause):
    with pytest.raises(BadSetting, match=cause):
        advise(trace, **settings)


def test_without_stated_traffic_the_load_is_a_modest_example():
    (advice,) = storagebench.ask("kvcache advise", max_drives=1, write_policy="write-through")
    assert advice.traffic.seconds == 1800 and 1750 < advice.traffic.requests <= 1800
    assert advice.nodes < 10
    (load,) = (each for each in advice.assumptions if each.flag == "--request-rate")
    assert load.origin == "assumed" and "example" in load.source


def test_each_input_is_marked_by_its_own_flag(trace):
    (advice,) = storagebench.ask(
        "kvcache advise", request_trace=trace, hardware="8xh200-tp8", gpu_mem_gb=80, trace_speedup=2
    )
    inputs = {one.flag: (one.value, one.origin, one.source) for one in advice.assumptions}
    assert inputs["--gpu-mem-gb"] == (80 * GIB, "given", "")
    assert inputs["--trace-speedup"] == (pytest.approx(200 / 995), "given", "")
    assert inputs["--num-gpus"] == (8, "assumed", "the hardware profile")
    assert inputs["--drive-read-speed"] == (6e9, "assumed", "the hardware profile")


def test_a_tiers_speed_is_typed_like_a_drives(trace):
    (sizing,) = storagebench.ask("kvcache datasize", request_trace=trace, cpu_speed="50GB/s")
    assert sizing.tiers["cpu"].read_speed_bytes_per_second == 50e9
    with pytest.raises(BadSetting, match="is in bits"):
        advise(trace, cpu_speed="400Gb/s")


def test_a_default_speed_is_not_divided_by_the_profiles_drives(trace):
    unset = ["storage-read-speed", "storage-write-speed"]
    advice = advise(trace, hardware="8xh200-tp8", unset=unset)
    (speed,) = (one for one in advice.assumptions if one.flag == "--drive-read-speed")
    assert (speed.value, speed.source) == (6 * GIB, "the default")


@pytest.mark.parametrize(
    ("cpu_mem_gb", "expected"),
    [
        (1, ["Median time to first token, by", "The purchase is 1 drive of 15.36TB for $100"]),
        (100, ["Prompt tokens reused, by the size", "Ruled out: drives would add no hits."]),
    ],
)
def test_the_page_charts_what_explains_the_answer(trace, tmp_path, cpu_mem_gb, expected):
    settings = NODE | GOOD_DRIVE | {"cpu_mem_gb": cpu_mem_gb, "request_trace": trace}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
    assert run(["kvcache", "advise", *flags, "--output", str(tmp_path / "a.html")]) == 0
    page = (tmp_path / "a.html").read_text()
    assert [words for words in expected if words not in page] == []
    # Without offload, 200 prompts of 4.096 s in 1,990 s take 9.9 GPU-hours a day.
    assert ">9.9<" in page
    first_line = re.findall(r'points="([^"]*)"', page)[0]
    heights = [float(point.split(",")[1]) for point in first_line.split()]
    assert max(heights) - min(heights) > 100


@pytest.mark.parametrize(("read_speed", "is_log"), [("10MB", True), ("1GB", False)])
def test_an_overloaded_drive_does_not_flatten_the_chart(trace, read_speed, is_log):
    settings = NODE | GOOD_DRIVE | {"request_trace": trace, "drive_read_speed": read_speed}
    flags = {flag_name(name): str(value) for name, value in settings.items()}
    ((_, answer),) = answers(find_command("kvcache advise"), flags)
    (chart,) = (block for block in answer.blocks if isinstance(block, Curve))
    assert chart.log_y is is_log


def test_a_config_that_does_not_say_how_many_experts_are_active_names_the_key(trace, tmp_path):
    shape = {"num_hidden_layers": 2, "hidden_size": 64, "num_attention_heads": 2, "vocab_size": 99}
    experts = {"model_type": "kimi_k2", "n_routed_experts": 8, "intermediate_size": 128}
    latent = dict.fromkeys(
        ("kv_lora_rank", "qk_nope_head_dim", "qk_rope_head_dim", "v_head_dim"), 8
    )
    (tmp_path / "config.json").write_text(json.dumps(shape | experts | latent))
    with pytest.raises(BadSetting, match="num_experts_per_tok"):
        advise(trace, model=tmp_path / "config.json")
