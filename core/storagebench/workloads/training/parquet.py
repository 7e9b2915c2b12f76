"""Parquet files whose values are the payload, and the byte ranges that a reader asks of one.

Each column chunk is one uncompressed page of required values, so the payload lies in it as it is.
The metadata is in Thrift's compact protocol; the numbers below are field ids of parquet.thrift.
"""

import io
import struct
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from storagebench.engine.base import Ranges
from storagebench.errors import BadSetting, RunFailed, missing_extra, suggest
from storagebench.workloads.training.shape import Column, Shape

_MAGIC = b"PAR1"
_TAIL_BYTES = 8
_I32, _I64, _BINARY, _LIST, _STRUCT = 5, 6, 8, 9, 12
_PHYSICAL_TYPES = {"int8": 1, "int32": 1, "int64": 2, "float32": 4, "float64": 5, "float16": 7}
_PLAIN, _RLE, _RLE_DICTIONARY = 0, 3, 8
_REQUIRED, _REPEATED = 0, 2
_AS_LIST, _AS_INT8 = 3, 15
# Parquet has no one-byte type. As pyarrow does, int8 values are one-byte indexes into a dictionary.
_INT8_DICTIONARY = np.arange(256, dtype=np.uint8).view(np.int8).astype("<i4").tobytes()

# A Thrift value: its type, and its encoding.
Value = tuple[int, bytes]


class RowGroup(NamedTuple):
    rows: int
    ranges: Ranges


class ParquetReads(NamedTuple):
    """What a reader asks of one file."""

    footer: Ranges
    groups: list[RowGroup]


def varint(number: int) -> bytes:
    digits = bytearray()
    while number > 0x7F:
        digits.append(number & 0x7F | 0x80)
        number >>= 7
    digits.append(number)
    return bytes(digits)


def _i32(number: int) -> Value:
    return _I32, varint(2 * number)


def _i64(number: int) -> Value:
    return _I64, varint(2 * number)


def _text(text: str) -> Value:
    return _BINARY, varint(len(text.encode())) + text.encode()


def _list(values: list[Value]) -> Value:
    count, kind = len(values), values[0][0]
    head = bytes([count << 4 | kind]) if count < 15 else bytes([0xF0 | kind]) + varint(count)
    return _LIST, head + b"".join(encoding for _, encoding in values)


def _fields(fields: dict[int, Value], previous_id: int = 0) -> bytes:
    encoded = b""
    for field_id, (kind, encoding) in fields.items():
        encoded += bytes([field_id - previous_id << 4 | kind]) + encoding
        previous_id = field_id
    return encoded


def _struct(fields: dict[int, Value]) -> Value:
    return _STRUCT, _fields(fields) + b"\0"


def _schema(column: Column) -> list[Value]:
    leaf = {1: _i32(_PHYSICAL_TYPES[column.value_type]), 3: _i32(_REQUIRED)}
    leaf[4] = _text(column.name if column.length == 1 else "element")
    if column.value_type == "int8":
        leaf[6] = _i32(_AS_INT8)
    if column.value_type == "float16":
        leaf |= {2: _i32(2), 10: _struct({15: _struct({})})}
    outer = {3: _i32(_REQUIRED), 4: _text(column.name), 5: _i32(1), 6: _i32(_AS_LIST)}
    inner = {3: _i32(_REPEATED), 4: _text("list"), 5: _i32(1)}
    nodes = [outer, inner] * (column.length > 1) + [dict(sorted(leaf.items()))]
    return list(map(_struct, nodes))


class _Chunk:
    """One column of one row group: `head`, the payload, and then `tail`."""

    def __init__(self, column: Column, rows: int) -> None:
        values, is_int8 = rows * column.length, column.value_type == "int8"
        self.payload_bytes = rows * column.row_bytes
        self.tail, levels, dictionary = b"", b"", b""
        if column.length > 1:
            repetition = (b"\2\0" + varint(column.length - 1 << 1) + b"\1") * rows
            for runs in (repetition, varint(values << 1) + b"\1"):
                levels += struct.pack("<I", len(runs)) + runs
        if is_int8:
            # One bit-packed run of 8-bit indexes, padded to a multiple of eight.
            levels += b"\x08" + varint(-(-values // 8) << 1 | 1)
            self.tail = bytes(-values % 8)
            size, about = _i32(len(_INT8_DICTIONARY)), _struct({1: _i32(256), 2: _i32(_PLAIN)})
            dictionary = _struct({1: _i32(2), 2: size, 3: size, 7: about})[1] + _INT8_DICTIONARY
        encoding = _i32(_RLE_DICTIONARY if is_int8 else _PLAIN)
        size = _i32(len(levels) + self.payload_bytes + len(self.tail))
        about = _struct({1: _i32(values), 2: encoding, 3: _i32(_RLE), 4: _i32(_RLE)})
        self.head = dictionary + _struct({1: _i32(0), 2: size, 3: size, 5: about})[1] + levels
        self.size_bytes = len(self.head) + self.payload_bytes + len(self.tail)
        self._dictionary_bytes = len(dictionary)
        path = [column.name, *["list", "element"] * (column.length > 1)]
        metadata = {
            1: _i32(_PHYSICAL_TYPES[column.value_type]),
            2: _list([_i32(_PLAIN), _i32(_RLE), *[encoding] * is_int8]),
            3: _list(list(map(_text, path))),
            4: _i32(0),
            5: _i64(values),
            6: _i64(self.size_bytes),
            7: _i64(self.size_bytes),
        }
        self._described = _fields({2: _i64(0), 3: (_STRUCT, _fields(metadata))})

    def described_at(self, offset: int) -> Value:
        """Its ColumnChunk. Only the offsets are encoded here, as a footer may have 100,000."""
        offsets = {9: _i64(offset + self._dictionary_bytes)}
        if self._dictionary_bytes:
            offsets[11] = _i64(offset)
        return _STRUCT, self._described + _fields(offsets, 7) + b"\0\0"


class ParquetLayout:
    """Where everything lies in each file of a generated dataset."""

    def __init__(self, shape: Shape) -> None:
        self._columns, total_rows = shape.columns, shape.num_samples_per_file
        self._group_rows = shape.row_group_size or total_rows
        self._total_rows = total_rows
        self._chunks = cache(lambda rows: [_Chunk(column, rows) for column in self._columns])
        groups, self._footer_offset = [], len(_MAGIC)
        for rows, placed in self._groups():
            size_bytes = sum(chunk.size_bytes for _, chunk in placed)
            described = _list([chunk.described_at(offset) for offset, chunk in placed])
            groups.append(_struct({1: described, 2: _i64(size_bytes), 3: _i64(rows)}))
            self._footer_offset += size_bytes
        root = _struct({4: _text("schema"), 5: _i32(len(self._columns))})
        schema = _list([root, *(node for column in self._columns for node in _schema(column))])
        _, metadata = _struct({1: _i32(2), 2: schema, 3: _i64(total_rows), 4: _list(groups)})
        self._footer = metadata + struct.pack("<I", len(metadata)) + _MAGIC
        self.size_bytes = self._footer_offset + len(self._footer)

    @staticmethod
    @lru_cache(maxsize=1)
    def of(shape: Shape) -> "ParquetLayout":
        return ParquetLayout(shape)

    def pieces(self) -> Iterator[tuple[int, bytes]]:
        """Everything but the payload, by offset."""
        yield 0, _MAGIC
        for _, placed in self._groups():
            for offset, chunk in placed:
                yield offset, chunk.head
                if chunk.tail:
                    yield offset + len(chunk.head) + chunk.payload_bytes, chunk.tail
        yield self._footer_offset, self._footer

    def read_plan(self, wanted: Collection[str]) -> ParquetReads:
        chosen = _chosen([column.name for column in self._columns], wanted)
        groups = [
            RowGroup(rows, _joined((placed[at][0], placed[at][1].size_bytes) for at in chosen))
            for rows, placed in self._groups()
        ]
        return ParquetReads(_footer_ranges(self.size_bytes, len(self._footer)), groups)

    def _groups(self) -> Iterator[tuple[int, list[tuple[int, _Chunk]]]]:
        """Each row group's rows, and its chunks with their offsets."""
        offset = len(_MAGIC)
        for first in range(0, self._total_rows, self._group_rows):
            rows, placed = min(self._group_rows, self._total_rows - first), []
            for chunk in self._chunks(rows):
                placed.append((offset, chunk))
                offset += chunk.size_bytes
            yield rows, placed


def read_footer(
    path: str, size_bytes: int, read: Callable[[int, int], bytes], wanted: Collection[str]
) -> ParquetReads:
    """The read plan of a file that another tool wrote. `read` takes an offset and a length."""
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise missing_extra("Reading Parquet files of another tool", "parquet") from None
    damaged = RunFailed(f"{path} has no valid Parquet footer.", "Generate the dataset again.")
    tail = read(size_bytes - _TAIL_BYTES, _TAIL_BYTES) if size_bytes > _TAIL_BYTES else b""
    footer_bytes = int.from_bytes(tail[:4], "little") + _TAIL_BYTES
    if not tail.endswith(_MAGIC) or footer_bytes > size_bytes:
        raise damaged
    try:
        footer = io.BytesIO(_MAGIC + read(size_bytes - footer_bytes, footer_bytes))
        metadata = pyarrow.parquet.read_metadata(footer)
    except (OSError, pyarrow.ArrowException):
        raise damaged from None
    chosen = _chosen([column.path.partition(".")[0] for column in metadata.schema], wanted)
    groups = []
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        chunks = map(group.column, chosen)
        spans = [
            (c.dictionary_page_offset or c.data_page_offset, c.total_compressed_size)
            for c in chunks
        ]
        if not wanted:
            spans = [(min(spans)[0], sum(max(spans)) - min(spans)[0])]
        groups.append(RowGroup(group.num_rows, _joined(sorted(spans))))
    return ParquetReads(_footer_ranges(size_bytes, footer_bytes), groups)


def _chosen(names: list[str], wanted: Collection[str]) -> list[int]:
    for name in wanted:
        if name not in names:
            message = f"The dataset has no column {name!r}."
            raise BadSetting("read-columns", message, suggest(name, names))
    return [at for at, name in enumerate(names) if not wanted or name in wanted]


def _footer_ranges(size_bytes: int, footer_bytes: int) -> Ranges:
    """The last eight bytes give the metadata's length; then the metadata is read."""
    tail = size_bytes - _TAIL_BYTES, _TAIL_BYTES
    return _joined([tail, (size_bytes - footer_bytes, footer_bytes - _TAIL_BYTES)])


def _joined(spans: Iterable[tuple[int, int]]) -> Ranges:
    """Merge adjacent offsets and lengths into ranges."""
    rows: list[list[int]] = []
    for offset, length in spans:
        if rows and rows[-1][0] + rows[-1][1] == offset:
            rows[-1][1] += length
        else:
            rows.append([offset, length, 1, 0])
    return Ranges(*np.array(rows, np.int64).T)
