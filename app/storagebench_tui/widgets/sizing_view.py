"""A KV run's sizing curve, with its tiers marked."""

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import Any, cast

from rich.console import Group
from textual.widgets import Static

from storagebench.errors import Refused
from storagebench.runs.setup.request import RunRequest
from storagebench.units import format_bytes, format_share
from storagebench.workloads.kvcache.sizing.result import Sizing
from storagebench.workloads.kvcache.sizing.spec import SizingSpec
from storagebench.workloads.kvcache.spec import KvCacheSpec
from storagebench_tui.report.chart import Chart, Series
from storagebench_tui.report.common import plain
from storagebench_tui.report.glyphs import MUTED, TIER_NAMES
from storagebench_tui.sizing_job import size_in_subprocess

_FLOOR_SHARE_OF_BEST = 0.02


def cache_among(requests: Sequence[RunRequest]) -> KvCacheSpec | None:
    return next((r.spec for r in requests if isinstance(r.spec, KvCacheSpec)), None)


def sizing_chart(sizing: Sizing) -> Chart:
    marks = {
        float(tier.curve_blocks * sizing.block_bytes): TIER_NAMES[name]
        for name, tier in sizing.tiers.items()
        if tier.curve_blocks
    }
    points = [(float(point.capacity_bytes), point.token_hit_ratio) for point in sizing.whole_curve]
    # It begins where it leaves the floor, or at the first tier.
    floor = _FLOOR_SHARE_OF_BEST * sizing.best_token_hit_ratio
    start_bytes = min([next((x for x, y in points if y >= floor), 0), *marks]) / 2
    points = [(x, y) for x, y in points if x >= start_bytes] or points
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


class SizingView(Static):
    BORDER_TITLE = "Prompt tokens reused, by cache size"

    def __init__(self) -> None:
        super().__init__(classes="pane")
        self._known: dict[str, Sizing] = {}

    def draw(self, cache: KvCacheSpec) -> None:
        self.run_worker(cast("Any", partial(self._work_out, cache)), exclusive=True)

    def stop(self, reason: str) -> None:
        self.workers.cancel_node(self)
        self._say(reason)

    async def _work_out(self, cache: KvCacheSpec) -> None:
        try:
            spec = SizingSpec.of_run(cache)
            if (key := spec.model_dump_json()) not in self._known:
                self._say("Working out the curve...")
                # Someone who only scrolls past a preset starts no process.
                await asyncio.sleep(0.3)
                self._known[key] = await size_in_subprocess(spec)
        except (Refused, OSError) as error:
            self._say(str(error))
            return
        self.update(sizing_chart(self._known[key]), layout=False)
        self.border_subtitle = plain(self._known[key].traffic.source)

    def _say(self, message: str) -> None:
        self.update(Group(plain(message, MUTED)), layout=False)
        self.border_subtitle = ""
