"""`rules`."""

from cyclopts import App

from storagebench.errors import ExitCode
from storagebench.mlperf.editions import parse_edition
from storagebench_tui.cli.terminal import Injected

app = App(name="rules", help="List the submission rules and run checks, or explain one.")


@app.default
def rules(number: str | None = None, /, *, edition: str | None = None, terminal: Injected) -> int:
    """List the rules that validate applies and the checks of a run, or explain one.

    Parameters
    ----------
    number
        A rule such as 3.3.2, a section such as 4.6 or CHECK, or a check such as cached-reads.
    edition
        Only the rules of v2.0 or of v3.0.
    """
    from storagebench.submission.registry import describe, find_rules_and_checks
    from storagebench_tui.report.rules import rule_explanations, rules_list

    found, checks = find_rules_and_checks(number, parse_edition(edition))
    terminal.show(
        [*map(describe, found), *(check.describe() for check in checks)],
        (rule_explanations if number else rules_list)(found, checks),
    )
    return ExitCode.DONE
