"""A command that starts no run: settings in, a document and its report out."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from pydantic import BaseModel

from storagebench.formats.tables import Cell
from storagebench.harness.plan import PlanDocument
from storagebench.harness.result import Result
from storagebench.harness.spec import RunSpec
from storagebench.settings import Settings
from storagebench.view import Block

PRESET_OPTIONS = ("preset", "hardware", "unset")


@dataclass(frozen=True)
class Question:
    """What a command is asked: once for each run of a preset, and each point of a sweep."""

    # The command's settings by flag name: hardware profile < preset < flags.
    values: Mapping[str, Any]
    # Only those that were typed or swept.
    flags: Mapping[str, Any]
    # The results that a name stands for, as in `runs show`; the second argument is --results-dir.
    stored_results: Callable[[str, str | None], list[Result]]
    profile: Mapping[str, Any]
    preset: str | None = None
    # The run that the preset, the profile and `Command.run_flags` describe, and its plan.
    run: RunSpec | None = None
    plan: PlanDocument | None = None


class Answer(NamedTuple):
    # What --json prints and the Python API returns.
    document: BaseModel
    blocks: Sequence[Block]
    # The rows of a CSV or XLSX file; unless given, the document's values make one row.
    records: Sequence[Mapping[str, Cell]] = ()


@dataclass(frozen=True)
class Command:
    """Listed as `COMMANDS` in a workload's `commands.py`, which `--help` imports: keep it light."""

    words: tuple[str, str]
    help: str
    settings_type: type[Settings]
    answer: Callable[[Question], Answer]
    positional: tuple[str, ...] = ()
    # The generic flags that it takes: PRESET_OPTIONS, target, target-kind, sweep and output.
    options: tuple[str, ...] = ()
    # The workload whose presets it reads, and those of its flags that are settings of such a run.
    workload: str | None = None
    run_flags: Collection[str] = ()
    needs_plan: bool = False
    # The heading of its HTML page; its words unless given.
    title: str = ""
