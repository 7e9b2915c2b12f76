"""Small questions and answers that sit above a screen. Escape leaves each with None."""

from collections.abc import Mapping
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical, VerticalScroll
from textual.screen import ModalScreen
from textual.suggester import Suggester
from textual.widgets import Input, OptionList, Static

from storagebench_tui.report.text import plain
from storagebench_tui.widgets.lists import RowList


class Dialog(ModalScreen[str | None]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "dismiss(None)", "Close")]
    KEYS: ClassVar[str] = "esc close"

    def __init__(self, title: str, message: str = "") -> None:
        super().__init__()
        self._heading = title
        self._message = message

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog") as box:
            box.border_title = plain(self._heading)
            box.border_subtitle = self.KEYS
            if self._message:
                lines = Text("\n").join(map(plain, self._message.split("\n")))
                yield Static(lines, classes="message")
            yield from self.compose_answer()

    def compose_answer(self) -> ComposeResult:
        yield from ()


class Ask(Dialog):
    KEYS = "enter accept · esc cancel"

    def __init__(
        self, title: str, prompt: str, value: str = "", suggester: Suggester | None = None
    ) -> None:
        super().__init__(title, prompt)
        self._suggester = suggester
        self._value = value

    def compose_answer(self) -> ComposeResult:
        yield Input(self._value, suggester=self._suggester, compact=True)

    def on_input_submitted(self, event: Input.Submitted) -> None:
        event.stop()
        self.dismiss(event.value.strip() or None)


class Choose(Dialog):
    """Answers with the key of the chosen label."""

    KEYS = "enter choose · esc cancel"

    def __init__(self, title: str, message: str, labels: Mapping[str, str]) -> None:
        super().__init__(title, message)
        self._labels = labels

    def compose_answer(self) -> ComposeResult:
        yield RowList()

    def on_mount(self) -> None:
        self.query_one(RowList).show({"": {key: plain(v) for key, v in self._labels.items()}})

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        event.stop()
        self.dismiss(event.option_id)


class ShowCommand(Dialog):
    """Not every terminal lets a program fill the clipboard, so the text is shown as well."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("enter,y,q", "dismiss(None)", "Close")]

    def __init__(self, command: str) -> None:
        super().__init__("The same from a shell", "Copied, if your terminal allows it.")
        self._command = command

    def compose_answer(self) -> ComposeResult:
        with VerticalScroll(classes="command"):
            yield Static(plain(self._command))
