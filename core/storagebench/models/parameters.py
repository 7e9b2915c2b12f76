"""Counts a language model's parameters from its shapes, part by part."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from storagebench.models.config import Config, NotUnderstood, mapping, numbers, whole_number
from storagebench.models.layers import Layer, LayerKind


class Role(Enum):
    EMBEDDING = auto()
    HEAD = auto()
    ATTENTION = auto()
    """Or whatever takes its place in a recurrent layer."""
    DENSE = auto()
    EXPERTS = auto()
    SHARED_EXPERTS = auto()
    ROUTER_AND_NORMS = auto()


@dataclass(frozen=True)
class Part:
    role: Role
    layer: int | None
    parameters: int


def count_parts(config: Config, layers: Sequence[Layer]) -> tuple[Part, ...]:
    """Count the parameters, without biases, draft layers and vision towers.

    Raises `NotUnderstood` if a shape is missing.
    """
    return tuple(part for part in _parts(config, layers) if part.parameters)


def _size(config: Config, key: str) -> int:
    if not (size := config.number(key)):
        raise NotUnderstood(f"{key} is 0.")
    return size


def _parts(config: Config, layers: Sequence[Layer]) -> Iterator[Part]:
    hidden = config.number("hidden_size")
    table = _size(config, "vocab_size") * hidden
    # Gemma's small models look up a further embedding for each layer.
    per_layer_input = config.number("hidden_size_per_layer_input", 0) * len(layers)
    further = per_layer_input * config.number("vocab_size_per_layer_input", 0)
    yield Part(Role.EMBEDDING, None, table + further)
    yield Part(Role.HEAD, None, 0 if config.switch("tie_word_embeddings") else table)
    yield Part(Role.ROUTER_AND_NORMS, None, (2 * len(layers) + 1 + 3 * per_layer_input) * hidden)

    # In Nemotron-H a feed-forward block is a layer of its own.
    are_apart = config.model_type == "nemotron_h"
    has_experts = _layers_with_experts(config, len(layers))
    for i, layer in enumerate(layers):
        yield Part(Role.ATTENTION, i, _mixer(config, layer))
        if are_apart and layer.kind not in (LayerKind.DENSE, LayerKind.EXPERTS):
            continue
        is_sparse = layer.kind is LayerKind.EXPERTS if are_apart else has_experts[i]
        if is_sparse:
            yield from _experts(config, i)
        # Gemma 4 has its experts beside the dense block.
        if not is_sparse or config.switch("enable_moe_block"):
            width = _dense_width(config, i, len(layers))
            width *= 2 if layer.shares_kv and config.switch("use_double_wide_mlp") else 1
            yield Part(Role.DENSE, i, _feed_forward(config, hidden, width))


def _feed_forward(config: Config, inputs: int, width: int) -> int:
    return (3 if config.family.is_gated else 2) * inputs * width


def _dense_width(config: Config, i: int, count: int) -> int:
    if blocks := config.per_layer("block_configs", count):
        block = mapping("block_configs", blocks[i].get("ffn"))
        if block.get("no_op") or block.get("replace_with_linear"):
            return 0
        if not isinstance(factor := block.get("ffn_mult"), int | float) or not 0 < factor < 1e6:
            raise NotUnderstood("block_configs has no ffn_mult.")
        return -(-int(2 * factor * config.number("hidden_size") / 3) // 256) * 256
    if isinstance(config.get("intermediate_size"), list):
        return whole_number("intermediate_size", config.per_layer("intermediate_size", count)[i])
    if config.model_type in ("gpt2", "gpt_bigcode", "falcon"):
        return config.number("intermediate_size", 4 * config.number("hidden_size"))
    if config.model_type == "granitemoehybrid":
        return _size(config, "shared_expert_intermediate_size")
    return config.number("intermediate_size_mlp", 0) or _size(config, "intermediate_size")


def _layers_with_experts(config: Config, count: int) -> list[bool]:
    number, layers = config.number, range(count)
    if number("n_routed_experts", 0) < 2:
        return [False] * count
    if types := config.per_layer("mlp_layer_types", count):
        return [entry != "dense" for entry in types]
    if isinstance(config.get("moe_layer_freq"), list):
        return [
            whole_number("moe_layer_freq", entry) > 0
            for entry in config.per_layer("moe_layer_freq", count)
        ]
    if listed := numbers("moe_layers", config.get("moe_layers")):
        return [i in listed for i in layers]
    if period := number("expert_layer_period", 0):
        return [i % period == number("expert_layer_offset", 0) for i in layers]
    dense = numbers("mlp_only_layers", config.get("mlp_only_layers"))
    first = number("first_k_dense_replace", 0)
    every, step = number("moe_layer_freq", 1) or 1, number("decoder_sparse_step", 1) or 1
    return [i >= first and i % every == (i + 1) % step == 0 and i not in dense for i in layers]


def _experts(config: Config, i: int) -> Iterator[Part]:
    number = config.number
    hidden, experts = number("hidden_size"), number("n_routed_experts")
    width = number("moe_intermediate_size", 0) or _size(config, "intermediate_size")
    # Some models project a token down to a latent for the routed experts, and back.
    latent = number("moe_latent_size", 0)
    yield Part(Role.EXPERTS, i, experts * _feed_forward(config, latent or hidden, width))
    shared = number("shared_expert_intermediate_size", 0) or number("n_shared_experts", 0) * width
    yield Part(Role.SHARED_EXPERTS, i, _feed_forward(config, hidden, shared) + 2 * hidden * latent)
    yield Part(Role.ROUTER_AND_NORMS, i, experts * hidden)


def _mixer(config: Config, layer: Layer) -> int:
    if layer.kind is LayerKind.UNKNOWN:
        raise NotUnderstood("A layer is of an unknown kind.")
    if layer.kind is LayerKind.RECURRENT:
        return _recurrent(config)
    if not layer.has_attention:
        return 0
    number = config.number
    hidden, heads = number("hidden_size"), number("num_attention_heads")
    if not layer.value_dim:
        return _latent_attention(config, layer)
    query = heads * layer.key_dim * (2 if config.switch("attn_output_gate") else 1)
    key_is_value = layer.kind is LayerKind.FULL and config.switch("attention_k_eq_v")
    key_value = layer.kv_heads * (layer.key_dim + (0 if key_is_value else layer.value_dim))
    return hidden * (query + (0 if layer.shares_kv else key_value) + heads * layer.value_dim)


def _latent_attention(config: Config, layer: Layer) -> int:
    number = config.number
    hidden, heads = number("hidden_size"), number("num_attention_heads")
    query_rank = number("q_lora_rank", 0)
    indexer = layer.index_dim * (query_rank * number("index_n_heads", 0) + hidden)
    if layer.compress_ratio or config.get("o_lora_rank"):  # DeepSeek-V4
        query_width = heads * layer.key_dim
        output = number("o_lora_rank") * (query_width + number("o_groups") * hidden)
        # The compressor has a value and a gate, twice as wide where its spans overlap.
        compressor = 2 * hidden * (layer.key_dim + layer.index_dim) * (2 if layer.index_dim else 1)
        rest = output + (compressor if layer.compress_ratio else 0)
    else:
        nope, value = number("qk_nope_head_dim"), number("v_head_dim")
        query_width = heads * (nope + number("qk_rope_head_dim", 0))
        outputs = 2 if config.switch("mla_use_output_gate") else 1
        rest = number("kv_lora_rank") * heads * (nope + value) + outputs * heads * value * hidden
    query = query_rank * (hidden + query_width) if query_rank else hidden * query_width
    return query + hidden * layer.key_dim + rest + indexer


def _recurrent(config: Config) -> int:
    """The large projections of a recurrent layer; the rest is under 2% of it."""
    number = config.number
    hidden = number("hidden_size")
    if config.get("linear_num_value_heads"):  # Gated DeltaNet
        keys = number("linear_num_key_heads") * number("linear_key_head_dim")
        values = number("linear_num_value_heads") * number("linear_value_head_dim")
        return hidden * (2 * keys + 3 * values)
    if config.model_type == "kimi_linear":  # Kimi Delta Attention
        linear = mapping("linear_attn_config", config.get("linear_attn_config"))
        heads, dim = (
            whole_number(key, linear.get(key) or number(f"linear_{key}"))
            for key in ("num_heads", "head_dim")
        )
        return hidden * heads * dim * (5 if linear.get("use_full_rank_gate") else 4)
    if config.model_type.startswith("minimax"):  # lightning attention
        return 5 * hidden * (number("num_attention_heads") * number("head_dim", 0) or hidden)
    inner = number("mamba_num_heads", 0) * number("mamba_head_dim", 0)
    inner = inner or number("mamba_expand") * hidden
    return hidden * (3 * inner + 2 * number("mamba_n_groups", 0) * number("mamba_d_state"))
