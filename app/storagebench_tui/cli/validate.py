"""`validate`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import App, Parameter

from storagebench.errors import Refused
from storagebench.mlperf.editions import parse_edition
from storagebench_tui.cli.terminal import Injected, Terminal

if TYPE_CHECKING:
    from storagebench.submission.check import Progress

Switch = Annotated[bool, Parameter(negative=(), show_default=False)]

app = App(name="validate", help="Check an MLPerf Storage submission.")


@contextmanager
def _progress(terminal: Terminal) -> Iterator["Progress | None"]:
    if not terminal.err.is_terminal:
        yield None
        return
    from rich.progress import Progress

    with Progress(console=terminal.err, transient=True, refresh_per_second=4) as bar:
        task = bar.add_task("Checking runs", total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


@app.default
def validate(
    path: Path | None = None,
    /,
    *,
    edition: str | None = None,
    output: Annotated[list[Path] | None, Parameter(negative=())] = None,
    example: Switch = False,
    terminal: Injected,
) -> int:
    """Check an MLPerf Storage submission, and recompute its results.

    --verbose lists every path of each cause, and explains each unchecked rule.

    Parameters
    ----------
    path
        A round, a submitter, a system, a workload or a run folder. It is only read.
    edition
        v2.0 or v3.0; detected unless given.
    output
        Also write the report as .json, .csv, .xlsx, .md, or .xml for JUnit. May be repeated.
    example
        Check a small generated submission with three planted faults.
    """
    from storagebench.submission.check import check_submission
    from storagebench.submission.exports import refuse_bad_outputs, write_report
    from storagebench_tui.report.validation import validation_blocks

    if (path is None) != example:
        raise Refused("validate takes either a folder or --example.", "Give one of the two.")
    chosen = parse_edition(edition)
    if path is None:
        from storagebench.submission.example.submission import PLANTED_FAULTS, write_example

        path = write_example(chosen)
        terminal.err.print(f"This example is invented, with three faults: {PLANTED_FAULTS}.")
    refuse_bad_outputs(output or (), path)
    with _progress(terminal) as progress:
        report = check_submission(path, chosen, progress=progress)
    for file in output or ():
        write_report(report, file)
    terminal.show(report, validation_blocks(report, verbose=terminal.verbose))
    return report.exit_code
