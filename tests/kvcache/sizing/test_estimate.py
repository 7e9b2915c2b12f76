import json
from functools import partial

import pytest

import storagebench
from storagebench.errors import BadSetting
from storagebench.units import GIB, MIB
from storagebench.workloads.kvcache.sizing.estimate import size_cache
from storagebench.workloads.kvcache.sizing.spec import SizingSpec
from storagebench_tui.cli.main import run
from tests.pairs import covers, pair
from tests.product import command

H200 = {"num-gpus": 8, "tensor-parallel": 8, "gpu-mem-gb": 141, "num-users": 2, "duration": 5}
BLOCK_BYTES = 64 * MIB  # 512 tokens of llama3.1-8b


def size(values):
    return size_cache(SizingSpec.parse(values))


def rules(sizing):
    return {finding.rule for finding in sizing.findings}


@pytest.fixture
def small(tmp_path):
    """Five blocks are written in 100 s. Blocks 1 and 2 come back, after two others."""
    prompts = {0: [1, 2], 50_000: [3, 4], 55_000: [1, 2, 5], 100_000: [1]}
    path = tmp_path / "trace.jsonl"
    rows = (
        {"timestamp": time, "input_length": 512 * len(ids), "output_length": 1, "hash_ids": ids}
        for time, ids in prompts.items()
    )
    path.write_text("\n".join(map(json.dumps, rows)))
    cpu_gb = 3 * BLOCK_BYTES / GIB
    return {"request-trace": str(path), "gpu-mem-gb": 0, "cpu-mem-gb": cpu_gb}


def test_rates_and_drive_writes(small):
    sizing = size(small | {"storage-capacity-gb": 10, "capacity-blocks": "2, 3,4"})
    storage = sizing.tiers["storage"]
    hits = {point.capacity_blocks: point.hit_blocks for point in sizing.curve}
    assert hits == {2: 0, 3: 1, 4: 3}
    assert sizing.curve[2].capacity_bytes == 4 * BLOCK_BYTES
    assert [tier.token_hit_ratio for tier in sizing.tiers.values()] == [0, 1 / 8, 2 / 8]
    assert storage.read.mean_bytes_per_second == 2 * BLOCK_BYTES / 100
    assert storage.write.mean_bytes_per_second == 5 * BLOCK_BYTES / 100
    assert storage.write.peak_bytes_per_second == 3 * BLOCK_BYTES / 10
    assert sizing.drive_writes_per_day == pytest.approx(5 * BLOCK_BYTES * 864 / (10 * GIB))
    assert "storage-too-slow" not in rules(sizing)


def test_speed_up_duration_and_a_slow_drive(small):
    sizing = size(small | {"trace-speedup": 10, "duration": 5.2, "storage-write-speed": "1MiB"})
    assert (sizing.traffic.requests, sizing.traffic.seconds) == (2, 5.2)
    assert sizing.tiers["storage"].mean_load == pytest.approx(4 * 64 / 5.2)
    assert sizing.drive_writes_per_day is None
    assert "storage-too-slow" in rules(sizing)
    assert size(small | {"duration": 500}).traffic.seconds == 100


def test_write_back_writes_only_what_is_evicted(small):
    sizing = size(small | {"write-policy": "write-back", "storage-capacity-gb": 1})
    assert sizing.tiers["storage"].write.bytes == 4 * BLOCK_BYTES
    assert sizing.tiers["storage"].curve_blocks == 3 + 16
    roomy = size(small | {"write-policy": "write-back", "cpu-mem-gb": 1})
    assert "storage-not-reached" in rules(roomy)


def test_selective_writes_only_what_is_reused_from_memory(small):
    selective = small | {"write-policy": "selective"}
    assert size(selective).tiers["storage"].write.bytes == BLOCK_BYTES
    assert size(selective | {"cpu-mem-gb": 1}).tiers["storage"].write.bytes == 2 * BLOCK_BYTES
    with pytest.raises(BadSetting, match="no room for KV in a GPU or CPU tier"):
        size(selective | {"cpu-mem-gb": 0})


def test_requests_without_times_have_no_rates(small):
    sizing = size(small | {"trace-speedup": 0})
    assert sizing.tiers["storage"].write.mean_bytes_per_second is None
    assert sizing.best_token_hit_ratio == 3 / 8
    assert "no-arrival-times" in rules(sizing)
    with pytest.raises(BadSetting, match="endless"):
        size(small | {"trace-speedup": 0, "replay-cycles": 0})


def test_tokens_in_a_node_count_every_shard_and_the_weights():
    paged = size(H200 | {"model": "llama3.1-70b-instruct"})
    assert (paged.bytes_per_token, paged.bytes_per_token_per_rank) == (327_680, 40_960)
    assert paged.tiers["gpu"].tokens == pytest.approx(2.896e6, rel=0.001)
    assert paged.tiers["cpu"].tokens == 32 * GIB // 327_680 // 256 * 256
    assert paged.tiers["storage"].tokens is None
    assert paged.traffic.synthetic
    assert "synthetic-traffic" in rules(paged)
    mlperf = size(H200 | {"model": "llama3.1-70b-instruct", "pattern": "mlperf"})
    assert mlperf.tiers["gpu"].tokens == int(0.8 * 8 * 141 * GIB / 327_680)


def test_mla_is_whole_on_every_gpu_and_offloaded_once():
    sizing = size(H200 | {"model": "deepseek-v3"})
    assert sizing.bytes_per_token_per_rank == 70_272
    assert sizing.mlperf_bytes_per_token_per_rank == 8_784
    gpu, cpu = sizing.tiers["gpu"], sizing.tiers["cpu"]
    assert gpu.tokens == pytest.approx(gpu.capacity_bytes / 8 / 70_272, abs=256)
    assert cpu.tokens == pytest.approx(32 * GIB / 70_272, abs=256)


def test_one_rank_holds_as_many_tokens_and_moves_an_eighth():
    node, rank = size(H200), size(H200 | {"tp-ranks": "one"})
    assert node.tiers["cpu"].tokens == rank.tiers["cpu"].tokens
    assert node.tiers["storage"].write.bytes == 8 * rank.tiers["storage"].write.bytes
    assert node.tiers["storage"].mean_load == pytest.approx(rank.tiers["storage"].mean_load)


def test_weights_that_fill_the_gpu_are_reported():
    assert "no-gpu-room" in rules(size(H200 | {"model": "llama3.1-405b", "gpu-mem-gb": 80}))
    assert "no-gpu-room" not in rules(size(H200 | {"model": "llama3.1-405b"}))


def test_a_trace_without_block_ids_says_that_it_shows_no_reuse(test_data):
    sizing = size({"request-trace": str(test_data / "traces/burstgpt_head30.csv")})
    assert (sizing.best_token_hit_ratio, sizing.knees) == (0, [])
    assert "no-reuse-data" in rules(sizing)


@pytest.mark.parametrize("flag", ["num-users", "seed"])
def test_users_and_seed_are_refused_on_a_timed_trace_unless_a_run_brought_them(small, flag):
    spec = SizingSpec.parse(small | {flag: 7})
    assert size_cache(spec) == size(small)
    with pytest.raises(BadSetting, match=f"--{flag} has no effect"):
        size_cache(spec, [flag])


def test_the_doubts_of_a_run_are_those_of_its_size_too(small):
    assert "trace-slowed" in rules(size(small | {"request-rate": 0.01}))
    assert "tensor-parallel" in rules(size(H200 | {"tensor-parallel": 6}))
    assert "no-reuse-data" in rules(size(small | {"pattern": "mlperf"}))


def test_what_a_preset_runs_and_sizing_leaves_out_is_named(tmp_path):
    preset = tmp_path / "rag.toml"
    preset.write_text(
        '[[run]]\nworkload = "kvcache"\nenable-rag = true\nprefill-only = true\nnum-users = 3\n'
    )
    findings = command("kvcache", "datasize", "--preset", preset, "--json").document["findings"]
    (message,) = (finding["message"] for finding in findings if finding["rule"] == "not-sized")
    assert "--enable-rag and --prefill-only" in message


def test_busy_says_which_speeds_it_assumes_and_follows_the_number_of_drives(small, capsys):
    def storage(*flags):
        words = ["kvcache", "datasize", "--hardware=8xh200-tp8", "--storage-capacity-gb=14000"]
        run([*words, f"--request-trace={small['request-trace']}", *flags])
        out = capsys.readouterr().out
        if "--json" not in flags:
            return " ".join(out.split())
        sizing = json.loads(out)
        warns = any(f["rule"] == "speeds-of-several-drives" for f in sizing["findings"])
        return sizing["tiers"]["storage"]["mean_load"], warns

    written = 5 * BLOCK_BYTES / 100
    assert storage("--json") == (pytest.approx(written / 28e9), True)
    assert storage("--json", "--storage-drives=1") == (pytest.approx(written / 3.5e9), False)
    own = ("--storage-read-speed=14GB", "--storage-write-speed=10GB")
    assert storage("--json", *own) == (pytest.approx(written / 10e9), False)
    assert "storage (8 drives) reads 44.7 GiB/s and writes 26.1 GiB/s" in storage()


@pytest.mark.parametrize(("late_gap", "depends"), [(2, False), (30, True)])
def test_a_capacity_that_grows_with_the_trace_is_flagged(tmp_path, late_gap, depends):
    """Every other request repeats an earlier one; in the second half, from `late_gap` back."""
    ids = [n - 1 - (2 if n < 200 else late_gap) if n % 2 else n for n in range(40, 360)]
    rows = (
        {"timestamp": 1000 * at, "input_length": 512, "output_length": 1, "hash_ids": [n]}
        for at, n in enumerate(ids)
    )
    (tmp_path / "trace.jsonl").write_text("\n".join(map(json.dumps, rows)))
    sizing = size({"request-trace": str(tmp_path / "trace.jsonl")})
    assert ("curve-still-rising" in rules(sizing)) is depends


@pytest.mark.parametrize(
    ("tiers", "too_small"),
    [
        ({"cpu-mem-gb": 768}, "CPU"),
        ({"cpu-mem-gb": 1024, "storage-capacity-gb": 1000}, "storage"),
        ({"cpu-mem-gb": 1024, "storage-capacity-gb": 2000}, None),
        ({"cpu-mem-gb": 768, "write-policy": "write-back"}, None),
        ({"cpu-mem-gb": 0}, None),
    ],
)
def test_a_tier_that_can_add_no_reuse_is_flagged(tiers, too_small):
    findings = size(H200 | {"model": "llama3.1-70b-instruct"} | tiers).findings
    named = [f.message.split()[1] for f in findings if f.rule == "tier-too-small"]
    assert named == ([too_small] if too_small else [])


@covers(
    "not-sized synthetic-traffic no-arrival-times prompts-too-long storage-too-slow "
    "speeds-of-several-drives curve-still-rising"
)
def test_each_check_of_sizing_is_raised_and_spared(small, tmp_path):
    def ask(**settings):
        return storagebench.ask("kvcache datasize", **settings)[0]

    def trace_of(blocks, requests):
        row = {"input_length": 512 * blocks, "output_length": 1, "hash_ids": list(range(blocks))}
        path = tmp_path / f"{blocks}.jsonl"
        path.write_text("\n".join(json.dumps(row | {"timestamp": n}) for n in range(requests)))
        return path

    traced = partial(ask, **{flag.replace("-", "_"): value for flag, value in small.items()})
    plain = traced()
    preset = tmp_path / "rag.toml"
    preset.write_text('[[run]]\nworkload = "kvcache"\nenable-rag = true\nnum-users = 2\n')
    synthetic = ask(preset=str(preset), duration=1)
    pair("not-sized", synthetic, plain)
    pair("synthetic-traffic", synthetic, plain)
    pair("no-arrival-times", traced(trace_speedup=0), plain, levels=["unchecked"])
    pair("prompts-too-long", traced(request_trace=trace_of(300, 2)), plain)
    pair("storage-too-slow", traced(storage_write_speed="1MiB"), plain)
    striped = partial(traced, hardware="8xh200-tp8", storage_capacity_gb=100)
    pair("speeds-of-several-drives", striped(), striped(storage_drives=1))
    once_only = [{"timestamp": 99 + n, "hash_ids": [9 + n]} for n in range(4)]
    settled = trace_of(1, 20)
    with settled.open("a") as file:
        file.writelines("\n" + json.dumps(row | {"input_length": 512}) for row in once_only)
    pair("curve-still-rising", plain, traced(request_trace=settled))
