"""Presets, and the layering of settings: defaults < hardware profile < preset < flags."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import tomli_w

from storagebench.errors import BadSetting, Refused, suggest
from storagebench.formats.outputs import guard_outputs, write_atomically
from storagebench.harness.labels import merge_labels
from storagebench.runs.setup.files import input_files
from storagebench.runs.setup.hardware import load_profile
from storagebench.runs.setup.preset_files import (
    FILE_FORMAT,
    Kind,
    TomlDocument,
    find_file,
    list_files,
    user_folder,
)
from storagebench.runs.setup.request import RunRequest
from storagebench.settings import FromHardware, Settings, Unit, marker_of
from storagebench.units import parse_size, shortest_size
from storagebench.workloads import WORKLOADS, WorkloadEntry, find_workload

# Stands for each workload's own location setting, in flags and presets alike.
TARGET = "target"

_NAME = re.compile(r"\w[\w.+-]{0,99}")
# Flags that choose and arrange runs, and so belong to the command that starts a preset.
COMMAND_LINE_ONLY = (
    *("repeat", "sweep", "time-between-runs", "system-name"),
    *("dry-run", "preset", "unset", "target-kind"),
)


@dataclass(frozen=True)
class PresetRun:
    entry: WorkloadEntry
    values: dict[str, Any]
    # Which [[run]] table it is, for error messages.
    table: int | None = None

    @property
    def takes_hardware(self) -> bool:
        return bool(self.entry.spec_type.marked(FromHardware))


@dataclass(frozen=True)
class Preset:
    runs: tuple[PresetRun, ...]
    name: str | None = None
    description: str = ""
    hardware: str | None = None
    expected_warnings: tuple[str, ...] = ()
    # Settings above the first [[run]], for each run that has them.
    shared: dict[str, Any] = field(default_factory=dict)
    document: TomlDocument | None = None

    @classmethod
    def of_workload(cls, workload: str) -> "Preset":
        """One run with default settings: what a command without `--preset` starts from."""
        return cls((PresetRun(find_workload(workload), {}),))

    def only(self, workload: str) -> "Preset":
        runs = tuple(run for run in self.runs if run.entry.name == workload)
        if not runs:
            remedy = f"Run it as it is: --preset {self.name}, without a command."
            raise Refused(f"The preset {self.name} has no {workload} run.", remedy)
        return replace(self, runs=runs)

    def requests(
        self, flags: Mapping[str, object] | None = None, hardware: str | None = None
    ) -> list[RunRequest]:
        """The preset's runs, with `flags` applied to each run that has that setting."""
        flags = flags or {}
        for flag in flags:
            if flag not in (known := self.setting_names()):
                raise BadSetting(flag, f"No run here has --{flag}.", suggest(flag, known))
        if hardware and not self.takes_hardware:
            message = "--hardware has no effect on this workload."
            raise BadSetting("hardware", message, "Leave it out.")
        profile_name = hardware or self.hardware
        profile = load_profile(profile_name) if profile_name else None
        return [
            RunRequest(
                run.entry.name,
                self._parse_spec(run, flags, profile),
                preset=self.name,
                hardware=profile_name,
                expected_warnings=self.expected_warnings,
                sources=self._sources(run, flags, profile),
            )
            for run in self.runs
        ]

    @property
    def takes_hardware(self) -> bool:
        return any(run.takes_hardware for run in self.runs)

    def setting_names(self) -> list[str]:
        names = (name for run in self.runs for name in run.entry.spec_type.fields())
        return list(dict.fromkeys([TARGET, *names]))

    def saved_values(self, run: PresetRun, profile: Mapping[str, Any]) -> dict[str, Any]:
        """What a run inherits from a hardware profile and from this preset."""
        inherited = settings_for(run.entry, profile) | settings_for(run.entry, self.shared)
        return inherited | _with_target(run.entry, run.values)

    def without(self, flag: str, hardware: str | None = None) -> "Preset":
        """This preset with a setting back at its default, as `--unset` asks."""
        if flag == "hardware" and self.hardware:
            return replace(self, hardware=None)
        profile_name = hardware or self.hardware
        profile = load_profile(profile_name).values if profile_name else {}
        given: set[str] = set()
        runs = []
        for run in self.runs:
            location, fields = run.entry.location_setting, run.entry.spec_type.fields()
            own = location if flag == TARGET else flag
            values = settings_for(run.entry, self.saved_values(run, profile))
            given.update(values, [TARGET] * (location in values))
            if own in values:
                if fields[own].is_required():
                    raise BadSetting(flag, f"--{flag} has no default.", "Give it a value.")
                # The run's own layer lies above the shared settings and the profile.
                kept = _with_target(run.entry, run.values)
                run = replace(run, values=kept | {own: fields[own].default})
            runs.append(run)
        if flag not in given:
            remedy = suggest(flag, sorted(given)) if given else "Leave out --unset."
            raise BadSetting("unset", f"There is no value of {flag} to unset.", remedy)
        return replace(self, runs=tuple(runs))

    def _sources(
        self, run: PresetRun, flags: Mapping[str, object], profile: TomlDocument | None
    ) -> dict[Path, str]:
        """The files that these settings were read from: preset, profile, host file and so on."""
        documents = {"preset": self.document, "hardware": profile}
        named = input_files(run.entry.spec_type, {**self.shared, **run.values, **flags})
        named |= {flag: [Path(doc.source)] for flag, doc in documents.items() if doc}
        return {path: flag for flag, paths in named.items() for path in paths}

    def _parse_spec(
        self, run: PresetRun, flags: Mapping[str, object], profile: TomlDocument | None
    ) -> Any:
        from_profile = settings_for(run.entry, profile.values if profile else {})
        shared = settings_for(run.entry, self.shared)
        own = _with_target(run.entry, run.values)
        from_flags = settings_for(run.entry, flags)
        # Labels add up over the layers, where any other setting replaces what lies below it.
        if labelled := [layer for layer in (shared, own, from_flags) if "label" in layer]:
            labelled[-1]["label"] = merge_labels([layer["label"] for layer in labelled])
        try:
            return run.entry.spec_type.layered(from_profile | shared | own, from_flags)
        except BadSetting as error:
            key, explanation = error.setting, (error.message, error.remedy)
            if key in from_flags:
                raise
            if self.document and (key in own or key in shared):
                table = run.table if key in own else None
                raise self.document.fault(key, *explanation, run=table) from None
            if profile and key in from_profile:
                raise profile.fault(key, *explanation) from None
            raise


def settings_for(entry: WorkloadEntry, values: Mapping[str, Any]) -> dict[str, Any]:
    """Those of `values` that the workload has."""
    fields = entry.spec_type.fields()
    return {key: value for key, value in _with_target(entry, values).items() if key in fields}


def _with_target(entry: WorkloadEntry, values: Mapping[str, Any]) -> dict[str, Any]:
    if TARGET in values and entry.location_setting in values:
        message = f"target and {entry.location_setting} are the same setting."
        raise BadSetting(TARGET, message, "Give only one.")
    return {entry.location_setting if key == TARGET else key: v for key, v in values.items()}


def load_preset(name_or_path: str) -> Preset:
    path = find_file(name_or_path)
    return read_preset(TomlDocument.read(path), path.stem)


def read_preset(document: TomlDocument, name: str) -> Preset:
    document.check_format("preset")
    shared = {key: value for key, value in document.values.items() if key != "format"}

    def take(key: str, kinds: type | tuple[type, ...], example: str) -> Any:
        value = shared.pop(key, None)
        if value is not None and not isinstance(value, kinds):
            raise document.fault(key, f"{key} has the wrong form.", f"Write it like {example}.")
        return value

    _refuse_command_line_flags(document, shared)
    tables = take("run", (list, dict), "[[run]]") or []
    tables = [tables] if isinstance(tables, dict) else tables
    if not tables or not all(isinstance(table, dict) for table in tables):
        remedy = 'Add a line [[run]], then workload = "checkpointing" and its settings.'
        raise document.fault("run", "The preset lists no run.", remedy)
    expected = take("expected-warnings", list, 'expected-warnings = ["too-short"]') or ()
    preset = Preset(
        runs=tuple(_read_run(document, table, index) for index, table in enumerate(tables)),
        name=name,
        description=take("description", str, 'description = "..."') or "",
        hardware=take("hardware", str, 'hardware = "8xh200-tp8"'),
        expected_warnings=tuple(map(str, expected)),
        shared=shared,
        document=document,
    )
    for key in shared:
        if key not in (known := preset.setting_names()):
            remedy = suggest(key, [*known, "description", "hardware", "expected-warnings"])
            raise document.fault(key, f"No run here has the setting {key}.", remedy)
    return preset


def _read_run(document: TomlDocument, table: dict[str, Any], index: int) -> PresetRun:
    values = dict(table)
    name = str(values.pop("workload", "")).lower()
    if name not in WORKLOADS:
        message = f"There is no workload {name!r}." if name else "This run names no workload."
        raise document.fault("workload", message, suggest(name, WORKLOADS), run=index)
    for key in values.keys() & {"hardware", "description", "expected-warnings"}:
        message = f"{key} belongs to the whole preset."
        raise document.fault(key, message, "Move it above the first [[run]].", run=index)
    _refuse_command_line_flags(document, values, index)
    return PresetRun(WORKLOADS[name], values, index)


def _refuse_command_line_flags(
    document: TomlDocument, values: Mapping[str, Any], run: int | None = None
) -> None:
    for key in filter(COMMAND_LINE_ONLY.__contains__, values):
        message = f"A preset holds the settings of runs, and {key} is a flag of the command."
        remedy = f"Remove it here, and give --{key} when you run the preset."
        raise document.fault(key, message, remedy, run=run)


def preset_text(
    requests: Sequence[RunRequest], description: str = "", *, changed_only: bool = True
) -> str:
    """A preset that repeats these runs.

    With `changed_only` it names their hardware profile and holds what differs from that and from
    the defaults. Otherwise it holds every value, and so stands alone.
    """
    head: dict[str, Any] = {"format": FILE_FORMAT}
    if description:
        head["description"] = description.encode(errors="replace").decode()
    profile: Mapping[str, Any] = {}
    if changed_only and (hardware := _profile_to_name(requests)):
        head["hardware"], profile = hardware, load_profile(hardware).values
    if expected := sorted({rule for request in requests for rule in request.expected_warnings}):
        head["expected-warnings"] = expected
    tables = [tomli_w.dumps(head)]
    for request in requests:
        values = {"workload": request.workload} | _saved_values(request.spec, profile, changed_only)
        # Dumped as one table, as the library would write short [[run]] tables on a single line.
        tables.append(tomli_w.dumps({"run": values}).replace("[run]", "[[run]]", 1))
    return "\n".join(tables)


def _profile_to_name(requests: Sequence[RunRequest]) -> str | None:
    """The profile that all runs share, unless one unsets a value of it, which TOML cannot say."""
    name, *others = {request.hardware for request in requests}
    if name is None or others:
        return None
    profile = load_profile(name)
    for spec in (request.spec for request in requests):
        if (profile.values.keys() & spec.fields().keys()) - spec.to_values().keys():
            return None
    is_file = name.lower() not in list_files("hardware profile")
    return os.path.abspath(profile.source) if is_file else name


def _saved_values(spec: Settings, profile: Mapping[str, Any], changed_only: bool) -> dict[str, Any]:
    values, every_value = spec.to_values(changed_only=changed_only), spec.to_values()
    for key in filter(every_value.__contains__, profile):
        values[key] = every_value[key]
        # A profile's value that the other settings rule out is not the run's.
        with suppress(BadSetting):
            if spec.parse(every_value | {key: profile[key]}).to_values() == every_value:
                del values[key]
    sizes = (key for key in values if marker_of(spec.fields()[key], Unit) == Unit("SIZE"))
    return values | {key: shortest_size(parse_size(values[key])) for key in sizes}


def save_user_file(name: str, text: str, kind: Kind = "preset", *, overwrite: bool = False) -> Path:
    if not _NAME.fullmatch(name):
        raise Refused(f"{name!r} cannot name a {kind}.", "Use letters, digits, - and _.")
    path = user_folder(kind) / f"{name.lower().removesuffix('.toml')}.toml"
    if os.path.lexists(path) and not overwrite:
        raise Refused(f"{path} exists.", "Choose another name, or add --force to replace it.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        guard_outputs([("force", path)])
        write_atomically(path, text)
    except OSError as error:
        raise Refused(f"Cannot write {path}: {error.strerror}.", "Check the folder.") from None
    return path
