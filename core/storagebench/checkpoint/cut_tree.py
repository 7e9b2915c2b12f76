"""Overlaps with tiles that straight cuts made: a box cut in two, and each part again, on any axes.

Finding the cuts proves that the tiles cover their box exactly once. After that, every step down
the tree leads to an overlap, so the search costs no logarithmic factor for each axis.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from storagebench.checkpoint.boxes import Boxes, Ints, Pairs, batches

# Cuts that peel off a tile at a time would take quadratic time to find.
_LEVELS_FOR_A_BIT = 3
# Each box can meet hundreds of tiles, and a batch should stay in the processor's cache.
_BATCH_BOXES = 1024


class _Level(NamedTuple):
    """One level of the cut tree. Cut i of n leads to nodes i and n + i of the next level."""

    # By node: the number of its cut, or the complement (~) of its one tile.
    content: Ints
    # By cut.
    axis: Ints
    position: Ints


def cut_tree_pairs(tiles: Boxes, boxes: Boxes) -> Iterator[Pairs] | None:
    """The overlapping (box, tile) pairs, or None unless cuts made `tiles` around `boxes`."""
    if not len(tiles.start) or not len(boxes.start):
        return None
    whole = Boxes(tiles.start.min(axis=0)[None], tiles.end.max(axis=0)[None])
    if (boxes.start < whole.start).any() or (boxes.end > whole.end).any():
        return None
    levels = _find_cuts(tiles, whole)
    return _pairs_in_order(levels, boxes, len(tiles.start).bit_length()) if levels else None


def _find_cuts(tiles: Boxes, cells: Boxes) -> list[_Level] | None:
    count = len(tiles.start)
    # Coordinates become positions among their axis's, which leaves room for a node's number.
    edges = [np.unique(axis, return_inverse=True)[1] for axis in np.concatenate(tiles).T]
    # For each axis, the tiles by node and then by start.
    orders = [axis[:count].argsort() for axis in edges]
    sizes = np.array([count])
    levels: list[_Level] = []
    for _ in range(_LEVELS_FOR_A_BIT * count.bit_length()):
        is_cut = sizes > 1
        leaves, to_cut = np.flatnonzero(~is_cut), np.flatnonzero(is_cut)
        content = is_cut.cumsum() - 1
        leaf_tiles = orders[0][sizes.cumsum()[leaves] - 1]
        content[leaves] = ~leaf_tiles
        if not np.array_equal(tiles.take(leaf_tiles), cells.take(leaves)):
            return None
        if not len(to_cut):
            return [*levels, _Level(content, to_cut, to_cut)]
        if len(leaves):
            stays = is_cut.repeat(sizes)
            orders = [order.compress(stays) for order in orders]
            sizes, cells = sizes[to_cut], cells.take(to_cut)

        axis, before = _most_even_cuts(edges, orders, sizes)
        if not before.all():
            return None
        first_after = np.stack(orders)[axis, sizes.cumsum() - sizes + before]
        position = tiles.start[first_after, axis]
        levels.append(_Level(content, axis, position))

        is_after = np.empty(count, bool)
        is_after[orders[0]] = tiles.start[orders[0], axis.repeat(sizes)] >= position.repeat(sizes)
        for number, order in enumerate(orders):
            after = is_after[order]
            orders[number] = np.concatenate([order.compress(~after), order.compress(after)])
        cuts = np.arange(len(sizes))
        sizes, cells = np.concatenate([before, sizes - before]), cells.take(np.tile(cuts, 2))
        cells.end[cuts, axis] = cells.start[cuts + len(cuts), axis] = position
    return None


def _most_even_cuts(edges: list[Ints], orders: list[Ints], sizes: Ints) -> Pairs:
    """For each node, an axis and the count of tiles before a cut that crosses none; 0 if none."""
    count, first = len(edges[0]) // 2, sizes.cumsum() - sizes
    node_base = (np.arange(len(sizes)) * 2 * count).repeat(sizes)
    before = np.arange(len(node_base)) - first.repeat(sizes)
    # One number holds a cut's evenness, its place and its axis, so that a maximum picks all three.
    merit = (np.minimum(before, sizes.repeat(sizes) - before) * count + before) * len(edges)
    best = np.zeros_like(merit)
    for axis, (positions, order) in enumerate(zip(edges, orders, strict=True)):
        reach = np.maximum.accumulate(node_base + positions[count:][order])
        is_clear = reach[:-1] <= (node_base + positions[order])[1:]
        np.maximum(best[1:], (merit[1:] + axis) * is_clear, out=best[1:])
    place, axes = np.divmod(np.maximum.reduceat(best, first), len(edges))
    return axes, place % count


def _pairs_in_order(levels: list[_Level], boxes: Boxes, tile_bits: int) -> Iterator[Pairs]:
    """The pairs in order. Sorting each batch is cheaper than one sort at the end."""
    for batch in batches(len(boxes.start), _BATCH_BOXES):
        found = _descend(levels, Boxes(boxes.start[batch], boxes.end[batch]))
        keys = np.concatenate([box << tile_bits | tile for box, tile in found])
        keys.sort()
        yield (keys >> tile_bits) + batch.start, keys & (1 << tile_bits) - 1


def _descend(levels: list[_Level], boxes: Boxes) -> Iterator[Pairs]:
    axes = boxes.start.shape[1]
    start, end = boxes.start.ravel(), boxes.end.ravel()
    # A box goes by the place of its first coordinate in those two.
    box = np.arange(0, len(start), axes)
    node = np.zeros_like(box)
    for content, axis, position in levels:
        cut = content[node]
        if len(arrived := np.flatnonzero(cut < 0)):
            yield box[arrived] // axes, ~cut[arrived]
            going_on = np.flatnonzero(cut >= 0)
            box, cut = box[going_on], cut[going_on]
        coordinate, at = box + axis[cut], position[cut]
        before = np.flatnonzero(start[coordinate] < at)
        after = np.flatnonzero(end[coordinate] > at)
        box = np.concatenate([box[before], box[after]])
        node = np.concatenate([cut[before], cut[after] + len(axis)])
