"""The plan of one or more runs, as the Run and Presets screens show it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from rich.text import Text
from textual.app import ComposeResult
from textual.widgets import Static

from storagebench.checks import Finding, Outcome, failures
from storagebench.runs.running.batch import plan_all, refuse_if_blocked
from storagebench.runs.setup.planning import PlannedRun
from storagebench.runs.setup.request import RunRequest
from storagebench.units import count_of, format_bytes
from storagebench.view import Block, Findings, Note, Pairs, Section
from storagebench_tui.report.blocks import draw_all
from storagebench_tui.report.plan import place_lines
from storagebench_tui.report.text import MUTED, line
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

    def blocks(self) -> Iterator[Block]:
        """What stands in the way comes first: on a small screen the rest is scrolled away."""
        distinct = {
            (planned.document.title, *planned.document.summary): planned for planned in self.plans
        }
        shown, first_blocker = list(distinct.values())[:_MAX_SHOWN], self.blockers[:1]
        if first_blocker:
            yield Findings(first_blocker)
        yield from (_plan_section(planned, first_blocker) for planned in shown)
        if more := len(self.requests) - len(shown):
            yield Note(f"And {count_of(more, 'more run')}.", "dim")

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
        space_bytes = max(planned.document.space_needed_bytes or 0 for planned in self.plans)
        # A narrow border cuts off the end, so the most important comes first.
        return line(
            ("READY", "bold green"),
            (f"  {count_of(len(warnings), 'warning')}" * bool(warnings), "yellow"),
            (f"  needs {format_bytes(space_bytes)}" * bool(space_bytes), MUTED),
            (f"  {len(self.requests)} runs" * (len(self.requests) > 1), MUTED),
        )


def _plan_section(planned: PlannedRun, shown_already: list[Finding]) -> Section:
    plan, expected = planned.document, planned.request.expected_warnings
    findings = [finding for finding in plan.findings if finding not in shown_already]
    is_warning = (Outcome.FAIL, Outcome.WARNING)
    warnings = [f for f in findings if f.outcome in is_warning and f.rule not in expected]
    steps = Pairs([("•", text) for text in (*plan.summary, *place_lines(plan))], gap=1)
    others = Findings([finding for finding in findings if finding not in warnings], expected)
    return Section([Findings(warnings), steps, others], title=f"{plan.workload}: {plan.title}")


class PlanView(ReadingPane):
    BORDER_TITLE = "What this will do"

    def __init__(self) -> None:
        super().__init__(classes="pane")
        self._body = Static()

    def compose(self) -> ComposeResult:
        yield self._body

    def show(self, blocks: Iterable[Block], verdict: Text) -> None:
        self._body.update(draw_all(blocks))
        self.border_subtitle = verdict
        self.scroll_home(animate=False)

    def show_outlook(self, outlook: PlanPreview) -> None:
        self.show(outlook.blocks(), outlook.verdict())

    def show_refusal(self, message: str) -> None:
        finding = Finding(rule="", outcome=Outcome.FAIL, message=message)
        self.show([Findings([finding])], line(("BLOCKED", "bold red")))

    def clear(self) -> None:
        """Planning can take seconds, and another file's plan must not stand in for it."""
        self._body.update("")

    def show_planning(self, words: str = "planning") -> None:
        # Setting it draws the pane again, which is too slow for every key.
        if words not in (self.border_subtitle or ""):
            self.border_subtitle = line((words, MUTED))
