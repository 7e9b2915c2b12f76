"""The tiers as a waterfall: how full each is, and what falls into it from above."""

from collections.abc import Iterator

from rich.text import Text

from storagebench.harness.result import Tier
from storagebench.units import format_bytes, format_rate, format_share
from storagebench_tui.report.text import MUTED, TIER_COLOURS, TIER_NAMES, bar, line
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
