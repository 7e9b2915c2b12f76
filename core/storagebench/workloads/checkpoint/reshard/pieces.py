"""The pieces of tensors that a rank saves or restores, and the requests that fetch them."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from storagebench.checkpoint.boxes import Ints
from storagebench.checkpoint.planner import plan_reads
from storagebench.engine.base import Ranges
from storagebench.workloads.checkpoint.reshard.index import ShardIndex
from storagebench.workloads.checkpoint.reshard.layout import Layout
from storagebench.workloads.checkpoint.reshard.tensors import Sharding, Tensor, first_ranks, shard


class Pieces(NamedTuple):
    """A table, sorted by rank, file and offset. A rank's pieces never interleave in a file.

    A piece is `runs` runs of `run_bytes`, `stride_bytes` apart from `offset` on. They belong to
    consecutive rows of the whole tensor, from `row` on, `column_bytes` into each. A vector is
    one row.
    """

    rank: Ints
    file: Ints
    offset: Ints
    runs: Ints
    run_bytes: Ints
    stride_bytes: Ints
    tensor: Ints
    row: Ints
    column_bytes: Ints

    @property
    def end(self) -> Ints:
        return self.offset + (self.runs - 1) * self.stride_bytes + self.run_bytes

    @property
    def range_count(self) -> int:
        """Contiguous byte ranges, before any are merged."""
        return int(np.where(self.run_bytes < self.stride_bytes, self.runs, 1).sum())


class _Pattern(NamedTuple):
    """The pieces of any tensor with one sharding, in elements. Positions are (row, column)."""

    rank: Ints
    saved_chunk: Ints
    saved_width: Ints
    within_saved: Ints
    within_tensor: Ints
    length: Ints


def saved_pieces(index: ShardIndex, rank: int) -> Pieces:
    """The chunks in a rank's file."""
    tables = []
    for number, saved in enumerate(index.saved_tensors()):
        if len(own := np.flatnonzero(saved.files == rank)):
            chunks = index.arrays[saved.sharding].chunks[own]
            start, size = _as_matrix(chunks[:, 0], 0), _as_matrix(chunks[:, 1], 1)
            pattern = _Pattern(saved.files[own], own, size[:, 1], 0 * start, start, size)
            tables.append(_in_bytes(pattern, number, saved.tensor, saved.files, saved.offsets))
    return _sorted(tables)


def wanted_pieces(index: ShardIndex, layout: Layout, ranks: range) -> Pieces:
    """What these ranks of `layout` must read. Tensors sharded alike share one plan."""
    patterns: dict[tuple[int, int], _Pattern | None] = {}
    tables = []
    held = zip(index.saved_tensors(), _held(index, layout), strict=True)
    for number, (saved, (wanted, first_rank)) in enumerate(held):
        key = saved.sharding, first_rank
        if key not in patterns:
            holders = wanted.ranks + first_rank
            own = (holders >= ranks.start) & (holders < ranks.stop)
            saved_chunks = index.arrays[saved.sharding].chunks
            patterns[key] = (
                _plan(saved_chunks, wanted.chunks[own], holders[own]) if own.any() else None
            )
        if pattern := patterns[key]:
            tables.append(_in_bytes(pattern, number, saved.tensor, saved.files, saved.offsets))
    return _sorted(tables)


def held_bytes(index: ShardIndex, layout: Layout) -> list[int]:
    """What each rank of `layout` holds, worked out without the planner, to check it by."""
    totals = np.zeros(layout.ranks, np.int64)
    for entry, (wanted, first_rank) in zip(index.tensors, _held(index, layout), strict=True):
        elements = wanted.chunks[:, 1].prod(axis=1)
        totals[wanted.ranks + first_rank] += elements * entry.tensor.element_bytes
    return [int(total) for total in totals]


def held_chunks(index: ShardIndex, layout: Layout, ranks: range) -> Iterator[Ints]:
    """For each tensor, the chunks that these ranks of `layout` hold."""
    for wanted, first_rank in _held(index, layout):
        holders = wanted.ranks + first_rank
        yield wanted.chunks[(holders >= ranks.start) & (holders < ranks.stop)]


def whole_chunk_sizes(index: ShardIndex, layout: Layout) -> Counter[int]:
    """The reads by size, if every piece is fetched with its whole saved chunk, as PyTorch does."""
    tensors: Counter[tuple[int, int]] = Counter()
    wanted_chunks: dict[int, Ints] = {}
    for entry, (wanted, _) in zip(index.tensors, _held(index, layout), strict=True):
        tensors[entry.sharding, entry.tensor.element_bytes] += 1
        wanted_chunks[entry.sharding] = wanted.chunks
    sizes: Counter[int] = Counter()
    for (sharding, element_bytes), count in tensors.items():
        saved = index.arrays[sharding].chunks
        elements = saved[:, 1].prod(axis=1)[plan_reads(saved, wanted_chunks[sharding]).saved_index]
        for size, reads in zip(*np.unique(elements, return_counts=True), strict=True):
            sizes[int(size) * element_bytes] += int(reads) * count
    return sizes


def ranks_of_process(layout: Layout, process: int, processes: int) -> range:
    """The ranks that a process plays. Spread evenly, that is several, one or none."""
    return range(*(-(-at * layout.ranks // processes) for at in (process, process + 1)))


def _held(index: ShardIndex, layout: Layout) -> Iterator[tuple[Sharding, int]]:
    """For each tensor, its sharding on `layout` and the first rank of its stage."""
    model = layout.apply_to(index.model)
    first_rank = first_ranks(model)
    shardings: dict[int, Sharding] = {}
    for entry in index.tensors:
        if entry.sharding not in shardings:
            shardings[entry.sharding] = shard(entry.tensor, model, with_replicas=True)
        yield shardings[entry.sharding], first_rank[entry.tensor.layer]


def _plan(saved: Ints, wanted: Ints, holders: Ints) -> _Pattern:
    plan = plan_reads(saved, wanted)
    # Where a piece belongs comes from the wanted side alone, and where it is read from the saved
    # side alone. Checking the data therefore checks that the plan's two sides agree.
    return _Pattern(
        rank=holders[plan.wanted_index],
        saved_chunk=plan.saved_index,
        saved_width=saved[plan.saved_index, 1, -1],
        within_saved=_as_matrix(plan.saved_offset, 0),
        within_tensor=_as_matrix(wanted[plan.wanted_index, 0] + plan.wanted_offset, 0),
        length=_as_matrix(plan.length, 1),
    )


def _as_matrix(coordinates: Ints, row: int) -> Ints:
    matrix = np.full((len(coordinates), 2), row)
    matrix[:, -coordinates.shape[1] :] = coordinates
    return matrix


def _in_bytes(pattern: _Pattern, number: int, tensor: Tensor, files: Ints, offsets: Ints) -> Ints:
    skipped = pattern.within_saved[:, 0] * pattern.saved_width + pattern.within_saved[:, 1]
    return np.array(
        Pieces(
            rank=pattern.rank,
            file=files[pattern.saved_chunk],
            offset=offsets[pattern.saved_chunk] + skipped * tensor.element_bytes,
            runs=pattern.length[:, 0],
            run_bytes=pattern.length[:, 1] * tensor.element_bytes,
            stride_bytes=pattern.saved_width * tensor.element_bytes,
            tensor=np.full(len(skipped), number),
            row=pattern.within_tensor[:, 0],
            column_bytes=pattern.within_tensor[:, 1] * tensor.element_bytes,
        )
    )


def _sorted(tables: list[Ints]) -> Pieces:
    table = np.concatenate([np.empty((len(Pieces._fields), 0), np.int64), *tables], axis=1)
    pieces = Pieces(*table)
    return Pieces(*table.take(np.lexsort((pieces.offset, pieces.file, pieces.rank)), axis=1))


class ReadRequests:
    """The requests that fetch pieces: sorted, merged across small gaps, and cut to size.

    They are kept as repeating extents, so that billions fit in memory.
    """

    def __init__(self, pieces: Pieces, merge_gap_bytes: int, largest_bytes: int) -> None:
        self._largest_bytes = largest_bytes
        apart = (pieces.runs > 1) & (pieces.stride_bytes - pieces.run_bytes > merge_gap_bytes)
        # A piece whose runs stay apart can still join its neighbours, by its first and last run.
        piece = np.arange(len(apart)).repeat(1 + apart)
        start, end = pieces.offset[piece], pieces.end[piece]
        last = (1 + apart).cumsum()[apart] - 1
        end[last - 1] = start[last] + pieces.run_bytes[apart]
        start[last] = end[last] - pieces.run_bytes[apart]
        rank, file = pieces.rank[piece], pieces.file[piece]

        opens = np.ones(len(piece), bool)
        opens[1:] = (start[1:] - end[:-1] > merge_gap_bytes) | (np.diff(file) | np.diff(rank) != 0)
        length = end[np.roll(opens, -1)] - start[opens]
        merged = [rank[opens], file[opens], start[opens], length, np.ones_like(length), length]

        lone = Pieces(*(column[apart & (pieces.runs > 2)] for column in pieces))
        second = lone.offset + lone.stride_bytes
        middles = [lone.rank, lone.file, second, lone.run_bytes, lone.runs - 2, lone.stride_bytes]
        table: Ints = np.concatenate([merged, middles], axis=1)
        # Rows: file, offset, length, repeats, stride.
        self._extents = table[1:].take(np.lexsort(table[2::-1]), axis=1)

    def by_file(self) -> Iterator[tuple[int, Ranges]]:
        """Each file's ranges, for a single rank. The engine cuts them to size."""
        for file in dict.fromkeys(self._extents[0].tolist()):
            yield file, Ranges(*self._extents[1:, self._extents[0] == file])

    def sizes(self) -> Counter[int]:
        """How many requests there are of each size, without going through them."""
        length, repeats = self._extents[2:4]
        whole, rest = np.divmod(length, self._largest_bytes)
        sizes, which = np.unique(rest, return_inverse=True)
        counts = np.zeros_like(sizes)
        np.add.at(counts, which, repeats)
        by_size = Counter(dict(zip(sizes.tolist(), counts.tolist(), strict=True)))
        del by_size[0]
        return by_size + Counter({self._largest_bytes: int(whole @ repeats)})
