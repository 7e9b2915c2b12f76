"""The requests that fetch a rank's pieces: sorted, merged across small gaps, cut to size."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from storagebench.checkpoint.boxes import Ints
from storagebench.engine.base import Ranges
from storagebench.workloads.checkpoint.reshard.pieces import Pieces


class Requests:
    """A restore's read requests, as repeating extents so that billions fit in memory."""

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
