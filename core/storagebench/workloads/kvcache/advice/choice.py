"""Chooses among the options, and says why in one sentence."""

from collections.abc import Sequence

from storagebench.harness.advice import format_money
from storagebench.units import count_of, format_seconds, format_share, listed
from storagebench.workloads.kvcache.advice.checks import is_short
from storagebench.workloads.kvcache.advice.result import Option
from storagebench.workloads.kvcache.prefill import describe_life
from storagebench.workloads.kvcache.sizing.result import TrafficSizing

MAX_DRIVE_LOAD = 0.9
# Drives may delay the first token by this share, or by a time too short to notice.
_TOLERATED_DELAY = 0.1
_UNNOTICED_SECONDS = 0.01
# Costs this close count as equal, and the option with fewer drives, then the faster one, wins.
_COST_MARGIN = 0.02


def best_without_drives(options: Sequence[Option]) -> Option:
    """RAM alone under its best policy, unless it adds no hits or slows the first token down."""
    no_offload, *others = (option for option in options if not option.drives)
    usable = [no_offload, *(option for option in others if not _delay(option, no_offload))]
    return max(usable, key=lambda option: option.token_hit_ratio)


def with_obstacles(options: Sequence[Option], min_drive_years: float) -> list[Option]:
    baseline = best_without_drives(options)
    return [
        option.model_copy(update={"obstacle": _obstacle(option, baseline, min_drive_years)})
        for option in options
    ]


def recommend(options: Sequence[Option]) -> Option:
    """The cheapest option without an obstacle."""
    usable = [option for option in options if option.drives and not option.obstacle]
    return _cheapest([best_without_drives(options), *usable])


def answer(
    options: Sequence[Option], nodes: int, traffic: TrafficSizing, is_run_small: bool
) -> str:
    if traffic.trace and traffic.trace.format != "sharegpt" and not traffic.trace.block_tokens:
        return (
            "Buy no drive on this evidence: the trace does not say which prompts share a prefix, "
            "so it cannot show what a cache would save."
        )
    caveats = []
    if is_run_small:
        caveats.append("the speeds are extrapolated from a small run")
    if is_short(traffic):
        caveats.append("the traffic is too short to be sure")
    if traffic.synthetic:
        caveats.append("these users are synthetic")
    return _purchase(options, nodes) + (f", but {listed(caveats)}." if caveats else ".")


def _purchase(options: Sequence[Option], nodes: int) -> str:
    chosen, baseline = recommend(options), best_without_drives(options)
    without = "RAM alone" if baseline.cpu_bytes else "running without offload"
    if baseline.write_policy:
        without += f" with the {baseline.write_policy} policy"
    if not chosen.drives:
        where = f" for the {nodes:,} nodes that share this traffic" if nodes > 1 else ""
        return (
            f"Buy no drive{where}: {without} reuses {format_share(chosen.token_hit_ratio)} of "
            f"prompt tokens with a median first token of "
            f"{format_seconds(chosen.ttft_seconds.p50)}, and {_against_drives(options, baseline)}"
        )
    where = f" for each of the {nodes:,} nodes that share this traffic" if nodes > 1 else ""
    life = chosen.drive_life_years
    return (
        f"Buy {count_of(chosen.drives, 'drive')}{where}, with the {chosen.write_policy} policy: "
        f"against {without}, reuse rises from {format_share(baseline.token_hit_ratio)} to "
        f"{format_share(chosen.token_hit_ratio)}, the median first token takes "
        f"{format_seconds(chosen.ttft_seconds.p50)} instead of "
        f"{format_seconds(baseline.ttft_seconds.p50)}, and you save "
        f"{format_money(baseline.cost_per_month - chosen.cost_per_month)} a month"
        + (f", with a drive life of {describe_life(life)}" if life else "")
    )


def _cheapest(options: Sequence[Option]) -> Option:
    limit = min(option.cost_per_month for option in options) * (1 + _COST_MARGIN)
    close = (option for option in options if option.cost_per_month <= limit)
    return min(close, key=lambda option: (option.drives, option.ttft_seconds.p99))


def _delay(option: Option, baseline: Option) -> str | None:
    for which, ours, theirs in (
        ("median", option.ttft_seconds.p50, baseline.ttft_seconds.p50),
        ("p99", option.ttft_seconds.p99, baseline.ttft_seconds.p99),
    ):
        if ours > theirs + max(theirs * _TOLERATED_DELAY, _UNNOTICED_SECONDS):
            times = f"from {format_seconds(theirs)} to {format_seconds(ours)}"
            return f"would delay the {which} first token {times}"
    return None


def _obstacle(option: Option, baseline: Option, min_drive_years: float) -> str | None:
    if not option.drives:
        return None
    if option.token_hit_ratio <= baseline.token_hit_ratio:
        return "would add no hits"
    if (option.drive_load or 0) > MAX_DRIVE_LOAD:
        return f"would not keep up, at {format_share(option.drive_load)} busy"
    if delay := _delay(option, baseline):
        return delay
    if option.drive_life_years and option.drive_life_years < min_drive_years:
        life, writes = describe_life(option.drive_life_years), option.drive_writes_per_day or 0
        return f"would wear out in {life}, at {writes:,.1f} drive writes a day"
    return None


def _against_drives(options: Sequence[Option], baseline: Option) -> str:
    """Why the option with drives that comes closest is still not worth buying."""
    with_drives = [option for option in options if option.drives]
    if not with_drives:
        return "no drives were considered"
    helpful = [o for o in with_drives if o.token_hit_ratio > baseline.token_hit_ratio]
    if not helpful:
        return "drives would add no hits"
    if usable := [option for option in helpful if not option.obstacle]:
        extra = min(option.cost_per_month for option in usable) - baseline.cost_per_month
        if extra > 0:
            return f"drives would cost {format_money(extra)} a month more than they save"
        return f"drives would save under {_COST_MARGIN:.0%} of the cost"
    closest = max(helpful, key=lambda option: (option.drives, option.drive_life_years or 0))
    drives = count_of(closest.drives, "drive")
    return f"even {drives} a node with the {closest.write_policy} policy {closest.obstacle}"
