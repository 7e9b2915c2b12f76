"""The checks that only the ranks' own hosts can make, before any timed I/O."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from storagebench.checks import Finding, failures, worst_first
from storagebench.errors import Refused
from storagebench.harness.base import Environment
from storagebench.harness.context import RankContext
from storagebench.harness.plan import Plan
from storagebench.runs.setup.planning import check_host, check_space
from storagebench.storage.target import inspect_target


def check_access_and_memory(plan: Plan[Any], context: RankContext) -> None:
    _check_on_each_host(context, partial(check_host, plan, Environment()))


def check_free_space(plan: Plan[Any], context: RankContext, *, shared: bool) -> None:
    """Check for space: for all data on a shared target, else for each host's own ranks."""

    def check(ranks_here: int) -> Iterator[Finding]:
        part_bytes = plan.space_needed_bytes * (plan.ranks if shared else ranks_here) // plan.ranks
        return check_space(part_bytes, [inspect_target(location) for location in plan.locations])

    _check_on_each_host(context, check)


def _check_on_each_host(context: RankContext, check: Callable[[int], Iterator[Finding]]) -> None:
    group = context.group
    ranks_here = context.gather(group.host).count(group.host)
    own = [
        finding.model_copy(update={"message": f"On {group.host}: {finding.message}"})
        for finding in (check(ranks_here) if group.first_on_host else ())
    ]
    findings = worst_first(finding for found in context.gather(own) for finding in found)
    if failed := failures(findings):
        more = f" Checks that failed besides: {len(failed) - 1}." * (len(failed) > 1)
        raise Refused(failed[0].message + more, failed[0].remedy or "")
    if group.rank == 0:
        # One finding a rule: that of the host that fared worst.
        for finding in {finding.rule: finding for finding in reversed(findings)}.values():
            context.report(finding)
