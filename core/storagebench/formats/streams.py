"""Large text files, plain or compressed, read piece by piece in bounded memory."""

import io
import lzma
import zipfile
from collections.abc import Generator, Iterator
from functools import partial
from pathlib import Path

import webencodings
from xopen import xopen

from storagebench.errors import Refused
from storagebench.formats.text import BAD_BYTE, SAVE_AS_UTF8, open_regular, refuse_binary
from storagebench.units import KIB, MIB, format_bytes

MAX_LINE_CHARS = 16 * MIB
# Real traces shrink 5 to 50 times. Small files may shrink more, as they do no harm.
MAX_EXPANSION = 500
FREE_EXPANSION_BYTES = 32 * MIB

_PIECE_BYTES = 256 * KIB
_XZ_MEMORY_BYTES = 256 * MIB


class BadRow(ValueError):
    """A fault in a row that needs another remedy than correcting that row."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause)
        self.remedy = remedy


def bad_line(path: Path, line: int, cause: object, remedy: str = "") -> Refused:
    if isinstance(cause, BadRow):
        remedy = cause.remedy
    elif BAD_BYTE in str(cause):
        remedy = SAVE_AS_UTF8
    return Refused(f"{path}, line {line}: {cause}.", remedy or "Correct or remove that line.")


def checked_key(text: str, column: str) -> str:
    """Refuse a key that holds a bad byte: two different keys could have become the same."""
    if BAD_BYTE in text:
        raise BadRow(f"{column} is {text[:40]!r}, which is not valid UTF-8", SAVE_AS_UTF8)
    return text


def read_pieces(path: Path) -> Generator[str, None, None]:
    """The file's text in order, with plain line feeds. Compression is told by content."""
    pieces, _ = webencodings.iter_decode(_read_expanded(path), "utf-8", errors="replace")
    line_ends = io.IncrementalNewlineDecoder(None, translate=True)
    for number, text in enumerate(pieces):
        if number == 0:
            refuse_binary(text[:16], path)
        yield line_ends.decode(text)
    yield line_ends.decode("", final=True)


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
    # The file object has no name, or xopen would go by the suffix.
    with open_regular(path) as (descriptor, _), open(descriptor, "rb", closefd=False) as packed:
        expanded_bytes = 0
        try:
            for piece in _expand(packed, path):
                expanded_bytes += len(piece)
                if expanded_bytes > max(FREE_EXPANSION_BYTES, MAX_EXPANSION * packed.tell()):
                    raise Refused(
                        f"{path} expands more than the limit of {MAX_EXPANSION} times.",
                        "If it is the right file, decompress it first.",
                    )
                yield piece
        except Exception as error:  # Each library behind xopen has error classes of its own.
            if isinstance(error, Refused) or (isinstance(error, OSError) and error.strerror):
                raise
            raise Refused(f"{path} is damaged or cut short ({error}).", "Copy it again.") from error


def _expand(file: io.BufferedReader, path: Path) -> Iterator[bytes]:
    start = file.peek(4)[:4]
    if start == b"PK\x03\x04":
        with zipfile.ZipFile(file) as archive, archive.open(_only_member(archive, path)) as source:
            yield from iter(partial(source.read, _PIECE_BYTES), b"")
    elif start == b"\xfd7zX":
        yield from _expand_xz(file)
    else:
        # pzstd starts its files with a skippable frame, which xopen does not recognise.
        known_format = "zst" if start[1:] == b"\x2a\x4d\x18" else None
        # With threads=0, xopen starts neither a thread nor another program.
        with xopen(file, "rb", threads=0, format=known_format) as unpacked:
            yield from iter(partial(unpacked.read, _PIECE_BYTES), b"")
            # The bzip2 reader stops without a word at a stream whose start is damaged.
            if start.startswith(b"BZh") and file.read(_PIECE_BYTES).strip(b"\0"):
                raise EOFError("unreadable data follows a compressed stream")


def _expand_xz(file: io.BufferedReader) -> Iterator[bytes]:
    """Decompress xz. xopen is not used: it drops streams after padding, and has no memory limit."""
    packed = file.read(_PIECE_BYTES)
    while packed:
        stream = lzma.LZMADecompressor(memlimit=_XZ_MEMORY_BYTES)
        while not stream.eof:
            if stream.needs_input and not (packed := packed or file.read(_PIECE_BYTES)):
                raise EOFError("it ends inside an xz stream")
            yield stream.decompress(packed, _PIECE_BYTES)
            packed = b""
        packed = (stream.unused_data + file.read(_PIECE_BYTES)).lstrip(b"\0")


def _only_member(archive: zipfile.ZipFile, path: Path) -> zipfile.ZipInfo:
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
    return member
