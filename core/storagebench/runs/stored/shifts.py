"""Where a series of measurements moved to a new level, by more than its noise."""

import math
import statistics
from bisect import insort
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

# A first level needs this many values, and each later one two: one odd value is no shift.
FIRST_LEVEL_VALUES, LEVEL_VALUES = 3, 2
MIN_VALUES = FIRST_LEVEL_VALUES + LEVEL_VALUES
# Percentiles come from buckets, so values can agree more closely than they were measured.
_MIN_NOISE = 0.01
_MIN_SHIFT = 0.03
# The mean of the smallest four fifths of the steps between normal values, in deviations.
_MEAN_SMALL_STEP = 0.79


class Levels(NamedTuple):
    # The index at which each level but the first begins.
    starts: list[int]
    # The deviation of a value from its level, as a share; None with too few values.
    noise: float | None
    # Whether the last value alone lies far from its level.
    ends_oddly: bool = False


def find_levels(values: Sequence[float]) -> Levels:
    """Split the values into levels, so that their distances from the medians sum to the least.

    Each further level must save a fixed multiple of the noise.
    """
    if len(values) < MIN_VALUES:
        return Levels([], None)
    # Noise in storage grows with the figure, so distances are ratios wherever they can be.
    top = max(map(abs, values)) or 1
    scaled = [math.log(v) for v in values] if min(values) > 0 else [v / top for v in values]
    noise = _noise(scaled)
    # Set on seeded series. Long ones offer more places for chance, and short ones a vaguer noise.
    price = max(noise, _MIN_NOISE) * (1.4 * math.log(len(values)) + 1 + 30 / len(values))
    starts = _cheapest_split(scaled, price)
    medians = [statistics.median(scaled[a:b]) for a, b in pairwise([0, *starts, len(scaled)])]
    # Each is measured from the last shift, so that the small steps of a slow drift add up.
    kept, level = [], medians[0]
    for start, median in zip(starts, medians[1:], strict=True):
        if abs(median - level) >= _MIN_SHIFT:
            kept.append(start)
            level = median
    return Levels(kept, noise, abs(scaled[-1] - medians[-1]) > price)


def _noise(values: Sequence[float]) -> float:
    """Estimate the deviation from the steps between neighbours. The largest may be shifts."""
    steps = sorted(abs(after - before) for before, after in pairwise(values))
    return statistics.fmean(steps[: len(steps) * 4 // 5]) / _MEAN_SMALL_STEP


def _cheapest_split(values: Sequence[float], price: float) -> list[int]:
    # By length: the least cost of the values so far, and where their levels begin.
    best: dict[int, tuple[float, list[int]]] = {0: (0, [])}
    for end in range(FIRST_LEVEL_VALUES, len(values) + 1):
        level: list[float] = []
        options = []
        for start in reversed(range(end)):
            insort(level, values[start])
            if start in best and len(level) >= LEVEL_VALUES:
                half = len(level) // 2
                distances = sum(level[-half:]) - sum(level[:half])
                options.append((best[start][0] + distances + price, start))
        cost, start = min(options)
        best[end] = cost, [*best[start][1], start]
    return best[len(values)][1][1:]
