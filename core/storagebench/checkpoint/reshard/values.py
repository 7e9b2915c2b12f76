"""The value that each byte of a tensor has by its place in the whole tensor, on any layout.

A vector is its own stream of the run's payload. Row r of a matrix is the front of row r of its
stream, so a slice of many rows takes one XOR. Kept checkpoints are verified against this, so a
change here needs a new index format.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from storagebench.checkpoint.reshard.blocks import Block, BlockFinder
from storagebench.checkpoint.reshard.tensors import Tensor
from storagebench.measure.payload import BLOCK_BYTES, ROW_BYTES, WORD_BYTES, Payload

# Each further ROW_BYTES of a very wide matrix starts this many rows on in the stream.
_BAND_ROWS = 1 << 32
_WORD = np.dtype("<u8")
# (the data, the pool for its columns, the keys for its rows): the data is pool XOR keys.
_Part = tuple[NDArray[Any], NDArray[Any], NDArray[Any]]


class TensorValues:
    def __init__(self, payload: Payload, tensors: Sequence[Tensor], checkpoint: int) -> None:
        self.tensors = tensors
        self._streams = [payload.content(0, tensor.name, checkpoint) for tensor in tensors]
        self._pool = payload.pool.view(np.uint8)
        self._sampled_word = payload.sampled_word

    def fill(self, block: Block) -> None:
        if self._is_vector(block):
            self._streams[block.tensor].fill(block.data[0].data, block.column_bytes)
            return
        for data, pool, keys in self._parts(block):
            np.bitwise_xor(pool, keys, out=data)

    def first_mismatch(self, block: Block, *, sampled: bool) -> tuple[int, int] | None:
        """The row and the byte in it, counted from the block's corner."""
        if self._is_vector(block):
            stream, start = self._streams[block.tensor], block.column_bytes
            found = stream.first_mismatch(block.data[0].data, start, sampled=sampled)
            return None if found is None else (0, found - start)
        if all(self._matches(*part, sampled) for part in self._parts(block)):
            return None
        expected = np.empty_like(block.data)
        self.fill(block._replace(data=expected))
        return divmod(int((block.data != expected).argmax()), len(expected[0]))

    def _is_vector(self, block: Block) -> bool:
        return len(self.tensors[block.tensor].shape) == 1

    def _matches(
        self, data: NDArray[Any], pool: NDArray[Any], keys: NDArray[Any], sampled: bool
    ) -> bool:
        if sampled and data.dtype == _WORD:
            # Rows start anywhere in a file's blocks, so the ends of each row are read as well.
            step, last = BLOCK_BYTES // WORD_BYTES, len(pool) - 1
            sample = [0, *range(self._sampled_word, last, step), last]
            data, pool = data[:, sample], pool[sample]
        # A few rows at a time, so that the scratch stays in the processor's cache.
        rows = max(1, ROW_BYTES // pool.nbytes)
        return all(
            (data[first : first + rows] ^ pool == keys[first : first + rows]).all()
            for first in range(0, len(keys), rows)
        )

    def _parts(self, block: Block) -> Iterator[_Part]:
        """A matrix block as whole words, and the odd bytes at the end of each row."""
        rest, column = block.data, block.column_bytes
        while rest.size:
            band, start = divmod(column, ROW_BYTES)
            data, rest = rest[:, : ROW_BYTES - start], rest[:, ROW_BYTES - start :]
            width = data.shape[1]
            column += width
            pool = self._pool[start : start + width]
            first_row = band * _BAND_ROWS + block.row
            keys = self._streams[block.tensor].row_keys(first_row, first_row + len(data))
            if bits := 8 * (start % WORD_BYTES):
                keys = keys >> np.uint64(bits) | keys << np.uint64(64 - bits)
            odd = width % WORD_BYTES
            if whole := width - odd:
                yield data[:, :whole].view(_WORD), pool[:whole].view(_WORD), keys
            if odd:
                yield data[:, whole:], pool[whole:], keys.astype(_WORD).view(np.uint8)[:, :odd]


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

    def held_bytes(self, data: memoryview, offset: int) -> int:
        return sum(block.data.size for block in self._blocks(offset, data))

    def element_at(self, offset: int) -> str:
        """Such as model.norm.weight[12]."""
        block = next(self._blocks(offset, memoryview(b"?")))
        tensor = self._values.tensors[block.tensor]
        place = [block.row, block.column_bytes // tensor.element_bytes]
        return f"{tensor.name}{place[-len(tensor.shape) :]}"
