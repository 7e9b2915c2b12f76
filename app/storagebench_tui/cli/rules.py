"""`rules`."""

from typing import Annotated

from cyclopts import App, Parameter

from storagebench.errors import ExitCode, Refused
from storagebench.mlperf.editions import parse_edition
from storagebench_tui.cli.terminal import Injected

app = App(name="rules", help="List the submission rules and run checks, or explain one.")


@app.default
def rules(
    number: str | None = None,
    /,
    *,
    edition: str | None = None,
    checks: Annotated[bool, Parameter(negative=(), show_default=False)] = False,
    terminal: Injected,
) -> int:
    """List the rules that validate applies and the checks of a run, or explain one.

    Parameters
    ----------
    number
        A rule such as 3.3.2, a section such as 4.6 or CHECK, or a check such as cached-reads.
    edition
        Only the rules of v2.0 or of v3.0.
    checks
        Only the checks of a run. The JSON list holds them only with this flag.
    """
    from storagebench.submission.registry import describe, find_rules_and_checks
    from storagebench_tui.report.rules import rule_explanations, rules_list

    if checks and (number or edition):
        raise Refused("--checks lists every check, without a number or --edition.", "Leave it out.")
    found, run_checks = find_rules_and_checks(number, parse_edition(edition))
    if checks:
        found = []
    elif terminal.json and not number:
        # Programs take each entry of this list for a submission rule.
        run_checks = []
    terminal.show(
        [*map(describe, found), *(check.describe() for check in run_checks)],
        (rule_explanations if number else rules_list)(found, run_checks),
    )
    return ExitCode.DONE
