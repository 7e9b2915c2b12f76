"""A run as it is being edited: a preset and flags on top, resolved as a command line is."""

import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, NamedTuple, Self

from pydantic.fields import FieldInfo

from storagebench.errors import BadSetting, Refused
from storagebench.runs.setup.hardware import load_profile
from storagebench.runs.setup.options import Flags, RunOptions, resolve_runs
from storagebench.runs.setup.presets import TARGET, Preset, load_preset
from storagebench.runs.setup.request import RunRequest
from storagebench.settings import FromHardware, SpaceSeparated, is_repeated, is_switch, marker_of
from storagebench.version import APP_NAME
from storagebench.workloads import SPEED_RUN, WORKLOADS, Topic, find_command

# The scope of the flags that belong to no one workload.
ALL_RUNS = ""


class Key(NamedTuple):
    """A field of the form: a flag, for one workload's runs, for all runs, or for a command."""

    scope: str
    flag: str

    @property
    def field(self) -> FieldInfo:
        return _flags_of(self.scope)[self.flag]


HARDWARE = Key(ALL_RUNS, "hardware")


class FieldFault(Refused):
    def __init__(self, key: Key, error: BadSetting) -> None:
        super().__init__(error.message, error.remedy)
        self.key = key


@dataclass(frozen=True)
class Draft:
    preset: Preset
    # What `--preset` takes; None for a workload with its defaults.
    source: str | None
    # An empty text unsets what the preset gives.
    edits: dict[Key, str] = field(default_factory=dict)
    # What the preset gives, by field and hardware profile. Edited copies share it.
    _known: dict[tuple[Key, str | None], set[str]] = field(default_factory=dict, compare=False)

    @classmethod
    def of_preset(cls, name_or_path: str) -> "Draft":
        return cls(load_preset(name_or_path), name_or_path)

    @classmethod
    def of_workload(cls, workload: str) -> "Draft":
        return cls(Preset.of_workload(workload), None)

    @property
    def workloads(self) -> list[str]:
        return list(dict.fromkeys(run.entry.name for run in self.preset.runs))

    def edited(self, key: Key, text: str) -> Self:
        """The preset's own text takes the edit back."""
        edits = {other: value for other, value in self.edits.items() if other != key}
        default = "" if self.varies(key) else format_value(key.field.default)
        inherited = self.inherited(key)
        if text.strip() not in ((inherited,) if inherited else ("", default)):
            edits[key] = text.strip()
        return replace(self, edits=edits)

    def inherited(self, key: Key) -> str:
        """What the preset and its hardware profile give, if all its runs agree."""
        texts = self._inherited_texts(key)
        return next(iter(texts)) if len(texts) == 1 else ""

    def varies(self, key: Key) -> bool:
        return len(self._inherited_texts(key)) > 1

    def _inherited_texts(self, key: Key) -> set[str]:
        if (place := (key, self.edits.get(HARDWARE))) not in self._known:
            self._known[place] = self._look_up(key)
        return self._known[place]

    def _look_up(self, key: Key) -> set[str]:
        if key == HARDWARE:
            return {self.preset.hardware or ""}
        profile: dict[str, Any] = {}
        texts = set()
        with suppress(Refused):
            if hardware := self.edits.get(HARDWARE, self.preset.hardware):
                profile = (
                    load_profile(hardware).values if marker_of(key.field, FromHardware) else {}
                )
        for run in self.preset.runs:
            if key.scope == run.entry.name or key == Key(ALL_RUNS, TARGET):
                flag = key.flag if key.scope else run.entry.location_setting
                with suppress(Refused):
                    texts.add(format_value(self.preset.saved_values(run, profile).get(flag)))
        return texts

    def requests(self) -> list[RunRequest]:
        """Raises `FieldFault` for what one field can mend, else `Refused`."""
        requests = []
        for workload, flags in self._commands():
            try:
                requests += resolve_runs(flags, workload)[1]
            except BadSetting as error:
                raise self.fault(error, workload) from None
        return requests

    def savable_requests(self) -> list[RunRequest]:
        for key in self.edits:
            if key.scope == ALL_RUNS and key.flag not in ("hardware", TARGET):
                remedy = "Empty it to save, and give it when you run the preset."
                raise Refused(f"A preset does not hold {key.flag}.", remedy)
        return self.requests()

    def fault(self, error: BadSetting, workload: str | None) -> Refused:
        """The error, placed at the field that was edited, or else at the first of its name."""
        scopes = [workload] if workload else self.workloads
        keys = [Key(s, error.setting) for s in scopes if error.setting in _flags_of(s)]
        is_location = any(WORKLOADS[s].location_setting == error.setting for s in scopes)
        flag = TARGET if is_location else error.setting
        keys = [Key(ALL_RUNS, flag)] * (flag in RunOptions.fields()) + keys
        keys.sort(key=lambda key: key not in self.edits)
        return FieldFault(keys[0], error) if keys else error

    def command_line(self) -> str:
        lines = []
        for workload, flags in self._commands():
            words = [APP_NAME, *(WORKLOADS[workload].command if workload else ())]
            for flag, value in flags.items():
                scopes = [s for s in (ALL_RUNS, *self.workloads) if flag in _flags_of(s)]
                words += _words(
                    flag, value, Key(workload if scopes[0] and workload else scopes[0], flag)
                )
            lines.append(shlex.join(words))
        return " && ".join(lines)

    def _commands(self) -> list[tuple[str | None, Flags]]:
        """One command, unless its workloads are to differ in a flag that they share."""
        common: Flags = {"preset": self.source} if self.source else {}
        common |= self._flags(ALL_RUNS)
        own = {workload: self._flags(workload) for workload in self.workloads}
        merged = {flag: value for flags in own.values() for flag, value in flags.items()}
        agree = all(
            flag in flags and flags[flag] == value
            for workload, flags in own.items()
            for flag, value in merged.items()
            if flag in _flags_of(workload)
        )
        if self.source and agree:
            return [(None, _with_unset(common | merged))]
        return [(workload, _with_unset(common | flags)) for workload, flags in own.items()]

    def _flags(self, scope: str) -> Flags:
        """None for an emptied field, as long as there is a value for it to unset."""
        return {
            key.flag: _value(key, text) if text else None
            for key, text in self.edits.items()
            if key.scope == scope and (text or self.inherited(key))
        }


@dataclass(frozen=True, kw_only=True)
class AdviceDraft(Draft):
    """The flags of a question's command. Its first values take the place of a preset's."""

    topic: Topic
    command: str

    @classmethod
    def of_topic(cls, topic: Topic) -> Self:
        assert topic.command
        return cls(Preset.of_workload(SPEED_RUN.workload), None, topic=topic, command=topic.command)

    def key(self, flag: str) -> Key:
        return HARDWARE if flag == HARDWARE.flag else Key(self.command, flag)

    def measured_by(self, run_id: str) -> Self:
        """With that run's speeds in place of typed ones."""
        typed = self.topic.replaces["measured"]
        kept = {key: text for key, text in self.edits.items() if key.flag not in typed}
        return replace(self, edits=kept | {self.key("measured"): run_id})

    def _first_values(self) -> dict[Key, str]:
        replaces = self.topic.replaces
        gone = [f for by in replaces if self.edits.get(self.key(by)) for f in replaces[by]]
        return {self.key(f): text for f, text in self.topic.inputs.items() if f not in gone}

    def _inherited_texts(self, key: Key) -> set[str]:
        if first := self._first_values().get(key):
            return {first}
        return super()._inherited_texts(key)

    def _look_up(self, key: Key) -> set[str]:
        if key != HARDWARE and (name := self.edits.get(HARDWARE, self.inherited(HARDWARE))):
            return {format_value(load_profile(name).values.get(key.flag))}
        return set()

    def flags(self) -> Flags:
        first = self._first_values()
        given: Flags = {k.flag: _value(k, text) for k, text in (first | self.edits).items() if text}
        emptied = [k.flag for k, text in self.edits.items() if not text and any(self._look_up(k))]
        return _with_unset(given | dict.fromkeys(emptied))

    def fault(self, error: BadSetting, workload: str | None) -> Refused:
        is_field = error.setting in (*self.topic.inputs, *_flags_of(self.command))
        return FieldFault(self.key(error.setting), error) if is_field else error

    def command_line(self) -> str:
        words = [APP_NAME, *self.command.split()]
        for flag, value in self.flags().items():
            words += _words(flag, value, Key(ALL_RUNS, flag) if flag == "unset" else self.key(flag))
        return shlex.join(words)


def _with_unset(flags: Flags) -> Flags:
    given = {flag: value for flag, value in flags.items() if value is not None}
    unset = [flag for flag in flags if flag not in given]
    return given | ({"unset": unset} if unset else {})


@cache
def _flags_of(scope: str) -> dict[str, FieldInfo]:
    if scope and scope not in WORKLOADS:
        return find_command(scope).settings_type.fields()
    return (WORKLOADS[scope].spec_type if scope else RunOptions).fields()


def format_value(value: object) -> str:
    """A preset's value, or a default, as it would be typed into a field."""
    match value:
        case None:
            return ""
        case bool():
            return "on" if value else "off"
        case list() | tuple():
            return shlex.join(map(str, value))
        case dict():
            return ",".join(f"{name}={member}" for name, member in value.items())
    return str(value)


def _value(key: Key, text: str) -> object:
    if is_switch(key.field):
        return text == "on"
    if not is_repeated(key.field):
        return text
    try:
        return shlex.split(text)
    except ValueError:
        error = BadSetting(key.flag, "A quote is not closed.", "Put spaces between the values.")
        raise FieldFault(key, error) from None


def _words(flag: str, value: object, key: Key) -> Iterator[str]:
    if isinstance(value, bool):
        yield f"--{flag}" if value else f"--{flag}=false"
    elif isinstance(value, list) and marker_of(key.field, SpaceSeparated) is not None:
        yield from (f"--{flag}", *value)
    else:
        for text in map(str, value if isinstance(value, list) else [value]):
            yield from [f"--{flag}={text}"] if text.startswith("-") else [f"--{flag}", text]
