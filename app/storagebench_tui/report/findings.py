"""Findings, worst first. The outcome is a word; colour only repeats it."""

from collections.abc import Collection, Iterable

from rich.table import Table
from rich.text import Text

from storagebench.findings import Finding, Outcome, worst_first
from storagebench_tui.report.parts import plain

OUTCOME_WORDS = {
    Outcome.FAIL: "FAIL",
    Outcome.WARNING: "WARN",
    Outcome.UNCHECKED: "UNCHECKED",
    Outcome.PASS: "PASS",
}
OUTCOME_STYLES = {
    Outcome.FAIL: "bold red",
    Outcome.WARNING: "yellow",
    Outcome.UNCHECKED: "dim",
    Outcome.PASS: "green",
}


def outcome_word(outcome: Outcome) -> Text:
    return Text(OUTCOME_WORDS[outcome], OUTCOME_STYLES[outcome])


def findings_table(
    findings: Iterable[Finding],
    expected_warnings: Collection[str] = (),
    *,
    fold_passes: bool = False,
) -> Table:
    """Expected warnings, and with `fold_passes` the passes, are named on one line each."""
    table = Table.grid(padding=(0, 1))
    table.add_column(no_wrap=True)
    table.add_column()
    ordered = worst_first(findings)
    for outcome in Outcome:
        folded: dict[str, None] = {}
        for finding in (finding for finding in ordered if finding.outcome is outcome):
            expected = outcome is Outcome.WARNING and finding.rule in expected_warnings
            if expected or (fold_passes and outcome is Outcome.PASS):
                folded[finding.rule] = None
            else:
                remedy = plain(f" {finding.remedy}" if finding.remedy else "", "dim")
                table.add_row(outcome_word(outcome), plain(finding.message) + remedy)
        if folded:
            lead = "Expected here: " if outcome is Outcome.WARNING else ""
            table.add_row(outcome_word(outcome), plain(lead + ", ".join(folded)))
    return table
