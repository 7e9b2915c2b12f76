"""A form made from the specs: the settings that matter first, the rest folded by section."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import ClassVar

from rich.rule import Rule
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical, VerticalScroll
from textual.message import Message
from textual.widget import Widget
from textual.widgets import Static

from storagebench.runs.setup.options import RunOptions
from storagebench.runs.setup.presets import TARGET
from storagebench.settings import (
    Primary,
    is_repeated,
    marker_of,
)
from storagebench.workloads import WORKLOADS, find_command
from storagebench_tui.draft import ALL_RUNS, HARDWARE, AdviceDraft, Draft, Key
from storagebench_tui.report.text import MUTED, TRACK, Fitted, line
from storagebench_tui.widgets.fields import FieldRow

TYPING_PAUSE_SECONDS = 0.25
# The list beside the form, the plan below it and an emptied field do the work of these flags.
_NOT_FIELDS = ("preset", "dry-run", "unset")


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

    async def set_open(self, is_open: bool) -> None:
        if is_open != self.is_open:
            form, self.is_open = self.query_ancestor(Form), is_open
            self.mark(form.draft)
            if is_open:
                await self.mount_all(map(form.new_row, self.group.keys))
            else:
                await self.remove_children(FieldRow)

    async def on_fold_title_flipped(self) -> None:
        await self.set_open(not self.is_open)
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
        self._defaults: Mapping[Key, str] = {}

    async def load(self, draft: Draft) -> None:
        self.draft = draft
        self.show_defaults({})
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
            yield from map(self.new_row, group.keys)

    def new_row(self, key: Key) -> FieldRow:
        return FieldRow(key, self.draft, self._defaults)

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

    def show_defaults(self, defaults: Mapping[Key, str]) -> None:
        """Show in empty fields what a plan or an advice took for them."""
        self._defaults = defaults
        for row in self._rows():
            row.show_default(defaults)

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

    async def show_field(self, key: Key) -> FieldRow | None:
        """Unfold its section and scroll to it."""
        if row := await self.row_of(key):
            self.call_after_refresh(row.scroll_visible, animate=False)
        return row

    async def focus_field(self, key: Key) -> None:
        # Not after the next drawing: until then, what is typed would be obeyed as commands.
        if row := await self.show_field(key):
            self.screen.set_focus(row.control, scroll_visible=False)

    def describe_focused(self) -> str | None:
        """What the field with the cursor is for."""
        ancestors = self.screen.focused.ancestors if self.screen.focused else ()
        return next((node.describe() for node in ancestors if isinstance(node, FieldRow)), None)

    def on_input_submitted(self) -> None:
        self.screen.focus_next()

    async def row_of(self, key: Key) -> FieldRow | None:
        """Unfolds its section if need be."""
        for fold in self._folds():
            if key in fold.group.keys:
                await fold.set_open(True)
        return next((row for row in self._rows() if row.key == key), None)

    async def show_fault(self, key: Key | None, message: str) -> None:
        faulty = await self.row_of(key) if key else None
        for row in self._rows():
            await row.show_fault(message if row is faulty else None)
        if faulty and (faulty.has_focus_within or not self.has_focus_within):
            self.call_after_refresh(faulty.scroll_visible, animate=False)
