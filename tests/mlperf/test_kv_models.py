import pytest

from storagebench.errors import BadSetting
from storagebench.mlperf.kv_models import KV_MODELS, KvModel
from storagebench.units import GIB, MIB

BYTES_PER_TOKEN = {
    "tiny-1b": 24_576,
    "mistral-7b": 131_072,
    "llama2-7b": 524_288,
    "llama3.1-8b": 131_072,
    "llama3.1-70b-instruct": 327_680,
    "llama3.1-405b": 516_096,
    "deepseek-v3": 70_272,
    "qwen3-32b": 262_144,
    "qwen3-235b-a22b": 192_512,
    "gpt-oss-120b": 73_728,
    "gpt-oss-20b": 49_152,
}
SHAPE = {"name": "mine", "num_layers": 2, "hidden_dim": 512, "num_heads": 8, "kv_heads": 2}


def test_bytes_per_token():
    assert {name: model.bytes_per_token for name, model in KV_MODELS.items()} == BYTES_PER_TOKEN


@pytest.mark.parametrize(
    ("name", "mlperf", "engine", "offloaded"),
    [
        ("llama3.1-70b-instruct", 40_960, 40_960, 8),
        ("qwen3-235b-a22b", 24_064, 48_128, 8),
        ("deepseek-v3", 8_784, 70_272, 1),
    ],
)
def test_a_rank_of_eight(name, mlperf, engine, offloaded):
    model = KV_MODELS[name]
    layout = model.rank_layout(8)
    assert model.mlperf_rank_bytes(1, 8) == mlperf
    assert (layout.bytes_per_token, layout.offloaded_shards) == (engine, offloaded)


@pytest.mark.parametrize(
    ("name", "growth", "fixed"),
    [
        ("gpt-oss-120b", 36_864, 4.5 * MIB),
        ("gpt-oss-20b", 24_576, 3 * MIB),
        ("mistral-7b", 0, 512 * MIB),
    ],
)
def test_window_layers_stop_growing(name, growth, fixed):
    layout = KV_MODELS[name].rank_layout(1)
    assert layout.sequence_bytes(30_000) == 30_000 * growth + fixed
    assert layout.sequence_bytes(100) == 100 * BYTES_PER_TOKEN[name]


def test_fp8_halves_the_cache_and_leaves_the_weights():
    model = KV_MODELS["llama3.1-8b"]
    assert model.with_dtype("fp8").bytes_per_token == 65_536
    assert model.with_dtype("fp8").weights_size == model.weights_size


def test_gpu_room_is_net_of_weights():
    model = KV_MODELS["llama3.1-70b-instruct"]
    assert model.rank_layout(8).gpu_room_bytes(141 * GIB) / GIB == pytest.approx(110.47, abs=0.01)
    assert model.rank_layout(1).gpu_room_bytes(80 * GIB) == 0


def test_head_size_comes_from_the_hidden_size_only_when_not_given():
    assert KvModel.parse(SHAPE).bytes_per_token == 2 * 2 * 2 * 64 * 2
    assert KvModel.parse(SHAPE | {"kv_dim_per_head": 128}).bytes_per_token == 2 * 2 * 2 * 128 * 2


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"dtype": "fp4"}, "dtype"),
        ({"attention_type": "mla"}, "kv-lora-rank"),
        ({"kv_lora_rank": 512}, "attention-type mla"),
        ({"kv_heads": 16}, "kv-heads"),
        ({"window_tokens": 128}, "window-layers"),
    ],
)
def test_impossible_shapes_are_refused(change, cause):
    with pytest.raises(BadSetting, match=cause):
        KvModel.parse(SHAPE | change)
