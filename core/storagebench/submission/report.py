"""The report of a check: its findings and result rows, and their grouping by cause and folder."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import BaseModel, Field, computed_field

from storagebench.checks import Finding, Outcome, failures
from storagebench.errors import ExitCode
from storagebench.mlperf.editions import Edition
from storagebench.submission.results import ResultRow
from storagebench.units import count_of


class Report(BaseModel, frozen=True):
    """The outcome of a check. Paths are relative to `root`; findings are listed worst first."""

    format: int = 1
    version: str
    root: str
    path: str
    edition: Edition
    edition_basis: Literal["given", "detected", "assumed"]
    valid: bool
    """No rule failed or crashed. Some rules may still be unchecked."""
    runs: int
    checker_faults: int
    counts: dict[Outcome, int]
    findings: list[Finding]
    rows: list[ResultRow]
    places: list[str] = Field(default=[], exclude=True)
    """The paths of submitters, systems, workloads and runs, in order."""

    @property
    def location(self) -> Path:
        return Path(self.root, self.path)

    @property
    def exit_code(self) -> ExitCode:
        if self.checker_faults:
            return ExitCode.COULD_NOT_FINISH
        return ExitCode.DONE if self.valid else ExitCode.FINDING_FAILED

    @property
    def verdict(self) -> str:
        return "INCOMPLETE" if self.checker_faults else "VALID" if self.valid else "INVALID"

    @computed_field  # type: ignore[prop-decorator]
    @property
    def answer(self) -> str:
        """The verdict in one plain sentence."""
        if self.checker_faults:
            return "There is no verdict, because the checker itself failed on some rules."
        rules = {way: len({f.rule for f in self.findings if f.outcome is way}) for way in Outcome}
        edition = f"MLPerf Storage {self.edition}"
        if not self.valid:
            causes = count_of(len(group_by_cause(failures(self.findings))), "cause")
            failed = count_of(rules[Outcome.FAIL], "rule")
            return f"This is not valid for {edition}: {failed} failed, from {causes}."
        if unchecked := rules[Outcome.UNCHECKED]:
            return (
                f"No rule of {edition} failed, but {unchecked:,} could not be checked from the "
                "files: confirm those yourself."
            )
        return f"This is valid for {edition}: every rule was checked, and none failed."


class Cause(NamedTuple):
    """Findings with the same outcome and message, such as all those from one missing file."""

    outcome: Outcome
    message: str
    findings: list[Finding]

    @property
    def rules(self) -> list[str]:
        return list(dict.fromkeys(finding.rule for finding in self.findings))


def group_by_cause(findings: Iterable[Finding]) -> list[Cause]:
    """Groups findings by outcome and message, in order of first appearance."""
    groups: dict[tuple[Outcome, str], list[Finding]] = {}
    for finding in findings:
        groups.setdefault((finding.outcome, finding.message), []).append(finding)
    return [Cause(*key, grouped) for key, grouped in groups.items()]


@dataclass(eq=False)
class Branch:
    """A submitter, system, workload or run, with the findings and rows of all that is in it."""

    path: str
    name: str
    parent: "Branch | None" = None
    children: list["Branch"] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    rows: list[ResultRow] = field(default_factory=list)
    counts: Counter[Outcome] = field(default_factory=Counter)

    @property
    def lineage(self) -> list["Branch"]:
        """This branch and those above it."""
        return [self, *self.parent.lineage] if self.parent else [self]


def outline(report: Report) -> Branch:
    """Arranges a report as a tree, and returns its top."""
    top = Branch(report.path, report.location.name)
    lineages = {report.path: [top]}

    def holders(path: str | None) -> list[Branch]:
        while path and path not in lineages:
            path = path.rpartition("/")[0]
        return lineages[path or report.path]

    for path in report.places:
        if path not in lineages and (report.path == "." or path.startswith(f"{report.path}/")):
            parent = holders(path)[0]
            name = path.removeprefix(f"{parent.path}/").removeprefix("results/")
            parent.children.append(branch := Branch(path, name, parent))
            lineages[path] = branch.lineage
    for finding in report.findings:
        for branch in holders(finding.path):
            branch.findings.append(finding)
            branch.counts[finding.outcome] += 1
    for row in report.rows:
        for branch in holders(row.path):
            branch.rows.append(row)
    return top
