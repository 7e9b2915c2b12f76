"""From the command line into the terminal app."""

from collections.abc import Sequence

from storagebench.errors import Refused
from storagebench.runs.request import RunRequest
from storagebench_tui.cli.headless import run_headless
from storagebench_tui.cli.terminal import Terminal


def open_app(terminal: Terminal) -> int:
    raise Refused("Name a command or a --preset.", "--help lists them.")


def run_with_dashboard(requests: Sequence[RunRequest], terminal: Terminal) -> int:
    return run_headless(requests, terminal)
