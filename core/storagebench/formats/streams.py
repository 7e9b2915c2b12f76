"""Large text files, plain or compressed, read piece by piece in bounded memory."""

import bz2
import codecs
import gzip
import io
import lzma
import os
import stat
import zipfile
import zlib
from collections.abc import Generator, Iterator
from functools import partial
from pathlib import Path
from typing import BinaryIO

import zstandard

from storagebench.errors import Refused
from storagebench.formats.text import detect_encoding
from storagebench.units import KIB, MIB, format_bytes

MAX_LINE_CHARS = 16 * MIB
# Real traces shrink 5 to 50 times. Small files may shrink more, as they do no harm.
MAX_EXPANSION = 500
FREE_EXPANSION_BYTES = 32 * MIB

_PIECE_BYTES = 256 * KIB
# zstd cannot cap one call's output, so the input is rationed: this expands to 32 MiB at most.
_ZSTD_INPUT_BYTES = KIB
_XZ_MEMORY_BYTES = 256 * MIB
# zipfile reports a damaged header as any of the last three.
_DAMAGE = (
    EOFError,
    zlib.error,
    lzma.LZMAError,
    zstandard.ZstdError,
    zipfile.BadZipFile,
    RuntimeError,
    ValueError,
)


def bad_line(path: Path, line: int, cause: object, remedy: str = "") -> Refused:
    return Refused(f"{path}, line {line}: {cause}.", remedy or "Correct or remove that line.")


def read_pieces(path: Path) -> Generator[str, None, None]:
    """The file's text in order, with plain line feeds. Compression is told by content."""
    decoder = None
    for piece in _read_expanded(path):
        is_first = decoder is None
        if decoder is None:
            codec = codecs.getincrementaldecoder(detect_encoding(piece))("backslashreplace")
            decoder = io.IncrementalNewlineDecoder(codec, translate=True)
        text = decoder.decode(piece)
        if is_first and "\0" in text[:16]:
            raise Refused(f"{path} is not a text file.", "Check that it is the right file.")
        yield text
    if decoder:
        yield decoder.decode(b"", final=True)


def read_lines(path: Path) -> Generator[str, None, None]:
    """The file's lines, without their ends."""
    rest = ""
    lines_read = 0
    for piece in read_pieces(path):
        lines = piece.split("\n")
        lines[0] = rest + lines[0]
        if len(lines[0]) > MAX_LINE_CHARS:
            cause = f"it is longer than the limit of {format_bytes(MAX_LINE_CHARS)}"
            raise bad_line(path, lines_read + 1, cause, "Check that it is the right file.")
        rest = lines.pop()
        lines_read += len(lines)
        yield from lines
    if rest:
        yield rest


def _read_expanded(path: Path) -> Iterator[bytes]:
    try:
        # Without O_NONBLOCK, opening a pipe waits for its writer.
        with open(path, "rb", opener=lambda name, how: os.open(name, how | os.O_NONBLOCK)) as file:
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                raise Refused(f"{path} is not a regular file.", "Name a file.")
            expanded_bytes = 0
            for piece in _expand(file, path):
                expanded_bytes += len(piece)
                if expanded_bytes > max(FREE_EXPANSION_BYTES, MAX_EXPANSION * file.tell()):
                    raise Refused(
                        f"{path} expands more than the limit of {MAX_EXPANSION} times.",
                        "If it is the right file, decompress it first.",
                    )
                for start in range(0, len(piece), _PIECE_BYTES):
                    yield piece[start : start + _PIECE_BYTES]
    except (OSError, *_DAMAGE) as error:
        if isinstance(error, OSError) and error.strerror:
            raise Refused(f"Cannot read {path}: {error.strerror}.", "Check the path.") from None
        raise Refused(f"{path} is damaged or cut short ({error}).", "Copy it again.") from None


def _expand(file: BinaryIO, path: Path) -> Iterator[bytes]:
    magic = file.read(6)
    file.seek(0)
    source: BinaryIO | io.BufferedIOBase = file
    # The second form is a skippable frame, with which pzstd starts its files.
    if magic[:4] == b"\x28\xb5\x2f\xfd" or magic[1:4] == b"\x2a\x4d\x18":
        return _expand_zstd(file)
    if magic.startswith(b"PK\x03\x04"):
        return _expand_zip(file, path)
    if magic.startswith(b"\x1f\x8b"):
        source = gzip.GzipFile(fileobj=file)
    elif magic.startswith(b"BZh") and magic[4:] == b"1A":
        source = bz2.BZ2File(file)
    elif magic == b"\xfd7zXZ\0":
        return _expand_xz(file)
    return iter(partial(source.read, _PIECE_BYTES), b"")


def _expand_zstd(file: BinaryIO) -> Iterator[bytes]:
    """zstandard's own reader takes a file that was cut short for a whole one."""
    context = zstandard.ZstdDecompressor()
    frame = context.decompressobj()
    unused = b""
    while packed := unused or file.read(_ZSTD_INPUT_BYTES):
        if frame.eof:
            frame = context.decompressobj()
        yield frame.decompress(packed)
        unused = frame.unused_data
    if not frame.eof:
        raise EOFError("it ends inside a zstd frame")


def _expand_xz(file: BinaryIO) -> Iterator[bytes]:
    """`LZMAFile` takes no memory limit, and a header may ask for gigabytes."""
    packed = file.read(_PIECE_BYTES)
    while packed:
        stream = lzma.LZMADecompressor(memlimit=_XZ_MEMORY_BYTES)
        while not stream.eof:
            if stream.needs_input and not (packed := packed or file.read(_PIECE_BYTES)):
                raise EOFError("it ends inside an xz stream")
            yield stream.decompress(packed, _PIECE_BYTES)
            packed = b""
        packed = (stream.unused_data + file.read(_PIECE_BYTES)).lstrip(b"\0")


def _expand_zip(file: BinaryIO, path: Path) -> Iterator[bytes]:
    with zipfile.ZipFile(file) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/")]
        names = [name for name in names if not name.startswith("__MACOSX/")]
        if "xl/workbook.xml" in names:
            raise Refused(f"{path} is an Excel workbook.", "Save the sheet as CSV.")
        if len(names) != 1:
            raise Refused(f"{path} holds {len(names)} files.", "Unpack it and name one of them.")
        member = archive.getinfo(names[0])
        is_encrypted = member.flag_bits & 1
        if is_encrypted or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise Refused(f"{path} is encrypted or packed in a rare way.", "Unpack it first.")
        with archive.open(member) as source:
            yield from iter(partial(source.read, _PIECE_BYTES), b"")
