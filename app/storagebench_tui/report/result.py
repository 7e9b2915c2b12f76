"""A result: the verdict in words, the figures, then the reasons to doubt them."""

from collections.abc import Iterator
from pathlib import Path

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from storagebench.checks import Outcome, failures
from storagebench.cluster.host_list import some_of
from storagebench.harness.result import Result
from storagebench.runs.record.folder import RunFolder
from storagebench.runs.stored.listing import unexpected_warnings
from storagebench.units import count_of, format_bytes, format_rate, format_seconds, format_share
from storagebench.workloads import find_workload
from storagebench_tui.report.blocks import draw
from storagebench_tui.report.common import (
    figures_table,
    heading,
    names_a_path,
    pairs_table,
    plain,
    spaced,
    whole_line,
)
from storagebench_tui.report.diagnosis import cause_lines, evidence_blocks
from storagebench_tui.report.findings import findings_lines, findings_table
from storagebench_tui.report.hosts import host_sections, ranks_on_hosts
from storagebench_tui.report.traffic import endpoints_section, tiers_note, tiers_table


def verdict(result: Result) -> Text:
    if result.status == "running":
        return plain("Running; the figures so far are partial.", "yellow")
    if result.partial:
        return plain(f"{result.status.upper()}, figures are partial. {result.error}", "bold red")
    if failed := failures(result.findings):
        return plain(f"Completed, but {count_of(len(failed), 'check')} failed.", "bold red")
    if unexpected := unexpected_warnings(result):
        return plain(f"Completed, with warnings: {', '.join(unexpected)}.", "yellow")
    doubts = any(finding.outcome is Outcome.WARNING for finding in result.findings)
    return plain("Completed, with the expected warnings." if doubts else "Completed.", "green")


def causes(result: Result) -> list[Text]:
    return [heading(f"{label}: ") + plain(text, "not bold") for label, text in cause_lines(result)]


def phases_table(result: Result) -> Table:
    table = figures_table("Phase", "Storage I/O", "Time", "Bandwidth", "Data wait", "CPU", "Cached")
    for phase in result.phases:
        table.add_row(
            plain(phase.name + ("" if phase.complete else " (partial)")),
            format_bytes(phase.bytes),
            format_seconds(phase.seconds),
            heading(format_rate(phase.bytes_per_second)),
            format_seconds(phase.data_wait_seconds),
            format_seconds(phase.cpu_seconds),
            format_share(phase.cached_share),
        )
    return table


def figure_sections(result: Result) -> Iterator[RenderableType]:
    if not result.phases:
        return
    if result.plan.targets:
        yield phases_table(result)
    yield Group(tiers_table(result), plain(tiers_note(result), "dim"))
    if result.endpoints:
        yield endpoints_section(result)
    workload = find_workload(result.workload).workload
    if (details := workload.details(result)) is not None:
        yield from map(draw, workload.report(result, details))
    yield from host_sections(result)
    yield from map(draw, evidence_blocks(result))


def _file_systems(result: Result, location: str) -> str:
    """The file systems that the ranks' own hosts found at a target."""
    mounts = (mount for host in result.hosts for mount in host.mounts if mount.location == location)
    found = (f"{mount.file_system} on {mount.mount_point}" for mount in mounts if mount.file_system)
    return some_of(list(dict.fromkeys(found)))


def _run_config(result: Result, folder: Path | None) -> Iterator[tuple[str, object]]:
    mode = (result.store or {}).get("io_mode")
    for target in result.plan.targets:
        mounted = _file_systems(result, target.location) or target.file_system
        traits = ", ".join(filter(None, (mounted, f"{mode} I/O" if mode else None)))
        yield "Target", target.location + (f" ({traits})" if traits else "")
    if result.hosts:
        yield "Hosts", ranks_on_hosts({host.name: host.ranks for host in result.hosts})
    for place in result.kept_data:
        yield "Data kept", place
    yield "Setup", f"{format_seconds(result.setup_seconds)}, untimed"
    yield "Run", folder or result.id
    if folder and result.status in ("failed", "lost"):
        yield "Log", RunFolder(Path(folder)).log_path


def _whole_pairs(pairs: list[tuple[str, object]]) -> Group:
    width = max(len(label) for label, _ in pairs) + 2
    return Group(
        *(
            whole_line("").append(label.ljust(width), "dim").append_text(plain(value))
            for label, value in pairs
        )
    )


def result_report(result: Result, folder: Path | None = None, *, whole_paths: bool = True) -> Group:
    """On a screen, which cuts long lines off, turn `whole_paths` off."""
    said, run_config = verdict(result), list(_run_config(result, folder))
    if whole_paths and names_a_path(said.plain):
        said = whole_line("").append_text(said)
    sections = [
        Group(heading(f"{result.workload}: {result.plan.title}"), said, *causes(result)),
        *figure_sections(result),
        (findings_lines if whole_paths else findings_table)(
            result.findings, result.expected_warnings, fold_passes=True
        ),
        Group(
            _whole_pairs(run_config) if whole_paths else pairs_table(run_config),
            plain(result.notice, "dim"),
        ),
    ]
    return Group(Text(), spaced(sections))
