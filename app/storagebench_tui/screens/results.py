"""The Results screen: the history beside a run's report, a comparison, or data to clean up."""

import shlex
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import ClassVar, cast

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical
from textual.widgets import Input, Static

from storagebench.runs.record.folder import RunFolder
from storagebench.runs.setup.request import default_results_dir
from storagebench.runs.stored.compare import compare
from storagebench.runs.stored.history import list_folders, running_folders
from storagebench.runs.stored.listing import Listing, ListingCache
from storagebench.runs.stored.trend import find_trend, trend_blocks
from storagebench.units import count_of
from storagebench.version import APP_NAME
from storagebench.view import Block, Note, is_detail
from storagebench_tui.report.blocks import draw_all
from storagebench_tui.report.comparison import comparison_blocks
from storagebench_tui.report.stored_run import selection_blocks
from storagebench_tui.report.text import plain
from storagebench_tui.screens import results_actions
from storagebench_tui.screens.base import MainScreen, PaletteEntry
from storagebench_tui.screens.results_list import Entry, HistoryList
from storagebench_tui.widgets.lists import ListFilter, RowList
from storagebench_tui.widgets.reading_pane import ReadingPane

_RUNS_IN_PALETTE = 60
_REFRESH_SECONDS = 3
_NO_RUNS = "No runs yet.\nPress 1, choose a preset, and start it with ctrl+r."
_NO_MATCH = "No run fits the filter.\nPress esc to clear it."
_MORE_HINT = "Press m for more: every figure, check and setting."
# Narrower than this, the list goes above the report, so that both have room for their figures.
_SIDE_BY_SIDE_COLUMNS = 150
_NEEDS_A_RUN = ("mark", "compare", "trend", "export", "replay", "rerun", "open")


class ResultsScreen(MainScreen):
    HELP = (
        "Every stored run, the newest first. A series row stands for all the runs of one repeat, "
        "sweep or preset. To compare, mark the baseline with space, then the others, and press c. "
        "The line above the keys is the same step as a command."
    )
    AUTO_FOCUS = "HistoryList"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "open", "Open", show=False, tooltip="Read the report", id="results.open"),
        Binding("escape", "back", "Back", tooltip="Or clear marks", id="results.back"),
        Binding("m", "more", "More", tooltip="Show or fold the details", id="results.more"),
        Binding("x", "stop", "Stop", tooltip="This running run", id="results.stop"),
        Binding("space", "mark", "Mark", tooltip="To compare or export", id="results.mark"),
        Binding("c", "compare", "Compare", tooltip="With the first mark", id="results.compare"),
        Binding("t", "trend", "Trend", tooltip="Again for the next figure", id="results.trend"),
        Binding("e", "export", "Export", tooltip="HTML, XLSX, CSV or JSON", id="results.export"),
        Binding("slash", "filter", "Filter", tooltip="By any word of a run", id="results.filter"),
        Binding("p", "replay", "Replay", tooltip="Or watch a running run", id="results.replay"),
        Binding("r", "rerun", "Rerun", tooltip="As it was, or edited", id="results.rerun"),
        Binding("d", "clean", "Clean", tooltip="Remove data that runs left", id="results.clean"),
        Binding("y", "copy", "Copy command", show=False, id="results.copy"),
        Binding("o", "add_folder", "Open a results folder", show=False, id="results.folder"),
    ]

    def __init__(self) -> None:
        super().__init__()
        self._cache = ListingCache()
        self._listings: list[Listing] | None = None
        self._history = HistoryList()
        # The filter only moves the cursor and hands back the focus, which both lists can do.
        self._filter = ListFilter(cast("RowList", self._history))
        self._detail = ReadingPane(
            Static("Reading the runs...", id="report"), id="detail", classes="pane"
        )
        self._wanted_key: str | None = None
        self._twin: list[str] = ["runs", "list"]
        # True while the pane holds a comparison or a clean-up rather than the cursor's run.
        self._pinned = False
        self._report: list[Block] = []
        self._with_details = False

    def compose_body(self) -> ComposeResult:
        with Horizontal(id="panes", classes="-tight" * self._is_tight):
            with Vertical(id="history", classes="pane") as pane:
                pane.border_title = "Runs"
                yield self._filter
                yield self._history
                yield Static(id="hint", classes="hint")
            yield self._detail
        yield Static(id="twin")

    def on_mount(self) -> None:
        self.query_one("#hint").display = False
        self.set_interval(_REFRESH_SECONDS, self._refresh_if_running)

    @property
    def _is_tight(self) -> bool:
        return self.app.size.width < _SIDE_BY_SIDE_COLUMNS

    def on_resize(self) -> None:
        self.query_one("#panes").set_class(self._is_tight, "-tight")

    def on_screen_resume(self) -> None:
        self.reload()

    def show_run(self, folder: RunFolder) -> None:
        if folder.path.parent not in self.shell.results_dirs:
            self.shell.results_dirs.append(folder.path.parent)
        self._filter.action_leave()
        self._wanted_key, self._pinned = str(folder.path), False
        self.reload()

    def reload(self) -> None:
        dirs, is_first = list(self.shell.results_dirs), self._listings is None
        rows = self.app.size.height

        def read() -> tuple[list[Listing], bool]:
            folders = list_folders(dirs)
            # The newest fill the screen before the rest are read.
            some = folders[-rows:] if is_first else folders
            return self._cache.listings(some), len(some) == len(folders)

        self.background("history", read, self._loaded, self._show_hint)

    def _refresh_if_running(self) -> None:
        running = any(listing.status == "running" for listing in self._listings or ())
        if self.is_active and (running or self.shell.is_running_batch):
            self.reload()

    def _loaded(self, loaded: tuple[list[Listing], bool]) -> None:
        self._listings, is_all = loaded
        wanted = self._wanted_key if is_all else None
        self._list(wanted)
        if not is_all:
            self.call_after_refresh(self.reload)
        elif wanted:
            self._wanted_key = None
            self._show_current()
            self._read()

    def _list(self, key: str | None = None) -> None:
        listings = self._listings or []
        self._history.show(listings, self._filter.value, key)
        self.set_class(not listings, "-empty")
        self._show_hint("" if self._history.current else _NO_MATCH if listings else _NO_RUNS)
        self._count()
        if not (self._history.current or self._pinned):
            self._show_current()

    def _show_hint(self, text: str) -> None:
        hint = self.query_one("#hint", Static)
        hint.update(plain(text))
        hint.display = bool(text)
        self._history.styles.height = 1 if text else "1fr"

    def _count(self) -> None:
        shown = sum(len(entry.listings) == 1 for entry in self._history.entries)
        stored, marked = len(self._listings or ()), len(self._history.marked)
        words = [f"{shown:,} of " * (shown != stored) + count_of(stored, "run")]
        words += [f"{marked} marked"] * bool(marked)
        words += ["enter opens"] * (bool(shown) and self.has_class("-narrow"))
        self.query_one("#history").border_subtitle = " · ".join(words)
        self.refresh_bindings()

    def on_input_changed(self, event: Input.Changed) -> None:
        self._list()

    def on_history_list_moved(self) -> None:
        self.refresh_bindings()
        if self._history.has_focus or not self._pinned:
            self._show_current()

    def _show_current(self) -> None:
        if entry := self._history.current:
            twin = ["runs", "show", self.name_of(entry)]
            self.present(entry.id, lambda: selection_blocks(entry.select()), twin, pinned=False)
        else:
            words = ["runs", "list", *self._filter.value.split()]
            self.present("Report", lambda: [Note("Choose a run.", "dim")], words, pinned=False)

    def present(
        self,
        title: str,
        report: Callable[[], Iterable[Block]],
        twin: list[str],
        *,
        pinned: bool = True,
    ) -> None:
        """Fill the pane with what `report` makes, off the UI's thread."""

        def show(blocks: list[Block]) -> None:
            if self._detail.border_title != plain(title).markup:
                self._detail.scroll_home(animate=False)
            self._detail.border_title = plain(title)
            self._report = blocks
            self._draw_report()

        self._pinned = pinned
        self.show_twin(twin)
        self.background(
            "report", lambda: list(report()), show, lambda message: show([Note(message, "bad")])
        )
        if pinned:
            self._read()

    def _draw_report(self) -> None:
        report = draw_all(self._report, with_details=self._with_details, hint=_MORE_HINT)
        self.query_one("#report", Static).update(report)
        self.refresh_bindings()

    def action_more(self) -> None:
        self._with_details = not self._with_details
        self._draw_report()

    def show_twin(self, words: list[str]) -> None:
        self._twin = words
        command = plain(f" {shlex.join([APP_NAME, *words])}")
        self.query_one("#twin", Static).update(plain("") + plain("y copies:", "bold") + command)

    @staticmethod
    def name_of(entry: Entry) -> str:
        """What a command calls it: its id, or outside the usual folder its path."""
        return entry.id if Path(entry.key).parent == default_results_dir() else entry.key

    def _read(self) -> None:
        self.add_class("-reading")
        self._detail.focus()
        self.refresh_bindings()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        entry, reading = self._history.current, self.has_class("-reading")
        running = bool(entry and entry.is_running)
        if action == "back":
            return reading or bool(self._history.marked or self._filter.value)
        if action == "more":
            is_shown = reading or not self.has_class("-narrow")
            return is_shown and any(map(is_detail, self._report))
        if action in ("stop", "rerun"):
            return bool(entry) and running == (action == "stop")
        if action in ("mark", "filter") and reading and self.has_class("-narrow"):
            return False
        return bool(entry) if action in _NEEDS_A_RUN else True

    def palette_entries(self) -> Iterator[PaletteEntry]:
        for entry in self._history.entries[:_RUNS_IN_PALETTE]:
            go = partial(self.show_run, RunFolder(Path(entry.key)))
            yield PaletteEntry(f"Run {entry.id}", entry.describe(), go)

    def action_open(self) -> None:
        if self._history.has_focus:
            self._show_current()
            self._read()

    def action_back(self) -> None:
        if self.has_class("-reading"):
            self.remove_class("-reading")
        elif self._filter.value:
            self._filter.action_leave()
        else:
            self._history.clear_marks()
        self._history.focus()
        self._show_current()
        self._count()

    def action_filter(self) -> None:
        self._filter.open()

    def action_mark(self) -> None:
        self._history.toggle_mark()
        self._count()

    def action_copy(self) -> None:
        self.shell.show_shell_words(*self._twin)

    def chosen(self) -> list[Entry]:
        """The marked entries, or else the one at the cursor."""
        fresh = {entry.key: entry for entry in self._history.entries}
        marked = [fresh.get(key, entry) for key, entry in self._history.marked.items()]
        return marked or list(filter(None, [self._history.current]))

    def action_compare(self) -> None:
        entries, current = self.chosen(), self._history.current
        if len(entries) == 1 and current and current.key != entries[0].key:
            entries.append(current)
        if len(entries) < 2:
            self.notify("Mark the baseline with space, move to another run, and press c.")
            return
        twin = ["runs", "compare", *map(self.name_of, entries)]
        selections = (entry.select() for entry in entries)
        self.present("Comparison", lambda: comparison_blocks(compare(list(selections))), twin)

    def action_trend(self) -> None:
        if not (entry := self._history.current):
            return
        keys = list(dict.fromkeys(metric.key for one in entry.listings for metric in one.headline))
        if not keys:
            self.notify("This run has no headline figure. Move to a completed run, and press t.")
            return
        shown = self._twin[-1] if self._twin[:2] == ["runs", "trend"] else None
        key = keys[(keys.index(shown) + 1) % len(keys)] if shown in keys else keys[0]
        words, home = self._filter.value.split(), Path(entry.key).parent
        place = ["--results-dir", str(home)] * (home != default_results_dir())
        twin = ["runs", "trend", *words, *place, "--like", entry.id, "--figure", key]
        self.present("Trend", lambda: trend_blocks(find_trend(words, key, entry.key, [home])), twin)

    def action_export(self) -> None:
        results_actions.export(self, self.chosen())

    def action_clean(self) -> None:
        results_actions.clean(self, self.chosen())

    def action_add_folder(self) -> None:
        results_actions.add_folder(self)

    def action_rerun(self) -> None:
        if entry := self._history.current:
            results_actions.rerun(self, entry)

    def action_replay(self) -> None:
        if entry := self._history.current:
            folder = (running_folders(entry.folders) or entry.folders)[0]
            if folder.reader().advance(0) is None and not folder.is_live():
                raise folder.unreadable()
            command = shlex.join([APP_NAME, "runs", "watch", self.name_of(entry)])
            self.notify(command, title="The same from a shell", markup=False, timeout=3)
            self.shell.watch_run(folder, replay=not folder.is_live())

    def action_stop(self) -> None:
        if (entry := self._history.current) and (going := running_folders(entry.folders)):
            self.show_twin(["runs", "stop", self.name_of(entry)])
            self.shell.confirm_stop(going[0])
