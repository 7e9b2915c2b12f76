"""A submission's check: the verdict, the failures grouped by cause, then the results."""

from collections.abc import Iterator, Mapping, Sequence

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.text import Text

from storagebench.checks import Finding, Outcome
from storagebench.formats.tables import Cell
from storagebench.mlperf.editions import KV_OPTIONS, Edition
from storagebench.mlperf.rulebook import CHECKER_FAULT, format_value
from storagebench.submission.report import Cause, Report, group_by_cause
from storagebench.submission.results import ResultRow
from storagebench.units import count_of
from storagebench_tui.report.common import heading, pairs_table, plain
from storagebench_tui.report.findings import OUTCOME_STYLES, outcome_word

PATHS_SHOWN = 3
FINDINGS_IN_DETAIL = 20


def counts_line(counts: Mapping[Outcome, int]) -> str:
    return (
        f"{counts[Outcome.FAIL]:,} failed, {count_of(counts[Outcome.WARNING], 'warning')}, "
        f"{counts[Outcome.UNCHECKED]:,} unchecked, {counts[Outcome.PASS]:,} passed"
    )


def verdict_word(report: Report) -> Text:
    return Text(
        report.verdict, f"bold {OUTCOME_STYLES[Outcome.PASS if report.valid else Outcome.FAIL]}"
    )


def _values(finding: Finding) -> str:
    values = {"expected": finding.expected, "found": finding.found}
    return "; ".join(f"{name} {format_value(v)}" for name, v in values.items() if v is not None)


def _cause_title(cause: Cause) -> Text:
    label = plain(f" {', '.join(cause.rules)}  ", "bold")
    return Text.assemble(outcome_word(cause.outcome), label, plain(cause.message))


def _cause(cause: Cause, verbose: bool) -> Iterator[RenderableType]:
    yield _cause_title(cause)
    cases = list(dict.fromkeys((finding.path, _values(finding)) for finding in cause.findings))
    shown = cases if verbose else cases[:PATHS_SHOWN]
    for path, values in shown:
        # A path is left whole, however long, so that it can be copied.
        yield Text("    ", no_wrap=True, overflow="ignore") + plain(path)
        if values:
            yield Padding.indent(plain(values), 6)
    if len(shown) < len(cases):
        yield plain(f"    and {len(cases) - len(shown):,} more; --verbose lists them", "dim")
    for remedy in list(dict.fromkeys(f.remedy for f in cause.findings))[:PATHS_SHOWN]:
        yield Padding.indent(plain(f"Fix: {remedy}"), 4)
    yield ""


def cause_detail(cause: Cause) -> Group:
    """One cause in full, for the Check screen."""
    parts: list[RenderableType] = [_cause_title(cause)]
    for finding in cause.findings[:FINDINGS_IN_DETAIL]:
        facts = {
            "Rule": finding.rule if len(cause.rules) > 1 else None,
            "Path": finding.path,
            "Expected": format_value(finding.expected),
            "Found": format_value(finding.found),
        }
        parts += ["", pairs_table((label, value) for label, value in facts.items() if value)]
    if (rest := len(cause.findings) - FINDINGS_IN_DETAIL) > 0:
        parts += ["", plain(f"And {rest:,} more: choose a branch, filter, or export.", "dim")]
    remedies = list(dict.fromkeys(f.remedy for f in cause.findings if f.remedy))[:PATHS_SHOWN]
    parts[1:1] = [Text.assemble(("Fix: ", "bold"), plain(remedy)) for remedy in remedies]
    return Group(*parts)


def _findings(findings: Sequence[Finding], verbose: bool) -> Iterator[RenderableType]:
    unchecked: dict[str, None] = {}
    for cause in group_by_cause(f for f in findings if f.outcome is not Outcome.PASS):
        if verbose or cause.outcome is not Outcome.UNCHECKED or cause.message == CHECKER_FAULT:
            yield from _cause(cause, verbose)
        else:
            unchecked |= dict.fromkeys(cause.rules)
    if unchecked:
        count = count_of(len(unchecked), "rule")
        words = f" A person or a missing input must settle {count}; --verbose explains each."
        yield Text.assemble(outcome_word(Outcome.UNCHECKED), words)
        yield ""


def _figure(cell: Cell, unit: str = "") -> str:
    return (
        f"{cell:,.2f}{unit}"
        if isinstance(cell, float)
        else "-"
        if cell is None
        else f"{cell}{unit}"
    )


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


def row_report(row: ResultRow) -> Group:
    lines = [*_LINES[row.workload](row), ("Used", " ".join(row.runs_used) or "none")]
    dropped: dict[str, list[str]] = {}
    for name, reason in row.runs_dropped.items():
        dropped.setdefault(reason, []).append(name)
    lines += [("Dropped", f"{' '.join(names)} ({reason})") for reason, names in dropped.items()]
    lines += [("Partial", row.shortfall)] if row.shortfall else []
    owner = " ".join(
        filter(None, (row.division and row.division.upper(), row.submitter, row.system))
    )
    title = heading(f"{row.workload} {row.model}") + plain(f"  {owner}", "not bold")
    return Group(title, Padding.indent(pairs_table(lines), 4))


def validation_report(report: Report, *, verbose: bool = False) -> Group:
    edition = f"MLPerf Storage {report.edition} ({report.edition_basis})"
    parts: list[RenderableType] = [
        heading(report.answer),
        Text.assemble(verdict_word(report), f"  {counts_line(report.counts)}"),
        plain(f"{edition}: {count_of(report.runs, 'run folder')}", "dim"),
        plain(f"Paths are relative to {report.root}", "dim"),
        "",
        *_findings(report.findings, verbose),
    ]
    if report.rows:
        title = heading("Results, recomputed from the run files")
        parts += [title, *map(row_report, report.rows), ""]
    return Group(*parts[:-1])
