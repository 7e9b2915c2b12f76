"""The advice view: a command's inputs, and its answer worked out again after each edit."""

import asyncio
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, cast

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical
from textual.widgets import Static

from storagebench.errors import BadSetting, Refused
from storagebench.harness.advice import Advice
from storagebench.harness.command import Answer
from storagebench.runs.commands import answers
from storagebench.runs.record.folder import RunFolder
from storagebench.runs.running.batch import plan_all, refuse_if_blocked
from storagebench.runs.setup.options import resolve_runs
from storagebench.runs.setup.request import RunRequest
from storagebench.workloads import SPEED_RUN, Topic, find_command
from storagebench_tui import jobs
from storagebench_tui.draft import AdviceDraft, FieldFault, Key
from storagebench_tui.report.blocks import draw_all
from storagebench_tui.report.export import answer_format, export_answers
from storagebench_tui.report.text import plain
from storagebench_tui.screens.base import MainScreen, PaletteEntry, explain, in_thread
from storagebench_tui.screens.dialogs import Ask
from storagebench_tui.screens.saving import ask_path_and_export
from storagebench_tui.widgets.form import TYPING_PAUSE_SECONDS, Form
from storagebench_tui.widgets.paths import PATH_KEYS, PathSuggester
from storagebench_tui.widgets.reading_pane import ReadingPane

_WORKING = "Working it out..."


def _speed_run(target: str) -> list[RunRequest]:
    _, requests = resolve_runs({"preset": SPEED_RUN.preset, "target": target}, SPEED_RUN.workload)
    refuse_if_blocked(plan_all(requests))
    return requests


def _assumed(draft: AdviceDraft, answer: Answer) -> dict[Key, str]:
    """What the answer took for the inputs that have no plain default."""
    assumptions = answer.document.assumptions if isinstance(answer.document, Advice) else []
    fields = find_command(draft.command).settings_type.fields()
    return {
        draft.key(flag): f"{one.origin}: {one.shown}"
        for one in reversed(assumptions)
        if (flag := one.flag.removeprefix("--")) in fields and fields[flag].default is None
    }


class AdviceScreen(MainScreen):
    HELP = (
        "Change the inputs, and the answer follows. It is calculated, so it touches no storage "
        "until you choose to measure a drive. The answer ends with what it assumes."
    )
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding(
            "m,ctrl+r",
            "measure",
            "Measure this drive",
            tooltip="Replace the typed speeds with those of a short run",
            id="advice.measure",
        ),
        Binding("e,ctrl+s", "export", "Export", tooltip="As one HTML page", id="advice.export"),
        Binding("escape", "read", "Answer", tooltip="Scroll through it", id="advice.read"),
        Binding("escape", "back", "Questions", id="advice.back"),
        Binding("enter", "edit", "Inputs", tooltip="Change them", id="advice.edit"),
        Binding("y", "command", "Copy command", id="advice.copy"),
        Binding("u", "reset", "Undo changes", show=False, id="advice.reset"),
    ]

    def __init__(self) -> None:
        super().__init__()
        self._form = Form()
        self._about = Static(id="about")
        self._report = Static()
        self._pane = ReadingPane(self._report, classes="pane")
        self._command = Static(id="command")
        # Edits outlast a look at another question.
        self._drafts: dict[str, AdviceDraft] = {}
        # None while the report on show is not that of the inputs.
        self.answer: Answer | None = None

    def compose_body(self) -> ComposeResult:
        with Horizontal(id="editing"):
            with Vertical(id="settings", classes="pane"):
                yield self._form
                yield self._about
            yield self._pane
        yield self._command

    @property
    def _draft(self) -> AdviceDraft:
        return cast("AdviceDraft", self._form.draft)

    async def load(self, topic: Topic, measured: str | None = None) -> None:
        draft = self._drafts.get(topic.question) or AdviceDraft.of_topic(topic)
        self._drafts[topic.question] = draft = draft.measured_by(measured) if measured else draft
        self._pane.border_title = plain(topic.question)
        self.query_one("#settings").border_title = "Inputs"
        self._report.update(plain(_WORKING, "dim"))
        await self._form.load(draft)
        self._answer_soon()
        if measured:
            self._pane.focus()
            await self._form.show_field(draft.key("measured"))
        else:
            await self._form.focus_field(self._form.keys[0])

    def on_screen_suspend(self) -> None:
        if self.app.current_mode != "advice":
            self.workers.cancel_group(self, "answer")

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        if action in ("read", "back", "edit"):
            return self._pane.has_focus != (action == "read")
        return super().check_action(action, parameters)

    def palette_entries(self) -> Iterator[PaletteEntry]:
        for key in self._form.keys:
            focus = partial(self._form.focus_field, key)
            yield PaletteEntry(f"Setting {key.flag}", key.field.description or "", focus)

    def on_descendant_focus(self) -> None:
        self._about.update(plain(self._form.describe_focused() or ""), layout=False)

    def on_form_changed(self, event: Form.Changed) -> None:
        self._drafts[self._draft.topic.question] = self._draft
        if event.is_whole:
            self._answer_soon()
        else:
            self.workers.cancel_group(self, "answer")
            self._outdate("Press enter when the path is whole.")

    def _outdate(self, reason: str) -> None:
        self.answer = None
        if self._pane.border_subtitle != reason:
            self._pane.border_subtitle = reason

    def _answer_soon(self) -> None:
        self._outdate(_WORKING)
        self.run_worker(cast("Any", self._work_out), group="answer", exclusive=True)

    async def _work_out(self) -> None:
        await asyncio.sleep(TYPING_PAUSE_SECONDS)
        draft, key, message = self._draft, None, ""
        try:
            self._command.update(plain(f"$ {draft.command_line()}"))
            work = partial(jobs.answer, draft.command, draft.flags())
            while draft.topic.is_heavy and self.shell.is_running_batch:
                self._outdate("Waiting for the run, which needs the processor.")
                await asyncio.sleep(1)
            answer = await (jobs.in_subprocess(work) if draft.topic.is_heavy else in_thread(work))
            if isinstance(answer, BadSetting):
                raise draft.fault(answer, None)
            self._report.update(draw_all(answer.blocks))
            self._form.show_defaults(_assumed(draft, answer))
            self.answer = answer
        except Exception as error:  # noqa: BLE001  (no error closes the app)
            key, message = error.key if isinstance(error, FieldFault) else None, explain(error)
            self._report.update(plain(message, "red"))
            self._form.show_defaults({})
        self._pane.border_subtitle = ""
        self.call_later(self._form.show_fault, key, message)

    def action_read(self) -> None:
        self._pane.focus()

    def action_edit(self) -> None:
        self.call_later(self._form.focus_field, self._form.keys[0])

    async def action_back(self) -> None:
        self.app.call_next(self.shell.action_show, "ask")

    def action_command(self) -> None:
        self.shell.show_command(self._draft.command_line())

    async def action_reset(self) -> None:
        del self._drafts[self._draft.topic.question]
        await self.load(self._draft.topic)

    def action_export(self) -> None:
        draft, answer = self._draft, self.answer
        if answer is None:
            raise Refused("There is no answer to export yet.", "Wait for it, or mend the inputs.")
        command = find_command(draft.command)

        def write(path: Path) -> None:
            answer_format(path)
            # Refuses to replace an input. Nothing is worked out again.
            answers(command, draft.flags(), path)
            export_answers(command.title, [({}, answer)], path)

        def export(path: Path) -> None:
            wrote = partial(self.notify, f"Wrote {path}", markup=False)
            self.background("export", partial(write, path), lambda _: wrote())

        prompt = "To which file? .html is one page; .xlsx, .csv and .json hold every figure."
        name = f"{command.words[0]}-advice.html"
        ask_path_and_export(self.shell, "Export the answer", prompt, name, export)

    def action_measure(self) -> None:
        def start(requests: list[RunRequest]) -> None:
            self.shell.start(requests, when_ended=partial(self._measured, self._draft.topic))

        def named(target: str) -> None:
            self.background("measure", partial(_speed_run, target), start)

        prompt = f"Name a folder on it. {SPEED_RUN.about}\n{PATH_KEYS}"
        self.shell.ask(Ask("Measure this drive", prompt, "", PathSuggester()), named)

    def _measured(self, topic: Topic, folder: RunFolder) -> None:
        if not folder.result_path.exists() or folder.result().status != "completed":
            self.notify("The run did not complete, so the advice keeps its speeds.")
        elif self.app.current_mode in ("live", "advice") and len(self.app.screen_stack) == 1:
            self.shell.open_topic(topic, measured=folder.id)
        else:
            self._drafts[topic.question] = self._drafts[topic.question].measured_by(folder.id)
            self.notify("The advice now uses the measured speeds. Press 0 to go back to it.")
