"""A form made from the specs: the settings that matter first, the rest folded by section."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from rich.rule import Rule
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical, VerticalScroll
from textual.geometry import Size
from textual.message import Message
from textual.reactive import Reactive
from textual.widget import Widget
from textual.widgets import Input, Static

from storagebench.formats.tables import printable
from storagebench.runs.setup.options import RunOptions
from storagebench.runs.setup.planning import PlannedRun
from storagebench.runs.setup.preset_files import list_files
from storagebench.runs.setup.presets import TARGET
from storagebench.settings import (
    InputFile,
    Primary,
    Target,
    Unit,
    choices_of,
    is_repeated,
    is_switch,
    marker_of,
)
from storagebench.units import format_exact_size
from storagebench.workloads import WORKLOADS, find_command
from storagebench_tui.draft import ALL_RUNS, HARDWARE, AdviceDraft, Draft, Key, format_value
from storagebench_tui.report.common import plain
from storagebench_tui.report.glyphs import MUTED, TRACK, Fitted, line
from storagebench_tui.widgets.paths import PATH_KEYS, PathSuggester
from storagebench_tui.widgets.preset_list import description_of

TYPING_PAUSE_SECONDS = 0.25
# The list beside the form, the plan below it and an emptied field do the work of these flags.
_NOT_FIELDS = ("preset", "dry-run", "unset")
_UNSET = "unset"
_VARIES = "differs by run"
_NO_HARDWARE = "The left and right keys pick a profile: GPUs, their memory, and the host's."


@dataclass(frozen=True)
class FieldGroup:
    scope: str
    # None for the fields that are never folded.
    section: str | None
    keys: tuple[Key, ...]


def _advice_groups(draft: AdviceDraft) -> Iterator[FieldGroup]:
    first = draft.topic.inputs
    yield FieldGroup(ALL_RUNS, None, tuple(map(draft.key, first)))
    for heading, fields in find_command(draft.command).settings_type.sections().items():
        if keys := tuple(draft.key(flag) for flag in fields if flag not in first):
            yield FieldGroup(ALL_RUNS, heading, keys)


def groups_of(draft: Draft) -> Iterator[FieldGroup]:
    if isinstance(draft, AdviceDraft):
        yield from _advice_groups(draft)
        return
    first = (Key(ALL_RUNS, TARGET), *([HARDWARE] if draft.preset.takes_hardware else []))
    yield FieldGroup(ALL_RUNS, None, first)
    hidden = (*_NOT_FIELDS, TARGET, HARDWARE.flag)
    rest = tuple(Key(ALL_RUNS, flag) for flag in RunOptions.fields() if flag not in hidden)
    yield FieldGroup(ALL_RUNS, "Repeats and labels", rest)
    for workload in draft.workloads:
        entry = WORKLOADS[workload]
        folded: dict[str, list[Key]] = {}
        primary = []
        for heading, fields in entry.spec_type.sections().items():
            for flag, field in fields.items():
                # The target field stands for it, unless it can name several drives.
                if flag == entry.location_setting and not is_repeated(field):
                    continue
                if flag != entry.location_setting and marker_of(field, Primary) is not None:
                    primary.append(Key(workload, flag))
                else:
                    folded.setdefault(heading, []).append(Key(workload, flag))
        primary.sort(key=lambda key: key.flag != "model")
        yield FieldGroup(workload, None, tuple(primary))
        yield from (FieldGroup(workload, heading, tuple(keys)) for heading, keys in folded.items())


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
    return {key: texts.pop() if len(texts) == 1 else _VARIES for key, texts in choices.items()}


def _placeholder(key: Key, draft: Draft, planned: Mapping[Key, str]) -> str:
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
    text = planned.get(key) or format_value(default)
    return f"default: {printable(text)}" if text else _UNSET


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

    def __init__(self, key: Key, draft: Draft) -> None:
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
            self.show_default(self.query_ancestor(Form).planned)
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

    def is_outdated_by(self, draft: Draft) -> bool:
        is_inherited = self.key not in draft.edits
        return is_inherited and draft.inherited(self.key) != self._draft.inherited(self.key)

    def show_default(self, planned: Mapping[Key, str]) -> None:
        if isinstance(self.control, Input):
            self.control.placeholder = _placeholder(self.key, self._draft, planned)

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


class FoldTitle(Widget, can_focus=True):
    ALLOW_SELECT = False
    words = Text()
    BINDINGS: ClassVar[list[BindingType]] = [Binding("enter,space", "flip", "Fold or unfold")]

    class Flipped(Message):
        pass

    def render(self) -> Fitted:
        return Fitted(lambda *_: [line("▸" if self.has_focus else " ", self.words)])

    def action_flip(self) -> None:
        self.post_message(self.Flipped())

    def on_click(self) -> None:
        self.action_flip()


class Fold(Vertical):
    """Its fields exist only while it is open: a KV run has about a hundred."""

    def __init__(self, group: FieldGroup) -> None:
        super().__init__()
        self.group = group
        self.is_open = False
        self._title = FoldTitle()

    def compose(self) -> ComposeResult:
        yield self._title

    def mark(self, draft: Draft) -> None:
        keys = self.group.keys
        edited = sum(key in draft.edits for key in keys)
        given = [k.flag for k in keys if draft.inherited(k) and k not in draft.edits]
        # What a fold holds says more than how much: first the settings that have a value.
        names = dict.fromkeys([*given, *(key.flag for key in keys)])
        note = f"  {', '.join(names)}"
        title = f"{'-' if self.is_open else '+'} {self.group.section}"
        text = line(title, (f"  {edited} changed" * bool(edited), "yellow"), (note, MUTED))
        self._title.words = text
        self._title.refresh()

    async def set_open(self, is_open: bool, draft: Draft) -> None:
        if is_open != self.is_open:
            self.is_open = is_open
            self.mark(draft)
            if is_open:
                await self.mount_all(FieldRow(key, draft) for key in self.group.keys)
            else:
                await self.remove_children(FieldRow)

    async def on_fold_title_flipped(self) -> None:
        await self.set_open(not self.is_open, self.query_ancestor(Form).draft)
        self.scroll_visible(top=self.is_open, animate=False)


class Form(VerticalScroll, can_focus=False, inherit_bindings=False):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("down", "app.focus_next", show=False),
        Binding("up", "app.focus_previous", show=False),
    ]
    draft: Draft

    @dataclass
    class Changed(Message):
        is_whole: bool

    def __init__(self) -> None:
        super().__init__()
        self._groups: list[FieldGroup] = []
        self._is_whole = True
        self.planned: Mapping[Key, str] = {}

    async def load(self, draft: Draft) -> None:
        self.draft, self.planned = draft, {}
        groups = list(groups_of(draft))
        if groups != self._groups:
            self._groups = groups
            async with self.batch():
                await self.remove_children()
                await self.mount_all(self._widgets())
        self._fill()
        await self.show_fault(None, "")

    def _widgets(self) -> Iterator[Widget]:
        for group in self._groups:
            if group.section:
                yield Fold(group)
                continue
            if group.scope:
                rule = Rule(Text(group.scope, "bold"), align="left", style=TRACK)
                yield Static(rule, classes="workload")
            yield from (FieldRow(key, self.draft) for key in group.keys)

    def _folds(self) -> list[Fold]:
        return [child for child in self.children if isinstance(child, Fold)]

    def _rows(self) -> list[FieldRow]:
        """The fields on show. A query by selector is too slow to make for every key."""
        parts = (part for child in self.children for part in (child, *child.children))
        return [part for part in parts if isinstance(part, FieldRow)]

    def _fill(self) -> None:
        for row in self._rows():
            row.fill(self.draft)
        for fold in self._folds():
            fold.mark(self.draft)

    def show_defaults(self, plans: Sequence[PlannedRun]) -> None:
        self.planned = planned_defaults(plans)
        for row in self._rows():
            row.show_default(self.planned)

    def on_field_row_edited(self, event: FieldRow.Edited) -> None:
        draft = self.draft.edited(event.key, event.text)
        if draft.edits == self.draft.edits and event.is_whole == self._is_whole:
            return
        self.draft, self._is_whole = draft, event.is_whole
        for row in self._rows():
            # A hardware profile or a trace changes what other fields start from.
            if row.key != event.key and (event.key == HARDWARE or row.is_outdated_by(draft)):
                row.fill(draft)
            else:
                row.mark(draft)
        for fold in self._folds():
            if event.key == HARDWARE or event.key in fold.group.keys:
                fold.mark(draft)
        self.post_message(self.Changed(event.is_whole))

    @property
    def keys(self) -> list[Key]:
        return [key for group in self._groups for key in group.keys]

    async def focus_field(self, key: Key) -> None:
        if row := await self.row_of(key):
            self.call_after_refresh(row.control.focus)

    def describe_focused(self) -> str | None:
        """What the field with the cursor is for."""
        focused = self.screen.focused
        row = (
            next((n for n in focused.ancestors if isinstance(n, FieldRow)), None)
            if focused
            else None
        )
        if row is None:
            return None
        if row.key == HARDWARE:
            return description_of(row.control.value, "hardware profile") or _NO_HARDWARE
        field, unit = row.key.field, marker_of(row.key.field, Unit)
        text = f"{unit.name}. " if unit else ""
        text += (field.description or "") + " Spaces between values." * is_repeated(field)
        return text + f" {PATH_KEYS}" * row.takes_path

    def on_input_submitted(self) -> None:
        self.screen.focus_next()

    async def row_of(self, key: Key) -> FieldRow | None:
        """Unfolds its section if need be."""
        for fold in self._folds():
            if key in fold.group.keys:
                await fold.set_open(True, self.draft)
        return next((row for row in self._rows() if row.key == key), None)

    async def show_fault(self, key: Key | None, message: str) -> None:
        faulty = await self.row_of(key) if key else None
        for row in self._rows():
            await row.show_fault(message if row is faulty else None)
        if faulty and (faulty.has_focus_within or not self.has_focus_within):
            self.call_after_refresh(faulty.scroll_visible, animate=False)
