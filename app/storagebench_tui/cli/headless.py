"""Running or following without the app: progress on stderr, results on stdout."""

import time
from collections.abc import Sequence
from contextlib import suppress

from storagebench.errors import ExitCode
from storagebench.harness.result import Result
from storagebench.runs.record.folder import RunFolder
from storagebench.runs.running.batch import Batch
from storagebench.runs.running.stopping import stop_on_signals
from storagebench.runs.setup.request import RunRequest
from storagebench.runs.setup.series import describe_place, in_series
from storagebench.runs.stored.history import (
    POLL_SECONDS,
    StoredRun,
    following_folder,
    read_result,
    wrap_report_fault,
)
from storagebench.units import format_seconds
from storagebench.view import Headline, Note, Section
from storagebench_tui.cli.progress import ProgressDisplay
from storagebench_tui.cli.terminal import Terminal
from storagebench_tui.report.result import result_blocks, status
from storagebench_tui.report.stored_run import batch_of, is_series, selection_blocks
from storagebench_tui.report.text import plain

_HINT = "For the details, use runs show with --verbose."
# It prints nothing, so the report after it begins with a blank line.
_GAP = Section([])


def run_headless(requests: Sequence[RunRequest], terminal: Terminal) -> int:
    batch = Batch.of(requests)
    runs: list[StoredRun] = []
    with stop_on_signals() as stop:
        results = batch.run(stop)
        try:
            for number, (request, folder) in enumerate(zip(requests, batch.folders, strict=True)):
                if len(requests) > 1:
                    _announce(request, number + 1, len(requests), terminal)
                with ProgressDisplay(folder, terminal.err):
                    runs.append(StoredRun(next(results), folder))
                show_result(runs[-1].result, folder, terminal)
                if runs[-1].result.partial:
                    break
        finally:
            results.close()
            # Also when a later run is refused, or the series is stopped between two.
            _show_series(runs, terminal)
    return _exit_code(runs)


def follow(folders: Sequence[RunFolder], terminal: Terminal) -> int:
    """Runs that another process makes, until the last of their batch has ended."""
    runs: list[StoredRun] = []
    waiting = list(folders)
    while waiting:
        folder = waiting.pop(0)
        was_going = folder.is_live() or folder.batch_is_running()
        if folder.is_live():
            with ProgressDisplay(folder, terminal.err):
                while folder.is_live():
                    time.sleep(POLL_SECONDS)
        runs.append(StoredRun(read_result(folder), folder))
        show_result(runs[-1].result, folder, terminal)
        if was_going and not waiting and (following := following_folder(folder)):
            waiting.append(following)
    _show_series(runs, terminal)
    return _exit_code(runs)


def show_finished(folders: Sequence[RunFolder], terminal: Terminal) -> int:
    """What a headless run would have printed for these; returns its exit code."""
    runs = [StoredRun(read_result(folder), folder) for folder in folders]
    for run, folder in zip(runs, folders, strict=True):
        show_result(run.result, folder, terminal)
    _show_series(runs, terminal)
    return _exit_code(runs)


def show_result(result: Result, folder: RunFolder, terminal: Terminal) -> None:
    with wrap_report_fault(folder.path):
        if terminal.json:
            terminal.show(result)
        else:
            _report(result, folder, terminal)
    # Whoever reads only stderr must still learn why the run ended.
    if result.error and (terminal.json or not terminal.out.is_terminal):
        terminal.tell(f"{result.error} Log: {folder.log_path}")


def _report(result: Result, folder: RunFolder, terminal: Terminal) -> None:
    """In a series, a run that went well gets a few lines: the summary follows."""
    if result.exit_code or terminal.verbose or not in_series(result.labels):
        terminal.report([_GAP, *result_blocks(result, folder.path)], _HINT)
    else:
        name = Note(f"{result.id}: {describe_place(result.labels)}", "dim")
        terminal.report([Section([name, Headline(result.answer), status(result)])])


def _announce(request: RunRequest, number: int, count: int, terminal: Terminal) -> None:
    place = describe_place(request.labels)
    pause = f", in {format_seconds(request.pause_seconds)}" if request.pause_seconds else ""
    words = f"Run {number} of {count}{pause}" + (f": {place}" if place else "")
    with suppress(OSError):
        terminal.err.print(plain("\n" * (number > 1) + words, "dim"))


def _show_series(runs: list[StoredRun], terminal: Terminal) -> None:
    if runs and is_series(selection := batch_of(runs)):
        terminal.report([_GAP, *selection_blocks(selection)], _HINT)


def _exit_code(runs: list[StoredRun]) -> int:
    return max((run.result.exit_code for run in runs), default=ExitCode.DONE)
