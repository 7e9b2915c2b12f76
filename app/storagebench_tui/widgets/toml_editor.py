"""A TOML editor that marks the line of a fault."""

from rich.style import Style
from rich.text import Text
from textual.widgets import TextArea
from textual.widgets.text_area import TextAreaTheme

from storagebench_tui.report.text import MUTED

_SYNTAX_STYLES = {
    "comment": f"italic {MUTED}",
    "string": "green",
    "number": "bright_yellow",
    "float": "bright_yellow",
    "boolean": "magenta",
    "toml.type": "blue",
    "property": "blue",
}


class TomlEditor(TextArea):
    def __init__(self) -> None:
        super().__init__(language="toml", show_line_numbers=True, tab_behavior="focus")
        styles = {name: Style.parse(style) for name, style in _SYNTAX_STYLES.items()}
        self.register_theme(TextAreaTheme("house", syntax_styles=styles))
        self.theme = "house"
        # Counted from 1, as in messages.
        self.fault_line: int | None = None

    def mark_fault(self, line: int | None) -> None:
        if line != self.fault_line:
            self.fault_line = line
            self.notify_style_update()
            self.refresh()

    def go_to_fault(self) -> None:
        if self.fault_line:
            self.move_cursor((min(self.fault_line, self.document.line_count) - 1, 0))
            self.focus()

    def get_line(self, line_index: int) -> Text:
        text = super().get_line(line_index)
        if line_index + 1 == self.fault_line:
            text.stylize("underline red")
        return text
