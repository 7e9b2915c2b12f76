"""The regression gate: it passes only what it has compared."""

from collections.abc import Collection, Iterator

from storagebench.errors import BadSetting, Refused, suggest
from storagebench.findings import Finding, Outcome, worst_first
from storagebench.runs.stored.compare import Comparison, Row, Section

RULE = "fail-below"


def judge(comparison: Comparison, least_ratio: float, keys: Collection[str] = ()) -> list[Finding]:
    """A finding for each headline figure, or each of `keys`, in each column after the baseline."""
    if not 0 < least_ratio < float("inf"):
        remedy = "Give a ratio: 0.9 fails what is more than a tenth worse."
        raise BadSetting(RULE, f"--fail-below cannot be {least_ratio:g}.", remedy)
    findings = [_failure(gap) for gap in comparison.gaps]
    known = dict.fromkeys(row.key for section in comparison.sections for row in section.rows)
    for key in keys:
        if key not in known and not findings:
            raise BadSetting("figure", f"These runs have no figure {key}.", suggest(key, known))
    for section in comparison.sections:
        for row in section.rows:
            if row.key in keys if keys else row.headline:
                findings += _judge_row(section, row, least_ratio)
    if all(len(section.columns) < 2 for section in comparison.sections) and not findings:
        raise Refused("--fail-below needs a baseline.", "Name it first, then the run to judge.")
    if all(finding.outcome is Outcome.UNCHECKED for finding in findings):
        findings.append(_failure("These runs have no measured figure in common."))
    return worst_first(findings)


def _failure(message: str) -> Finding:
    return Finding(rule=RULE, outcome=Outcome.FAIL, message=message)


def _judge_row(section: Section, row: Row, least_ratio: float) -> Iterator[Finding]:
    baseline = row.cells[0].spread
    for column, cell in list(zip(section.columns, row.cells, strict=True))[1:]:
        if not (column.counted and section.columns[0].counted):
            continue
        subject = f"{column.name}: {row.label}"
        if cell.ratio is not None:
            outcome = Outcome.PASS if cell.ratio >= least_ratio else Outcome.FAIL
            relation = "at least" if outcome is Outcome.PASS else "below"
            message = f"{subject} is {cell.ratio:.3f}x the baseline, {relation} {least_ratio:g}."
        elif baseline and not cell.spread:
            outcome, message = Outcome.FAIL, f"{subject} was not measured, unlike the baseline's."
        else:
            outcome, message = Outcome.UNCHECKED, f"{subject} has no baseline to compare with."
        yield Finding(
            rule=RULE,
            outcome=outcome,
            path=f"{section.title}: {row.key}",
            message=message,
            expected=least_ratio,
            found=cell.ratio,
        )
