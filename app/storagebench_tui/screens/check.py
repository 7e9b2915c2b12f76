"""The Check screen: a submission's tree with counts, its findings, and one of them in full."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import ClassVar

from rich.console import Group
from textual import on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container, Vertical
from textual.widgets import Input, OptionList, Static

from storagebench.checks import Outcome
from storagebench.errors import Stopped
from storagebench.formats.tables import printable
from storagebench.mlperf.editions import Edition
from storagebench.mlperf.rulebook import Rule
from storagebench.submission.check import check_submission
from storagebench.submission.example.submission import write_example
from storagebench.submission.exports import write_report
from storagebench.submission.registry import RULES
from storagebench.submission.report import Branch, Cause, Report, outline
from storagebench.units import count_of
from storagebench.view import Block, Note
from storagebench_tui.report.blocks import draw_all
from storagebench_tui.report.rules import rule_explanations
from storagebench_tui.report.text import MUTED, bar, line, plain, styled
from storagebench_tui.report.validation import cause_blocks, counts_line, row_section, verdict_note
from storagebench_tui.screens.base import MainScreen, PaletteEntry
from storagebench_tui.screens.check_lists import COUNT_WIDTH, BranchList, FindingList
from storagebench_tui.screens.dialogs import Ask, Choose
from storagebench_tui.screens.saving import ask_path_and_export
from storagebench_tui.widgets.lists import ListFilter, RowList
from storagebench_tui.widgets.paths import PathSuggester, typed_path
from storagebench_tui.widgets.reading_pane import ReadingPane

_WELCOME = (
    "Check MLPerf Storage results against the v2.0 or v3.0 rules: a round, a submitter, a system, "
    "a workload or one run. The folder is only read."
)
_STARTS = {"open": "Open a folder", "example": "Try the example, which has three planted faults"}
_NEEDS_A_REPORT = ("filter", "passes", "export", "copy")
_COLUMNS = "".join(word.rjust(COUNT_WIDTH) for word in ("fail", "warn", "unch"))


@dataclass
class _Job:
    """A check in progress, which its thread keeps up to date."""

    done: int = 0
    total: int = 0
    is_cancelled: bool = False

    def advance(self, done: int, total: int) -> None:
        if self.is_cancelled:
            raise Stopped
        self.done, self.total = done, total


class CheckScreen(MainScreen):
    HELP = (
        "Checks an MLPerf Storage submission. The tree counts failures, warnings and unchecked "
        "rules; the list shows those of the branch at the cursor, one row for each cause. An "
        "unchecked rule lacks an input or needs a person: it has not passed. Mend the files in "
        "another window, then recheck. The command palette explains any rule."
    )
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape", "back", "Back", tooltip="Or cancel the check", id="check.back"),
        Binding("o", "open", "Open", tooltip="Check a folder", id="check.open"),
        Binding("ctrl+r", "recheck", "Recheck", tooltip="Read it again", id="check.recheck"),
        Binding("slash", "filter", "Filter", tooltip="By outcome, rule or path", id="check.filter"),
        Binding(
            "e", "export", "Export", tooltip="JSON, CSV, XLSX, Markdown, JUnit", id="check.export"
        ),
        Binding("v", "edition", "Edition", tooltip="Which rules apply", id="check.edition"),
        Binding("p", "passes", "Show or hide passes", show=False, id="check.passes"),
        Binding("x", "example", "Check the example", show=False, id="check.example"),
        Binding("y", "copy", "Copy command", show=False, id="check.copy"),
    ]

    def __init__(self) -> None:
        super().__init__()
        self._path: Path | None = None
        self._edition: Edition | None = None
        self._report: Report | None = None
        self._job: _Job | None = None
        self._with_passes = False
        self._branch_path = ""
        self._starts = RowList(id="starts")
        self._branches = BranchList()
        self._findings = FindingList()
        self._filter = ListFilter(self._findings)
        self._text = Static()
        self._detail = ReadingPane(self._text, id="detail", classes="pane")

    def compose_body(self) -> ComposeResult:
        yield Static(id="verdict")
        with Container(id="start"), Vertical(classes="pane") as pane:
            pane.border_title = "Check a submission"
            yield Static(plain(_WELCOME), id="welcome")
            yield self._starts
        with Container(id="panes"):
            with Vertical(id="tree", classes="pane") as pane:
                pane.border_title = "Submission"
                yield Static(_COLUMNS, id="columns")
                yield self._branches
            with Vertical(id="right"):
                with Vertical(id="list", classes="pane"):
                    yield self._filter
                    yield self._findings
                yield self._detail

    def on_mount(self) -> None:
        self._starts.show({"": {key: plain(label) for key, label in _STARTS.items()}})
        self._starts.styles.height = len(_STARTS)
        self._starts.focus()
        self._detail.border_title = "Detail"
        self._ticker = self.set_interval(0.2, self._show_verdict, pause=True)

    def check(self, path: Path | None = None) -> None:
        """Checks a folder, or else the example."""
        job, edition = _Job(), self._edition
        self._end_job()
        self._job, self._path = job, path or self._path

        def work() -> tuple[Report, Branch]:
            report = check_submission(path or write_example(edition), edition, progress=job.advance)
            return report, outline(report)

        def done(checked: tuple[Report, Branch]) -> None:
            if not job.is_cancelled:
                self._load(*checked)

        def failed(message: str) -> None:
            if not job.is_cancelled:
                self._refuse(message)

        self._ticker.resume()
        self._show_verdict()
        self.background("check", work, done, failed)

    def _end_job(self) -> None:
        if self._job:
            self._job.is_cancelled = True
        self._job = None
        self._ticker.pause()
        self._show_verdict()
        self.refresh_bindings()

    def _refuse(self, message: str) -> None:
        """An old verdict must not stand for a folder that could not be checked."""
        self._report = None
        self._end_job()
        self.remove_class("-checked", "-reading")
        self.query_one("#welcome", Static).update(plain(message, "red"))
        self._starts.focus()

    def _load(self, report: Report, top: Branch) -> None:
        is_recheck = self._report is not None and self._report.location == report.location
        self._report, self._path = report, report.location
        self._end_job()
        self.add_class("-checked")
        if not is_recheck:
            self.remove_class("-reading")
            self._filter.action_leave()
            self._branch_path = ""
        self._branches.load(top, keep_place=is_recheck)
        self._list_findings()

    def _show_verdict(self) -> None:
        report, job = self._report, self._job
        lines = []
        if job:
            runs = f"  {job.done:,} of {count_of(job.total, 'run')}" if job.total else "  listing"
            progress = bar(job.done / (job.total or 1), 24, "cyan")
            lines = [line(("CHECKING ", "bold"), progress, runs, ("  esc cancels", MUTED))]
        elif report:
            lines = [
                line(styled(verdict_note(report)), f"  {counts_line(report.counts)}"),
                line(
                    f"{report.edition} rules ({report.edition_basis})  ",
                    plain(report.location, MUTED),
                ),
            ]
        self.query_one("#verdict", Static).update(Group(*lines))

    @on(OptionList.OptionHighlighted, "#branches")
    @on(Input.Changed)
    def _list_findings(self) -> None:
        if (branch := self._branches.branch) is None:
            return
        if branch.path != self._branch_path:
            self._branch_path, self._findings.highlighted = branch.path, None
        causes = self._findings.load(
            branch, self._filter.lets_through, with_passes=self._with_passes
        )
        pane = self.query_one("#list")
        pane.border_title = plain(f"Findings in {branch.name}")
        passes = (
            f"p {'hides' if self._with_passes else 'shows'} {branch.counts[Outcome.PASS]:,} passed"
        )
        pane.border_subtitle = f"{count_of(causes, 'cause')} · {passes}"
        self._show_detail()

    @on(OptionList.OptionHighlighted, "#findings")
    def _show_detail(self) -> None:
        self._text.update(draw_all(self._detail_blocks()))
        self._detail.scroll_home(animate=False)

    def _detail_blocks(self) -> Iterator[Block]:
        entry = self._findings.entry
        if isinstance(entry, Cause):
            yield from cause_blocks(entry)
            rules = (rule for rule in RULES if rule.number == entry.rules[0])
            yield from (Note(f"Rule {rule.number}: {rule.text}", "dim") for rule in rules)
        elif entry:
            yield from (row_section(entry), Note(entry.path, "dim"))
        elif self._filter.value:
            yield Note("No finding fits the filter. Press / and then esc to clear it.", "dim")
        else:
            yield Note("Nothing here failed, warned or went unchecked.", "dim")

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        if event.option_list is self._starts:
            self.action_open() if event.option_id == "open" else self.action_example()
        elif event.option_list is self._branches:
            self._findings.focus()
        else:
            self._read()

    def _read(self) -> None:
        self.add_class("-reading")
        self._detail.focus()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        if action == "back":
            return bool(self._job) or self.focused in (self._detail, self._findings)
        if action == "recheck":
            return self._path is not None
        return action not in _NEEDS_A_REPORT or self._report is not None

    def action_back(self) -> None:
        if self._job:
            self._end_job()
        elif self.focused is self._detail:
            self.remove_class("-reading")
            (self._findings if self._report else self._starts).focus()
            self._show_detail()
        elif self._filter.value:
            self._filter.action_leave()
        else:
            self._branches.focus()

    def action_open(self) -> None:
        question = Ask(
            "Check a folder",
            "A round, a submitter, a system, a workload or a run.",
            str(self._path or Path.cwd()),
            suggester=PathSuggester(),
        )
        self.shell.ask(question, lambda text: self.check(typed_path(text)))

    def action_example(self) -> None:
        self.check()

    def action_recheck(self) -> None:
        self.check(self._path)

    def action_filter(self) -> None:
        self.remove_class("-reading")
        self._filter.open()

    def action_passes(self) -> None:
        self._with_passes = not self._with_passes
        self._list_findings()

    def action_edition(self) -> None:
        def chosen(key: str) -> None:
            self._edition = None if key == "detect" else Edition(key)
            if self._path:
                self.check(self._path)

        labels = {"detect": "Detect it from the files"} | {str(e): str(e) for e in Edition}
        self.shell.ask(Choose("Which edition's rules?", "", labels), chosen)

    def action_export(self) -> None:
        def export(path: Path) -> None:
            if self._report:
                wrote = partial(self.notify, printable(f"Wrote {path}"), markup=False)
                write = partial(write_report, self._report, path)
                self.background("export", write, lambda _: wrote())

        prompt = "A file ending in .xlsx, .json, .csv, .md, or .xml for JUnit."
        ask_path_and_export(self.shell, "Export the report", prompt, "validation.xlsx", export)

    def action_copy(self) -> None:
        edition = ("--edition", self._edition) if self._edition else ()
        self.shell.show_shell_words("validate", str(self._path), *edition)

    def palette_entries(self) -> Iterator[PaletteEntry]:
        for rule in RULES:
            explain = partial(self._explain, rule)
            yield PaletteEntry(f"Rule {rule.number}: {rule.title}", "Explain it", explain)

    def _explain(self, rule: Rule) -> None:
        self._text.update(draw_all(rule_explanations([rule])))
        self._read()
