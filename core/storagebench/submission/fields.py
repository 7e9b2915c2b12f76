"""Reads submitted files into typed records. A bad value affects only its own field."""

import copy
import math
from collections.abc import Callable, Mapping
from datetime import datetime
from enum import Enum, auto
from typing import Any, ClassVar, Generic, Self, TypeVar

from storagebench.errors import Refused
from storagebench.formats.documents import MAX_JSON_BYTES, MAX_YAML_BYTES, parse_json, parse_yaml
from storagebench.formats.text import read_text
from storagebench.mlperf.rulebook import MissingInput
from storagebench.submission.folders import Folder

PRUNED_MARK = "PRUNED BY STAFF"
# Wide enough for any real value, and narrow enough that products cannot overflow a float.
_MIN_NUMBER, _MAX_NUMBER = 1e-30, 1e30

Value = TypeVar("Value")


class BadValue(Exception):
    """A value has the wrong type or range. The message says what was expected."""


def number(value: Any) -> float:
    """Converts to a number of 0 or more. Text is accepted, as overrides are stored as text."""
    if type(value) is float and _MIN_NUMBER <= value <= _MAX_NUMBER:
        return value
    try:
        result = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        result = math.nan
    if not (_MIN_NUMBER <= result <= _MAX_NUMBER or result == 0):
        raise BadValue("a number, 0 or more")
    return result


def positive(value: Any) -> float:
    if result := number(value):
        return result
    raise BadValue("a number above 0")


def integer(value: Any) -> int:
    if not (result := number(value)).is_integer():
        raise BadValue("a whole number")
    return int(result)


def count(value: Any) -> int:
    return integer(positive(value))


def boolean(value: Any) -> bool:
    if (word := str(value).lower()) not in ("true", "false"):
        raise BadValue("true or false")
    return word == "true"


def text(value: Any) -> str:
    if not isinstance(value, str | int | float):
        raise BadValue("text")
    return str(value)


def timestamp(value: Any) -> datetime:
    """Parses an ISO time and drops its zone, as the tools record local time."""
    try:
        return datetime.fromisoformat(value).replace(tzinfo=None)
    except (TypeError, ValueError):
        raise BadValue("a time such as 2026-07-24T14:16:13") from None


def mapping(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise BadValue("a mapping")
    return value


def list_of(convert: Callable[[Any], Value]) -> Callable[[Any], list[Value]]:
    def convert_each(value: Any) -> list[Value]:
        if not isinstance(value, list):
            raise BadValue("a list")
        try:
            return [convert(item) for item in value]
        except BadValue as wanted:
            raise BadValue(f"a list, each item {wanted}") from None

    return convert_each


def flatten(value: Any, prefix: str = "") -> dict[str, Any]:
    """Flattens nested settings into dotted keys."""
    flat = {}
    for key, item in mapping(value).items():
        if isinstance(item, dict):
            flat.update(flatten(item, f"{prefix}{key}."))
        else:
            flat[prefix + key] = item
    return flat


def same_setting(expected: object, found: object) -> bool:
    """Whether two values agree, however each is spelled: 7, 7.0 and "7" do."""
    if expected == found:
        return isinstance(expected, bool) == isinstance(found, bool)
    try:
        return math.isclose(number(expected), number(found), rel_tol=1e-9)
    except BadValue:
        return str(expected).lower() == str(found).lower()


def dig(data: Any, keys: tuple[str, ...]) -> Any:
    for key in keys:
        if not isinstance(data, dict):
            return None
        data = data.get(key)
    return data


class Field(Generic[Value]):
    """A record's value, from the first of its dotted `keys` that the file has.

    A value that was read is stored on the record, so `__get__` runs only for absent ones.
    `confirmed=False` marks a format not seen in a published file; a bad value is then ignored.
    """

    def __init__(
        self,
        convert: Callable[[Any], Value],
        *keys: str,
        required: bool = False,
        confirmed: bool = True,
    ) -> None:
        self.convert = convert
        self.keys = [tuple(key.split(".")) if key else () for key in keys]
        self.label = keys[0] or "content"
        self.required = required
        self.confirmed = confirmed

    def __get__(self, record: "FieldSet", owner: type) -> Value:
        record.require_readable()
        raise MissingInput(f"{record.label} has no usable {self.label}.", record.path)


class State(Enum):
    READ = auto()
    MISSING = auto()
    PRUNED = auto()
    DAMAGED = auto()


class FieldSet:
    """What the rules need from one file. Reading an absent field raises `MissingInput`."""

    label = "The file"
    limit_bytes: ClassVar[int | None] = None
    _fields: ClassVar[dict[str, Field[Any]]] = {}

    def __init_subclass__(cls) -> None:
        own = {name: field for name, field in vars(cls).items() if isinstance(field, Field)}
        cls._fields = cls._fields | own

    def __init__(self, path: str, state: State = State.READ, detail: str | None = None) -> None:
        self.path = path
        self.state = state
        self.detail = detail
        self.bad_fields: list[tuple[str, str, object]] = []
        """The key, the expected value and the found value of each bad field."""

    @classmethod
    def read(cls, folder: Folder, name: str) -> Self:
        path = folder.path_of(name)
        if name not in folder.files:
            return cls(path, State.MISSING, folder.listing.unusable.get(name))
        location = folder.location_of(name)
        is_yaml = name.endswith(".yaml")
        limit_bytes = cls.limit_bytes or (MAX_YAML_BYTES if is_yaml else MAX_JSON_BYTES)
        try:
            content = read_text(location, limit_bytes)
            if content.startswith(PRUNED_MARK):
                return cls(path, State.PRUNED, PRUNED_MARK)
            if not content.strip():
                return cls(path, State.DAMAGED, f"{name} is empty.")
            return cls.of(cls.parse(content, location), path)
        except Refused as refusal:
            return cls(path, State.DAMAGED, refusal.message.replace(location, name))

    @classmethod
    def parse(cls, content: str, name: str) -> Any:
        data = (parse_yaml if name.endswith(".yaml") else parse_json)(content, name)
        if not isinstance(data, dict) and (
            data is None or all(field.keys[0] for field in cls._fields.values())
        ):
            raise Refused(f"{name} holds no keys and values.")
        return data

    @classmethod
    def of(cls, data: Any, path: str) -> Self:
        record = cls(path)
        values = vars(record)
        for name, field in cls._fields.items():
            for keys in field.keys:
                value = dig(data, keys)
                # v2.0 writes NaN for the figures of a phase that did not run.
                if value is not None and value == value:
                    try:
                        values[name] = field.convert(value)
                    except BadValue as wanted:
                        if field.confirmed:
                            label = ".".join(keys) or "content"
                            record.bad_fields.append((label, str(wanted), value))
                    break
            else:
                if field.required:
                    record.bad_fields.append((field.label, "a value", "nothing"))
        return record

    def filled_from(self, *others: Self) -> Self:
        """A copy in which each absent field has the value of the first other record with one."""
        merged = copy.copy(self)
        for other in others:
            for name in self._fields:
                if other.has(name):
                    vars(merged).setdefault(name, getattr(other, name))
        return merged

    def has(self, name: str) -> bool:
        return name in vars(self)

    def require_readable(self) -> None:
        if self.state is not State.READ:
            raise MissingInput(self.problem, self.path)

    @property
    def problem(self) -> str:
        return f"{self.label} {_PROBLEMS[self.state]}."


_PROBLEMS: Mapping[State, str] = {
    State.READ: "holds a value of the wrong kind",
    State.MISSING: "is missing",
    State.PRUNED: "was pruned and holds only a placeholder",
    State.DAMAGED: "cannot be read",
}
