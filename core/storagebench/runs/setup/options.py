"""The flags that choose and arrange runs, as opposed to the settings of one run."""

from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import Field

from storagebench.errors import BadSetting
from storagebench.runs.setup.presets import TARGET, Preset, load_preset
from storagebench.runs.setup.request import RunRequest
from storagebench.runs.setup.series import Series
from storagebench.settings import Repeated, Unit, flag_name
from storagebench.storage.location import Location, LocationText
from storagebench.workloads import WORKLOADS

# The flags that were given, by name without the dashes.
Flags = dict[str, Any]


class RunOptions(Series):
    section = Series.section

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
        default=None, description="A name for the storage system, kept with the result."
    )
    dry_run: bool = Field(default=False, description="Show the plan and do nothing.")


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
    requests = options.requests(preset, settings, options.hardware)
    if options.target_kind:
        for request in requests:
            _check_target_kind(request, options.target_kind)
    labels = {"system": options.system_name} if options.system_name else {}
    return options, [replace(request, labels=labels | request.labels) for request in requests]


def _check_target_kind(request: RunRequest, kind: str) -> None:
    setting = WORKLOADS[request.workload].location_setting
    given = request.spec.to_values().get(setting) or "."
    for location in map(Location.parse, [given] if isinstance(given, str) else given):
        if location.kind.keeps_data and location.kind.is_local_path != (kind == "file"):
            example = "a folder" if kind == "file" else "s3://bucket/prefix"
            message = f"The target is not {kind} storage."
            raise BadSetting(setting, message, f"Give --{setting} as {example}.")
