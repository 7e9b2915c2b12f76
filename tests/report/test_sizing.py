import io

import pytest
from rich.console import Console

from storagebench.workloads.kvcache.sizing.estimate import size_cache
from storagebench.workloads.kvcache.sizing.spec import SizingSpec
from storagebench_tui.report.sizing import HitChart, sizing_report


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
    lines = render(HitChart(sizing), width).splitlines()
    assert max(map(len, lines)) <= width
    bars = [line[6:] for line in lines[:10]]
    heights = [sum(cell != " " for cell in column) for column in zip(*bars, strict=True)]
    assert heights == sorted(heights)
    assert heights[0] < heights[-1] >= 9
    marks = {name: max(line.find(name) for line in lines) for name in sizing.tiers}
    assert 0 < marks["gpu"] <= marks["cpu"] < marks["storage"]


def test_the_report_labels_synthetic_users_and_needs_only_ascii(sizing):
    text = render(sizing_report(sizing), 80, "ascii")
    assert "LRU cache (synthetic users)" in text
    assert "drive writes per day on 97.7 TiB" in text
    assert "###" in text
