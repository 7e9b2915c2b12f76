"""JSON and YAML files as plain data, within limits on size, nesting and aliases."""

import json
import re
import unicodedata
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

import yaml

from storagebench.errors import Refused
from storagebench.formats.text import BAD_BYTE, SAVE_AS_UTF8, read_text
from storagebench.units import MIB

MAX_JSON_BYTES = 16 * MIB
MAX_YAML_BYTES = 1 * MIB
MAX_NESTING = 64
# An empty list takes 3 bytes of text and 64 of memory, so size alone does not bound a document.
MAX_JSON_CONTAINERS = 2_000_000
# An alias counts as all the values that it stands for.
MAX_YAML_VALUES = 200_000

_Parser = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_SCALARS: Any = yaml.SafeLoader("")
_TAG_PREFIX = "tag:yaml.org,2002:"
_TYPED_TAGS = frozenset(_TAG_PREFIX + name for name in ("null", "bool", "int", "float"))
_PLAIN_TAGS = _TYPED_TAGS | {None, "!"} | {_TAG_PREFIX + name for name in ("str", "seq", "map")}
_LONGEST_NUMBER = 64
_TOO_DEEP = f"is nested more than {MAX_NESTING} levels deep"
_WRONG_FILE = "Check that it is the right file."
# Pasting from a web page leaves these in an indent or after a key. YAML takes them for letters.
_ODD_SPACE = re.compile(r"^[ \t-]*+(?:[\w.-]++:)?([\xa0\u2000-\u200b\u202f\u3000])", re.MULTILINE)


def load_yaml(path: Path) -> Any:
    """A YAML file of settings as a value, or None if it has none. Keys and dates stay text."""
    text = read_text(path, MAX_YAML_BYTES)
    if odd := _ODD_SPACE.search(text):
        line = text.count("\n", 0, odd.start()) + 1
        name = unicodedata.name(odd[1]).lower()
        raise Refused(f"{path}, line {line}, holds a {name}.", "Replace it with a plain space.")
    return parse_yaml(text, str(path), allow_bad_bytes=False)


def parse_json(text: str, source: str) -> Any:
    """Parse JSON, accepting bare NaN and Infinity as Python's own tools write them."""
    if not text.strip():
        raise Refused(f"{source} is empty.", _WRONG_FILE)
    containers = text.count("[") + text.count("{")
    if containers > MAX_JSON_CONTAINERS:
        limit = f"{MAX_JSON_CONTAINERS:,} lists and objects"
        raise Refused(f"{source} holds more than the limit of {limit}.", _WRONG_FILE)
    try:
        value = json.loads(text)
    except json.JSONDecodeError as error:
        is_cut = error.pos >= len(text.rstrip()) or error.msg.startswith("Unterminated")
        problem = "it ends too early" if is_cut else error.msg.removesuffix(" at").lower()
        raise Refused(
            f"{source}, line {error.lineno}, is not valid JSON: {problem}.",
            "Restore the whole file."
            if is_cut
            else _remedy(text, error.lineno, "Correct that line."),
        ) from None
    except RecursionError:
        raise Refused(f"{source} {_TOO_DEEP}.", _WRONG_FILE) from None
    except ValueError:
        raise Refused(f"{source} holds a number of thousands of digits.", _WRONG_FILE) from None
    if containers > MAX_NESTING and _is_too_deep(value):
        raise Refused(f"{source} {_TOO_DEEP}.", _WRONG_FILE)
    return value


def _remedy(text: str, line: int, usual: str) -> str:
    """The remedy for a syntax error, which a bad byte on its line may have caused."""
    return SAVE_AS_UTF8 if BAD_BYTE in "".join(text.split("\n", line)[line - 1 : line]) else usual


def _is_too_deep(value: object) -> bool:
    level: list[Any] = [[value]]
    for _ in range(MAX_NESTING + 1):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) is dict or type(child) is list
        ]
        if not level:
            return False
    return True


def parse_yaml(text: str, source: str, *, allow_bad_bytes: bool = True) -> Any:
    try:
        return _YamlBuilder(text, source, allow_bad_bytes).build()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise Refused(
            f"{source}, line {line}, is not valid YAML: {error.problem}.",
            _remedy(
                text,
                line,
                "Correct that line; indent with spaces, and quote text that holds a colon.",
            ),
        ) from None
    except yaml.reader.ReaderError as error:
        line = text.encode()[: error.position].count(b"\n") + 1
        raise Refused(f"{source}, line {line}, holds a control character.", "Remove it.") from None


@lru_cache(maxsize=4096)
def _typed_scalar(text: str, tag: str | None) -> Any:
    """Convert a YAML scalar by its tag, or else its text. Cached, as few values repeat often."""
    tag = tag or _SCALARS.resolve(yaml.ScalarNode, text, (True, False))
    if tag not in _TYPED_TAGS:
        return text
    try:
        return _SCALARS.yaml_constructors[tag](_SCALARS, yaml.ScalarNode(tag, text))
    except (ValueError, LookupError):
        return text


class _YamlBuilder:
    """Builds YAML values from parser events, as libyaml's composer can overflow the stack."""

    def __init__(self, text: str, source: str, allow_bad_bytes: bool) -> None:
        self._source = source
        self._get_event: Callable[[], Any] = _Parser(text).get_event
        must_check = not allow_bad_bytes and BAD_BYTE in text
        self._next_event = self._checked_event if must_check else self._get_event
        self._anchors: dict[str, tuple[Any, int, int]] = {}
        self._values = 0
        self._deepest = 0

    def build(self) -> Any:
        documents = []
        while type(event := self._next_event()) is not yaml.StreamEndEvent:
            if isinstance(event, yaml.NodeEvent) and (value := self._value(event, 0)) is not None:
                documents.append(value)
                if len(documents) > 1:
                    raise self._refusal(event, "starts a second document", "Keep one in a file.")
        return documents[0] if documents else None

    def _checked_event(self) -> Any:
        event = self._get_event()
        if type(event) is yaml.ScalarEvent and BAD_BYTE in event.value:
            raise self._refusal(event, "is not valid UTF-8", SAVE_AS_UTF8)
        return event

    def _refusal(self, event: Any, problem: str, remedy: str = _WRONG_FILE) -> Refused:
        return Refused(f"{self._source}, line {event.start_mark.line + 1}, {problem}.", remedy)

    def _spend(self, event: Any, values: int, depth: int) -> None:
        self._values += values
        if depth > self._deepest:
            self._deepest = depth
            if depth > MAX_NESTING:
                raise self._refusal(event, _TOO_DEEP)
        if self._values > MAX_YAML_VALUES:
            problem = f"passes the limit of {MAX_YAML_VALUES:,} values, counting aliases in full"
            raise self._refusal(event, problem)

    def _value(self, event: Any, depth: int) -> Any:
        if type(event) is yaml.AliasEvent:
            if event.anchor not in self._anchors:
                problem = f"uses *{event.anchor} before its definition is complete"
                raise self._refusal(event, problem, "Define the anchor above that line.")
            value, values, height = self._anchors[event.anchor]
            self._spend(event, values, depth + height)
            return value
        if event.anchor is None:
            return self._node(event, depth)
        values_before, deepest_before, self._deepest = self._values, self._deepest, depth
        value = self._node(event, depth)
        self._anchors[event.anchor] = (value, self._values - values_before, self._deepest - depth)
        self._deepest = max(self._deepest, deepest_before)
        return value

    def _node(self, event: Any, depth: int) -> Any:
        if event.tag not in _PLAIN_TAGS:
            raise self._refusal(event, f"has the tag {event.tag[:80]}", "Use plain values only.")
        if type(event) is yaml.ScalarEvent:
            text = event.value
            # Long text weighs more, or aliases of it could still spell out gigabytes.
            self._spend(event, 1 + len(text) // 256, depth)
            is_typed = (event.tag or event.implicit[0]) and len(text) <= _LONGEST_NUMBER
            return _typed_scalar(text, event.tag) if is_typed else text
        self._spend(event, 1, depth + 1)
        if type(event) is yaml.MappingStartEvent:
            return self._mapping(depth + 1)
        items = []
        while type(item := self._next_event()) is not yaml.SequenceEndEvent:
            items.append(self._value(item, depth + 1))
        return items

    def _mapping(self, depth: int) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        while type(key := self._next_event()) is not yaml.MappingEndEvent:
            if type(key) is not yaml.ScalarEvent:
                raise self._refusal(key, "has a key that is not text", "Quote the key.")
            value = self._value(self._next_event(), depth)
            if key.value != "<<" or not key.implicit[0]:
                mapping[key.value] = value
                continue
            for merged in value if isinstance(value, list) else [value]:
                if not isinstance(merged, dict):
                    raise self._refusal(key, "merges what is not a mapping", "Correct that line.")
                for name, inherited in merged.items():
                    mapping.setdefault(name, inherited)
        return mapping
