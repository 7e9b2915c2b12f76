"""The registry of rules and checks: as a list, and explained."""

from collections.abc import Iterator, Sequence

from storagebench.checks import Check, Outcome
from storagebench.mlperf.rulebook import Rule
from storagebench.view import Block, Note, Pairs, Section, Table

_SEVERITIES = {Outcome.FAIL: "fails", Outcome.WARNING: "warns", Outcome.UNCHECKED: "person"}


def rules_list(rules: Sequence[Rule], checks: Sequence[Check] = ()) -> Iterator[Block]:
    if rules:
        rows = [(r.number, " ".join(r.editions), _SEVERITIES[r.worst], r.title) for r in rules]
        yield Table(("Rule", "Editions", "If not", "What must hold"), rows, labels=4, unbroken=3)
        note = "A rule marked person cannot be settled from files. To explain one: rules 3.3.2"
        yield Note(note, "dim")
    if checks:
        rows = [(check.id, check.topic, check.effect, check.title) for check in checks]
        yield Table(("Check", "Topic", "If not", "What is checked"), rows, labels=4, unbroken=1)
        yield Note("To explain a check: rules cached-reads", "dim")


def rule_explanations(rules: Sequence[Rule], checks: Sequence[Check] = ()) -> Iterator[Block]:
    for rule in rules:
        division = f"{rule.division.upper()} only" if rule.division else "both divisions"
        outcomes = [] if rule.worst is Outcome.UNCHECKED else [f"it {_SEVERITIES[rule.worst]}"]
        outcomes += ["what needs a person stays unchecked"] if rule.needs_person else []
        facts = (
            ("Applies to", f"{' and '.join(rule.editions)}, {division}"),
            ("If not met", "; ".join(outcomes)),
            ("Remedy", rule.remedy),
        )
        yield Section([Note(rule.text), Pairs(facts)], title=f"{rule.number}  {rule.title}")
    for check in checks:
        effect = "it stays unchecked" if check.effect == "unchecked" else f"it {check.effect}"
        facts = (("Topic", check.topic), ("If raised", effect), ("Remedy", check.remedy))
        when = Note(f"Raised when {check.when.replace('`', '')}.")
        yield Section([when, Pairs(facts)], title=f"{check.id}  {check.title}")
