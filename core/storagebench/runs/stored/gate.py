"""The regression gate: it passes only a fresh, distinct run of the same work on real storage."""

import os
import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from storagebench.checks import Finding, Outcome, failures, worst_first
from storagebench.errors import BadSetting, Refused, suggest
from storagebench.formats.outputs import guard_outputs, write_atomically
from storagebench.runs.stored.checks import (
    DIFFERENT_WORK,
    FAIL_BELOW,
    OLD_RUN,
    SAME_RUN,
    SHORT_HISTORY,
    UNREAL_TARGET,
)
from storagebench.runs.stored.compare import compare
from storagebench.runs.stored.comparison import (
    Comparison,
    ComparisonColumn,
    ComparisonRow,
    ComparisonSection,
)
from storagebench.runs.stored.history import Selection
from storagebench.runs.stored.junit import gate_junit
from storagebench.runs.stored.like_runs import start_time, unreal_target, work_changes
from storagebench.runs.stored.refusals import last_refusal
from storagebench.units import SECONDS_PER_DAY, format_seconds, parse_duration

# Without --max-age, an older `latest` gets a warning.
STALE_SECONDS = SECONDS_PER_DAY


class JudgedComparison(Comparison):
    """A comparison with the gate's result. `passed` is None if no gate was asked for."""

    passed: bool | None
    findings: list[Finding]


@dataclass(frozen=True)
class Gate:
    """What `runs compare` is asked to check."""

    fail_below: float | None = None
    figures: Collection[str] = ()
    allow_changes: bool = False
    max_age: float | str | None = None
    # A file to write the findings to, as JUnit XML.
    junit: str | None = None

    def check(self, selections: Sequence[Selection]) -> JudgedComparison:
        """Compare the runs with the first, and judge them if there is a limit."""
        max_age_seconds = self._max_age_seconds()
        if sum(len(selection.runs) + len(selection.faults) for selection in selections) < 2:
            raise Refused("One run has nothing to be compared with.", "Name a baseline before it.")
        comparison = compare(selections)
        findings: list[Finding] = []
        if self.fail_below is None:
            self._refuse_idle_flags()
            comparison.sections[0].notes.extend(selections[0].caveats)
        else:
            for section in comparison.sections:
                for column in section.columns[1:]:
                    findings += _check_column(section.columns[0], column, self.allow_changes)
            for selection in selections[1:] or selections:
                baseline = selections[0] if len(selections) > 1 else None
                findings += _check_age(selection, baseline, max_age_seconds)
            findings += map(SHORT_HISTORY.flag, selections[0].caveats)
            # The tables of a sweep repeat what is true of the whole series.
            findings = list({finding.message: finding for finding in findings}.values())
            findings = worst_first(
                [*findings, *check_ratios(comparison, self.fail_below, self.figures)]
            )
            if self.junit is not None:
                _write_junit(Path(os.path.expanduser(self.junit)), findings, selections)
        passed = not failures(findings) if findings else None
        return JudgedComparison(**dict(comparison), passed=passed, findings=findings)

    def _refuse_idle_flags(self) -> None:
        is_given = {
            "figure": bool(self.figures),
            "allow-changes": self.allow_changes,
            "max-age": self.max_age is not None,
            "junit": self.junit is not None,
        }
        for flag, given in is_given.items():
            if given:
                message = f"--{flag} has no effect without --fail-below."
                raise BadSetting(flag, message, "Leave it out.")

    def _max_age_seconds(self) -> float | None:
        age = self.max_age
        try:
            seconds = parse_duration(age) if isinstance(age, str) else age
        except ValueError as error:
            raise BadSetting("max-age", f"--max-age: {error}.") from None
        if seconds is not None and not seconds > 0:
            raise BadSetting("max-age", f"--max-age cannot be {age}.", "Give a time such as 12h.")
        return seconds


def _write_junit(path: Path, findings: Sequence[Finding], selections: Sequence[Selection]) -> None:
    files = {one.file: "one of the results to compare" for one in selections if one.file}
    homes = {run.folder.path.parent for one in selections for run in one.runs if run.folder}
    guard_outputs([("junit", path)], files, homes)
    runs = {one.name: ", ".join(result.id for result in one.results) for one in selections}
    try:
        write_atomically(path, gate_junit(findings, runs))
    except OSError as error:
        raise Refused(f"Cannot write {path}: {error.strerror}.", "Choose another path.") from None


def _fail_if(fails: bool) -> Outcome:
    return Outcome.FAIL if fails else Outcome.WARNING


def _check_column(
    baseline: ComparisonColumn, column: ComparisonColumn, allow_changes: bool
) -> Iterator[Finding]:
    if not (baseline.results and column.results):
        return
    if same := [run_id for run_id in column.counted if run_id in baseline.counted]:
        message = f"{column.name}: run {same[0]} is the baseline itself, or a copy of it."
        yield SAME_RUN.flag(message)
    old, new = baseline.results[0], column.results[0]
    if changes := list(work_changes(old, new)):
        message = f"{column.name}: the work differs from the baseline's: {'; '.join(changes)}."
        remedy = "Run the baseline's settings" + ", or add --allow-changes" * (not allow_changes)
        yield DIFFERENT_WORK.flag(message, outcome=_fail_if(not allow_changes), remedy=f"{remedy}.")
    old_place, new_place = unreal_target(old), unreal_target(new)
    if new_place:
        # Two runs in memory still compare like with like, as on a host whose /tmp is tmpfs.
        alike = new_place == old_place != "null://"
        message = f"{column.name}: the run went to {new_place}, which measures no storage."
        yield UNREAL_TARGET.flag(message, outcome=_fail_if(not alike))
    elif old_place:
        message = f"The baseline went to {old_place}, which measures no storage."
        yield UNREAL_TARGET.flag(message, outcome=Outcome.WARNING)


def _check_age(
    selection: Selection, baseline: Selection | None, max_age_seconds: float | None
) -> Iterator[Finding]:
    """Check a run against --max-age, and that `latest` is the run that was last asked for."""
    newest = max(selection.results, key=start_time)
    # From its end, so that a long run is not too old the moment it finishes.
    age_seconds = time.time() - start_time(newest) - newest.elapsed_seconds
    ended = f"Run {selection.name} ended {format_seconds(max(0, age_seconds))} ago"
    if max_age_seconds is not None and age_seconds > max_age_seconds:
        message = f"{ended}; --max-age is {format_seconds(max_age_seconds)}."
        yield OLD_RUN.flag(message, remedy="Make a new run.")
    if not selection.is_latest:
        return
    if baseline and start_time(newest) < max(map(start_time, baseline.results)):
        message = f"The latest run, {selection.name}, is older than the baseline."
        yield OLD_RUN.flag(message)
    folder = selection.runs[0].folder
    refusal = last_refusal(folder.path.parent) if folder else None
    if refusal and refusal.asked_at > start_time(newest):
        message = f"The latest run, {selection.name}, is an old one: a later run was refused."
        yield OLD_RUN.flag(f"{message} {refusal.message}")
    elif max_age_seconds is None and age_seconds > STALE_SECONDS:
        yield OLD_RUN.flag(
            f"{ended}.", outcome=Outcome.WARNING, remedy="Add --max-age to fail an old run."
        )


def check_ratios(
    comparison: Comparison, min_ratio: float, keys: Collection[str] = ()
) -> list[Finding]:
    """A finding for each headline figure, or each of `keys`, in each column after the baseline."""
    if not 0 < min_ratio < float("inf"):
        remedy = "Give a ratio: 0.9 fails what is more than a tenth worse."
        raise BadSetting("fail-below", f"--fail-below cannot be {min_ratio:g}.", remedy)
    findings = [_failure(gap) for gap in comparison.gaps]
    known = dict.fromkeys(row.key for section in comparison.sections for row in section.rows)
    for key in keys:
        if key not in known and not findings:
            raise BadSetting("figure", f"These runs have no figure {key}.", suggest(key, known))
    for section in comparison.sections:
        for row in section.rows:
            if row.key in keys if keys else row.headline:
                findings += _check_row(section, row, min_ratio)
    if all(len(section.columns) < 2 for section in comparison.sections) and not findings:
        raise Refused("--fail-below needs a baseline.", "Name it first, then the run to judge.")
    if all(finding.outcome is Outcome.UNCHECKED for finding in findings):
        findings.append(_failure("These runs have no measured figure in common."))
    return worst_first(findings)


def _failure(message: str) -> Finding:
    return FAIL_BELOW.flag(message, remedy=None)


def _check_row(
    section: ComparisonSection, row: ComparisonRow, min_ratio: float
) -> Iterator[Finding]:
    baseline = row.cells[0].spread
    for column, cell in list(zip(section.columns, row.cells, strict=True))[1:]:
        if not (column.counted and section.columns[0].counted):
            continue
        subject = f"{column.name}: {row.label}"
        if cell.ratio is not None:
            outcome = Outcome.PASS if cell.ratio >= min_ratio else Outcome.FAIL
            relation = "at least" if outcome is Outcome.PASS else "below"
            message = f"{subject} is {cell.ratio:.3f}x the baseline, {relation} {min_ratio:g}."
        elif baseline and not cell.spread:
            outcome, message = Outcome.FAIL, f"{subject} was not measured, unlike the baseline's."
        else:
            outcome, message = Outcome.UNCHECKED, f"{subject} has no baseline to compare with."
        yield FAIL_BELOW.flag(
            message,
            path=f"{section.title}: {row.key}",
            expected=min_ratio,
            found=cell.ratio,
            outcome=outcome,
            remedy=None,
        )
