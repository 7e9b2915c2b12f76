"""Where a command's output goes: results on stdout, everything else on stderr."""

import json
import sys
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

if TYPE_CHECKING:
    from pydantic import BaseModel
    from rich.console import Console, RenderableType

# Output that goes to a file or a pipe is laid out for this many columns.
PIPED_WIDTH = 100


@dataclass
class Terminal:
    json: bool = False
    no_ui: bool = False

    @property
    def interactive(self) -> bool:
        """Whether to open the app rather than run headless."""
        return not (self.json or self.no_ui) and sys.stdin.isatty() and sys.stdout.isatty()

    @cached_property
    def out(self) -> "Console":
        return _console(stderr=False)

    @cached_property
    def err(self) -> "Console":
        return _console(stderr=True)

    def show(
        self, document: "BaseModel | dict[str, Any] | list[Any]", report: "RenderableType"
    ) -> None:
        """One line of JSON under `--json`, else the report."""
        if not self.json:
            print_report(self.out, report)
        elif isinstance(document, dict | list):
            self.write(json.dumps(document) + "\n")
        else:
            self.write(document.model_dump_json() + "\n")

    def write(self, text: str) -> None:
        """To stdout as it is, without wrapping."""
        sys.stdout.write(text)
        sys.stdout.flush()


def print_report(console: "Console", report: "RenderableType") -> None:
    if console.is_terminal:
        console.print(report, crop=False)
        return
    # Tables pad their lines, which a file or a pipe has no use for.
    with console.capture() as capture:
        console.print(report, crop=False)
    console.file.writelines(f"{line.rstrip()}\n" for line in capture.get().splitlines())
    console.file.flush()


def _console(*, stderr: bool) -> "Console":
    from rich.console import Console

    on_terminal = (sys.stderr if stderr else sys.stdout).isatty()
    # No markup, emoji codes or highlighting: paths and names that users typed stay as they are.
    return Console(
        stderr=stderr,
        markup=False,
        emoji=False,
        highlight=False,
        width=None if on_terminal else PIPED_WIDTH,
    )


# A command that has a keyword parameter `terminal` of this type is handed the terminal.
Injected = Annotated[Terminal, Parameter(parse=False)]
