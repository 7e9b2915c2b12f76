"""Which boxes of one set overlap which of another, without comparing all pairs."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Pairs = tuple[Ints, Ints]

# Up to this many candidates, for one box or for a whole step, testing beats searching on.
_FEW_FOR_A_BOX = 8
_FEW_FOR_A_STEP = 8192
# Work goes in batches that stay in the processor's cache and reuse their memory.
_BATCH_ROWS = 1 << 13


class Boxes(NamedTuple):
    """Half-open boxes, none of them empty. Both arrays have the shape (boxes, axes)."""

    start: Ints
    end: Ints

    def take(self, index: Ints) -> "Boxes":
        return Boxes(self.start.take(index, axis=0), self.end.take(index, axis=0))

    def clip(self, other: "Boxes") -> "Boxes":
        return Boxes(np.maximum(self.start, other.start), np.minimum(self.end, other.end))


def batches(rows: int, batch_rows: int | None = None) -> Iterator[slice]:
    batch_rows = batch_rows or _BATCH_ROWS
    return (slice(first, first + batch_rows) for first in range(0, rows, batch_rows))


def _expand_ranges(first: Ints, count: Ints) -> Pairs:
    """Every member of the ranges [first, first + count): the range's index, and the member."""
    owner = np.arange(len(count)).repeat(count)
    return owner, np.arange(len(owner)) + (first - count.cumsum() + count)[owner]


def grid_pairs(grid: Boxes, boxes: Boxes) -> Iterator[Pairs] | None:
    """The overlapping (box, cell) pairs, or None unless `grid` is a full grid around `boxes`."""
    cell_count = len(grid.start)
    if not cell_count or not len(boxes.start):
        return None
    starts = [_distinct(column) for column in grid.start.T]
    if math.prod(map(len, starts)) != cell_count:
        return None

    place = np.zeros(cell_count, np.int64)
    all_cuts = []
    for axis, axis_starts in enumerate(starts):
        cuts = np.append(axis_starts, grid.end[:, axis].max())
        step = cuts.searchsorted(grid.start[:, axis])
        if (
            (cuts[step + 1] != grid.end[:, axis]).any()
            or boxes.start[:, axis].min() < cuts[0]
            or boxes.end[:, axis].max() > cuts[-1]
        ):
            return None
        place = place * len(axis_starts) + step
        all_cuts.append(cuts)
    cell_at = np.full(cell_count, -1)
    cell_at[place] = np.arange(cell_count)
    if cell_at.min() < 0:
        return None

    return _cells_under(boxes, all_cuts, cell_at)


def _distinct(values: Ints) -> Ints:
    # np.unique hashes, which is several times slower than sorting on these.
    ordered = np.sort(values)
    return ordered.compress(np.append(True, ordered[1:] != ordered[:-1]))


def _cells_under(boxes: Boxes, all_cuts: list[Ints], cell_at: Ints) -> Iterator[Pairs]:
    for batch in batches(len(boxes.start)):
        start, end = boxes.start[batch], boxes.end[batch]
        box = np.arange(len(start))
        place = np.zeros(len(box), np.int64)
        for axis, cuts in enumerate(all_cuts):
            if len(cuts) > 2:
                first = cuts.searchsorted(start[:, axis], "right") - 1
                count = cuts.searchsorted(end[:, axis]) - first
                owner, place = _expand_ranges(place * (len(cuts) - 1) + first[box], count[box])
                box = box[owner]
        yield box + batch.start, cell_at[place]


class _Members(NamedTuple):
    """Some boxes of one set, each in a group. Only boxes of the same group can pair up."""

    start: Ints  # Of the whole set, as (axes, boxes), in positions among the axis's coordinates.
    end: Ints
    box: Ints
    group: Ints

    def select(self, which: Ints, group: Ints) -> "_Members":
        return _Members(self.start, self.end, self.box[which], group)


def overlapping_pairs(left: Boxes, right: Boxes, groups: Pairs | None = None) -> Iterator[Pairs]:
    """Each overlapping (left, right) pair once, in bounded batches, for boxes laid out anyhow.

    This is a segment tree per axis, walked a level at a time and never stored. With `groups`,
    boxes pair up only within their group.
    """
    split = len(left.start)
    count = split + len(right.start)
    if not 0 < split < count:
        return
    edges = np.concatenate([left.start, right.start, left.end, right.end]).T
    positions = np.stack([np.unique(axis, return_inverse=True)[1] for axis in edges])
    # The last axis needs no tree, so it should be the one with the most cuts.
    positions = positions[positions.max(axis=1).argsort()]
    group = np.concatenate(groups) if groups else np.zeros(count, np.int64)
    # Numbered along the first axis, the boxes that meet in a node lie together in memory.
    box = np.arange(count)
    given = ((box >= split) * 2 * count + positions[0, :count]).argsort()
    start, end = positions.take(given, axis=1), positions.take(given + count, axis=1)
    group = group[given]
    for left_box, right_box in _join(
        _Members(start, end, box[:split], group[:split]),
        _Members(start, end, box[split:], group[split:]),
        axis=0,
    ):
        yield given[left_box], given[right_box] - split


def _join(left: _Members, right: _Members, axis: int) -> Iterator[Pairs]:
    # Of two intervals that overlap, one holds the other's start. A tie counts for the left one.
    yield from _holding(left, right, axis, ties=True)
    for right_box, left_box in _holding(right, left, axis, ties=False):
        yield left_box, right_box


def _holding(holders: _Members, held: _Members, axis: int, *, ties: bool) -> Iterator[Pairs]:
    """Pairs where the holder holds the other's start on `axis`, and later axes overlap too."""
    start, end = holders.start[axis], holders.end[axis]
    group_span = 2 * len(start)
    keys = held.group * group_span + start[held.box]
    order = keys.argsort()
    keys = keys[order]
    base = holders.group * group_span
    low = keys.searchsorted(base + start[holders.box], "left" if ties else "right")
    high = keys.searchsorted(base + end[holders.box])
    count = high - low

    search_on = count > _FEW_FOR_A_BOX
    if axis + 1 == len(holders.start) or count.sum() <= _FEW_FOR_A_STEP:
        search_on[:] = False
    for owner, position in _in_batches(low, np.where(search_on, 0, count)):
        one, other = holders.box[owner], held.box[order[position]]
        for starts, ends in zip(holders.start[axis + 1 :], holders.end[axis + 1 :], strict=True):
            overlap = np.flatnonzero((starts[one] < ends[other]) & (starts[other] < ends[one]))
            one, other = one[overlap], other[overlap]
        yield one, other

    # The tree's leaves are the distinct starts. Whoever shares a node is settled on this axis.
    leaf = np.append(0, (keys[1:] != keys[:-1]).cumsum())
    deep = np.flatnonzero(search_on)
    for level, owner, node in _tree_nodes(leaf[low[deep]], leaf[high[deep] - 1] + 1):
        in_use = np.zeros(len(leaf), bool)
        in_use[node] = True
        below = np.flatnonzero(in_use[leaf >> level])
        yield from _join(
            holders.select(deep[owner], node),
            held.select(order[below], leaf[below] >> level),
            axis + 1,
        )


def _tree_nodes(low: Ints, high: Ints) -> Iterator[tuple[int, Ints, Ints]]:
    """Tile each range of leaves with nodes of a binary tree: (level, range indexes, nodes)."""
    owner = np.arange(len(low))
    level = 0
    while len(owner):
        at_low, at_high = np.flatnonzero(low & 1), np.flatnonzero(high & 1)
        nodes = np.concatenate([low[at_low], high[at_high] - 1])
        if len(nodes):
            yield level, owner[np.concatenate([at_low, at_high])], nodes
        low, high = (low + 1) >> 1, high >> 1
        unfinished = np.flatnonzero(low < high)
        owner, low, high = owner[unfinished], low[unfinished], high[unfinished]
        level += 1


def _in_batches(first: Ints, count: Ints) -> Iterator[Pairs]:
    """`_expand_ranges`, a few ranges at a time."""
    total = count.cumsum()
    done = 0
    while done < total[-1]:
        begin = int(total.searchsorted(done, "right"))
        stop = max(begin + 1, int(total.searchsorted(done + _BATCH_ROWS, "right")))
        owner, member = _expand_ranges(first[begin:stop], count[begin:stop])
        yield owner + begin, member
        done = total[stop - 1]
