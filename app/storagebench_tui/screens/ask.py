"""The opening screen: the questions that the product answers."""

from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.widgets import OptionList, Static

from storagebench.workloads import TOPICS, Topic
from storagebench_tui.report.text import MUTED, line, plain
from storagebench_tui.screens.base import MainScreen
from storagebench_tui.widgets.lists import RowList


class AskScreen(MainScreen):
    HELP = (
        "Choose a question. Each leads to a short form, with its answer or its plan beside it. "
        "Nothing is written to your storage until you start a run."
    )
    AUTO_FOCUS = "RowList"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "choose", "Choose", priority=True, id="ask.choose"),
        Binding("p", "app.show('run')", "Presets", tooltip="Run any preset", id="ask.presets"),
    ]

    def __init__(self) -> None:
        super().__init__()
        self._rows = RowList()
        self._about = Static(id="about")

    def compose_body(self) -> ComposeResult:
        with Vertical(classes="pane") as pane:
            pane.border_title = "What do you want to find out?"
            yield self._rows
            yield self._about

    def on_mount(self) -> None:
        width = max(len(topic.question) for topic in TOPICS) + 4
        rows = {t.question: line(t.question.ljust(width), (t.takes, MUTED)) for t in TOPICS}
        self._rows.show({"": rows})

    @property
    def _topic(self) -> Topic:
        return TOPICS[self._rows.highlighted or 0]

    def on_option_list_option_highlighted(self, _: OptionList.OptionHighlighted) -> None:
        self._about.update(plain(self._topic.about), layout=False)

    def on_option_list_option_selected(self) -> None:
        self.action_choose()

    def action_choose(self) -> None:
        self.shell.open_topic(self._topic)
