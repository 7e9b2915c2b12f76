"""A plan: what the run will do, where, and what stands in its way."""

from collections.abc import Collection, Iterator

from rich.console import Group

from storagebench.units import count_of, format_bytes
from storagebench.workload.plan import PlanDocument
from storagebench_tui.report.findings import findings_lines
from storagebench_tui.report.hosts import launch_report
from storagebench_tui.report.parts import heading, plain
from storagebench_tui.report.paths import names_a_path, whole_line


def target_lines(plan: PlanDocument) -> Iterator[str]:
    for target in plan.targets:
        kind = f" ({target.file_system})" if target.file_system else ""
        fate = ", in a new folder that is " + ("kept" if plan.keeps_data else "removed afterwards")
        yield f"Target: {target.location}{kind}{fate if plan.space_needed_bytes else ''}."


def plan_outline(plan: PlanDocument) -> Group:
    lines = (whole_line(line) if names_a_path(line) else plain(line) for line in plan.summary)
    title = heading(f"{plan.workload}: {plan.title}")
    return Group(title, *lines, *map(whole_line, target_lines(plan)))


def plan_report(plan: PlanDocument, expected_warnings: Collection[str] = ()) -> Group:
    io = plan.io
    on_cluster = plan.launch_command or len(plan.ranks_by_host) > 1
    shape = (
        f"Each rank: {count_of(io.threads, 'I/O thread')}, "
        f"{count_of(io.buffers, 'buffer')} of {format_bytes(io.chunk_bytes)}."
    )
    if io.forced_copies:
        shape += " The storage library makes us copy each byte that is written."
    return Group(
        plan_outline(plan),
        *([plain(shape)] if plan.targets else []),
        *([launch_report(plan.ranks_by_host, plan.launch_command)] if on_cluster else []),
        findings_lines(plan.findings, expected_warnings),
    )
