"""KV-cache advice as people read it, and as rows of a spreadsheet."""

from storagebench.formats.tables import Cell
from storagebench.harness.advice import advice_report, format_money
from storagebench.units import count_of, format_rate, format_seconds, format_share
from storagebench.view import Block, Curve, Note, Section, Table
from storagebench.workloads.kvcache.advice.result import KvAdvice, Option
from storagebench.workloads.kvcache.prefill import describe_life

_COLUMNS = ("Each node has", "Reused", "TTFT p50", "p99", "Drive life", "A month")


def _format_drives(drives: float) -> str:
    """Not a lambda: the app has the report made in another process, so it must pickle."""
    return f"{drives:g}" if drives == round(drives) else ""


def report(advice: KvAdvice) -> list[Block]:
    shown = _short_list(advice)
    rows = [
        (
            option.name + (" *" if option.name == advice.recommended else ""),
            format_share(option.token_hit_ratio),
            format_seconds(option.ttft_seconds.p50),
            format_seconds(option.ttft_seconds.p99),
            describe_life(option.drive_life_years) if option.drive_life_years else "-",
            format_money(option.cost_per_month),
        )
        for option in shown
    ]
    legend = Note(
        "* Recommended. TTFT is the modelled time to first token. A month is the cost of prefill "
        f"GPU time and drives on {count_of(advice.nodes, 'node')}. --json or a CSV has all "
        f"{len(advice.options)} options.",
        "dim",
    )
    obstacles = [
        Note(f"{'; '.join(o.name for o in shown if o.obstacle == obstacle)}: {obstacle}.")
        for obstacle in dict.fromkeys(option.obstacle for option in shown)
        if obstacle
    ]
    break_even = Note(
        f"A node prefills {advice.prefill_tokens_per_second:,.0f} tokens a second, so loading "
        f"beats recomputing above {format_rate(advice.break_even_bytes_per_second)}."
    )
    blocks: list[Block] = [
        Section([Table(_COLUMNS, rows), legend]),
        Section([*obstacles, break_even]),
    ]
    if any(option.drives for option in advice.options):
        blocks.append(_chart(advice))
    return advice_report(advice, blocks)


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


def _by_policy(advice: KvAdvice) -> dict[str, list[Option]]:
    groups: dict[str, list[Option]] = {}
    for option in advice.options:
        if option.drives and option.write_policy:
            groups.setdefault(option.write_policy, []).append(option)
    return groups


def _short_list(advice: KvAdvice) -> list[Option]:
    """Those without drives, and of each policy one drive and the fewest that would do."""
    names = {advice.recommended}
    for options in _by_policy(advice).values():
        usable = (option for option in options if not option.obstacle)
        names |= {options[0].name, next(usable, options[-1]).name}
    return [option for option in advice.options if option.name in names or not option.drives]


def _chart(advice: KvAdvice) -> Curve:
    """Each policy's line starts from the option that has the RAM and no drive."""
    without = {option.write_policy: option for option in advice.options if not option.drives}
    usual = without.get(None)
    return Curve(
        "Median time to first token, by drives in each node",
        {
            policy: [
                (o.drives, o.ttft_seconds.p50) for o in (without.get(policy, usual), *options) if o
            ]
            for policy, options in _by_policy(advice).items()
        },
        format_x=_format_drives,
        format_y=format_seconds,
        marks={advice.option(advice.recommended).drives: "recommended"},
    )
