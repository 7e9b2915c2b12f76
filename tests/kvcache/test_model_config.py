import json

import pytest

from storagebench.errors import BadSetting
from storagebench.kvcache.model_config import resolve_model
from storagebench.mlperf.kv_models import KV_MODELS


def shape(layers, hidden, heads, kv_heads, feed_forward, vocabulary, **more):
    return {
        "num_hidden_layers": layers,
        "hidden_size": hidden,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "intermediate_size": feed_forward,
        "vocab_size": vocabulary,
        "torch_dtype": "bfloat16",
    } | more


def gpt_oss(layers, experts):
    kinds = ["sliding_attention", "full_attention"] * (layers // 2)
    return shape(layers, 2880, 64, 8, 2880, 201088, head_dim=64, layer_types=kinds) | {
        "sliding_window": 128,
        "num_local_experts": experts,
        "quantization_config": {"quant_method": "mxfp4"},
    }


LLAMA = shape(32, 4096, 32, 8, 14336, 128256)
CONFIGS = {
    "llama2-7b": shape(32, 4096, 32, None, 11008, 32000),
    "llama3.1-8b": LLAMA,
    "llama3.1-70b-instruct": shape(80, 8192, 64, 8, 28672, 128256),
    "llama3.1-405b": shape(126, 16384, 128, 8, 53248, 128256),
    "mistral-7b": shape(32, 4096, 32, 8, 14336, 32000, sliding_window=4096),
    "qwen3-32b": shape(64, 5120, 64, 8, 25600, 151936, head_dim=128)
    | {"sliding_window": 4096, "use_sliding_window": False},
    "qwen3-235b-a22b": shape(94, 4096, 64, 4, 12288, 151936, head_dim=128)
    | {"num_experts": 128, "moe_intermediate_size": 1536},
    "deepseek-v3": shape(61, 7168, 128, 128, 18432, 129280, kv_lora_rank=512, q_lora_rank=1536)
    | {"qk_rope_head_dim": 64, "qk_nope_head_dim": 128, "v_head_dim": 128}
    | {"n_routed_experts": 256, "n_shared_experts": 1, "moe_intermediate_size": 2048}
    | {"first_k_dense_replace": 3, "quantization_config": {"quant_method": "fp8"}},
    "gpt-oss-120b": gpt_oss(36, 128),
    "gpt-oss-20b": gpt_oss(24, 32),
}


@pytest.fixture
def load(tmp_path):
    def load(config, encoding="utf-8"):
        text = config if isinstance(config, str) else json.dumps(config, indent=2)
        (tmp_path / "config.json").write_text(text, encoding=encoding)
        return resolve_model(str(tmp_path))

    return load


@pytest.mark.parametrize("name", CONFIGS)
def test_a_config_gives_the_sizes_in_the_table(load, name):
    model, known = load(CONFIGS[name]), KV_MODELS[name]
    for tokens in (1, 30_000):
        found, expected = (m.rank_layout(8).sequence_bytes(tokens) for m in (model, known))
        assert found == expected
    assert model.weights_size == pytest.approx(known.weights_size, rel=0.005)


def test_a_multimodal_config_in_utf16_with_a_window_pattern(load):
    text = shape(12, 512, 8, 4, 0, 0, sliding_window=64, sliding_window_pattern=6)
    model = load({"text_config": text}, "utf-16")
    assert (model.window_layers, model.window_tokens, model.weights_size) == (10, 64, None)


def test_linear_attention_layers_hold_no_kv(load):
    kinds = ["linear_attention"] * 24 + ["full_attention"] * 8
    assert load(LLAMA | {"layer_types": kinds}).bytes_per_token == 131_072 // 4


def test_the_weights_index_wins_over_the_estimate(load, tmp_path):
    (tmp_path / "model.safetensors.index.json").write_text('{"metadata": {"total_size": 77}}')
    assert load(LLAMA).weights_size == 77


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"hidden_size": 8}, r"config\.json: It has no num_hidden_layers"),
        (LLAMA | {"hidden_size": "big"}, "hidden_size is 'big'"),
        (LLAMA | {"num_key_value_heads": 64}, "kv-heads cannot exceed"),
        (LLAMA | {"hybrid_override_pattern": "M*"}, "model_configs"),
        ('{\n"a": }', "line 2"),
        ("[]", "not a model's config.json"),
    ],
)
def test_a_bad_config_is_refused(load, config, cause):
    with pytest.raises(BadSetting, match=cause):
        load(config)


def test_names():
    mine = KV_MODELS["tiny-1b"].with_dtype("fp8")
    assert resolve_model("Llama3.1-8B") is KV_MODELS["llama3.1-8b"]
    assert resolve_model("tiny-1b", {"tiny-1b": mine}) is mine
    with pytest.raises(BadSetting, match="Did you mean qwen3-32b"):
        resolve_model("qwen-32b")
