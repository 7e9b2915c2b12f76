"""The median and spread of repeated runs, and whether two sets of them really differ."""

import math
import statistics
from collections.abc import Sequence
from typing import Literal, Self

from storagebench.harness.result import Record

# Student's t at 95%, two-sided, from each number of degrees of freedom up to the next.
_T_95 = {1: 12.706, 2: 4.303, 3: 3.182, 4: 2.776, 5: 2.571, 6: 2.447, 8: 2.306, 12: 2.179}
_T_95 |= {20: 2.086, 40: 2.021}
# Percentiles come from buckets, so repeats can agree more closely than they were measured.
_MIN_DIFFERENCE = 0.02
# A larger difference that the test cannot confirm is not called noise.
_MAX_NOISE = 0.1

Difference = Literal["differs", "within noise", "too few repeats to tell", "one run each"]


class Stats(Record):
    values: list[float]
    median: float
    min: float
    max: float
    # The sample standard deviation; None for one run.
    deviation: float | None

    @classmethod
    def of(cls, values: Sequence[float]) -> Self:
        return cls(
            values=list(values),
            median=statistics.median(values),
            min=min(values),
            max=max(values),
            deviation=statistics.stdev(values) if len(values) > 1 else None,
        )

    @property
    def relative(self) -> float | None:
        """Half the range, as a share of the median."""
        known = self.deviation is not None and self.median
        return (self.max - self.min) / 2 / self.median if known else None


def spread_text(spread: Stats | None) -> str:
    """`±4.2%`; empty for one run."""
    share = spread.relative if spread else None
    return "" if share is None else f"±{share:.{1 if share < 0.0995 else 0}%}"


def difference(first: Stats, second: Stats) -> Difference:
    """Classify the difference between two medians, given the scatter of their repeats."""
    confirmed = differs(first, second)
    if confirmed is None:
        return "one run each"
    if confirmed:
        return "differs"
    low, high = sorted((first.median, second.median))
    return "within noise" if low >= (1 - _MAX_NOISE) * high else "too few repeats to tell"


def differs(first: Stats, second: Stats) -> bool | None:
    """Welch's t-test at 95%. None if each is one run; a single run takes the other's deviation."""
    repeated = [spread for spread in (first, second) if spread.deviation is not None]
    if not repeated:
        return None
    gap = statistics.fmean(second.values) - statistics.fmean(first.values)
    median_gap = second.median - first.median
    if gap * median_gap <= 0 or abs(median_gap) < _MIN_DIFFERENCE * first.median:
        return False
    # As shares of the gap, so that no size of figure overflows.
    errors = [
        (((side.deviation if side in repeated else repeated[0].deviation) or 0) / gap) ** 2
        / len(side.values)
        for side in (first, second)
    ]
    error = math.fsum(errors)
    freedom: float = len(repeated[0].values) - 1
    if len(repeated) == 2 and error:
        shares = zip(errors, repeated, strict=True)
        freedom = 1 / sum((e / error) ** 2 / (len(side.values) - 1) for e, side in shares)
    critical = _T_95[max(degrees for degrees in _T_95 if degrees <= freedom + 1e-9)]
    return critical * math.sqrt(error) < 1
