"""Finds the model that `--model` names: a known one, or a Hugging Face `config.json`."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from storagebench.errors import BadSetting, Refused, suggest
from storagebench.formats.text import read_text
from storagebench.mlperf.kv_models import ELEMENT_BYTES, KV_MODELS, KvModel
from storagebench.units import MIB

MAX_CONFIG_BYTES = 4 * MIB
_MAX_INDEX_BYTES = 64 * MIB
_OTHER_SPELLINGS = {
    "num_hidden_layers": ("n_layer", "n_layers", "num_layers"),
    "hidden_size": ("n_embd", "d_model"),
    "num_attention_heads": ("n_head", "n_heads"),
    "num_key_value_heads": ("num_kv_heads", "n_head_kv", "multi_query_group_num"),
    "head_dim": ("kv_channels",),
    "max_position_embeddings": ("n_positions",),
    "n_routed_experts": ("num_local_experts", "num_experts"),
}
_WINDOW_LAYER_TYPES = ("sliding_attention", "chunked_attention")
# Layers of these hybrids that keep no KV are described in ways of their own.
_HYBRID_MARKS = ("hybrid_override_pattern", "attn_layer_period", "block_configs")
# Families whose configs may leave out how often a layer has no window.
_FULL_LAYER_EVERY = {"gemma2": 2, "gemma3": 6, "gemma3_text": 6, "llama4": 4, "llama4_text": 4}
_WEIGHT_BITS = {"fp8": 8, "fbgemm_fp8": 8, "mxfp4": 4.25}


def resolve_model(name: str, custom: Mapping[str, KvModel] | None = None) -> KvModel:
    models = {key.lower(): model for key, model in (KV_MODELS | dict(custom or {})).items()}
    if model := models.get(name.strip().lower()):
        return model
    if not names_model_file(name):
        remedy = f"{suggest(name, models)} A Hugging Face config.json, or its folder, works too."
        raise BadSetting("model", f"There is no model {name[:80]!r}.", remedy)
    path = Path(os.path.expanduser(name))
    path = path / "config.json" if path.is_dir() else path
    try:
        return _Config(path).model()
    except Refused as error:
        where = "" if str(path) in error.message else f"{path}: "
        raise BadSetting("model", where + error.message, error.remedy) from None


def names_model_file(name: str) -> bool:
    """Whether `--model` is a path, which a saved run must hold as an absolute one."""
    if name.strip().lower() in KV_MODELS:
        return False
    return name.lower().endswith(".json") or os.path.exists(os.path.expanduser(name))


def _read_json(path: Path, limit_bytes: int) -> dict[str, Any]:
    # Imported late: the settings import this module, and that one brings in the YAML library.
    from storagebench.formats.documents import parse_json

    text = read_text(path, limit_bytes)
    # What pasting and editing by hand leave: code fences, comment lines and a last comma.
    text = re.sub(r"(?m)^[ \t]*(?:```|//).*$|,(?=[ \t]*\n[ \t]*[}\]])", "", text)
    document = parse_json(text, str(path))
    if not isinstance(document, dict):
        raise Refused(f"{path} is not a model's config.json.", "Check that it is the right file.")
    return document


class _Config:
    def __init__(self, path: Path) -> None:
        self._path = path
        outer = _read_json(path, MAX_CONFIG_BYTES)
        # A multimodal model nests its language model.
        inner = outer.get("text_config") or outer.get("llm_config")
        self._fields = outer | inner if isinstance(inner, dict) else outer

    def model(self) -> KvModel:
        if marks := [mark for mark in _HYBRID_MARKS if self._fields.get(mark)]:
            raise Refused(
                f"Its layers differ in a way that is not read here ({marks[0]}).",
                "Describe its attention layers under model_configs in a --config file.",
            )
        layers, window_layers = self._attention_layers()
        is_mla = self._number("kv_lora_rank", 0) > 0
        dtype = str(self._fields.get("torch_dtype") or self._fields.get("dtype"))
        dtype = dtype.lower().removeprefix("torch.")
        name = self._path.stem if self._path.stem != "config" else self._path.resolve().parent.name
        return KvModel.parse(
            {
                "name": name[:200] or "config",
                "num_layers": layers,
                "hidden_dim": self._number("hidden_size"),
                "num_heads": self._number("num_attention_heads"),
                "kv_heads": self._kv_heads(),
                "kv_dim_per_head": self._number("head_dim", 0),
                # Engines serve a float32 checkpoint in half precision unless told otherwise.
                "dtype": "bfloat16" if dtype == "bfloat16" else "float16",
                "attention_type": "mla" if is_mla else "gqa",
                "kv_lora_rank": self._number("kv_lora_rank", 0),
                "qk_rope_head_dim": self._number("qk_rope_head_dim", 0) if is_mla else 0,
                "window_layers": window_layers,
                "window_tokens": self._window_tokens() if window_layers else 0,
                "max_context_tokens": self._number("max_position_embeddings", 0) or None,
                "weights_size": self._indexed_weights_bytes() or self._estimated_weights_bytes(),
            }
        )

    def _number(self, name: str, default: int | None = None) -> int:
        spellings = (name, *_OTHER_SPELLINGS.get(name, ()))
        value = next((v for key in spellings if (v := self._fields.get(key)) is not None), default)
        if value is None:
            raise Refused(f"It has no {name}.", "Name the config.json of a language model.")
        if not re.fullmatch(r"[0-9]{1,12}(\.0*)?", str(value)):
            raise Refused(f"{name} is {str(value)[:40]!r}.", "It should be a whole number.")
        return int(float(value))

    def _kv_heads(self) -> int:
        if self._fields.get("multi_query") and not self._fields.get("new_decoder_architecture"):
            return 1
        return self._number("num_key_value_heads", self._number("num_attention_heads"))

    def _window_tokens(self) -> int:
        if self._fields.get("use_sliding_window") is False:
            return 0
        return self._number("sliding_window", 0) or self._number("attention_chunk_size", 0)

    def _attention_layers(self) -> tuple[int, int]:
        """The layers that keep KV, and those of them that keep only a window."""
        layers = self._number("num_hidden_layers")
        has_window = self._window_tokens() > 0
        if isinstance(kinds := self._fields.get("layer_types"), list):
            windowed = sum(kind in _WINDOW_LAYER_TYPES for kind in kinds)
            full = sum(kind in ("full_attention", "attention") for kind in kinds)
            return full + windowed, windowed if has_window else 0
        if interval := self._number("full_attention_interval", 0):
            return layers // interval, 0
        if not has_window:
            return layers, 0
        usual = _FULL_LAYER_EVERY.get(str(self._fields.get("model_type")), 0)
        every = self._number("sliding_window_pattern", usual)
        full = layers // every if every else min(layers, self._number("max_window_layers", 0))
        return layers, layers - full

    def _indexed_weights_bytes(self) -> int | None:
        index = self._path.with_name("model.safetensors.index.json")
        if not index.is_file():
            return None
        metadata = _read_json(index, _MAX_INDEX_BYTES).get("metadata")
        size = metadata.get("total_size") if isinstance(metadata, dict) else None
        return size if type(size) is int else None

    def _estimated_weights_bytes(self) -> int | None:
        """From the shapes of a decoder with gated feed-forward layers, dense or of experts."""
        number = self._number
        vocabulary, hidden = number("vocab_size", 0), number("hidden_size")
        if not vocabulary or not number("intermediate_size", 0):
            return None
        layers = number("num_hidden_layers")
        embeddings = vocabulary * hidden * (1 if self._fields.get("tie_word_embeddings") else 2)
        experts = number("n_routed_experts", 0)
        dense_layers = min(layers, number("first_k_dense_replace", 0)) if experts else layers
        dense = dense_layers * 3 * hidden * number("intermediate_size")
        expert = 3 * hidden * number("moe_intermediate_size", number("intermediate_size"))
        routed = (layers - dense_layers) * (experts + number("n_shared_experts", 0)) * expert
        routers_and_norms = ((layers - dense_layers) * experts + 2 * layers + 1) * hidden
        attention = layers * self._attention_parameters()

        plain = embeddings + routers_and_norms
        method, bits = self._quantization()
        if method == "mxfp4":
            plain, attention = plain + attention, 0
        half = ELEMENT_BYTES["float16"]
        return plain * half + int((attention + dense + routed) * bits / 8)

    def _attention_parameters(self) -> int:
        number = self._number
        hidden, heads = number("hidden_size"), number("num_attention_heads")
        if latent := number("kv_lora_rank", 0):
            rope, nope = number("qk_rope_head_dim", 0), number("qk_nope_head_dim", 0)
            value, query_rank = number("v_head_dim", 0), number("q_lora_rank", 0)
            query_width = heads * (nope + rope)
            query = query_rank * (hidden + query_width) if query_rank else hidden * query_width
            key_value = hidden * (latent + rope) + latent * heads * (nope + value)
            return query + key_value + heads * value * hidden
        head_dim = number("head_dim", 0) or hidden // max(1, heads)
        return 2 * hidden * head_dim * (heads + self._kv_heads())

    def _quantization(self) -> tuple[str, float]:
        scheme = self._fields.get("quantization_config")
        if not isinstance(scheme, dict):
            return "", 16
        method = str(scheme.get("quant_method"))
        bits = scheme.get("bits")
        return method, bits if bits in (2, 3, 4, 8) else _WEIGHT_BITS.get(method, 16)
