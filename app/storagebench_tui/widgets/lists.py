"""A list of named rows under headings, with a marker at the cursor, and a filter for it."""

from collections.abc import Mapping
from typing import ClassVar

from rich.text import Text
from textual.binding import Binding, BindingType
from textual.widgets import Input, OptionList
from textual.widgets.option_list import Option

from storagebench_tui.report.text import line


class RowList(OptionList):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("j", "cursor_down", show=False),
        Binding("k", "cursor_up", show=False),
    ]

    def __init__(self, id: str | None = None) -> None:
        super().__init__(id=id, compact=True)
        self._rows: dict[str, Text] = {}
        self._marked: str | None = None

    @property
    def current(self) -> str | None:
        return self.highlighted_option.id if self.highlighted_option else None

    def show(self, groups: Mapping[str, Mapping[str, Text]], current: str | None = None) -> None:
        """Rows by heading and key. The cursor goes to `current`, or else to the first."""
        self._rows = {key: text for rows in groups.values() for key, text in rows.items()}
        self._marked = None
        options: list[Option] = []
        for heading, rows in groups.items():
            if heading and rows:
                gap = "\n" if options else ""
                options.append(Option(Text(f"{gap}  {heading.upper()}"), disabled=True))
            options += [Option(line("  ", text), key) for key, text in rows.items()]
        self.set_options(options)
        if self._rows:
            key = current if current in self._rows else next(iter(self._rows))
            self.highlighted = self.get_option_index(key)

    def watch_highlighted(self, highlighted: int | None) -> None:
        super().watch_highlighted(highlighted)
        for key, marker in ((self._marked, "  "), (self.current, "▸ ")):
            if key in self._rows:
                self.replace_option_prompt(key, line(marker, self._rows[key]))
        self._marked = self.current


class ListFilter(Input):
    """Hidden until it is used. Sits above a `RowList`, which the arrow keys still move."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape", "leave", "Clear filter"),
        Binding("down", "move(1)", show=False),
        Binding("up", "move(-1)", show=False),
    ]

    def __init__(self, rows: RowList) -> None:
        super().__init__(placeholder="filter", compact=True)
        self.display = False
        self._rows = rows

    def open(self) -> None:
        self.display = True
        self.focus()

    def lets_through(self, *texts: str) -> bool:
        return all(word in " ".join(texts).lower() for word in self.value.lower().split())

    def action_move(self, rows: int) -> None:
        (self._rows.action_cursor_down if rows > 0 else self._rows.action_cursor_up)()

    def action_leave(self) -> None:
        self.value = ""
        self._rows.focus()
        self.display = False

    async def action_submit(self) -> None:
        self._rows.focus()
        self.display = bool(self.value)
