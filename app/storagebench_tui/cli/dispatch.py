"""Parsing a command line and calling its command."""

import shlex

from cyclopts import App, CycloptsError, UnknownOptionError, UnusedCliTokensError

from storagebench.errors import ExitCode, Refused
from storagebench.mlperf.command_line import refusal_of
from storagebench_tui.cli.terminal import Terminal


def dispatch(app: App, tokens: list[str], terminal: Terminal) -> int:
    if tokens[-1:] in (["--help"], ["-h"]) and "--" not in tokens:
        # Parsing first would build each of a workload's hundred flags once more.
        app.help_print(tokens[:-1])
        return ExitCode.DONE
    try:
        command, bound, injected = app.parse_args(tokens, print_error=False, exit_on_error=False)
    except UnusedCliTokensError as error:
        message = f"Nothing here takes {shlex.join(error.unused_tokens or ())}."
        remedy = "Put the command before its flags, and turn a switch off as --keep-data=false."
        raise Refused(message, remedy) from None
    except CycloptsError as error:
        refusal = None
        if isinstance(error, UnknownOptionError):
            flag = (error.token.keyword or error.token.value).partition("=")[0]
            refusal = refusal_of(flag, tokens)
        raise refusal or Refused(str(error), "--help lists the commands and flags.") from None
    extras = {"terminal": terminal} if "terminal" in injected else {}
    exit_code = command(*bound.args, **bound.kwargs, **extras)
    return exit_code if isinstance(exit_code, int) else ExitCode.DONE
