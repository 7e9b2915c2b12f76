import dataclasses
import itertools
import re
import tracemalloc
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.chunk_layouts import (
    bricks,
    grid,
    pinwheel,
    random_splits,
    torch_planner,
    transposed,
)
from storagebench.checkpoint import boxes, plan_reads, planner
from storagebench.checkpoint.cut_tree import cut_tree_pairs
from storagebench.checkpoint.planner import BadChunks

shapes = st.lists(st.integers(1, 9), max_size=4)


def as_array(chunks, shape):
    return np.array(chunks, np.int64).reshape(len(chunks), 2, len(shape))


@st.composite
def grids(draw, shape):
    axes = []
    for size in shape:
        cuts = sorted(draw(st.sets(st.integers(0, size), max_size=3)) | {0, size})
        axes.append([(start, end - start) for start, end in itertools.pairwise(cuts)])
    cells = [list(zip(*cell, strict=True)) for cell in itertools.product(*axes)]
    return as_array(draw(st.permutations(cells)), shape)


@st.composite
def ragged(draw, shape):
    """Cut a chunk in two, again and again; a cut at its edge leaves an empty chunk."""
    chunks = [np.array([[0] * len(shape), shape], np.int64)]
    for _ in range(draw(st.integers(0, 20)) if shape else 0):
        chunk = chunks[draw(st.integers(0, len(chunks) - 1))]
        axis = draw(st.integers(0, len(shape) - 1))
        kept = draw(st.integers(0, int(chunk[1, axis])))
        chunks.append(chunk.copy())
        chunks[-1][:, axis] += [kept, -kept]
        chunk[1, axis] = kept
    return as_array(chunks, shape)


@st.composite
def anywhere(draw, shape):
    chunks = []
    for _ in range(draw(st.integers(0, 6))):
        offsets = [draw(st.integers(0, size - 1)) for size in shape]
        ends = [draw(st.integers(at + 1, size)) for at, size in zip(offsets, shape, strict=True)]
        chunks.append([offsets, np.subtract(ends, offsets)])
    return as_array(chunks, shape)


def tilings(shape):
    return grids(shape) | ragged(shape)


valid_cases = shapes.flatmap(lambda s: st.tuples(tilings(s), tilings(s) | anywhere(s)))


def rows(plan):
    return list(zip(*(array.tolist() for array in dataclasses.astuple(plan)), strict=True))


def brute_force(saved, wanted):
    start = np.maximum(wanted[:, None, 0], saved[None, :, 0])
    length = np.minimum(wanted.sum(axis=1)[:, None], saved.sum(axis=1)[None]) - start
    return [
        (
            w,
            s,
            (start[w, s] - saved[s, 0]).tolist(),
            (start[w, s] - wanted[w, 0]).tolist(),
            length[w, s].tolist(),
        )
        for w, s in np.argwhere((length > 0).all(axis=2)).tolist()
    ]


def cells(chunk):
    return tuple(slice(offset, offset + size) for offset, size in chunk.T)


def without_cut_tree():
    return mock.patch.object(planner, "cut_tree_pairs", return_value=None)


@given(valid_cases)
def test_plan_equals_brute_force(case):
    assert rows(plan_reads(*case)) == brute_force(*case)


@given(shapes.filter(len).flatmap(lambda s: st.tuples(ragged(s), tilings(s) | anywhere(s))))
def test_plan_equals_brute_force_when_small_cases_take_the_whole_segment_tree(case):
    small = {"_FEW_FOR_A_BOX": 0, "_FEW_FOR_A_STEP": 0, "_BATCH_ROWS": 3}
    with without_cut_tree(), mock.patch.multiple(boxes, **small):
        assert rows(plan_reads(*case)) == brute_force(*case)


@given(valid_cases)
def test_plan_equals_pytorch(case):
    pytest.importorskip("torch")
    saved, wanted = case
    theirs = [
        (
            item.dest_index.index,
            item.storage_index.index,
            list(item.storage_offsets),
            list(item.dest_offsets),
            list(item.lengths),
        )
        for item in torch_planner(saved, wanted)()
        if all(item.lengths)  # PyTorch also lists reads of nothing, for empty chunks.
    ]
    assert rows(plan_reads(saved, wanted)) == sorted(theirs)


SQUARE = (6000, 6000)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("saved", "wanted"),
    [
        (bricks(SQUARE, (4, 150), 1), transposed(bricks(SQUARE, (5, 140), 2))),
        (transposed(bricks(SQUARE, (25, 25), 1)), bricks(SQUARE, (30, 20), 2)),
        (pinwheel(6000, 100), pinwheel(6000, 130)),
        (random_splits((999,) * 4, 700, 1), random_splits((999,) * 4, 1100, 2)),
        (pinwheel(6000, 100), grid(SQUARE, (20, 20))),
        (bricks((90,) * 3, (8,) * 3, 1), transposed(bricks((90,) * 3, (9,) * 3, 2))),
        (bricks((20,) * 8, (2,) * 8, 1), transposed(bricks((20,) * 8, (2,) * 8, 2))),
    ],
)
def test_larger_ragged_layouts_equal_brute_force(saved, wanted):
    expected = brute_force(saved, wanted)
    assert rows(plan_reads(saved, wanted)) == expected
    with without_cut_tree():
        assert rows(plan_reads(saved, wanted)) == expected


def staircase(steps):
    """Each cut takes one chunk off what is left, from the top and from the left in turn."""
    chunks = [[[[n, n], [1, steps - n]], [[n + 1, n], [steps - n - 1, 1]]] for n in range(steps)]
    return np.concatenate(chunks)[:-1]


@pytest.mark.parametrize(
    ("chunks", "is_taken"),
    [
        (random_splits((999,) * 4, 700, 1), True),
        (bricks((90,) * 3, (8,) * 3, 1), True),
        (staircase(3), True),
        (staircase(100), False),
        (pinwheel(6000, 3), False),
        (bricks(SQUARE, (5, 5), 1)[1:], False),
    ],
    ids=["random cuts", "bricks", "few steps", "too deep", "no cut", "a hole"],
)
def test_the_cut_tree_takes_whole_tilings_by_fairly_even_cuts(chunks, is_taken):
    tiles = boxes.Boxes(chunks[:, 0], chunks.sum(axis=1))
    assert (cut_tree_pairs(tiles, tiles) is not None) == is_taken


@given(
    shapes.flatmap(lambda s: st.tuples(st.just(s), tilings(s), anywhere(s), tilings(s))), st.data()
)
def test_a_wrong_cover_is_refused_and_the_region_named_is_really_wrong(case, data):
    shape, saved, extra, wanted = case
    lost = data.draw(st.lists(st.integers(0, len(saved) - 1), max_size=1))
    saved = np.concatenate([np.delete(saved, lost, axis=0), extra[: data.draw(st.integers(0, 1))]])
    cover = np.zeros(shape, int)
    for chunk in saved:
        cover[cells(chunk)] += 1
    if (cover == 1).all():
        assert rows(plan_reads(saved, wanted)) == brute_force(saved, wanted)
        return
    with pytest.raises(BadChunks) as refusal:
        plan_reads(saved, wanted)
    bounds = re.findall(r"(\d+):(\d+)", refusal.value.message)
    named = cover[tuple(slice(int(start), int(end)) for start, end in bounds)]
    assert named.size
    assert (named > 1).all() if "more than once" in refusal.value.message else not named.any()


def test_a_gap_is_not_hidden_by_an_overlap_of_the_same_size():
    with pytest.raises(ValueError, match=r"\[2:4\] of wanted chunk 0 .* saved chunks 0 and 1"):
        plan_reads([[[0], [4]], [[2], [4]]], [[[0], [8]]])


def test_a_wanted_chunk_past_the_saved_grid_is_named():
    with pytest.raises(BadChunks, match=r"\[0:8, 8:9\] of wanted chunk 1 is not covered"):
        plan_reads(grid((8, 8), (1, 2)), [[[0, 0], [1, 1]], [[0, 0], [8, 9]]])


def test_gaps_and_overlaps_that_nobody_wants_are_allowed():
    saved = [[[0], [4]], [[2], [4]], [[8], [2]]]
    assert rows(plan_reads(saved, [[[4], [2]]])) == [(0, 1, [2], [0], [2])]


def test_a_gap_is_found_where_volumes_pass_64_bits():
    side = 1 << 32
    saved = [[[0, 0], [side, side]], [[side, side], [side, side]]]
    with pytest.raises(BadChunks, match="not covered"):
        plan_reads(saved, [[[0, 0], [2 * side, 2 * side]]])


def test_a_scalar_is_one_read_for_each_rank_that_wants_it():
    plan = plan_reads([[[], []]], np.zeros((3, 2, 0), int))
    assert plan.wanted_index.tolist() == [0, 1, 2]
    assert plan.length.shape == (3, 0)


@pytest.mark.parametrize(
    ("shape", "saved", "wanted", "reads"),
    [((10000, 10000), (8, 8), (32, 32), 1521), ((32768, 8192), (1, 64), (1, 128), 128)],
)
def test_known_read_counts(shape, saved, wanted, reads):
    assert len(plan_reads(grid(shape, saved), grid(shape, wanted))) == reads


def test_the_plan_is_frozen_int64_and_leaves_its_input_alone():
    saved, wanted = grid((8,), (1,)), grid((8,), (4,)).astype(np.uint8)
    plan = plan_reads(saved, wanted)
    assert all(a.dtype == np.int64 and not a.flags.writeable for a in vars(plan).values())
    assert saved.flags.writeable and saved.tolist() == [[[0], [8]]]
    with pytest.raises(dataclasses.FrozenInstanceError):
        plan.length = plan.saved_offset


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        ([[0, 4]], r"have the shape \(1, 2\)"),
        (None, r"have the shape \(\)"),
        ([[[0], [4], [4]]], r"have the shape \(1, 3, 1\)"),
        ([[[0, 0], [4]]], "differ in shape"),
        ([[[0.0], [4.5]]], "hold float64"),
        ([[[False], [True]]], "hold bool"),
        ([[[0], [1 << 70]]], "hold object"),
        ([[[0], [4]], [[-1], [1]]], r"chunk 1 has the offsets \[-1\]"),
        ([[[0], [-4]]], r"the sizes \[-4\]"),
        ([[[1 << 62], [1 << 62]]], r"below 2\*\*63"),
        (np.array([[[0], [1 << 63]]], np.uint64), r"below 2\*\*63"),
        ([[[0, 0], [4, 4]]], "2 dimensions and the wanted ones 1"),
    ],
)
def test_malformed_chunks_are_explained(saved, message):
    with pytest.raises(BadChunks, match=message):
        plan_reads(saved, [[[0], [4]]])


WIDE = (1 << 24, 1 << 24)


@pytest.mark.parametrize(
    "layout",
    [
        lambda n, seed: grid(WIDE, (1, n * n)),
        lambda n, seed: grid(WIDE, (n * n, 1)),
        lambda n, seed: bricks(WIDE, (n, n), seed),
        lambda n, seed: transposed(bricks(WIDE, (n, n), seed)),
        lambda n, seed: pinwheel(WIDE[0], n * n // 4 + seed),
    ],
    ids=["columns", "rows", "bricks", "upright bricks", "pinwheel"],
)
def test_memory_follows_chunks_plus_overlaps(layout):
    saved, wanted = layout(64, 1), layout(128, 2)
    tracemalloc.start()
    plan = plan_reads(saved, wanted)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 400 * (len(saved) + len(wanted) + len(plan))


def test_a_pile_of_replicas_is_refused_without_pairing_them_all():
    with pytest.raises(BadChunks, match="more than once"):
        plan_reads(np.tile([[0, 0], [4, 4]], (100_000, 1, 1)), [[[0, 0], [4, 4]]])
