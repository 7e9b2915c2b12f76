import pytest

from storagebench.errors import BadSetting, Refused
from storagebench.runs.setup.planning import plan_run
from storagebench.runs.setup.presets import Preset, load_preset
from storagebench.storage.target import TargetInfo
from storagebench.units import GIB
from storagebench.workloads.kvcache.planning.plan import usable_bytes
from tests.product import outcomes

KV_PRESETS = (
    *("mlperf-kv-1", "mlperf-kv-2", "mlperf-kv-3", "kv-prefill-only", "kv-decode-only"),
    *("kv-chat-8xh200", "kv-long-context", "lmcache-8xh200", "vllm-8xh200"),
    "sglang-8xh200",
)


@pytest.fixture
def plan(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = "".join(f"2023-11-16 18:15:{second:02}.0,100,10\n" for second in range(20))
    header = "TIMESTAMP,ContextTokens,GeneratedTokens\n"
    (tmp_path / "azure.csv").write_text(header + rows)
    (tmp_path / "burst.csv").write_text(header + "2023-11-16 18:15:00.0,100,10\n" * 3)

    def plan(line="", hardware=None):
        pairs = (word.partition("=") for word in line.split())
        flags = {k: v.split("+") if "+" in v else v or True for k, _, v in pairs}
        return plan_run(*Preset.of_workload("kvcache").requests(flags, hardware)).document

    return plan


def capacities(document):
    return {tier.name: tier.capacity_bytes for tier in document.tiers}


def test_the_header_names_the_gpus_and_tensor_parallelism(plan):
    document = plan("model=llama3.1-70b-instruct io-trace-log=t.csv", "8xh200-tp8")
    assert document.title.endswith("8x 141 GiB GPU (1128 GiB HBM) | TP=8")
    assert document.bytes_per_token_per_rank == 40_960
    assert "8 times the bytes of MLPerf's tool" in " ".join(document.summary)


def test_trace_mode_allocates_no_tier(plan):
    document = plan("io-trace-log=t.csv", "8xh200-tp8")
    assert document.memory_needed_bytes < GIB and not document.space_needed_bytes
    assert all(tier.modelled for tier in document.tiers) and not document.targets


def test_trap_2_one_rank_gets_its_share_of_each_capacity(plan):
    document = plan("io-trace-log=t.csv tp-ranks=one storage-capacity-gb=80", "8xh200-tp8")
    assert capacities(document) == {"gpu": 141 * GIB, "cpu": 128 * GIB, "storage": 10 * GIB}


def test_a_tier_of_size_0_is_absent_and_ranks_add_up(plan):
    document = plan("gpu-mem-gb=0 cpu-mem-gb=0.5 storage-capacity-gb=0.25 num-processes=2")
    assert capacities(document) == {"cpu": GIB, "storage": GIB // 2}
    assert document.space_needed_bytes == GIB // 2


def test_the_storage_tier_defaults_to_a_safe_share_of_the_free_space(plan):
    document = plan("cache-dir=.")
    free_bytes = document.targets[0].free_bytes
    assert capacities(document)["storage"] == pytest.approx(0.8 * free_bytes, rel=0.1)


def test_drives_fill_evenly_so_the_fullest_sets_the_total():
    drives = [(1, 100), (1, 100), (2, 500)]
    targets = [TargetInfo(location="", file_system_id=n, free_bytes=free) for n, free in drives]
    assert usable_bytes(targets) == 150


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("tensor-parallel=2", "needs more GPUs"),
        ("prefill-only decode-only", "exclude each other"),
        ("io-trace-log=trace.csv.GZ", "cannot be written as .gz"),
        ("request-trace=azure.csv dataset-path=azure.csv", "exclude each other"),
        ("enable-latency-tracing", "needs root"),
        ("validation-trace=x.json", "is not offered"),
        ("rag-num-docs=5", "without --enable-rag"),
        ("precondition-threads=2", "without --precondition"),
        ("target-saturation=0.5", "without --enable-autoscaling"),
        ("enable-autoscaling request-rate=5", "fixes the load"),
        ("trace-speedup=2", "without --request-trace"),
        ("block-tokens=16", "without --pattern paged"),
        ("pattern=paged high-watermark=0.9", "on the paged pattern"),
        ("pattern=paged decode-only", "on the paged pattern"),
        ("reads-per-request=2", "one entry at a time"),
        ("pattern=paged write-policy=selective precondition", "used only once"),
        (
            "pattern=paged write-policy=selective gpu-mem-gb=0 cpu-mem-gb=0.01",
            "not one block",
        ),
        ("warm-up=1 io-trace-log=t.csv drive-dwpd=3", "gives no drive verdict"),
        ("request-trace=azure.csv request-rate=0.5 warm-up=39", "The trace ends after 38"),
        ("serving-engine=vllm storage-capacity-gb=0.001", "cannot hold one block of 8.00 MiB"),
        ("enable-autoscaling num-users=20000", "allows 10,000 users"),
        ("request-trace=burst.csv replay-cycles=0 warm-up=1", "this traffic has none"),
        ("low-watermark=0.9", "above the high one"),
        ("request-trace=azure.csv enable-rag", "on a request trace"),
        ("request-trace=azure.csv max-conversations=3", "not ShareGPT"),
        ("request-trace=azure.csv warm-up=1m", "The trace ends after 19"),
        ("request-trace=azure.csv warm-up=5 trace-speedup=0", "this traffic has none"),
        ("request-trace=azure.csv io-trace-log=azure.csv", "would overwrite"),
        ("output=a.json xlsx-output=a.json", "would overwrite"),
        ("output=missing/a.json", "folder is missing"),
        ("io-trace-log=.", "not a regular file"),
        ("io-trace-log=t.csv io-mode=direct", "does no I/O"),
        ("io-trace-log=t.csv precondition", "size is not known"),
        ("io-trace-log=t.csv num-processes=2", "one process"),
        ("storage-read-speed=1GB", "without the virtual clock"),
        ("gpu-mem-gb=0 gpu-device=cpu", "--gpu-mem-gb 0"),
        ("cache-dir=a+./a", "one place twice"),
    ],
)
def test_trap_10_a_setting_without_effect_or_sense_is_refused(plan, line, expected):
    with pytest.raises(BadSetting) as refusal:
        plan(line)
    assert expected in str(refusal.value)


def test_a_bad_row_is_refused_before_any_io_with_its_file_and_line(plan, tmp_path):
    with (tmp_path / "azure.csv").open("a") as file:
        file.write("2023-11-16 18:16:00.0,many,10\n")
    with pytest.raises(Refused, match=r"azure\.csv, line 22"):
        plan("request-trace=azure.csv")


def test_mlperfs_replay_flags_are_endless_and_ours_play_once(plan):
    assert plan("use-burst-trace burst-trace-path=azure.csv").summary[0].endswith("for 60.0 s.")
    assert plan("request-trace=azure.csv").summary[0].endswith("for 20 requests.")


def test_a_window_is_no_longer_than_the_rest_of_the_trace(plan):
    first_line = plan("request-trace=azure.csv warm-up=15").summary[0]
    assert first_line.endswith("for 4.00 s, when the trace ends.")


def test_one_rank_gets_its_share_of_the_staging_memory(plan):
    assert plan("num-gpus=4 tensor-parallel=4 tp-ranks=one staging-size=4GiB").staging_bytes == GIB


def test_a_model_from_the_config_file(plan, tmp_path):
    model = "{num_layers: 2, hidden_dim: 64, num_heads: 4, kv_heads: 2}"
    (tmp_path / "config.yaml").write_text(f"model_configs: {{mine: {model}}}")
    assert plan("config=config.yaml model=mine kv-dtype=fp8").bytes_per_token == 128


@pytest.mark.parametrize("name", KV_PRESETS)
def test_each_preset_plans_and_reaches_storage(name):
    document = plan_run(*load_preset(name).requests()).document
    assert not outcomes(document, "storage-out-of-reach") | outcomes(document, "no-gpu-room")


@pytest.mark.parametrize("name", [*KV_PRESETS, "quickstart"])
def test_each_preset_can_be_traced(name, tmp_path):
    requests = load_preset(name).only("kvcache").requests({"io-trace-log": f"{tmp_path}/t.csv"})
    assert not plan_run(*requests).document.targets


def test_a_flag_that_changes_the_mode_sets_aside_the_presets_settings_of_the_old_one(plan):
    (request,) = load_preset("vllm-8xh200").requests({"pattern": "mlperf"})
    assert plan_run(request).document.pattern == "mlperf"
    (request,) = load_preset("quickstart").only("kvcache").requests({"request-trace": "azure.csv"})
    assert request.spec.context_scale == 1


def test_the_official_options():
    specs = [load_preset(f"mlperf-kv-{n}").requests()[0].spec for n in (1, 2, 3)]
    assert [(s.model, s.num_users, s.cpu_mem_gb, s.max_concurrent_allocs) for s in specs] == [
        ("llama3.1-8b", 200, 0, 16),
        ("llama3.1-8b", 100, 4, 16),
        ("llama3.1-70b-instruct", 70, 0, 4),
    ]
    assert {(s.duration, s.gpu_mem_gb, s.generation_mode, s.seed) for s in specs} == {
        (300, 0, "none", 42)
    }
