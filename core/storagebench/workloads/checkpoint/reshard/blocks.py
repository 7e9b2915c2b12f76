"""Which parts of which tensors a range of a shard file holds."""

import bisect
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from storagebench.workloads.checkpoint.reshard.pieces import Pieces


class Block(NamedTuple):
    """A rectangle of a tensor's bytes, seen in place in an I/O buffer."""

    tensor: int
    row: int
    column_bytes: int
    file_offset: int
    data: NDArray[np.uint8]  # (rows, bytes)


class BlockFinder:
    """Looks ranges up among one rank's pieces."""

    def __init__(self, pieces: Pieces) -> None:
        self._ends = list(zip(pieces.file.tolist(), pieces.end.tolist(), strict=True))
        self._pieces: list[list[int]] = np.array(pieces).T.tolist()

    def blocks(self, file: int, offset: int, buffer: memoryview) -> Iterator[Block]:
        """The blocks in `buffer`, which stands for `file` from `offset` on."""
        stop = offset + len(buffer)
        for number in range(bisect.bisect(self._ends, (file, offset)), len(self._ends)):
            _, its_file, first, runs, run_bytes, stride, tensor, row, column = self._pieces[number]
            if its_file != file or first >= stop:
                return
            window = max(0, offset - first), min(stop - first, runs * stride)
            for run, count, skipped, width in _rectangles(*window, run_bytes, stride):
                at = first + run * stride + skipped
                data = np.ndarray((count, width), np.uint8, buffer, at - offset, (stride, 1))
                yield Block(tensor, row + run, column + skipped, at, data)


def _rectangles(
    start: int, stop: int, run_bytes: int, stride: int
) -> Iterator[tuple[int, int, int, int]]:
    """The runs within [start, stop): a cut one, the whole ones, and another cut one.

    Each is (first run, runs, bytes skipped at the front, bytes in each).
    """
    run, skipped = divmod(start, stride)
    if skipped:
        if skipped < run_bytes:
            yield run, 1, skipped, min(run_bytes - skipped, stop - start)
        run += 1
    if (whole := (stop - run_bytes) // stride + 1 - run) > 0:
        yield run, whole, 0, run_bytes
        run += whole
    if run * stride < stop:
        yield run, 1, 0, stop - run * stride
