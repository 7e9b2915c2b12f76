"""The KV-cache models, and their sizes as MLPerf counts them and as inference engines hold them."""

from dataclasses import dataclass
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from storagebench.settings import Settings, Size
from storagebench.units import GIB

KvDtype = Literal["float32", "float16", "bfloat16", "int8", "fp8"]
ELEMENT_BYTES: dict[str, int] = {"float32": 4, "float16": 2, "bfloat16": 2, "int8": 1, "fp8": 1}
# vLLM's default: weights and KV cache share this much of each GPU.
GPU_MEMORY_SHARE = 0.9

Count = Annotated[int, Field(ge=1, le=1 << 24)]
OptionalCount = Annotated[int, Field(ge=0, le=1 << 24)]


@dataclass(frozen=True)
class RankLayout:
    """What one tensor-parallel rank of a real engine holds."""

    tensor_parallel: int
    offloaded_shards: int
    """Ranks that save their KV: one with MLA, else all, even those that hold the same head."""
    full_bytes_per_token: int
    window_bytes_per_token: int
    """The sliding-window layers, which keep only the last `window_tokens` of a sequence."""
    window_tokens: int
    weights_bytes: int

    @property
    def bytes_per_token(self) -> int:
        return self.full_bytes_per_token + self.window_bytes_per_token

    def sequence_bytes(self, tokens: int) -> int:
        """What it takes to continue from the end of `tokens` tokens: a sequence, or one block."""
        in_window = min(tokens, self.window_tokens)
        return tokens * self.full_bytes_per_token + in_window * self.window_bytes_per_token

    def gpu_room_bytes(self, gpu_bytes: int) -> int:
        """One GPU's room for KV beside its part of the weights; 0 if they leave none."""
        return max(0, int(gpu_bytes * GPU_MEMORY_SHARE) - self.weights_bytes)


class CacheGroup(Settings):
    """Layers that keep the same thing for a token."""

    layers: Count
    kv_heads: Count = 1
    elements: int = Field(ge=1, le=1 << 25, description="Of one head: its key and its value")
    dtype: KvDtype | None = Field(None, description="Set where it does not follow the model's")
    windowed: bool = False
    tokens_per_entry: Count = Field(1, description="Above 1 where tokens are compressed")

    def rank_bytes_per_token(self, model_dtype: KvDtype, tensor_parallel: int) -> int:
        """A rank holds whole KV heads, at least one, and so the whole of an MLA latent."""
        heads = -(-self.kv_heads // tensor_parallel)
        entry_bytes = heads * self.elements * ELEMENT_BYTES[self.dtype or model_dtype]
        return -(-self.layers * entry_bytes // self.tokens_per_entry)


class KvModel(Settings):
    """A transformer's attention shape. The first ten fields are those of MLPerf's config.yaml."""

    name: str = Field(min_length=1, max_length=200)
    num_layers: Count
    hidden_dim: Count
    num_heads: Count
    kv_heads: Count
    kv_dim_per_head: OptionalCount = Field(0, description="0 means hidden-dim / num-heads")
    dtype: KvDtype = "float16"
    attention_type: Literal["mha", "gqa", "mla"] = "gqa"
    kv_lora_rank: OptionalCount = 0
    qk_rope_head_dim: OptionalCount = 0
    window_layers: OptionalCount = Field(0, description="Layers with a sliding window")
    window_tokens: OptionalCount = 0
    cache_groups: tuple[CacheGroup, ...] = Field(
        (), description="Where layers differ, these give the size in place of the shape above"
    )
    max_context_tokens: int | None = Field(None, ge=1)
    weights_size: Size | None = Field(None, ge=0, description="The weights as they are served")
    total_parameters: int | None = Field(None, ge=1, le=1 << 50)
    active_parameters: int | None = Field(None, ge=1, le=1 << 50, description="Used by one token")

    @model_validator(mode="after")
    def _check_shape(self) -> Self:
        if self.attention_type == "mla" and not self.kv_lora_rank and not self.cache_groups:
            raise ValueError("attention-type mla needs kv-lora-rank")
        if self.attention_type != "mla" and (self.kv_lora_rank or self.qk_rope_head_dim):
            raise ValueError("kv-lora-rank and qk-rope-head-dim need attention-type mla")
        if self.kv_heads > self.num_heads:
            raise ValueError("kv-heads cannot exceed num-heads")
        if not self.head_dim:
            raise ValueError("num-heads cannot exceed hidden-dim")
        if self.window_layers > self.num_layers:
            raise ValueError("window-layers cannot exceed num-layers")
        windowed = sum(group.layers for group in self._groups() if group.windowed)
        if self.window_layers not in (0, windowed):
            raise ValueError("window-layers differs from the windowed layers in cache-groups")
        if bool(windowed) != bool(self.window_tokens):
            layers = "windowed cache-groups" if self.cache_groups else "window-layers"
            raise ValueError(f"{layers} and window-tokens go together")
        return self

    @property
    def head_dim(self) -> int:
        return self.kv_dim_per_head or self.hidden_dim // self.num_heads

    @property
    def bytes_per_token(self) -> int:
        """One copy of a token's KV, over every layer."""
        return sum(group.rank_bytes_per_token(self.dtype, 1) for group in self._groups())

    def with_dtype(self, dtype: KvDtype | None) -> Self:
        """The same model with its cache held in another element type."""
        return self.model_copy(update={"dtype": dtype}) if dtype else self

    def mlperf_rank_bytes(self, tokens: int, tensor_parallel: int) -> int:
        """MLPerf's object size: an even split, whatever the attention type and windows."""
        return tokens * self.bytes_per_token // tensor_parallel

    def rank_layout(self, tensor_parallel: int) -> RankLayout:
        token_bytes = {False: 0, True: 0}
        for group in self._groups():
            token_bytes[group.windowed] += group.rank_bytes_per_token(self.dtype, tensor_parallel)
        return RankLayout(
            tensor_parallel=tensor_parallel,
            offloaded_shards=1 if self.attention_type == "mla" else tensor_parallel,
            full_bytes_per_token=token_bytes[False],
            window_bytes_per_token=token_bytes[True],
            window_tokens=self.window_tokens,
            weights_bytes=(self.weights_size or 0) // tensor_parallel,
        )

    def _groups(self) -> tuple[CacheGroup, ...]:
        if self.cache_groups:
            return self.cache_groups
        heads, elements = self.kv_heads, 2 * self.head_dim
        if self.attention_type == "mla":
            heads, elements = 1, self.kv_lora_rank + self.qk_rope_head_dim
        counts = {False: self.num_layers - self.window_layers, True: self.window_layers}
        return tuple(
            CacheGroup(layers=layers, kv_heads=heads, elements=elements, windowed=windowed)
            for windowed, layers in counts.items()
            if layers
        )


_COLUMNS = (
    "name num_layers hidden_dim num_heads kv_heads kv_dim_per_head max_context_tokens weights_size"
)
# Weights are parameters x 2 bytes, except where a model is published in a smaller type:
# DeepSeek-V3 in fp8 and gpt-oss in MXFP4. tiny-1b is MLPerf's invention.
_ROWS = (
    ("tiny-1b", 12, 1024, 8, 4, 128, None, 2 * 1_000_000_000),
    ("mistral-7b", 32, 4096, 32, 8, 128, 32_768, 2 * 7_241_732_096),
    ("llama2-7b", 32, 4096, 32, 32, 128, 4_096, 2 * 6_738_415_616),
    ("llama3.1-8b", 32, 4096, 32, 8, 128, 131_072, 2 * 8_030_261_248),
    ("llama3.1-70b-instruct", 80, 8192, 64, 8, 128, 131_072, 2 * 70_553_706_496),
    ("llama3.1-405b", 126, 16384, 128, 8, 128, 131_072, 2 * 405_853_388_800),
    ("deepseek-v3", 61, 7168, 128, 128, 0, 163_840, 671_000_000_000),
    ("qwen3-32b", 64, 5120, 64, 8, 128, 40_960, 2 * 32_762_123_264),
    ("qwen3-235b-a22b", 94, 4096, 64, 4, 128, 40_960, 2 * 235_093_634_560),
    ("gpt-oss-120b", 36, 2880, 64, 8, 64, 131_072, int(60.8 * GIB)),
    ("gpt-oss-20b", 24, 2880, 64, 8, 64, 131_072, int(12.8 * GIB)),
)
_PARTICULARS: dict[str, dict[str, object]] = {
    "mistral-7b": {"window_layers": 32, "window_tokens": 4096},
    "llama2-7b": {"attention_type": "mha"},
    "deepseek-v3": {"attention_type": "mla", "kv_lora_rank": 512, "qk_rope_head_dim": 64},
    "gpt-oss-120b": {"window_layers": 18, "window_tokens": 128},
    "gpt-oss-20b": {"window_layers": 12, "window_tokens": 128},
}
# Total and active parameters, as their makers round them. The rest are dense, in 16 bits.
_WITH_EXPERTS = {
    "deepseek-v3": (671e9, 37e9),
    "qwen3-235b-a22b": (235e9, 22e9),
    "gpt-oss-120b": (116.8e9, 5.1e9),
    "gpt-oss-20b": (20.9e9, 3.6e9),
}


def _built_in(row: tuple[object, ...]) -> KvModel:
    fields = dict(zip(_COLUMNS.split(), row, strict=True))
    name, dense = str(fields["name"]), int(str(fields["weights_size"])) // 2
    total, active = _WITH_EXPERTS.get(name, (dense, dense))
    counts = {"total_parameters": total, "active_parameters": active}
    return KvModel.parse(fields | counts | _PARTICULARS.get(name, {}))


KV_MODELS = {model.name: model for model in map(_built_in, _ROWS)}
