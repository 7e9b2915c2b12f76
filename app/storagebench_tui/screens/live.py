"""The Live screen: a run as it goes, or replayed from its folder."""

from functools import partial
from typing import ClassVar

from rich.console import Group, RenderableType
from rich.rule import Rule
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.widgets import Static

from storagebench.formats.tables import printable
from storagebench.harness.heartbeat import HEARTBEAT_SECONDS
from storagebench.runs.setup.series import describe_place
from storagebench.runs.stored.history import StoredRun, read_result
from storagebench.view import Findings, Note, Pairs
from storagebench_tui.report.blocks import draw, draw_all
from storagebench_tui.report.result import result_blocks
from storagebench_tui.report.stored_run import batch_of, is_series, selection_blocks
from storagebench_tui.report.text import TRACK, Fitted
from storagebench_tui.screens.base import MainScreen
from storagebench_tui.watch import Frame, Watch
from storagebench_tui.widgets.dashboard import Dashboard
from storagebench_tui.widgets.live_figures import headline_lines
from storagebench_tui.widgets.reading_pane import ReadingPane

NOTHING_TO_WATCH = """Nothing is being watched.

Start a run on the Run screen (1), replay one from Results (3),
or press a to attach to one that was left running."""
# However long the run, a replay takes at most this long, and this many key presses to cross.
REPLAY_SECONDS = 60
SEEK_STEPS = 40
_PAGES = {"findings": "Findings", "report": "Results"}


def _zoom_key(key: str, pane: str, name: str, what: str) -> Binding:
    tooltip = f"Enlarge {what}"
    return Binding(key, f"zoom('{pane}')", name, show=False, tooltip=tooltip, id=f"live.{pane}")


class LiveScreen(MainScreen):
    HELP = (
        "The run is a process of its own: freezing the view, or leaving, does not touch it. "
        "Mean rates and percentiles cover the timed phases so far. A dash means too few samples."
    )
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape", "unzoom", "Back", tooltip="Back to all panes", id="live.back"),
        Binding("x", "stop", "Stop", tooltip="Stop the run, keeping its figures", id="live.stop"),
        Binding("space", "freeze", "Freeze", tooltip="Hold the view, or let go", id="live.freeze"),
        Binding("space", "play", "Play", tooltip="Play or pause a finished run", id="live.play"),
        Binding("[", "seek(-1)", "Seek back", show=False, id="live.earlier"),
        Binding("]", "seek(1)", "Seek", key_display="[ ]", tooltip="Seek back or on", id="live.on"),
        Binding("home", "rewind", "To the start", show=False, id="live.start"),
        Binding("end", "catch_up", "To the end", show=False, id="live.end"),
        Binding("n", "next_run", "Next", tooltip="The next run of a preset", id="live.next"),
        _zoom_key("w", "work", "Workload", "the workload's tiers or steps, and its ranks"),
        _zoom_key("t", "traffic", "Traffic", "the table of rates and percentiles"),
        _zoom_key("b", "bandwidth", "Bandwidth", "the bandwidth chart"),
        _zoom_key("l", "latency", "Latency", "the latency chart"),
        _zoom_key("d", "distribution", "Distribution", "the latency distribution"),
        _zoom_key("c", "client", "Client", "the client's CPU, memory, device and network"),
        _zoom_key("f", "findings", "Findings", "the findings, with their remedies"),
        Binding("v", "next_pane", "View", tooltip="Enlarge each pane in turn", id="live.view"),
        Binding("r", "zoom('report')", "Report", tooltip="What the run found", id="live.report"),
        Binding("enter", "results", "Open in Results", show=False, id="live.results"),
        Binding("a", "attach", "Attach", tooltip="Watch a run that is going on", id="live.attach"),
        Binding("y", "command", "Copy command", show=False, id="live.command"),
    ]

    def __init__(self) -> None:
        super().__init__()
        self._watch: Watch | None = None
        self.frame: Frame | None = None
        self._index = 0
        # The time in the run that is shown; None follows its end.
        self._at: float | None = None
        self._playing = False
        # Whether to move on when the run ends: to the next run, and at last to the results.
        self._following = False
        self._reading = False
        self._zoomed: str | None = None
        self._shown_keys: object = None

    def compose_body(self) -> ComposeResult:
        yield Static(NOTHING_TO_WATCH, id="waiting", classes="hint", markup=False)
        yield Static(id="headline")
        yield Dashboard()
        with ReadingPane(id="page", classes="pane"):
            yield Static()

    def on_mount(self) -> None:
        self._draw()
        self.set_interval(HEARTBEAT_SECONDS, self._tick)
        self.app.theme_changed_signal.subscribe(self, lambda _: self._draw())

    def on_screen_resume(self) -> None:
        self._tick()

    def follow(self, watch: Watch, *, replay: bool = False) -> None:
        self._watch, self._zoomed = watch, None
        self._turn_to(0)
        self._at, self._playing, self._following = (0 if replay else None), replay, not replay
        self._say("Starting the run..." if watch.launched else "Opening the run...")
        self._read()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        frame, watch = self.frame, self._watch
        if action not in _OWN_ACTIONS:
            return super().check_action(action, parameters)
        if frame is None or watch is None:
            return action == "attach" or (action == "stop" and self.shell.is_running_batch)
        return {
            "unzoom": self._zoomed is not None,
            "stop": frame.goes_on,
            "freeze": frame.goes_on,
            "play": not frame.goes_on,
            "seek": not frame.goes_on or self._at is not None,
            "next_run": len(watch.folders) > 1 and not frame.goes_on,
            "attach": not frame.goes_on and (self.shell.is_running_batch or not watch.launched),
            "zoom": parameters != ("report",) or not frame.is_live,
        }.get(action, True)

    def _turn_to(self, index: int) -> None:
        self._index, self._at, self._playing = index, None, False

    def _say(self, message: str) -> None:
        self.frame = None
        self.query_one("#waiting", Static).update("\n".join(map(printable, message.split("\n"))))
        self._draw()

    def _tick(self) -> None:
        frame = self.frame
        if self._reading or self.app.current_mode != "live":
            return
        if self._playing and frame and self._at is not None:
            self._move_to(self._at + HEARTBEAT_SECONDS * max(frame.last_t / REPLAY_SECONDS, 1))
        elif self._following or (frame and frame.goes_on):
            self._read()

    def _read(self) -> None:
        if self._watch:
            self._reading = True
            work = partial(self._watch.frame, self._index, self._at)
            self.background("frame", work, self._arrived, self._failed)

    def _failed(self, message: str) -> None:
        self._reading = self._following = self._playing = False
        self._say(f"{message}\n\nStart another on the Run screen (1), or pick one in Results (3).")

    def _arrived(self, frame: Frame | None) -> None:
        self._reading = False
        if frame is None or self._watch is None:
            return
        is_first, self.frame = self.frame is None, frame
        launched = self._watch.launched
        if is_first and not (frame.goes_on or launched):
            self._following = False
        self._draw()
        if not self._following or frame.is_live or self._at is not None:
            return
        if frame.next_has_started:
            self._turn_to(self._index + 1)
            self._read()
        elif not frame.goes_on:
            self._following = False
            self._zoom("report")
            if launched and (refusal := launched.refusal()):
                self.shell.show_error(refusal)

    def _draw(self) -> None:
        frame, on_page = self.frame, self._zoomed in _PAGES
        headline, page = self.query_one("#headline", Static), self.query_one("#page")
        dashboard = self.query_one(Dashboard)
        self.query_one("#waiting").display = frame is None
        headline.display = frame is not None
        page.display = frame is not None and on_page
        dashboard.display = frame is not None and not on_page
        keys = (
            frame and (frame.is_live, frame.goes_on),
            self._zoomed,
            self._at is None,
            self._watch,
        )
        if keys != self._shown_keys:
            self._shown_keys = keys
            self.refresh_bindings()
        if frame is None:
            return
        view, place = self._view(frame), self._place(frame)
        headline.update(Fitted(lambda w, _: headline_lines(frame, view, place, w)), layout=False)
        if self._zoomed == "findings":
            self._fill_page(draw(Findings(frame.result.findings)))
        elif not on_page:
            dashboard.show(frame, self._zoomed)

    def _view(self, frame: Frame) -> str:
        if frame.goes_on and self.shell.is_stopping:
            return "stopping"
        if self._at is None:
            is_between = frame.goes_on and not frame.is_live and frame.state.started.next_folder
            return "between runs" if is_between and not frame.result.partial else ""
        return "frozen" if frame.goes_on else "replay" if self._playing else "paused"

    def _place(self, frame: Frame) -> str:
        folders = self._watch.folders if self._watch else []
        ids = [folder.id for folder in folders]
        parts = [frame.result.preset, describe_place(frame.result.labels)]
        if len(ids) > 1 and frame.result.id in ids:
            # A folder names only the next run, so one who attaches cannot know the total.
            total = f" of {len(ids)}" if self._watch and self._watch.launched else ""
            parts.append(f"run {ids.index(frame.result.id) + 1}{total}")
        return " · ".join(filter(None, parts))

    def _zoom(self, pane: str | None) -> None:
        self._zoomed = pane
        self._draw()
        page = self.query_one("#page")
        self.set_focus(page if pane in _PAGES else None)
        if pane in _PAGES:
            page.border_title = _PAGES[pane]
            page.scroll_home(animate=False)
        if pane == "report" and self._watch:
            self._fill_page("Reading the results...")
            self.background("report", partial(_reports, self._watch), self._show_report)

    def _show_report(self, report: RenderableType) -> None:
        if self._zoomed == "report":
            self._fill_page(report)

    def _fill_page(self, content: RenderableType) -> None:
        self.query_one("#page > Static", Static).update(content)

    def _move_to(self, t: float) -> None:
        if frame := self.frame:
            self._at = max(t, 0) if t < frame.last_t else None
            self._playing = self._playing and self._at is not None
            if self._zoomed == "report":
                self._zoom(None)
            self._read()

    def action_zoom(self, pane: str) -> None:
        self._zoom(None if pane == self._zoomed else pane)

    def action_unzoom(self) -> None:
        self._zoom(None)

    def action_next_pane(self) -> None:
        order = [None, "work", "bandwidth", "latency", "distribution", "client", "findings"]
        position = order.index(self._zoomed) if self._zoomed in order else -1
        self._zoom(order[(position + 1) % len(order)])

    def action_freeze(self) -> None:
        if self.frame:
            self._at = self.frame.state.t if self._at is None else None
            self._draw()

    def action_play(self) -> None:
        self._playing = not self._playing
        self._move_to(self._at or 0)

    def action_seek(self, direction: int) -> None:
        if frame := self.frame:
            step = max(frame.last_t / SEEK_STEPS, HEARTBEAT_SECONDS)
            self._move_to((frame.last_t if self._at is None else self._at) + direction * step)

    def action_rewind(self) -> None:
        self._move_to(0)

    def action_catch_up(self) -> None:
        self._move_to(float("inf"))

    def action_next_run(self) -> None:
        if self._watch:
            following = self._watch.following(self._index)
            self._turn_to(self._index + 1 if following and following.path.exists() else 0)
            self._zoom(None if self._zoomed == "report" else self._zoomed)
            self._read()

    def action_stop(self) -> None:
        if self._watch:
            self.shell.confirm_stop(
                None if self._watch.launched else self._watch.folders[self._index]
            )

    def action_attach(self) -> None:
        self.shell.offer_live_runs(asked=True)

    async def action_results(self) -> None:
        if self._watch:
            await self.shell.open_result(self._watch.folders[self._index])

    def action_command(self) -> None:
        if self._watch:
            self.shell.show_shell_words("runs", "watch", str(self._watch.folders[self._index].path))


_OWN_ACTIONS = {n.removeprefix("action_") for n in vars(LiveScreen) if n.startswith("action_")}


def _reports(watch: Watch) -> RenderableType:
    """The summary of a repeat or a sweep, or else each run's results."""
    folders = [folder for folder in watch.folders if folder.events_path.exists()]
    if not folders:
        raise watch.folders[0].deleted()
    runs = [StoredRun(read_result(folder), folder) for folder in folders]
    summary = partial(draw_all, with_details=False, hint="Press enter, then m, for the details.")
    if is_series(selection := batch_of(runs)):
        return summary(selection_blocks(selection))
    # On a small screen the first report hides the others, so their answers lead.
    answers = Pairs([(run.result.workload, Note(run.result.answer, "heading")) for run in runs])
    parts: list[RenderableType] = [draw(answers)] if len(runs) > 1 else []
    for run, folder in zip(runs, folders, strict=True):
        parts += [Rule(style=TRACK)] * bool(parts)
        parts.append(summary(result_blocks(run.result, folder.path)))
    return Group(*parts)
