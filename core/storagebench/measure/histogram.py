"""A sparse latency histogram that merges exactly across threads, ranks and hosts."""

import math
from dataclasses import dataclass, field

from storagebench.units import NS_PER_SECOND

# 64 buckets per power of two: a bucket's midpoint is within 0.8% of any value in it.
_SUB_BUCKET_BITS = 6


def bucket_bounds_ns(bucket: int) -> tuple[int, int]:
    """The lowest and highest duration that fall in a bucket."""
    shift = max((bucket >> _SUB_BUCKET_BITS) - 1, 0)
    low = (bucket - (shift << _SUB_BUCKET_BITS)) << shift
    return low, low + (1 << shift) - 1


def samples_needed(percent: float) -> int:
    """The fewest samples for a percentile. With fewer, it would only repeat the maximum."""
    return 1 if percent <= 50 else round(100 / (100 - percent))


@dataclass(slots=True)
class Histogram:
    counts: dict[int, int] = field(default_factory=dict)
    sum_ns: int = 0
    max_ns: int = 0

    def record(self, *durations_ns: int) -> None:
        counts = self.counts
        for ns in durations_ns:
            shift = ns.bit_length() - _SUB_BUCKET_BITS - 1
            bucket = (shift << _SUB_BUCKET_BITS) + (ns >> shift) if shift > 0 else ns
            counts[bucket] = counts.get(bucket, 0) + 1
            self.sum_ns += ns
            if ns > self.max_ns:
                self.max_ns = ns

    def merge(self, other: "Histogram") -> None:
        counts = self.counts
        for bucket, count in other.counts.items():
            counts[bucket] = counts.get(bucket, 0) + count
        self.sum_ns += other.sum_ns
        self.max_ns = max(self.max_ns, other.max_ns)

    @property
    def count(self) -> int:
        return sum(self.counts.values())

    def percentile_seconds(self, percent: float) -> float | None:
        """The nearest-rank percentile, or None with too few samples for it."""
        count = self.count
        if count < samples_needed(percent):
            return None
        remaining = math.ceil(round(count * percent / 100, 6))
        for bucket in sorted(self.counts):
            remaining -= self.counts[bucket]
            if remaining <= 0:
                break
        return min(sum(bucket_bounds_ns(bucket)) / 2, self.max_ns) / NS_PER_SECOND
