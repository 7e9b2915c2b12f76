"""What a restore on one layout asks of the storage."""

import bisect
import itertools
from collections import Counter
from collections.abc import Mapping
from typing import Self

from pydantic import BaseModel


class RequestSizes(BaseModel, frozen=True):
    min: int
    p50: int
    mean: float
    max: int
    buckets: list[tuple[int, int]]  # (a power of two, the requests above its half and up to it)

    @classmethod
    def of(cls, counts: Mapping[int, int]) -> Self:
        sizes = sorted(counts)
        so_far = list(itertools.accumulate(counts[size] for size in sizes))
        buckets: Counter[int] = Counter()
        for size in sizes:
            buckets[1 << (size - 1).bit_length()] += counts[size]
        return cls(
            min=sizes[0],
            p50=sizes[bisect.bisect_left(so_far, so_far[-1] / 2)],
            mean=sum(size * count for size, count in counts.items()) / so_far[-1],
            max=sizes[-1],
            buckets=list(buckets.items()),
        )


class RestoreFigures(BaseModel, frozen=True):
    """For one checkpoint, over all ranks."""

    layout: str
    ranks: int
    needed_bytes: int
    fetched_bytes: int
    pieces: int
    ranges: int
    requests: int
    request_bytes: RequestSizes
