"""Which pieces of which saved chunks make up each wanted chunk of a tensor."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from storagebench.checkpoint.boxes import (
    Boxes,
    Ints,
    Pairs,
    batches,
    grid_pairs,
    overlapping_pairs,
)
from storagebench.checkpoint.cut_tree import cut_tree_pairs
from storagebench.errors import Refused

_MAX_COORDINATE = np.iinfo(np.int64).max
_SHAPE_REMEDY = "Pass integers of shape (chunks, 2, dimensions): each chunk's offsets, then sizes."


class BadChunks(Refused, ValueError):
    """The chunks are malformed, or the saved ones do not cover a wanted one exactly once."""


@dataclass(frozen=True, eq=False)
class ReadPlan:
    """One read a row, ordered by wanted and then saved index. The arrays are read-only int64.

    Read `length` elements at `saved_offset` within saved chunk `saved_index`, and put them at
    `wanted_offset` within wanted chunk `wanted_index`.
    """

    wanted_index: Ints
    saved_index: Ints
    saved_offset: Ints
    wanted_offset: Ints
    length: Ints

    def __post_init__(self) -> None:
        # Tensors with the same sharding share a plan, so nobody may change one.
        for array in vars(self).values():
            array.flags.writeable = False

    def __len__(self) -> int:
        return len(self.wanted_index)


class _Chunks(NamedTuple):
    boxes: Boxes
    filled: Ints | None  # The indexes of the chunks that hold anything; None if all do.

    @classmethod
    def of(cls, chunks: Ints) -> "_Chunks":
        # Axis by axis, as numpy is slow along short rows. A scalar is a vector of one element.
        count, _, dimensions = chunks.shape
        start = np.zeros((count, max(1, dimensions)), np.int64)
        end = np.ones_like(start)
        filled = np.ones(count, bool)
        for batch in batches(count):
            for axis, (offset, size) in enumerate(chunks[batch].T):
                start[batch, axis], end[batch, axis] = offset, offset + size
                filled[batch] &= size > 0
        return cls(Boxes(start, end), None if filled.all() else np.flatnonzero(filled))

    def filled_boxes(self) -> Boxes:
        return self.boxes if self.filled is None else self.boxes.take(self.filled)

    def index_of(self, filled_box: Ints) -> Ints:
        return filled_box if self.filled is None else self.filled[filled_box]


def plan_reads(saved: ArrayLike, wanted: ArrayLike) -> ReadPlan:
    """Plan the reads that fill the `wanted` chunks of a tensor from its `saved` chunks.

    Both are integer arrays of shape (chunks, 2, dimensions): offsets, then sizes. Wanted chunks
    may repeat or overlap; empty chunks take no part. Raises `BadChunks`, a `ValueError`, naming
    a wanted region that is saved never or twice.
    """
    saved_chunks, wanted_chunks = _as_chunks(saved, "saved"), _as_chunks(wanted, "wanted")
    dimensions = wanted_chunks.shape[2]
    if saved_chunks.shape[2] != dimensions:
        raise BadChunks(
            f"The saved chunks have {saved_chunks.shape[2]} dimensions "
            f"and the wanted ones {dimensions}.",
            "Both must describe the same tensor.",
        )
    sources, targets = _Chunks.of(saved_chunks), _Chunks.of(wanted_chunks)
    filled_sources, filled_targets = sources.filled_boxes(), targets.filled_boxes()
    on_tiles = grid_pairs(filled_sources, filled_targets) or cut_tree_pairs(
        filled_sources, filled_targets
    )
    pairs = on_tiles or overlapping_pairs(filled_targets, filled_sources)
    plan = _plan(pairs, sources, targets, dimensions)
    # Tiles cover everything inside them once.
    if not on_tiles:
        _refuse_double_cover(plan, filled_sources, targets.boxes)
        _refuse_gaps(plan, targets.boxes)
    return plan


def _as_chunks(chunks: ArrayLike, name: str) -> Ints:
    try:
        array = np.asarray(chunks)
    except ValueError:
        raise BadChunks(f"The {name} chunks differ in shape.", _SHAPE_REMEDY) from None
    if array.ndim != 3 or array.shape[1] != 2:
        raise BadChunks(f"The {name} chunks have the shape {array.shape}.", _SHAPE_REMEDY)
    # Scalars have no coordinates, and numpy takes an empty list for floats.
    if not array.size:
        return array.astype(np.int64)
    if array.dtype.kind not in "iu":
        raise BadChunks(f"The {name} chunks hold {array.dtype} values.", _SHAPE_REMEDY)

    signed = array.astype(np.int64, copy=False)
    if signed.min() < 0 or signed.max() > _MAX_COORDINATE // 2:
        wrong = (signed < 0).any(axis=1) | (signed[:, 0] > _MAX_COORDINATE - signed[:, 1])
        for index in np.flatnonzero(wrong.any(axis=1))[:1]:
            offsets, sizes = array[index].tolist()
            raise BadChunks(
                f"The {name} chunk {index} has the offsets {offsets} and the sizes {sizes}.",
                "None may be negative, and each offset plus its size must be below 2**63.",
            )
    return signed


def _plan(pairs: Iterator[Pairs], sources: _Chunks, targets: _Chunks, dimensions: int) -> ReadPlan:
    shift = len(sources.boxes.start).bit_length()
    packed = (targets.index_of(one) << shift | sources.index_of(other) for one, other in pairs)
    keys = np.concatenate([np.empty(0, np.int64), *packed])
    if (keys[1:] < keys[:-1]).any():
        keys.sort()
    wanted_index = keys >> shift
    saved_index = np.bitwise_and(keys, (1 << shift) - 1, out=keys)

    figures = np.empty((3, len(keys), sources.boxes.start.shape[1]), np.int64)
    saved_offset, wanted_offset, length = figures
    for batch in batches(len(keys)):
        source = sources.boxes.take(saved_index[batch])
        target = targets.boxes.take(wanted_index[batch])
        piece = source.clip(target)
        np.subtract(piece.start, source.start, out=saved_offset[batch])
        np.subtract(piece.start, target.start, out=wanted_offset[batch])
        np.subtract(piece.end, piece.start, out=length[batch])
    return ReadPlan(wanted_index, saved_index, *figures[:, :, :dimensions])


def _pieces(plan: ReadPlan, targets: Boxes) -> Boxes:
    """Each read's place in the whole tensor."""
    pieces = targets.take(plan.wanted_index)
    if not plan.length.shape[1]:
        return pieces
    start = pieces.start + plan.wanted_offset
    return Boxes(start, start + plan.length)


def _first_overlap(boxes: Boxes, group: Ints | None = None) -> Ints | None:
    for one, other in overlapping_pairs(boxes, boxes, None if group is None else (group, group)):
        for at in np.flatnonzero(one != other)[:1]:
            return np.sort([one[at], other[at]])
    return None


def _refuse_double_cover(plan: ReadPlan, sources: Boxes, targets: Boxes) -> None:
    if _first_overlap(sources) is None:
        return
    # Saved chunks may overlap where nobody wants them.
    pieces = _pieces(plan, targets)
    if (pair := _first_overlap(pieces, plan.wanted_index)) is not None:
        region = pieces.take(pair[:1]).clip(pieces.take(pair[1:]))
        first, second = plan.saved_index[pair]
        raise BadChunks(
            f"Region {_slices(region, plan)} of wanted chunk {plan.wanted_index[pair[0]]} is "
            f"covered more than once, by saved chunks {first} and {second}.",
            "Keep one copy of each replicated chunk.",
        )


def _refuse_gaps(plan: ReadPlan, targets: Boxes) -> None:
    """Refuse a wanted chunk whose disjoint pieces add up to less than its volume."""
    missing = _volumes(targets.end - targets.start)
    for batch in batches(len(plan)):
        volumes = _volumes(plan.length[batch]).astype(missing.dtype, copy=False)
        np.subtract.at(missing, plan.wanted_index[batch], volumes)
    for short in np.flatnonzero(missing)[:1]:
        pieces = _pieces(plan, targets).take(np.flatnonzero(plan.wanted_index == short))
        gap = _find_gap(targets.take(short[None]), pieces)
        raise BadChunks(
            f"Region {_slices(gap, plan)} of wanted chunk {short} is not covered "
            "by any saved chunk.",
            "Check that no saved chunk is missing and that the tensor's shape is the same.",
        )


def _volumes(sizes: Ints) -> NDArray[Any]:
    fits = sum(int(axis.max(initial=0)).bit_length() for axis in sizes.T) < 64
    volumes = np.ones(len(sizes), np.int64 if fits else object)
    for axis in sizes.T:
        volumes *= axis.astype(volumes.dtype, copy=False)
    return volumes


def _find_gap(region: Boxes, pieces: Boxes) -> Boxes:
    """Halve a region that its disjoint pieces do not fill, until a part holds none of them."""
    while len(pieces.start):
        edges = np.concatenate(pieces)
        inside = (edges > region.start) & (edges < region.end)
        axis = inside.sum(axis=0).argmax()
        cuts = np.unique(edges[inside[:, axis], axis])
        before = Boxes(region.start, region.end.copy())
        after = Boxes(region.start.copy(), region.end)
        before.end[0, axis] = after.start[0, axis] = cuts[len(cuts) // 2]
        for half in (before, after):
            within = pieces.clip(half)
            within = within.take(np.flatnonzero((within.start < within.end).all(axis=1)))
            covered = sum(_volumes(within.end - within.start).tolist())
            if covered < int(_volumes(half.end - half.start)[0]):
                region, pieces = half, within
                break
    return region


def _slices(region: Boxes, plan: ReadPlan) -> str:
    """Format a region as a numpy index: [0:4, 8:16], or [()] for a scalar."""
    dimensions = plan.length.shape[1]
    bounds = zip(region.start[0, :dimensions], region.end[0, :dimensions], strict=True)
    return f"[{', '.join(f'{start}:{end}' for start, end in bounds) or '()'}]"
