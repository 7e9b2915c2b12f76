"""Flags derived from settings. Values stay text here; the settings validate them."""

import inspect
from collections.abc import Callable, Collection, Sequence
from typing import Annotated, Any

from cyclopts import Group, Parameter
from pydantic.fields import FieldInfo

from storagebench.runs.setup.options import Flags
from storagebench.settings import (
    MayStartWithDash,
    Settings,
    SpaceSeparated,
    Unit,
    choices_of,
    flag_name,
    is_number,
    is_repeated,
    is_switch,
    marker_of,
)
from storagebench.units import format_exact_size
from storagebench_tui.cli.completers import value_completer
from storagebench_tui.cli.terminal import Injected, Terminal


def describe(field: FieldInfo) -> str:
    """A setting's help, with its default where that is a plain value."""
    default = field.default
    if isinstance(default, int) and marker_of(field, Unit) == Unit("SIZE"):
        default = format_exact_size(default)
    plain = not is_switch(field) and isinstance(default, int | float | str) and default != ""
    return (field.description or "") + (f" Default: {default}." if plain else "")


def value_name(field: FieldInfo) -> str:
    if choices := choices_of(field):
        return "|".join(choices)
    if unit := marker_of(field, Unit):
        return unit.name
    return "N" if is_number(field) else "TEXT"


def settings_command(
    action: Callable[[Flags, Terminal], int],
    settings_types: Sequence[type[Settings]],
    summary: str,
    *,
    positional: Sequence[str] = (),
    omit: Collection[str] = (),
) -> Callable[..., int]:
    """A function for `App.command`, with a flag for each setting of these classes."""
    parameters: dict[str, inspect.Parameter] = {}
    groups: dict[str, Group] = {}
    for settings_type in settings_types:
        for heading, fields in settings_type.sections().items():
            group = groups.setdefault(heading, Group(heading, sort_key=len(groups)))
            for flag, field in fields.items():
                if flag not in omit:
                    parameters.setdefault(flag, _parameter(flag, field, group, flag in positional))
    ordered = sorted(parameters.values(), key=lambda parameter: parameter.kind)
    injected = inspect.Parameter("terminal", inspect.Parameter.KEYWORD_ONLY, annotation=Injected)
    signature = inspect.Signature([*ordered, injected])

    def command(*args: Any, **kwargs: Any) -> int:
        given = dict(signature.bind(*args, **kwargs).arguments)
        terminal = given.pop("terminal")
        return action({flag_name(k): v for k, v in given.items() if v is not None}, terminal)

    command.__doc__ = summary
    command.__annotations__ = {name: p.annotation for name, p in signature.parameters.items()}
    command.__dict__["__signature__"] = signature
    return command


def _parameter(flag: str, field: FieldInfo, group: Group, positional: bool) -> inspect.Parameter:
    switch = is_switch(field)
    # Completion scripts would take `bool | None` for a flag with a value.
    value_type: Any = bool if switch else (list[str] if is_repeated(field) else str) | None
    options = Parameter(
        help=describe(field),
        group=group,
        metavar=None if switch else value_name(field),
        # A switch that a preset turns on is turned off with --flag=false.
        negative=(),
        show_default=False,
        json_list=False,
        completer=value_completer(flag, field),
        consume_multiple=marker_of(field, SpaceSeparated) is not None,
        allow_leading_hyphen=marker_of(field, MayStartWithDash) is not None,
    )
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD if positional else inspect.Parameter.KEYWORD_ONLY
    annotation = Annotated[value_type, options]
    default = False if switch else None
    return inspect.Parameter(flag.replace("-", "_"), kind, default=default, annotation=annotation)
