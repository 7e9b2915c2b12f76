"""For a cache: the tiers as a waterfall, and the requests that they serve."""

from collections.abc import Iterator

from rich.text import Text

from storagebench.harness.result import Latency, Tier
from storagebench.units import format_bytes, format_rate, format_seconds, format_share
from storagebench.workloads.kvcache.details import KvDetails
from storagebench_tui.report.glyphs import MUTED, TIER_COLOURS, TIER_NAMES, bar, line
from storagebench_tui.watch import Frame
from storagebench_tui.widgets.live_figures import rate_now

_LABEL_WIDTH = 9


def waterfall_lines(frame: Frame, width: int) -> Iterator[Text]:
    heads = f"{'full':>7}{'used':>10}{'of':>10}{'hits':>7}"
    yield line((heads.rjust(width), MUTED))
    for position, (name, tier) in enumerate(frame.result.tiers.items()):
        if position:
            yield _inflow(frame, name, tier)
        used, capacity = tier.used_bytes, tier.capacity_bytes
        share = used / capacity if used is not None and capacity else None
        colour = TIER_COLOURS[name]
        yield line(
            (f"{TIER_NAMES[name] + '*' * tier.modelled:{_LABEL_WIDTH}}", f"bold {colour}"),
            bar(share, width - _LABEL_WIDTH - len(heads), colour, thick=True),
            f"{format_share(share):>7}{format_bytes(used):>10}",
            (f"{format_bytes(capacity):>10}", MUTED),
            (f"{format_share(tier.hit_share):>7}", "bold"),
        )


def _inflow(frame: Frame, name: str, tier: Tier) -> Text:
    """What falls into a tier from above: demoted, or written straight to it."""
    text = line(" " * _LABEL_WIDTH)
    for cause, counter in (("demoted", "demotions_bytes"), ("written", "entries_bytes")):
        counter = f"{name}.write.{counter}"
        moved_bytes = sum(frame.state.totals[p.name][counter] for p in frame.result.phases)
        # A modelled tier claims no rate.
        rate = None if tier.modelled else rate_now(frame, counter)
        if moved_bytes:
            text += line(
                ("▼ ", TIER_COLOURS[name]), (f"{format_bytes(moved_bytes)} {cause}", MUTED)
            )
            text += line(f"  {format_rate(rate)}" if rate else "", "   ")
    return text if text.plain.strip() else line(text, ("▽ nothing has come down", MUTED))


def waterfall_note(frame: Frame) -> str:
    modelled = any(tier.modelled for tier in frame.result.tiers.values())
    return "* modelled, not timed · " * modelled + "hits: prompt tokens reused"


def request_lines(frame: Frame, width: int) -> Iterator[Text]:
    requests = frame.result.requests
    if requests is None or not frame.result.details:
        yield line(("None has arrived.", MUTED))
        return
    details = KvDetails.model_validate(frame.result.details)

    def row(label: str, figure: str, note: str = "", style: str = "bold") -> Text:
        left = line((f"{label:10}", MUTED), (f"{figure:>11}", style))
        return line(left, (f" {note}".rjust(min(width, 44) - 21), MUTED))

    def times(label: str, latency: Latency) -> Text:
        p50, p99 = format_seconds(latency.p50), format_seconds(latency.p99)
        return row(label, p50, f"p99 {p99}")

    yield row("Answered", f"{requests.completed:,}", f"{details.requests_per_second or 0:,.1f}/s")
    oldest = f"oldest {format_seconds(requests.oldest_unfinished_seconds)}"
    yield row("Unfinished", f"{requests.unfinished:,}", oldest if requests.unfinished else "")
    yield row(
        "Tokens out", f"{details.output_tokens:,}", f"{details.tokens_per_second or 0:,.0f}/s"
    )
    yield times("Load p50", details.load_seconds)
    yield times("Total p50", requests.latency_seconds)
    if verdict := details.verdict:
        words = {True: ("kept up", "green"), False: ("fell behind", "red"), None: ("-", "")}
        word, colour = words[verdict.kept_up]
        headroom = "" if verdict.headroom is None else f"headroom {verdict.headroom:.2f}x"
        yield row("Storage", word, headroom, f"bold {colour}")
    else:
        yield row("Reused", format_share(details.reused_share), "of prompt tokens")
