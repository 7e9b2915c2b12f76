import pytest

from storagebench.errors import BadSetting
from storagebench.workloads.kvcache.mlperf_tool.config_file import load_config

STOCK_KEYS_WITHOUT_EFFECT = """
eviction: {max_recursion_depth: 10, max_evictions_hard_cap: 5000, target_usage_ratio: 0.8}
gpu_backend: {memory_fraction: 0.9, max_eviction_attempts: 100, free_memory_threshold: 0.1}
sharegpt: {max_context_tokens: 8192}
validation_limits: {max_users: "100000"}
"""


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "config.yaml").write_text(text, encoding)
        return load_config(str(tmp_path / "config.yaml"))

    return load


@pytest.mark.parametrize("text", ["", "# nothing\n", "rag:\n", STOCK_KEYS_WITHOUT_EFFECT])
def test_stock_values_change_nothing(load, text):
    assert load(text) == load_config(None)


def test_a_key_changes_only_itself(load):
    config = load("User_Templates:\r\n  coding:\r\n    context_range: [10, 20]\r\n", "utf-16")
    assert config.user_templates.coding.context_range == (10, 20)
    assert config.user_templates.coding.generation_range == (100, 500)


def test_a_custom_model(load):
    config = load(
        "model_configs:\n  mine: {num_layers: 2, hidden_dim: 64, num_heads: 4, kv_heads: 2,"
        " comment: ours}"
    )
    assert config.models["mine"].bytes_per_token == 2 * 2 * 16 * 2 * 2


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("decod: {batch_size: 1}", "Did you mean decode?"),
        ("decode: {batchsize: 1}", "Did you mean batch_size?"),
        ("decode: {batch_size: many}", "decode.batch_size cannot be 'many'"),
        ("decode: {batch_size: true}", "it should be a number"),
        ("decode: 32", "not made of keys and values"),
        ("- a", "not made of keys and values"),
        ("user_templates: {coding: {context_range: [9, 1]}}", "smaller end comes first"),
        ("user_templates: {coding: {context_range: 9}}", "is not a range"),
        ("qos_profiles: {batch: {target_latency_p99_ms: 1}}", "has no effect"),
        ("gpu_backend: {memory_fraction: 0.5}", "has no effect"),
        ("model_configs: {m: {num_layers: 2}}", "model_configs.m: hidden-dim is required"),
        ("model_configs: {m: {kv_head: 2}}", "Did you mean kv_heads?"),
    ],
)
def test_a_fault_names_the_file_and_the_key(load, text, expected):
    with pytest.raises(BadSetting, match=r"config\.yaml") as refusal:
        load(text)
    assert expected in str(refusal.value)


def test_an_mla_model_needs_no_kv_heads(load):
    shape = "num_layers: 2, hidden_dim: 64, num_heads: 4, kv_lora_rank: 8, qk_rope_head_dim: 2"
    models = load(f"model_configs: {{mine: {{attention_type: mla, {shape}}}}}").models
    assert models["mine"].bytes_per_token == 2 * (8 + 2) * 2


@pytest.mark.parametrize(("layers", "window_tokens"), [(32, 4096), (16, 0)])
def test_a_built_in_model_that_is_restated_keeps_its_weights_and_windows(
    load, layers, window_tokens
):
    shape = f"num_layers: {layers}, hidden_dim: 4096, num_heads: 32, kv_heads: 8, dtype: fp8"
    model = load(f"model_configs: {{mistral-7b: {{name: M, {shape}}}}}").models["mistral-7b"]
    assert (model.name, model.dtype, model.window_tokens) == ("M", "fp8", window_tokens)
    assert bool(model.weights_size) == bool(window_tokens)
