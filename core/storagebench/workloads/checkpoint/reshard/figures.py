"""The `reshard` section of a plan and of a result. Stored results must stay readable."""

import bisect
import itertools
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Self

from pydantic import BaseModel

from storagebench.checks import Finding
from storagebench.harness.base import Measured, Summary
from storagebench.harness.context import RankContext
from storagebench.harness.result import Phase, Result
from storagebench.measure.meters import Totals
from storagebench.units import NS_PER_SECOND, format_share
from storagebench.workloads.checkpoint.checks import RESTORE_COVERAGE, SHARED_CACHE
from storagebench.workloads.checkpoint.formats import READ_PHASE

SECTION = "reshard"
SAME_LAYOUT_PHASE = "same-layout read"
PLANNING_STAGE = "restore planning"
_SHARED_CACHE_LIMIT = 0.02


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
    # What a reader fetches that takes the whole saved chunk for each piece, as PyTorch does.
    whole_chunk_bytes: int | None = None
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


def count_planning(context: RankContext, phase: str, index_ns: int, planning_ns: int) -> None:
    """Count rank 0's times for a restore's index and plan. Call it in `PLANNING_STAGE`."""
    if context.group.rank == 0:
        context.meters.add(f"{phase}.index_ns", index_ns)
        context.meters.add(f"{phase}.planning_ns", planning_ns)


def summarize_resharding(result: Result, measured: Measured) -> Summary:
    """Summarize the cost of resharding, from the phases that finished."""
    figures = result.plan.model_extra or {}
    planned = ReshardingPlanned.model_validate(figures[SECTION])
    in_step = result.spec.get("framework") == "pytorch"
    restores: dict[str, RestoreMeasured] = {}
    findings: list[Finding] = []
    for phase in result.phases:
        if phase.complete and (expected := planned.by_phase().get(phase.name)):
            restores[phase.name] = _restore(phase, expected, measured, in_step=in_step)
            findings += _coverage(phase, expected, result)
            if expected.fetched_bytes > figures["checkpoint_bytes"]:
                findings += _shared_cache(phase, result)

    restore, same = restores.get(READ_PHASE), restores.get(SAME_LAYOUT_PHASE)
    section = ReshardingMeasured(
        save_layout=planned.save_layout,
        merge_gap_bytes=planned.merge_gap_bytes,
        restore=restore,
        same_layout=same,
        slowdown=restore.seconds / same.seconds if restore and same else None,
        io_slowdown=restore.io_seconds / same.io_seconds if restore and same else None,
    )
    return Summary({SECTION: section.model_dump(mode="json")}, tuple(findings))


def _restore(
    phase: Phase, planned: RestoreFigures, measured: Measured, *, in_step: bool
) -> RestoreMeasured:
    """Average a phase's restores. With `in_step`, its time includes the index and planning."""
    count = len(phase.steps)
    totals = measured.by_stage[phase.name]
    planning = measured.by_stage.get(PLANNING_STAGE, Totals())
    index_seconds = planning[f"{phase.name}.index_ns"] / NS_PER_SECOND / count
    planning_seconds = planning[f"{phase.name}.planning_ns"] / NS_PER_SECOND / count
    io_seconds = phase.seconds / count - in_step * (index_seconds + planning_seconds)
    seconds = index_seconds + planning_seconds + io_seconds
    latency = totals.histogram("storage.read.request")
    counted = {
        "fetched_bytes": phase.bytes // count,
        "requests": totals["storage.read.requests"] // count,
    }
    return RestoreMeasured(
        **(dict(planned) | counted),
        index_seconds=index_seconds,
        planning_seconds=planning_seconds,
        io_seconds=io_seconds,
        seconds=seconds,
        needed_bytes_per_second=planned.needed_bytes / seconds,
        request_p50_seconds=latency.percentile_seconds(50),
        request_p99_seconds=latency.percentile_seconds(99),
    )


def _coverage(phase: Phase, planned: RestoreFigures, result: Result) -> Iterator[Finding]:
    """Check that every needed byte was restored. Verification alone misses a skipped piece."""
    if result.spec.get("verify") == "off" or not result.plan.targets[0].keeps_data:
        return
    needed_bytes = planned.needed_bytes * len(phase.steps)
    whole = phase.verified_bytes == needed_bytes
    restored = "all" if whole else f"{phase.verified_bytes:,} bytes, not"
    yield RESTORE_COVERAGE.require(
        whole,
        f"{phase.name}: restored {restored} the {needed_bytes:,} bytes its ranks hold.",
        expected=needed_bytes,
        found=phase.verified_bytes,
    )


def _shared_cache(phase: Phase, result: Result) -> Iterator[Finding]:
    """Warn if ranks served each other's reads through the page cache within a step."""
    if (result.store or {}).get("io_mode") != "buffered" or phase.kernel_bytes is None:
        return
    share = 1 - phase.kernel_bytes["read"] / phase.bytes
    if share > _SHARED_CACHE_LIMIT:
        finding = SHARED_CACHE.flag(
            f"{phase.name}: ranks fetch the same bytes, and the page cache served at "
            f"least {format_share(share)} of their reads.",
            expected=0,
            found=share,
        )
        if result.spec.get("framework") == "pytorch":
            remedy = "PyTorch has no direct I/O. With one rank a host, the storage serves it all."
            finding = finding.model_copy(update={"remedy": remedy})
        yield finding
