"""The flags that choose and arrange runs, as opposed to the settings of one run."""

import itertools
import math
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import Field

from storagebench.errors import BadSetting, suggest
from storagebench.runs.setup.presets import TARGET, Preset, load_preset, settings_for
from storagebench.runs.setup.request import RunRequest
from storagebench.runs.setup.series import (
    MAX_RUNS,
    PART_LABEL,
    REPEAT_LABEL,
    SWEEP_LABEL_START,
    USE_REPEAT,
    describe_sweep,
    parse_sweep,
)
from storagebench.settings import Repeated, Seconds, Settings, Unit, flag_name
from storagebench.storage.location import Location, LocationText
from storagebench.workloads import WORKLOADS

# The flags that were given, by name without the dashes.
Flags = dict[str, Any]
_HARDWARE = "hardware"


class RunOptions(Settings):
    section = "Presets and series"

    preset: Annotated[str | None, Unit("NAME|FILE")] = Field(
        default=None, min_length=1, description="A saved run to start from; flags override it."
    )
    hardware: Annotated[str | None, Unit("NAME|FILE")] = Field(
        default=None, min_length=1, description="A hardware profile, in place of the preset's."
    )
    unset: Annotated[Repeated, Unit("FLAG")] = Field(
        default=(),
        description="Go back to the default of a setting that the preset or its hardware profile "
        "gives. May be repeated.",
    )
    target: LocationText | None = Field(
        default=None, description="Where every run's data goes, whatever its workload."
    )
    target_kind: Literal["file", "object"] | None = Field(
        default=None, description="Refuse a target that is not of this kind."
    )
    system_name: str | None = Field(
        default=None,
        min_length=1,
        description="A name for the storage system, kept with the result.",
    )
    dry_run: bool = Field(default=False, description="Show the plan and do nothing.")
    repeat: int = Field(
        default=1, ge=1, le=MAX_RUNS, description="Run this often; gives median and spread."
    )
    sweep: Annotated[Repeated, Unit("FLAG=A,B,C")] = Field(
        default=(),
        description="Run once for each value of a setting. Where values hold commas, repeat "
        "--sweep with a value each. Several settings give every combination.",
    )
    time_between_runs: Seconds = Field(
        default=0, ge=0, le=86_400, description="Pause between one run and the next."
    )

    def requests(self, preset: Preset, flags: Flags) -> list[RunRequest]:
        """The runs in order. Each repeat goes through all values, so that drift favours none."""
        if self.hardware:
            flags = flags | {_HARDWARE: self.hardware}
        swept = parse_sweep(self.sweep)
        for flag in swept:
            _check_swept(flag, preset, flags)
        count = self.repeat * len(preset.runs) * math.prod(map(len, swept.values()))
        if count > MAX_RUNS:
            message = f"That is {count:,} runs; a series holds at most {MAX_RUNS:,}."
            raise BadSetting("sweep" if swept else "repeat", message, "Split it.")
        once = _one_round(preset, flags, swept, numbered=self.repeat > 1 or bool(swept))
        requests = [
            _labelled(request, {REPEAT_LABEL: f"{turn}/{self.repeat}"} if self.repeat > 1 else {})
            for turn in range(1, self.repeat + 1)
            for request in once
        ]
        if len(requests) == 1:
            self.refuse_changed("time_between_runs", reason="on a single run")
        pause_seconds = self.time_between_runs
        return [requests[0], *(replace(r, pause_seconds=pause_seconds) for r in requests[1:])]


def resolve_runs(flags: Flags, workload: str | None) -> tuple[RunOptions, list[RunRequest]]:
    """The runs that a command line asks for: one workload's, or all of a preset's."""
    own = RunOptions.fields()
    options = RunOptions.parse({flag: value for flag, value in flags.items() if flag in own})
    settings = {flag: value for flag, value in flags.items() if flag not in own or flag == TARGET}
    preset = load_preset(options.preset) if options.preset else None
    if workload:
        preset = preset.only(workload) if preset else Preset.of_workload(workload)
    if preset is None:
        raise BadSetting("preset", "Name a command or a --preset.", "--help lists them.")
    for name in options.unset:
        if (flag := flag_name(name.strip().lstrip("-").lower())) in flags:
            raise BadSetting(flag, f"--{flag} is both given and unset.", "Leave one out.")
        preset = preset.without(flag, options.hardware)
    requests = options.requests(preset, settings)
    if options.target_kind:
        for request in requests:
            _check_target_kind(request, options.target_kind)
    labels = {"system": options.system_name} if options.system_name else {}
    return options, [replace(request, labels=labels | request.labels) for request in requests]


def _check_target_kind(request: RunRequest, kind: str) -> None:
    setting = WORKLOADS[request.workload].location_setting
    for location in map(Location.parse, request.targets or ["."]):
        if location.kind.keeps_data and location.kind.is_local_path != (kind == "file"):
            example = "a folder" if kind == "file" else "s3://bucket/prefix"
            message = f"The target is not {kind} storage."
            raise BadSetting(setting, message, f"Give --{setting} as {example}.")


def _check_swept(flag: str, preset: Preset, flags: Flags) -> None:
    known = preset.setting_names()
    if preset.takes_hardware:
        known.append(_HARDWARE)
    if flag not in known:
        raise BadSetting("sweep", f"No run here has --{flag} to sweep.", suggest(flag, known))
    if flag == "results-dir":
        raise BadSetting("sweep", "A series keeps its results in one folder.", "Sweep --target.")
    if flag in flags:
        raise BadSetting("sweep", f"--{flag} is both given and swept.", "Leave one out.")


def _one_round(
    preset: Preset, flags: Flags, swept: dict[str, list[str]], *, numbered: bool
) -> list[RunRequest]:
    by_place: dict[tuple[int, str], RunRequest] = {}
    place_by_settings: dict[tuple[int, str], str] = {}
    for values in itertools.product(*swept.values()):
        point = dict(zip(swept, values, strict=True))
        for part, request in enumerate(_requests_at(point, preset, flags)):
            labels = {
                SWEEP_LABEL_START + flag: value
                for flag, value in point.items()
                if _has_setting(preset, part, flag)
            }
            place = describe_sweep(labels)
            twin = place_by_settings.setdefault((part, request.spec.model_dump_json()), place)
            if twin != place:
                raise BadSetting("sweep", f"{twin} and {place} are the same run.", USE_REPEAT)
            if numbered and len(preset.runs) > 1:
                labels[PART_LABEL] = f"{part + 1}/{len(preset.runs)}"
            # A run that lacks the swept setting is made once, not once for each value.
            by_place.setdefault((part, place), _labelled(request, labels))
    return list(by_place.values())


def _requests_at(point: dict[str, str], preset: Preset, flags: Flags) -> list[RunRequest]:
    settings = flags | point
    hardware = settings.pop(_HARDWARE, None)
    try:
        return preset.requests(settings, hardware)
    except BadSetting as error:
        if error.setting not in point:
            raise
        raise BadSetting("sweep", f"In the sweep: {error.message}", error.remedy) from None


def _has_setting(preset: Preset, part: int, flag: str) -> bool:
    run = preset.runs[part]
    return run.takes_hardware if flag == _HARDWARE else bool(settings_for(run.entry, {flag: None}))


def _labelled(request: RunRequest, labels: dict[str, str]) -> RunRequest:
    return replace(request, labels=request.labels | labels)
