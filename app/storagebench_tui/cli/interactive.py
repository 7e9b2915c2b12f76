"""From the command line into the terminal app, and back out with results and an exit code."""

import shlex
from collections.abc import Sequence

from storagebench.errors import ExitCode
from storagebench.runs.record.folder import RunFolder
from storagebench.runs.running.batch import Batch, plan_all, refuse_if_blocked
from storagebench.runs.running.detached import DetachedBatch
from storagebench.runs.setup.request import RunRequest, batch_id, default_results_dir
from storagebench.version import APP_NAME
from storagebench_tui.app import StorageBenchApp
from storagebench_tui.cli.headless import show_finished
from storagebench_tui.cli.terminal import Terminal
from storagebench_tui.watch import Watch


def open_app(terminal: Terminal) -> int:
    return _show(StorageBenchApp(), terminal)


def watch_run(folder: RunFolder, terminal: Terminal) -> int:
    """Follows a live run, and replays a finished one."""
    is_over = not (folder.is_live() or folder.batch_is_running())
    return _show(StorageBenchApp(Watch([folder]), replay=is_over), terminal)


def run_with_dashboard(requests: Sequence[RunRequest], terminal: Terminal) -> int:
    refuse_if_blocked(plan_all(requests))
    launched = DetachedBatch(Batch.of(requests))
    try:
        app_code = _show(StorageBenchApp(Watch(launched.batch.folders, launched)), terminal)
    except KeyboardInterrupt:
        # Pressed before the app took over the keyboard.
        launched.stop()
        raise
    exit_code = launched.exit_code()
    if exit_code is None:
        return app_code
    show_finished([f for f in launched.batch.folders if f.events_path.exists()], terminal)
    if refusal := launched.refusal():
        terminal.tell(f"Error: {refusal}")
    return exit_code


def _show(app: StorageBenchApp, terminal: Terminal) -> int:
    app.run()
    if app.launched and app.is_running_batch:
        first = app.launched.batch.folders[0]
        words = [batch_id(first.id) or first.id]
        if first.path.parent != default_results_dir():
            words += ["--results-dir", str(first.path.parent)]
        terminal.err.print("The run goes on. To watch it again, or to stop it:")
        for verb in ("watch", "stop"):
            command = shlex.join([APP_NAME, "runs", verb, *words])
            terminal.tell(f"  {command}")
    return ExitCode.COULD_NOT_FINISH if app.return_code else ExitCode.DONE
