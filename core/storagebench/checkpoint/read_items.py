"""Our planner behind the signature of PyTorch's, giving the same items in the same order."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain
from types import SimpleNamespace
from typing import Any

import numpy as np

from storagebench.checkpoint.boxes import Ints
from storagebench.checkpoint.planner import BadChunks, plan_reads
from storagebench.errors import missing_extra

# Up to this many local chunks, a scan of the saved ones beats the fixed cost of arrays.
_FEW_LOCAL_CHUNKS = 4
# The same holds up to this many pairs of a local and a saved chunk.
_FEW_PAIRS = 2048


@cache
def torch_parts() -> SimpleNamespace:
    """The parts of PyTorch that planning needs, imported on first use."""
    try:
        import torch
        from torch.distributed.checkpoint import DefaultLoadPlanner, planner, planner_helpers
        from torch.distributed.tensor import DTensor
    except ImportError:
        raise missing_extra("Planning for PyTorch", "pytorch") from None
    return SimpleNamespace(
        Size=torch.Size,
        DTensor=DTensor,
        DefaultLoadPlanner=DefaultLoadPlanner,
        LoadPlan=planner.LoadPlan,
        ReadItem=planner.ReadItem,
        MetadataIndex=planner.MetadataIndex,
        TENSOR=planner.LoadItemType.TENSOR,
        helpers=planner_helpers,
    )


def create_read_items_for_chunk_list(
    fqn: str, checkpoint_md: Any, local_chunks: list[Any]
) -> list[Any]:
    """The `ReadItem`s that fill `local_chunks` from the chunks of a `TensorStorageMetadata`."""
    saved_chunks = checkpoint_md.chunks
    if not local_chunks or not saved_chunks:
        return []
    if len(local_chunks) <= _FEW_LOCAL_CHUNKS or len(local_chunks) * len(saved_chunks) < _FEW_PAIRS:
        return _by_scanning(fqn, saved_chunks, local_chunks)
    items = _by_arrays(fqn, saved_chunks, local_chunks)
    if items is None:
        items = torch_parts().helpers.create_read_items_for_chunk_list(
            fqn, checkpoint_md, local_chunks
        )
    return items


def _by_scanning(fqn: str, saved_chunks: list[Any], local_chunks: list[Any]) -> list[Any]:
    torch = torch_parts()
    size, index_of = torch.Size, torch.MetadataIndex
    found = []
    for number, local in enumerate(local_chunks):
        hits: Any = enumerate(saved_chunks)
        for axis, start in enumerate(local.offsets):
            end = start + local.sizes[axis]
            hits = [
                (at, saved)
                for at, saved in hits
                if (first := saved.offsets[axis]) < end and first + saved.sizes[axis] > start
            ]
        found += [(number, local, at, saved) for at, saved in hits]
    if len(found) > 1 and (axes := range(len(local_chunks[0].offsets))):
        # PyTorch sweeps along the longest axis, which sets the order of its items.
        chunks = local_chunks + saved_chunks
        ends = [max([c.offsets[axis] + c.sizes[axis] for c in chunks]) for axis in axes]
        axis = ends.index(max(ends))
        found.sort(key=lambda f: (f[1].offsets[axis], f[0], f[3].offsets[axis] + f[3].sizes[axis]))

    items = []
    for number, local, at, saved in found:
        within_local, within_saved, lengths = [], [], []
        spans = zip(local.offsets, local.sizes, saved.offsets, saved.sizes, strict=True)
        for local_start, local_size, saved_start, saved_size in spans:
            start = max(local_start, saved_start)
            within_local.append(start - local_start)
            within_saved.append(start - saved_start)
            lengths.append(min(local_start + local_size, saved_start + saved_size) - start)
        target, source = index_of(fqn, local.offsets, number), index_of(fqn, saved.offsets, at)
        items.append(
            torch.ReadItem(
                torch.TENSOR, target, size(within_local), source, size(within_saved), size(lengths)
            )
        )
    return items


def _by_arrays(fqn: str, saved_chunks: list[Any], local_chunks: list[Any]) -> list[Any] | None:
    """None for scalars, empty chunks, holes and overlaps, where PyTorch has its own rules."""
    saved, wanted = _as_array(saved_chunks), _as_array(local_chunks)
    if not (saved.size and saved[:, 1].all() and wanted[:, 1].all()):
        return None
    try:
        plan = plan_reads(saved, wanted)
    except BadChunks:
        return None
    saved_ends = saved[:, 0] + saved[:, 1]
    axis = np.maximum(saved_ends.max(axis=0), (wanted[:, 0] + wanted[:, 1]).max(axis=0)).argmax()
    order = np.lexsort(
        (saved_ends[plan.saved_index, axis], plan.wanted_index, wanted[plan.wanted_index, 0, axis])
    )

    torch = torch_parts()
    # Sizes and indexes cannot be changed, so items share the equal ones.
    sizes = cache(torch.Size)
    within_local, within_saved, lengths = (
        map(sizes, zip(*column[order].T.tolist(), strict=True))
        for column in (plan.wanted_offset, plan.saved_offset, plan.length)
    )
    targets = _indexes(fqn, local_chunks, plan.wanted_index[order])
    sources = _indexes(fqn, saved_chunks, plan.saved_index[order])
    columns = zip(targets, within_local, sources, within_saved, lengths, strict=True)
    # The constructors of these frozen classes would take half of the time, so fill in the fields.
    items = list(map(object.__new__, [torch.ReadItem] * len(order)))
    for item, values in zip(items, columns, strict=True):
        fields = item.__dict__
        fields["type"] = torch.TENSOR
        (
            fields["dest_index"],
            fields["dest_offsets"],
            fields["storage_index"],
            fields["storage_offsets"],
            fields["lengths"],
        ) = values
    return items


def _as_array(chunks: Sequence[Any]) -> Ints:
    numbers = chain.from_iterable([part for c in chunks for part in (c.offsets, c.sizes)])
    return np.fromiter(numbers, np.int64).reshape(len(chunks), 2, len(chunks[0].offsets))


def _indexes(fqn: str, chunks: list[Any], picks: Ints) -> Iterator[Any]:
    torch, numbers, made = torch_parts(), picks.tolist(), {}
    for number in set(numbers):
        made[number] = index = object.__new__(torch.MetadataIndex)
        fields, offsets = index.__dict__, chunks[number].offsets
        fields["fqn"], fields["index"] = fqn, number
        fields["offset"] = offsets if type(offsets) is torch.Size else torch.Size(offsets)
    return map(made.__getitem__, numbers)
