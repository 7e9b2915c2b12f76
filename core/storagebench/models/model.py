"""A language model as its Hugging Face config describes it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from storagebench.errors import BadSetting, Refused
from storagebench.models.config import Config, NotUnderstood, read_json
from storagebench.models.layers import Layer, read_layers, window_tokens
from storagebench.models.parameters import Part, Role, count_parts
from storagebench.models.quantization import Quantization
from storagebench.units import MIB

_MAX_INDEX_BYTES = 64 * MIB


@dataclass(frozen=True)
class Model:
    name: str
    hidden_size: int
    attention_heads: int
    layers: tuple[Layer, ...]
    window_tokens: int
    max_context_tokens: int | None
    kv_dtype: Literal["float16", "bfloat16", "fp8", "int8"]
    parts: tuple[Part, ...]
    """Empty where the config lacks a shape that the count of parameters needs."""
    uncounted_reason: str
    """Why `parts` is empty, if it is."""
    experts: int
    """The routed experts in a layer that has them."""
    is_gated: bool
    """Whether a feed-forward block has three matrices rather than two."""
    active_expert_share: float | None
    """The share of a layer's routed experts that one token uses."""
    weights_bytes: int | None
    """As the weights are served, quantised or in 16 bits."""
    warnings: tuple[str, ...]
    """What was not understood, a sentence each. Whoever shows a size must show these too."""

    @property
    def total_parameters(self) -> int | None:
        return sum(part.parameters for part in self.parts) or None

    @property
    def active_parameters(self) -> int | None:
        """All but the experts that a token is not routed to. The embedding table is included."""
        total, routed = self.total_parameters, self.parameters_of(Role.EXPERTS)
        if total is None or not routed:
            return total
        if self.active_expert_share is None:
            return None
        return total - routed + round(routed * self.active_expert_share)

    def parameters_of(self, role: Role) -> int:
        return sum(part.parameters for part in self.parts if part.role is role)


def is_model_path(name: str) -> bool:
    """Whether a `--model` that is not a known name is a config's path, or its folder's."""
    # An absolute path may be a stored run's, whose file is gone by now.
    is_path = name.lower().endswith(".json") or os.path.isabs(name)
    return is_path or os.path.exists(os.path.expanduser(name))


@contextmanager
def named_config(name: str, by_hand: str) -> Iterator[Path]:
    """Give the config that `--model` names, and turn a refusal of it into that setting's fault.

    `by_hand` says how to do without a config that is sound but not understood.
    """
    path = Path(os.path.expanduser(name))
    path = path / "config.json" if os.path.isdir(path) else path
    try:
        yield path
    except Refused as error:
        where = "" if str(path) in error.message else f"{path}: "
        remedy = f"{error.remedy} {by_hand if isinstance(error, NotUnderstood) else ''}"
        raise BadSetting("model", where + error.message, remedy.strip()) from None


def read_model(path: Path) -> Model:
    """Reads a `config.json`. Raises `NotUnderstood` if it is sound but cannot be sized."""
    config = Config(path)
    try:
        return _model(config)
    except NotUnderstood as error:
        # An unknown family or key is the likely cause, so the refusal names it too.
        raise NotUnderstood(" ".join((error.message, *config.warnings)), error.remedy) from None


def _model(config: Config) -> Model:
    path, number = config.path, config.number
    layers = read_layers(config)
    if not any(layer.has_attention for layer in layers):
        raise NotUnderstood("None of its layers is known to keep a KV cache.")
    try:
        parts, uncounted_reason = count_parts(config, layers), ""
    except NotUnderstood as error:
        parts, uncounted_reason = (), error.message
    quantization = Quantization(config)
    weights_bytes = _indexed_weights_bytes(config)
    if weights_bytes is None and parts:
        weights_bytes = quantization.weights_bytes(parts)
    # Engines serve a float32 checkpoint in half precision unless told otherwise.
    is_bfloat16 = str(config.get("torch_dtype")).lower().endswith("bfloat16")
    experts, chosen = number("n_routed_experts", 0), number("num_experts_per_tok", 0)
    name = path.stem if path.stem != "config" else path.resolve().parent.name
    return Model(
        name=name[:200] or "config",
        hidden_size=number("hidden_size"),
        attention_heads=number("num_attention_heads"),
        layers=layers,
        window_tokens=window_tokens(config),
        max_context_tokens=number("max_position_embeddings", 0) or None,
        kv_dtype=quantization.kv_dtype() or ("bfloat16" if is_bfloat16 else "float16"),
        parts=parts,
        uncounted_reason=uncounted_reason,
        experts=experts,
        is_gated=config.family.is_gated,
        active_expert_share=chosen / experts if 0 < chosen <= experts else None,
        weights_bytes=weights_bytes,
        warnings=tuple(config.warnings),
    )


def _indexed_weights_bytes(config: Config) -> int | None:
    index = config.path.with_name("model.safetensors.index.json")
    if not index.is_file():
        return None
    metadata = read_json(index, _MAX_INDEX_BYTES).get("metadata")
    size = metadata.get("total_size") if isinstance(metadata, dict) else None
    return size if type(size) is int and size > 0 else None
