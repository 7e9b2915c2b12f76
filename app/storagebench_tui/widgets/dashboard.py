"""The panes of the Live screen, and which of them there is room for."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

from rich.console import RenderableType
from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical
from textual.widgets import Static

from storagebench.units import count_of
from storagebench.view import Curve, LivePanes
from storagebench.workloads import find_workload
from storagebench_tui.report.chart import Chart
from storagebench_tui.report.run_charts import (
    bandwidth_curve,
    histogram_curve,
    latency_curve,
)
from storagebench_tui.report.text import TIER_NAMES, Fitted, spread_out
from storagebench_tui.watch import Frame
from storagebench_tui.widgets import live_figures, live_steps
from storagebench_tui.widgets.live_tiers import waterfall_lines

_ROWS = (
    ("work", "workers"),
    ("traffic", "client"),
    ("bandwidth", "latency"),
    ("findings", "distribution"),
)
_BORDER_ROWS = 2
# Below this, the panes on the right would cut their figures.
_TWO_COLUMNS_WIDTH = 120
TALL_ROWS = 30


class Pane(Static):
    ALLOW_SELECT = False
    _frame_words: tuple[str, str | Text] | None = None

    def show(self, title: str, content: RenderableType, note: str | Text = "") -> None:
        if (title, note) != self._frame_words:
            self._frame_words = (title, note)
            self.border_title = Text(title)
            self.border_subtitle = Text(note) if isinstance(note, str) else note
        self.update(content, layout=False)


class Dashboard(Vertical):
    def __init__(self) -> None:
        super().__init__()
        self._frame: Frame | None = None
        self._zoomed: str | None = None
        self._panes = {name: Pane(id=name, classes="pane") for row in _ROWS for name in row}
        self._rows = [
            Horizontal(*(self._panes[name] for name in row), id=f"{row[0]}-row") for row in _ROWS
        ]
        self._strip = Static(id="findings-strip")
        self._charted_t = 0.0

    def compose(self) -> ComposeResult:
        yield from self._rows
        yield self._strip

    def on_resize(self) -> None:
        if self._frame:
            self.show(self._frame, self._zoomed)

    def show(self, frame: Frame, zoomed: str | None) -> None:
        before, self._frame, self._zoomed = self._frame, frame, zoomed
        workload = find_workload(frame.result.workload).workload
        top = workload.live(frame.result, workload.details(frame.result))
        self._arrange(frame, top)
        # While a run goes on, charts are redrawn with every other sample.
        follows = before is not None and frame.is_live and 0 < frame.state.t - self._charted_t < 0.9
        self._draw_figures(frame, top)
        if frame is before or not follows:
            self._charted_t = frame.state.t
            self._draw_charts(frame)

    def _arrange(self, frame: Frame, top: LivePanes) -> None:
        wide, tall = self.app.size.width >= _TWO_COLUMNS_WIDTH, self.app.size.height >= TALL_ROWS
        shown = {"work", "traffic", "bandwidth"}
        shown |= {"workers", "client", "latency"} if wide else set()
        shown |= {"findings"} if tall else set()
        shown |= {"distribution"} if wide and tall else set()
        shown |= set() if top.bars == "tiers" else {"workers"}
        if self._zoomed:
            shown = {"work", "workers"} if self._zoomed == "work" else {self._zoomed}
        self.set_class(bool(self._zoomed), "-zoomed")
        for names, row in zip(_ROWS, self._rows, strict=True):
            row.display = bool(shown.intersection(names))
            for name in names:
                self._panes[name].display = name in shown
        self._strip.display = "findings" not in shown
        result = frame.result
        steps = sum(phase.steps for phase in result.plan.phases)
        work_rows = 1 + min(max(steps, result.plan.ranks), 6 if tall else 4)
        work_rows = 6 if top.bars == "tiers" else max(work_rows, len(top.side_rows))
        traffic_rows = max(1 + len(live_figures.timed_rows(result)), 5 if wide else 1)
        for row, inner_rows in zip(self._rows, (work_rows, traffic_rows), strict=False):
            row.styles.height = "1fr" if self._zoomed else inner_rows + _BORDER_ROWS

    def _draw(
        self,
        name: str,
        title: str,
        lines: Callable[[int, int], Iterable[Text]],
        note: str | Text = "",
    ) -> None:
        if self._panes[name].display:
            self._panes[name].show(title, Fitted(lines), note)

    def _draw_figures(self, frame: Frame, top: LivePanes) -> None:
        result, plan = frame.result, frame.result.plan
        note: str | Text
        if top.bars == "tiers":
            self._draw("work", top.title, lambda w, _: waterfall_lines(frame, w), top.note)
        else:
            self._draw("work", top.title, partial(live_steps.step_lines, frame), top.note)
        if top.side_rows:
            self._draw("workers", top.side_title, lambda w, _: live_figures.row_lines(top, w))
        else:
            ranks = count_of(plan.ranks, "rank")
            self._draw("workers", top.side_title, partial(live_steps.runner_lines, frame), ranks)
        note = live_figures.traffic_note(frame)
        self._draw(
            "traffic",
            "Traffic",
            lambda w, _: live_figures.traffic_lines(frame, w, top.shows_ops),
            note,
        )
        note = live_figures.client_note(result)
        self._draw("client", "Client", lambda w, _: live_figures.client_lines(frame, w), note)
        counts, findings = live_figures.outcome_counts(result), live_figures.finding_lines
        self._draw("findings", "Findings", lambda *_: findings(result), counts)
        if self._strip.display:
            first = next(findings(result), Text())
            self._strip.update(
                Fitted(lambda w, _: [spread_out(first.copy(), counts, w)]), layout=False
            )

    def _draw_charts(self, frame: Frame) -> None:
        state, result = frame.state, frame.result
        # The lowest tier that is really timed; None for a run without I/O.
        tier = next((n for n, one in reversed(result.tiers.items()) if not one.modelled), None)
        name = TIER_NAMES[tier or "storage"]
        bandwidth = Curve("", {}, when_empty="Modelled tiers claim no bandwidth.")
        if tier:
            bandwidth = bandwidth_curve(state, tier)
        self._chart("bandwidth", f"{name} bandwidth", bandwidth)
        room = self.app.size.width // (1 if self._zoomed else 6)
        latency = latency_curve(state, tier or "", room)
        self._chart("latency", f"{name} latency", latency)
        timed = result.tiers[tier] if tier else next(iter(result.tiers.values()))
        self._chart("distribution", "Latency distribution", histogram_curve(timed))

    def _chart(self, name: str, title: str, curve: Curve) -> None:
        if self._panes[name].display:
            # The bandwidth chart's legend explains the shading for both.
            explained = curve if name == "bandwidth" else replace(curve, untimed=())
            legend = Chart(explained).legend(self.app.no_color)
            self._panes[name].show(title, Chart(curve, with_legend=False), legend)
