"""Configs of published models, cut down to the keys that set their sizes."""


def shape(model_type, layers, hidden, heads, kv_heads, feed_forward=None, vocabulary=None, **more):
    values = {
        "model_type": model_type,
        "num_hidden_layers": layers,
        "hidden_size": hidden,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "intermediate_size": feed_forward,
        "vocab_size": vocabulary,
        "torch_dtype": "bfloat16",
    }
    return {key: value for key, value in values.items() if value is not None} | more


def experts(count, chosen, width=None, **more):
    return {"n_routed_experts": count, "num_experts_per_tok": chosen} | {
        "moe_intermediate_size": width,
        **more,
    }


def quantized(config, **scheme):
    return config | {"quantization_config": scheme}


def gpt_oss(layers, count):
    config = shape("gpt_oss", layers, 2880, 64, 8, 2880, 201088, num_local_experts=count)
    return quantized(config, quant_method="mxfp4")


MLA = {"kv_lora_rank": 512, "q_lora_rank": 1536, "qk_rope_head_dim": 64}
MLA |= {"qk_nope_head_dim": 128, "v_head_dim": 128}

LLAMA_8B = shape("llama", 32, 4096, 32, 8, 14336, 128256)
LLAMA_70B = shape("llama", 80, 8192, 64, 8, 28672, 128256)
MIXTRAL_8X22B = shape("mixtral", 56, 6144, 48, 8, 16384, 32000) | experts(8, 2)
QWEN3_235B = shape("qwen3_moe", 94, 4096, 64, 4, 12288, 151936, head_dim=128)
QWEN3_235B |= experts(128, 8, 1536)
DEEPSEEK_V3 = shape("deepseek_v3", 61, 7168, 128, 128, 18432, 129280, **MLA)
DEEPSEEK_V3 |= experts(256, 8, 2048, n_shared_experts=1, first_k_dense_replace=3)
KIMI_K2 = shape("kimi_k2", 61, 7168, 64, 64, 18432, 163840, **MLA)
KIMI_K2 |= experts(384, 8, 2048, n_shared_experts=1, first_k_dense_replace=1)
MAVERICK = shape("llama4_text", 48, 5120, 40, 8, 8192, 202048, intermediate_size_mlp=16384)
MAVERICK |= {"num_local_experts": 128, "interleave_moe_layer_step": 2}
MINIMAX_M1 = shape("minimax_m1", 80, 6144, 64, 8, 9216, 200064, head_dim=128)
MINIMAX_M1 |= experts(32, 2, attn_type_list=([0] * 7 + [1]) * 10)
MINIMAX_M2 = shape("minimax_m2", 62, 3072, 48, 8, 1536, 200064) | experts(256, 8)
GEMMA_4_31B = shape("gemma4_text", 60, 5376, 32, 16, 21504, 262144, sliding_window=1024)
GEMMA_4_31B |= {"global_head_dim": 512, "num_global_key_value_heads": 4, "attention_k_eq_v": True}
NEMOTRON_NANO = shape("nemotron_h", 52, 2688, 32, 2, 1856, 131072, ssm_state_size=128, n_groups=8)
NEMOTRON_NANO |= experts(128, 6, 1856, moe_shared_expert_intermediate_size=3712)
NEMOTRON_NANO |= {"mamba_num_heads": 64, "mamba_head_dim": 64}
NEMOTRON_NANO |= {"hybrid_override_pattern": "ME" * 23 + "*" * 6}
QWEN3_NEXT = shape("qwen3_next", 48, 2048, 16, 2, 5120, 151936)
QWEN3_NEXT |= experts(512, 10, 512, shared_expert_intermediate_size=512)
QWEN3_NEXT |= {"linear_num_key_heads": 16, "linear_key_head_dim": 128}
QWEN3_NEXT |= {"linear_num_value_heads": 32, "linear_value_head_dim": 128}
DEEPSEEK_V4_FLASH = shape("deepseek_v4", 43, 4096, 64, 1, None, 129280, q_lora_rank=1024)
DEEPSEEK_V4_FLASH |= experts(256, 6, 2048, n_shared_experts=1, o_lora_rank=1024, o_groups=8)
DEEPSEEK_V4_FLASH |= {"compress_ratios": [0, 0, *[4, 128] * 20, 4, 0], "index_n_heads": 64}
