import json

import pytest

from storagebench.models.model import read_model
from storagebench.models.parameters import Role
from tests.models import configs
from tests.models.configs import KIMI_K2, LLAMA_8B, MINIMAX_M2, quantized

LLAMA_PLAIN_BYTES = 2 * (2 * 128256 + 65) * 4096
LLAMA_ATTENTION, LLAMA_DENSE = 32 * 41_943_040, 32 * 176_160_768


@pytest.fixture
def read(tmp_path):
    def read(config):
        (tmp_path / "config.json").write_text(json.dumps(config))
        return read_model(tmp_path / "config.json")

    return read


def group(bits, kind="int", size=None, **more):
    return {"weights": {"num_bits": bits, "type": kind, "group_size": size}} | more


@pytest.mark.parametrize(
    ("name", "published_billions"),
    [
        ("LLAMA_70B", 70.6),
        ("MIXTRAL_8X22B", 141),
        ("QWEN3_235B", 235),
        ("DEEPSEEK_V3", 671),
        ("MAVERICK", 400),
        ("MINIMAX_M1", 456),
        ("GEMMA_4_31B", 30.7),
        ("NEMOTRON_NANO", 31.6),
        ("QWEN3_NEXT", 80),
        ("DEEPSEEK_V4_FLASH", 284),
    ],
)
def test_total_parameters(read, name, published_billions):
    model = read(getattr(configs, name))
    assert model.total_parameters == pytest.approx(published_billions * 1e9, rel=0.01)
    assert (model.weights_bytes, model.warnings) == (2 * model.total_parameters, ())


@pytest.mark.parametrize(
    ("name", "published_billions"), [("LLAMA_70B", 70.6), ("MIXTRAL_8X22B", 39), ("QWEN3_235B", 22)]
)
def test_active_parameters(read, name, published_billions):
    active = read(getattr(configs, name)).active_parameters
    assert active == pytest.approx(published_billions * 1e9, rel=0.01)


def test_active_parameters_of_deepseek_v3(read):
    # Its published 36.7 billion is met by counting one of its two vocabulary tables.
    model = read(configs.DEEPSEEK_V3)
    without_embedding = model.active_parameters - model.parameters_of(Role.EMBEDDING)
    assert without_embedding == pytest.approx(36.7e9, rel=0.01)


def test_a_count_that_the_config_does_not_give_is_unknown(read):
    assert read(KIMI_K2 | {"num_experts_per_tok": None}).active_parameters is None
    model = read(LLAMA_8B | {"vocab_size": None})
    assert (model.total_parameters, model.active_parameters, model.weights_bytes) == (None,) * 3


@pytest.mark.parametrize(
    ("scheme", "attention_bits", "dense_bits"),
    [
        ({"quant_method": "fp8"}, 8, 8),
        ({"quant_method": "bitsandbytes", "load_in_4bit": True}, 4.5, 4.5),
        ({"quant_method": "bitsandbytes", "load_in_8bit": True}, 8, 8),
        ({"quant_method": "gptq", "bits": 4, "group_size": -1}, 4, 4),
        ({"quant_method": "awq", "bits": 4, "group_size": 128}, 4.15625, 4.15625),
        ({"config_groups": {"a": group(8, "float")}}, 8, 8),
        ({"config_groups": {"a": group(4, size=32)}, "ignore": ["re:.*self_attn.*"]}, 16, 4.5),
        ({"config_groups": {"a": group(4), "b": group(8, targets=["re:.*q_proj"])}}, 8, 4),
        ({"quant_algo": "NVFP4", "exclude_modules": ["model.layers.3*"]}, *[4.5 + 11.5 / 32] * 2),
        ({"quantized_layers": {"model.layers.0.mlp.up_proj": {"quant_algo": "FP8"}}}, 16, 15.75),
    ],
)
def test_quantized_weights(read, scheme, attention_bits, dense_bits):
    model = read(quantized(LLAMA_8B, **scheme))
    linear_bytes = (LLAMA_ATTENTION * attention_bits + LLAMA_DENSE * dense_bits) / 8
    assert (model.weights_bytes, model.warnings) == (LLAMA_PLAIN_BYTES + linear_bytes, ())


def test_int4_experts_beside_plain_attention(read):
    plain = ["re:.*self_attn.*", "re:.*shared_experts.*", r"re:.*mlp\.(gate|up|down)_proj.*"]
    config = quantized(KIMI_K2, config_groups={"a": group(4, size=32)}, ignore=plain)
    assert read(config).weights_bytes == pytest.approx(595e9, rel=0.01)


def test_modelopt_keeps_its_scheme_in_a_file_of_its_own(read, tmp_path):
    scheme = {"quantization": {"quant_algo": "NVFP4", "kv_cache_quant_algo": "FP8"}}
    (tmp_path / "hf_quant_config.json").write_text(json.dumps(scheme))
    model = read(MINIMAX_M2)
    assert model.kv_dtype == "fp8"
    assert model.weights_bytes == pytest.approx(228.7e9 * 4.5 / 8, rel=0.02)


def test_the_weights_index_wins_over_the_estimate(read, tmp_path):
    (tmp_path / "model.safetensors.index.json").write_text('{"metadata": {"total_size": 77}}')
    model = read(quantized(LLAMA_8B, quant_method="novel"))
    assert (model.weights_bytes, model.warnings) == (77, ())
