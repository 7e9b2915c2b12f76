"""What `--closed` and `--open` add to a plan: the findings of MLPerf's rules, and its command."""

import shlex
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, TypeVar

from storagebench.checks import Finding, Outcome
from storagebench.cluster.placement import place_ranks
from storagebench.harness.plan import Plan
from storagebench.mlperf.editions import Division, Edition
from storagebench.mlperf.rulebook import MissingInput, format_value

_COMMAND_COLUMNS = 74

AnyPlan = TypeVar("AnyPlan", bound=Plan[Any])


def with_compliance(
    plan: AnyPlan,
    edition: Edition,
    division: Division,
    findings: Iterable[Finding],
    commands: Sequence[list[str]] = (),
) -> AnyPlan:
    """Add a notice, the rules' findings and the official commands, each as shell-quoted phrases."""
    notice = (
        f"This is a rehearsal of an MLPerf Storage {edition} {division.upper()} run. "
        f"An official result needs MLCommons' own tool{':' if commands else '.'}"
    )
    figures = dict(plan.figures)
    if commands:
        figures["mlpstorage_command"] = " ".join(chain(*commands))
    return replace(
        plan,
        summary=(*plan.summary, notice, *chain(*map(_continued_lines, commands))),
        figures=figures,
        findings=(*plan.findings, *map(_with_rule_number, findings)),
    )


def mlpstorage_phrases(
    plan: Plan[Any], command: Sequence[str], arguments: Iterable[Sequence[str]]
) -> list[str]:
    """The official command on the plan's hosts, in shell-quoted phrases that stay on one line."""
    ranks_by_host = place_ranks(plan.spec, plan.ranks).ranks_by_host
    hosts = ([f"{host}:{ranks}"] for host, ranks in ranks_by_host.items())
    phrases = (["mlpstorage", *command, "--hosts"], *hosts, *arguments)
    return [shlex.join(phrase) for phrase in phrases]


def require_real_storage(plan: Plan[Any]) -> None:
    """Leave a rule about the storage unchecked if the plan's target keeps no data."""
    if not plan.locations[0].kind.keeps_data:
        raise MissingInput("null:// stores nothing.", remedy="Rehearse on the storage itself.")


def _continued_lines(phrases: list[str]) -> list[str]:
    """Wraps a command with backslashes, so that it can be copied from a narrow terminal."""
    lines = phrases[:1]
    for phrase in phrases[1:]:
        if len(lines[-1]) + len(phrase) < _COMMAND_COLUMNS:
            lines[-1] += f" {phrase}"
        else:
            lines[-1] += " \\"
            lines.append(f"  {phrase}")
    return lines


def _with_rule_number(finding: Finding) -> Finding:
    """Puts the rule's number and values in the message, as a plan shows only that."""
    message = f"Rule {finding.rule}: {finding.message}"
    if finding.outcome is not Outcome.PASS and finding.expected is not None:
        message += (
            f" Expected {format_value(finding.expected)}; found {format_value(finding.found)}."
        )
    return finding.model_copy(update={"message": message})
