"""The entry point. Command groups are imported only when they are named."""

import io
import os
import sys
from contextlib import AbstractContextManager, nullcontext

from cyclopts import App

from storagebench.cluster import outer_launcher
from storagebench.errors import ExitCode, StorageBenchError, shortages_explained
from storagebench.mlperf.command_line import attach_launcher_flags, translate
from storagebench.version import APP_NAME, __version__
from storagebench.workloads import WORKLOADS, command_groups
from storagebench_tui.cli.dispatch import dispatch
from storagebench_tui.cli.terminal import Terminal, open_closed_streams

COMMANDS = {
    "validate": "Check an MLPerf Storage submission.",
    "rules": "List the submission rules, or explain one.",
    "hosts": "Describe hosts and flag their differences.",
    "presets": "List, show and save presets and hardware profiles.",
    "runs": "List, show, watch, stop, compare, export and clean up runs.",
    "completion": "Print the completion script for bash, zsh or fish.",
}
ABOUT = """How your storage behaves under LLM checkpointing, KV-cache tiering and data loading.

Without a command, the interactive app opens. To try it: storagebench-tui --preset quickstart"""
EPILOGUE = """Before or after any command:
  --no-ui    run headless: progress on stderr, the result on stdout
  --json     headless, with the result as JSON
  --verbose  print a report's details as well as its summary"""
# In the order of `Terminal`'s fields.
_OUTPUT_FLAGS = ("--json", "--no-ui", "--verbose")


def build_app() -> App:
    app = App(
        name=APP_NAME,
        help=ABOUT,
        usage=f"{APP_NAME} [COMMAND | --preset NAME|FILE] [FLAGS]",
        help_epilogue=EPILOGUE,
        help_format="plaintext",
        version=__version__,
    )
    groups = command_groups()
    for order, (name, summary) in enumerate((groups | COMMANDS).items()):
        place = f"workloads:{name}" if name in groups else f"{name}:app"
        app.command(f"storagebench_tui.cli.{place}", name=name, help=summary, sort_key=order)
    return app


def build_completing_app() -> App:
    """With the flags that need no command, which `run` parses apart."""
    from storagebench_tui.cli.run_command import preset_command

    app = build_app()
    app.default(preset_command([entry.spec_type for entry in WORKLOADS.values()]))
    return app


def run(arguments: list[str]) -> int:
    words = arguments if arguments[:1] == ["__complete"] else attach_launcher_flags(arguments)
    # What follows a bare -- is never a flag.
    end = words.index("--") if "--" in words else len(words)
    flags, operands = words[:end], words[end:]
    terminal = Terminal(*(flag in flags for flag in _OUTPUT_FLAGS))
    tokens = [word for word in flags if word not in _OUTPUT_FLAGS] + operands
    with _refusal_noted(tokens):
        tokens = translate(tokens)
    if not tokens and terminal.interactive:
        from storagebench_tui.cli.interactive import open_app

        return open_app(terminal)
    if "--version" in flags:
        # A command would answer with the version of cyclopts.
        tokens = ["--version"]
    app = build_completing_app() if tokens[:1] == ["__complete"] else build_app()
    with _refusal_noted(tokens):
        if tokens and tokens[0].startswith("-") and tokens[0] not in ("-h", "--help", "--version"):
            from storagebench_tui.cli.run_command import preset_command, preset_spec_types

            command = preset_command(preset_spec_types(tokens))
            app = App(name=APP_NAME, help_format="plaintext", default_command=command)
        return dispatch(app, tokens, terminal)


def _refusal_noted(tokens: list[str]) -> AbstractContextManager[None]:
    """Where the words ask for a run, the regression gate must learn if it is refused."""
    is_preset = bool(tokens) and tokens[0].startswith("-")
    run_words = {entry.command[1] for entry in WORKLOADS.values()}
    is_run = run_words & set(tokens) and tokens[0] not in ("presets", "runs", "__complete")
    if not (is_preset or is_run) or {"--dry-run", "-h", "--help", "--version"} & set(tokens):
        return nullcontext()
    from storagebench.runs.stored.refusals import refusal_noted
    from storagebench_tui.cli.run_command import value_in

    return refusal_noted(value_in(tokens, "--results-dir"), value_in(tokens, "--preset"))


def main() -> int:
    open_closed_streams()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        with shortages_explained("This process"), outer_launcher.joined():
            return run(sys.argv[1:])
    except StorageBenchError as error:
        from storagebench.formats.tables import printable

        lines = (f"Error: {error.message}", error.remedy)
        sys.stderr.writelines(f"{printable(line)}\n" for line in lines if line)
        return error.exit_code
    except KeyboardInterrupt:
        return ExitCode.STOPPED
    except BrokenPipeError:
        # The reader has left, as `head` does; Python must not fail again when it flushes.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return ExitCode.DONE
