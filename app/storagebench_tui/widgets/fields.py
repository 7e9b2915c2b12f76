"""One field of a form: its label, its text or choice, its default and its error."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical
from textual.geometry import Size
from textual.message import Message
from textual.reactive import Reactive
from textual.widget import Widget
from textual.widgets import Input, Static

from storagebench.formats.tables import printable
from storagebench.runs.setup.planning import PlannedRun
from storagebench.runs.setup.preset_files import list_files
from storagebench.runs.setup.presets import TARGET
from storagebench.settings import (
    InputFile,
    Target,
    Unit,
    choices_of,
    is_repeated,
    is_switch,
    marker_of,
)
from storagebench.units import format_exact_size
from storagebench_tui.draft import ALL_RUNS, HARDWARE, AdviceDraft, Draft, Key, format_value
from storagebench_tui.report.text import MUTED, Fitted, line, plain
from storagebench_tui.widgets.paths import PATH_KEYS, PathSuggester
from storagebench_tui.widgets.preset_list import description_of

_UNSET = "unset"
_VARIES = "differs by run"
_NO_HARDWARE = "The left and right keys pick a profile: GPUs, their memory, and the host's."


def planned_defaults(plans: Sequence[PlannedRun]) -> dict[Key, str]:
    """What planning chose for the settings that have no value."""
    choices: dict[Key, set[str]] = {}
    for planned in plans:
        plan, given = planned.plan, planned.request.spec.to_values()
        chosen = plan.spec.to_values() | {"num-processes": plan.ranks}
        if "duration" in plan.spec.fields() and (seconds := plan.phases[0].planned_seconds):
            chosen["duration"] = f"{seconds:g}"
        if plan.locations:
            chosen |= {"io-threads": plan.io.threads, "num-buffers": plan.io.buffers}
            on_objects = any(location.kind.is_remote for location in plan.locations)
            chosen["part-size" if on_objects else "chunk-size"] = format_exact_size(
                plan.io.chunk_bytes
            )
        for flag, value in chosen.items():
            if (text := format_value(value)) and not format_value(given.get(flag)):
                choices.setdefault(Key(planned.request.workload, flag), set()).add(text)
    return {
        key: f"default: {texts.pop() if len(texts) == 1 else _VARIES}"
        for key, texts in choices.items()
    }


def _placeholder(key: Key, draft: Draft, defaults: Mapping[Key, str]) -> str:
    """What an empty field stands for."""
    unit, default = marker_of(key.field, Unit), key.field.default
    if draft.varies(key):
        return _VARIES
    if key.flag == TARGET:
        return "default: your cache folder"
    if key == Key(ALL_RUNS, "sweep"):
        return "such as io-threads=1,4"
    if key.field.is_required():
        return "required"
    if unit == Unit("SIZE") and isinstance(default, int):
        default = format_exact_size(default)
    text = format_value(default)
    return printable(defaults.get(key) or (f"default: {text}" if text else _UNSET))


def _takes_path(key: Key) -> bool:
    is_marked = marker_of(key.field, Target) or marker_of(key.field, Unit) == Unit("PATH")
    return key.flag == TARGET or bool(is_marked)


def _options(key: Key) -> tuple[str, ...]:
    if key == HARDWARE:
        return tuple(list_files("hardware profile"))
    return ("off", "on") if is_switch(key.field) else choices_of(key.field)


class FieldInput(Input):
    """A text field of a fixed size."""

    # Textual would lay out the whole screen again whenever the text's length changes.
    virtual_size = Reactive(Size(0, 0), layout=False)


class Choice(Widget, can_focus=True):
    """One of a few words. All are shown if they fit."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("right,space,enter", "turn(1)", "Pick", key_display="←→"),
        Binding("left", "turn(-1)", show=False),
    ]

    class Changed(Message):
        pass

    def __init__(self) -> None:
        super().__init__()
        self.options: Sequence[str] = ()
        self.value = ""

    def render(self) -> Fitted:
        return Fitted(self._lines)

    def _lines(self, width: int, _: int) -> Iterator[Text]:
        words = [
            Text(printable(f"[{word}]"), "bold")
            if word == self.value
            else Text(printable(word), MUTED)
            for word in self.options
        ]
        everything = Text(" ").join(words)
        fits = everything.cell_len <= width
        yield everything if fits else line(("‹ ", MUTED), printable(self.value), (" ›", MUTED))  # noqa: RUF001

    def action_turn(self, steps: int) -> None:
        self.value = self.options[(self.options.index(self.value) + steps) % len(self.options)]
        self.refresh()
        self.post_message(self.Changed())

    def on_click(self) -> None:
        self.action_turn(1)


class FieldRow(Vertical):
    @dataclass
    class Edited(Message):
        key: Key
        text: str
        # False for a path that is still being typed.
        is_whole: bool = True

    def __init__(self, key: Key, draft: Draft, defaults: Mapping[Key, str]) -> None:
        super().__init__()
        self.key = key
        self.takes_path = _takes_path(key)
        # A model, for one, is a name or a path.
        self._may_be_path = self.takes_path or marker_of(key.field, InputFile) is not None
        self._is_half_typed = False
        self.control: Choice | Input = (
            Choice()
            if key == HARDWARE or _options(key)
            else FieldInput(compact=True, suggester=PathSuggester() if self._may_be_path else None)
        )
        self._label_text = ""
        self._label = Static(classes="label")
        self._fault: Static | None = None
        self._draft = draft
        self._defaults = defaults
        self._is_focused = False
        # A path needs the room more than its short label does, as does a name in a narrow form.
        is_narrow = isinstance(draft, AdviceDraft)
        if self.takes_path or key == HARDWARE or (is_narrow and self._may_be_path):
            self._label.styles.width = max(len(key.flag) + 3, 11)

    def on_descendant_focus(self) -> None:
        self._is_focused = True
        self.mark(self._draft)

    def on_descendant_blur(self) -> None:
        self._is_focused = False
        self.mark(self._draft)
        self.on_input_submitted()

    def on_input_submitted(self) -> None:
        if self._is_half_typed:
            self._is_half_typed = False
            self.post_message(self.Edited(self.key, self.control.value))

    def compose(self) -> ComposeResult:
        yield Horizontal(self._label, self.control)

    def on_mount(self) -> None:
        self.fill(self._draft)

    def fill(self, draft: Draft) -> None:
        self._draft = draft
        text, control = draft.edits.get(self.key, draft.inherited(self.key)), self.control
        if isinstance(control, Input):
            self.show_default(self._defaults)
            with self.prevent(Input.Changed):
                control.value = printable(text)
            control.cursor_position = 0
        else:
            empty = (
                _VARIES
                if draft.varies(self.key)
                else format_value(self.key.field.default) or _UNSET
            )
            options, control.value = _options(self.key), text or empty
            # A preset may name a profile's file, or spell a choice in capitals.
            others = dict.fromkeys((empty, draft.inherited(self.key) or empty, control.value))
            control.options = (*(word for word in others if word not in options), *options)
            control.refresh()
        self.mark(draft)

    def describe(self) -> str:
        if self.key == HARDWARE:
            return description_of(self.control.value, "hardware profile") or _NO_HARDWARE
        field, unit = self.key.field, marker_of(self.key.field, Unit)
        text = f"{unit.name}. " if unit else ""
        text += (field.description or "") + " Spaces between values." * is_repeated(field)
        return text + f" {PATH_KEYS}" * self.takes_path

    def is_outdated_by(self, draft: Draft) -> bool:
        is_inherited = self.key not in draft.edits
        return is_inherited and draft.inherited(self.key) != self._draft.inherited(self.key)

    def show_default(self, defaults: Mapping[Key, str]) -> None:
        self._defaults = defaults
        if isinstance(self.control, Input):
            self.control.placeholder = _placeholder(self.key, self._draft, defaults)

    def mark(self, draft: Draft) -> None:
        self._draft, edited = draft, self.key in draft.edits
        sign = "▸" if self._is_focused else " "
        if (text := f"{sign}{self.key.flag}{'*' * edited}") != self._label_text:
            self._label_text = text
            self._label.update(text, layout=False)
            self.set_class(edited, "-edited")

    async def show_fault(self, message: str | None) -> None:
        self.set_class(message is not None, "-faulty")
        if message and self._fault is None:
            self._fault = Static(classes="fault")
            await self.mount(self._fault)
        if self._fault:
            self._fault.display = message is not None
            self._fault.update(plain(f"▲ {message}"))

    def on_input_changed(self, event: Input.Changed) -> None:
        event.stop()
        is_path = self.takes_path or (self._may_be_path and "/" in event.value)
        self._is_half_typed = is_path and bool(event.value)
        self.post_message(self.Edited(self.key, event.value, not self._is_half_typed))

    def on_choice_changed(self) -> None:
        value = self.control.value
        self.post_message(self.Edited(self.key, "" if value in (_UNSET, _VARIES) else value))
