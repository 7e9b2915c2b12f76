"""Finding and reading the TOML files of presets and hardware profiles."""

import os
import re
import tomllib
import unicodedata
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any, Literal

from storagebench.errors import Refused, suggest
from storagebench.formats.text import BAD_BYTE, SAVE_AS_UTF8, read_text
from storagebench.settings import flag_name
from storagebench.units import KIB
from storagebench.user_folders import user_path

Kind = Literal["preset", "hardware profile"]
FILE_FORMAT = 1
SIZE_LIMIT_BYTES = 256 * KIB
NESTING_LIMIT = 8

_RUN_HEADER = re.compile(r"\s*\[\[?\s*run\s*\]", re.IGNORECASE)
_PLACE_OF_FAULT = re.compile(r" \(at line (\d+), column \d+\)$")
# What web pages and word processors add: code fences, odd spaces, curly quotes.
_PASTED = re.compile("^`|[\u00a0\u2000-\u200b\u202f\u3000\u2018\u2019\u201c\u201d]")
# tomllib's time grows with the square of a dotted key's length.
_LONG_DOTTED_KEY = re.compile(
    r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){32}"""
)


class PresetFault(Refused):
    """A fault in a preset or profile, with its line where that is known."""

    def __init__(self, source: str, line: int | None, message: str, remedy: str = "") -> None:
        super().__init__(f"{source}{f', line {line}' if line else ''}: {message}", remedy)
        self.line = line


def user_folder(kind: Kind = "preset") -> Path:
    return _kind_folder(user_path("config") / "presets", kind)


def bundled_folder(kind: Kind = "preset") -> Path:
    return _kind_folder(
        Path(str(resources.files("storagebench_presets") / "hardware")).parent, kind
    )


def _kind_folder(presets: Path, kind: Kind) -> Path:
    return presets if kind == "preset" else presets / "hardware"


def list_files(kind: Kind = "preset") -> dict[str, Path]:
    """The files by name. A user's file overrides a bundled one of the same name."""
    paths = [*_toml_files(bundled_folder(kind)), *_toml_files(user_folder(kind))]
    return dict(sorted({path.stem.lower(): path for path in paths}.items()))


def _toml_files(folder: Path) -> list[Path]:
    """The TOML files in a folder; none if this user cannot list it."""
    try:
        return sorted(path for path in folder.iterdir() if path.suffix.lower() == ".toml")
    except OSError:
        return []


def find_file(name_or_path: str, kind: Kind = "preset") -> Path:
    known = list_files(kind)
    if name_or_path.lower() in known:
        return known[name_or_path.lower()]
    if "/" in name_or_path or name_or_path.lower().endswith(".toml"):
        return Path(os.path.expanduser(name_or_path))
    raise Refused(f"There is no {kind} {name_or_path!r}.", suggest(name_or_path, known))


@dataclass(frozen=True)
class TomlDocument:
    """A parsed preset or profile, with its keys normalised to flag names."""

    source: str
    text: str
    values: dict[str, Any]

    @classmethod
    def read(cls, path: Path) -> "TomlDocument":
        return cls.parse(read_text(path, SIZE_LIMIT_BYTES), str(path))

    @classmethod
    def parse(cls, text: str, source: str) -> "TomlDocument":
        too_deep = PresetFault(source, None, f"It nests deeper than {NESTING_LIMIT} levels.")
        if _LONG_DOTTED_KEY.search(text):
            raise too_deep
        try:
            document = cls(source, text, _normalise(tomllib.loads(text), source, NESTING_LIMIT))
        except RecursionError:
            raise too_deep from None
        except ValueError as error:
            place = _PLACE_OF_FAULT.search(str(error))
            cause, line = (str(error)[: place.start()], int(place[1])) if place else (error, None)
            remedy = 'Write each setting as TOML, with text in quotes: chunk-size = "4MiB".'
            if line and (pasted := _PASTED.search(text.split("\n")[line - 1])):
                cause = f"It holds a {unicodedata.name(pasted[0]).lower()}"
                remedy = "Remove what came with pasting; TOML takes plain spaces and quotes."
            elif line and BAD_BYTE in text.split("\n")[line - 1].partition("#")[0]:
                cause, remedy = "It is not valid UTF-8", SAVE_AS_UTF8
            raise PresetFault(source, line, f"{cause}.", remedy) from None
        if BAD_BYTE in text:
            document._refuse_bad_bytes(document.values)
        return document

    def _refuse_bad_bytes(self, table: dict[str, Any], run: int | None = None) -> None:
        """Refuse undecodable bytes in settings. Comments and the description may have them."""
        for key, value in table.items():
            if key == "run" and isinstance(value, list) and all(type(v) is dict for v in value):
                for number, settings in enumerate(value):
                    self._refuse_bad_bytes(settings, number)
            elif key != "description" and BAD_BYTE in f"{key}{value}":
                raise self.fault(key, f"{key} is not valid UTF-8.", SAVE_AS_UTF8, run)

    def check_format(self, kind: Kind) -> None:
        found = self.values.get("format", FILE_FORMAT)
        if type(found) is not int:
            raise self.fault("format", "format has the wrong form.", "Write it like format = 1.")
        if found > FILE_FORMAT:
            raise self.fault("format", f"A newer release wrote this {kind}.", "Upgrade to use it.")

    def fault(
        self, key: str, message: str, remedy: str = "", run: int | None = None
    ) -> PresetFault:
        """An error at `key`, in that [[run]] table, counted from 0, or else above the first."""
        return PresetFault(self.source, self._line_of(key, run), message, remedy)

    def _line_of(self, key: str, run: int | None) -> int | None:
        table, header_line = -1, None
        for number, line in enumerate(self.text.split("\n"), 1):
            if _RUN_HEADER.match(line):
                table += 1
                header_line = number if table == run else header_line
            elif table == (-1 if run is None else run):
                name = _spelled_as_flag(line.partition("=")[0].strip(" \t\"'[]"))
                if name.removeprefix("run.") == key:
                    return number
        return header_line


def _spelled_as_flag(key: str) -> str:
    return flag_name(key.strip().lower()).removeprefix("--")


def _normalise(value: Any, source: str, levels: int, *, keep_keys: bool = False) -> Any:
    """Spell keys as flags, except those of a table of labels, which are the user's own text."""
    if levels < 0:
        raise RecursionError
    if isinstance(value, list):
        return [_normalise(member, source, levels - 1) for member in value]
    if isinstance(value, int) and value.bit_length() > 64:
        raise PresetFault(source, None, "It holds a number beyond 64 bits.", "Correct it.")
    if not isinstance(value, dict):
        return value
    table = {}
    for key, member in value.items():
        if (name := key if keep_keys else _spelled_as_flag(key)) in table:
            raise PresetFault(source, None, f"{name} is set twice.", "Remove one spelling.")
        table[name] = _normalise(member, source, levels - 1, keep_keys=name == "label")
    return table
