"""The pane that lists presets, with its filter."""

from collections.abc import Mapping
from contextlib import suppress

from textual.app import ComposeResult
from textual.containers import Vertical

from storagebench.errors import Refused
from storagebench.runs.setup.preset_files import Kind, TomlDocument, list_files, user_folder
from storagebench_tui.report.text import plain
from storagebench_tui.widgets.lists import ListFilter, RowList

FIRST_PRESET = "quickstart"


def names_by_origin(kind: Kind = "preset") -> tuple[list[str], list[str]]:
    """The user's own, then the bundled ones."""
    files, own_folder = list_files(kind), user_folder(kind)
    names = sorted(files, key=lambda name: name != FIRST_PRESET)
    own = [name for name in names if files[name].parent == own_folder]
    return own, [name for name in names if name not in own]


def description_of(name: str, kind: Kind = "preset") -> str:
    with suppress(Refused, KeyError):
        return str(TomlDocument.read(list_files(kind)[name]).values.get("description", ""))
    return ""


class PresetList(Vertical):
    BORDER_TITLE = "Presets"

    def __init__(self) -> None:
        super().__init__(classes="pane")
        self.rows = RowList()
        self.filter = ListFilter(self.rows)
        self._groups: Mapping[str, Mapping[str, str]] = {}

    def compose(self) -> ComposeResult:
        yield self.filter
        yield self.rows

    def show(self, groups: Mapping[str, Mapping[str, str]], current: str | None) -> None:
        """Names by heading and key."""
        if groups == self._groups and current == self.rows.current:
            return
        self._groups = groups
        if current and not any(
            self.filter.lets_through(rows[current]) for rows in groups.values() if current in rows
        ):
            with self.filter.prevent(ListFilter.Changed):
                self.filter.value = ""
            self.filter.display = self.filter.has_focus
        self._show_matches(current)

    def _show_matches(self, current: str | None) -> None:
        matches = {
            heading: {
                key: plain(name) for key, name in rows.items() if self.filter.lets_through(name)
            }
            for heading, rows in self._groups.items()
        }
        self.rows.show(matches, current)
        self.border_subtitle = "" if any(matches.values()) else "no match; esc clears"

    def on_input_changed(self, event: ListFilter.Changed) -> None:
        event.stop()
        self._show_matches(self.rows.current)
