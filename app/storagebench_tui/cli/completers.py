"""What the shell offers for a flag's value. Nothing here does any work until Tab is pressed."""

import glob
import os
from collections.abc import Callable
from typing import Any

from pydantic.fields import FieldInfo

from storagebench.settings import Unit, choices_of, marker_of

Completer = Callable[[Any], list[str]]
_PATH_UNITS = ("PATH", "LOCATION")


def value_completer(flag: str, field: FieldInfo) -> Completer | None:
    if choices := choices_of(field):
        return lambda context: list(choices)
    if flag == "preset":
        return lambda context: _preset_names(profiles=False) + paths(context)
    if flag == "hardware":
        return lambda context: _preset_names(profiles=True) + paths(context)
    unit = marker_of(field, Unit)
    if unit and unit.name.startswith("RUN"):
        return run_names
    return paths if unit and unit.name in _PATH_UNITS else None


def paths(context: Any) -> list[str]:
    found = glob.glob(glob.escape(context.incomplete) + "*")
    return [path + os.sep * os.path.isdir(path) for path in sorted(found)]


def run_names(context: Any) -> list[str]:
    from storagebench.runs.setup.request import existing_results_dir
    from storagebench.runs.stored.history import RECENT_NAMES, by_batch, list_folders

    if os.sep in context.incomplete:
        return paths(context)
    folders = list_folders([existing_results_dir(context["results_dir"].value or None)])
    return [*RECENT_NAMES, *dict.fromkeys([*by_batch(folders), *(f.id for f in folders)])]


def preset_or_profile_names(context: Any) -> list[str]:
    return _preset_names(profiles=False) + _preset_names(profiles=True) + paths(context)


def _preset_names(*, profiles: bool) -> list[str]:
    from storagebench.runs.setup.preset_files import list_files

    return list(list_files("hardware profile" if profiles else "preset"))
