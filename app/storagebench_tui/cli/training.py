"""`training datasize`."""

from cyclopts import App

from storagebench.errors import ExitCode
from storagebench.mlperf.datasize import DatasizeSettings, size_dataset
from storagebench.runs.setup.options import Flags
from storagebench_tui.cli.flags import settings_command
from storagebench_tui.cli.terminal import Terminal


def _datasize(flags: Flags, terminal: Terminal) -> int:
    from storagebench_tui.report.training import datasize_report

    size = size_dataset(DatasizeSettings.parse(flags))
    terminal.show(size, datasize_report(size))
    return ExitCode.DONE


app = App(name="training", help="The smallest dataset for an MLPerf training run.")
app.command(
    settings_command(
        _datasize, [DatasizeSettings], "Show the smallest dataset that the rules allow."
    ),
    name="datasize",
)
