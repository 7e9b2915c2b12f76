"""The plan of one or more runs, as the Run and Presets screens show it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text
from textual.app import ComposeResult
from textual.widgets import Static

from storagebench.checks import Finding, Outcome, failures
from storagebench.runs.running.batch import plan_all, refuse_if_blocked
from storagebench.runs.setup.planning import PlannedRun
from storagebench.runs.setup.request import RunRequest
from storagebench.units import count_of
from storagebench_tui.report.common import plain
from storagebench_tui.report.findings import findings_table
from storagebench_tui.report.glyphs import MUTED, line
from storagebench_tui.report.plan import place_lines
from storagebench_tui.widgets.reading_pane import ReadingPane

# A long sweep's runs are all planned, but not all spelled out.
_MAX_SHOWN = 4


@dataclass(frozen=True)
class PlanPreview:
    requests: Sequence[RunRequest]
    plans: Sequence[PlannedRun]

    @classmethod
    def of(cls, requests: Sequence[RunRequest]) -> "PlanPreview":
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
            (planned.document.title, *planned.document.summary): planned for planned in self.plans
        }
        shown = list(distinct.values())[:_MAX_SHOWN]
        parts: list[RenderableType] = [findings_table(self.blockers[:1]), ""] * bool(self.blockers)
        for planned in shown:
            parts += [*_plan_parts(planned, self.blockers[:1]), ""]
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


def _plan_parts(planned: PlannedRun, shown_already: list[Finding]) -> Iterator[RenderableType]:
    plan, expected = planned.document, planned.request.expected_warnings
    findings = [finding for finding in plan.findings if finding not in shown_already]
    is_warning = (Outcome.FAIL, Outcome.WARNING)
    warnings = [f for f in findings if f.outcome in is_warning and f.rule not in expected]
    steps = Table.grid(Column(no_wrap=True), Column(), padding=(0, 1))
    for text in (*plan.summary, *place_lines(plan)):
        steps.add_row(Text("•", "blue"), plain(text))
    yield Text.assemble((f"{plan.workload}  ", "bold blue"), plain(plan.title, "bold"))
    yield findings_table(warnings)
    yield steps
    yield findings_table([finding for finding in findings if finding not in warnings], expected)


class PlanView(ReadingPane):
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

    def show_outlook(self, outlook: PlanPreview) -> None:
        self.show(outlook.report(), outlook.verdict())

    def show_refusal(self, message: str) -> None:
        finding = Finding(rule="", outcome=Outcome.FAIL, message=message)
        self.show(findings_table([finding]), line(("BLOCKED", "bold red")))

    def clear(self) -> None:
        """Planning can take seconds, and another file's plan must not stand in for it."""
        self._body.update("")

    def show_planning(self, words: str = "planning") -> None:
        # Setting it draws the pane again, which is too slow for every key.
        if words not in (self.border_subtitle or ""):
            self.border_subtitle = line((words, MUTED))
