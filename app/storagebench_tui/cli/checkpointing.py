"""`checkpointing run` and `checkpointing datasize`."""

from cyclopts import App

from storagebench.errors import ExitCode
from storagebench.workloads.checkpoint.spec import CheckpointSpec
from storagebench_tui.cli.flags import Flags, settings_command
from storagebench_tui.cli.run_command import add_workload_command
from storagebench_tui.cli.run_options import RunOptions, resolve_runs
from storagebench_tui.cli.terminal import Terminal


def _datasize(flags: Flags, terminal: Terminal) -> int:
    from storagebench.runs.running.batch import plan_all
    from storagebench_tui.report.checkpoint import datasize_report

    # Sizes are asked for in order to find a target, so one that is too small refuses nothing.
    for planned in plan_all(resolve_runs(flags, "checkpointing")[1]):
        terminal.show(planned.document, datasize_report(planned.document))
    return ExitCode.DONE


app = App(name="checkpointing", help="Save and restore LLM checkpoints.")
add_workload_command(app, "checkpointing", "Write checkpoints and read them back.")
app.command(
    settings_command(
        _datasize,
        [CheckpointSpec, RunOptions],
        "Show the bytes, files, space and memory of a run.",
        omit=("repeat", "time-between-runs", "system-name", "dry-run"),
    ),
    name="datasize",
    sort_key=1,
)
