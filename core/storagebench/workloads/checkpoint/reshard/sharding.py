"""Which chunk of each tensor each rank of a layout holds."""

from typing import NamedTuple

import numpy as np

from storagebench.checkpoint.boxes import Ints
from storagebench.mlperf.checkpoint_models import CheckpointModel
from storagebench.workloads.checkpoint.reshard.layout import Layout
from storagebench.workloads.checkpoint.reshard.tensors import Tensor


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
