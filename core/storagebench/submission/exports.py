"""A report as a file: JSON, CSV, XLSX, Markdown or JUnit."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from xml.etree import ElementTree

from storagebench.checks import Finding, Outcome
from storagebench.errors import Refused, RunFailed
from storagebench.formats.outputs import guard_outputs, write_atomically
from storagebench.formats.tables import Cell, Sheet, to_csv, to_markdown, to_xlsx
from storagebench.mlperf.rulebook import CHECKER_FAULT, format_value
from storagebench.submission.report import Report
from storagebench.submission.results import ResultRow


def _row_record(row: ResultRow) -> dict[str, Cell]:
    dropped = "; ".join(f"{name} ({reason})" for name, reason in row.runs_dropped.items())
    return {
        **row.model_dump(
            mode="json",
            include={"path", "workload", "model", "edition", "division", "submitter", "system"},
        ),
        **row.system_columns,
        "runs_used": " ".join(row.runs_used),
        "runs_dropped": dropped,
        "shortfall": row.shortfall,
        **row.metrics,
    }


def _finding_cells(finding: Finding) -> list[Cell]:
    values = [
        v if isinstance(v, int | float) else format_value(v)
        for v in (finding.expected, finding.found)
    ]
    return [
        str(finding.outcome),
        finding.rule,
        finding.path,
        finding.message,
        *values,
        finding.remedy,
    ]


def _tables(report: Report, *, with_passes: bool) -> list[Sheet]:
    summary: dict[str, Cell] = {
        "verdict": report.verdict,
        "edition": str(report.edition),
        "folder": str(report.location),
        "runs": report.runs,
        **{str(outcome): count for outcome, count in report.counts.items()},
    }
    findings = [f for f in report.findings if with_passes or f.outcome is not Outcome.PASS]
    columns = ("outcome", "rule", "path", "message", "expected", "found", "remedy")
    workloads = dict.fromkeys(row.workload for row in report.rows)
    return [
        Sheet.of_records("Summary", [summary]),
        Sheet("Findings", columns, [_finding_cells(finding) for finding in findings]),
        *(
            Sheet.of_records(
                name, (_row_record(row) for row in report.rows if row.workload == name)
            )
            for name in workloads
        ),
    ]


def _junit(report: Report) -> str:
    """A suite for each rule. A warning passes with its text; an unchecked rule is skipped."""
    top = ElementTree.Element("testsuites", name=f"MLPerf Storage {report.edition}")
    suites: dict[str, ElementTree.Element] = {}
    tags = {Outcome.FAIL: "failure", Outcome.UNCHECKED: "skipped", Outcome.WARNING: "system-out"}
    for finding in report.findings:
        if finding.rule not in suites:
            suites[finding.rule] = ElementTree.SubElement(top, "testsuite", name=finding.rule)
        name = f"{finding.path}: {finding.message}"
        case = ElementTree.SubElement(
            suites[finding.rule], "testcase", classname=finding.rule, name=name
        )
        if finding.outcome is not Outcome.PASS:
            tag = "error" if finding.message == CHECKER_FAULT else tags[finding.outcome]
            detail = ElementTree.SubElement(case, tag)
            if tag != "system-out":
                detail.set("message", finding.message)
            detail.text = (
                f"{finding.outcome}: {finding.message}\n"
                f"expected: {format_value(finding.expected)}\n"
                f"found: {format_value(finding.found)}\nremedy: {finding.remedy}"
            )
    counted = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
    for element in (top, *suites.values()):
        for attribute, tag in counted.items():
            element.set(attribute, str(sum(1 for _ in element.iter(tag))))
    ElementTree.indent(top)
    return ElementTree.tostring(top, encoding="unicode", xml_declaration=True) + "\n"


_FORMATS: dict[str, Callable[[Report], str | bytes]] = {
    ".json": lambda report: report.model_dump_json() + "\n",
    ".csv": lambda report: to_csv(Sheet.of_records("", map(_row_record, report.rows))),
    ".xlsx": lambda report: to_xlsx(_tables(report, with_passes=True)),
    ".md": lambda report: to_markdown(_tables(report, with_passes=False)),
    ".xml": _junit,
}


def refuse_bad_outputs(outputs: Sequence[Path], checked: Path) -> None:
    """Says before a long check what would stop its reports from being written."""
    for output in outputs:
        if output.suffix.lower() not in _FORMATS:
            raise Refused(
                f"Cannot tell a format from the name {output.name}.",
                "End it with .json, .csv, .xlsx, .md, or .xml for JUnit.",
            )
        places = map(os.path.realpath, (output, output.parent))
        if any(Path(place).is_relative_to(os.path.realpath(checked)) for place in places):
            raise Refused(
                f"{output} is inside the folder being checked, which is never written to.",
                "Name a file outside it.",
            )
    guard_outputs(("output", output) for output in outputs)


def write_report(report: Report, output: Path) -> None:
    refuse_bad_outputs([output], report.location)
    try:
        write_atomically(output, _FORMATS[output.suffix.lower()](report))
    except OSError as error:
        raise RunFailed(f"Cannot write {output}: {error.strerror}.", "Name another file.") from None
