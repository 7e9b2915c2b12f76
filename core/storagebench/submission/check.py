"""Checks a submission, or any part of one. It only ever reads."""

from collections.abc import Callable, Sequence
from pathlib import Path

from storagebench.checks import Finding, Outcome
from storagebench.formats.tables import printable
from storagebench.mlperf.editions import Edition
from storagebench.mlperf.rulebook import CHECKER_FAULT, Rule, Scope, fault
from storagebench.submission import tree
from storagebench.submission.locate import locate
from storagebench.submission.registry import RULES
from storagebench.submission.report import Report
from storagebench.submission.results import ResultRow, rows_of
from storagebench.submission.runs import Run, is_measured
from storagebench.submission.workloads import WorkloadDir
from storagebench.version import __version__

_PLACES = (tree.Submitter, tree.System, WorkloadDir)

Progress = Callable[[int, int], None]
"""Called with the runs checked so far and their total. It may raise to cancel the check."""


def check_submission(
    path: Path,
    edition: Edition | None = None,
    *,
    progress: Progress | None = None,
    rules: Sequence[Rule] = RULES,
) -> Report:
    """Applies the rules that fit `path`, and recomputes its result rows."""
    checked = locate(path, edition)
    context = checked.context
    subjects = list(checked.walk())
    runs = sum(map(is_measured, subjects))
    by_rule: list[list[Finding]] = [[] for _ in rules]
    by_scope = {
        scope: [(r, found) for r, found in zip(rules, by_rule, strict=True) if r.scope is scope]
        for scope in Scope
    }
    rows: list[ResultRow] = []
    table_faults: list[Finding] = []
    runs_done = 0
    for subject in subjects:
        for scope in subject.scopes:
            for rule, found in by_scope[scope]:
                found.extend(rule.apply(subject))
        if isinstance(subject, WorkloadDir):
            try:
                rows.extend(rows_of(subject))
            except Exception as error:  # noqa: BLE001 - the findings still stand without this row
                table_faults.append(Finding(rule="TABLES", **fault(error, subject.path)._asdict()))
        elif isinstance(subject, tree.System):
            for run in subject.find_all(Run):
                run.release()
        elif progress and is_measured(subject):
            runs_done += 1
            progress(runs_done, runs)

    by_outcome: dict[Outcome, list[Finding]] = {outcome: [] for outcome in Outcome}
    for found in (table_faults, *by_rule):
        for finding in found:
            by_outcome[finding.outcome].append(finding)
    findings = [finding for found in by_outcome.values() for finding in found]
    faults = sum(finding.message == CHECKER_FAULT for finding in by_outcome[Outcome.UNCHECKED])
    return Report.model_construct(
        version=__version__,
        root=printable(checked.folder.top.location),
        path=checked.path,
        edition=context.edition,
        edition_basis=context.edition_basis,
        valid=not faults and not by_outcome[Outcome.FAIL],
        runs=runs,
        checker_faults=faults,
        counts={outcome: len(found) for outcome, found in by_outcome.items()},
        findings=findings,
        rows=rows,
        places=sorted(
            subject.path
            for subject in subjects
            if isinstance(subject, _PLACES) or is_measured(subject)
        ),
    )
