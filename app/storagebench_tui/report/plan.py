"""A plan: what the run will do, where, and what stands in its way."""

from collections.abc import Collection, Iterator

from storagebench.harness.plan import PlanDocument
from storagebench.units import count_of, format_bytes
from storagebench.view import Block, Findings, Note, Section, Verbatim
from storagebench_tui.report.hosts import hosts_line, launch_lines


def place_lines(plan: PlanDocument) -> Iterator[str]:
    """Where the data goes and, on a cluster, the hosts as they were understood."""
    for target in plan.targets:
        kind = f" ({target.file_system})" if target.file_system else ""
        fate = ", in a new folder that is " + ("kept" if plan.keeps_data else "removed afterwards")
        yield f"Target: {target.location}{kind}{fate if plan.space_needed_bytes else ''}."
    if plan.launch_command or len(plan.ranks_by_host) > 1:
        yield hosts_line(plan.ranks_by_host)


def plan_outline(plan: PlanDocument) -> Section:
    lines: list[Block] = [*map(Note, plan.summary), *map(Verbatim, place_lines(plan))]
    return Section(lines, title=f"{plan.workload}: {plan.title}")


def plan_section(plan: PlanDocument, expected_warnings: Collection[str] = ()) -> Section:
    io = plan.io
    shape = (
        f"Each rank: {count_of(io.threads, 'I/O thread')}, "
        f"{count_of(io.buffers, 'buffer')} of {format_bytes(io.chunk_bytes)}."
    )
    if io.forced_copies:
        shape += " The storage library makes us copy each byte that is written."
    return Section(
        [
            plan_outline(plan),
            *([Note(shape)] if plan.targets else []),
            *launch_lines(plan.launch_command),
            Findings(plan.findings, expected_warnings),
        ]
    )
