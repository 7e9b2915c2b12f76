"""Save and restore in memory, against whole tensors that the test keeps."""

import tracemalloc
from collections import Counter
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from storagebench.mlperf.checkpoint_models import CHECKPOINT_MODELS
from storagebench.units import KIB, MIB
from storagebench.workloads.checkpoint.reshard import pieces as pieces_module
from storagebench.workloads.checkpoint.reshard.index import ShardIndex
from storagebench.workloads.checkpoint.reshard.layout import Layout
from storagebench.workloads.checkpoint.reshard.pieces import (
    ReadRequests,
    held_bytes,
    saved_pieces,
    wanted_pieces,
)
from storagebench.workloads.checkpoint.reshard.plan import restore_stats
from storagebench.workloads.checkpoint.reshard.tensors import Dimensions, first_ranks, shard
from storagebench.workloads.checkpoint.reshard.values import BlockFinder

layouts = st.builds(Layout, st.integers(1, 3), st.integers(1, 2), st.integers(1, 3))
gaps = st.sampled_from([0, 3, 8, 40, 10_000])


@st.composite
def indexes(draw):
    model = CHECKPOINT_MODELS["llama3-8b"].model_copy(
        update={"num_layers": 2, "zero_stage": draw(st.sampled_from([1, 3]))}
    )
    dimensions = Dimensions(2, *(draw(st.integers(1, 9)) for _ in range(4)))
    return ShardIndex.build(draw(layouts).apply_to(model), dimensions.tensors())


def real_index(name):
    model = CHECKPOINT_MODELS[name]
    return ShardIndex.build(model, Dimensions.of(model).tensors())


def cells(chunk):
    return tuple(slice(offset, offset + size) for offset, size in chunk.T)


def place(block, whole):
    rows, width = block.data.shape
    as_bytes = np.atleast_2d(whole).view(np.uint8)
    return as_bytes[block.row :, block.column_bytes :][:rows, :width]


def requests_of(pieces, gap, largest):
    by_file = ReadRequests(pieces, gap, largest).by_file()
    return [
        (file, offset, min(largest, start + length - offset))
        for file, ranges in by_file
        for start, length in ranges.each()
        for offset in range(start, start + length, largest)
    ]


def save(index):
    random = np.random.default_rng(0)
    tensors = [entry.tensor for entry in index.tensors]
    wholes = [random.integers(1, 60000, t.shape).astype(f"u{t.element_bytes}") for t in tensors]
    files = [bytearray() for _ in index.file_sizes()]
    for whole, saved in zip(wholes, index.saved_tensors(), strict=True):
        for file, chunk in zip(saved.files, index.arrays[saved.sharding].chunks, strict=True):
            files[file] += whole[cells(chunk)].tobytes()
    return wholes, files


@given(indexes(), st.integers(5, 300))
def test_a_rank_saves_its_chunks_back_to_back_and_each_byte_is_saved_once(index, buffer_bytes):
    wholes, files = save(index)
    assert index.file_sizes() == [len(file) for file in files]
    assert sum(index.file_sizes()) == sum(whole.nbytes for whole in wholes)
    for rank, file in enumerate(files):
        finder, made = BlockFinder(saved_pieces(index, rank)), memoryview(bytearray(len(file)))
        for offset in range(0, len(file), buffer_bytes):
            for block in finder.blocks(rank, offset, made[offset : offset + buffer_bytes]):
                block.data[:] = place(block, wholes[block.tensor])
        assert made == file


@given(indexes(), layouts, gaps, st.integers(5, 300), st.data())
def test_a_rank_restores_its_own_chunks_and_nothing_else(index, layout, gap, largest, data):
    wholes, files = save(index)
    rank = data.draw(st.integers(0, layout.ranks - 1))
    pieces = wanted_pieces(index, layout, range(rank, rank + 1))
    finder, restored = BlockFinder(pieces), [np.zeros_like(whole) for whole in wholes]
    delivered_bytes = 0
    for file, offset, size in requests_of(pieces, gap, largest):
        for block in finder.blocks(file, offset, memoryview(files[file])[offset : offset + size]):
            place(block, restored[block.tensor])[:] = block.data
            delivered_bytes += block.data.size

    assert delivered_bytes == held_bytes(index, layout)[rank]
    model = layout.apply_to(index.model)
    for entry, whole, found in zip(index.tensors, wholes, restored, strict=True):
        chunks, ranks = shard(entry.tensor, model, with_replicas=True)
        expected = np.zeros_like(whole)
        for chunk in chunks[ranks + first_ranks(model)[entry.tensor.layer] == rank]:
            expected[cells(chunk)] = whole[cells(chunk)]
        assert np.array_equal(found, expected), entry.tensor.name


def merged_run_by_run(pieces, gap, largest):
    spans = []
    for _, file, offset, runs, run_bytes, stride, *_ in np.array(pieces).T.tolist():
        for start in range(offset, offset + runs * stride, stride):
            if spans and spans[-1][0] == file and start - spans[-1][2] <= gap:
                spans[-1][2] = start + run_bytes
            else:
                spans.append([file, start, start + run_bytes])
    return [
        (f, at, min(largest, end - at)) for f, at0, end in spans for at in range(at0, end, largest)
    ]


@pytest.mark.slow
@given(indexes(), layouts, gaps, st.integers(5, 300))
def test_requests_and_figures_equal_merging_every_range_one_by_one(index, layout, gap, largest):
    sizes = Counter()
    for rank in range(layout.ranks):
        pieces = wanted_pieces(index, layout, range(rank, rank + 1))
        requests = requests_of(pieces, gap, largest)
        assert requests == sorted(requests) == merged_run_by_run(pieces, gap, largest)
        sizes.update(size for _, _, size in requests)

    figures, ordered = restore_stats(index, layout, gap, largest), sorted(sizes.elements())
    assert (figures.requests, figures.fetched_bytes) == (len(ordered), sum(ordered))
    assert figures.needed_bytes == sum(held_bytes(index, layout))
    assert (figures.request_bytes.min, figures.request_bytes.max) == (ordered[0], ordered[-1])
    assert figures.request_bytes.p50 == ordered[(len(ordered) - 1) // 2]
    assert sum(count for _, count in figures.request_bytes.buckets) == len(ordered)
    assert gap or figures.fetched_bytes == figures.needed_bytes


def test_halving_the_column_slices_of_llama3_70b_is_surveyed_in_little_memory():
    index, layout = real_index("llama3-70b"), Layout(tp=16, dp=8)
    tracemalloc.start()
    exact = restore_stats(index, layout, 0, 32 * MIB)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    merged = restore_stats(index, layout, 64 * KIB, 32 * MIB)

    rows_of_slices = 80 * 2 * 8192 * 16
    assert exact.requests > rows_of_slices > 100 * merged.requests
    assert peak_bytes < 32 * MIB
    # Merging fetches the other half of every row of the two row-parallel weights.
    other_halves = 80 * 8192 * (8192 + 28672) * 2
    assert merged.fetched_bytes - merged.needed_bytes == pytest.approx(other_halves, rel=0.05)


def test_tensors_with_the_same_sharding_share_one_plan():
    index = real_index("llama3-70b")
    with mock.patch.object(pieces_module, "plan_reads", wraps=pieces_module.plan_reads) as planner:
        wanted_pieces(index, Layout(tp=16, dp=8), range(128))
    assert (len(index.tensors), planner.call_count) == (726, 8)


def test_each_rank_holds_what_megatron_and_zero_would_give_it():
    model = Layout(tp=2, pp=2, dp=2).apply_to(CHECKPOINT_MODELS["llama3-8b"])
    tensors = {tensor.name: tensor for tensor in Dimensions.of(model).tensors()}

    def held_by(rank, name, model=model):
        tensor = tensors[name]
        chunks, ranks = shard(tensor, model, with_replicas=True)
        return chunks[ranks + first_ranks(model)[tensor.layer] == rank].tolist()

    # Rank 7 is the second of each: tensor rank, stage (layers 16 on) and replica.
    assert held_by(7, "model.layers.16.mlp.up_proj.weight") == [[[10752, 0], [3584, 4096]]]
    assert held_by(7, "model.layers.16.mlp.down_proj.weight") == [[[2048, 7168], [2048, 7168]]]
    assert held_by(7, "model.norm.weight") == [[[2048], [2048]]]
    assert held_by(7, "model.layers.15.mlp.up_proj.weight") == []
    eighth = model.parameters // 8
    assert held_by(7, "optimizer.exp_avg") == [[[7 * eighth], [eighth]]]
    zero_1 = model.model_copy(update={"zero_stage": 1})
    assert held_by(7, "model.layers.16.mlp.up_proj.weight", zero_1) == [[[7168, 0], [7168, 4096]]]
