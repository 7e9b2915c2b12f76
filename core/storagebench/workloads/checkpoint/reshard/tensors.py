"""A model's named tensors, at its real size or scaled to a given checkpoint size."""

import bisect
import math
from typing import Literal, NamedTuple

from storagebench.mlperf.checkpoint_models import OPTIMIZER_BYTES, WEIGHT_BYTES, CheckpointModel

# Megatron's terms. Weights are stored as (outputs, inputs), so a column-parallel one is cut along
# its first axis, and a row-parallel one along its second, into slices of every stored row.
Parallelism = Literal["column", "row", "replicated", "flat"]
_OPTIMIZER_STATES = ("master_weights", "exp_avg", "exp_avg_sq")


class Tensor(NamedTuple):
    name: str
    shape: tuple[int, ...]
    element_bytes: int
    parallelism: Parallelism
    layer: int  # As `CheckpointModel.stage_layers` counts; 0 for the flat tensors.

    @property
    def size_bytes(self) -> int:
        return math.prod(self.shape) * self.element_bytes


class Dimensions(NamedTuple):
    layers: int
    hidden: int
    ffn: int
    kv_width: int
    vocab: int

    @classmethod
    def of(cls, model: CheckpointModel) -> "Dimensions":
        widths = model.hidden_size, model.ffn_hidden_size, model.kv_width, model.vocab_size
        return cls(model.num_layers, *widths)

    @property
    def parameters(self) -> int:
        per_layer = sum(math.prod(shape) for _, shape, _ in self._layer_weights())
        return self.layers * per_layer + (2 * self.vocab + 1) * self.hidden

    @property
    def checkpoint_bytes(self) -> int:
        return self.parameters * (WEIGHT_BYTES + OPTIMIZER_BYTES)

    def tensors(self) -> list[Tensor]:
        """Weights under their Hugging Face names, then the optimizer's flat states."""
        table = (self.vocab, self.hidden)
        state_bytes = OPTIMIZER_BYTES // len(_OPTIMIZER_STATES)
        return [
            Tensor("model.embed_tokens.weight", table, WEIGHT_BYTES, "column", 0),
            *(
                Tensor(f"model.layers.{n}.{name}.weight", shape, WEIGHT_BYTES, parallelism, n + 1)
                for n in range(self.layers)
                for name, shape, parallelism in self._layer_weights()
            ),
            Tensor("lm_head.weight", table, WEIGHT_BYTES, "column", self.layers + 1),
            Tensor("model.norm.weight", table[1:], WEIGHT_BYTES, "replicated", self.layers + 2),
            *(
                Tensor(f"optimizer.{state}", (self.parameters,), state_bytes, "flat", 0)
                for state in _OPTIMIZER_STATES
            ),
        ]

    def scaled_to(self, size_bytes: int) -> "Dimensions":
        """The same layers with the widths in proportion, as near to `size_bytes` as they come.

        The hidden size moves the total in coarse steps, the feed-forward width takes up most of
        what is left, and the vocabulary the rest.
        """

        def with_hidden(hidden: int) -> Dimensions:
            widths = (max(1, width * hidden // self.hidden) for width in self[1:])
            return Dimensions(self.layers, *widths)

        fitting = bisect.bisect_right(
            range(1, 1 << 31), size_bytes, key=lambda n: with_hidden(n).checkpoint_bytes
        )
        scaled = with_hidden(max(1, fitting))
        for name, rounded in (("ffn", math.floor), ("vocab", round)):
            width = getattr(scaled, name)
            step = scaled._replace(**{name: width + 1}).checkpoint_bytes - scaled.checkpoint_bytes
            width += rounded((size_bytes - scaled.checkpoint_bytes) / step)
            scaled = scaled._replace(**{name: max(1, width)})
        return scaled

    def _layer_weights(self) -> list[tuple[str, tuple[int, ...], Parallelism]]:
        _, hidden, ffn, kv_width, _ = self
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
