"""The bottom line: the keys that apply now."""

from collections.abc import Iterable, Iterator

from rich.style import Style
from rich.text import Text
from textual.binding import ActiveBinding
from textual.events import MouseDown, MouseMove
from textual.widget import Widget

from storagebench_tui.report.text import Fitted, line

_ALWAYS_SHOWN = ("help", "quit")
_GAP = "  "


def _wrapped(labels: Iterable[Text], width: int) -> list[Text]:
    rows: list[Text] = []
    for label in labels:
        if rows and rows[-1].cell_len + len(_GAP) + label.cell_len <= width:
            rows[-1] = line(rows[-1], _GAP, label)
        else:
            rows.append(line(" ", label))
    return rows


class KeyBar(Widget):
    """Where not all fit, a screen's last keys give way to Quit and to Help, which lists them.

    Textual's Footer cannot wrap, and mounts a widget for each key whenever the keys change.
    """

    ALLOW_SELECT = False

    def on_mount(self) -> None:
        self.screen.bindings_updated_signal.subscribe(self, lambda _: self.refresh())

    def render(self) -> Fitted:
        return Fitted(self._lines)

    def _lines(self, width: int, height: int) -> Iterator[Text]:
        labels: dict[str, Text] = {}
        for active in self.screen.active_bindings.values():
            if active.binding.show and active.binding.action not in labels:
                labels[active.binding.action] = self._label(active)
        spare = [action for action in labels if action not in _ALWAYS_SHOWN]
        while len(rows := _wrapped(labels.values(), width)) > height and spare:
            del labels[spare.pop()]
        yield from rows

    def _label(self, active: ActiveBinding) -> Text:
        binding = active.binding
        label = line((self.app.get_key_display(binding), "bold blue"), f" {binding.description}")
        meta = {"key": binding.key, "tooltip": binding.tooltip}
        label.stylize(Style(meta=meta) if active.enabled else "dim")
        return label

    def on_mouse_move(self, event: MouseMove) -> None:
        self.tooltip = event.style.meta.get("tooltip") or None

    def on_mouse_down(self, event: MouseDown) -> None:
        if key := event.style.meta.get("key"):
            self.app.simulate_key(key)
