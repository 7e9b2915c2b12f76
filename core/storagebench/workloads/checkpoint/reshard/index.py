"""The index of a sharded checkpoint: each tensor's chunks, and where they lie in the files."""

from collections.abc import Iterator
from functools import cached_property
from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
from pydantic import BaseModel, Field, ValidationError, ValidationInfo, model_validator

from storagebench.checkpoint.boxes import Ints
from storagebench.checkpoint.planner import plan_reads
from storagebench.errors import RunFailed
from storagebench.mlperf.checkpoint_models import CheckpointModel
from storagebench.storage.store import Store
from storagebench.workloads.checkpoint.own_model import OwnModel
from storagebench.workloads.checkpoint.reshard.layout import Layout
from storagebench.workloads.checkpoint.reshard.tensors import Sharding, Tensor, first_ranks, shard

INDEX_NAME = "index.json"
SHARD_FILE_PATTERN = r"rank_\d+\.shards"
_Count = Annotated[int, Field(ge=0, lt=1 << 62)]
# Tensors of any other parallelism are matrices.
_DIMENSIONS = {"flat": (1,), "replicated": (1, 2)}


def shard_file_name(rank: int) -> str:
    return f"rank_{rank}.shards"


class _StoredSharding(BaseModel, frozen=True):
    chunks: list[tuple[list[_Count], list[_Count]]] = Field(min_length=1)
    ranks: list[_Count]


class _Entry(BaseModel, frozen=True):
    tensor: Tensor
    sharding: _Count
    first_rank: _Count


class SavedTensor(NamedTuple):
    tensor: Tensor
    sharding: int
    files: Ints  # For each chunk: the rank whose file holds it, and its offset in that file.
    offsets: Ints


class ShardIndex(BaseModel, frozen=True):
    """Where each tensor chunk is. A rank's file holds its chunks row-major, in this order."""

    format: Literal[1] = 1
    model: OwnModel | CheckpointModel  # With the layout that saved it.
    shardings: list[_StoredSharding]
    tensors: list[_Entry] = Field(min_length=1)

    @classmethod
    def build(cls, model: CheckpointModel, tensors: list[Tensor]) -> Self:
        first_rank = first_ranks(model)
        numbers: dict[object, int] = {}
        shardings: list[_StoredSharding] = []
        entries = []
        for tensor in tensors:
            number = numbers.setdefault((tensor.shape, tensor.parallelism), len(numbers))
            if number == len(shardings):
                chunks, ranks = shard(tensor, model, with_replicas=False)
                shardings.append(_StoredSharding(chunks=chunks.tolist(), ranks=ranks.tolist()))
            entry = _Entry(tensor=tensor, sharding=number, first_rank=first_rank[tensor.layer])
            entries.append(entry)
        return cls(model=model, shardings=shardings, tensors=entries)

    @classmethod
    def read(cls, store: Store, folder: str, model: CheckpointModel) -> Self:
        """Parse a stored index, and check that this model and layout saved it."""
        reason, remedy = "It is missing", "Check that the target is still mounted, or save again."
        try:
            if (content := store.get_metadata(folder + INDEX_NAME)) is not None:
                return cls.model_validate_json(content, context=model)
        except ValidationError as error:
            reason = error.errors()[0]["msg"].removeprefix("Value error, ")
            remedy = "Save the checkpoint again."
        raise RunFailed(
            f"The index {store.location.describe(folder + INDEX_NAME)} cannot be used. "
            f"{reason.rstrip('.')}.",
            remedy,
        )

    @property
    def layout(self) -> Layout:
        return Layout.of(self.model)

    @property
    def chunk_count(self) -> int:
        return sum(len(self.shardings[entry.sharding].ranks) for entry in self.tensors)

    def to_bytes(self) -> bytes:
        return self.model_dump_json().encode()

    @cached_property
    def arrays(self) -> list[Sharding]:
        return [Sharding(np.array(s.chunks), np.array(s.ranks)) for s in self.shardings]

    def saved_tensors(self) -> Iterator[SavedTensor]:
        return self._place(np.zeros(self.model.closed_ranks, np.int64))

    def file_sizes(self) -> list[int]:
        """The size of each rank's file."""
        sizes = np.zeros(self.model.closed_ranks, np.int64)
        for _ in self._place(sizes):
            pass
        return [int(size) for size in sizes]

    def _place(self, file_ends: Ints) -> Iterator[SavedTensor]:
        elements = [sharding.chunks[:, 1].prod(axis=1) for sharding in self.arrays]
        for entry in self.tensors:
            files = self.arrays[entry.sharding].ranks + entry.first_rank
            yield SavedTensor(entry.tensor, entry.sharding, files, file_ends[files])
            file_ends[files] += elements[entry.sharding] * entry.tensor.element_bytes

    @model_validator(mode="after")
    def _check_consistency(self, info: ValidationInfo) -> Self:
        """Check the index, so that a restore can be planned from it on any layout."""
        if info.context not in (None, self.model):
            raise ValueError("It is of another model or layout than the manifest says")
        if any(len(set(stored.ranks)) < len(stored.ranks) for stored in self.shardings):
            raise ValueError("A rank has two chunks of one tensor")
        if sum(entry.tensor.size_bytes for entry in self.tensors) >= 1 << 62:
            raise ValueError("Its tensors are too large")
        last_ranks = [ranks.max(initial=0) for _, ranks in self.arrays]
        kinds: dict[int, object] = {}
        for entry in self.tensors:
            name, shape, element_bytes, parallelism, layer = entry.tensor
            if entry.sharding >= len(self.arrays):
                raise ValueError(f"{name} has no sharding")
            chunks, ranks = self.arrays[entry.sharding]
            if entry.sharding not in kinds:
                kinds[entry.sharding] = shape, parallelism
                plan_reads(chunks, [[[0] * len(shape), shape]])
                if (chunks.sum(axis=1) > shape).any():
                    raise ValueError(f"A chunk lies outside {name}")
            if (
                kinds[entry.sharding] != (shape, parallelism)
                or chunks.shape != (len(ranks), 2, len(shape))
                or len(shape) not in _DIMENSIONS.get(parallelism, (2,))
                or last_ranks[entry.sharding] + entry.first_rank >= self.model.closed_ranks
                or not 0 <= layer <= self.model.num_layers + 2
                or not 0 < element_bytes <= entry.tensor.size_bytes < 1 << 60
            ):
                raise ValueError(f"{name} does not fit its sharding")
        return self
