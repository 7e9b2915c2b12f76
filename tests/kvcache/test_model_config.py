import json
import random
import re
from pathlib import Path

import pytest

import storagebench
from storagebench.errors import BadSetting
from storagebench.mlperf.kv_models import KV_MODELS
from storagebench.models.families import FAMILIES
from storagebench.workloads.kvcache.mlperf_tool.config_file import load_config
from storagebench.workloads.kvcache.model_config import BY_HAND, resolve_model
from tests.models import configs
from tests.models.configs import DEEPSEEK_V3, LLAMA_8B, MLA, gpt_oss, quantized, shape

MANUAL = Path(__file__).parents[2] / "docs/models.md"
BUILT_IN = {
    "llama2-7b": shape("llama", 32, 4096, 32, None, 11008, 32000),
    "llama3.1-8b": LLAMA_8B,
    "llama3.1-70b-instruct": configs.LLAMA_70B,
    "llama3.1-405b": shape("llama", 126, 16384, 128, 8, 53248, 128256),
    "mistral-7b": shape("mistral", 32, 4096, 32, 8, 14336, 32000, sliding_window=4096),
    "qwen3-32b": shape("qwen3", 64, 5120, 64, 8, 25600, 151936, head_dim=128)
    | {"sliding_window": 4096, "use_sliding_window": False},
    "qwen3-235b-a22b": configs.QWEN3_235B,
    "deepseek-v3": quantized(DEEPSEEK_V3, quant_method="fp8"),
    "gpt-oss-120b": gpt_oss(36, 128),
    "gpt-oss-20b": gpt_oss(24, 32),
}
GLM_5 = shape("glm_moe_dsa", 78, 6144, 64, 64, **MLA, index_head_dim=128)
GLM_5 |= {"layer_types": ["deepseek_sparse_attention"] * 78}
FP8_CACHE = {"quant_algo": "NVFP4", "kv_cache_scheme": {"num_bits": 8, "type": "float"}}
NAS_BLOCKS = [{"attention": {"n_heads_in_group": 8}}, {"attention": {"no_op": True}}]
# Each with the bytes of a token in the layers that grow, and in those with a window.
SIZES = {
    "mamba by letters": (configs.NEMOTRON_NANO, 6_144, 0),
    "mamba by names, without a count": (
        shape("nemotron_h", None, 2688, 32, 2, layers_block_type=["mamba", "moe", "attention"] * 6),
        6_144,
        0,
    ),
    "mamba by period": (shape("jamba", 32, 4096, 32, 8), 4 * 4096, 0),
    "mamba by indices": (shape("bamba", 32, 4096, 32, 8, attn_layer_indices=[9, 18]), 8192, 0),
    "lightning attention": (configs.MINIMAX_M1, 40_960, 0),
    "delta net by default": (configs.QWEN3_NEXT, 24_576, 0),
    "linear attention beside MLA": (
        shape("kimi_linear", 93, 7168, 96, 96, **MLA)
        | {"linear_attn_config": {"full_attn_layers": [*range(4, 93, 4), 93]}},
        27_648,
        0,
    ),
    "indexer": (DEEPSEEK_V3 | {"model_type": "deepseek_v32"}, 78_324, 0),
    "sparse layer types": (GLM_5, 78 * (1152 + 132), 0),
    "shared indexers": (GLM_5 | {"indexer_types": ["full", "shared"] * 39}, 89_856 + 39 * 132, 0),
    "indexers by period": (
        GLM_5 | {"index_topk_freq": 4, "index_skip_topk_offset": 3},
        89_856 + 21 * 132,
        0,
    ),
    "compressed": (configs.DEEPSEEK_V4_FLASH, 5_536 + 21 * 33, 43 * 1024),
    "compressed, by names": (
        shape("deepseek_v4", 2, 4096, 64, 1)
        | {"layer_types": ["compressed_sparse_attention", "heavily_compressed_attention"]},
        256 + 33 + 8,
        2 * 1024,
    ),
    "global heads": (configs.GEMMA_4_31B, 81_920, 819_200),
    "heads by layer": (
        shape("gemma4_text", 6, 512, 8, 4)
        | {"per_layer_config": {"5": {"head_dim": 64, "num_key_value_heads": 1}}},
        256,
        5 * 4096,
    ),
    "shared KV": (shape("gemma3n_text", 35, 2048, 8, 2), 4 * 2048, 16 * 2048),
    "window heads": (
        shape("mimo_v2_flash", 48, 4096, 64, 4, head_dim=192, v_head_dim=128, sliding_window=128)
        | {"swa_num_key_value_heads": 8, "hybrid_layer_pattern": [0] * 9 + [1] * 39},
        23_040,
        199_680,
    ),
    "window heads by default": (
        shape("mimo_v2_flash", 2, 4096, 64, 4, sliding_window=128)
        | {"layer_types": ["full_attention", "sliding_attention"]},
        2560,
        5120,
    ),
    "chunks": ({"model_type": "llama4", "text_config": configs.MAVERICK}, 49_152, 147_456),
    "nested, all defaults": (
        {"model_type": "gemma3", "text_config": {"num_hidden_layers": 34, "hidden_size": 2560}},
        5 * 4096,
        29 * 4096,
    ),
    "window by letters": (
        shape("exaone4", 64, 5120, 40, 8, sliding_window_pattern="LLLG"),
        16 * 4096,
        48 * 4096,
    ),
    "window off by default": (shape("qwen2", 32, 4096, 32, 8, sliding_window=99), 131_072, 0),
    "window off by null": (shape("mistral", 32, 4096, 32, 8, sliding_window=None), 131_072, 0),
    "one KV head by default": (shape("falcon", 32, 4544, 71, None), 32 * 256, 0),
    "no attention": (shape("nemotron-nas", 2, 8192, 64, None, block_configs=NAS_BLOCKS), 4096, 0),
    "fp8 cache": (quantized(configs.MINIMAX_M2, **FP8_CACHE), 126_976, 0),
    "fp8 cache, same indexer": (quantized(GLM_5, **FP8_CACHE), 78 * (576 + 132), 0),
    "harmless keys": (LLAMA_8B | {"rope_theta": 5e5, "mlp_bias": True, "kv_x": None}, 131_072, 0),
}


@pytest.fixture
def load(tmp_path):
    def load(config, encoding="utf-8"):
        text = config if isinstance(config, str) else json.dumps(config, indent=2)
        (tmp_path / "config.json").write_text(text, encoding=encoding)
        return resolve_model(str(tmp_path))

    return load


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_config_gives_the_sizes_in_the_table(load, name):
    model, known = load(BUILT_IN[name]), KV_MODELS[name]
    for tokens in (1, 30_000):
        found, expected = (m.rank_layout(8).sequence_bytes(tokens) for m in (model, known))
        assert found == expected
    assert model.rank_layout(8).offloaded_shards == known.rank_layout(8).offloaded_shards
    assert model.weights_size == pytest.approx(known.weights_size, rel=0.005)
    assert not model.warnings


@pytest.mark.parametrize("name", SIZES)
def test_each_layer_is_sized_by_its_kind(load, name):
    config, growing, windowed = SIZES[name]
    model = load(config)
    layout = model.rank_layout(1)
    assert (layout.full_bytes_per_token, layout.window_bytes_per_token) == (growing, windowed)
    assert (model.bytes_per_token, model.warnings) == (growing + windowed, ())


def test_ranks_split_each_kind_of_layer_in_whole_heads(load):
    gemma = load(configs.GEMMA_4_31B).rank_layout(8)
    assert (gemma.full_bytes_per_token, gemma.window_bytes_per_token) == (81_920 // 4, 102_400)
    deepseek = load(configs.DEEPSEEK_V4_FLASH).rank_layout(8)
    assert (deepseek.full_bytes_per_token, deepseek.offloaded_shards) == (6_229, 1)


@pytest.mark.parametrize("name", ["fp8 cache", "lightning attention", "compressed"])
def test_whole_numbers_may_have_a_point(load, name):
    config, growing, windowed = SIZES[name]
    model = load(json.loads(json.dumps(config), parse_int=float))
    assert (model.bytes_per_token, model.warnings) == (growing + windowed, ())


def test_a_multimodal_config_in_utf16_with_a_window_pattern(load):
    text = shape(None, 12, 512, 8, 4, 0, 0, sliding_window=64, sliding_window_pattern=6)
    model = load({"text_config": text}, "utf-16")
    assert (model.window_layers, model.window_tokens, model.weights_size) == (10, 64, None)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"model_type": None}, "no model_type"),
        ({"model_type": "novel"}, "model_type, 'novel'"),
        ({"model_type": "novel", "cla_share_factor": 2}, "cla_share_factor"),
        ({"kv_sharing_groups": [[0, 1]]}, "kv_sharing_groups"),
        ({"attn_type_list": [1] * 32}, "attn_type_list"),
        ({"layer_types": ["full_attention"] * 40}, "layer_types has 40 entries"),
        ({"layer_types": ["sliding_attention"] * 32}, "no sliding_window"),
        ({"quantization_config": {"quant_method": "novel"}}, "quant_method 'novel'"),
        ({"quantization_config": {"bits": 4, "kv_cache_quant_algo": "NVFP4"}}, "kv_cache_quant"),
        ({"quantization_config": {"bits": 4, "ignore": [r"re:.*layers\.(0|1)\.mlp"]}}, "pattern"),
    ],
)
def test_what_is_not_understood_is_named(load, change, named):
    model = load(LLAMA_8B | change)
    assert named in " ".join(model.warnings)
    assert model.bytes_per_token == 131_072


def test_an_unknown_kind_of_layer_is_named(load):
    model = load(LLAMA_8B | {"layer_types": ["full_attention", "novel"] * 16})
    assert re.match("layer_types .* 'novel'", model.warnings[0])


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"hidden_size": 8}, r"config\.json: It has no num_hidden_layers"),
        (LLAMA_8B | {"hidden_size": None}, "It has no hidden_size"),
        (LLAMA_8B | {"hidden_size": "big"}, "hidden_size is 'big'"),
        (LLAMA_8B | {"num_hidden_layers": 10**9}, "1 to 4,096"),
        (LLAMA_8B | {"num_key_value_heads": 64}, "kv-heads cannot exceed"),
        (LLAMA_8B | {"hybrid_override_pattern": "M*"}, "2 entries for 32 layers.*model_configs"),
        (LLAMA_8B | {"layer_types": ["novel"] * 32}, "layer_types .* 'novel'.*model_configs"),
        (LLAMA_8B | {"model_type": "nemotron_h"}, "no hybrid_override_pattern.*model_configs"),
        ({"model_type": "mamba2", "num_hidden_layers": 2}, "'mamba2'.*model_configs"),
        ('{\n"a": }', "line 2"),
        ("[]", "not a model's config.json"),
    ],
)
def test_a_bad_config_is_refused(load, config, cause):
    with pytest.raises(BadSetting, match=cause):
        load(config)


def test_any_value_under_any_key_gives_a_size_or_a_refusal(load):
    draw, outcomes = random.Random(0), set()
    values = [None, 0, 1, -1, 2.5, True, "", "x", [], [None], [[1]] * 100, {}, {"a": 1}, 10**11]
    for config, *_ in SIZES.values():
        for key in config:
            try:
                outcomes.add(load(config | {key: draw.choice(values)}).bytes_per_token > 0)
            except BadSetting:
                outcomes.add("refused")
    assert outcomes == {True, "refused"}


def test_a_plan_warns_and_the_way_out_that_it_gives_works(load, tmp_path):
    load(LLAMA_8B | {"model_type": "novel"})
    findings = storagebench.plan("kvcache", model=tmp_path).findings
    (found,) = (finding for finding in findings if finding.rule == "model-not-understood")
    assert "'novel'" in found.message
    entry = re.search("model_configs: .*}}", found.remedy)[0]
    (tmp_path / "mine.yaml").write_text(entry.replace(": N", ": 8").replace("SIZE", "1GB"))
    plan = storagebench.plan("kvcache", config=tmp_path / "mine.yaml", model="mine")
    assert plan.bytes_per_token == 8 * 2 * 8 * 8 * 2
    assert BY_HAND not in [finding.remedy for finding in plan.findings]


def test_the_manual_gives_gemma_by_hand_and_lists_every_family(load, tmp_path):
    manual = MANUAL.read_text()
    (tmp_path / "mine.yaml").write_text(re.search("```yaml\n(.*?)```", manual, re.S)[1])
    by_hand = load_config(str(tmp_path / "mine.yaml")).models["mine"]
    found, expected = (m.rank_layout(8) for m in (by_hand, load(configs.GEMMA_4_31B)))
    assert found.sequence_bytes(5000) == expected.sequence_bytes(5000)
    table = manual.partition("## Families")[2].partition("\n## ")[0]
    listed = "".join(row.split("|")[1] for row in table.splitlines() if row.startswith("| `"))
    assert set(re.findall("`(.+?)`", listed)) == set(FAMILIES)


def test_names():
    mine = KV_MODELS["tiny-1b"].with_dtype("fp8")
    assert resolve_model("Llama3.1-8B") is KV_MODELS["llama3.1-8b"]
    assert resolve_model("tiny-1b", {"tiny-1b": mine}) is mine
    with pytest.raises(BadSetting, match="Did you mean qwen3-32b"):
        resolve_model("qwen-32b")
