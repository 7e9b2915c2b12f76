"""The Presets screen: a preset's or a profile's file, edited beside the plan that it gives."""

import os
import shlex
import subprocess
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import ClassVar, NamedTuple

from textual.app import ComposeResult, SuspendNotSupported
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical
from textual.timer import Timer
from textual.widgets import Static, TextArea

from storagebench.errors import BadSetting, Refused
from storagebench.formats.text import read_text
from storagebench.runs.setup.hardware import check_profile, profile_of_this_machine
from storagebench.runs.setup.preset_files import (
    SIZE_LIMIT_BYTES,
    Kind,
    PresetFault,
    TomlDocument,
    list_files,
    user_folder,
)
from storagebench.runs.setup.presets import Preset, read_preset, save_user_file
from storagebench.view import Pairs
from storagebench_tui.report.text import MUTED, line, plain
from storagebench_tui.screens.base import MainScreen, PaletteEntry, explain
from storagebench_tui.screens.dialogs import Choose
from storagebench_tui.screens.saving import ask_name_and_save
from storagebench_tui.widgets.form import TYPING_PAUSE_SECONDS
from storagebench_tui.widgets.plan_view import PlanPreview, PlanView
from storagebench_tui.widgets.preset_list import FIRST_PRESET, PresetList, names_by_origin
from storagebench_tui.widgets.toml_editor import TomlEditor

NEW_PRESET = """description = "What this is for"

# Settings are spelled as the flags are. Add a [[run]] for each run.
[[run]]
workload = "checkpointing"
checkpoint-size = "1GiB"
num-processes = 2
"""
_HEADINGS: dict[Kind, tuple[str, str]] = {
    "preset": ("Yours", "Bundled"),
    "hardware profile": ("Your hardware", "Hardware"),
}


class File(NamedTuple):
    kind: Kind
    name: str

    @property
    def key(self) -> str:
        return f"{self.kind}/{self.name}"

    @property
    def path(self) -> Path | None:
        return list_files(self.kind).get(self.name)

    @property
    def is_own(self) -> bool:
        return self.path is not None and self.path.parent == user_folder(self.kind)


def examine(file: File, text: str) -> PlanPreview | TomlDocument | Refused:
    """A preset's plan, a profile's values, or what is wrong."""
    try:
        if len(text.encode(errors="replace")) > SIZE_LIMIT_BYTES:
            raise Refused(f"A {file.kind} holds at most {SIZE_LIMIT_BYTES:,} bytes.")
        document = TomlDocument.parse(text, file.name)
        if file.kind != "preset":
            return check_profile(document)
        preset = read_preset(document, file.name)
        try:
            return PlanPreview.of(preset.requests())
        except BadSetting as error:
            return _placed(error, preset, document)
    except Refused as error:
        return error


def _placed(error: BadSetting, preset: Preset, document: TomlDocument) -> Refused:
    """A fault that only planning finds, at the line that sets what it names."""
    tables = [run.table for run in preset.runs if error.setting in run.values]
    if not tables and error.setting not in preset.shared:
        return error
    return document.fault(error.setting, error.message, error.remedy, next(iter(tables), None))


class PresetsScreen(MainScreen):
    HELP = (
        "Presets and hardware profiles are TOML files, with keys spelled as the flags are. "
        "Saving a bundled one makes a copy of your own, comments and all."
    )
    AUTO_FOCUS = "RowList"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("ctrl+s", "save", "Save", tooltip="Save; a bundled file is copied", id="file.save"),
        Binding("ctrl+r", "use", "Open in Run", tooltip="Open it on the Run screen", id="file.use"),
        Binding("escape", "to_list", "List", tooltip="Back to the list", id="file.back"),
        Binding("ctrl+g", "to_fault", "Go to error", id="file.fault"),
        Binding("n", "new", "New", tooltip="Begin a preset", id="file.new"),
        Binding("m", "profile", "This machine", tooltip="Profile this machine", id="file.machine"),
        Binding("e", "editor", "$EDITOR", tooltip="Edit in your own editor", id="file.editor"),
        Binding("slash", "filter", "Filter", show=False, tooltip="Filter the list", id="file.find"),
        Binding("s", "save_as", "Save as", show=False, tooltip="Save a copy", id="file.copy"),
        Binding("u", "revert", "Undo changes", show=False, id="file.revert"),
        Binding("delete", "delete", "Delete", show=False, tooltip="Delete yours", id="file.delete"),
        Binding("y", "command", "Copy command", show=False, id="file.command"),
    ]

    def __init__(self) -> None:
        super().__init__()
        self._list = PresetList()
        self._editor = TomlEditor()
        self._fault = Static(id="fault")
        self._plan = PlanView()
        self._file = File("preset", FIRST_PRESET)
        self._files: dict[str, File] = {}
        self._saved_text: str | None = None
        self._recheck: Timer | None = None

    @property
    def _unsaved(self) -> dict[tuple[str, str], str]:
        return self.shell.unsaved_texts

    def compose_body(self) -> ComposeResult:
        with Horizontal():
            yield self._list
            with Vertical(id="editing"):
                with Vertical(id="file", classes="pane"):
                    yield self._editor
                    yield self._fault
                yield self._plan

    def on_screen_resume(self) -> None:
        self._open_file(self._file)

    def load(self, name: str) -> None:
        self._open_file(File("preset", name))
        self._editor.focus()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        available = {
            "to_list": lambda: not self._list.has_focus_within,
            "to_fault": lambda: self._editor.fault_line is not None,
            "use": lambda: self._file.kind == "preset",
            "delete": lambda: self._file.is_own,
        }
        return available[action]() if action in available else True

    def palette_entries(self) -> Iterator[PaletteEntry]:
        for file in self._files.values():
            yield PaletteEntry(f"Edit {file.name}", file.kind, partial(self._open_file, file))

    def _show_list(self) -> None:
        groups: dict[str, dict[str, str]] = {}
        self._files = {}
        for kind, headings in _HEADINGS.items():
            own, bundled = names_by_origin(kind)
            own += [name for k, name in self._unsaved if k == kind and name not in own + bundled]
            for heading, names in zip(headings, (own, bundled), strict=True):
                files = [File(kind, name) for name in names]
                self._files |= {file.key: file for file in files}
                groups[heading] = {f.key: f.name + " *" * (f in self._unsaved) for f in files}
        self._list.show(groups, self._file.key)
        state = "yours" if self._file.is_own else "bundled" if self._file.path else "new"
        box = self.query_one("#file")
        box.border_title = plain(f"{self._file.name}.toml")
        box.border_subtitle = line(
            (state, MUTED), ("  unsaved" * (self._file in self._unsaved), "yellow")
        )

    def _open_file(self, file: File) -> None:
        if file.path is None and file not in self._unsaved:
            file = File("preset", FIRST_PRESET)
        is_other, self._file = file != self._file, file
        self._show_list()
        if is_other:
            self._plan.clear()
        try:
            self._saved_text = read_text(file.path, SIZE_LIMIT_BYTES) if file.path else None
            text, unreadable = self._unsaved.get(file, self._saved_text or ""), None
        except Refused as error:
            self._saved_text, text, unreadable = None, "", error
        self._editor.read_only = unreadable is not None
        if is_other or text != self._editor.text:
            with self.prevent(TextArea.Changed):
                self._editor.load_text(text)
        if unreadable:
            self.workers.cancel_group(self, "examine")
            self._examined(unreadable)
        else:
            self._examine_soon(0.05)

    def on_option_list_option_highlighted(self) -> None:
        file = self._files.get(self._list.rows.current or "")
        if file and file != self._file:
            self._open_file(file)

    def on_option_list_option_selected(self) -> None:
        self._editor.focus()

    def on_text_area_changed(self) -> None:
        if self._editor.read_only:
            return
        if self._editor.text.splitlines() == (self._saved_text or "\0").splitlines():
            self._unsaved.pop(self._file, None)
        else:
            self._unsaved[self._file] = self._editor.text
        self._show_list()
        self._examine_soon(TYPING_PAUSE_SECONDS)

    def _examine_soon(self, delay_seconds: float) -> None:
        self.workers.cancel_group(self, "examine")
        self._plan.show_planning()
        if self._recheck:
            self._recheck.stop()
        work = partial(examine, self._file, self._editor.text)
        run = partial(self.background, "examine", work, self._examined, self._plan.show_refusal)
        self._recheck = self.set_timer(delay_seconds, run)

    def _examined(self, found: PlanPreview | TomlDocument | Refused) -> None:
        is_here = isinstance(found, PresetFault) and found.message.startswith(self._file.name)
        self._editor.mark_fault(found.line if isinstance(found, PresetFault) and is_here else None)
        self._fault.display = is_here
        if isinstance(found, PlanPreview):
            self._plan.show_outlook(found)
        elif isinstance(found, TomlDocument):
            self._plan.show([Pairs(list(found.values.items()))], line(("READY", "bold green")))
        elif is_here:
            message = explain(found).removeprefix(self._file.name).lstrip(",: ")
            self._fault.update(plain(f"▲ {message}"))
            self._plan.show_refusal("There is no plan until the file's error is mended.")
        else:
            self._plan.show_refusal(explain(found))
        self.refresh_bindings()

    def _readable_text(self) -> str:
        if self._editor.read_only:
            raise Refused(f"{self._file.path} cannot be read.", "Mend it elsewhere, or delete it.")
        return self._editor.text

    def action_save(self) -> None:
        if not self._file.is_own:
            self.action_save_as()
            return
        save_user_file(self._file.name, self._readable_text(), self._file.kind, overwrite=True)
        self.notify(f"Saved your {self._file.kind} {self._file.name}.", markup=False)
        self._saved_as(self._file.name)

    def action_save_as(self) -> None:
        file = self._file
        suggestion = f"my-{file.name}" if file.path else file.name
        text = self._readable_text()
        ask_name_and_save(self.shell, file.kind, text, suggestion, lambda p: self._saved_as(p.stem))

    def _saved_as(self, name: str) -> None:
        self._unsaved.pop(self._file, None)
        self._open_file(File(self._file.kind, name))

    def action_use(self) -> None:
        if self._file in self._unsaved:
            raise Refused("The Run screen reads the saved file.", "Save it first, with ctrl+s.")
        self.shell.edit_run(self._file.name)

    def action_to_list(self) -> None:
        self._list.rows.focus()

    def action_to_fault(self) -> None:
        self._editor.go_to_fault()

    def action_filter(self) -> None:
        self._list.filter.open()

    def _begin(self, kind: Kind, stem: str, text: str) -> None:
        files = (File(kind, f"{stem}-{n}" if n > 1 else stem) for n in range(1, 1 << 20))
        file = next(one for one in files if one.key not in self._files)
        self._unsaved[file] = text
        self._open_file(file)
        self._editor.focus()

    def action_new(self) -> None:
        self._begin("preset", "new-preset", NEW_PRESET)

    def action_profile(self) -> None:
        begin = partial(self._begin, "hardware profile", "this-machine")
        self.background("profile", profile_of_this_machine, begin)

    def action_revert(self) -> None:
        self._unsaved.pop(self._file, None)
        self._open_file(self._file)

    def action_delete(self) -> None:
        file, path = self._file, self._file.path

        def delete(_: str) -> None:
            if path:
                path.unlink()
                self.action_revert()

        labels = {"": "Keep it", "delete": "Delete it"}
        self.shell.ask(Choose(f"Delete your {file.kind} {file.name}?", "", labels), delete)

    def action_command(self) -> None:
        self.shell.show_shell_words("presets", "show", self._file.name)

    def action_editor(self) -> None:
        """On a copy, so that a bundled file stays as it is and saving stays one step."""
        editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
        with tempfile.TemporaryDirectory() as folder:
            copy = Path(folder) / f"{self._file.name}.toml"
            copy.write_text(self._readable_text(), encoding="utf-8")
            try:
                with self.app.suspend():
                    code = subprocess.call(f"{editor} {shlex.quote(str(copy))}", shell=True)
            except SuspendNotSupported:
                raise Refused("This terminal cannot be lent to an editor.", "Edit here.") from None
            if code:
                remedy = "Nothing was changed. EDITOR names the editor to use."
                raise Refused(f"{editor} ended with code {code}.", remedy)
            self._editor.load_text(read_text(copy, SIZE_LIMIT_BYTES))
