"""The help overlay and the command palette, both made from the bindings in force."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, ClassVar, cast

from rich.console import Group
from rich.table import Table
from rich.text import Text
from textual.actions import parse as parse_action
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.command import DiscoveryHit, Hit, Hits, Provider
from textual.content import Content
from textual.dom import DOMNode
from textual.widgets import Static

from storagebench.formats.tables import printable
from storagebench.harness.result import NOTICE
from storagebench_tui.report.text import MUTED
from storagebench_tui.screens.base import MainScreen, PaletteEntry
from storagebench_tui.screens.dialogs import Dialog
from storagebench_tui.widgets.reading_pane import ReadingPane

if TYPE_CHECKING:
    from storagebench_tui.app import StorageBenchApp

_MOVING = {
    "0 to 5": "Ask, Run, Live, Results, Check, Presets",
    "tab, arrows": "Next pane or field; next row (also j and k)",
    "esc": "Clear notices; leave a text field, where letters are typed, not obeyed",
    "^p": "Command palette: every action, preset and setting by name",
}


def described_bindings(owner: DOMNode) -> dict[str, list[Binding]]:
    """By action: those that the class declares with a description."""
    by_action: dict[str, list[Binding]] = {}
    for binding in Binding.make_bindings(owner.BINDINGS):
        if binding.description:
            by_action.setdefault(binding.action, []).append(binding)
    return by_action


def _meaning(binding: Binding) -> str:
    """The footer's word, and what the tooltip adds to it."""
    name, more = binding.description, binding.tooltip
    if not more or more.startswith(name.split()[0]):
        return more or name
    joint = "," if more.startswith("Or ") else ":"
    return f"{name}{joint} {more[0].lower() + more[1:] if more[:2].istitle() else more}"


class Help(Dialog):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("question_mark,f1,q", "dismiss(None)")]
    KEYS = "arrows scroll · esc close"

    def __init__(self, about: MainScreen) -> None:
        super().__init__(f"Help: {type(about).__name__.removesuffix('Screen')}")
        self._about = about

    def compose_answer(self) -> ComposeResult:
        keys = Table.grid(padding=(0, 2))
        keys.add_column(style="bold blue", justify="right", no_wrap=True)
        keys.add_column()
        for row in self._rows(self._about):
            keys.add_row(*map(Text, row))
        keys.add_row()
        for row in (*_MOVING.items(), *self._rows(self.app)):
            keys.add_row(*map(Text, row))
        with ReadingPane():
            yield Static(Group(Text(self._about.HELP), "", keys, "", Text(NOTICE, MUTED)))

    def _rows(self, owner: DOMNode) -> Iterator[tuple[str, str]]:
        for action, bindings in described_bindings(owner).items():
            if not action.startswith("show(") or owner is not self.app:
                keys = dict.fromkeys(map(self.app.get_key_display, bindings))
                yield ", ".join(keys), _meaning(bindings[0])


class Commands(Provider):
    async def startup(self) -> None:
        self._actions = list(self._of_bindings())
        shell = cast("StorageBenchApp", self.app)
        self._named = list(shell.palette_entries())
        if isinstance(self.screen, MainScreen):
            with shell.guard():
                self._named += self.screen.palette_entries()

    async def discover(self) -> Hits:
        for entry in self._actions:
            yield DiscoveryHit(Content(entry.title), entry.callback, help=_literal(entry.help))

    async def search(self, query: str) -> Hits:
        fuzzy = self.matcher(query).fuzzy_search
        for entry in (*self._actions, *self._named):
            title = printable(entry.title)
            score, offsets = fuzzy.match(query, title)
            if score:
                shown = Content(title)
                for offset in offsets:
                    shown = shown.stylize("bold underline", offset, offset + 1)
                yield Hit(score, shown, entry.callback, help=_literal(entry.help))

    def _of_bindings(self) -> Iterator[PaletteEntry]:
        owners = [self.screen] if isinstance(self.screen, MainScreen) else []
        for owner in (*owners, self.app):
            for action, (binding, *_) in described_bindings(owner).items():
                _, name, parameters = parse_action(action)
                if owner.check_action(name, parameters):
                    title = f"{binding.description}  ({self.app.get_key_display(binding)})"
                    run = partial(self.app.run_action, action, owner)
                    yield PaletteEntry(title, binding.tooltip, run)


def _literal(text: str) -> str:
    """The palette reads help as markup."""
    return Content(printable(text)).markup
