"""Completion for fields that take a path: the rest of a name is shown dimmed, and → accepts it."""

import os
from pathlib import Path

from textual.suggester import Suggester

from storagebench.errors import Refused
from storagebench.settings import absolute_path
from storagebench_tui.screens.base import in_thread

PATH_KEYS = "→ completes a name, enter accepts the path."


def complete_path(typed: str) -> str | None:
    """The text, continued to the first name in its folder that begins as it ends."""
    folder, start = os.path.split(typed)
    try:
        with os.scandir(os.path.expanduser(folder or ".")) as entries:
            names = [
                entry.name + "/" * entry.is_dir()
                for entry in entries
                if entry.name.startswith(start)
                and entry.name.isprintable()
                and (start or not entry.name.startswith("."))
            ]
    except (OSError, ValueError):
        return None
    return typed + min(names).removeprefix(start) if names else None


class PathSuggester(Suggester):
    def __init__(self) -> None:
        super().__init__(use_cache=False, case_sensitive=True)

    async def get_suggestion(self, value: str) -> str | None:
        # In a thread, because a mount may hang.
        return await in_thread(lambda: complete_path(value))


def typed_path(text: str) -> Path:
    """The absolute path, without the quotes that terminals put around one dropped on them."""
    try:
        return Path(absolute_path(text.strip("'\"")))
    except ValueError as error:
        raise Refused(f"Cannot use {text}: {error}.") from None
