"""The bottom line: the keys that apply now."""

from typing import TYPE_CHECKING, cast

from rich.cells import cell_len
from textual.app import ComposeResult
from textual.widgets import Footer

if TYPE_CHECKING:
    from textual.widgets._footer import FooterKey

_ALWAYS_SHOWN = ("help", "quit")


def _columns(key: "FooterKey") -> int:
    return cell_len(f" {key.key_display} {key.description} ")


class KeyBar(Footer):
    """Where not all fit, a screen's last keys give way to Quit and to Help, which lists them."""

    def __init__(self) -> None:
        super().__init__(compact=True, show_command_palette=False)

    def compose(self) -> ComposeResult:
        keys = cast("list[FooterKey]", list(super().compose()))
        spare = [key for key in keys if key.action not in _ALWAYS_SHOWN]
        while spare and sum(map(_columns, keys)) - 1 > self.app.size.width:
            keys.remove(spare.pop())
        yield from keys

    def on_resize(self) -> None:
        self.screen.refresh_bindings()
