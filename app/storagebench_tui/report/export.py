"""Stored runs as a file for someone else: JSON, CSV, XLSX, an HTML report, or DLIO's shape."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from storagebench.errors import Refused, suggest
from storagebench.formats.outputs import guard_outputs, write_atomically
from storagebench.formats.tables import Sheet, render
from storagebench.harness.command import Answer
from storagebench.runs.setup.request import default_results_dir
from storagebench.runs.stored.compare import compare
from storagebench.runs.stored.comparison import Comparison
from storagebench.runs.stored.history import Selection, wrap_report_fault
from storagebench.runs.stored.junit import runs_junit
from storagebench.runs.stored.mlperf_export import mlperf_files
from storagebench.runs.stored.result_tables import leaves, result_tables
from storagebench_tui.report.html import blocks_page, html_page
from storagebench_tui.report.stored_run import is_series

FILE_FORMATS = ("html", "xlsx", "csv", "json")
# Formats whose files have an ending other than their name.
_ENDINGS = {"openmetrics": "prom", "junit": "xml"}
FORMATS = (*FILE_FORMATS, *_ENDINGS, "mlperf")


def choose_format(asked: str | None, output: Path | None) -> str:
    """The format that was asked for, or else the one that the file's name ends in."""
    ending = output.suffix.lower().lstrip(".") if output else ""
    ending = {"htm": "html", "jsonl": "json", "prom": "openmetrics", "xml": "junit"}.get(
        ending, ending
    )
    kind = asked.strip().lower() if asked else ending if output else "json"
    if asked and kind not in FORMATS:
        raise Refused(f"There is no format {asked!r}.", suggest(kind, FORMATS))
    if not asked and kind not in (*FILE_FORMATS, *_ENDINGS):
        remedy = f"End it in .{', .'.join((*FILE_FORMATS, *_ENDINGS.values()))}, or add --format."
        raise Refused(f"The name {output} does not tell the format.", remedy)
    if ending in FILE_FORMATS and ending != kind:
        raise Refused(f"--format {kind} does not fit the name {output}.", "Change one of the two.")
    return kind


def default_name(names: Sequence[str], kind: str) -> str:
    stem = Path(names[0]).stem + "-compared" * (len(names) > 1)
    return f"{stem}-mlperf" if kind == "mlperf" else f"{stem}.{_ENDINGS.get(kind, kind)}"


def export_content(selections: Sequence[Selection], kind: str) -> bytes:
    results = [result for selection in selections for result in selection.results]
    if kind == "json":
        return "".join(f"{result.model_dump_json()}\n" for result in results).encode()
    with wrap_report_fault(", ".join(selection.name for selection in selections)):
        if kind == "junit":
            return runs_junit(results)
        if kind == "openmetrics":
            from storagebench.runs.record.metrics import openmetrics_text

            return openmetrics_text(results)
        comparison = _comparison(selections)
        if kind == "html":
            return html_page(selections, comparison).encode()
        return render(result_tables(results, comparison), f".{kind}")


def _comparison(selections: Sequence[Selection]) -> Comparison | None:
    # Runs of different workloads can be exported together, though not compared.
    with suppress(Refused):
        if len(selections) > 1 or is_series(selections[0]):
            return compare(selections)
    return None


def export(selections: Sequence[Selection], kind: str, output: Path) -> list[Path]:
    """Returns the files written. For mlperf, `output` is a folder."""
    try:
        if kind == "mlperf":
            return _export_mlperf(selections, output)
        if os.path.isdir(output):
            output /= default_name([selection.name for selection in selections], kind)
        _guard(output, selections)
        write_atomically(output, export_content(selections, kind))
    except OSError as error:
        raise Refused(f"Cannot write {output}: {error.strerror}.", "Choose another path.") from None
    return [output]


def _guard(output: Path, selections: Sequence[Selection]) -> None:
    folders = {run.folder for selection in selections for run in selection.runs if run.folder}
    files = {one.file: "one of the results to export" for one in selections if one.file}
    results_dirs = {default_results_dir(), *(folder.path.parent for folder in folders)}
    guard_outputs([("output", output)], files, results_dirs)


def _export_mlperf(selections: Sequence[Selection], output: Path) -> list[Path]:
    runs = [run for selection in selections for run in selection.runs]
    if len(runs) > 1 or runs[0].folder is None:
        ids = ", ".join(run.result.id for run in runs[:3])
        raise Refused("The mlperf format holds one run, read from its folder.", f"Name one: {ids}")
    if not runs[0].folder.events_path.is_file():
        raise Refused(f"{runs[0].folder.events_path} is missing.", "Export it in another format.")
    with wrap_report_fault(runs[0].folder.path):
        files = {output / name: text for name, text in mlperf_files(runs[0].folder).items()}
    if taken := [path for path in files if os.path.lexists(path)]:
        raise Refused(f"{taken[0]} exists.", "Choose a new or empty folder.")
    output.mkdir(parents=True, exist_ok=True)
    for path, text in files.items():
        write_atomically(path, text)
    return list(files)


def answer_format(output: Path) -> str:
    """The format of a command's --output."""
    if (kind := output.suffix.lower().lstrip(".")) not in FILE_FORMATS:
        remedy = f"End it in .{', .'.join(FILE_FORMATS)}."
        raise Refused(f"The name {output} does not tell the format.", remedy)
    return kind


def export_answers(
    title: str, answers: Sequence[tuple[Mapping[str, str], Answer]], output: Path
) -> None:
    """Write a command's answers, each given with its point of the sweep."""
    content: str | bytes
    if (kind := answer_format(output)) == "json":
        content = "".join(f"{answer.document.model_dump_json()}\n" for _, answer in answers)
    elif kind == "html":
        places = (", ".join(f"{flag}={value}" for flag, value in p.items()) for p, _ in answers)
        reports = [(place, one.blocks) for place, (_, one) in zip(places, answers, strict=True)]
        content = blocks_page(title, reports)
    else:
        records = (
            {**{f"sweep.{flag}": value for flag, value in point.items()}, **record}
            for point, one in answers
            for record in one.records or [dict(leaves(one.document.model_dump(mode="json")))]
        )
        content = render([Sheet.of_records(title, records)], f".{kind}")
    try:
        write_atomically(output, content)
    except OSError as error:
        raise Refused(f"Cannot write {output}: {error.strerror}.", "Choose another path.") from None
