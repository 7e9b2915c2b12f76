"""For a workload that moves in steps: each checkpoint's progress, and who it waits for."""

from collections.abc import Iterator
from typing import NamedTuple

from rich.text import Text

from storagebench.harness.plan import PhasePlan
from storagebench.harness.result import RankRow, Step
from storagebench.runs.record.events import RankProgress
from storagebench.units import format_bytes, format_rate, format_seconds
from storagebench_tui.report.text import DIRECTION_COLOURS, MUTED, bar, cut, line
from storagebench_tui.watch import Frame


class _Row(NamedTuple):
    phase: PhasePlan
    number: int
    step: Step | None


def step_lines(frame: Frame, width: int, height: int) -> Iterator[Text]:
    """As many steps as fit, around the one in progress."""
    measured = {phase.name: phase.steps for phase in frame.result.phases}
    rows = [
        _Row(phase, number, steps[number] if number < len(steps) else None)
        for phase in frame.result.plan.phases
        for steps in [measured.get(phase.name, [])]
        for number in range(phase.steps)
    ]
    begun = sum(row.step is not None for row in rows)
    first = max(min(begun + 2 - height, len(rows) + 1 - height), 0)
    shown = rows[first : first + height - 1]
    label_width = max((len(_label(row)) for row in shown), default=0) + 1
    roomy = width >= 60
    heads = f"{'moved':>10}{'first done':>12}" * roomy + f"{'last done':>11}{'rate':>12}"
    bar_width = width - label_width - len(heads)
    yield line((heads.rjust(width), MUTED))
    for row in shown:
        step, colour = row.step, DIRECTION_COLOURS.get(row.phase.name, "blue")
        label = cut(_label(row), label_width)
        if step is None:
            yield line((label, MUTED), bar(0, bar_width, colour))
            continue
        yield line(
            (label, colour if step.complete else f"bold {colour}"),
            bar(_share_done(frame, row.phase, step), bar_width, colour),
            f"{format_bytes(step.bytes):>10}{format_seconds(step.first_done_seconds):>12}" * roomy,
            f"{format_seconds(step.seconds if step.complete else None):>11}",
            (f"{format_rate(step.bytes / step.seconds if step.seconds else None):>12}", "bold"),
        )


def _label(row: _Row) -> str:
    return row.phase.name + (f" {row.number + 1}" if row.phase.steps > 1 else "")


def _share_done(frame: Frame, phase: PhasePlan, step: Step) -> float:
    if step.complete:
        return 1
    if phase.planned_bytes:
        return step.bytes * phase.steps / phase.planned_bytes
    if phase.planned_seconds:
        return step.seconds * phase.steps / phase.planned_seconds
    return frame.state.sample.gauges.get("progress", 0)


def _by_host(rows: list[RankRow], done: bool) -> list[RankProgress]:
    hosts: dict[str, list[RankRow]] = {}
    for row in rows:
        hosts.setdefault(row.host, []).append(row)
    return [
        RankProgress(
            rank=None,
            host=host,
            bytes=sum(row.bytes for row in own),
            seconds=max(row.seconds for row in own),
            done=done,
        )
        for host, own in hosts.items()
    ]


def _standings(frame: Frame, most: int) -> tuple[list[RankProgress], list[RankProgress]]:
    """Hosts and ranks in the present step; between steps, in the one before."""
    sample, steps = frame.state.sample, frame.state.steps
    if sample.slowest_ranks or not steps:
        return sample.slowest_hosts, sample.slowest_ranks
    rows, done = sorted(steps[-1].ranks, key=lambda row: -row.seconds), steps[-1].step.complete
    ranks = [
        RankProgress(rank=row.rank, host=row.host, bytes=row.bytes, seconds=row.seconds, done=done)
        for row in rows[:most]
    ]
    return _by_host(rows, done), ranks


def runner_lines(frame: Frame, width: int, height: int) -> Iterator[Text]:
    hosts, ranks = _standings(frame, height)
    if not ranks:
        yield line(("They appear with the first step.", MUTED))
        return
    hosts = hosts[: (height - 1) // 2] if len(hosts) > 1 else []
    ranks = ranks[: height - 1 - len(hosts)]
    with_hosts = bool(hosts) and width >= 40
    label_width = min(max(len(_name(r, with_hosts)) for r in (*hosts, *ranks)) + 1, width - 19)
    bar_width = width - label_width - 19
    yield line((f"{'moved':>10}{'done in':>9}".rjust(width), MUTED))
    for group, colour in ((hosts, "bright_yellow"), (ranks, "blue")):
        most_bytes = max((runner.bytes for runner in group), default=0) or 1
        for runner in group:
            yield line(
                (cut(_name(runner, with_hosts), label_width), colour),
                bar(runner.bytes / most_bytes, bar_width, colour),
                f"{format_bytes(runner.bytes):>10}",
                f"{format_seconds(runner.seconds if runner.done else None):>9}",
            )


def _name(runner: RankProgress, with_host: bool) -> str:
    host = runner.host if runner.host[:1].isdigit() else runner.host.partition(".")[0]
    return host if runner.rank is None else f"rank {runner.rank}" + f" {host}" * with_host
