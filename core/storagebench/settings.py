"""How a setting is declared, once, for flags, presets, forms and the options page."""

import inspect
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar, get_args, get_origin

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    ValidationError,
    ValidationInfo,
    field_validator,
)
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from storagebench.errors import BadSetting, suggest
from storagebench.units import format_exact_size, parse_duration, parse_size

MarkerT = TypeVar("MarkerT")


@dataclass(frozen=True)
class Unit:
    """Names what a setting's value is, in help and forms: SIZE, SECONDS, PATH."""

    name: str


@dataclass(frozen=True)
class Primary:
    """Marks one of the few settings that a form shows before the rest."""


@dataclass(frozen=True)
class SpaceSeparated:
    """Marks a flag that takes every word up to the next flag."""


@dataclass(frozen=True)
class MayStartWithDash:
    """Marks a flag whose value may itself look like a flag."""


@dataclass(frozen=True)
class Tuning:
    """Marks a setting that says how or where the work is done, not what the work is.

    The regression gate lets only these, and output files, differ from the baseline's.
    """


@dataclass(frozen=True)
class Target:
    """Marks the setting that says where a run's data goes, which `--target` stands for."""


@dataclass(frozen=True)
class FromHardware:
    """Marks a setting that a hardware profile may give."""


@dataclass(frozen=True)
class ReadsRun:
    """Marks a setting that names the run whose kept data is read; `runs clean` spares that data."""


@dataclass(frozen=True)
class InputFile:
    """Marks a setting that may name a file to read, or a folder or a glob of such files."""

    # If given, only these are read from a named folder, and they are read beside a named file.
    names_in_folder: tuple[str, ...] = ()


@dataclass(frozen=True)
class OutputFile:
    """Marks a setting that names a file to write."""


def absolute_path(text: str) -> str:
    """Paths are stored absolute, so that a saved run repeats from any folder."""
    if not text.strip():
        raise ValueError("the path is empty")
    expanded = os.path.expanduser(text)
    if expanded.partition(os.sep)[0] == "~":
        raise ValueError("this user has no home folder for ~ to stand for; give the whole path")
    try:
        path = os.path.abspath(expanded)
    except OSError:
        raise ValueError("the current folder is gone; change to another") from None
    return _storable(path)


def _storable(text: str) -> str:
    """Settings are saved as JSON and TOML, which hold only Unicode."""
    if "\0" in text:
        raise ValueError("it holds a NUL character")
    try:
        text.encode()
    except UnicodeEncodeError:
        raise ValueError(f"{text!r} is not valid UTF-8") from None
    return text


def _size_from_text(value: object) -> object:
    return parse_size(value) if isinstance(value, str) else value


def _without_per_second(value: object) -> object:
    if not isinstance(value, str):
        return value
    # Sizes ignore letter case, which would read a link's 100Gb/s as eight times too fast.
    if re.search(r"[KMGT]i?b/s|bit/s|bps", value):
        raise ValueError(f"{value[:80]!r} is in bits; give bytes, such as 12.5GB/s for 100 Gb/s")
    return re.sub(r"/[sS]\s*$", "", value)


def _seconds_from_text(value: object) -> object:
    return parse_duration(value) if isinstance(value, str) else value


def one_or_many(value: object) -> object:
    return [value] if isinstance(value, str) else value


Size = Annotated[
    int,
    BeforeValidator(_size_from_text),
    PlainSerializer(format_exact_size, when_used="json-unless-none"),
    Unit("SIZE"),
]
# Bytes a second, typed as 14GB/s or 2GiB.
Speed = Annotated[Size, BeforeValidator(_without_per_second), Field(ge=1)]
Seconds = Annotated[float, BeforeValidator(_seconds_from_text), Unit("SECONDS")]
Gibibytes = Annotated[float, Unit("GIB")]
FilePath = Annotated[str, AfterValidator(absolute_path), Unit("PATH")]
Repeated = Annotated[tuple[str, ...], BeforeValidator(one_or_many)]


def flag_name(field_name: str) -> str:
    """A field's name as flags and presets spell it."""
    return field_name.replace("_", "-")


def _annotation_parts(annotation: object) -> list[object]:
    """The annotation and everything nested in it: union members, metadata, literal values."""
    return [annotation, *(part for arg in get_args(annotation) for part in _annotation_parts(arg))]


def marker_of(field: FieldInfo, kind: type[MarkerT]) -> MarkerT | None:
    parts = [*field.metadata, *_annotation_parts(field.annotation)]
    return next((part for part in parts if isinstance(part, kind)), None)


def choices_of(field: FieldInfo) -> tuple[str, ...]:
    literals = [part for part in _annotation_parts(field.annotation) if get_origin(part) is Literal]
    return tuple(str(choice) for literal in literals for choice in get_args(literal))


def is_switch(field: FieldInfo) -> bool:
    return bool in _annotation_parts(field.annotation)


def is_number(field: FieldInfo) -> bool:
    return any(part in (int, float) for part in _annotation_parts(field.annotation))


def is_repeated(field: FieldInfo) -> bool:
    return any(get_origin(part) is tuple for part in _annotation_parts(field.annotation))


def describe_invalid(name: str, fault: ErrorDetails) -> tuple[str, str]:
    """Pydantic's error about a value, as a problem without its full stop and a remedy."""
    if fault["type"] == "value_error":
        reason = fault["msg"].removeprefix("Value error, ")
        return f"{name}: {reason}" if name else reason, ""
    reason = fault["msg"].replace("Input should", "It should").partition(", unable")[0]
    return f"{name} cannot be {str(fault['input'])[:80]!r}", f"{reason}."


class Settings(BaseModel):
    """Frozen, validated settings. A check across settings raises `BadSetting` itself."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        alias_generator=flag_name,
        validate_by_name=True,
        serialize_by_alias=True,
        allow_inf_nan=False,
        defer_build=True,
    )

    # The heading, in help and forms, of the settings that a class declares.
    section: ClassVar[str] = "Workload"

    @classmethod
    def sections(cls) -> dict[str, dict[str, FieldInfo]]:
        """The settings by heading and flag name, the class's own first."""
        sections: dict[str, dict[str, FieldInfo]] = {}
        unplaced = dict(cls.model_fields)
        for base in cls.__mro__:
            heading = vars(base).get("section", Settings.section)
            for name in inspect.get_annotations(base):
                if name in unplaced:
                    sections.setdefault(heading, {})[flag_name(name)] = unplaced.pop(name)
        return sections

    @classmethod
    def fields(cls) -> dict[str, FieldInfo]:
        """The settings by flag name."""
        return {flag_name(name): field for name, field in cls.model_fields.items()}

    @classmethod
    def marked(cls, kind: type[MarkerT]) -> dict[str, MarkerT]:
        """The markers of this kind, by the flag name of the setting that has one."""
        markers = {flag: marker_of(field, kind) for flag, field in cls.fields().items()}
        return {flag: marker for flag, marker in markers.items() if marker is not None}

    @classmethod
    def parse(cls, values: Mapping[str, object]) -> Self:
        """Validate text or TOML values keyed by flag name; the first fault is a `BadSetting`."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            faults = error.errors()
            # A mistyped key also shows up as a missing one; the mistyped key is the cause.
            faults.sort(key=lambda fault: fault["type"] != "extra_forbidden")
            raise cls._explain(faults[0]) from None

    def to_values(self, *, changed_only: bool = False) -> dict[str, Any]:
        """The settings by flag name, as `parse` takes them and TOML or JSON can hold them."""
        return self.model_dump(mode="json", exclude_none=True, exclude_defaults=changed_only)

    def refuse_changed(self, *field_names: str, reason: str) -> None:
        """Refuse settings that were moved off their default but would have no effect."""
        for name in field_names:
            if getattr(self, name) != type(self).model_fields[name].default:
                flag = flag_name(name)
                raise BadSetting(flag, f"--{flag} has no effect {reason}.", "Leave it out.")

    @field_validator("*", mode="before")
    @classmethod
    def _read_as_typed(cls, value: object, info: ValidationInfo) -> object:
        field = cls.model_fields[info.field_name or ""]
        if isinstance(value, bool) and not is_switch(field):
            raise ValueError("true and false are only for switches")
        for member in value if isinstance(value, list | tuple) else [value]:
            if isinstance(member, str):
                _storable(member)
        if isinstance(value, str):
            return {c.lower(): c for c in choices_of(field)}.get(value.strip().lower(), value)
        return value

    @classmethod
    def _explain(cls, fault: ErrorDetails) -> BadSetting:
        name = ".".join(flag_name(part) for part in fault["loc"] if isinstance(part, str))
        setting = name.partition(".")[0]
        if fault["type"] == "extra_forbidden":
            return BadSetting(setting, f"There is no setting {name}.", suggest(name, cls.fields()))
        if fault["type"] == "missing":
            return BadSetting(setting, f"{name} is required.", "Give it a value.")
        problem, remedy = describe_invalid(name, fault)
        return BadSetting(setting, f"{problem}.", remedy)
