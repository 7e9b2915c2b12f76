"""Test data that is unique, incompressible, cheap, and checkable at any offset.

An object's content is a random pool repeated row after row, each row XORed with its own 64-bit
key. Kept checkpoints are verified against it, so a change here needs a new PAYLOAD_VERSION.
"""

import hashlib
from collections.abc import Iterable, Iterator
from typing import Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from storagebench.units import KIB, MIB

PAYLOAD_VERSION = 1
ROW_BYTES = 256 * KIB
BLOCK_BYTES = 4 * KIB
WORD_BYTES = 8

_WORD = np.dtype("<u8")
_BLOCK_WORDS = BLOCK_BYTES // WORD_BYTES
_ROW_WORDS = ROW_BYTES // WORD_BYTES
_ROW_BLOCKS = ROW_BYTES // BLOCK_BYTES
_WORD_MASK = (1 << 8 * WORD_BYTES) - 1
# A full check works through this many rows at a time, so that its scratch stays in the cache.
_CHECK_ROWS = 4
# Shorter pieces are sampled without numpy, each of whose loops hands the interpreter over.
_LONG_SAMPLE_BYTES = 8 * MIB

Words = NDArray[np.uint64]
Keys = TypeVar("Keys", int, Words)


class Content(Protocol):
    """What an object holds, at any offset."""

    def fill(self, buffer: memoryview, offset: int) -> None: ...

    def first_mismatch(self, data: memoryview, offset: int, *, sampled: bool) -> int | None:
        """The offset in the object of the first wrong byte found, if any."""

    def checked_bytes(self, data: memoryview, offset: int) -> int:
        """How many of these bytes `first_mismatch` covers."""

    def describe(self, offset: int) -> str:
        """Name a byte of the object in a message."""


class Payload:
    """One run's data. `sample_seed` picks the word of each block that a sampled check reads."""

    def __init__(self, nonce: str, sample_seed: int = 0) -> None:
        self.nonce = nonce
        # SHAKE rather than a numpy generator, whose streams may change between versions.
        pool = hashlib.shake_128(nonce.encode()).digest(ROW_BYTES)
        self.sampled_word = sample_seed % _BLOCK_WORDS
        self.row_samples = np.frombuffer(pool, _WORD)[self.sampled_word :: _BLOCK_WORDS].tobytes()
        # The native engine finds the samples after the pool, where each is not a cache miss.
        self.pool: Words = np.frombuffer(pool + self.row_samples, _WORD).copy()[:_ROW_WORDS]
        self.pool_address = self.pool.ctypes.data

    def content(self, rank: int, name: str, generation: int = 0) -> "ObjectContent":
        identity = f"{self.nonce}/{rank}/{generation}/{name}".encode(errors="replace")
        digest = hashlib.blake2b(identity, digest_size=WORD_BYTES).digest()
        return ObjectContent(self, int.from_bytes(digest, "little"))


class ObjectContent:
    """One object's part of the payload. The native engine computes the same from these fields."""

    __slots__ = ("object_key", "payload")

    def __init__(self, payload: Payload, object_key: int) -> None:
        self.payload = payload
        self.object_key = object_key

    def fill(self, buffer: memoryview, offset: int) -> None:
        for start, end, aligned in _split(offset, len(buffer), WORD_BYTES):
            part = buffer[start - offset : end - offset]
            if aligned:
                for words, pool, keys in self._rows(part, start):
                    np.bitwise_xor(pool, keys, out=words)
            else:
                part[:] = self._expected(start, end)

    def first_mismatch(self, data: memoryview, offset: int, *, sampled: bool) -> int | None:
        for start, end, aligned in _split(offset, len(data), BLOCK_BYTES):
            part = data[start - offset : end - offset]
            if aligned and (self._samples_match if sampled else self._blocks_match)(part, start):
                continue
            if (mismatch := self._locate_mismatch(part, start)) is not None:
                return mismatch
        return None

    def following(self, count: int) -> "ObjectContent":
        """The content of a later object in a series, whose rows share no key with this one's."""
        return ObjectContent(self.payload, self.object_key + (count << 32) & _WORD_MASK)

    def checked_bytes(self, data: memoryview, offset: int) -> int:
        return len(data)

    def describe(self, offset: int) -> str:
        return f"offset {offset}"

    def _samples_match(self, blocks: memoryview, offset: int) -> bool:
        payload = self.payload
        if len(blocks) >= _LONG_SAMPLE_BYTES:
            samples = slice(payload.sampled_word, None, _BLOCK_WORDS)
            return all(
                (words[:, samples] ^ pool[samples] == keys).all()
                for words, pool, keys in self._rows(blocks, offset)
            )
        found = blocks.cast("Q")[payload.sampled_word :: _BLOCK_WORDS].tobytes()
        rows = range(offset // ROW_BYTES, -(-(offset + len(blocks)) // ROW_BYTES))
        keys = b"".join(
            [_mix(self.object_key + r).to_bytes(WORD_BYTES, "little") * _ROW_BLOCKS for r in rows]
        )
        first = offset % ROW_BYTES // _BLOCK_WORDS
        within = slice(first, first + len(found))
        pool = int.from_bytes((payload.row_samples * len(rows))[within])
        return int.from_bytes(found) ^ pool == int.from_bytes(keys[within])

    def _blocks_match(self, blocks: memoryview, offset: int) -> bool:
        for words, pool, keys in self._rows(blocks, offset):
            for first in range(0, len(keys), _CHECK_ROWS):
                rows = slice(first, first + _CHECK_ROWS)
                if not (words[rows] ^ pool == keys[rows]).all():
                    return False
        return True

    def _locate_mismatch(self, data: memoryview, offset: int) -> int | None:
        for first in range(0, len(data), ROW_BYTES):
            found = np.frombuffer(data[first : first + ROW_BYTES], np.uint8)
            start = offset + first
            wrong = found != np.frombuffer(self._expected(start, start + len(found)), np.uint8)
            if wrong.any():
                return start + int(wrong.argmax())
        return None

    def _expected(self, start: int, end: int) -> memoryview:
        lead = start % WORD_BYTES
        words = memoryview(bytearray(lead + end - start + -end % WORD_BYTES))
        self.fill(words, start - lead)
        return words[lead : lead + end - start]

    def _rows(self, buffer: memoryview, offset: int) -> Iterator[tuple[Words, Words, Words]]:
        """Whole words as (a rows x columns view of them, those columns' pool, the rows' keys)."""
        words = np.frombuffer(buffer, _WORD)
        row, column = divmod(offset // WORD_BYTES, _ROW_WORDS)
        while words.size:
            columns = min(words.size, _ROW_WORDS - column)
            rows = words.size // _ROW_WORDS if columns == _ROW_WORDS else 1
            # For a chunk's few rows, cheaper than the numpy calls of `row_keys`.
            keys = np.array([_mix(self.object_key + r) for r in range(row, row + rows)], np.uint64)
            pool = self.payload.pool[column : column + columns]
            yield words[: rows * columns].reshape(rows, columns), pool, keys.reshape(rows, 1)
            words, row, column = words[rows * columns :], row + rows, 0

    def row_keys(self, first_row: int, end_row: int) -> Words:
        """A column of keys."""
        rows = np.arange(first_row, end_row, dtype=np.uint64)
        return _mix(rows + self.object_key)[:, np.newaxis]


class Framing:
    """The bytes of a file format, such as headers and checksums, that lie over the payload."""

    def __init__(self, pieces: Iterable[tuple[int, bytes]]) -> None:
        """`pieces` are offsets with their bytes, in order. Equal pieces are stored once."""
        sources: dict[bytes, int] = {}
        rows, stored_bytes = [], 0
        for offset, piece in pieces:
            if piece not in sources:
                sources[piece] = stored_bytes
                stored_bytes += len(piece)
            rows.append((offset, offset + len(piece), sources[piece]))
        # A row for each piece: its start and end in the object, and its start in `data`.
        self.spans = np.array(rows, np.int64).reshape(-1, 3)
        self.data = np.frombuffer(b"".join(sources), np.uint8)
        self.addresses = self.spans.ctypes.data, len(rows), self.data.ctypes.data
        self._ends = self.spans[:, 1].copy()

    def within(self, offset: int, length: int) -> Iterator[tuple[int, int, int]]:
        """The spans that overlap a range, cut to it."""
        for row in self.spans[self._ends.searchsorted(offset, "right") :]:
            start, end, source = row.tolist()
            if start >= offset + length:
                return
            yield max(start, offset), min(end, offset + length), source + max(offset - start, 0)


class FramedContent(ObjectContent):
    """The payload inside a file format. Only the payload is verified, so that a reader needs
    the places of the format's checksums but not their values.
    """

    __slots__ = ("framing",)

    def __init__(self, content: ObjectContent, framing: Framing) -> None:
        super().__init__(content.payload, content.object_key)
        self.framing = framing

    def fill(self, buffer: memoryview, offset: int) -> None:
        self._plain().fill(buffer, offset)
        for start, end, source in self.framing.within(offset, len(buffer)):
            piece = self.framing.data.data[source : source + end - start]
            buffer[start - offset : end - offset] = piece

    def first_mismatch(self, data: memoryview, offset: int, *, sampled: bool) -> int | None:
        plain, first, last = self._plain(), offset, offset + len(data)
        for start, end, _ in (*self.framing.within(offset, len(data)), (last, last, 0)):
            part = data[first - offset : start - offset]
            if (mismatch := plain.first_mismatch(part, first, sampled=sampled)) is not None:
                return mismatch
            first = end
        return None

    def checked_bytes(self, data: memoryview, offset: int) -> int:
        spans = self.framing.within(offset, len(data))
        return len(data) - sum(end - start for start, end, _ in spans)

    def _plain(self) -> ObjectContent:
        return ObjectContent(self.payload, self.object_key)


def _mix(numbers: Keys) -> Keys:
    """Hash 64-bit words. It is a bijection, so no two rows of an object share a key."""
    keys = numbers * 0x9E3779B97F4A7C15 & _WORD_MASK
    return (keys ^ keys >> 32) * 0xBF58476D1CE4E5B9 & _WORD_MASK  # type: ignore[return-value]


def _split(offset: int, length: int, unit: int) -> list[tuple[int, int, bool]]:
    """A range as (start, end, aligned): a part of one unit, whole units, a part of one unit.

    `unit` is a power of two.
    """
    end = offset + length
    if length and not (offset | length) % unit:
        return [(offset, end, True)]
    whole_start = min(offset + -offset % unit, end)
    whole_end = max(end - end % unit, whole_start)
    parts = (offset, whole_start, False), (whole_start, whole_end, True), (whole_end, end, False)
    return [part for part in parts if part[0] < part[1]]
