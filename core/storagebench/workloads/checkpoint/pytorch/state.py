"""A process's tensors, and the planners that tell PyTorch where each lies in its whole tensor.

The state dict holds plain tensors, as Megatron's does, so that any layout can be expressed.
"""

import math
from collections.abc import Callable, Iterable
from time import perf_counter_ns
from typing import Any, NamedTuple

import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.metadata import MetadataIndex, TensorProperties
from torch.distributed.checkpoint.planner import TensorWriteData, WriteItem, WriteItemType
from torch.distributed.checkpoint.planner_helpers import create_read_items_for_chunk_list

from storagebench.measure.verifier import Verifier
from storagebench.workloads.checkpoint.pytorch.storage import MeteredFiles
from storagebench.workloads.checkpoint.reshard.index import ShardIndex
from storagebench.workloads.checkpoint.reshard.layout import Layout
from storagebench.workloads.checkpoint.reshard.pieces import held_chunks
from storagebench.workloads.checkpoint.reshard.tensors import Tensor
from storagebench.workloads.checkpoint.reshard.values import TensorBlock, TensorValues

_DTYPES = {1: torch.uint8, 2: torch.bfloat16, 4: torch.float32, 8: torch.float64}


class Shard(NamedTuple):
    number: int  # The tensor's place in the index.
    tensor: Tensor
    chunk: Any  # ChunkStorageMetadata
    data: Any  # torch.Tensor

    def block(self, data: Any, within: Iterable[int] = (0, 0)) -> TensorBlock:
        """The bytes of `data`, a view that begins at `within` in this shard."""
        *row, column = (at + more for at, more in zip(self.chunk.offsets, within, strict=False))
        rows = torch.atleast_2d(data).view(torch.uint8).numpy()
        return TensorBlock(self.number, sum(row), column * self.tensor.element_bytes, 0, rows)


Shards = dict[str, Shard]


def _key(name: str, offsets: Iterable[int]) -> str:
    return f"{name}{list(offsets)}"


def make_shards(
    index: ShardIndex, layout: Layout, ranks: range, on_progress: Callable[[], None]
) -> Shards:
    """The zeroed tensors of these ranks. A chunk that several of them hold is made once."""
    shards: Shards = {}
    for number, chunks in enumerate(held_chunks(index, layout, ranks)):
        tensor = index.tensors[number].tensor
        for offsets, sizes in chunks.tolist():
            on_progress()
            chunk = dcp.ChunkStorageMetadata(torch.Size(offsets), torch.Size(sizes))
            data = torch.zeros(sizes, dtype=_DTYPES[tensor.element_bytes])
            shards[_key(tensor.name, offsets)] = Shard(number, tensor, chunk, data)
    return shards


def state_dict(shards: Shards) -> dict[str, Any]:
    return {key: shard.data for key, shard in shards.items()}


class ShardSaver(dcp.DefaultSavePlanner):  # type: ignore[misc]
    def __init__(self, shards: Shards, files: MeteredFiles) -> None:
        super().__init__(flatten_state_dict=False, flatten_sharded_tensors=False)
        self._shards = shards
        self._files = files

    def create_local_plan(self) -> Any:
        items = [
            WriteItem(
                MetadataIndex(tensor.name, chunk.offsets),
                WriteItemType.SHARD,
                tensor_data=TensorWriteData(
                    chunk, TensorProperties.create_from_tensor(data), torch.Size(tensor.shape)
                ),
            )
            for _, tensor, chunk, data in self._shards.values()
        ]
        self.plan = dcp.SavePlan(items)
        return self.plan

    def lookup_object(self, index: Any) -> Any:
        # From the state dict, which in an asynchronous save is PyTorch's copy.
        data = self.state_dict[_key(index.fqn, index.offset)]
        self._files.begin_write(data.nbytes)
        return data


class ShardLoader(dcp.DefaultLoadPlanner):  # type: ignore[misc]
    """Plans with PyTorch's own function, and checks each piece once it is in its tensor."""

    def __init__(
        self, shards: Shards, files: MeteredFiles, values: TensorValues, verifier: Verifier
    ) -> None:
        super().__init__(flatten_state_dict=False, flatten_sharded_tensors=False)
        self._shards = shards
        self._files = files
        self._values = values
        self._verifier = verifier
        self.metadata_read_ns = self.planned_ns = 0

    def create_local_plan(self) -> Any:
        self.metadata_read_ns = perf_counter_ns()
        saved, items = self.metadata.state_dict_metadata, []
        for _, tensor, chunk, _ in self._shards.values():
            items += create_read_items_for_chunk_list(tensor.name, saved[tensor.name], [chunk])
        return dcp.LoadPlan(items)

    def finish_plan(self, new_plan: Any) -> Any:
        self.planned_ns = perf_counter_ns()
        return new_plan

    def lookup_tensor(self, index: Any) -> Any:
        return self.state_dict[_key(index.fqn, index.offset)]

    def commit_tensor(self, read_item: Any, tensor: Any) -> None:
        source, destination = read_item.storage_index, read_item.dest_index
        saved_chunk = self.metadata.state_dict_metadata[source.fqn].chunks[source.index]
        self._files.end_read(math.prod(saved_chunk.sizes) * tensor.element_size())
        if self._verifier.mode != "off":
            started_ns = perf_counter_ns()
            shard = self._shards[_key(destination.fqn, destination.offset)]
            block = shard.block(tensor, read_item.dest_offsets)
            piece = _Piece(block, self._values)
            self._verifier.check(self._files.key, piece, 0, memoryview(b""))
            self._verifier.meters.add("data_wait_ns", perf_counter_ns() - started_ns)


class _Piece(NamedTuple):
    """The `Content` of a restored piece. It checks its own block, not a buffer."""

    block: TensorBlock
    values: TensorValues

    def fill(self, buffer: memoryview, offset: int) -> None:
        self.values.fill(self.block)

    def first_mismatch(self, data: memoryview, offset: int, *, sampled: bool) -> int | None:
        wrong = self.values.first_mismatch(self.block, sampled=sampled)
        return None if wrong is None else wrong[0] * len(self.block.data[0]) + wrong[1]

    def checked_bytes(self, data: memoryview, offset: int) -> int:
        return self.block.data.size

    def describe(self, offset: int) -> str:
        return self.values.element_name(self.block, *divmod(offset, len(self.block.data[0])))
