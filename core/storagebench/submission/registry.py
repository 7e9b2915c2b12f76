"""Every rule, in the order of MLPerf's numbers."""

import re

from storagebench.checks import Check, all_checks
from storagebench.errors import Refused, suggest
from storagebench.mlperf import checkpoint_rules
from storagebench.mlperf.editions import Edition
from storagebench.mlperf.rulebook import Rule
from storagebench.submission.rules import (
    audits,
    checkpointing,
    code_pool,
    integrity,
    kv_cache,
    provenance,
    run_files,
    scores,
    structure,
    systems,
    training,
    vector_database,
)

_MODULES = (
    structure,
    systems,
    run_files,
    training,
    checkpoint_rules,
    checkpointing,
    vector_database,
    kv_cache,
    code_pool,
    provenance,
    integrity,
    audits,
    scores,
)
_PREFIXES = ("", "v", "CHECK", "PROV", "LEAF", "RPT", "EDN", "TREE", "AUDIT")


def _sort_key(rule: Rule) -> tuple[int, list[int]]:
    prefix = re.split(r"[-\d]", rule.number)[0]
    return _PREFIXES.index(prefix), [int(part) for part in re.findall(r"\d+", rule.number)]


RULES = tuple(sorted((rule for module in _MODULES for rule in module.RULES), key=_sort_key))


def find_rules(number: str | None, edition: Edition | None = None) -> list[Rule]:
    """All rules, or the parts of one, or every rule of a section such as `4.6` or `CHECK`."""
    rules = [rule for rule in RULES if edition is None or edition in rule.editions]
    if number is None:
        return rules
    wanted = number.strip().rstrip(".").lower()
    starts = (f"{wanted}.", f"{wanted}-")
    found = [rule for rule in rules if f"{rule.number.lower()}.".startswith(starts)]
    if not found:
        known = [*(rule.number.lower() for rule in rules), *(() if edition else all_checks())]
        nearest = suggest(wanted, dict.fromkeys(known))
        raise Refused(f"There is no rule {number} in {edition or 'either edition'}.", nearest)
    return found


def find_rules_and_checks(
    name: str | None, edition: Edition | None
) -> tuple[list[Rule], list[Check]]:
    """Like `find_rules`, with the run checks too. They belong to no edition."""
    checks = {} if edition else all_checks()
    if name and (check := checks.get(name.strip().lower())):
        return [], [check]
    return find_rules(name, edition), [] if name else list(checks.values())


def describe(rule: Rule) -> dict[str, object]:
    """A rule as `rules --json` lists it."""
    fields = ("title", "text", "remedy", "editions", "division", "worst", "needs_person")
    return {"rule": rule.number} | {name: getattr(rule, name) for name in fields}
