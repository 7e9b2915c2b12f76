"""NPZ, TFRecord and JPEG files, as framing over the payload. Their sizes are DLIO's."""

import struct
import zlib
from collections.abc import Callable, Iterator
from functools import cache, lru_cache, reduce
from operator import getitem, xor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from storagebench.measure.payload import ROW_BYTES, FramedContent, Framing, ObjectContent, Payload
from storagebench.workloads.training.parquet import ParquetLayout, varint
from storagebench.workloads.training.shape import Shape, Sides

# No ZIP64 is written.
NPZ_LIMIT_BYTES = (1 << 32) - 1
NPZ_FRAMING_BYTES = 450
ZIP_END = b"PK\5\6"
ZIP_END_BYTES = 22
# A TFRecord's length and its checksum come before the message, and its own checksum after.
RECORD_FRAMING_BYTES = 16
_NPY_HEADER_BYTES = 128
_NPZ_PAYLOAD_START = 163
_LABEL_BYTES = 8

Pieces = Iterator[tuple[int, bytes]]


class FileMaker:
    """Gives the size and content of each file of one dataset."""

    def __init__(self, shape: Shape, payload: Payload) -> None:
        self.shape = shape
        self._first = payload.content(0, "dataset")
        self._framing_to_read = lru_cache(maxsize=1)(self._framing)

    def to_read(self, number: int, rows: int, columns: int) -> ObjectContent:
        """Content that verifies a file. Its checksums are left at zero, which costs nothing."""
        content = self._first.following(number)
        if self.shape.file_format == "jpeg":
            return content
        return FramedContent(content, self._framing_to_read(rows, columns))

    def to_write(self, number: int, rows: int, columns: int) -> ObjectContent:
        if self.shape.file_format in ("jpeg", "parquet"):
            return self.to_read(number, rows, columns)
        content = self._first.following(number)
        return FramedContent(content, self._framing(rows, columns, content))

    def _framing(self, rows: int, columns: int, content: ObjectContent | None = None) -> Framing:
        shape = self.shape
        if shape.file_format == "npz":
            return Framing(_npz_pieces((rows, columns, shape.num_samples_per_file), content))
        if shape.file_format == "tfrecord":
            return Framing(_tfrecord_pieces(shape, rows * columns, content))
        return Framing(ParquetLayout.of(shape).pieces())


def file_bytes(shape: Shape, sample_bytes: Any) -> Any:
    """A file's size, from its samples' size: a number, or an array for many files at once."""
    samples = shape.num_samples_per_file
    if shape.file_format == "jpeg":
        return sample_bytes
    if shape.file_format == "npz":
        return NPZ_FRAMING_BYTES + samples * (sample_bytes + _LABEL_BYTES)
    if shape.file_format == "parquet":
        return 0 * sample_bytes + ParquetLayout.of(shape).size_bytes
    # The nesting of `_tfrecord_pieces`.
    entry = len(_IMAGE_KEY) + _field_bytes(_field_bytes(_field_bytes(sample_bytes)))
    message = _field_bytes(_field_bytes(entry) + len(_size_entry(shape.mean_side)))
    return samples * (RECORD_FRAMING_BYTES + message)


def file_sizes(shape: Shape, sides: Sides) -> NDArray[np.int64]:
    sizes: NDArray[np.int64] = file_bytes(shape, sides.prod(axis=1, dtype=np.int64))
    return sizes


def _bytes_of(content: ObjectContent, start: int, end: int) -> Any:
    data = np.empty(end - start, np.uint8)
    content.fill(data.data, start)
    return data


# NPZ: an uncompressed ZIP file of x.npy, the samples, and y.npy, a zero label for each.


def _npy_header(value_type: str, shape: tuple[int, ...]) -> bytes:
    text = f"{{'descr': '{value_type}', 'fortran_order': False, 'shape': {shape}, }}"
    length = _NPY_HEADER_BYTES - 10
    return b"\x93NUMPY\1\0" + struct.pack("<H", length) + text.ljust(length - 1).encode() + b"\n"


def _npz_pieces(array_shape: tuple[int, int, int], content: ObjectContent | None) -> Pieces:
    rows, columns, samples = array_shape
    header, end = _npy_header("|u1", array_shape), _NPZ_PAYLOAD_START + rows * columns * samples
    labels = _npy_header("<i8", (samples,)) + bytes(_LABEL_BYTES * samples)
    crc = _crc32(content, _NPZ_PAYLOAD_START, end, zlib.crc32(header)) if content else 0
    members = (
        (b"x.npy", crc, len(header) + rows * columns * samples, 0),
        (b"y.npy", zlib.crc32(labels), len(labels), end),
    )
    local_headers, directory = [], b""
    for name, member_crc, size, offset in members:
        fields = struct.pack("<H8x3I2H", 20, member_crc, size, size, len(name), 0)
        local_headers.append(b"PK\3\4" + fields + name)
        directory += b"PK\1\2\x14\0" + fields + struct.pack("<10xI", offset) + name
    second = local_headers[1] + labels
    ending = ZIP_END + struct.pack("<4x2H2I2x", 2, 2, len(directory), end + len(second))
    yield 0, local_headers[0] + header
    yield end, second + directory + ending


def _crc32(content: ObjectContent, start: int, end: int, crc: int) -> int:
    """Continue a CRC-32 over a range of the payload, without making its whole rows."""
    first_row, end_row = -(-start // ROW_BYTES), end // ROW_BYTES
    if first_row < end_row:
        crc = zlib.crc32(_bytes_of(content, start, first_row * ROW_BYTES), crc)
        keys = content.row_keys(first_row, end_row)[:, 0].tolist()
        crc, start = reduce(_row_crc32(content.payload), keys, crc), end_row * ROW_BYTES
    return zlib.crc32(_bytes_of(content, start, end), crc)


@lru_cache(maxsize=1)
def _row_crc32(payload: Payload) -> Callable[[int, int], int]:
    """A function from the CRC before a row, and the row's key, to the CRC after it.

    A row is the pool XOR its key, and a CRC is linear over XOR. So each of the 96 input bits
    changes the result by a fixed value, and twelve table lookups replace 256 KiB of work.
    """

    def directly(bits: int) -> int:
        return zlib.crc32((payload.pool ^ np.uint64(bits >> 32)).data, bits & 0xFFFFFFFF)

    base, tables = directly(0), [[0] for _ in range(12)]
    for bit in range(96):
        change = directly(1 << bit) ^ base
        tables[bit // 8] += [entry ^ change for entry in tables[bit // 8]]

    def after_row(crc: int, key: int) -> int:
        return reduce(xor, map(getitem, tables, (key << 32 | crc).to_bytes(12, "little")), base)

    return after_row


# TFRecord: each record is a tf.train.Example with the features `image` and `size`.

_IMAGE_KEY = b"\x0a\x05image"


def _field_bytes(length: Any) -> Any:
    """The size of a protobuf field: its tag, its length as a varint, and its value."""
    return 2 + length + sum(length >= 1 << bits for bits in (7, 14, 21, 28, 35))


def _field(tag: int, start: bytes, more_bytes: int = 0) -> bytes:
    """The start of a protobuf field whose value is `start` and then `more_bytes`."""
    return bytes([tag]) + varint(len(start) + more_bytes) + start


@cache
def _size_entry(size: int) -> bytes:
    return _field(0x0A, b"\x0a\x04size" + _field(0x12, _field(0x1A, _field(0x0A, varint(size)))))


def _masked_crc32c(*parts: Any) -> bytes:
    import google_crc32c

    crc = reduce(google_crc32c.extend, parts, 0)
    return struct.pack("<I", (crc >> 15 | crc << 17) + 0xA282EAD8 & 0xFFFFFFFF)


def _tfrecord_pieces(shape: Shape, sample_bytes: int, content: ObjectContent | None) -> Pieces:
    after, feature = _size_entry(shape.mean_side), b""
    for tag in (0x0A, 0x0A, 0x12):
        feature = _field(tag, feature, sample_bytes)
    entry = _field(0x0A, _IMAGE_KEY + feature, sample_bytes)
    before = _field(0x0A, entry, sample_bytes + len(after))
    length = struct.pack("<Q", len(before) + sample_bytes + len(after))
    head, offset = length + (_masked_crc32c(length) if content else bytes(4)) + before, 0
    for _ in range(shape.num_samples_per_file):
        start, end = offset + len(head), offset + len(head) + sample_bytes
        crc = _masked_crc32c(before, _bytes_of(content, start, end), after) if content else bytes(4)
        yield offset, head
        yield end, after + crc
        offset = end + len(after) + len(crc)
