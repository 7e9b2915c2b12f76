"""The top line: the screens with their keys, and how a run in progress is doing."""

from textual.app import ComposeResult
from textual.containers import Horizontal
from textual.widgets import Static

# The mode `run` is the class `RunScreen` in `screens/run.py`, and so on.
MODES = ("run", "live", "results", "check", "presets")
# Their keys count from 0.
TABS = ("ask", *MODES)


def screen_class_name(mode: str) -> str:
    return f"{mode.title()}Screen"


class Tab(Static):
    ALLOW_SELECT = False

    def __init__(self, mode: str, *, current: bool) -> None:
        key = TABS.index(mode)
        # Brackets take the place of the highlight where there is no colour.
        label = f"[{key} {mode.title()}]" if current else f" {key} {mode.title()} "
        plain = self.app.no_color or not current
        super().__init__(label if plain else f" {label[1:-1]} ", markup=False)
        self.set_class(current, "-current")
        self._mode = mode

    async def on_click(self) -> None:
        await self.app.run_action(f"show('{self._mode}')")


class TabBar(Horizontal):
    def __init__(self, screen_class: str) -> None:
        super().__init__()
        # Advice is reached from a question, and has no tab of its own.
        self._screen_class = screen_class.replace("Advice", "Ask")

    def compose(self) -> ComposeResult:
        yield Static("storagebench", id="brand")
        for mode in TABS:
            yield Tab(mode, current=screen_class_name(mode) == self._screen_class)
        yield Static(id="status", markup=False)

    def on_mount(self) -> None:
        self.watch(self.app, "status", self._show_status)

    def _show_status(self, status: str) -> None:
        self.query_one("#status", Static).update(status, layout=False)
