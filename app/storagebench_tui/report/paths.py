"""Lines that hold paths, which people copy."""

import re

from rich.text import Text

from storagebench_tui.report.parts import plain

_PATH = re.compile(r"(?:^|[\s:])/\S*/")


def names_a_path(text: str) -> bool:
    return bool(_PATH.search(text))


def whole_line(text: object, style: str = "") -> Text:
    """Left for the terminal to wrap. Not for a table or a screen, which would cut it off."""
    line = plain(text, style)
    line.no_wrap, line.overflow = True, "ignore"
    return line
