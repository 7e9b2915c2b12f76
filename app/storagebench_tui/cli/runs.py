"""`runs list|show|watch|stop|compare|trend|export|clean`. Each imports the engine when called."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import App, Parameter

from storagebench.errors import ExitCode, Refused, RunFailed
from storagebench.runs.setup.request import existing_results_dir
from storagebench.view import Note
from storagebench_tui.cli.clean import clean_command
from storagebench_tui.cli.completers import paths, run_names
from storagebench_tui.cli.terminal import Injected, print_report

if TYPE_CHECKING:
    from storagebench.runs.record.folder import RunFolder
    from storagebench.runs.stored.history import Selection

EPILOGUE = """Name a run by its id, the end of its id, its folder, latest or previous.
KEY=VALUE names the newest run with that label.
An id without its last number names all the runs that one command started.
Add --verbose for the details, --json for JSON, or --no-ui to stay out of the app."""
STOP_WAIT_SECONDS = 120
EXPORT_FORMATS = ("html", "xlsx", "csv", "json", "openmetrics", "junit", "mlperf")

app = App(name="runs", help_epilogue=EPILOGUE)


Name = Annotated[str, Parameter(completer=run_names, metavar="RUN")]
RunningName = Annotated[
    str | None,
    Parameter(help="The one that is running, unless given.", completer=run_names, metavar="RUN"),
]
Word = Annotated[
    str,
    Parameter(
        help="Only runs with each of these in their id, status, workload, title, labels or target. "
        "KEY=VALUE asks for a label."
    ),
]
ResultsDir = Annotated[
    str | None,
    Parameter(
        help="The folder of runs; your data folder unless given.", metavar="PATH", completer=paths
    ),
]


def _select(
    names: Sequence[str], results_dir: str | None, *, compared: bool = False
) -> "list[Selection]":
    from storagebench.runs.stored.history import select
    from storagebench.runs.stored.like_runs import select_compared

    if not names:
        raise Refused("Name a run.", "Try latest, or an id from: storagebench-tui runs list")
    dirs = [existing_results_dir(results_dir)]
    return select_compared(names, dirs) if compared else [select(name, dirs) for name in names]


@app.command(name="list", sort_key=0)
def list_runs(
    *words: Word,
    limit: Annotated[int | None, Parameter(metavar="N")] = None,
    results_dir: ResultsDir = None,
    terminal: Injected,
) -> int:
    """List stored runs, the newest last.

    Parameters
    ----------
    limit
        Only the newest so many.
    """
    from storagebench.runs.stored.history import list_folders
    from storagebench.runs.stored.listing import Listing

    if limit is not None and limit < 1:
        raise Refused(f"--limit cannot be {limit}.", "Give 1 or more.")
    dirs, listings = [existing_results_dir(results_dir)], list[Listing]()
    for folder in reversed(list_folders(dirs)):
        if (listing := Listing.of(folder)).matches(words):
            listings.insert(0, listing)
        if len(listings) == limit:
            break
    if terminal.json:
        terminal.show([listing.document() for listing in listings])
    elif listings:
        from storagebench_tui.report.history import history_lines

        print_report(terminal.out, history_lines(listings, terminal.out.width))
    else:
        hint = "Try fewer words." if words else "Try: storagebench-tui --preset quickstart"
        fitting = " that fit" if words else ""
        terminal.tell(f"There are no runs{fitting} in {dirs[0]}. {hint}")
    return ExitCode.DONE


@app.command(sort_key=1)
def show(run: Name = "latest", /, *, results_dir: ResultsDir = None, terminal: Injected) -> int:
    """Show what a run, a repeat or a sweep found.

    Parameters
    ----------
    run
        A run, a series, or a JSON file of results.
    """
    from storagebench.runs.stored.history import wrap_report_fault
    from storagebench_tui.report.stored_run import selection_blocks

    (selection,) = _select([run], results_dir)
    if terminal.json:
        for result in selection.results:
            terminal.show(result)
        terminal.tell(*selection.faults)
        return ExitCode.DONE
    with wrap_report_fault(selection.name):
        terminal.report(selection_blocks(selection, fold_charts=True))
    return ExitCode.DONE


def _only_going(name: str | None, results_dir: str | None) -> "RunFolder":
    from storagebench.runs.stored.history import find_folders, list_folders, running_folders

    dirs = [existing_results_dir(results_dir)]
    going = running_folders(list_folders(dirs) if name is None else find_folders(name, dirs))
    if not going:
        message = f"Run {name} is not running." if name else f"No run is running in {dirs[0]}."
        raise Refused(message, "storagebench-tui runs list shows what there is.")
    if len(going) > 1:
        ids = ", ".join(folder.id for folder in going)
        raise Refused(f"{len(going)} runs are running.", f"Name one: {ids}")
    return going[0]


@app.command(sort_key=2)
def watch(run: RunningName = None, /, *, results_dir: ResultsDir = None, terminal: Injected) -> int:
    """Attach to a running run, or replay one that has ended. Leaving does not stop it."""
    from storagebench.runs.stored.history import find_folders, read_result, running_folders
    from storagebench_tui.cli.headless import follow

    if run is None:
        folders = [_only_going(None, results_dir)]
    else:
        folders = find_folders(run, [existing_results_dir(results_dir)])
    if not terminal.interactive:
        return follow(folders, terminal)
    from storagebench_tui.cli.interactive import watch_run

    folder = (running_folders(folders) or folders)[0]
    read_result(folder)
    return watch_run(folder, terminal)


@app.command(sort_key=3)
def stop(run: RunningName = None, /, *, results_dir: ResultsDir = None, terminal: Injected) -> int:
    """Stop a run, and the rest of its series, as Ctrl-C would; wait until it has cleaned up."""
    from storagebench.runs.stored.history import read_result, wait_for_batch

    folder = _only_going(run, results_dir)
    folder.request_stop()
    if (last := wait_for_batch(folder, STOP_WAIT_SECONDS)) is None:
        message = f"Run {folder.id} was asked to stop, but is still cleaning up."
        raise RunFailed(message, "Stop it once more to end it at once.")
    result = read_result(last)
    outcome = "its figures are partial" if result.partial else "no further run starts"
    terminal.show(result, [Note(f"Run {last.id}: {result.status}; {outcome}.")])
    return ExitCode.DONE


@app.command(sort_key=4)
def compare(
    *runs: Name,
    fail_below: Annotated[float | None, Parameter(metavar="RATIO")] = None,
    figure: Annotated[list[str] | None, Parameter(metavar="KEY", negative=())] = None,
    allow_changes: Annotated[bool, Parameter(negative=(), show_default=False)] = False,
    max_age: Annotated[str | None, Parameter(metavar="DURATION")] = None,
    junit: Annotated[str | None, Parameter(metavar="PATH", completer=paths)] = None,
    results_dir: ResultsDir = None,
    terminal: Injected,
) -> int:
    """Compare runs or series with the first: changed settings, then figures with their spread.

    Parameters
    ----------
    runs
        The baseline, then the others. A JSON export serves too. One series compares with itself.
        The baseline last:7 is the seven like runs before the one that is judged.
    fail_below
        Exit with 1 if a headline figure is below this share of the baseline's, or the run is not
        a new, completed run of the same work on real storage.
    figure
        Judge this figure, such as read_p99_seconds, in place of the headline ones. May be repeated.
    allow_changes
        Let settings that define the work differ from the baseline's.
    max_age
        Fail a run that ended longer ago than this, such as 12h.
    junit
        Also write the gate's findings to this file, as JUnit XML.
    """
    from storagebench.runs.stored.gate import Gate
    from storagebench.runs.stored.history import wrap_report_fault
    from storagebench_tui.report.comparison import comparison_blocks

    selections = _select(runs, results_dir, compared=True)
    with wrap_report_fault(" or ".join(runs)):
        judged = Gate(fail_below, figure or (), allow_changes, max_age, junit).check(selections)
        terminal.show(judged, comparison_blocks(judged, judged.findings))
    return ExitCode.FINDING_FAILED if judged.passed is False else ExitCode.DONE


@app.command(sort_key=5)
def trend(
    *words: Word,
    figure: Annotated[str | None, Parameter(metavar="KEY")] = None,
    like: Name | None = None,
    results_dir: ResultsDir = None,
    terminal: Injected,
) -> int:
    """Chart a figure over time for like runs, and say where it shifted and what changed then.

    Parameters
    ----------
    figure
        The figure, such as read_p99_seconds; the first headline figure unless given.
    like
        Chart the runs that are like this one; the newest that fits unless given.
    """
    from storagebench.runs.stored.history import wrap_report_fault
    from storagebench.runs.stored.trend import find_trend, trend_blocks

    folder = existing_results_dir(results_dir)
    with wrap_report_fault(folder):
        found = find_trend(words, figure, like, [folder])
        terminal.show(found, trend_blocks(found))
    return ExitCode.DONE


@app.command(sort_key=6)
def export(
    *runs: Name,
    format: Annotated[
        str | None,
        Parameter(
            metavar="|".join(EXPORT_FORMATS),
            completer=lambda context: list(EXPORT_FORMATS),
        ),
    ] = None,
    output: Annotated[
        str | None,
        Parameter(alias="-o", metavar="PATH", completer=paths, allow_leading_hyphen=True),
    ] = None,
    results_dir: ResultsDir = None,
    terminal: Injected,
) -> int:
    """Export runs as JSON, CSV, XLSX, an HTML report, OpenMetrics, JUnit, or in DLIO's shape.

    Parameters
    ----------
    runs
        Runs or series. XLSX and HTML also compare them.
    format
        What --output ends in unless given, or else json.
    output
        The file, or for mlperf the folder. Without it, only html, xlsx and mlperf make a file.
    """
    from storagebench_tui.report import export as exporting

    path = Path(os.path.expanduser(output)) if output not in (None, "-") else None
    kind = exporting.choose_format(format, path)
    selections = _select(runs, results_dir)
    terminal.tell(*(f"Left out: {fault}" for one in selections for fault in one.faults))
    if output == "-" or (output is None and kind in ("json", "csv", "openmetrics", "junit")):
        if kind in ("xlsx", "mlperf") or (terminal.json and kind != "json"):
            raise Refused(f"{kind} cannot go to stdout here.", "Give --output a path.")
        terminal.write(exporting.export_content(selections, kind).decode())
        return ExitCode.DONE
    path = path or Path(exporting.default_name([one.name for one in selections], kind))
    files = [str(file) for file in exporting.export(selections, kind, path)]
    if terminal.json:
        terminal.show({"format": kind, "files": files})
    else:
        terminal.tell(f"Wrote {files[0] if kind != 'mlperf' else path}")
    return ExitCode.DONE


app.command(clean_command(), name="clean", sort_key=7)
