"""A sizing answer: the model, the hit curve with the tiers on it, and what each must sustain."""

from collections.abc import Iterator, Mapping, Sequence

from storagebench.units import count_of, format_bytes, format_rate, format_seconds, format_share
from storagebench.view import Block, Curve, Findings, Note, Pairs, Section, Table
from storagebench.workloads.kvcache.sizing.result import CurvePoint, Sizing

# The chart starts where the curve leaves the floor.
_FLOOR_SHARE_OF_BEST = 0.02
_TIER_LABELS = {"gpu": "GPU", "cpu": "CPU", "storage": "Storage"}


def sizing_report(sizing: Sizing) -> list[Block]:
    title = Note(f"{sizing.model} on {sizing.traffic.source}", "heading")
    return [
        Section([title, Pairs(list(_facts(sizing)))]),
        *_curve_blocks(sizing),
        Section([_tiers_table(sizing), Note(_tiers_note(sizing), "dim")]),
        Pairs(list(_storage_needs(sizing))),
        *([Findings(sizing.findings)] if sizing.findings else []),
    ]


def hit_curve(sizing: Sizing, title: str, marks: Mapping[float, str] | None = None) -> Curve:
    """The share of prompt tokens reused, by cache size. The marks are the tiers unless given."""
    marks = marks or {
        float(tier.curve_blocks * sizing.block_bytes): _TIER_LABELS[name]
        for name, tier in sizing.tiers.items()
        if tier.curve_blocks
    }
    points = [(float(point.capacity_bytes), point.token_hit_ratio) for point in sizing.whole_curve]
    floor = _FLOOR_SHARE_OF_BEST * sizing.best_token_hit_ratio
    start_bytes = min([next((x for x, y in points if y >= floor), 0), *marks]) / 2
    points = [(x, y) for x, y in points if x >= start_bytes] or points
    if marks and max(marks) > points[-1][0]:
        points.append((max(marks), points[-1][1]))
    series = {"prompt tokens reused": points}
    return Curve(title, series, log_x=True, marks=marks, when_empty="This traffic reuses nothing.")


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


def _curve_blocks(sizing: Sizing) -> Iterator[Block]:
    if sizing.best_token_hit_ratio:
        title = "Prompt tokens reused, by the size of an LRU cache"
        yield hit_curve(sizing, title + " (synthetic users)" * sizing.traffic.synthetic)
        labels = [f"{knee.share_of_best:.0%} of the best" for knee in sizing.knees]
        yield _points_table([*labels, "everything"], [*sizing.knees, sizing.whole_curve[-1]])
    if sizing.curve != sizing.whole_curve:
        yield _points_table(["as asked"] * len(sizing.curve), sizing.curve)


def _points_table(labels: Sequence[str], points: Sequence[CurvePoint]) -> Table:
    rows = [
        (
            label,
            format_bytes(point.capacity_bytes),
            f"{point.capacity_blocks:,}",
            f"{point.hit_blocks:,}",
            f"{point.token_hit_ratio:.2%}",
        )
        for label, point in zip(labels, points, strict=True)
    ]
    return Table(("Cache", "Capacity", "Blocks", "Hit blocks", "Tokens reused"), rows)


def _tiers_table(sizing: Sizing) -> Table:
    rows = [
        (
            name,
            "unbounded" if tier.capacity_bytes is None else format_bytes(tier.capacity_bytes),
            "-" if tier.tokens is None else f"{tier.tokens:,}",
            format_share(tier.token_hit_ratio),
            format_rate(tier.read.mean_bytes_per_second),
            format_rate(tier.write.mean_bytes_per_second),
            format_share(tier.mean_load),
        )
        for name, tier in sizing.tiers.items()
    ]
    return Table(("Tier", "Capacity", "Tokens", "Reused", "Reads", "Writes", "Busy"), rows)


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
