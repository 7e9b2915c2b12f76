"""A sizing answer: the model, the hit curve with the tiers on it, and what each must sustain."""

import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence

from rich.console import Console, ConsoleOptions, Group, RenderResult
from rich.table import Table
from rich.text import Text

from storagebench.units import (
    count_of,
    format_bytes,
    format_exact_size,
    format_rate,
    format_seconds,
    format_share,
)
from storagebench.workloads.kvcache.sizing.result import CurvePoint, Sizing
from storagebench_tui.report.common import figures_table, heading, pairs_table, plain, spaced
from storagebench_tui.report.findings import findings_table

_EIGHTHS = " ▁▂▃▄▅▆▇█"
_ASCII_EIGHTHS = "  ..::###"
_AXIS_COLUMNS = 6
_MAX_COLUMNS = 96
_TICK_COLUMNS = 10
# The chart starts where the curve leaves the floor.
_FLOOR_SHARE_OF_BEST = 0.05


def sizing_report(sizing: Sizing) -> Group:
    sections = [
        Group(heading(f"{sizing.model} on {sizing.traffic.source}"), pairs_table(_facts(sizing))),
        *_curve_sections(sizing),
        Group(tiers_table(sizing), plain(_tiers_note(sizing), "dim")),
        pairs_table(_storage_needs(sizing)),
        *([findings_table(sizing.findings)] if sizing.findings else []),
    ]
    return Group(Text(), spaced(sections))


def _facts(sizing: Sizing) -> Iterator[tuple[str, object]]:
    token = f"{sizing.bytes_per_token:,} bytes"
    if sizing.tensor_parallel > 1:
        token += f"; {sizing.bytes_per_token_per_rank:,} on each of {sizing.tensor_parallel} ranks"
        if sizing.bytes_per_token_per_rank != sizing.mlperf_bytes_per_token_per_rank:
            token += f" (MLPerf counts {sizing.mlperf_bytes_per_token_per_rank:,})"
    yield "A token", token
    if sizing.window_bytes_per_rank and sizing.pattern == "paged":
        growth, fixed = sizing.growth_bytes_per_token_per_rank, sizing.window_bytes_per_rank
        yield (
            "Windows",
            f"a long prompt needs {format_bytes(fixed)} + {growth:,} B a token on a rank",
        )
    block = f"{sizing.block_tokens:,} tokens, {format_bytes(sizing.block_bytes)}"
    yield "A block", f"{block} in {count_of(sizing.shards, 'shard')}"
    traffic = sizing.traffic
    span = f" in {format_seconds(traffic.seconds)}" if traffic.seconds else ""
    requests = count_of(traffic.requests, "synthetic request" if traffic.synthetic else "request")
    yield "Traffic", f"{requests}{span}, {traffic.prompt_tokens:,} prompt tokens"
    if traffic.trace:
        yield "Trace", traffic.trace.description


def _curve_sections(sizing: Sizing) -> Iterator[Group | Table]:
    if sizing.best_token_hit_ratio:
        title = "Prompt tokens reused, by the size of an LRU cache"
        yield Group(
            heading(title + " (synthetic users)" * sizing.traffic.synthetic), HitChart(sizing)
        )
        labels = [f"{knee.share_of_best:.0%} of the best" for knee in sizing.knees]
        yield _points_table([*labels, "everything"], [*sizing.knees, sizing.whole_curve[-1]])
    if sizing.curve != sizing.whole_curve:
        yield _points_table(["as asked"] * len(sizing.curve), sizing.curve)


def _points_table(labels: Sequence[str], points: Sequence[CurvePoint]) -> Table:
    table = figures_table("Cache", "Capacity", "Blocks", "Hit blocks", "Tokens reused")
    for label, point in zip(labels, points, strict=True):
        table.add_row(
            label,
            format_bytes(point.capacity_bytes),
            f"{point.capacity_blocks:,}",
            f"{point.hit_blocks:,}",
            f"{point.token_hit_ratio:.2%}",
        )
    return table


def tiers_table(sizing: Sizing) -> Table:
    table = figures_table("Tier", "Capacity", "Tokens", "Reused", "Reads", "Writes", "Busy")
    for name, tier in sizing.tiers.items():
        table.add_row(
            name,
            "unbounded" if tier.capacity_bytes is None else format_bytes(tier.capacity_bytes),
            "-" if tier.tokens is None else f"{tier.tokens:,}",
            format_share(tier.token_hit_ratio),
            format_rate(tier.read.mean_bytes_per_second),
            format_rate(tier.write.mean_bytes_per_second),
            format_share(tier.mean_load),
        )
    return table


def _tiers_note(sizing: Sizing) -> str:
    how = (
        "GPU room is net of weights."
        if sizing.pattern == "paged"
        else "The mlperf pattern's reads include decoding."
    )
    storage, drives = sizing.tiers["storage"], sizing.storage_drives
    return (
        f"Means from a cold start. {how} Busy assumes that storage"
        f"{f' ({drives} drives)' * (drives > 1)} reads "
        f"{format_rate(storage.read_speed_bytes_per_second)} and writes "
        f"{format_rate(storage.write_speed_bytes_per_second)}, and that the CPU tier moves "
        f"{format_rate(sizing.tiers['cpu'].read_speed_bytes_per_second)}."
    )


def _storage_needs(sizing: Sizing) -> Iterator[tuple[str, object]]:
    storage = sizing.tiers["storage"]
    window = format_seconds(sizing.peak_window_seconds)
    for label, rate in (("Storage reads", storage.read), ("Storage writes", storage.write)):
        if rate.mean_bytes_per_second is None:
            yield label, format_bytes(rate.bytes)
        else:
            mean, peak = map(format_rate, (rate.mean_bytes_per_second, rate.peak_bytes_per_second))
            yield label, f"{mean} on average, {peak} in the busiest {window}"
    if sizing.storage_written_bytes_per_day is not None:
        writes = sizing.drive_writes_per_day
        per_drive = (
            "--storage-capacity-gb gives drive writes per day"
            if writes is None
            else f"{writes:,.1f} drive writes per day on {format_bytes(storage.capacity_bytes)}"
        )
        yield (
            "Endurance",
            f"{format_bytes(sizing.storage_written_bytes_per_day)} a day; {per_drive}",
        )


class HitChart:
    """The curve over a logarithmic axis, as wide as there is room, with a mark for each tier."""

    def __init__(self, sizing: Sizing, rows: int = 10) -> None:
        self._sizing = sizing
        self._rows = rows
        self._marks = {n: t.curve_blocks for n, t in sizing.tiers.items() if t.curve_blocks}
        curve = sizing.whole_curve
        floor = _FLOOR_SHARE_OF_BEST * sizing.best_token_hit_ratio
        rise = next(point for point in curve if point.token_hit_ratio >= floor).capacity_blocks
        self._least_blocks = max(1, min([rise, *self._marks.values()]) / 2)
        self._most_blocks = 1.25 * max([curve[-1].capacity_blocks, *self._marks.values()])

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        columns = max(_TICK_COLUMNS, min(_MAX_COLUMNS, options.max_width) - _AXIS_COLUMNS)
        shades = _ASCII_EIGHTHS if options.ascii_only else _EIGHTHS
        top = math.ceil(self._sizing.best_token_hit_ratio * 10) / 10
        eighths = [round(8 * self._rows * ratio / top) for ratio in self._ratios(columns)]
        for row in reversed(range(self._rows)):
            label = f"{top * (row + 1) / self._rows:.0%}" if (self._rows - row) % 5 == 1 else ""
            bars = "".join(shades[min(8, max(0, height - 8 * row))] for height in eighths)
            yield Text.assemble((f"{label:>4} |", "dim"), (bars, "cyan"), no_wrap=True)
        ticks = dict(self._ticks(columns))
        axis = "".join("+" if column in ticks else "-" for column in range(columns))
        yield Text(f"{'0':>4} +{axis}", "dim", no_wrap=True)
        yield from _label_lines(list(ticks.items()), columns, "dim")
        marks = [(self._column(blocks, columns), name) for name, blocks in self._marks.items()]
        yield from _label_lines([(at, f"^{name}") for at, name in marks], columns, "bold")

    def _column(self, blocks: float, columns: int) -> int:
        place = math.log(blocks / self._least_blocks, self._most_blocks / self._least_blocks)
        return round(place * (columns - 1))

    def _ratios(self, columns: int) -> Iterator[float]:
        curve = self._sizing.whole_curve
        capacities = [point.capacity_blocks for point in curve]
        growth = self._most_blocks / self._least_blocks
        for column in range(columns):
            blocks = self._least_blocks * growth ** (column / (columns - 1))
            below = bisect_right(capacities, blocks) - 1
            low, high = curve[below], curve[min(below + 1, len(curve) - 1)]
            way = (blocks - low.capacity_blocks) / max(
                1, high.capacity_blocks - low.capacity_blocks
            )
            yield low.token_hit_ratio + way * (high.token_hit_ratio - low.token_hit_ratio)

    def _ticks(self, columns: int) -> Iterator[tuple[int, str]]:
        block_bytes = self._sizing.block_bytes
        first = math.ceil(math.log2(self._least_blocks * block_bytes))
        last = math.floor(math.log2(self._most_blocks * block_bytes))
        stride = math.ceil((last - first + 1) * _TICK_COLUMNS / columns)
        for power in range(first, last + 1, max(1, stride)):
            label = format_exact_size(1 << power)
            if (column := self._column((1 << power) / block_bytes, columns)) + len(
                label
            ) <= columns:
                yield column, label


def _label_lines(labels: list[tuple[int, str]], columns: int, style: str) -> Iterator[Text]:
    """Each label from its column on, or up to it at the edge; on another line if it would touch."""
    lines: list[str] = []
    for column, label in sorted(labels):
        if column + len(label) > columns:
            column, label = column + 1 - len(label), label[1:] + label[0]
        free = next((n for n, line in enumerate(lines) if len(line) < column), len(lines))
        lines += [""] * (free == len(lines))
        lines[free] = lines[free].ljust(column) + label
    for line in lines:
        yield Text(" " * _AXIS_COLUMNS + line, style, no_wrap=True)
