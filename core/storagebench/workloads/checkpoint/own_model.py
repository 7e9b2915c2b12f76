"""A checkpoint model that comes from a Hugging Face `config.json`."""

import os
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from storagebench.checks import Finding
from storagebench.mlperf.checkpoint_models import (
    WEIGHT_BYTES,
    CheckpointModel,
    Degree,
    Dimension,
    RankFile,
)
from storagebench.models.checks import PARAMETERS_UNCERTAIN
from storagebench.models.config import NotUnderstood
from storagebench.models.model import Model, named_config, read_model
from storagebench.models.parameters import Role

# One node's GPUs, as for MLPerf's smallest model.
DEFAULT_RANKS = 8
_BY_HAND = "A preset can give the model's shape by hand; see docs/checkpointing.md."


class Weight(NamedTuple):
    """A matrix of `width` x hidden size. An expert's matrix exists once for each expert."""

    name: str
    width: Dimension
    parallelism: Literal["column", "row", "replicated", "expert"]


class OwnModel(CheckpointModel):
    """A model from a config. Its layers may differ, and any number of ranks save it whole."""

    # Each distinct list of weights, and for each layer which of those it has.
    layer_kinds: tuple[tuple[Weight, ...], ...]
    layers: tuple[Annotated[int, Field(ge=0)], ...]
    # The output head's rows; 0 if it shares the embedding's, which has `vocab_size` rows.
    head_rows: int = Field(ge=0, le=1 << 24)
    num_experts: int = Field(ge=0, le=1 << 24)
    expert_parallel: Degree = 1
    warnings: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _check_layers(self) -> Self:
        if len(self.layers) != self.num_layers or max(self.layers) >= len(self.layer_kinds):
            raise ValueError("layers does not fit num-layers and layer-kinds")
        return self

    @property
    def parameters(self) -> int:
        rows_by_kind = [
            sum(w.width * (self.num_experts if w.parallelism == "expert" else 1) for w in kind)
            for kind in self.layer_kinds
        ]
        rows = sum(rows_by_kind[kind] + 2 for kind in self.layers)
        return (rows + self.vocab_size + self.head_rows + 1) * self.hidden_size

    def is_subset(self, ranks: int) -> bool:
        return False

    def rank_files(self, rank: int, ranks: int) -> list[RankFile]:
        total = self.parameters
        owned = total * (rank + 1) // ranks - total * rank // ranks
        partition = f"zero_pp_rank_{rank}_mp_rank_0"
        files = [
            RankFile(f"{partition}_optim_states.pt", self.optimizer_bytes * owned, "optimizer")
        ]
        if self.zero_stage == 3:
            return [RankFile(f"{partition}_model_states.pt", WEIGHT_BYTES * owned, "model"), *files]
        if rank == 0:
            return [RankFile("model_0_model_states.pt", WEIGHT_BYTES * total, "model"), *files]
        return files


def model_findings(model: CheckpointModel) -> Iterator[Finding]:
    """Warn of what the config's reader did not understand."""
    if isinstance(model, OwnModel) and model.warnings:
        yield PARAMETERS_UNCERTAIN.flag(
            f"{model.name} may be sized wrongly, at {model.parameters:,} parameters. "
            + " ".join(model.warnings),
            found=model.parameters,
        )


def read_own_model(name: str) -> OwnModel:
    """Read the config that `--model` names, or the one in that folder."""
    with named_config(name, _BY_HAND) as path:
        # The reader explains a file that is missing.
        return _read(path, os.stat(path).st_ctime_ns if os.path.exists(path) else 0)


@lru_cache(maxsize=8)
def _read(path: Path, changed_ns: int) -> OwnModel:
    """Build the model from its config. Cached, since a form asks for it at every keystroke."""
    model = read_model(path)
    if not model.total_parameters:
        reason = f"Its parameters cannot be counted. {model.uncounted_reason}"
        raise NotUnderstood(" ".join((reason, *model.warnings)))
    rows = {(p.role, p.layer): round(p.parameters / model.hidden_size) for p in model.parts}
    weights = [tuple(_weights(model, layer, rows)) for layer in range(len(model.layers))]
    kinds = list(dict.fromkeys(weights))
    feed_forward = [w.width for kind in kinds for w in kind if w.name.endswith("down_proj")]
    # Whatever the layers do not hold besides their two norms counts as a part of the embedding.
    further_rows = rows[Role.ROUTER_AND_NORMS, None] - 2 * len(weights) - 1
    return OwnModel.parse(
        {
            "name": model.name[:64],
            "num_layers": len(weights),
            "hidden_size": model.hidden_size,
            "ffn_hidden_size": max(feed_forward, default=1),
            "num_attention_heads": model.attention_heads,
            "num_kv_heads": max(layer.kv_heads for layer in model.layers),
            "vocab_size": rows[Role.EMBEDDING, None] + further_rows,
            "data_parallel": DEFAULT_RANKS,
            "layer_kinds": kinds,
            "layers": [kinds.index(own) for own in weights],
            "head_rows": rows.get((Role.HEAD, None), 0),
            "num_experts": model.experts if model.parameters_of(Role.EXPERTS) else 0,
            "warnings": model.warnings,
        }
    )


def _weights(model: Model, layer: int, rows: dict[tuple[Role, int | None], int]) -> list[Weight]:
    """A layer's matrices, which together have the reader's count of parameters."""
    attention_rows, shape = rows.get((Role.ATTENTION, layer), 0), model.layers[layer]
    heads = model.attention_heads
    widths = {
        "q_proj": heads * shape.key_dim,
        "k_proj": shape.kv_heads * shape.key_dim,
        "v_proj": shape.kv_heads * shape.value_dim,
        "o_proj": heads * shape.value_dim,
    }
    if sum(widths.values()) != attention_rows:
        # Latent, gated and recurrent layers have other matrices; two of the same total stand in.
        widths = {"in_proj": attention_rows - attention_rows // 2, "o_proj": attention_rows // 2}
    weights = [
        Weight(f"self_attn.{name}", width, "row" if name == "o_proj" else "column")
        for name, width in widths.items()
    ]
    weights.append(Weight("mlp.gate", rows.get((Role.ROUTER_AND_NORMS, layer), 0), "replicated"))
    matrices = ("gate_proj", "up_proj", "down_proj")[0 if model.is_gated else 1 :]
    for role, block in (Role.DENSE, "mlp"), (Role.SHARED_EXPERTS, "mlp.shared_experts"):
        for name, width in _split(rows.get((role, layer), 0), matrices):
            weights.append(
                Weight(f"{block}.{name}", width, "row" if name == "down_proj" else "column")
            )
    expert_rows = round(rows.get((Role.EXPERTS, layer), 0) / max(1, model.experts))
    weights += [Weight(f"mlp.experts.{n}", w, "expert") for n, w in _split(expert_rows, matrices)]
    return [weight for weight in weights if weight.width]


def _split(rows: int, names: tuple[str, ...]) -> list[tuple[str, int]]:
    return [(name, (rows + number) // len(names)) for number, name in enumerate(names)]
