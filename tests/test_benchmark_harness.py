import math

import pytest

from benchmarks.__main__ import table_row
from benchmarks.harness import Figure, ratio_figure

# From 0.9 to 1.2 times its median.
REFERENCE = (9, 10, 10, 10, 12)


@pytest.mark.parametrize(
    ("ratio", "target", "verdict"),
    [
        (1.01, {"at_least": 1}, "met"),
        (0.91, {"at_least": 1}, "tie"),
        (0.89, {"at_least": 1}, "missed"),
        (0.69, {"at_most": 0.7}, "met"),
        (0.83, {"at_most": 0.7}, "tie"),
        (0.85, {"at_most": 0.7}, "missed"),
        (math.nan, {"at_most": 0.7}, "missed"),
        (100, {}, "met"),
    ],
)
def test_a_ratio_misses_only_beyond_the_references_own_spread(ratio, target, verdict):
    figure = ratio_figure("name", [(ratio * one, one) for one in REFERENCE], "method", **target)
    row = table_row(figure)
    assert figure.verdict == verdict
    assert "| 0.90-1.20x |" in row
    assert ("within the spread" in row, "missed" in row) == (verdict == "tie", verdict == "missed")


def test_a_figure_without_a_reference_is_held_to_its_target():
    assert Figure("name", 0.51, " s", "method", at_most=0.5).verdict == "missed"
