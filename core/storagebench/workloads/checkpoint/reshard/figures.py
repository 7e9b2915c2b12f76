"""The `reshard` section of a plan and of a result. Stored results must stay readable."""

import bisect
import itertools
from collections import Counter
from collections.abc import Mapping
from typing import Self

from pydantic import BaseModel

from storagebench.workloads.checkpoint.formats import READ_PHASE

SECTION = "reshard"
SAME_LAYOUT_PHASE = "same-layout read"
PLANNING_STAGE = "restore planning"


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
    """The planned bytes and requests of restoring one checkpoint, over all ranks."""

    layout: str
    ranks: int
    needed_bytes: int
    fetched_bytes: int
    pieces: int
    ranges: int
    requests: int
    request_bytes: RequestSizes


class ReshardingPlanned(BaseModel, frozen=True):
    save_layout: str
    save_ranks: int
    tensors: int
    merge_gap_bytes: int
    # For every rank of both restores, in one process.
    planning_seconds: float
    restore: RestoreFigures | None
    same_layout: RestoreFigures | None

    def by_phase(self) -> dict[str, RestoreFigures]:
        phases = {READ_PHASE: self.restore, SAME_LAYOUT_PHASE: self.same_layout}
        return {phase: figures for phase, figures in phases.items() if figures}


class RestoreMeasured(RestoreFigures, frozen=True):
    """A measured restore: the slowest rank's times, averaged. `seconds` is their sum."""

    index_seconds: float
    planning_seconds: float
    io_seconds: float
    seconds: float
    needed_bytes_per_second: float
    request_p50_seconds: float | None
    request_p99_seconds: float | None


class ReshardingMeasured(BaseModel, frozen=True):
    save_layout: str
    merge_gap_bytes: int
    restore: RestoreMeasured | None
    same_layout: RestoreMeasured | None
    slowdown: float | None
    io_slowdown: float | None
