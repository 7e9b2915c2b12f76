"""A KV run's sizing curve, with its tiers marked."""

from collections.abc import Sequence

from rich.console import Group
from textual.widgets import Static

from storagebench.kvcache.setup import CacheSetup
from storagebench.kvcache.sizing.answer import Sizing
from storagebench.kvcache.sizing.spec import SizingSpec
from storagebench.runs.request import RunRequest
from storagebench.units import format_bytes, format_share
from storagebench_tui.report.parts import plain
from storagebench_tui.widgets.chart import Chart, Series
from storagebench_tui.widgets.marks import MUTED, TIER_NAMES


def cache_among(requests: Sequence[RunRequest]) -> CacheSetup | None:
    specs: list[object] = [request.spec for request in requests]
    return next((spec for spec in specs if isinstance(spec, CacheSetup)), None)


def size(cache: CacheSetup) -> Sizing:
    # It brings numpy, which nothing else in the app needs.
    from storagebench.kvcache.sizing.estimate import size_cache

    return size_cache(SizingSpec.of_run(cache))


def sizing_chart(sizing: Sizing) -> Chart:
    marks = {
        float(tier.curve_blocks * sizing.block_bytes): TIER_NAMES[name]
        for name, tier in sizing.tiers.items()
        if tier.curve_blocks
    }
    points = [(float(point.capacity_bytes), point.token_hit_ratio) for point in sizing.whole_curve]
    if marks and max(marks) > points[-1][0]:
        points.append((max(marks), points[-1][1]))
    return Chart(
        [Series("prompt tokens reused", points, "cyan")],
        format_share,
        format_bytes,
        log_x=True,
        marks=marks,
        x_range=(min([points[0][0], *marks]), points[-1][0]),
        with_legend=False,
        when_empty="This traffic reuses nothing.",
    )


class SizingView(Static, can_focus=True):
    BORDER_TITLE = "Prompt tokens reused, by cache size"

    def __init__(self) -> None:
        super().__init__(classes="pane")

    def show(self, sizing: Sizing) -> None:
        self.update(sizing_chart(sizing), layout=False)
        self.border_subtitle = plain(sizing.traffic.source)

    def say(self, message: str) -> None:
        self.update(Group(plain(message, MUTED)), layout=False)
        self.border_subtitle = ""
