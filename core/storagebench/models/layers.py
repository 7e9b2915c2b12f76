"""Each layer's kind, and what it keeps in the KV cache, as vLLM allocates it."""

from dataclasses import dataclass, replace
from enum import Enum, auto

from storagebench.errors import Refused
from storagebench.models.config import (
    Config,
    NotUnderstood,
    mapping,
    numbers,
    shown,
    whole_number,
)
from storagebench.models.families import LAYER_KEYS

MAX_LAYERS = 4096
# DeepSeek-V4 gives an indexer only to the layers that compress by this much.
_INDEXED_RATIO = 4
_COMPRESS_RATIOS = {
    "sliding_attention": 0,
    "compressed_sparse_attention": _INDEXED_RATIO,
    "heavily_compressed_attention": 128,
}


class LayerKind(Enum):
    FULL = auto()
    WINDOW = auto()
    """Sliding or chunked attention."""
    RECURRENT = auto()
    """Linear attention, Mamba or convolution: a state of fixed size, and nothing per token."""
    DENSE = auto()
    """Only a feed-forward block."""
    EXPERTS = auto()
    """Only a mixture of experts."""
    UNKNOWN = auto()


_NAMED_KINDS = {
    name: kind
    for kind, names in {
        LayerKind.FULL: "full_attention attention deepseek_sparse_attention indexed_attention",
        LayerKind.WINDOW: "sliding_attention chunked_attention",
        LayerKind.RECURRENT: "linear_attention mamba conv",
        LayerKind.DENSE: "mlp",
        LayerKind.EXPERTS: "moe",
    }.items()
    for name in names.split()
}
# The keys that give each layer's kind, with what their entries mean.
_KIND_LISTS = {
    "layer_types": _NAMED_KINDS,
    "hybrid_override_pattern": {
        "*": LayerKind.FULL,
        "m": LayerKind.RECURRENT,
        "-": LayerKind.DENSE,
        "e": LayerKind.EXPERTS,
    },
    "attn_type_list": {"0": LayerKind.RECURRENT, "1": LayerKind.FULL},
    "hybrid_layer_pattern": {"0": LayerKind.FULL, "1": LayerKind.WINDOW},
}


@dataclass(frozen=True)
class Layer:
    kind: LayerKind
    kv_heads: int = 0
    key_dim: int = 0
    value_dim: int = 0
    """0 where one latent vector serves as key and value, as in MLA."""
    shares_kv: bool = False
    """It reads an earlier layer's cache and keeps none."""
    index_dim: int = 0
    """The size of the key that a sparse-attention indexer keeps."""
    compress_ratio: int = 0
    """Beside its window, it keeps one entry for every so many tokens."""

    @property
    def has_attention(self) -> bool:
        return self.kind in (LayerKind.FULL, LayerKind.WINDOW)


def window_tokens(config: Config) -> int:
    if not config.switch("use_sliding_window", default=True):
        return 0
    return config.number("sliding_window", 0) or config.number("attention_chunk_size", 0)


def read_layers(config: Config) -> tuple[Layer, ...]:
    count = _layer_count(config)
    keys = LAYER_KEYS.get(config.model_type, ())
    if keys and not any(map(config.get, keys)):
        raise NotUnderstood(f"It has no {keys[0]}, which says what each layer keeps.")
    if ratios := _compress_ratios(config, count):
        return tuple(_compressed(config, ratio) for ratio in ratios)

    layers = [_layer(config, kind) for kind in _kinds(config, count)]
    _apply_overrides(config, layers)
    first_sharing = count - config.number("num_kv_shared_layers", 0)
    index_dims = _index_dims(config, count)
    return tuple(
        replace(layer, shares_kv=i >= first_sharing, index_dim=index_dims[i])
        if layer.has_attention
        else layer
        for i, layer in enumerate(layers)
    )


def _layer_count(config: Config) -> int:
    listed = config.get("layer_types")
    count = config.number("num_hidden_layers", len(listed) if isinstance(listed, list) else None)
    if not 1 <= count <= MAX_LAYERS:
        raise Refused(f"num_hidden_layers is {count}.", f"It should be 1 to {MAX_LAYERS:,}.")
    return count


def _kinds(config: Config, count: int) -> list[LayerKind]:
    for key, meanings in _KIND_LISTS.items():
        if entries := config.per_layer(key, count):
            names = (str(entry).lower().removesuffix(".0") for entry in entries)
            kinds = [meanings.get(name, LayerKind.UNKNOWN) for name in names]
            if LayerKind.UNKNOWN in kinds:
                config.warn(
                    f"{config.spelling(key)} has a kind of layer that is not known, "
                    f"{shown(entries[kinds.index(LayerKind.UNKNOWN)])}; no cache is counted for it."
                )
            return kinds
    if (attending := _attention_layers_of_hybrid(config, count)) is not None:
        return [LayerKind.FULL if i in attending else LayerKind.RECURRENT for i in range(count)]
    return [
        LayerKind.WINDOW if windowed else LayerKind.FULL for windowed in _windowed(config, count)
    ]


def _attention_layers_of_hybrid(config: Config, count: int) -> set[int] | None:
    if linear := mapping("linear_attn_config", config.get("linear_attn_config")):
        key = "linear_attn_config.full_attn_layers"
        if not (from_one := numbers(key, linear.get("full_attn_layers"))):
            raise NotUnderstood(f"It has no {key}.")
        attending = {number - 1 for number in from_one}
    elif listed := config.get(key := "attn_layer_indices"):
        attending = numbers(key, listed)
    elif period := config.number("attn_layer_period", 0):
        return set(range(config.number("attn_layer_offset"), count, period))
    elif interval := config.number("full_attention_interval", 0):
        return set(range(interval - 1, count, interval))
    else:
        return None
    if not attending <= set(range(count)):
        raise NotUnderstood(f"{config.spelling(key)} names a layer that is not among its {count}.")
    return attending


def _windowed(config: Config, count: int) -> list[bool]:
    """Which layers have a window, where the model has one and no list gives the layers' kinds."""
    if not window_tokens(config):
        return [False] * count
    if config.get("attention_chunk_size") and (ropes := config.per_layer("no_rope_layers", count)):
        # Despite the name, 1 marks a layer with RoPE, and those are the chunked ones.
        return [whole_number("no_rope_layers", entry) > 0 for entry in ropes]
    pattern = config.get("sliding_window_pattern")
    if isinstance(pattern, str) and set(pattern) == {"L", "G"}:
        return [pattern[i % len(pattern)] == "L" for i in range(count)]
    if every := config.number("sliding_window_pattern", config.number("no_rope_layer_interval", 0)):
        return [(i + 1) % every > 0 for i in range(count)]
    if "moe" in config.model_type and config.switch("use_sliding_window"):
        config.warn("use_sliding_window is on, but no layer_types says for which layers.")
    first = config.number("max_window_layers", 0)
    return [i >= first for i in range(count)]


def _layer(config: Config, kind: LayerKind) -> Layer:
    if kind not in (LayerKind.FULL, LayerKind.WINDOW):
        return Layer(kind)
    is_local = kind is LayerKind.WINDOW
    if is_local and not window_tokens(config):
        config.warn("Some of its layers have a window, but no sliding_window gives the length.")
        kind = LayerKind.FULL
    number = config.number
    if latent := number("kv_lora_rank", 0):
        return Layer(kind, 1, latent + number("qk_rope_head_dim", 0))

    heads = number("num_attention_heads")
    kv_heads = number("num_key_value_heads", heads)
    if config.switch("multi_query") and not config.switch("new_decoder_architecture"):
        kv_heads = 1
    key_dim = number("head_dim", 0) or number("hidden_size") // max(1, heads)
    if is_local:
        usual_heads = 2 * kv_heads if config.model_type == "mimo_v2_flash" else kv_heads
        kv_heads = number("swa_num_key_value_heads", usual_heads)
        key_dim = number("swa_head_dim", key_dim)
        value_dim = number("swa_v_head_dim", number("v_head_dim", key_dim))
        return Layer(kind, kv_heads, key_dim, value_dim)
    if config.switch("attention_k_eq_v", default=True):
        kv_heads = number("num_global_key_value_heads", kv_heads)
    key_dim = number("global_head_dim", key_dim)
    return Layer(kind, kv_heads, key_dim, number("v_head_dim", key_dim))


def _compress_ratios(config: Config, count: int) -> list[int]:
    ratios = config.per_layer("compress_ratios", count)
    if not ratios and config.model_type == "deepseek_v4":
        by_name = _COMPRESS_RATIOS | mapping("compress_rates", config.get("compress_rates"))
        names = [str(name) for name in config.per_layer("layer_types", count)]
        if unknown := set(names) - by_name.keys():
            raise NotUnderstood(f"layer_types has an unknown kind of layer, {shown(min(unknown))}.")
        ratios = [by_name[name] for name in names]
    return [whole_number("compress_ratios", ratio) for ratio in ratios]


def _compressed(config: Config, ratio: int) -> Layer:
    """A DeepSeek-V4 layer: a window of latent vectors, and compressed ones for all the rest."""
    if not window_tokens(config):
        raise NotUnderstood("It has compress_ratios but no sliding_window.")
    if ratio not in _COMPRESS_RATIOS.values():
        config.warn(f"compress_ratios has a ratio that is not known, {ratio}.")
    index_dim = config.number("index_head_dim", 0) if ratio == _INDEXED_RATIO else 0
    key_dim = config.number("head_dim")
    return Layer(LayerKind.WINDOW, 1, key_dim, index_dim=index_dim, compress_ratio=ratio)


def _apply_overrides(config: Config, layers: list[Layer]) -> None:
    """Applies the keys that give single layers a shape of their own."""
    for i, block in enumerate(config.per_layer("block_configs", len(layers))):
        attention = mapping("block_configs", mapping("block_configs", block).get("attention"))
        if attention.get("no_op") or attention.get("replace_with_linear"):
            layers[i] = Layer(LayerKind.DENSE)
            continue
        if not (group := attention.get("n_heads_in_group")):
            raise NotUnderstood(f"Entry {i} of block_configs has no attention.n_heads_in_group.")
        if attention.get("window_length"):
            config.warn("The window_length in its block_configs is not counted.")
        group = max(1, whole_number("n_heads_in_group", group))
        layers[i] = replace(layers[i], kv_heads=config.number("num_attention_heads") // group)

    for number, entry in mapping("per_layer_config", config.get("per_layer_config")).items():
        i, own = whole_number("A key of per_layer_config", number), mapping(number, entry)
        if i >= len(layers) or own.keys() - {"head_dim", "num_key_value_heads"}:
            config.warn("Its per_layer_config has entries that are not known.")
            continue
        dim = whole_number("head_dim", own.get("head_dim", layers[i].key_dim))
        heads = own.get("num_key_value_heads", layers[i].kv_heads)
        heads = whole_number("num_key_value_heads", heads)
        layers[i] = replace(layers[i], kv_heads=heads, key_dim=dim, value_dim=dim)


def _index_dims(config: Config, count: int) -> list[int]:
    """Each layer's indexer key size: 0 if it has none, or reuses an earlier layer's choice."""
    if not (dim := config.number("index_head_dim", 0)):
        if "index_head_dim" in config.family.keys:
            config.warn("It has no index_head_dim, so its indexer's cache is not counted.")
        return [0] * count
    for key in ("indexer_types", "index_topk_pattern"):
        if entries := [str(entry).lower() for entry in config.per_layer(key, count)]:
            if unknown := set(entries) - {"full", "f", "shared", "s"}:
                config.warn(f"{key} has an entry that is not known, {shown(min(unknown))}.")
            return [0 if entry in ("shared", "s") else dim for entry in entries]
    every = config.number("index_topk_freq", 1) or 1
    offset = config.number("index_skip_topk_offset", 2)
    return [0 if max(0, i - offset + 1) % every else dim for i in range(count)]
