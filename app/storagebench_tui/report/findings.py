"""Findings, worst first. The outcome is a word; colour only repeats it."""

from collections.abc import Collection, Iterable, Iterator

from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from storagebench.checks import Finding, Outcome, worst_first
from storagebench_tui.report.common import names_a_path, plain, whole_line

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
    table = Table.grid(Column(no_wrap=True), Column(), padding=(0, 1))
    for word, text in _rows(findings, expected_warnings, fold_passes):
        table.add_row(word, text)
    return table


def findings_lines(
    findings: Iterable[Finding],
    expected_warnings: Collection[str] = (),
    *,
    fold_passes: bool = False,
) -> Group:
    """The same for a terminal or a pipe: a finding that names a path stays on one line."""
    rows = list(_rows(findings, expected_warnings, fold_passes))
    width = max((len(word) for word, _ in rows), default=0) + 1
    parts: list[RenderableType] = []
    for word, text in rows:
        word.set_length(width)
        if names_a_path(text.plain):
            parts.append(whole_line("").append_text(word).append_text(text))
        else:
            parts.append(row := Table.grid(Column(no_wrap=True, width=width), Column()))
            row.add_row(word, text)
    return Group(*parts)


def _rows(
    findings: Iterable[Finding], expected_warnings: Collection[str], fold_passes: bool
) -> Iterator[tuple[Text, Text]]:
    ordered = worst_first(findings)
    # A rule that held in one phase and not in another must not be named as passed.
    doubted = {finding.rule for finding in ordered if finding.outcome is not Outcome.PASS}
    for outcome in Outcome:
        folded: dict[str, None] = {}
        for finding in (finding for finding in ordered if finding.outcome is outcome):
            expected = outcome is Outcome.WARNING and finding.rule in expected_warnings
            if fold_passes and outcome is Outcome.PASS:
                if finding.rule not in doubted:
                    folded[finding.rule] = None
            elif expected:
                folded[finding.rule] = None
            else:
                remedy = plain(f" {finding.remedy}" if finding.remedy else "", "dim")
                yield outcome_word(outcome), plain(finding.message) + remedy
        if folded:
            lead = "Expected here: " if outcome is Outcome.WARNING else ""
            yield outcome_word(outcome), plain(lead + ", ".join(folded))
