"""A submission's check: the verdict, the failures grouped by cause, then the results."""

from collections.abc import Iterator, Mapping, Sequence

from storagebench.checks import Finding, Outcome
from storagebench.formats.tables import Cell
from storagebench.mlperf.editions import KV_OPTIONS, Edition
from storagebench.mlperf.rulebook import CHECKER_FAULT, format_value
from storagebench.submission.report import Cause, Report, group_by_cause
from storagebench.submission.results import ResultRow
from storagebench.units import count_of
from storagebench.view import Block, Headline, Note, Pairs, Section, Verbatim
from storagebench_tui.report.findings import outcome_note

PATHS_SHOWN = 3
FINDINGS_IN_DETAIL = 20


def counts_line(counts: Mapping[Outcome, int]) -> str:
    return (
        f"{counts[Outcome.FAIL]:,} failed, {count_of(counts[Outcome.WARNING], 'warning')}, "
        f"{counts[Outcome.UNCHECKED]:,} unchecked, {counts[Outcome.PASS]:,} passed"
    )


def verdict_note(report: Report) -> Note:
    return Note(report.verdict, "good" if report.valid else "bad")


def _values(finding: Finding) -> str:
    values = {"expected": finding.expected, "found": finding.found}
    return "; ".join(f"{name} {format_value(v)}" for name, v in values.items() if v is not None)


def _cause_title(cause: Cause) -> Pairs:
    rules = Note(f" {', '.join(cause.rules)}  ", "heading")
    return Pairs([(outcome_note(cause.outcome), [rules, Note(cause.message)])], gap=0)


def _remedies(cause: Cause) -> Pairs:
    remedies = list(dict.fromkeys(f.remedy for f in cause.findings if f.remedy))[:PATHS_SHOWN]
    return Pairs([(Note("Fix:", "heading"), remedy) for remedy in remedies], gap=1)


def _cause(cause: Cause, verbose: bool) -> Section:
    cases = list(dict.fromkeys((finding.path, _values(finding)) for finding in cause.findings))
    shown = cases if verbose else cases[:PATHS_SHOWN]
    lines: list[Block] = []
    for path, values in shown:
        if path:
            lines.append(Verbatim(path))
        if values:
            lines.append(Section([Note(values)], indent=2))
    if len(shown) < len(cases):
        lines.append(Note(f"and {len(cases) - len(shown):,} more; --verbose lists them", "dim"))
    return Section([_cause_title(cause), Section([*lines, _remedies(cause)], indent=4)])


def cause_blocks(cause: Cause) -> Iterator[Block]:
    """One cause in full, for the Check screen."""
    yield Section([_cause_title(cause), _remedies(cause)])
    for finding in cause.findings[:FINDINGS_IN_DETAIL]:
        facts = {
            "Rule": finding.rule if len(cause.rules) > 1 else None,
            "Path": finding.path,
            "Expected": format_value(finding.expected),
            "Found": format_value(finding.found),
        }
        yield Pairs([(label, value) for label, value in facts.items() if value])
    if (rest := len(cause.findings) - FINDINGS_IN_DETAIL) > 0:
        yield Note(f"And {rest:,} more: choose a branch, filter, or export.", "dim")


def _findings(findings: Sequence[Finding], verbose: bool) -> Iterator[Block]:
    unchecked: dict[str, None] = {}
    for cause in group_by_cause(f for f in findings if f.outcome is not Outcome.PASS):
        if verbose or cause.outcome is not Outcome.UNCHECKED or cause.message == CHECKER_FAULT:
            yield _cause(cause, verbose)
        else:
            unchecked |= dict.fromkeys(cause.rules)
    if unchecked:
        count = count_of(len(unchecked), "rule")
        words = f"A person or a missing input must settle {count}; --verbose explains each."
        yield Pairs([(outcome_note(Outcome.UNCHECKED), words)], gap=1)


def _figure(cell: Cell, unit: str = "") -> str:
    if cell is None:
        return "-"
    return f"{cell:,.2f}{unit}" if isinstance(cell, float) else f"{cell}{unit}"


def _load(row: ResultRow, what: str) -> tuple[str, str]:
    nodes = row.metrics["client_nodes"]
    return "Load", f"{what} on {count_of(nodes, 'client node')}" if isinstance(nodes, int) else what


def _training_lines(row: ResultRow) -> Iterator[tuple[str, str]]:
    m = row.metrics
    yield _load(row, f"{_figure(m['accelerators'])} x {_figure(m['accelerator'])}")
    samples = _figure(m["train_throughput_mean_samples_per_second"], " samples/s")
    au = _figure(m["train_au_mean_percentage"], "%")
    yield "Read", f"{_figure(m['read_GiB_per_second'], ' GiB/s')}, {samples}, AU {au}"


def _checkpoint_lines(row: ResultRow) -> Iterator[tuple[str, str]]:
    m = row.metrics
    yield _load(row, f"{_figure(m['checkpoint_mode'])}, {_figure(m['accelerators'])} processes")
    for label, operation in (("Write", "save"), ("Read", "load")):
        rate = _figure(m[f"{operation}_checkpoint_io_mean_GB_per_second"], " GiB/s")
        seconds = _figure(m[f"{operation}_checkpoint_duration_mean_seconds"], " s")
        slowest = _figure(m[f"{operation}_mean_of_min_throughput"], " GiB/s")
        scored = ", which v2.0 scores" if row.edition is Edition.V2 else ""
        yield label, f"{rate} in {seconds}; slowest rank{scored}: {slowest}"


def _kv_lines(row: ResultRow) -> Iterator[tuple[str, str]]:
    m = row.metrics
    state = "An incomplete run of " if m["partial_failure"] else ""
    yield _load(row, f"{state}{_figure(m['clients'])} clients")
    names = ("tokens_per_second", "read_GiB_per_second", "write_GiB_per_second")
    for number in KV_OPTIONS:
        tokens, read, write = (_figure(m[f"option_{number}_{name}"]) for name in names)
        p95 = _figure(m[f"option_{number}_read_p95_ms"], " ms")
        yield f"Option {number}", f"{tokens} tok/s, read {read} and write {write} GiB/s, P95 {p95}"


def _vector_lines(row: ResultRow) -> Iterator[tuple[str, str]]:
    m = row.metrics
    p99, recall = _figure(m["p99_latency_ms"], " ms"), _figure(m["recall_percent"], "%")
    yield "Queries", f"{_figure(m['throughput_qps'], '/s')}, P99 {p99}, recall {recall}"
    yield "Disk", f"read {_figure(m['read_GiB_per_second'], ' GiB/s')}, IOPS {_figure(m['iops'])}"


_LINES = {
    "training": _training_lines,
    "checkpointing": _checkpoint_lines,
    "kv_cache": _kv_lines,
    "vector_database": _vector_lines,
}


def row_section(row: ResultRow) -> Section:
    lines = [*_LINES[row.workload](row), ("Used", " ".join(row.runs_used) or "none")]
    dropped: dict[str, list[str]] = {}
    for name, reason in row.runs_dropped.items():
        dropped.setdefault(reason, []).append(name)
    lines += [("Dropped", f"{' '.join(names)} ({reason})") for reason, names in dropped.items()]
    lines += [("Partial", row.shortfall)] if row.shortfall else []
    owner = " ".join(
        filter(None, (row.division and row.division.upper(), row.submitter, row.system))
    )
    title = Pairs([(Note(f"{row.workload} {row.model}", "heading"), owner)])
    return Section([title, Section([Pairs(lines)], indent=4)])


def validation_blocks(report: Report, *, verbose: bool = False) -> Iterator[Block]:
    edition = f"MLPerf Storage {report.edition} ({report.edition_basis})"
    yield Section(
        [
            Headline(report.answer),
            Pairs([(verdict_note(report), counts_line(report.counts))]),
            Note(f"{edition}: {count_of(report.runs, 'run folder')}", "dim"),
            Note(f"Paths are relative to {report.root}", "dim"),
        ]
    )
    yield from _findings(report.findings, verbose)
    if rows := [row_section(row) for row in report.rows]:
        yield Section(rows, title="Results, recomputed from the run files")
