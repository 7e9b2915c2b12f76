"""Parsing a command line and calling its command."""

from cyclopts import App, CycloptsError

from storagebench.errors import ExitCode, Refused
from storagebench_tui.cli.terminal import Terminal


def dispatch(app: App, tokens: list[str], terminal: Terminal) -> int:
    try:
        command, bound, injected = app.parse_args(tokens, print_error=False, exit_on_error=False)
    except CycloptsError as error:
        raise Refused(str(error), "--help lists the commands and flags.") from None
    extras = {"terminal": terminal} if "terminal" in injected else {}
    exit_code = command(*bound.args, **bound.kwargs, **extras)
    return exit_code if isinstance(exit_code, int) else ExitCode.DONE
