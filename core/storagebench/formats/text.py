"""Small text files in UTF-8, or in UTF-16 with a byte-order mark."""

import io
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import webencodings

from storagebench.errors import Refused
from storagebench.units import format_bytes

# What a byte that is not valid text becomes. It is harmless in a comment, and ambiguous in a value.
BAD_BYTE = "\ufffd"
SAVE_AS_UTF8 = "Save the file as UTF-8."


@contextmanager
def open_regular(path: Path | str) -> Iterator[tuple[int, int]]:
    """Opens a regular file, and gives its descriptor and size. Any `OSError` becomes a refusal.

    Pipes and devices are refused, as reading them may never end.
    """
    try:
        # Without O_NONBLOCK, opening a pipe waits for its writer.
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode):
                what = "a directory, not" if stat.S_ISDIR(status.st_mode) else "not"
                raise Refused(f"{path} is {what} a regular file.", "Name a file.")
            yield descriptor, status.st_size
        finally:
            os.close(descriptor)
    except OSError as error:
        raise Refused(f"Cannot read {path}: {error.strerror}.", "Check the path.") from None


def read_bytes(path: Path | str, limit_bytes: int) -> bytes:
    with open_regular(path) as (descriptor, size_bytes):
        if size_bytes > limit_bytes:
            raise Refused(
                f"{path} is larger than the limit of {format_bytes(limit_bytes)}.",
                "Check that it is the right file.",
            )
        content = b""
        while (left := size_bytes - len(content)) and (more := os.read(descriptor, left)):
            content += more
        return content


def read_text(path: Path | str, limit_bytes: int) -> str:
    """A file's text with plain line feeds. The caller refuses a value that holds `BAD_BYTE`."""
    text, _ = webencodings.decode(read_bytes(path, limit_bytes), "utf-8", errors="replace")
    refuse_binary(text, path)
    return io.IncrementalNewlineDecoder(None, translate=True).decode(text, final=True)


def refuse_binary(text: str, path: Path | str) -> None:
    if "\0" in text:
        raise Refused(
            f"{path} is not a text file, or is UTF-32, or UTF-16 without a byte-order mark.",
            "Check that it is the right file, and save it as UTF-8.",
        )
