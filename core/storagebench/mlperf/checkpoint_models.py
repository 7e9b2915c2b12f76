"""The checkpoint models, and the files that each rank writes for one, from their architecture."""

from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer, model_validator

from storagebench.settings import Settings

WEIGHT_BYTES = 2
# Three fp32 values per parameter: the master weight and Adam's two moments.
OPTIMIZER_BYTES = 12

Dimension = Annotated[int, Field(ge=1, le=1 << 24)]
Degree = Annotated[int, Field(ge=1, le=4096)]
OptimizerBytes = Annotated[int, Field(ge=0, le=64)]


class RankFile(NamedTuple):
    name: str
    size_bytes: int
    content: Literal["model", "optimizer"]


class CheckpointModel(Settings):
    """A transformer and the parallel layout that it is trained on."""

    name: str = Field(min_length=1, max_length=64)
    num_layers: Degree
    hidden_size: Dimension
    ffn_hidden_size: Dimension
    num_attention_heads: Degree
    num_kv_heads: Degree
    vocab_size: Dimension = 128256
    tensor_parallel: Degree = 1
    pipeline_parallel: Degree = 1
    data_parallel: Degree = 1
    zero_stage: Literal[1, 3] = 3
    optimizer_bytes: OptimizerBytes = OPTIMIZER_BYTES

    @model_serializer(mode="wrap")
    def _without_usual_optimizer(self, serialize: SerializerFunctionWrapHandler) -> Any:
        """Keeps a model's stored form equal to that of runs from before the field existed."""
        values = serialize(self)
        if self.optimizer_bytes == OPTIMIZER_BYTES:
            values.pop("optimizer-bytes", None)
        return values

    @model_validator(mode="after")
    def _check_shape(self) -> Self:
        if self.pipeline_parallel > self.num_layers:
            raise ValueError("pipeline-parallel cannot exceed num-layers")
        if self.num_attention_heads > self.hidden_size:
            raise ValueError("num-attention-heads cannot exceed hidden-size")
        return self

    @property
    def replica_ranks(self) -> int:
        """The ranks that hold one copy of the model: TP x PP."""
        return self.tensor_parallel * self.pipeline_parallel

    @property
    def closed_ranks(self) -> int:
        return self.replica_ranks * self.data_parallel

    @property
    def kv_width(self) -> int:
        return self.hidden_size // self.num_attention_heads * self.num_kv_heads

    @property
    def parameters(self) -> int:
        hidden = self.hidden_size
        per_layer = 2 * hidden + sum(self._layer_matrices())
        return 2 * self.vocab_size * hidden + hidden + self.num_layers * per_layer

    def is_subset(self, ranks: int) -> bool:
        """Whether so few ranks write only a part of the checkpoint."""
        return ranks < self.closed_ranks

    def data_parallel_on(self, ranks: int) -> int:
        """The data parallelism on `ranks` ranks. A subset run keeps that of the CLOSED run."""
        return max(self.data_parallel, ranks // self.replica_ranks)

    def stage_layers(self, stage: int) -> range:
        """A pipeline stage's layers; 0 is the embedding, L+1 the output head, L+2 the last norm."""
        each, extra = divmod(self.num_layers, self.pipeline_parallel)
        first = 1 + stage * each + min(stage, extra)
        end = first + each + (stage < extra)
        is_last = stage == self.pipeline_parallel - 1
        return range(0 if stage == 0 else first, end + 2 if is_last else end)

    def rank_files(self, rank: int, ranks: int) -> list[RankFile]:
        """What `rank` writes for one checkpoint of a run on `ranks` ranks, in writing order."""
        replica, model_rank = divmod(rank, self.replica_ranks)
        data_parallel = self.data_parallel_on(ranks)
        shards = data_parallel if self.zero_stage == 3 else 1
        layers = self.stage_layers(model_rank // self.tensor_parallel)
        layer_bytes = {layer: self._layer_bytes(layer, shards) for layer in layers}
        partition = f"zero_pp_rank_{replica}_mp_rank_{model_rank}"

        if self.zero_stage == 3:
            weights = {partition: sum(layer_bytes.values())}
        elif replica > 0:
            weights = {}
        elif self.pipeline_parallel > 1:
            weights = {f"layer_{n}-model_{model_rank}": size for n, size in layer_bytes.items()}
        else:
            weights = {f"model_{model_rank}": sum(layer_bytes.values())}

        owned = self.parameters // (self.replica_ranks * data_parallel) + 5 * self.hidden_size
        return [
            *(RankFile(f"{stem}_model_states.pt", size, "model") for stem, size in weights.items()),
            RankFile(f"{partition}_optim_states.pt", self.optimizer_bytes * owned, "optimizer"),
        ]

    def checkpoint_bytes(self, ranks: int) -> int:
        """The size of one checkpoint. Replicas after the first are alike, so two are computed."""
        width = self.replica_ranks
        sizes = [
            sum(file.size_bytes for file in self.rank_files(rank, ranks))
            for rank in range(min(ranks, 2 * width))
        ]
        more_replicas, more_ranks = divmod(max(ranks - width, 0), width)
        first, second = sizes[:width], sizes[width:]
        return sum(first) + more_replicas * sum(second) + sum(second[:more_ranks])

    def _layer_matrices(self) -> tuple[int, ...]:
        hidden, ffn = self.hidden_size, self.ffn_hidden_size
        qkv = hidden * (hidden + 2 * self.kv_width)
        return qkv, hidden * hidden, 2 * ffn * hidden, ffn * hidden

    def _layer_bytes(self, layer: int, shards: int) -> int:
        # Each tensor is floored on its own, as DLIO does; the published totals depend on it.
        ways = self.tensor_parallel * shards
        norm = self.hidden_size // shards
        if layer in (0, self.num_layers + 1):
            return WEIGHT_BYTES * (self.vocab_size * self.hidden_size // ways)
        if layer == self.num_layers + 2:
            return WEIGHT_BYTES * norm
        return WEIGHT_BYTES * (2 * norm + sum(size // ways for size in self._layer_matrices()))


# MLPerf's shapes, which differ from the released Llama 3 models'.
_COLUMNS = (
    "name num_layers hidden_size ffn_hidden_size num_attention_heads num_kv_heads "
    "tensor_parallel pipeline_parallel data_parallel zero_stage"
)
_ROWS = (
    ("llama3-8b", 32, 4096, 14336, 32, 8, 1, 1, 8, 3),
    ("llama3-70b", 80, 8192, 28672, 128, 8, 8, 1, 8, 3),
    ("llama3-405b", 126, 16384, 53248, 128, 8, 8, 32, 2, 1),
    ("llama3-1t", 128, 25872, 98304, 192, 32, 8, 64, 2, 1),
)
CHECKPOINT_MODELS = {
    row[0]: CheckpointModel.parse(dict(zip(_COLUMNS.split(), row, strict=True))) for row in _ROWS
}
