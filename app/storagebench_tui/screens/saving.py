"""Saving presets and exports under a name that the user gives, replacing nothing unasked."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from storagebench.errors import Refused
from storagebench.runs.setup.preset_files import Kind, user_folder
from storagebench.runs.setup.presets import save_user_file
from storagebench_tui.screens.base import explain
from storagebench_tui.screens.dialogs import Ask, Choose
from storagebench_tui.widgets.paths import PathSuggester, typed_path

if TYPE_CHECKING:
    from storagebench_tui.app import StorageBenchApp


def ask_name_and_save(
    app: "StorageBenchApp", kind: Kind, text: str, suggestion: str, saved: Callable[[Path], object]
) -> None:
    title = f"Save as a {kind}"

    def save(name: str, *, overwrite: bool) -> None:
        try:
            path = save_user_file(name, text, kind, overwrite=overwrite)
        except Refused as error:
            app.ask(Ask(title, explain(error), name), named)
            return
        app.notify(f"Saved your {kind} {path.stem}.", markup=False)
        saved(path)

    def named(name: str) -> None:
        taken = {path.stem for path in user_folder(kind).glob("*.toml")}
        if name.lower().removesuffix(".toml") not in taken:
            save(name, overwrite=False)
            return
        labels = {"rename": "Choose another name", "replace": "Replace it"}

        def answered(answer: str) -> None:
            if answer == "replace":
                save(name, overwrite=True)
            else:
                ask_name_and_save(app, kind, text, name, saved)

        app.ask(Choose(f"You have a {kind} called {name}", "", labels), answered)

    app.ask(Ask(title, "What should it be called?", suggestion), named)


def ask_path_and_export(
    app: "StorageBenchApp",
    title: str,
    prompt: str,
    suggestion: str,
    export: Callable[[Path], object],
) -> None:
    """Ask for a file, and again if its folder is missing."""

    def named(typed: str) -> None:
        path = typed_path(typed)
        if not os.path.isdir(path.parent):
            ask_path_and_export(
                app, title, f"There is no folder {path.parent}. Write to:", typed, export
            )
        elif os.path.isfile(path):
            labels = {"": "Keep it", "replace": "Replace it"}
            app.ask(Choose("That file exists", str(path), labels), lambda _: export(path))
        else:
            export(path)

    app.ask(Ask(title, prompt, suggestion, PathSuggester()), named)
