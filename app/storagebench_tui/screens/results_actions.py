"""What the Results screen asks before it acts: export, rerun, clean up, open another folder."""

import shlex
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from storagebench.errors import Refused
from storagebench.runs.setup.options import resolve_runs
from storagebench.runs.setup.request import default_results_dir
from storagebench.runs.stored.history import list_folders
from storagebench.runs.stored.leftovers import Cleaner, CleanupScan, Place, named_place, places_of
from storagebench.runs.stored.rerun import rerun_flags
from storagebench.storage.settings import StoreSettings
from storagebench.version import APP_NAME
from storagebench.view import Note, Section
from storagebench_tui.report.history import leftover_size, leftovers_blocks
from storagebench_tui.screens.dialogs import Ask, Choose
from storagebench_tui.screens.results_list import Entry
from storagebench_tui.screens.saving import ask_path_and_export
from storagebench_tui.widgets.paths import PathSuggester, typed_path

if TYPE_CHECKING:
    from storagebench_tui.screens.results import ResultsScreen

_FORMATS = {
    "html": "HTML    one page with charts, for a colleague",
    "xlsx": "XLSX    a workbook with every figure",
    "csv": "CSV     a row for each run",
    "json": "JSON    the results whole; a baseline for the gate",
    "openmetrics": "Metrics OpenMetrics text, for Prometheus",
    "junit": "JUnit   the checks as tests, for a CI server",
    "mlperf": "MLPerf  a checkpoint run in DLIO's shape, marked as ours",
}
_MAX_PATHS_SHOWN = 4


def export(screen: "ResultsScreen", entries: Sequence[Entry]) -> None:
    # Imported late, as the screen opens sooner without the writers of every format.
    from storagebench_tui.report import export as exporting

    def choose_path(kind: str) -> None:
        name = exporting.default_name([entry.id for entry in entries], kind)
        where = f"to write, in {Path.cwd()} unless you give a path:"
        if kind == "mlperf":
            question = Ask("Export", f"The folder {where}", name, PathSuggester())
            screen.shell.ask(question, lambda typed: write(kind, typed_path(typed)))
        else:
            write_file = partial(write, kind)
            ask_path_and_export(screen.shell, "Export", f"The file {where}", name, write_file)

    def write(kind: str, path: Path) -> None:
        exporting.choose_format(kind, path)
        names = map(screen.name_of, entries)
        twin = ["runs", "export", *names, "--format", kind, "--output", str(path)]

        def done(files: list[Path]) -> None:
            report = [Section([Note(f"Wrote {file}") for file in files])]
            screen.present("Export", lambda: report, twin)

        selections = (entry.select() for entry in entries)
        screen.background(str(path), lambda: exporting.export(list(selections), kind, path), done)

    about = "\n".join(entry.id for entry in entries[:_MAX_PATHS_SHOWN])
    screen.shell.ask(Choose("Export", about, _FORMATS), choose_path)


def rerun(screen: "ResultsScreen", entry: Entry) -> None:
    flags = rerun_flags(entry.select())
    words = [
        word
        for flag, given in flags.items()
        for value in ([given] if isinstance(given, str) else given)
        for word in (f"--{flag}", value)
    ]

    def answered(answer: str) -> None:
        if answer == "edit":
            screen.shell.edit_run(str(flags["preset"]))
        else:
            screen.shell.start(resolve_runs(dict(flags), None)[1])

    screen.show_twin(words)
    first = "its first run" if len(entry.listings) > 1 else "it"
    labels = {"edit": f"Open {first} in Run, to see the plan or change it", "start": "Start now"}
    screen.shell.ask(Choose("Run it again", shlex.join([APP_NAME, *words]), labels), answered)


def clean(screen: "ResultsScreen", entries: Sequence[Entry]) -> None:
    dirs = list(screen.shell.results_dirs)
    cleaner = Cleaner(dirs)

    def search(places: Callable[[], list[Place]], names: list[str]) -> None:
        twin = ["runs", "clean", *names]
        screen.present("Clean up", lambda: [Note("Looking for our data...", "dim")], twin)
        screen.background("clean", lambda: cleaner.scan(places()), lambda s: offer(s, twin))

    def offer(survey: CleanupScan, twin: list[str]) -> None:
        screen.present("Clean up", lambda: leftovers_blocks(survey), twin)
        if found := survey.removable:
            lines = [leftover.path for leftover in found[:_MAX_PATHS_SHOWN]]
            lines += [f"and {len(found) - len(lines):,} more"] * (len(found) > len(lines))
            labels = {"": "Keep it", "remove": f"Remove {leftover_size(found)}; results stay"}
            question = Choose("Remove this data?", "\n".join(lines), labels)
            screen.shell.ask(question, lambda _: remove(survey, [*twin, "--yes"]))

    def remove(survey: CleanupScan, twin: list[str]) -> None:
        def done(after: CleanupScan) -> None:
            screen.present("Clean up", lambda: leftovers_blocks(after), twin)

        screen.present("Clean up", lambda: [Note("Removing...", "dim")], twin)
        screen.background("remove", lambda: cleaner.remove(survey), done)

    def search_location(text: str) -> None:
        search(lambda: [named_place(text, StoreSettings())], [text])

    def answered(scope: str) -> None:
        if scope == "location":
            screen.shell.ask(Ask("Clean up", "A folder, or s3://bucket/prefix:"), search_location)
        elif scope == "chosen":
            folders = [folder for entry in entries for folder in entry.folders]
            search(lambda: places_of(folders), list(map(screen.name_of, entries)))
        else:
            home = Path(scope)
            flag = [] if home == default_results_dir() else ["--results-dir", scope]
            search(lambda: places_of(list_folders([home])), flag)

    labels = {"chosen": f"Of {', '.join(entry.id for entry in entries)}"} if entries else {}
    labels |= {str(home): f"Of every run in {home}" for home in dirs}
    labels |= {str(default_results_dir()): "Of every stored run", "location": "In a location..."}
    message = "Look for data that runs kept or left behind. You see it before anything is removed."
    screen.shell.ask(Choose("Clean up", message, labels), answered)


def add_folder(screen: "ResultsScreen") -> None:
    def answered(typed: str) -> None:
        path = typed_path(typed)
        if not (folders := list_folders([path])):
            raise Refused(f"{path} holds no runs.", "Name a folder that was a --results-dir.")
        screen.show_run(folders[-1])

    prompt = "A --results-dir to list as well:"
    screen.shell.ask(Ask("Open a results folder", prompt, suggester=PathSuggester()), answered)
