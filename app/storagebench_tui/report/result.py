"""A result: the answer, its cause, the figures that back it and the caveats, then the details."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from storagebench.checks import Outcome, failures
from storagebench.cluster.host_list import some_of
from storagebench.errors import Refused
from storagebench.harness.labels import describe_labels
from storagebench.harness.result import Result
from storagebench.runs.record.folder import RunFolder
from storagebench.runs.setup.series import describe_place
from storagebench.runs.stored.compare import run_config
from storagebench.runs.stored.listing import unexpected_warnings
from storagebench.units import count_of, format_bytes, format_rate, format_seconds, format_share
from storagebench.view import (
    Block,
    Cell,
    Findings,
    Headline,
    Note,
    Pairs,
    Section,
    Table,
    folded,
    is_detail,
)
from storagebench.workloads import find_workload
from storagebench_tui.report.details import (
    endpoints_section,
    evidence_blocks,
    hosts_section,
    tiers_section,
)
from storagebench_tui.report.findings import expected_sentence, finding_rows, is_expected
from storagebench_tui.report.hosts import ranks_on_hosts

_MAX_HOSTS = 8
# With more than this, a summary only counts what could not be checked.
_MAX_UNCHECKED = 2


def result_blocks(
    result: Result, folder: Path | None = None, charts: Sequence[Block] = ()
) -> list[Block]:
    """The report of one run. Its `charts` follow the summary."""
    workload = find_workload(result.workload).workload
    details = workload.details(result) if result.phases else None
    own = [] if details is None else list(workload.report(result, details))
    figures = [block for block in own if not is_detail(block)]
    shared = list(_shared_details(result))
    if result.phases and result.plan.targets:
        phases = _phases_table(result)
        if result.partial or not figures:
            figures.insert(0, phases)
        else:
            shared.insert(0, folded("Phases", phases))
    places = Pairs(list(_places(result, folder)))
    return [
        _opening(result),
        *figures,
        Section([*_caveats(result), status(result), places, Note(result.notice, "dim")]),
        *charts,
        *filter(is_detail, own),
        *shared,
    ]


def _opening(result: Result) -> Section:
    """The answer, what was run, and the cause."""
    causes = [("Cause", result.error)] if result.error else _cause_lines(result)
    is_bad = result.exit_code and result.status != "running"
    return Section(
        [
            Headline(result.answer, "bad" if is_bad else "heading"),
            Note(f"{result.workload}: {result.plan.title}", "dim"),
            Pairs([(Note(label, "heading"), text) for label, text in causes]),
        ]
    )


def _cause_lines(result: Result) -> list[tuple[str, str]]:
    """A label and a sentence for the run's cause, and for each drop in speed."""
    lines = []
    if diagnosis := result.diagnosis:
        label = "Limit unclear" if diagnosis.cause == "unclear" else "Limit"
        phase = f" ({diagnosis.evidence['phase']})" if len(result.plan.phases) > 1 else ""
        lines.append((label + phase, diagnosis.message))
    lines += [
        (
            "Slowdown",
            f"The {phase.name} phase fell from {format_rate(drop.before_bytes_per_second)} to "
            f"{format_rate(drop.after_bytes_per_second)} after {format_bytes(drop.at_bytes)} "
            f"({format_seconds(drop.at_seconds)}), as when a cache fills or burst credit runs out.",
        )
        for phase in result.phases
        if (drop := phase.slowdown)
    ]
    return lines


def status(result: Result) -> Note:
    """How the run ended, and how its checks went."""
    if result.status == "running":
        return Note("Running; the figures so far are partial.", "warning")
    if result.partial:
        return Note(f"{result.status.upper()}, figures are partial.", "bad")
    # A check that held in one phase and not in another has not passed.
    not_passed = {f.rule for f in result.findings if f.outcome is not Outcome.PASS}
    passes = f"{count_of(len({f.rule for f in result.findings} - not_passed), 'check')} passed"
    if failed := failures(result.findings):
        return Note(f"Completed, but {count_of(len(failed), 'check')} failed; {passes}.", "bad")
    if warned := unexpected_warnings(result):
        return Note(f"Completed, with {count_of(len(warned), 'warning')}; {passes}.", "warning")
    return Note(f"Completed; {passes}.", "good")


def _caveats(result: Result) -> Iterator[Block]:
    expected = result.expected_warnings
    warnings = [f for f in result.findings if f.outcome in (Outcome.FAIL, Outcome.WARNING)]
    # Several targets can raise the same warning.
    surprises = {f.message: f for f in warnings if not is_expected(f, expected)}
    rows = list(finding_rows(surprises.values()))
    notes = [f.message for f in result.findings if f.outcome is Outcome.UNCHECKED]
    if len(notes) > _MAX_UNCHECKED:
        notes = [f"{len(notes)} checks could not be made; the details list them."]
    notes.insert(0, expected_sentence(warnings, expected))
    rows += [("Caveat", note) for note in notes if note]
    if rows:
        yield Pairs(rows)


def _phases_table(result: Result) -> Table:
    rows: list[tuple[Cell, ...]] = [
        (
            phase.name + ("" if phase.complete else " (partial)"),
            format_bytes(phase.bytes),
            format_seconds(phase.seconds),
            Note(format_rate(phase.bytes_per_second), "heading"),
            format_seconds(phase.data_wait_seconds),
            format_seconds(phase.cpu_seconds),
            format_share(phase.cached_share),
        )
        for phase in result.phases
    ]
    return Table(("Phase", "Storage I/O", "Time", "Bandwidth", "Data wait", "CPU", "Cached"), rows)


def _shared_details(result: Result) -> Iterator[Block]:
    if result.phases:
        yield tiers_section(result)
        if result.endpoints:
            yield endpoints_section(result)
        if len(result.hosts) > 1:
            yield hosts_section(result)
        yield from evidence_blocks(result)
    if result.findings:
        yield folded("All checks", Findings(result.findings, result.expected_warnings))
    yield folded("Settings", Pairs(list(_settings(result))))
    yield folded("Run and machine", Pairs(list(_run_and_machine(result))))


def _file_systems(result: Result, location: str) -> str:
    """The file systems that the ranks' own hosts found at a target."""
    mounts = (mount for host in result.hosts for mount in host.mounts if mount.location == location)
    found = (f"{mount.file_system} on {mount.mount_point}" for mount in mounts if mount.file_system)
    return some_of(list(dict.fromkeys(found)))


def _places(result: Result, folder: Path | None) -> Iterator[tuple[str, object]]:
    mode = (result.store or {}).get("io_mode")
    for target in result.plan.targets:
        mounted = _file_systems(result, target.location) or target.file_system
        traits = ", ".join(filter(None, (mounted, f"{mode} I/O" if mode else None)))
        yield "Target", target.location + (f" ({traits})" if traits else "")
    for place in result.kept_data:
        yield "Data kept", place
    yield "Run", folder or result.id
    if folder and result.status in ("failed", "lost"):
        yield "Log", RunFolder(Path(folder)).log_path


def _settings(result: Result) -> Iterator[tuple[str, object]]:
    """Those that are not at their default, and how I/O was shaped."""
    try:
        spec = find_workload(result.workload).spec_type.parse(result.spec)
        names = [*spec.to_values(changed_only=True)]
    except Refused:
        names = [*result.spec]
    facts = run_config(result)
    shape = ("io-threads", "chunk-size", "num-buffers")
    for name in dict.fromkeys([*names, *shape, *(n for n in facts if n.startswith("store "))]):
        if name in facts:
            yield name, facts[name]


def _run_and_machine(result: Result) -> Iterator[tuple[str, object]]:
    started = result.started_at[:19].replace("T", " ")
    yield "Started", f"{started}, took {format_seconds(result.elapsed_seconds)}"
    yield "Setup", f"{format_seconds(result.setup_seconds)}, untimed"
    known = {
        "Series": describe_place(result.labels),
        "System": result.labels.get("system"),
        "Labels": describe_labels(result.labels),
        "Preset": result.preset,
        "Hardware": result.hardware,
        "Mounted from": ", ".join(t.source for t in result.plan.targets if t.source),
        "Hosts": ranks_on_hosts({host.name: host.ranks for host in result.hosts}),
    }
    yield from ((label, value) for label, value in known.items() if value)
    for host in result.hosts[:_MAX_HOSTS]:
        size = f"{count_of(host.allowed_cpus, 'core')}, {format_bytes(host.memory_bytes)}"
        yield "Host", f"{host.name}: {size}, {host.system} {host.kernel}"
    if len(result.hosts) > _MAX_HOSTS:
        yield "", f"and {len(result.hosts) - _MAX_HOSTS:,} more"
    yield "Version", result.version
