"""What resharding cost, from a run's measurements."""

from collections.abc import Iterator

from storagebench.checks import Finding
from storagebench.harness.result import Phase, Result
from storagebench.harness.seam import Conclusion, Measured
from storagebench.measure.meters import Totals
from storagebench.units import NS_PER_SECOND, format_share
from storagebench.workloads.checkpoint.checks import RESTORE_COVERAGE, SHARED_CACHE
from storagebench.workloads.checkpoint.formats import READ_PHASE
from storagebench.workloads.checkpoint.reshard.figures import (
    PLANNING_STAGE,
    SAME_LAYOUT_PHASE,
    SECTION,
    ReshardingMeasured,
    ReshardingPlanned,
    RestoreFigures,
    RestoreMeasured,
)

_SHARED_CACHE_LIMIT = 0.02


def conclude_resharding(result: Result, measured: Measured) -> Conclusion:
    """Summarize the cost of resharding, from the phases that finished."""
    figures = result.plan.model_extra or {}
    planned = ReshardingPlanned.model_validate(figures[SECTION])
    restores: dict[str, RestoreMeasured] = {}
    findings: list[Finding] = []
    for phase in result.phases:
        if phase.complete and (expected := planned.by_phase().get(phase.name)):
            restores[phase.name] = _restore(phase, expected, measured)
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
    return Conclusion({SECTION: section.model_dump(mode="json")}, tuple(findings))


def _restore(phase: Phase, planned: RestoreFigures, measured: Measured) -> RestoreMeasured:
    count = len(phase.steps)
    totals, planning = (
        measured.by_stage[phase.name],
        measured.by_stage.get(PLANNING_STAGE, Totals()),
    )
    index_seconds = planning[f"{phase.name}.index_ns"] / NS_PER_SECOND / count
    planning_seconds = planning[f"{phase.name}.planning_ns"] / NS_PER_SECOND / count
    seconds = index_seconds + planning_seconds + phase.seconds / count
    latency = totals.histogram("storage.read.request")
    counted = {
        "fetched_bytes": phase.bytes // count,
        "requests": totals["storage.read.requests"] // count,
    }
    return RestoreMeasured(
        **(dict(planned) | counted),
        index_seconds=index_seconds,
        planning_seconds=planning_seconds,
        io_seconds=phase.seconds / count,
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
        yield SHARED_CACHE.flag(
            f"{phase.name}: ranks fetch the same bytes, and the page cache served at "
            f"least {format_share(share)} of their reads.",
            expected=0,
            found=share,
        )
