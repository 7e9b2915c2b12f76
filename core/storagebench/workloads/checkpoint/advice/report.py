"""A checkpointing advice as people read it, and as rows of a spreadsheet."""

import math
from collections.abc import Callable

from storagebench.formats.tables import Cell
from storagebench.harness.advice import advice_report, format_money, format_span
from storagebench.units import format_bytes, format_rate
from storagebench.view import Block, Curve, Note, Table
from storagebench.workloads.checkpoint.advice.advise import (
    CheckpointAdvice,
    SaveMode,
    format_goodput,
    format_target,
)


def report(advice: CheckpointAdvice) -> list[Block]:
    modes = {"Synchronous": advice.sync, "Asynchronous": advice.async_}
    target = format_target(advice.target_goodput)
    rows: dict[str, Callable[[SaveMode], str]] = {
        "Training stops at each save for": lambda mode: format_span(mode.stall_seconds),
        "Best time between saves": lambda mode: format_span(mode.interval_seconds),
        "Goodput: time spent on useful training": lambda mode: format_goodput(mode.goodput),
        "GPU-hours lost a day": lambda mode: f"{mode.lost_gpu_hours_per_day:,.1f}",
        "Money lost a day": lambda mode: format_money(mode.lost_cost_per_day),
        "The most of it that faster storage saves": lambda m: format_money(m.storage_cost_per_day),
        "Written a day": lambda mode: format_bytes(mode.written_bytes_per_day),
        f"Write speed for {target} goodput": _required_speed,
    }
    table = Table(
        ("Saves", *modes), [(label, *map(cell, modes.values())) for label, cell in rows.items()]
    )
    kept = advice.capacity_bytes // advice.checkpoint_bytes
    sizes = Note(
        f"A checkpoint of {format_bytes(advice.checkpoint_bytes)} takes "
        f"{format_span(advice.save_seconds)} to write and {format_span(advice.restore_seconds)} to "
        f"restore. Keeping {kept:,} needs {format_bytes(advice.capacity_bytes)}."
    )
    lowest = min(advice.target_goodput, *(mode.goodput_curve[0][1] for mode in modes.values()))
    chart = Curve(
        "Goodput by write speed",
        {name: mode.goodput_curve for name, mode in modes.items()},
        format_x=format_rate,
        log_x=True,
        marks={advice.write_bytes_per_second: "this storage"},
        levels={advice.target_goodput: f"target, {target}"},
        y_low=math.floor(20 * lowest) / 20,
    )
    return advice_report(advice, [table, sizes, chart])


def records(advice: CheckpointAdvice) -> list[dict[str, Cell]]:
    """A row for each way to save."""
    shared = advice.model_dump(exclude={"sync", "async_", "assumptions", "findings"})
    return [
        {"saves": name} | mode.model_dump(exclude={"goodput_curve"}) | shared
        for name, mode in (("sync", advice.sync), ("async", advice.async_))
    ]


def _required_speed(mode: SaveMode) -> str:
    speed = mode.required_write_bytes_per_second
    return format_rate(speed) if speed else "out of reach"
