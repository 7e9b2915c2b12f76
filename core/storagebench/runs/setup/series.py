"""Repeats and sweeps: one preset becomes a series of runs, each labelled with its place."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated

from pydantic import Field

from storagebench.errors import BadSetting, suggest
from storagebench.runs.setup.presets import Preset, settings_for
from storagebench.runs.setup.request import RunRequest
from storagebench.settings import Repeated, Seconds, Settings, Unit, flag_name

MAX_RUNS = 1000
# The labels of a result: "2/3" for the first two, and under "sweep.<flag>" the value as typed.
REPEAT_LABEL = "repeat"
PART_LABEL = "part"
SWEEP_LABEL_START = "sweep."

_HARDWARE = "hardware"
_USE_REPEAT = "Leave one out; --repeat runs it again."


class Series(Settings):
    section = "Presets and series"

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

    def requests(
        self, preset: Preset, flags: Mapping[str, object] | None = None, hardware: str | None = None
    ) -> list[RunRequest]:
        """The runs in order. Each repeat goes through all values, so that drift favours none."""
        flags = flags or {}
        swept = parse_sweep(self.sweep)
        for flag in swept:
            _check_swept(flag, preset, {**flags, **({_HARDWARE: hardware} if hardware else {})})
        count = self.repeat * len(preset.runs) * math.prod(map(len, swept.values()))
        if count > MAX_RUNS:
            message = f"That is {count:,} runs; a series holds at most {MAX_RUNS:,}."
            raise BadSetting("sweep" if swept else "repeat", message, "Split it.")
        once = _one_round(preset, flags, hardware, swept, numbered=self.repeat > 1 or bool(swept))
        requests = [
            _labelled(request, {REPEAT_LABEL: f"{turn}/{self.repeat}"} if self.repeat > 1 else {})
            for turn in range(1, self.repeat + 1)
            for request in once
        ]
        if len(requests) == 1:
            self.refuse_changed("time_between_runs", reason="on a single run")
        pause_seconds = self.time_between_runs
        return [requests[0], *(replace(r, pause_seconds=pause_seconds) for r in requests[1:])]


def swept_values(labels: Mapping[str, str]) -> dict[str, str]:
    """A run's place in a sweep: its value of each swept setting."""
    return {
        name.removeprefix(SWEEP_LABEL_START): value
        for name, value in labels.items()
        if name.startswith(SWEEP_LABEL_START)
    }


def describe_sweep(labels: Mapping[str, str]) -> str:
    """`io-threads=4`, or nothing outside a sweep."""
    return " ".join(f"{flag}={value}" for flag, value in swept_values(labels).items())


def describe_place(labels: Mapping[str, str]) -> str:
    """`io-threads=4, repeat 2/3`, or nothing outside a series."""
    repeat = f"repeat {labels[REPEAT_LABEL]}" if REPEAT_LABEL in labels else ""
    return ", ".join(filter(None, (describe_sweep(labels), repeat)))


def is_first_repeat(labels: Mapping[str, str]) -> bool:
    return labels.get(REPEAT_LABEL, "1/1").startswith("1/")


def in_series(labels: Mapping[str, str]) -> bool:
    return REPEAT_LABEL in labels or bool(swept_values(labels))


def _labelled(request: RunRequest, labels: dict[str, str]) -> RunRequest:
    return replace(request, labels=request.labels | labels)


def parse_sweep(texts: Sequence[str]) -> dict[str, list[str]]:
    given: dict[str, list[str]] = {}
    for text in texts:
        flag, equals, value = text.partition("=")
        if not equals:
            remedy = "Write it like --sweep io-threads=1,2,4,8."
            raise BadSetting("sweep", f"--sweep {text} names no values.", remedy)
        given.setdefault(flag_name(flag.strip().lstrip("-").lower()), []).append(value.strip())
    return {flag: _values(flag, typed) for flag, typed in given.items()}


def _values(flag: str, typed: list[str]) -> list[str]:
    values = typed if len(typed) > 1 else [value.strip() for value in typed[0].split(",")]
    if not all(values):
        raise BadSetting("sweep", f"--sweep {flag} has an empty value.", "Remove the extra comma.")
    if len(values) == 1:
        remedy = f"Give two or more, with commas between them, or use --{flag} {values[0]}."
        raise BadSetting("sweep", f"--sweep {flag} has only one value.", remedy)
    if len(set(values)) < len(values):
        raise BadSetting("sweep", f"--sweep {flag} has a value twice.", _USE_REPEAT)
    # tp=4,pp=2 is one layout, not the two layouts tp=4 and pp=2.
    if len(typed) == 1 and len({value.partition("=")[0] for value in values if "=" in value}) > 1:
        remedy = f"Repeat the flag with a value each: --sweep {flag}=A --sweep {flag}=B"
        raise BadSetting("sweep", f"The values of --sweep {flag} hold commas.", remedy)
    return values


def _check_swept(flag: str, preset: Preset, flags: Mapping[str, object]) -> None:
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
    preset: Preset,
    flags: Mapping[str, object],
    hardware: str | None,
    swept: dict[str, list[str]],
    *,
    numbered: bool,
) -> list[RunRequest]:
    by_place: dict[tuple[int, str], RunRequest] = {}
    place_by_settings: dict[tuple[int, str], str] = {}
    for values in itertools.product(*swept.values()):
        point = dict(zip(swept, values, strict=True))
        for part, request in enumerate(_requests_at(point, preset, flags, hardware)):
            labels = {
                SWEEP_LABEL_START + flag: value
                for flag, value in point.items()
                if _has_setting(preset, part, flag)
            }
            place = describe_sweep(labels)
            twin = place_by_settings.setdefault((part, request.spec.model_dump_json()), place)
            if twin != place:
                raise BadSetting("sweep", f"{twin} and {place} are the same run.", _USE_REPEAT)
            if numbered and len(preset.runs) > 1:
                labels[PART_LABEL] = f"{part + 1}/{len(preset.runs)}"
            # A run that lacks the swept setting is made once, not once for each value.
            by_place.setdefault((part, place), _labelled(request, labels))
    return list(by_place.values())


def _requests_at(
    point: dict[str, str], preset: Preset, flags: Mapping[str, object], hardware: str | None
) -> list[RunRequest]:
    settings = {flag: value for flag, value in point.items() if flag != _HARDWARE}
    try:
        return preset.requests({**flags, **settings}, point.get(_HARDWARE, hardware))
    except BadSetting as error:
        if error.setting not in point:
            raise
        raise BadSetting("sweep", f"In the sweep: {error.message}", error.remedy) from None


def _has_setting(preset: Preset, part: int, flag: str) -> bool:
    run = preset.runs[part]
    return run.takes_hardware if flag == _HARDWARE else bool(settings_for(run.entry, {flag: None}))
