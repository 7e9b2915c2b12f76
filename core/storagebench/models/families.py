"""The model families that are understood: their keys, and the defaults that files may omit."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

# Other names of a key, which some families use.
SPELLINGS = {
    "num_hidden_layers": ("n_layer", "n_layers", "num_layers"),
    "hidden_size": ("n_embd", "d_model"),
    "num_attention_heads": ("n_head", "n_heads"),
    "num_key_value_heads": ("num_kv_heads", "n_head_kv", "multi_query_group_num"),
    "head_dim": ("kv_channels", "attention_head_dim"),
    "max_position_embeddings": ("n_positions",),
    "intermediate_size": ("n_inner", "ffn_dim", "ffn_hidden_size"),
    "torch_dtype": ("dtype",),
    "quantization_config": ("compression_config",),
    "sliding_window": ("sliding_window_size",),
    "sliding_window_pattern": ("_sliding_window_pattern",),
    "layer_types": ("layers_block_type",),
    "attn_layer_indices": ("full_attn_idxs",),
    "n_routed_experts": ("num_local_experts", "num_experts"),
    "n_shared_experts": ("num_shared_experts",),
    "num_experts_per_tok": ("num_experts_per_token", "experts_per_token", "top_k_experts"),
    "shared_expert_intermediate_size": (
        "shared_intermediate_size",
        "moe_shared_expert_intermediate_size",
    ),
    "moe_latent_size": ("routed_expert_hidden_size",),
    "decoder_sparse_step": ("interleave_moe_layer_step",),
    "mamba_expand": ("expand",),
    "mamba_d_state": ("ssm_state_size",),
    "mamba_n_groups": ("n_groups",),
}
# A multimodal config omits even these from its language model where they are the defaults.
# Elsewhere their absence means a damaged file.
SHAPE_KEYS = (
    "num_hidden_layers",
    "hidden_size",
    "num_attention_heads",
    "intermediate_size",
    "vocab_size",
)
_COMMON_KEYS = {
    *SHAPE_KEYS,
    *("num_key_value_heads", "head_dim", "layer_types", "max_window_layers"),
    *("torch_dtype", "quantization_config", "tie_word_embeddings"),
}
# A key outside a family's own gets a warning if it matches the first of these and not the second.
_MAY_CHANGE_SIZE = re.compile(
    "attn|attention|kv|key|value|head|layer|block|window|sliding|swa|chunk|local|global|cache|mla"
    "|latent|rank|index|compress|spars|mamba|ssm|linear|conv|recurr|state|hybrid|pattern|share"
    "|loop|steps|expert|moe|mlp|ffn|quant|bits|dtype|dim|size|multi_query|encoder|cla_"
)
_HARMLESS = re.compile(
    # Other parts of the model: its vision and audio towers, and its draft layers.
    "vision|visual|image|img|video|audio|projector|^mm_|mtp|nextn"
    # Arithmetic, training and decoding.
    "|^rope|rope_(theta|local|scaling|param|interleave)|rotary|norm|_eps|dropout|pdrop|bias"
    "|softcap|^scale_|_scal(e|ar)$|multiplier|alpha|beta|loss|token_(id|index)|^output_|router"
    "|_act(ivation)?$|scoring|^use_cache$|implementation|^keys_to_ignore|^ignore_index|^ep_size$"
    "|^time_step|no_repeat_ngram|^chunk_size_feed_forward$|^clip_qkv$|^reorder_and_upcast"
)


@dataclass(frozen=True)
class Family:
    keys: frozenset[str] = frozenset()
    """The keys that are understood, beyond the common ones and those with a default."""
    defaults: Mapping[str, object] = field(default_factory=dict)
    is_gated: bool = True
    """Whether a feed-forward block has three matrices rather than two."""

    def is_unknown_size_key(self, key: str) -> bool:
        """Whether a key may change the model's size in a way that is not understood."""
        name = next((name for name, others in SPELLINGS.items() if key in others), key)
        if name in _COMMON_KEYS or name in self.keys or name in self.defaults:
            return False
        return bool(_MAY_CHANGE_SIZE.search(key.lower())) and not _HARMLESS.search(key.lower())


def _shape(*values: int) -> dict[str, int]:
    return dict(zip(SHAPE_KEYS, values, strict=True))


_MOE = (
    "n_routed_experts n_shared_experts num_experts_per_tok moe_intermediate_size moe_layer_freq "
    "shared_expert_intermediate_size first_k_dense_replace decoder_sparse_step mlp_only_layers "
    "mlp_layer_types num_expert_group moe_renormalize"
)
_MLA = "kv_lora_rank q_lora_rank qk_rope_head_dim qk_nope_head_dim qk_head_dim v_head_dim"
_INDEXER = (
    "index_head_dim index_n_heads index_topk indexer_types index_topk_freq index_topk_pattern "
    "index_skip_topk_offset"
)
_DELTA_NET = (
    "linear_key_head_dim linear_num_key_heads linear_value_head_dim linear_num_value_heads "
    "linear_conv_kernel_dim mamba_ssm_dtype output_gate_type"
)
_MAMBA = (
    "mamba_expand mamba_d_state mamba_n_groups mamba_num_heads mamba_head_dim mamba_n_heads "
    "mamba_d_head mamba_d_conv mamba_dt_rank mamba_chunk_size chunk_size conv_kernel "
    "use_mamba_kernels mamba_ssm_cache_dtype"
)
_PER_LAYER_INPUTS = "hidden_size_per_layer_input vocab_size_per_layer_input num_kv_shared_layers"
_GEMMA = {"head_dim": 256, "num_key_value_heads": 4, "tie_word_embeddings": True}
_QWEN = {"use_sliding_window": False, "sliding_window": 4096, "max_window_layers": 28}
_QWEN_HYBRID = {"head_dim": 256, "full_attention_interval": 4, "attn_output_gate": True}

# By `model_type`, less any "_text". The defaults are those of the transformers library.
_TABLE: dict[str, tuple[tuple[str, ...], Mapping[str, object]]] = {
    "llama": ((), _shape(32, 4096, 32, 11008, 32000)),
    "granite olmo olmo2": ((), {}),
    "cohere": ((), {"tie_word_embeddings": True}),
    "glm glm4": ((), {"head_dim": 128, "num_key_value_heads": 2}),
    "seed_oss": ((), {"head_dim": 128, "num_key_value_heads": 8}),
    "phi3": (("sliding_window",), {}),
    "mistral ministral": (
        (),
        _shape(32, 4096, 32, 14336, 32000) | {"num_key_value_heads": 8, "sliding_window": 4096},
    ),
    "ministral3": (("sliding_window",), {"num_key_value_heads": 8, "head_dim": 128}),
    "mixtral": (
        (_MOE, "sliding_window"),
        {"num_key_value_heads": 8, "n_routed_experts": 8, "num_experts_per_tok": 2},
    ),
    "olmoe granitemoe": ((_MOE,), {}),
    "olmo3": ((), {"sliding_window": 4096, "sliding_window_pattern": 4}),
    "exaone4": (
        (),
        {"num_key_value_heads": 32, "sliding_window": 4096, "sliding_window_pattern": 4},
    ),
    "cohere2": (
        ("layer_switch order_of_interleaved_layers",),
        {"sliding_window": 4096, "sliding_window_pattern": 4, "tie_word_embeddings": True},
    ),
    "qwen2 mimo": ((), _QWEN | {"num_key_value_heads": 32}),
    "qwen2_vl qwen2_5_vl": ((), _QWEN | {"num_key_value_heads": 8}),
    "qwen3 qwen3_vl": ((), _QWEN | {"num_key_value_heads": 32, "head_dim": 128}),
    "qwen2_moe qwen3_vl_moe": ((_MOE,), _QWEN | {"num_key_value_heads": 16}),
    "qwen3_moe": ((_MOE,), _QWEN | {"num_key_value_heads": 4}),
    "qwen3_next qwen3_5_moe": ((_MOE, _DELTA_NET), _QWEN_HYBRID | {"num_key_value_heads": 2}),
    "qwen3_5": ((_MOE, _DELTA_NET), _QWEN_HYBRID | {"num_key_value_heads": 4}),
    "gemma": ((), _GEMMA | {"num_key_value_heads": 16}),
    "gemma2": ((), _GEMMA | {"sliding_window": 4096, "sliding_window_pattern": 2}),
    "gemma3": (
        (),
        _GEMMA
        | _shape(26, 2304, 8, 9216, 262208)
        | {"sliding_window": 4096, "sliding_window_pattern": 6},
    ),
    "gemma3n": (
        (_PER_LAYER_INPUTS, "activation_sparsity_pattern laurel_rank"),
        _GEMMA
        | {"num_key_value_heads": 2, "num_kv_shared_layers": 15}
        | {"sliding_window": 512, "sliding_window_pattern": 5},
    ),
    "gemma4": (
        (
            _MOE,
            _PER_LAYER_INPUTS,
            "num_global_key_value_heads attention_k_eq_v per_layer_config enable_moe_block",
            "use_double_wide_mlp use_bidirectional_attention",
        ),
        _GEMMA | {"global_head_dim": 512, "sliding_window": 512, "sliding_window_pattern": 6},
    ),
    "llama4": (
        (_MOE, "intermediate_size_mlp moe_layers no_rope_layers attn_temperature_tuning"),
        {"head_dim": 128, "num_key_value_heads": 8, "attention_chunk_size": 8192}
        | {"no_rope_layer_interval": 4, "n_shared_experts": 1, "num_experts_per_tok": 1},
    ),
    "gpt_oss": (
        (_MOE,),
        {"head_dim": 64, "num_key_value_heads": 8}
        | {"sliding_window": 128, "sliding_window_pattern": 2},
    ),
    "glm4_moe": ((_MOE,), {"num_key_value_heads": 8}),
    "deepseek_v2 deepseek_v3 kimi_k2 glm4_moe_lite": (
        (_MOE, _MLA),
        {"kv_lora_rank": 512, "qk_rope_head_dim": 64},
    ),
    "deepseek_v32": (
        (_MOE, _MLA, _INDEXER),
        {"kv_lora_rank": 512, "qk_rope_head_dim": 64, "index_head_dim": 128},
    ),
    "glm_moe_dsa": ((_MOE, _MLA, _INDEXER), {"kv_lora_rank": 512, "qk_rope_head_dim": 64}),
    "deepseek_v4": (
        (
            _MOE,
            "compress_ratios index_n_heads index_topk q_lora_rank o_lora_rank qk_rope_head_dim",
            "compress_rates expert_dtype num_hash_layers",
        ),
        {"head_dim": 512, "sliding_window": 128, "index_head_dim": 128},
    ),
    "kimi_linear": (
        (
            _MOE,
            _MLA,
            "linear_attn_config linear_head_dim linear_num_heads linear_conv_kernel_dim",
            "moe_latent_size attn_res_block_size mla_use_nope mla_use_output_gate",
        ),
        {"kv_lora_rank": 512, "qk_rope_head_dim": 64},
    ),
    "minimax minimax_m1 minimax_text_01": (
        (_MOE, "attn_type_list block_size"),
        {"num_key_value_heads": 8},
    ),
    "minimax_m2": ((_MOE, "attn_type_list"), {"head_dim": 128, "num_key_value_heads": 8}),
    "mimo_v2_flash": (
        (
            _MOE,
            "hybrid_layer_pattern sliding_window attention_chunk_size v_head_dim swa_head_dim",
            "swa_v_head_dim swa_num_attention_heads swa_num_key_value_heads",
        ),
        {"num_key_value_heads": 4, "head_dim": 192, "v_head_dim": 128},
    ),
    "jamba": (
        (_MOE, _MAMBA),
        {"num_key_value_heads": 8, "attn_layer_period": 8, "attn_layer_offset": 4}
        | {"expert_layer_period": 2, "expert_layer_offset": 1},
    ),
    "bamba": ((_MAMBA, "attn_layer_indices"), {"num_key_value_heads": 8}),
    "granitemoehybrid": ((_MOE, _MAMBA), {}),
    "nemotron-nas": (("block_configs",), {}),
    "nemotron_h": (
        (_MOE, _MAMBA, "hybrid_override_pattern moe_latent_size moe_shared_expert_overlap"),
        {"head_dim": 128, "num_key_value_heads": 8},
    ),
    "gpt_neox phi": ((), {}),
    "gpt2": ((), {"tie_word_embeddings": True}),
    "starcoder2": (("sliding_window",), {"num_key_value_heads": 2, "tie_word_embeddings": True}),
    "falcon gpt_bigcode": (
        ("parallel_attn new_decoder_architecture attention_softmax_in_fp32",),
        {"multi_query": True, "tie_word_embeddings": True},
    ),
}
# What is read of a config whose family is not known.
ANY_FAMILY = Family(frozenset(f"{_MOE} {_MLA} sliding_window use_sliding_window".split()))
_UNGATED = ("nemotron_h", "gpt_neox", "phi", "gpt2", "starcoder2", "falcon", "gpt_bigcode")
# These say only by a key which layers have attention, so a file without any of them is refused.
LAYER_KEYS = {
    "nemotron_h": ("hybrid_override_pattern", "layer_types"),
    "nemotron-nas": ("block_configs",),
    "bamba": ("attn_layer_indices", "layer_types"),
    "granitemoehybrid": ("layer_types",),
    "minimax": ("layer_types", "attn_type_list"),
    "minimax_m1": ("attn_type_list", "layer_types"),
    "minimax_text_01": ("attn_type_list", "layer_types"),
    "mimo_v2_flash": ("hybrid_layer_pattern", "layer_types"),
    "kimi_linear": ("linear_attn_config", "layer_types"),
    "deepseek_v4": ("compress_ratios", "layer_types"),
}
FAMILIES = {
    name: Family(frozenset(" ".join(keys).split()), defaults, name not in _UNGATED)
    for names, (keys, defaults) in _TABLE.items()
    for name in names.split()
}
