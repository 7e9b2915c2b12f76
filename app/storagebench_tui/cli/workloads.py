"""Every workload's commands, built from the registry. Each group is an attribute of this module."""

import os
from functools import partial
from pathlib import Path
from typing import Annotated

from cyclopts import App
from pydantic import Field

from storagebench.errors import ExitCode
from storagebench.harness.command import Command
from storagebench.runs.setup.options import Flags, RunOptions
from storagebench.settings import Settings, Unit
from storagebench.version import APP_NAME
from storagebench.workloads import WORKLOADS, command_groups
from storagebench_tui.cli.flags import settings_command
from storagebench_tui.cli.run_command import launch
from storagebench_tui.cli.terminal import Terminal


class OutputOption(Settings):
    section = "Output"

    output: Annotated[str | None, Unit("PATH")] = Field(
        default=None, description="Also write the answer to a .html, .csv, .xlsx or .json file."
    )


def __getattr__(group: str) -> App:
    if group not in (groups := command_groups()):
        raise AttributeError(group)
    app = App(name=group, help=groups[group])
    added: set[str] = set()
    for entry in (entry for entry in WORKLOADS.values() if entry.command[0] == group):
        types: list[type[Settings]] = [entry.spec_type, RunOptions]
        run = settings_command(
            partial(launch, entry.name), types, entry.help, positional=entry.positional
        )
        usage = " ".join([APP_NAME, *entry.command, *map(str.upper, entry.positional), "[FLAGS]"])
        app.command(run, name=entry.command[1], usage=usage, sort_key=len(added))
        added.add(entry.command[1])
        for command in (command for command in entry.commands if command.words[1] not in added):
            _add_command(app, command, len(added))
            added.add(command.words[1])
    return app


def _add_command(app: App, command: Command, sort_key: int) -> None:
    generic = {*RunOptions.fields(), *OutputOption.fields()}
    function = settings_command(
        partial(_answer, command),
        [command.settings_type, RunOptions, OutputOption],
        command.help,
        positional=command.positional,
        omit=generic - {*command.options, *command.settings_type.fields()},
    )
    app.command(function, name=command.words[1], sort_key=sort_key)


def _answer(command: Command, flags: Flags, terminal: Terminal) -> int:
    from storagebench.runs.commands import answers

    output = None
    if "output" in command.options and "output" in flags:
        from storagebench_tui.report import export

        output = Path(os.path.expanduser(flags.pop("output")))
        export.answer_format(output)
    given = []
    for point, answer in answers(command, flags, output):
        if point:
            place = " ".join(f"{flag}={value}" for flag, value in point.items())
            terminal.tell(f"With {place}:")
        terminal.show(answer.document, answer.blocks)
        given.append((point, answer))
    if output:
        export.export_answers(command.title or " ".join(command.words), given, output)
        terminal.tell(f"Wrote {output}")
    return ExitCode.DONE
