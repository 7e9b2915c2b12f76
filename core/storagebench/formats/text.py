"""Small text files, whatever encoding and line ends an editor gave them."""

import codecs
import os
import stat
from pathlib import Path

from storagebench.errors import Refused
from storagebench.units import format_bytes

_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def detect_encoding(head: bytes) -> str:
    """The codec for a file that starts with `head`; it drops a byte-order mark."""
    for mark, encoding in _BYTE_ORDER_MARKS:
        if head.startswith(mark):
            return encoding
    if len(head) >= 2 and (head[0] == 0) != (head[1] == 0):
        return "utf-16-be" if head[0] == 0 else "utf-16-le"
    return "utf-8-sig"


def read_bytes(path: Path | str, limit_bytes: int) -> bytes:
    """A regular file's content. Pipes and devices are refused, as reading them may never end."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode):
                raise Refused(f"{path} is not a regular file.", "Name a file.")
            if status.st_size > limit_bytes:
                raise Refused(
                    f"{path} is larger than the limit of {format_bytes(limit_bytes)}.",
                    "Check that it is the right file.",
                )
            content = os.read(descriptor, status.st_size)
            while len(content) < status.st_size and (
                more := os.read(descriptor, status.st_size - len(content))
            ):
                content += more
            return content
        finally:
            os.close(descriptor)
    except OSError as error:
        raise Refused(f"Cannot read {path}: {error.strerror}.", "Check the path.") from None


def read_text(path: Path | str, limit_bytes: int) -> str:
    """A file's text with plain line feeds. What is not Unicode is read as Windows-1252."""
    content = read_bytes(path, limit_bytes)
    try:
        encoding = detect_encoding(content)
        # The utf-8-sig codec is written in Python, and costs more than reading a small file.
        text = content.decode(encoding.removesuffix("-sig")).removeprefix("\ufeff")
    except UnicodeDecodeError:
        text = content.decode("cp1252", errors="replace")
    if "\0" in text:
        raise Refused(f"{path} is not a text file.", "Check that it is the right file.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def write_atomically(path: Path, content: str | bytes) -> None:
    """Readers see the old file or the new one, never a part."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    if isinstance(content, str):
        content = content.encode(errors="backslashreplace")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
