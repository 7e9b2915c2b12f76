import io
import re

import pytest
from rich.console import Console

from storagebench.workloads.kvcache.sizing.estimate import size_cache
from storagebench.workloads.kvcache.sizing.report import hit_curve, sizing_report
from storagebench.workloads.kvcache.sizing.spec import SizingSpec
from storagebench_tui.report.blocks import draw, draw_all


@pytest.fixture(scope="module")
def sizing():
    tiers = {"gpu-mem-gb": 24, "cpu-mem-gb": 9, "storage-capacity-gb": 100_000}
    return size_cache(SizingSpec.parse(tiers | {"num-users": 10, "duration": 10}))


def render(renderable, width, encoding="utf-8"):
    file = io.TextIOWrapper(io.BytesIO(), encoding)
    Console(file=file, width=width).print(renderable)
    file.seek(0)
    return file.read()


@pytest.mark.parametrize("width", [40, 80, 200])
def test_the_chart_rises_fits_and_marks_every_tier(sizing, width):
    lines = render(draw(hit_curve(sizing, "Hits")), width).splitlines()
    assert max(map(len, lines)) <= width
    starts = [match.start() for line in lines if (match := re.search("[\u2801-\u28ff]", line))]
    assert starts == sorted(starts, reverse=True)
    assert len(starts) >= 9
    assert all(any(name in line for line in lines) for name in ("GPU", "CPU", "Storage"))


def test_the_report_labels_synthetic_users_and_needs_only_ascii(sizing):
    text = render(draw_all(sizing_report(sizing)), 80, "ascii")
    assert "LRU cache (synthetic users)" in text
    assert "drive writes per day on 97.7 TiB" in text
    assert "###" in text
