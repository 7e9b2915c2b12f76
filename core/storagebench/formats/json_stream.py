"""The objects of a large JSON array or JSON Lines file, one at a time.

Python's own decoder parses each object. Streaming parsers such as ijson refuse what files of
this kind hold: a last comma, comment lines, NaN, and the broken surrogates of scraped chats.
"""

import json
import re
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any, cast

from storagebench.formats.streams import MAX_LINE_CHARS, bad_line, read_pieces
from storagebench.units import format_bytes

# Between objects: commas, and the comment lines and code fences of a file that was pasted.
_FILLER = re.compile(r"(?:[\s,]+|(?://|#|```)[^\n]*(?:\n|\Z))*+")
_decode = json.JSONDecoder().raw_decode
# An error this near the end of the text read so far may only mean that more is to come.
_LOOKAHEAD_CHARS = 64


def looks_like_json(path: Path) -> bool:
    return _Cursor(path).peek() in ("{", "[")


def read_objects(path: Path) -> Generator[tuple[int, dict[str, Any]], None, None]:
    """Each object, with the line on which it starts."""
    cursor = _Cursor(path)
    in_array = False
    while mark := cursor.peek():
        if mark == "{":
            yield cursor.line, cursor.take_object()
        elif mark == ("]" if in_array else "["):
            in_array = not in_array
            cursor.position += 1
        else:
            raise bad_line(path, cursor.line, f"expected a JSON object, found {cursor.excerpt()!r}")
    if in_array:
        raise bad_line(path, cursor.line, "the file ends inside its array", "Copy it again.")


class _Cursor:
    def __init__(self, path: Path) -> None:
        self.line = 1
        self.position = 0
        self._path = path
        self._pieces: Iterator[str] = read_pieces(path)
        self._text = ""

    def peek(self) -> str:
        """Skip to the next character that means something; empty at the end of the file."""
        while True:
            filler = _FILLER.match(self._text, self.position)
            end = filler.end() if filler else self.position
            if end > len(self._text) - _LOOKAHEAD_CHARS and self._read_more():
                continue
            self._advance(end)
            return self._text[end : end + 1]

    def excerpt(self) -> str:
        return self._text[self.position : self.position + 40].partition("\n")[0]

    def take_object(self) -> dict[str, Any]:
        while True:
            try:
                record, end = _decode(self._text, self.position)
            except json.JSONDecodeError as error:
                is_cut = error.msg.startswith("Unterminated")
                if (is_cut or error.pos > len(self._text) - _LOOKAHEAD_CHARS) and self._read_more():
                    continue
                cause = error.msg.removesuffix(" at").removesuffix(" starting").lower()
                raise bad_line(self._path, self.line, f"this is not valid JSON: {cause}") from None
            except RecursionError:
                raise bad_line(self._path, self.line, "it is nested too deeply") from None
            except ValueError:
                raise bad_line(self._path, self.line, "a number has too many digits") from None
            self._advance(end)
            return cast("dict[str, Any]", record)

    def _advance(self, end: int) -> None:
        self.line += self._text.count("\n", self.position, end)
        self.position = end

    def _read_more(self) -> bool:
        """At least double the unread text, so that a long record is parsed only a few times."""
        unread = self._text[self.position :]
        if len(unread) > MAX_LINE_CHARS:
            cause = f"a record is longer than the limit of {format_bytes(MAX_LINE_CHARS)}"
            raise bad_line(self._path, self.line, cause, "Check that it is the right file.")
        added: list[str] = []
        added_chars = 0
        for piece in self._pieces:
            added.append(piece)
            added_chars += len(piece)
            if added_chars > min(len(unread), MAX_LINE_CHARS - len(unread)):
                break
        if added_chars:
            self._text, self.position = "".join([unread, *added]), 0
        return added_chars > 0
