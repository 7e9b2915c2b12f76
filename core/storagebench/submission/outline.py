"""A report as a tree of submitters, systems, workloads and runs, each with what lies below it."""

from collections import Counter
from dataclasses import dataclass, field

from storagebench.checks import Finding, Outcome
from storagebench.submission.report import Report
from storagebench.submission.results import ResultRow


@dataclass(eq=False)
class Branch:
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
