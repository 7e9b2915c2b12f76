"""The list of presets and hardware profiles."""

from pathlib import Path
from typing import Any

from rich.console import Group, RenderableType

from storagebench_tui.report.common import figures_table, plain, whole_line


def presets_report(entries: list[dict[str, Any]], user_folder: Path) -> Group:
    parts: list[RenderableType] = []
    for kind in dict.fromkeys(entry["kind"] for entry in entries):
        table = figures_table(kind.capitalize(), "From", "Description", labels=3)
        table.columns[0].no_wrap = True
        for entry in entries:
            if entry["kind"] == kind:
                table.add_row(*(plain(entry[key]) for key in ("name", "origin", "description")))
        parts += [table, ""]
    return Group(*parts, whole_line(f"Your own go in {user_folder}", "dim"))
