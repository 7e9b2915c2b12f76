"""The Run screen: choose a preset, change its settings, read the plan, and start."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical
from textual.events import DescendantFocus
from textual.timer import Timer
from textual.widgets import OptionList, Static

from storagebench.errors import BadSetting, Refused
from storagebench.runs.running.batch import refuse_if_blocked
from storagebench.runs.setup.preset_files import list_files, user_folder
from storagebench.runs.setup.presets import preset_text
from storagebench.runs.setup.request import RunRequest
from storagebench.workloads import WORKLOADS, Topic
from storagebench_tui.draft import Draft, FieldFault, Key
from storagebench_tui.report.text import plain
from storagebench_tui.screens.base import MainScreen, PaletteEntry, explain
from storagebench_tui.screens.saving import ask_name_and_save
from storagebench_tui.widgets.fields import planned_defaults
from storagebench_tui.widgets.form import TYPING_PAUSE_SECONDS, Form, groups_of
from storagebench_tui.widgets.plan_view import PlanPreview, PlanView
from storagebench_tui.widgets.preset_list import (
    FIRST_PRESET,
    PresetList,
    names_by_origin,
)
from storagebench_tui.widgets.preview import PreviewPane, preview_title

# Starts the list's key of a workload without a preset; no file's name can.
_BLANK = "/blank/"


def _look_ahead(draft: Draft) -> PlanPreview | Refused:
    try:
        requests = draft.requests()
        try:
            return PlanPreview.of(requests)
        except BadSetting as error:
            return draft.fault(error, None)
    except Refused as error:
        return error


class RunScreen(MainScreen):
    HELP = (
        "Choose a preset and change what you need; the plan follows each edit, and nothing is "
        "written until you start. Fields are named as the flags are, * marks those that you "
        "changed, and an emptied one takes its default, whatever the preset says."
    )
    AUTO_FOCUS = "RowList"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("ctrl+r", "start", "Start", tooltip="Start, and watch it live", id="run.start"),
        Binding("escape", "to_list", "List", tooltip="Back to the list", id="run.back"),
        Binding("y", "command", "Copy command", tooltip="Copy as a command line", id="run.copy"),
        Binding("ctrl+s", "save", "Save", tooltip="Save as a preset of yours", id="run.save"),
        Binding("slash", "filter", "Filter", tooltip="Filter the presets", id="run.filter"),
        Binding("p", "plan", "Plan", tooltip="Enlarge the plan and the KV curve", id="run.plan"),
        Binding("e", "edit", "Edit preset", show=False, tooltip="Edit its file", id="run.edit"),
        Binding("u", "reset", "Undo changes", show=False, id="run.reset"),
    ]

    def __init__(self) -> None:
        super().__init__()
        self._list = PresetList()
        self._form = Form()
        self._plan = PlanView()
        self._preview = PreviewPane()
        self._about = Static(id="about")
        self._chosen = FIRST_PRESET
        self._planned_for: str | None = None
        # Edits outlast a look at another preset.
        self._edits: dict[str, dict[Key, str]] = {}
        self._topic: Topic | None = None
        self._replan: Timer | None = None
        self._unreadable: str | None = None
        self.outlook: PlanPreview | None = None

    def compose_body(self) -> ComposeResult:
        with Horizontal():
            yield self._list
            with Vertical(id="editing"):
                with Vertical(id="settings", classes="pane"):
                    yield self._form
                    yield self._about
                with Vertical(id="outlook"):
                    yield self._plan
                    yield self._preview

    async def on_screen_resume(self) -> None:
        await self._choose(self._chosen)

    def on_screen_suspend(self) -> None:
        self.workers.cancel_node(self._preview)
        if self._topic and self.app.current_mode != "run":
            self.action_to_list()

    def load(self, preset: str) -> None:
        self._edits.pop(preset, None)
        self.call_later(self._choose, preset)
        self.action_to_list()

    async def load_topic(self, topic: Topic) -> None:
        """Show the form and the plan of a question's preset, without the list."""
        assert topic.preset
        workloads = Draft.of_preset(topic.preset).workloads
        first = {Key(w, flag): text for w in workloads for flag, text in topic.inputs.items()}
        self._edits[topic.preset] = first | self._edits.get(topic.preset, {})
        self._topic = topic
        self.add_class("-asked")
        await self._choose(topic.preset)
        if not self._unreadable:
            await self.focus_field(self._form.keys[0])

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        if action == "to_list":
            return not self._list.has_focus_within
        if action == "filter":
            return not self._form.has_focus_within
        if action == "edit":
            return self._chosen in list_files()
        if action == "start":
            # Greyed in the footer; the plan names the remedy.
            return True if self.outlook is None or not self.outlook.blockers else None
        return super().check_action(action, parameters)

    def palette_entries(self) -> Iterator[PaletteEntry]:
        for group in groups_of(self._form.draft) if not self._unreadable else ():
            for key in group.keys:
                title = f"Setting {key.flag}" + f"  ({key.scope})" * bool(key.scope)
                yield PaletteEntry(
                    title, key.field.description or "", partial(self.focus_field, key)
                )

    async def focus_field(self, key: Key) -> None:
        self.remove_class("-planning")
        await self._form.focus_field(key)

    async def _choose(self, chosen: str) -> None:
        own, bundled = names_by_origin()
        self._chosen = chosen
        is_listed = chosen in (*own, *bundled) or chosen.startswith(_BLANK)
        groups = {
            "Loaded": {} if is_listed else {chosen: _short_name(chosen)},
            "Yours": {name: name for name in own},
            "Bundled": {name: name for name in bundled},
            "From scratch": {_BLANK + name: name for name in WORKLOADS},
        }
        self._list.show(groups, chosen)
        await self._open_draft()

    async def _open_draft(self) -> None:
        chosen = self._chosen
        title = self._topic.question if self._topic else _short_name(chosen)
        self.query_one("#settings").border_title = plain(title)
        try:
            if chosen.startswith(_BLANK):
                draft = Draft.of_workload(chosen.removeprefix(_BLANK))
            else:
                draft = Draft.of_preset(chosen)
        except Refused as error:
            # Without the folder, so that the cause fits the pane.
            self._unreadable = explain(error).replace(f"{user_folder()}/", "")
            self._planned_for = None
            self.workers.cancel_group(self, "plan")
            self._plan.show_refusal(self._unreadable)
        else:
            self._unreadable = None
            edits = {
                k: v
                for k, v in self._edits.get(chosen, {}).items()
                if k.scope in ("", *draft.workloads)
            }
            if self._planned_for != chosen:
                self._planned_for = chosen
                self._plan.clear()
                self._draw_curve(None)
            await self._form.load(Draft(draft.preset, draft.source, edits))
            self._plan_soon(0.05)
        self._form.display = not self._unreadable
        workloads = [] if self._unreadable else self._form.draft.workloads
        curve = next(filter(None, map(preview_title, workloads)), None)
        self._preview.display, self._preview.border_title = bool(curve), curve
        self._describe()

    async def on_option_list_option_highlighted(self, event: OptionList.OptionHighlighted) -> None:
        current = self._list.rows.current
        if current and current != self._chosen:
            self._chosen = current
            await self._open_draft()

    def on_option_list_option_selected(self) -> None:
        self.focus_next()

    def on_form_changed(self, event: Form.Changed) -> None:
        self._edits[self._chosen] = self._form.draft.edits
        self._describe()
        self._plan_soon(TYPING_PAUSE_SECONDS if event.is_whole else None)

    def on_descendant_focus(self, _: DescendantFocus) -> None:
        self._describe()

    def _describe(self) -> None:
        if self._unreadable:
            text = "This preset cannot be read. Press e to mend it."
        elif not (text := self._form.describe_focused() or ""):
            draft = getattr(self._form, "draft", None)
            text = (draft and draft.preset.description) or "Press enter to go to the settings."
        if plain(text) != self._about.content:
            self._about.update(plain(text), layout=False)

    def _plan_soon(self, delay_seconds: float | None) -> None:
        """Without a delay, planning waits for the path that is being typed."""
        self.outlook = None
        self.workers.cancel_group(self, "plan")
        if self._replan:
            self._replan.stop()
        if delay_seconds is None:
            self._plan.show_planning("press enter when the path is whole")
        else:
            self._plan.show_planning()
            self._replan = self.set_timer(delay_seconds, self._plan_now)

    def _plan_now(self) -> None:
        if not self._unreadable:
            work = partial(_look_ahead, self._form.draft)
            self.background("plan", work, self._planned, self._plan.show_refusal)

    def _planned(self, outlook: PlanPreview | Refused) -> None:
        key = outlook.key if isinstance(outlook, FieldFault) else None
        if isinstance(outlook, Refused):
            self.call_later(self._form.show_fault, key, explain(outlook))
            self._plan.show_refusal(explain(outlook))
            self._form.show_defaults({})
            self._draw_curve(None)
        else:
            self.outlook = outlook
            self.call_later(self._form.show_fault, None, "")
            self._form.show_defaults(planned_defaults(outlook.plans))
            self._plan.show_outlook(outlook)
            self._draw_curve(next((r for r in outlook.requests if preview_title(r.workload)), None))
        self.refresh_bindings()

    def _draw_curve(self, request: RunRequest | None) -> None:
        if request is None:
            self._preview.stop("The curve is drawn once there is a plan.")
        elif self.shell.is_running_batch or self.app.current_mode != "run":
            self._preview.stop("Not worked out during a run, which needs the processor.")
        else:
            self._preview.draw(request)

    def _draft(self) -> Draft:
        if self._unreadable:
            raise Refused(self._unreadable)
        return self._form.draft

    def action_start(self) -> None:
        def start(outlook: PlanPreview | Refused) -> None:
            self._planned(outlook)
            if isinstance(outlook, Refused):
                raise outlook
            refuse_if_blocked(outlook.plans)
            self.shell.start(outlook.requests)

        # Planned afresh: the last edit may be newer than the plan on show.
        self.background("start", partial(_look_ahead, self._draft()), start)

    def _show_list(self) -> None:
        self.remove_class("-planning", "-asked")
        self._topic = None
        self.query_one("#settings").border_title = plain(_short_name(self._chosen))

    def action_to_list(self) -> None:
        self._show_list()
        self._list.rows.focus()

    def action_filter(self) -> None:
        self._show_list()
        self._list.filter.open()

    def action_plan(self) -> None:
        if self.has_class("-planning"):
            self.action_to_list()
        else:
            self.add_class("-planning")
            self._plan.focus()

    def action_command(self) -> None:
        self.shell.show_command(self._draft().command_line())

    def action_edit(self) -> None:
        self.shell.edit_preset(self._chosen)

    async def action_reset(self) -> None:
        self._edits.pop(self._chosen, None)
        await self._open_draft()

    def action_save(self) -> None:
        draft = self._draft()
        text = preset_text(draft.savable_requests(), draft.preset.description)
        name = _short_name(self._chosen)
        suggestion = name if name in names_by_origin()[0] else f"my-{name}"

        def saved(path: Path) -> None:
            self._edits.pop(self._chosen, None)
            self.load(path.stem)

        ask_name_and_save(self.shell, "preset", text, suggestion, saved)


def _short_name(chosen: str) -> str:
    path = Path(chosen)
    return path.parent.name if path.name == "spec.toml" else path.name.removesuffix(".toml")
