"""KV-cache advice as people read it, and as rows of a spreadsheet."""

from storagebench.formats.tables import Cell
from storagebench.harness.advice import advice_report, format_money, format_span
from storagebench.units import (
    count_of,
    format_rate,
    format_share,
    listed,
    shortest_size,
)
from storagebench.view import Block, Curve, Note, Section, Table, Tone
from storagebench.workloads.kvcache.advice.choice import best_without_drives
from storagebench.workloads.kvcache.advice.result import KvAdvice, Option
from storagebench.workloads.kvcache.prefill import describe_life
from storagebench.workloads.kvcache.sizing.report import hit_curve
from storagebench.workloads.kvcache.sizing.result import Sizing

_COLUMNS = ("Each node has", "Reused", "TTFT p50", "p99", "GPU-h", "Drive life", "A month")
# Times to first token are charted if drives change the median by more than this share.
_VISIBLE_CHANGE = 0.1


def report(advice: KvAdvice, sizing: Sizing) -> list[Block]:
    shown = _short_list(advice)
    legend = Note(
        "* Recommended. TTFT is the modelled time to first token. GPU-h is the GPU-hours of "
        "prefill a day, and A month the cost of those and of the drives, both for "
        f"{count_of(advice.nodes, 'node')}. --json or a CSV has all {len(advice.options)} options.",
        "dim",
    )
    table = Table(_COLUMNS, [_row(advice, option) for option in shown])
    obstacles = [
        f"{_names(shown, obstacle)} {obstacle}"
        for obstacle in dict.fromkeys(option.obstacle for option in shown)
        if obstacle
    ]
    break_even = Note(
        f"A node prefills {advice.prefill_tokens_per_second:,.0f} tokens a second, so loading "
        f"beats recomputing above {format_rate(advice.break_even_bytes_per_second)}."
    )
    chart = _first_token_chart(advice) or _reuse_chart(advice, sizing)
    ruled_out = [Note(f"Ruled out: {'; '.join(obstacles)}.")] if obstacles else []
    figures = Section([table, legend]), Section([*ruled_out, break_even])
    return advice_report(advice, [_subject(advice), *figures, chart])


def records(advice: KvAdvice) -> list[dict[str, Cell]]:
    """A row for each option."""
    shared = advice.model_dump(include={"nodes", "prefill_tokens_per_second", "answer"})
    rows: list[dict[str, Cell]] = []
    for option in advice.options:
        row: dict[str, Cell] = {
            "name": option.name,
            "recommended": option.name == advice.recommended,
        }
        cells = option.model_dump()
        for times in ("ttft_seconds", "load_seconds"):
            cells |= {f"{times}.{name}": seconds for name, seconds in cells.pop(times).items()}
        rows.append({**row, **cells, **shared})
    return rows


def _subject(advice: KvAdvice) -> Note:
    """What the advice is for, and what following it costs up front."""
    traffic, chosen = advice.traffic, advice.option(advice.recommended)
    text = (
        f"For {advice.model} on {traffic.source}: {count_of(traffic.requests, 'request')} in "
        f"{format_span(traffic.seconds or 0)}."
    )
    if chosen.drives:
        drives = count_of(advice.nodes * chosen.drives, "drive")
        text += (
            f" The purchase is {drives} of {shortest_size(advice.drive_capacity_bytes)} for "
            f"{format_money(chosen.purchase_cost)}, which the saving already allows for."
        )
    return Note(text)


def _row(advice: KvAdvice, option: Option) -> list[Note]:
    is_recommended = option.name == advice.recommended
    tone: Tone = "good" if is_recommended else "dim" if option.obstacle else "plain"
    assert advice.traffic.seconds
    gpu_hours_per_day = 24 * option.prefill_gpu_seconds / advice.traffic.seconds
    cells = (
        option.name + " *" * is_recommended,
        format_share(option.token_hit_ratio),
        format_span(option.ttft_seconds.p50),
        format_span(option.ttft_seconds.p99),
        f"{gpu_hours_per_day:,.{0 if gpu_hours_per_day >= 100 else 1}f}",
        describe_life(option.drive_life_years) if option.drive_life_years else "-",
        format_money(option.cost_per_month),
    )
    return [Note(cell, tone) for cell in cells]


def _names(shown: list[Option], obstacle: str) -> str:
    if all(option.obstacle == obstacle for option in shown if option.drives):
        return "drives"
    ruled_out = (option for option in shown if option.obstacle == obstacle)
    return listed([f"{count_of(one.drives, 'drive')} with {one.write_policy}" for one in ruled_out])


def _by_policy(advice: KvAdvice) -> dict[str, list[Option]]:
    groups: dict[str, list[Option]] = {}
    for option in advice.options:
        if option.drives and option.write_policy:
            groups.setdefault(option.write_policy, []).append(option)
    return groups


def _short_list(advice: KvAdvice) -> list[Option]:
    """The options to show: all without drives, and per policy one drive and the fewest usable."""
    names = {advice.recommended}
    for options in _by_policy(advice).values():
        usable = (option for option in options if not option.obstacle)
        enough = next(usable, options[-1])
        names.add(options[0].name)
        if enough.obstacle != options[0].obstacle:
            names.add(enough.name)
    return [option for option in advice.options if option.name in names or not option.drives]


def _first_token_chart(advice: KvAdvice) -> Curve | None:
    """The median time to first token under each policy. None if drives hardly change it."""
    baseline = best_without_drives(advice.options).ttft_seconds.p50
    medians = [option.ttft_seconds.p50 for option in advice.options if option.drives]
    if all(abs(median - baseline) <= _VISIBLE_CHANGE * baseline for median in medians):
        return None
    # Each line starts at the option with the same RAM and policy but no drive.
    starts = {option.write_policy: option for option in advice.options if not option.drives}
    lines = {
        policy: [starts.get(policy) or starts[None], *options]
        for policy, options in _by_policy(advice).items()
    }
    return Curve(
        "Median time to first token, by drives in each node",
        {policy: [(o.drives, o.ttft_seconds.p50) for o in line] for policy, line in lines.items()},
        format_x=_format_drives,
        format_y=format_span,
        # An overloaded drive's queue would flatten the rest of a linear axis.
        log_y=max(medians) > 10 * baseline > 0,
        marks={advice.option(advice.recommended).drives: "recommended"},
    )


def _reuse_chart(advice: KvAdvice, sizing: Sizing) -> Curve:
    """Reuse by cache size, which shows how much the faster tiers leave for drives to add."""
    sizes = {
        "GPUs": (sizing.tiers["gpu"].curve_blocks or 0) * sizing.block_bytes,
        "RAM": advice.options[-1].cpu_bytes,
        "1 drive a node": advice.drive_capacity_bytes,
    }
    marks = {float(advice.nodes * size): label for label, size in sizes.items() if size}
    return hit_curve(sizing, "Prompt tokens reused, by the size of the cache on all nodes", marks)


def _format_drives(drives: float) -> str:
    """Label whole numbers only. Not a lambda, since the app pickles the report."""
    return f"{drives:g}" if drives == round(drives) else ""
