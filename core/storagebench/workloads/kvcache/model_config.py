"""Finds the model that `--model` names: a known one, or a Hugging Face `config.json`."""

from collections import Counter
from collections.abc import Iterator, Mapping

from storagebench.errors import BadSetting, suggest
from storagebench.mlperf.kv_models import KV_MODELS, CacheGroup, KvModel
from storagebench.models.config import NotUnderstood
from storagebench.models.layers import Layer, LayerKind
from storagebench.models.model import Model, is_model_path, named_config, read_model

BY_HAND = (
    "To give the size by hand, put model_configs: {mine: {num_layers: N, hidden_dim: N, "
    "num_heads: N, kv_heads: N, kv_dim_per_head: N, weights_size: SIZE}} in a YAML file, "
    "counting the layers that keep KV, and pass --config FILE --model mine. "
    "docs/models.md covers layers that differ."
)


class ConfiguredModel(KvModel):
    """A model that was read from a `config.json`, with what its size leaves out."""

    warnings: tuple[str, ...] = ()
    recurrent_layers: int = 0


def resolve_model(name: str, custom: Mapping[str, KvModel] | None = None) -> KvModel:
    models = {key.lower(): model for key, model in (KV_MODELS | dict(custom or {})).items()}
    if model := models.get(name.strip().lower()):
        return model
    if not names_model_file(name):
        remedy = f"{suggest(name, models)} A Hugging Face config.json, or its folder, works too."
        raise BadSetting("model", f"There is no model {name[:80]!r}.", remedy)
    with named_config(name, BY_HAND) as path:
        return _kv_model(read_model(path))


def names_model_file(name: str) -> bool:
    """Whether `--model` is a path, which a saved run must hold as an absolute one."""
    return name.strip().lower() not in KV_MODELS and is_model_path(name)


def _kv_model(model: Model) -> ConfiguredModel:
    caching = [layer for layer in model.layers if layer.has_attention and not layer.shares_kv]
    if not caching:
        raise NotUnderstood("num_kv_shared_layers leaves no layer with a KV cache.")
    groups = Counter(group for layer in caching for group in _cache_groups(layer))
    window_layers = sum(layer.kind is LayerKind.WINDOW for layer in caching)
    is_latent = not caching[0].value_dim
    return ConfiguredModel.parse(
        {
            "name": model.name,
            "num_layers": len(caching),
            "hidden_dim": model.hidden_size,
            "num_heads": model.attention_heads,
            "kv_heads": max(layer.kv_heads for layer in caching),
            "kv_dim_per_head": 0 if is_latent else caching[0].key_dim,
            "dtype": model.kv_dtype,
            "attention_type": "mla" if is_latent else "gqa",
            "window_layers": window_layers,
            "window_tokens": model.window_tokens if window_layers else 0,
            "cache_groups": [g.model_copy(update={"layers": n}) for g, n in groups.items()],
            "max_context_tokens": model.max_context_tokens,
            "weights_size": model.weights_bytes,
            "total_parameters": model.total_parameters,
            "active_parameters": model.active_parameters,
            "warnings": model.warnings,
            "recurrent_layers": sum(layer.kind is LayerKind.RECURRENT for layer in model.layers),
        }
    )


def _cache_groups(layer: Layer) -> Iterator[CacheGroup]:
    """What one layer keeps."""
    entry = {"layers": 1, "kv_heads": layer.kv_heads, "elements": layer.key_dim + layer.value_dim}
    yield CacheGroup.parse(entry | {"windowed": layer.kind is LayerKind.WINDOW})
    spacing = {"tokens_per_entry": layer.compress_ratio or 1}
    if layer.compress_ratio:
        yield CacheGroup.parse(entry | spacing)
    if layer.index_dim:
        # An indexer's key is always fp8, with a 4-byte scale for every 128 elements.
        key_bytes = layer.index_dim + 4 * -(-layer.index_dim // 128)
        yield CacheGroup.parse({"layers": 1, "elements": key_bytes, "dtype": "fp8"} | spacing)
