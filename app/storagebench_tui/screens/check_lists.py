"""The Check screen's two lists: the tree with its counts, and the findings of one branch."""

from collections.abc import Callable, Iterator
from typing import ClassVar

from rich.text import Text
from textual.binding import Binding, BindingType

from storagebench.checks import Outcome
from storagebench.mlperf.rulebook import NEEDS_PERSON
from storagebench.submission.report import Branch, Cause, group_by_cause
from storagebench.submission.results import ResultRow
from storagebench_tui.report.findings import OUTCOME_STYLES, OUTCOME_WORDS
from storagebench_tui.report.text import MUTED, TRACK, cut, line
from storagebench_tui.widgets.lists import RowList

COUNTED = (Outcome.FAIL, Outcome.WARNING, Outcome.UNCHECKED)
COUNT_WIDTH = 5
MAX_ROWS = 500
_ROWS_UNFOLDED_AT_FIRST = 40


class BranchList(RowList):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("space", "fold", "Fold", tooltip="Open or close this branch", id="check.fold"),
        Binding("right,l", "fold(True)", show=False),
        Binding("left,h", "fold(False)", show=False),
    ]

    def __init__(self) -> None:
        super().__init__(id="branches")
        self._top: Branch | None = None
        self._unfolded: set[str] = set()
        self._visible: dict[str, Branch] = {}

    @property
    def branch(self) -> Branch | None:
        return self._visible.get(self.current or "")

    def load(self, top: Branch, *, keep_place: bool) -> None:
        self._top = top
        if not keep_place:
            self._unfolded = {top.path}
            level, rows = top.children, len(top.children)
            while below := [child for branch in level for child in branch.children]:
                if (rows := rows + len(below)) > _ROWS_UNFOLDED_AT_FIRST:
                    break
                self._unfolded.update(branch.path for branch in level)
                level = below
        self._draw(self.current if keep_place else None)

    def on_resize(self) -> None:
        self._draw(self.current)

    def action_fold(self, unfold: bool | None = None) -> None:
        if (branch := self.branch) is None:
            return
        is_unfolded = branch.path in self._unfolded and bool(branch.children)
        if unfold is False and not is_unfolded:
            branch = branch.parent or branch
        elif unfold or not is_unfolded:
            self._unfolded.add(branch.path)
        else:
            self._unfolded.discard(branch.path)
        self._draw(branch.path)

    def _walk(self, branch: Branch) -> Iterator[Branch]:
        yield branch
        for child in branch.children if branch.path in self._unfolded else ():
            yield from self._walk(child)

    def _draw(self, current: str | None) -> None:
        if self._top:
            self._visible = {branch.path: branch for branch in self._walk(self._top)}
            self.show({"": {path: self._row(b) for path, b in self._visible.items()}}, current)

    def _row(self, branch: Branch) -> Text:
        sign = ("-" if branch.path in self._unfolded else "+") if branch.children else " "
        label = f"{' ' * (len(branch.lineage) - 1)}{sign} {branch.name}"
        # Room for the cursor's marker and the scroll bar.
        width = max(self.size.width - 3 - COUNT_WIDTH * len(COUNTED), 8)
        counts = ((branch.counts[outcome], OUTCOME_STYLES[outcome]) for outcome in COUNTED)
        cells = ((_count(n).rjust(COUNT_WIDTH), style if n else TRACK) for n, style in counts)
        return line(cut(label, width), *cells)


def _count(count: int) -> str:
    return "·" if not count else str(count) if count < 10_000 else f"{count // 1000}k"


class FindingList(RowList):
    """A row for each cause, worst first, and one for each result."""

    def __init__(self) -> None:
        super().__init__(id="findings")
        self._entries: dict[str, Cause | ResultRow] = {}

    @property
    def entry(self) -> Cause | ResultRow | None:
        return self._entries.get(self.current or "")

    def load(self, branch: Branch, fits: Callable[..., bool], *, with_passes: bool) -> int:
        """The cursor stays on its cause, or where that was. Returns how many causes there are."""
        shown = len(branch.findings) - (0 if with_passes else branch.counts[Outcome.PASS])
        causes = group_by_cause(
            finding
            for finding in branch.findings[:shown]
            if fits(finding.outcome, finding.rule, finding.message, finding.path or "")
        )
        by_cause = {f"{cause.outcome} {cause.message}": cause for cause in causes[:MAX_ROWS]}
        rows = [row for row in branch.rows if fits("result", row.path)][:MAX_ROWS]
        by_row = {f"{row.path} {' '.join(row.runs_used)}": row for row in rows}
        key, index = self.current, self.highlighted or 0
        self._entries = {**by_cause, **by_row}
        if key not in self._entries and by_cause:
            key = list(by_cause)[min(index, len(by_cause) - 1)]
        self.show(
            {
                "": {key: _cause_row(cause) for key, cause in by_cause.items()},
                "Results": {key: _result_row(row) for key, row in by_row.items()},
            },
            key,
        )
        return len(causes)


def _cause_row(cause: Cause) -> Text:
    first, *others = cause.rules
    times = f"{len(cause.findings):,} x " if len(cause.findings) > 1 else ""
    return line(
        (OUTCOME_WORDS[cause.outcome].ljust(10), OUTCOME_STYLES[cause.outcome]),
        f"{first}{'+' if others else ''} ".ljust(9),
        (times, MUTED),
        cause.message.replace(NEEDS_PERSON, "Confirm:"),
    )


def _result_row(row: ResultRow) -> Text:
    return line(f"{row.workload} {row.model}  ", (row.system, MUTED))
