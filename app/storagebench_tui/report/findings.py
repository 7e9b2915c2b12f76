"""Findings, worst first. The outcome is a word; colour only repeats it."""

from collections.abc import Collection, Iterable, Iterator

from rich.text import Text

from storagebench.checks import Finding, Outcome, name_checks, worst_first
from storagebench.units import count_of
from storagebench.view import Cell, Note, Tone
from storagebench_tui.report.text import TONE_STYLES

OUTCOME_WORDS = {
    Outcome.FAIL: "FAIL",
    Outcome.WARNING: "WARN",
    Outcome.UNCHECKED: "UNCHECKED",
    Outcome.PASS: "PASS",
}
OUTCOME_TONES: dict[Outcome, Tone] = {
    Outcome.FAIL: "bad",
    Outcome.WARNING: "warning",
    Outcome.UNCHECKED: "dim",
    Outcome.PASS: "good",
}
OUTCOME_STYLES = {outcome: TONE_STYLES[tone] for outcome, tone in OUTCOME_TONES.items()}


def outcome_note(outcome: Outcome) -> Note:
    return Note(OUTCOME_WORDS[outcome], OUTCOME_TONES[outcome])


def outcome_word(outcome: Outcome) -> Text:
    return Text(OUTCOME_WORDS[outcome], OUTCOME_STYLES[outcome])


def is_expected(finding: Finding, expected_warnings: Collection[str]) -> bool:
    return finding.outcome is Outcome.WARNING and finding.rule in expected_warnings


def expected_sentence(findings: Iterable[Finding], expected_warnings: Collection[str]) -> str:
    """Name the warnings that the preset expects; empty if none was raised."""
    rules = list(dict.fromkeys(f.rule for f in findings if is_expected(f, expected_warnings)))
    count = count_of(len(rules), "warning")
    return f"The preset expects {count}, about {name_checks(rules)}." if rules else ""


def finding_rows(
    findings: Iterable[Finding], expected_warnings: Collection[str] = ()
) -> Iterator[tuple[Cell, Cell]]:
    for finding in worst_first(findings):
        is_foreseen = is_expected(finding, expected_warnings)
        remedy = "The preset expects this." if is_foreseen else finding.remedy
        word = outcome_note(finding.outcome)
        yield word, [Note(finding.message), Note(f" {remedy}" if remedy else "", "dim")]
