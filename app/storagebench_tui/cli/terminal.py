"""Where a command's output goes: results on stdout, everything else on stderr."""

import json
import os
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, TextIO

from cyclopts import Parameter

from storagebench.errors import StorageBenchError

if TYPE_CHECKING:
    from pydantic import BaseModel
    from rich.console import Console, RenderableType

    from storagebench.view import Block

# Output that goes to a file or a pipe is laid out for this many columns.
PIPED_WIDTH = 100
_VERBOSE_HINT = "Add --verbose for the details."


@dataclass
class Terminal:
    json: bool = False
    no_ui: bool = False
    verbose: bool = False

    @property
    def interactive(self) -> bool:
        """Whether to open the app rather than run headless. Textual draws on stderr."""
        streams = (sys.stdin, sys.stdout, sys.stderr)
        return not (self.json or self.no_ui) and all(stream.isatty() for stream in streams)

    @cached_property
    def out(self) -> "Console":
        return _console(stderr=False)

    @cached_property
    def err(self) -> "Console":
        return _console(stderr=True)

    def show(
        self, document: "BaseModel | dict[str, Any] | list[Any]", blocks: "Iterable[Block]" = ()
    ) -> None:
        """One line of JSON under `--json`, else the report."""
        if not self.json:
            self.report(blocks)
        elif isinstance(document, dict | list):
            self.write(json.dumps(document) + "\n")
        else:
            self.write(document.model_dump_json() + "\n")

    def report(self, blocks: "Iterable[Block]", hint: str = _VERBOSE_HINT) -> None:
        """Print a report's summary, or with `--verbose` all of it.

        Under `--json` it goes to stderr, so that stdout holds results and nothing else.
        """
        print_report(self.err if self.json else self.out, self.draw(blocks, hint))

    def draw(self, blocks: "Iterable[Block]", hint: str = _VERBOSE_HINT) -> "RenderableType":
        from storagebench_tui.report.blocks import draw_all

        return draw_all(blocks, with_details=self.verbose, hint=hint, whole_paths=True)

    def tell(self, *lines: str) -> None:
        """Print lines on stderr, unwrapped and with control characters escaped."""
        from storagebench.formats.tables import printable

        for line in lines:
            self.err.print(printable(line), soft_wrap=True)

    def write(self, text: str) -> None:
        """To stdout as it is, without wrapping."""
        _emit(sys.stdout, text)


def open_closed_streams() -> None:
    """Else the first file opened, such as a run's log, would take a closed stream's place."""
    for descriptor, (name, mode) in enumerate((("stdin", "r"), ("stdout", "w"), ("stderr", "w"))):
        if getattr(sys, name) is None:
            os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
            setattr(sys, name, os.fdopen(descriptor, mode))


def _emit(stream: TextIO, text: str) -> None:
    """A reader that has left, as `head` does, changes neither the runs nor the exit code."""
    try:
        stream.write(text)
        stream.flush()
    except OSError as error:
        _silence(stream)
        if not isinstance(error, BrokenPipeError):
            message = f"Cannot write the output: {error.strerror}."
            raise StorageBenchError(message, "A run's result is still in its folder.") from None


def _silence(stream: TextIO) -> None:
    """Or Python would fail again when it flushes the stream at exit."""
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


def print_report(console: "Console", report: "RenderableType") -> None:
    if console.is_terminal:
        console.print(report, crop=False)
        return
    # Tables pad their lines, which a file or a pipe has no use for.
    lines = "".join(segment.text for segment in console.render(report)).splitlines()
    text = "".join(f"{line.rstrip()}\n" for line in lines)
    _emit(sys.stderr if console.stderr else sys.stdout, text)


def _console(*, stderr: bool) -> "Console":
    from rich.console import Console

    class OwnStreamConsole(Console):
        def on_broken_pipe(self) -> None:
            # Rich's own exits, and silences stdout even if it was stderr that broke.
            self.quiet = True
            _silence(sys.stderr if stderr else sys.stdout)

    on_terminal = (sys.stderr if stderr else sys.stdout).isatty()
    # No markup, emoji codes or highlighting: paths and names that users typed stay as they are.
    return OwnStreamConsole(
        stderr=stderr,
        markup=False,
        emoji=False,
        highlight=False,
        width=None if on_terminal else PIPED_WIDTH,
    )


# A command that has a keyword parameter `terminal` of this type is handed the terminal.
Injected = Annotated[Terminal, Parameter(parse=False)]
