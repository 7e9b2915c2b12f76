"""Fills and verifies shard files: which tensors a range holds, and the value of each byte.

A byte's value follows from its place in the whole tensor, so it is the same on any layout. A vector
is its own stream of the run's payload. Row r of a matrix is the front of row r of its stream, so a
slice of many rows takes one XOR. Kept checkpoints are verified against this, so a change here needs
a new index format.
"""

import bisect
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from storagebench.measure.payload import BLOCK_BYTES, ROW_BYTES, WORD_BYTES, Payload, Words
from storagebench.units import KIB
from storagebench.workloads.checkpoint.reshard.pieces import Pieces
from storagebench.workloads.checkpoint.reshard.tensors import Tensor

# Each further ROW_BYTES of a very wide matrix starts this many rows on in the stream.
_BAND_ROWS = 1 << 32
# Up to this size, numpy's cost for each call outweighs its cost for each byte.
_SMALL_BYTES = 32 * KIB

Bytes = NDArray[np.uint8]


class TensorBlock(NamedTuple):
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

    def blocks(self, file: int, offset: int, buffer: memoryview) -> Iterator[TensorBlock]:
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
                yield TensorBlock(tensor, row + run, column + skipped, at, data)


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


class _Band(NamedTuple):
    """The columns of a block that lie within one width of the pool."""

    data: Bytes
    column: int  # Within the pool.
    keys: Words

    @property
    def in_whole_words(self) -> bool:
        return not (self.column % WORD_BYTES or self.data[0].size % WORD_BYTES)


class TensorValues:
    def __init__(self, payload: Payload, tensors: Sequence[Tensor], checkpoint: int) -> None:
        self.tensors = tensors
        self._streams = [payload.content(0, tensor.name, checkpoint) for tensor in tensors]
        self._payload = payload

    def fill(self, block: TensorBlock) -> None:
        if self._is_long_vector(block):
            self._streams[block.tensor].fill(block.data[0].data, block.column_bytes)
            return
        for band in self._bands(block):
            if band.in_whole_words:
                np.bitwise_xor(self._pool_for(band), band.keys, out=band.data.view(band.keys.dtype))
                continue
            for data, expected in self._tiles(band):
                data[:] = expected

    def first_mismatch(self, block: TensorBlock, *, sampled: bool) -> tuple[int, int] | None:
        """The first wrong byte's row and place in it, counted from the block's corner."""
        if self._is_long_vector(block):
            stream, start = self._streams[block.tensor], block.column_bytes
            found = stream.first_mismatch(block.data[0].data, start, sampled=sampled)
            return None if found is None else (0, found - start)
        bands = self._bands(block)
        if sampled and block.data.size > _SMALL_BYTES:
            bands = (sample for band in bands for sample in self._samples(band))
        if all(_equal(*tile) for band in bands for tile in self._tiles(band)):
            return None
        expected = np.empty_like(block.data)
        self.fill(block._replace(data=expected))
        return divmod(int((block.data != expected).argmax()), len(expected[0]))

    def element_name(self, block: TensorBlock, row: int = 0, column_bytes: int = 0) -> str:
        """Name the element at a place in the block, such as model.norm.weight[12]."""
        tensor = self.tensors[block.tensor]
        place = [block.row + row, (block.column_bytes + column_bytes) // tensor.element_bytes]
        return f"{tensor.name}{place[-len(tensor.shape) :]}"

    def _is_long_vector(self, block: TensorBlock) -> bool:
        return block.data.size > _SMALL_BYTES and len(self.tensors[block.tensor].shape) == 1

    def _bands(self, block: TensorBlock) -> Iterator[_Band]:
        band_rows = _BAND_ROWS if len(self.tensors[block.tensor].shape) > 1 else 1
        rows, width = block.data.shape
        done = 0
        while done < width:
            number, column = divmod(block.column_bytes + done, ROW_BYTES)
            first = number * band_rows + block.row
            keys = self._streams[block.tensor].row_keys(first, first + rows)
            yield _Band(block.data[:, done : done + ROW_BYTES - column], column, keys)
            done += ROW_BYTES - column

    def _samples(self, band: _Band) -> Iterator[_Band]:
        """The words that a sampled check reads. Rows are unaligned, so both ends are included."""
        last = max(0, len(band.data[0]) - WORD_BYTES)
        for at in {0, *range(self._payload.sampled_word * WORD_BYTES, last, BLOCK_BYTES), last}:
            yield _Band(band.data[:, at : at + WORD_BYTES], band.column + at, band.keys)

    def _pool_for(self, band: _Band) -> Words:
        end = band.column + band.data[0].size
        return self._payload.pool[band.column // WORD_BYTES : -(-end // WORD_BYTES)]

    def _tiles(self, band: _Band) -> Iterator[tuple[Bytes, Bytes]]:
        """(data, what it should be), a few rows at a time to stay in the processor's cache."""
        pool, lead = self._pool_for(band), band.column % WORD_BYTES
        columns = slice(lead, lead + band.data[0].size)
        step = ROW_BYTES // pool.nbytes
        for first in range(0, len(band.keys), step):
            expected = (pool ^ band.keys[first : first + step]).view(np.uint8)
            yield band.data[first : first + step], expected[:, columns]


def _equal(data: Bytes, expected: Bytes) -> bool:
    if data.size <= _SMALL_BYTES:
        return data.tobytes() == expected.tobytes()
    return bool((data == expected).all())


class ShardFile:
    """The `Content` of a shard file, as far as it holds one rank's pieces."""

    def __init__(self, file: int, finder: BlockFinder, values: TensorValues) -> None:
        self._blocks = partial(finder.blocks, file)
        self._values = values

    def fill(self, buffer: memoryview, offset: int) -> None:
        for block in self._blocks(offset, buffer):
            self._values.fill(block)

    def first_mismatch(self, data: memoryview, offset: int, *, sampled: bool) -> int | None:
        for block in self._blocks(offset, data):
            if wrong := self._values.first_mismatch(block, sampled=sampled):
                return block.file_offset + int(np.dot(wrong, block.data.strides))
        return None

    def checked_bytes(self, data: memoryview, offset: int) -> int:
        """How many of these bytes are checked: only those that the rank needs."""
        return sum(block.data.size for block in self._blocks(offset, data))

    def describe(self, offset: int) -> str:
        block = next(self._blocks(offset, memoryview(b"?")))
        return f"offset {offset}, restoring {self._values.element_name(block)}"
