"""The registry of rules and checks: as a list, and explained."""

from collections.abc import Sequence

from rich.console import Group, RenderableType

from storagebench.checks import Check, Outcome
from storagebench.mlperf.rulebook import Rule
from storagebench_tui.report.common import figures_table, heading, pairs_table, plain

_SEVERITIES = {Outcome.FAIL: "fails", Outcome.WARNING: "warns", Outcome.UNCHECKED: "person"}


def _editions(rule: Rule) -> str:
    return " ".join(rule.editions)


def rules_list(rules: Sequence[Rule], checks: Sequence[Check] = ()) -> Group:
    table = figures_table("Rule", "Editions", "If not", "What must hold", labels=4)
    for column in table.columns[:3]:
        column.no_wrap = True
    for rule in rules:
        cells = (rule.number, _editions(rule), _SEVERITIES[rule.worst], rule.title)
        table.add_row(*map(plain, cells))
    note = "A rule marked person cannot be settled from files. To explain one: rules 3.3.2"
    parts: list[RenderableType] = [table, "", plain(note, "dim")] if rules else []
    if checks:
        table = figures_table("Check", "Topic", "If not", "What is checked", labels=4)
        table.columns[0].no_wrap = True
        for check in checks:
            table.add_row(*map(plain, (check.id, check.topic, check.effect, check.title)))
        parts += ["", table, "", plain("To explain a check: rules cached-reads", "dim")]
    return Group(*parts)


def rule_explanations(rules: Sequence[Rule], checks: Sequence[Check] = ()) -> Group:
    parts: list[RenderableType] = []
    for rule in rules:
        division = f"{rule.division.upper()} only" if rule.division else "both divisions"
        outcomes = [] if rule.worst is Outcome.UNCHECKED else [f"it {_SEVERITIES[rule.worst]}"]
        outcomes += ["what needs a person stays unchecked"] if rule.needs_person else []
        facts = (
            ("Applies to", f"{' and '.join(rule.editions)}, {division}"),
            ("If not met", "; ".join(outcomes)),
            ("Remedy", rule.remedy),
        )
        parts += [heading(f"{rule.number}  {rule.title}"), plain(rule.text), pairs_table(facts), ""]
    for check in checks:
        effect = "it stays unchecked" if check.effect == "unchecked" else f"it {check.effect}"
        facts = (("Topic", check.topic), ("If raised", effect), ("Remedy", check.remedy))
        when = plain(f"Raised when {check.when.replace('`', '')}.")
        parts += [heading(f"{check.id}  {check.title}"), when, pairs_table(facts), ""]
    return Group(*parts[:-1])
