"""A model's named tensors, at its real size or scaled, and the chunk that each rank holds."""

import bisect
import math
from typing import Literal, NamedTuple

import numpy as np

from storagebench.checkpoint.boxes import Ints
from storagebench.mlperf.checkpoint_models import OPTIMIZER_BYTES, WEIGHT_BYTES, CheckpointModel
from storagebench.workloads.checkpoint.own_model import OwnModel
from storagebench.workloads.checkpoint.reshard.layout import Layout

# Megatron's terms. Weights are stored as (outputs, inputs), so a column-parallel one is cut along
# its first axis, and a row-parallel one along its second, into slices of every stored row.
# A layer's experts are stacked in one matrix, which ep cuts by rows and tp by columns.
Parallelism = Literal["column", "row", "replicated", "flat", "expert"]
_Weight = tuple[str, tuple[int, ...], Parallelism]
_NORMS = ("input_layernorm", "post_attention_layernorm")


class Tensor(NamedTuple):
    name: str
    shape: tuple[int, ...]
    element_bytes: int
    parallelism: Parallelism
    layer: int  # As `CheckpointModel.stage_layers` counts; 0 for the flat tensors.

    @property
    def size_bytes(self) -> int:
        return math.prod(self.shape) * self.element_bytes


def _optimizer_states(bytes_per_parameter: int) -> dict[str, int]:
    """Element sizes by name: Adam's states where they make up this size, else numbered ones."""
    if bytes_per_parameter in (6, 8, 12):
        moment_bytes = (bytes_per_parameter - 4) // 2
        return {"master_weights": 4, "exp_avg": moment_bytes, "exp_avg_sq": moment_bytes}
    words, rest = divmod(bytes_per_parameter, 4)
    sizes = [4] * words + [2] * (rest // 2) + [1] * (rest % 2)
    return {f"state_{number}": size for number, size in enumerate(sizes)}


class Dimensions(NamedTuple):
    layers: int
    hidden: int
    ffn: int
    kv_width: int
    vocab: int
    optimizer_bytes: int = OPTIMIZER_BYTES
    # If given, the layers are its own, with their widths in proportion to `hidden`.
    own: OwnModel | None = None

    @classmethod
    def of(cls, model: CheckpointModel) -> "Dimensions":
        widths = model.hidden_size, model.ffn_hidden_size, model.kv_width, model.vocab_size
        own = model if isinstance(model, OwnModel) else None
        return cls(model.num_layers, *widths, model.optimizer_bytes, own)

    @property
    def parameters(self) -> int:
        sizes = [sum(math.prod(shape) for _, shape, _ in kind) for kind in self._layer_kinds()]
        in_layers = sum(sizes[kind] for kind in self._kind_by_layer)
        return in_layers + (self.vocab + self._head_rows + 1) * self.hidden

    @property
    def checkpoint_bytes(self) -> int:
        return self.parameters * (WEIGHT_BYTES + self.optimizer_bytes)

    def tensors(self) -> list[Tensor]:
        """Weights under their Hugging Face names, then the optimizer's flat states."""
        kinds, hidden, head_layer = self._layer_kinds(), self.hidden, self.layers + 1
        tensors = [
            Tensor("model.embed_tokens.weight", (self.vocab, hidden), WEIGHT_BYTES, "column", 0),
            *(
                Tensor(f"model.layers.{n}.{name}.weight", shape, WEIGHT_BYTES, parallelism, n + 1)
                for n, kind in enumerate(self._kind_by_layer)
                for name, shape, parallelism in kinds[kind]
            ),
            Tensor("lm_head.weight", (self._head_rows, hidden), WEIGHT_BYTES, "column", head_layer),
            Tensor("model.norm.weight", (hidden,), WEIGHT_BYTES, "replicated", head_layer + 1),
            *(
                Tensor(f"optimizer.{state}", (self.parameters,), element_bytes, "flat", 0)
                for state, element_bytes in _optimizer_states(self.optimizer_bytes).items()
            ),
        ]
        # A head that shares the embedding has no rows of its own.
        return [tensor for tensor in tensors if tensor.size_bytes]

    def scaled_to(self, size_bytes: int) -> "Dimensions":
        """The same layers with the widths in proportion, as near to `size_bytes` as they come.

        The hidden size moves the total in coarse steps, the feed-forward width takes up most of
        what is left, and the vocabulary the rest. A config's layers follow the hidden size alone.
        """

        def with_hidden(hidden: int) -> Dimensions:
            ffn, kv_width, vocab = (max(1, width * hidden // self.hidden) for width in self[2:5])
            return self._replace(hidden=hidden, ffn=ffn, kv_width=kv_width, vocab=vocab)

        fitting = bisect.bisect_right(
            range(1, 1 << 31), size_bytes, key=lambda n: with_hidden(n).checkpoint_bytes
        )
        scaled = with_hidden(max(1, fitting))
        for name, rounded in (("ffn", math.floor), ("vocab", round)):
            width = getattr(scaled, name)
            step = scaled._replace(**{name: width + 1}).checkpoint_bytes - scaled.checkpoint_bytes
            width += rounded((size_bytes - scaled.checkpoint_bytes) / step) if step else 0
            scaled = scaled._replace(**{name: max(1, width)})
        return scaled

    @property
    def _head_rows(self) -> int:
        return self.own.head_rows * self.vocab // self.own.vocab_size if self.own else self.vocab

    @property
    def _kind_by_layer(self) -> tuple[int, ...]:
        return self.own.layers if self.own else (0,) * self.layers

    def _layer_kinds(self) -> list[list[_Weight]]:
        if not self.own:
            return [self._llama_layer()]
        hidden, kinds = self.hidden, []
        for kind in self.own.layer_kinds:
            weights: list[_Weight] = [(name, (hidden,), "replicated") for name in _NORMS]
            for name, full_width, parallelism in kind:
                width = max(1, full_width * hidden // self.own.hidden_size)
                shape = {
                    "column": (width, hidden),
                    "row": (hidden, width),
                    "expert": (self.own.num_experts * hidden, width),
                    # The router has a row for each expert at any scale.
                    "replicated": (full_width, hidden),
                }[parallelism]
                weights.append((name, shape, parallelism))
            kinds.append(weights)
        return kinds

    def _llama_layer(self) -> list[_Weight]:
        hidden, ffn, kv_width = self.hidden, self.ffn, self.kv_width
        return [
            ("input_layernorm", (hidden,), "replicated"),
            ("self_attn.q_proj", (hidden, hidden), "column"),
            ("self_attn.k_proj", (kv_width, hidden), "column"),
            ("self_attn.v_proj", (kv_width, hidden), "column"),
            ("self_attn.o_proj", (hidden, hidden), "row"),
            ("post_attention_layernorm", (hidden,), "replicated"),
            ("mlp.gate_proj", (ffn, hidden), "column"),
            ("mlp.up_proj", (ffn, hidden), "column"),
            ("mlp.down_proj", (hidden, ffn), "row"),
        ]


class Sharding(NamedTuple):
    """How a tensor is split in any layer. Ranks count from the pipeline stage's first."""

    chunks: Ints  # (chunks, 2, dimensions): offsets, then sizes.
    ranks: Ints


def first_ranks(model: CheckpointModel) -> list[int]:
    """For each layer, the first rank of its pipeline stage."""
    stages = range(model.pipeline_parallel)
    return [stage * model.tensor_parallel for stage in stages for _ in model.stage_layers(stage)]


def shard(tensor: Tensor, model: CheckpointModel, *, with_replicas: bool) -> Sharding:
    """Split a tensor over ranks. A save skips replicas; a restore fills them all."""
    flat = tensor.parallelism == "flat"
    model_ranks = model.replica_ranks if flat else model.tensor_parallel
    model_rank, replica = np.indices((model_ranks, model.data_parallel)).reshape(2, -1)
    chunks = np.zeros((len(replica), 2, len(tensor.shape)), np.int64)
    chunks[:, 1] = tensor.shape
    is_copy = np.zeros(len(replica), bool)

    if tensor.parallelism == "replicated":
        is_copy |= model_rank > 0
    else:
        _narrow(chunks[:, :, int(tensor.parallelism in ("row", "expert"))], model_rank, model_ranks)
    # Neighbouring replicas hold different experts; every `ep`-th holds the same ones.
    ep = Layout.of(model).ep if tensor.parallelism == "expert" else 1
    copy, expert_rank = np.divmod(replica, ep)
    _narrow(chunks[:, :, 0], expert_rank, ep)
    if flat or model.zero_stage == 3:
        _narrow(chunks[:, :, 0], copy, model.data_parallel // ep)
    else:
        is_copy |= copy > 0

    kept = chunks[:, 1].all(axis=1) & (with_replicas | ~is_copy)
    return Sharding(chunks[kept], (replica * model.replica_ranks + model_rank)[kept])


def _narrow(spans: Ints, part: Ints, parts: int) -> None:
    """Shrink each (offset, size) to its own one of `parts` parts; the first ones are longer."""
    each, extra = np.divmod(spans[:, 1], parts)
    spans[:, 0] += part * each + np.minimum(part, extra)
    spans[:, 1] = each + (part < extra)
