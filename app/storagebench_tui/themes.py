"""The two themes. Reports and charts name terminal colours, which follow whichever is chosen."""

from contextlib import suppress
from pathlib import Path

from rich.terminal_theme import TerminalTheme
from textual.color import Color
from textual.theme import Theme

from storagebench.user_folders import user_path

DARK = Theme(
    name="storagebench-dark",
    primary="#6ea8fe",
    secondary="#4fd6d2",
    accent="#c792ea",
    success="#7bd88f",
    warning="#f2c96d",
    error="#ff7080",
    foreground="#d5dbe8",
    background="#10141c",
    surface="#171d29",
    panel="#222a3a",
)
LIGHT = Theme(
    name="storagebench-light",
    primary="#2563c9",
    secondary="#0b8487",
    accent="#8a3fc7",
    success="#1d7f3b",
    warning="#9a6200",
    error="#c62839",
    foreground="#222938",
    background="#fbfbfd",
    surface="#eef0f5",
    panel="#dfe3ec",
    dark=False,
)


def terminal_colours(variables: dict[str, str]) -> TerminalTheme:
    """The sixteen colours, from a theme's variables. Bright ones are for tracks and tiers."""

    def colour(name: str) -> Color:
        return Color.parse(variables[name])

    back, fore = colour("background"), colour("foreground")
    red, green, yellow = colour("error"), colour("success"), colour("warning")
    blue, magenta, cyan = colour("primary"), colour("accent"), colour("secondary")
    normal = [back, red, green, yellow, blue, magenta, cyan, back.blend(fore, 0.62)]
    track, mint, orange = back.blend(fore, 0.2), green.blend(cyan, 0.35), yellow.blend(red, 0.35)
    bright = [track, red, mint, orange, blue, magenta, cyan, fore]
    return TerminalTheme(back.rgb, fore.rgb, [c.rgb for c in normal], [c.rgb for c in bright])


def _choice_path() -> Path:
    return user_path("state") / "theme"


def remembered_theme() -> str | None:
    with suppress(OSError), _choice_path().open(errors="replace") as file:
        return file.readline(100).strip()
    return None


def remember_theme(name: str) -> None:
    with suppress(OSError):
        _choice_path().parent.mkdir(parents=True, exist_ok=True)
        _choice_path().write_text(f"{name}\n")
