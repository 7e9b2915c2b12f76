"""Saving a preset or profile under a name that the user gives, replacing nothing unasked."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from storagebench.errors import Refused
from storagebench.runs.setup.preset_files import Kind, user_folder
from storagebench.runs.setup.presets import save_user_file
from storagebench_tui.screens.base import explain
from storagebench_tui.screens.dialogs import Ask, Choose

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
            app.push_screen(Ask(title, explain(error), name), named)
            return
        with app.guard():
            app.notify(f"Saved your {kind} {path.stem}.", markup=False)
            saved(path)

    def named(name: str | None) -> None:
        if name is None:
            return
        taken = {path.stem for path in user_folder(kind).glob("*.toml")}
        if name.lower().removesuffix(".toml") not in taken:
            save(name, overwrite=False)
            return
        labels = {"rename": "Choose another name", "replace": "Replace it"}

        def answered(answer: str | None) -> None:
            if answer == "replace":
                save(name, overwrite=True)
            elif answer:
                ask_name_and_save(app, kind, text, name, saved)

        app.push_screen(Choose(f"You have a {kind} called {name}", "", labels), answered)

    app.push_screen(Ask(title, "What should it be called?", suggestion), named)
