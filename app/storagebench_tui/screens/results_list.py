"""The history on the Results screen: runs by day, with a row above each series' runs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

from rich.text import Text
from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Region, Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip

from storagebench.runs.record.folder import RunFolder
from storagebench.runs.setup.request import batch_id
from storagebench.runs.setup.series import PART_LABEL, REPEAT_LABEL, in_series, swept_values
from storagebench.runs.stored.compare import column_letter
from storagebench.runs.stored.history import Selection, select_folders
from storagebench.runs.stored.listing import Listing
from storagebench.units import count_of
from storagebench_tui.report.history import rates, short_name, short_place, status_word, what_ran
from storagebench_tui.report.text import MUTED, cut, line

# From this width on, a row has room for its bandwidths.
_RATES_WIDTH = 64


@dataclass(frozen=True)
class Entry:
    """A run, or all the runs that one command started."""

    id: str
    listings: tuple[Listing, ...]
    is_member: bool = False

    @property
    def folders(self) -> list[RunFolder]:
        return [listing.folder for listing in self.listings]

    @cached_property
    def key(self) -> str:
        """As a path, which commands take too."""
        return str(self.listings[0].folder.path.with_name(self.id))

    @property
    def is_running(self) -> bool:
        return any(listing.status == "running" for listing in self.listings)

    def select(self) -> Selection:
        return select_folders(self.folders)

    def describe(self) -> str:
        first = self.listings[0]
        if len(self.listings) == 1 and self.is_member and first.workload:
            of_several = PART_LABEL in first.labels or not in_series(first.labels)
            return " ".join(filter(None, (short_place(first), first.title if of_several else "")))
        if len(self.listings) == 1:
            return what_ran(first)
        swept = dict.fromkeys(flag for one in self.listings for flag in swept_values(one.labels))
        repeats = first.labels.get(REPEAT_LABEL, "").partition("/")[2]
        words = [short_name(first), *swept, f"x{repeats}" * bool(repeats)]
        if not in_series(first.labels):
            words.append(f"({count_of(len(self.listings), 'run')})")
        return " ".join(filter(None, words))


def _entries(listings: Sequence[Listing], words: str) -> Iterator[Entry | str]:
    """Newest first, under a heading for each day."""
    batches: dict[tuple[object, str], list[Listing]] = {}
    for listing in listings:
        folder = listing.folder
        place = folder.path.parent, batch_id(folder.id) or folder.id
        batches.setdefault(place, []).append(listing)
    day = None
    for (_, name), members in reversed(batches.items()):
        shown = [one for one in members if one.matches(words)] if words else members
        if shown and (started := members[0].started_at) and started[:10] != day:
            yield (day := started[:10])
        if shown and len(members) > 1:
            yield Entry(name, tuple(members))
        yield from (Entry(one.folder.id, (one,), len(members) > 1) for one in shown)


class HistoryList(ScrollView, can_focus=True):
    """Draws only the rows in view, so that thousands of runs cost no more than ten."""

    COMPONENT_CLASSES: ClassVar[set[str]] = {"history--cursor"}
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("down,j", "cursor_down", show=False),
        Binding("up,k", "cursor_up", show=False),
        Binding("pagedown", "page(1)", show=False),
        Binding("pageup", "page(-1)", show=False),
        Binding("home", "page(-1_000_000)", show=False),
        Binding("end", "page(1_000_000)", show=False),
    ]

    class Moved(Message):
        """The cursor is on another entry, or its entry has changed."""

    def __init__(self) -> None:
        super().__init__()
        # In the order of marking: the first is a comparison's baseline.
        self.marked: dict[str, Entry] = {}
        self._rows: list[Entry | str] = []
        self._cursor = 0

    @property
    def entries(self) -> list[Entry]:
        return [row for row in self._rows if isinstance(row, Entry)]

    @property
    def current(self) -> Entry | None:
        row = self._rows[self._cursor] if self._rows else None
        return row if isinstance(row, Entry) else None

    def show(self, listings: Sequence[Listing], words: str, key: str | None = None) -> None:
        """The cursor goes to `key`, or else stays on its entry."""
        before = self.current
        key = key or (before.key if before else None)
        self._rows = list(_entries(listings, words))
        self.virtual_size = Size(0, len(self._rows))
        keys = [row.key if isinstance(row, Entry) else "" for row in self._rows]
        self._go(keys.index(key) if key in keys else 0, 1, before)

    def toggle_mark(self) -> None:
        if (entry := self.current) and not self.marked.pop(entry.key, None):
            self.marked[entry.key] = entry
        self.refresh()

    def clear_marks(self) -> None:
        self.marked.clear()
        self.refresh()

    def action_cursor_down(self) -> None:
        self._move(1)

    def action_cursor_up(self) -> None:
        self._move(-1)

    def _move(self, rows: int) -> None:
        self._go(self._cursor + rows, 1 if rows > 0 else -1, self.current)

    def action_page(self, pages: int) -> None:
        self._move(pages * max(self.size.height - 1, 1))

    def on_click(self, event: events.Click) -> None:
        self._go(event.y + self.scroll_offset.y, 1, self.current)

    def _go(self, index: int, direction: int, before: Entry | None) -> None:
        index = max(min(index, len(self._rows) - 1), 0)
        if self._rows and isinstance(self._rows[index], str):
            index += direction if index else 1
        self._cursor = index
        # With the row above, which may be its heading.
        self.scroll_to_region(Region(0, max(index - 1, 0), 1, 2), animate=False, immediate=True)
        self.refresh()
        if self.current != before:
            self.post_message(self.Moved())

    def render_line(self, y: int) -> Strip:
        index, width = y + self.scroll_offset.y, self.scrollable_content_region.width
        style = self.rich_style
        if index >= len(self._rows):
            return Strip.blank(width, style)
        row = self._rows[index]
        if isinstance(row, str):
            text = line((cut(row, 12), f"bold {MUTED}"))
            if width >= _RATES_WIDTH:
                text.append(f"{'write':>11} {'read':>11}".rjust(width - 12), MUTED)
        else:
            text = self._entry_line(row, index == self._cursor, width)
            if index == self._cursor:
                style = self.get_component_rich_style("history--cursor")
        return Strip(text.render(self.app.console)).adjust_cell_length(width).apply_style(style)

    def _entry_line(self, entry: Entry, at_cursor: bool, width: int) -> Text:
        marks, first = list(self.marked), entry.listings[0]
        mark = column_letter(marks.index(entry.key)) if entry.key in marks else " "
        is_series = len(entry.listings) > 1
        when = (first.started_at or "")[11:16]
        word, colour = ("series", "blue") if is_series else status_word(first)
        figures = ""
        if width >= _RATES_WIDTH and not is_series:
            figures = " {:>11} {:>11}".format(*rates(first))
        lead = line(
            "▸" if at_cursor else " ",
            (mark, "bold yellow"),
            (
                f" #{entry.id.rpartition('-')[2]}".rjust(6) if entry.is_member else f" {when:5}",
                MUTED,
            ),
            " ",
            (word.ljust(8), colour),
        )
        return line(lead, cut(entry.describe(), width - lead.cell_len - len(figures)), figures)
