"""Findings as JUnit XML, which CI servers show as tests."""

import re
from collections.abc import Mapping, Sequence
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from storagebench.checks import Finding, Outcome, check_title
from storagebench.harness.result import Result
from storagebench.runs.record.figures import figures_of
from storagebench.runs.stored.listing import is_complete

_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_COUNTED = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


def runs_junit(results: Sequence[Result]) -> bytes:
    """A suite for each run: whether it completed, then each of its findings."""
    suites = []
    for result in results:
        properties = {"id": result.id, "version": result.version}
        properties |= {f"label.{key}": value for key, value in result.labels.items()}
        if is_complete(result):
            properties |= {metric.key: str(value) for metric, value in figures_of(result).items()}
        name = f"{result.workload}: {result.plan.title}"
        suite = _suite(name, f"storagebench.{result.workload}", result.findings, properties)
        suite.set("timestamp", result.started_at[:19])
        suite.set("time", f"{result.elapsed_seconds:.3f}")
        ending = Element(
            "testcase", name="Run completed", classname=f"storagebench.{result.workload}"
        )
        if not is_complete(result):
            message = result.error or f"The run is {result.status}."
            SubElement(ending, "error", type=result.status, message=message)
        suite.insert(1, ending)
        suites.append(suite)
    return _document(suites)


def gate_junit(findings: Sequence[Finding], runs: Mapping[str, str]) -> bytes:
    """One suite with the gate's findings. `runs` names the runs on each side."""
    return _document([_suite("Regression gate", "storagebench.gate", findings, runs)])


def _suite(
    name: str, class_name: str, findings: Sequence[Finding], properties: Mapping[str, str]
) -> Element:
    suite = Element("testsuite", name=name)
    listed = SubElement(suite, "properties")
    for key, value in properties.items():
        SubElement(listed, "property", name=key, value=value)
    names: list[str] = []
    for finding in findings:
        # CI servers follow a test by its name, so a name holds no figure and is used once.
        title = ": ".join(filter(None, (check_title(finding.rule), finding.path)))
        names.append(title)
        number = f" ({names.count(title)})" * (names.count(title) > 1)
        case = SubElement(suite, "testcase", name=title + number, classname=class_name)
        text = " ".join(filter(None, (finding.message, finding.remedy)))
        if finding.outcome is Outcome.FAIL:
            SubElement(case, "failure", type=finding.rule, message=finding.message).text = text
        elif finding.outcome is Outcome.UNCHECKED:
            SubElement(case, "skipped", message=finding.message)
        else:
            is_warning = finding.outcome is Outcome.WARNING
            SubElement(case, "system-out").text = "Warning: " * is_warning + text
    return suite


def _document(suites: Sequence[Element]) -> bytes:
    root = Element("testsuites", name="storagebench-tui")
    root.extend(suites)
    for element in (root, *suites):
        for attribute, tag in _COUNTED.items():
            element.set(attribute, str(len(element.findall(f".//{tag}"))))
    ElementTree.indent(root)
    text = _NOT_IN_XML.sub("\ufffd", ElementTree.tostring(root, encoding="unicode"))
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{text}\n'.encode()
