"""The app: its screens, the keys that work everywhere, and the run that it started."""

import shlex
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, cast

from rich.text import Text
from textual.binding import Binding, BindingType
from textual.dom import DOMNode
from textual.events import Key
from textual.reactive import var
from textual.screen import Screen
from textual.theme import Theme

from storagebench.errors import Refused
from storagebench.runs.record.folder import RunFolder
from storagebench.runs.running.batch import Batch
from storagebench.runs.running.detached import DetachedBatch
from storagebench.runs.setup.preset_files import list_files
from storagebench.runs.setup.request import RunRequest, default_results_dir
from storagebench.version import APP_NAME
from storagebench.workloads import TOPICS, Topic
from storagebench_tui import themes
from storagebench_tui.screens.base import MainScreen, PaletteEntry, explain, in_thread
from storagebench_tui.screens.dialogs import Choose, Dialog, ShowCommand
from storagebench_tui.screens.help import Commands, Help
from storagebench_tui.typeahead import TypeaheadApp
from storagebench_tui.watch import Watch, live_runs
from storagebench_tui.widgets.dashboard import TALL_ROWS
from storagebench_tui.widgets.tab_bar import TABS, screen_class_name

if TYPE_CHECKING:
    from textual.actions import ActionParseResult

WIDE_COLUMNS = 100


def _new_screen(mode: str) -> Screen[Any]:
    module = import_module(f"storagebench_tui.screens.{mode}")
    return cast("Screen[Any]", getattr(module, screen_class_name(mode))())


class StorageBenchApp(TypeaheadApp):
    TITLE = APP_NAME
    CSS_PATH = "app.tcss"
    MODES: ClassVar = {mode: partial(_new_screen, mode) for mode in (*TABS, "advice")}
    COMMANDS: ClassVar[set[Any]] = {Commands}
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (WIDE_COLUMNS, "-wide")]  # noqa: RUF012
    VERTICAL_BREAKPOINTS = [(0, "-short"), (TALL_ROWS, "-tall")]  # noqa: RUF012
    BINDINGS: ClassVar[list[BindingType]] = [
        *(
            Binding(str(number), f"show('{mode}')", f"Go to {mode.title()}", show=False, id=mode)
            for number, mode in enumerate(TABS)
        ),
        Binding("question_mark,f1", "help", "Help", tooltip="This screen's keys", id="help"),
        Binding("ctrl+t", "flip_theme", "Light or dark", show=False, id="theme"),
        Binding("ctrl+c", "interrupt", show=False, system=True),
        Binding("q", "quit", "Quit", tooltip="Quit; a run can be left running", id="quit"),
        Binding("ctrl+q", "quit", "Quit", show=False, priority=True),
    ]

    # How the run that was started here is doing, for the tab bar.
    status = var("")

    def __init__(
        self, opening: Watch | None = None, *, replay: bool = False, mode: str = "ask"
    ) -> None:
        super().__init__()
        self._first_mode = mode
        self._when_ended: Callable[[RunFolder], object] | None = None
        # Textual greys the screen itself; charts need to know, to tell series apart by shape.
        self.console.no_color = self.no_color
        self.animation_level = "none"
        self.launched = opening.launched if opening else None
        self.is_stopping = False
        self.results_dirs: list[Path] = [default_results_dir()]
        # Edits on the Presets screen, by the file's kind and name.
        self.unsaved_texts: dict[tuple[str, str], str] = {}
        self._opening = opening
        self._opens_replay = replay
        self._quits_when_stopped = False
        for theme in (themes.DARK, themes.LIGHT):
            self.register_theme(theme)
        # Their colours are the terminal's own, which charts cannot blend.
        for name in [name for name in self.available_themes if "ansi" in name]:
            self.unregister_theme(name)
        remembered = themes.remembered_theme() or ""
        self.theme = remembered if remembered in self.available_themes else themes.DARK.name

    async def on_mount(self) -> None:
        self._match_terminal_colours(self.current_theme)
        self.theme_changed_signal.subscribe(self, self._match_terminal_colours, immediate=True)
        self.set_interval(0.5, self._check_batch)
        if self._opening:
            await self._follow(self._opening, replay=self._opens_replay)
        else:
            await self.switch_mode(self._first_mode)
            self.offer_live_runs()

    def _match_terminal_colours(self, theme: Theme) -> None:
        colours = themes.terminal_colours(theme.to_color_system().generate())
        self.ansi_theme_dark = self.ansi_theme_light = colours
        if theme.name != (themes.remembered_theme() or themes.DARK.name):
            themes.remember_theme(theme.name)

    def show_error(self, message: str) -> None:
        self.notify(message, severity="error", timeout=12, markup=False)

    @contextmanager
    def guard(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # noqa: BLE001  (no error closes the app)
            self.show_error(explain(error))

    def ask(self, dialog: Dialog, then: Callable[[str], object]) -> None:
        """Show a dialog, and call `then` with its answer unless that is empty or it is left."""

        def answered(answer: str | None) -> None:
            if answer:
                with self.guard():
                    then(answer)

        self.push_screen(dialog, answered)

    async def run_action(
        self,
        action: "str | ActionParseResult",
        default_namespace: DOMNode | None = None,
        namespaces: Mapping[str, DOMNode] | None = None,
    ) -> bool:
        with self.guard():
            return await super().run_action(action, default_namespace, namespaces)
        return True

    def _fatal_error(self) -> None:
        # Textual's own report lists every local variable, where a key could be.
        self.panic(Text(traceback.format_exc()))

    def palette_entries(self) -> Iterator[PaletteEntry]:
        yield PaletteEntry("Choose a theme", "Among all of Textual's", self.search_themes)
        for topic in TOPICS:
            yield PaletteEntry(topic.question, topic.about, partial(self.open_topic, topic))
        for name in list_files():
            yield PaletteEntry(f"Preset {name}", "Open it in Run", partial(self.edit_run, name))

    async def _open(self, mode: str) -> Any:
        while len(self.screen_stack) > 1:
            await self.pop_screen()
        await self.switch_mode(mode)
        return self.screen

    def on_key(self, event: Key) -> None:
        # At 80x24 two notices cover a third of the screen.
        if event.key == "escape":
            self.clear_notifications()

    async def action_show(self, mode: str) -> None:
        self.clear_notifications()
        await self._open(mode)

    def open_topic(self, topic: Topic, measured: str | None = None) -> None:
        """Go to the form of a question. `measured` is a run for an advice to take speeds from."""

        async def load() -> None:
            with self.guard():
                if topic.command:
                    screen = await self._open("advice")
                    screen.call_later(screen.load, topic, measured)
                elif topic.preset:
                    screen = await self._open("run")
                    screen.call_later(screen.load_topic, topic)
                else:
                    await self._open("check")

        self.call_next(load)

    def edit_run(self, preset: str) -> None:
        """Load a preset, by name or path, in the Run screen."""

        async def load() -> None:
            (await self._open("run")).load(preset)

        self.call_next(load)

    def edit_preset(self, name: str) -> None:
        async def load() -> None:
            (await self._open("presets")).load(name)

        self.call_next(load)

    async def open_result(self, folder: RunFolder) -> None:
        (await self._open("results")).show_run(folder)

    def watch_run(self, folder: RunFolder, replay: bool = False) -> None:
        watch = Watch([folder])
        if self.launched and self.is_running_batch and folder in self.launched.batch.folders:
            watch, replay = Watch(self.launched.batch.folders, self.launched), False
        self.call_next(self._follow, watch, replay=replay)

    async def _follow(self, watch: Watch, *, replay: bool = False) -> None:
        for folder in watch.folders:
            if folder.path.parent not in self.results_dirs:
                self.results_dirs.append(folder.path.parent)
        (await self._open("live")).follow(watch, replay=replay)

    def show_command(self, command: str) -> None:
        self.copy_to_clipboard(command)
        self.push_screen(ShowCommand(command))

    def show_shell_words(self, *words: str) -> None:
        self.show_command(shlex.join([APP_NAME, *words]))

    @property
    def is_running_batch(self) -> bool:
        return self.launched is not None and self.launched.exit_code() is None

    def start(
        self,
        requests: Sequence[RunRequest],
        when_ended: Callable[[RunFolder], object] | None = None,
    ) -> None:
        """Start the runs and watch them. `when_ended` is given the folder of the last."""
        if self.is_running_batch:
            message = "A run is going on, and a second would spoil the figures of both."
            raise Refused(message, "Wait for it, or stop it on the Live screen (2).")
        self.launched, self.is_stopping = DetachedBatch(Batch.of(requests)), False
        self._when_ended = when_ended
        self.call_next(self._follow, Watch(self.launched.batch.folders, self.launched))

    def _check_batch(self) -> None:
        running = self.is_running_batch
        if self._when_ended and self.launched and not running:
            when_ended, self._when_ended = self._when_ended, None
            with self.guard():
                when_ended(self.launched.batch.folders[-1])
        elif self.status and not running and self.current_mode != "live":
            self.notify("The run has ended. Its results are on the Live screen (2).")
        self.is_stopping = self.is_stopping and running
        self.status = ("● stopping" if self.is_stopping else "● running") if running else ""
        if self._quits_when_stopped and not running:
            self.exit()

    def offer_live_runs(self, *, asked: bool = False) -> None:
        async def offer() -> None:
            with self.guard():
                found = await in_thread(lambda: live_runs(self.results_dirs))
                labels = {str(folder.path): f"{folder.id}  {title}" for folder, title in found}
                if labels:
                    message = "Watching it does not disturb it."
                    self.ask(Choose("A run is going on", message, labels), attach)
                elif asked:
                    self.notify("No run is going on.")

        def attach(path: str) -> None:
            self.watch_run(RunFolder(Path(path)))

        self.run_worker(cast("Any", offer))

    def confirm_stop(self, folder: RunFolder | None = None) -> None:
        """Ask, and stop the run in that folder, or else the runs that were started here."""
        stop = folder.request_stop if folder else self._stop_batch
        message = "Its data is removed. The figures so far are kept, marked as partial."
        labels = {"stop": "Stop it", "": "Let it run"}
        self.ask(Choose("Stop the run?", message, labels), lambda _: stop())

    def _stop_batch(self) -> None:
        if self.launched:
            self.is_stopping = True
            self.launched.stop()

    def action_interrupt(self) -> None:
        if self.is_running_batch:
            self.call_next(self.action_quit)
        else:
            self.notify("Press q, or ctrl+q, to quit.")

    async def action_quit(self) -> None:
        if not self.unsaved_texts:
            self._quit_or_ask()
        elif not isinstance(self.screen, Choose):
            names = ", ".join(name for _, name in self.unsaved_texts)
            labels = {"back": "Go to Presets", "quit": "Quit and lose them"}
            self.ask(Choose("Changes are not saved", names, labels), self._answered_about_unsaved)

    def _answered_about_unsaved(self, answer: str) -> None:
        if answer == "quit":
            self._quit_or_ask()
        else:
            self.call_next(self._open, "presets")

    def _quit_or_ask(self) -> None:
        if not self.is_running_batch:
            self.exit()
        elif not isinstance(self.screen, Choose):
            labels = {
                "stop": "Stop it, keep the figures so far, and quit",
                "leave": "Leave it running and quit; attach again later",
                "": "Keep watching",
            }
            self.ask(Choose("The run is still going", "", labels), self._answered_about_run)

    def _answered_about_run(self, answer: str) -> None:
        if answer == "stop":
            self._quits_when_stopped = True
            self._stop_batch()
        else:
            self.exit()

    def action_help(self) -> None:
        if isinstance(self.screen, MainScreen):
            self.push_screen(Help(self.screen))

    def action_flip_theme(self) -> None:
        self.theme = (themes.LIGHT if self.current_theme.dark else themes.DARK).name
