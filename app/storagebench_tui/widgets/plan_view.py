"""The plan of one or more runs, as the Run and Presets screens show it."""

from collections.abc import Sequence
from dataclasses import dataclass

from rich.console import Group, RenderableType
from rich.text import Text
from textual.app import ComposeResult
from textual.containers import VerticalScroll
from textual.widgets import Static

from storagebench.findings import Finding, Outcome, failures
from storagebench.runs.batch import plan_all, refuse_if_blocked
from storagebench.runs.planning import PlannedRun
from storagebench.runs.request import RunRequest
from storagebench.units import count_of
from storagebench_tui.report.findings import findings_table
from storagebench_tui.report.parts import plain
from storagebench_tui.report.plan import target_lines
from storagebench_tui.widgets.marks import MUTED, line

# A long sweep's runs are all planned, but not all spelled out.
_MOST_SHOWN = 4


@dataclass(frozen=True)
class Outlook:
    requests: Sequence[RunRequest]
    plans: Sequence[PlannedRun]

    @classmethod
    def of(cls, requests: Sequence[RunRequest]) -> "Outlook":
        plans = plan_all(requests)
        # One run's blocker is shown with its plan; this is for those of the batch as a whole.
        if not any(planned.blockers for planned in plans):
            refuse_if_blocked(plans)
        return cls(requests, plans)

    @property
    def blockers(self) -> list[Finding]:
        return failures(f for planned in self.plans for f in planned.document.findings)

    def report(self) -> Group:
        """What stands in the way comes first: on a small screen the rest is scrolled away."""
        distinct = {
            planned.document.title + str(planned.plan.summary): planned for planned in self.plans
        }
        shown = list(distinct.values())[:_MOST_SHOWN]
        parts: list[RenderableType] = [findings_table(self.blockers[:1]), ""] * bool(self.blockers)
        for planned in shown:
            plan = planned.document
            findings = [finding for finding in plan.findings if finding not in self.blockers[:1]]
            parts += [
                Text.assemble((f"{plan.workload}  ", "bold blue"), plain(plan.title, "bold")),
                *map(plain, plan.summary),
                *(plain(text, MUTED) for text in target_lines(plan)),
                findings_table(findings, planned.request.expected_warnings),
                "",
            ]
        if more := len(self.requests) - len(shown):
            parts += [plain(f"And {count_of(more, 'more run')}.", MUTED), ""]
        return Group(*parts[:-1])

    def verdict(self) -> Text:
        if self.blockers:
            return line(("BLOCKED", "bold red"))
        warnings = {
            finding.rule
            for planned in self.plans
            for finding in planned.document.findings
            if finding.outcome is Outcome.WARNING
            and finding.rule not in planned.request.expected_warnings
        }
        return line(
            (f"{count_of(len(warnings), 'warning')}  " * bool(warnings), "yellow"),
            (f"{len(self.requests)} runs  " * (len(self.requests) > 1), MUTED),
            ("READY", "bold green"),
        )


class PlanView(VerticalScroll):
    BORDER_TITLE = "What this will do"

    def __init__(self) -> None:
        super().__init__(classes="pane")
        self._body = Static()

    def compose(self) -> ComposeResult:
        yield self._body

    def show(self, content: RenderableType, verdict: Text) -> None:
        self._body.update(Group(content))
        self.border_subtitle = verdict
        self.scroll_home(animate=False)

    def show_outlook(self, outlook: Outlook) -> None:
        self.show(outlook.report(), outlook.verdict())

    def show_refusal(self, message: str) -> None:
        finding = Finding(rule="", outcome=Outcome.FAIL, message=message)
        self.show(findings_table([finding]), line(("BLOCKED", "bold red")))

    def show_planning(self) -> None:
        self.border_subtitle = line(("planning", MUTED))
