"""Which pieces of which saved chunks make up each wanted chunk of a tensor."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from storagebench.checkpoint.reshard.boxes import Boxes, Ints, Pairs, grid_pairs, overlapping_pairs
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
    saved_ids, sources = _filled_boxes(saved_chunks)
    wanted_ids, targets = _filled_boxes(wanted_chunks)

    on_grid = grid_pairs(sources, targets) if len(saved_ids) and len(wanted_ids) else None
    batches = [on_grid] if on_grid else list(overlapping_pairs(targets, sources))
    target, source = _in_order(batches, len(saved_ids))
    into, out_of = targets.take(target), sources.take(source)
    pieces = into.clip(out_of)
    # A grid covers everything inside it once.
    if not on_grid:
        _refuse_double_cover(sources, pieces, wanted_ids[target], saved_ids[source], dimensions)
        _refuse_gaps(targets, pieces, target, wanted_ids, dimensions)

    # In place: on large plans, fresh memory costs more than the arithmetic.
    return ReadPlan(
        wanted_index=wanted_ids[target],
        saved_index=saved_ids[source],
        saved_offset=np.subtract(pieces.start, out_of.start, out=out_of.start)[:, :dimensions],
        wanted_offset=np.subtract(pieces.start, into.start, out=into.start)[:, :dimensions],
        length=np.subtract(pieces.end, pieces.start, out=pieces.end)[:, :dimensions],
    )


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


def _filled_boxes(chunks: Ints) -> tuple[Ints, Boxes]:
    """The chunks that hold anything: their indexes and their boxes. A scalar is one element."""
    ids = np.arange(len(chunks))
    if not chunks.shape[2]:
        chunks = np.broadcast_to([[0], [1]], (len(chunks), 2, 1))
    if not chunks[:, 1].all():
        ids = ids[chunks[:, 1].all(axis=1)]
        chunks = chunks[ids]
    start = np.ascontiguousarray(chunks[:, 0])
    return ids, Boxes(start, start + chunks[:, 1])


def _in_order(batches: list[Pairs], source_count: int) -> Pairs:
    keys = np.concatenate(
        [np.empty(0, np.int64), *(target * source_count + source for target, source in batches)]
    )
    if len(batches) == 1 and (keys[1:] > keys[:-1]).all():
        return batches[0]
    keys.sort()
    target = keys // source_count
    return target, keys - target * source_count


def _first_overlap(boxes: Boxes, group: Ints | None = None) -> Ints | None:
    for one, other in overlapping_pairs(boxes, boxes, None if group is None else (group, group)):
        for at in np.flatnonzero(one != other)[:1]:
            return np.sort([one[at], other[at]])
    return None


def _refuse_double_cover(
    sources: Boxes, pieces: Boxes, wanted_index: Ints, saved_index: Ints, dimensions: int
) -> None:
    # Saved chunks are fewer than pieces, but they may overlap where nobody wants them.
    if _first_overlap(sources) is None or (pair := _first_overlap(pieces, wanted_index)) is None:
        return
    region = pieces.take(pair[:1]).clip(pieces.take(pair[1:]))
    first, second = saved_index[pair]
    raise BadChunks(
        f"Region {_spell(region, dimensions)} of wanted chunk {wanted_index[pair[0]]} is covered "
        f"more than once, by saved chunks {first} and {second}.",
        "Keep one copy of each replicated chunk.",
    )


def _refuse_gaps(
    targets: Boxes, pieces: Boxes, target: Ints, wanted_ids: Ints, dimensions: int
) -> None:
    """The pieces are known to be disjoint, so they fill a box exactly when the volumes agree."""
    missing = _volumes(targets)
    np.subtract.at(missing, target, _volumes(pieces).astype(missing.dtype, copy=False))
    for short in np.flatnonzero(missing)[:1]:
        gap = _find_gap(targets.take(short[None]), pieces.take(np.flatnonzero(target == short)))
        raise BadChunks(
            f"Region {_spell(gap, dimensions)} of wanted chunk {wanted_ids[short]} is not covered "
            "by any saved chunk.",
            "Check that no saved chunk is missing and that the tensor's shape is the same.",
        )


def _volumes(boxes: Boxes) -> NDArray[Any]:
    sizes = boxes.end - boxes.start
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
            if sum(_volumes(within).tolist()) < int(_volumes(half)[0]):
                region, pieces = half, within
                break
    return region


def _spell(region: Boxes, dimensions: int) -> str:
    """As a numpy index: [0:4, 8:16], or [()] for a scalar."""
    bounds = zip(region.start[0, :dimensions], region.end[0, :dimensions], strict=True)
    return f"[{', '.join(f'{start}:{end}' for start, end in bounds) or '()'}]"
