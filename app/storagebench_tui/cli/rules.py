"""`rules`."""

from cyclopts import App

from storagebench.errors import ExitCode
from storagebench.mlperf.editions import parse_edition
from storagebench_tui.cli.terminal import Injected

app = App(name="rules", help="List the submission rules, or explain one.")


@app.default
def rules(number: str | None = None, /, *, edition: str | None = None, terminal: Injected) -> int:
    """List the rules that validate applies, or explain one.

    Parameters
    ----------
    number
        A rule such as 3.3.2, or a section such as 4.6 or CHECK.
    edition
        Only the rules of v2.0 or of v3.0.
    """
    from storagebench.submission.registry import describe, find_rules
    from storagebench_tui.report.rules import rule_explanations, rules_list

    found = find_rules(number, parse_edition(edition))
    terminal.show(
        [describe(rule) for rule in found],
        rule_explanations(found) if number else rules_list(found),
    )
    return ExitCode.DONE
