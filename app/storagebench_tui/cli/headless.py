"""Running without the app: progress on stderr, results on stdout."""

from collections.abc import Sequence

from storagebench.errors import ExitCode
from storagebench.runs.batch import Batch
from storagebench.runs.folder import RunFolder
from storagebench.runs.request import RunRequest
from storagebench.runs.stopping import stop_on_signals
from storagebench.workload.result import Result
from storagebench_tui.cli.progress import ProgressDisplay
from storagebench_tui.cli.terminal import Terminal
from storagebench_tui.report.result import result_report


def run_headless(requests: Sequence[RunRequest], terminal: Terminal) -> int:
    batch = Batch.of(requests)
    exit_code = ExitCode.DONE
    with stop_on_signals() as stop:
        results = batch.run(stop)
        for folder in batch.folders:
            with ProgressDisplay(folder, terminal.err):
                result = next(results)
            show_result(result, folder, terminal)
            exit_code = max(exit_code, result.exit_code)
            if result.partial:
                break
    return exit_code


def show_result(result: Result, folder: RunFolder, terminal: Terminal) -> None:
    terminal.show(result, result_report(result, folder.path))
    # Whoever reads only stderr must still learn why the run ended.
    if result.error and (terminal.json or not terminal.out.is_terminal):
        terminal.err.print(f"{result.error} Log: {folder.log_path}", soft_wrap=True)
