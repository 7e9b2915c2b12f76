"""Where a phase's time went: by kind of call, and as parts of its elapsed time."""

from storagebench.harness.plan import PlanDocument
from storagebench.harness.result import CallTimes, Latency
from storagebench.measure.histogram import Histogram
from storagebench.measure.meters import (
    DATA_CALLS_NS,
    DATA_WAIT_NS,
    FLUSH_CALLS,
    OPEN_CALLS,
    OTHER_CALLS,
    READ_BYTES,
    Totals,
)
from storagebench.storage.s3.endpoints import FIRST_BYTE, READ_TRANSFER
from storagebench.units import NS_PER_SECOND

_DATA_CALLS = ("storage.read.request", "storage.write.request")


def merged(totals: Totals, *names: str) -> Histogram:
    """The sum of the named histograms, any of which may be missing."""
    histogram = Histogram()
    for name in totals.histograms.keys() & names:
        histogram.merge(totals.histograms[name])
    return histogram


def data_calls(totals: Totals) -> Histogram:
    return merged(totals, *_DATA_CALLS)


def call_times(plan: PlanDocument, totals: Totals, steps: int, seconds: float) -> CallTimes:
    """A phase's time by kind of call. Empty without calls, and for runs of earlier versions."""
    if DATA_CALLS_NS not in totals.counters and OPEN_CALLS not in totals.histograms:
        return CallTimes()
    histograms = {
        "open": merged(totals, OPEN_CALLS),
        "data": data_calls(totals),
        "flush": merged(totals, FLUSH_CALLS),
        "other": merged(totals, OTHER_CALLS),
    }
    spent = {kind: one.sum_ns / NS_PER_SECOND for kind, one in histograms.items()}
    # Some S3 libraries time a whole upload as one request, so the engine's own sum is used.
    spent["data"] = totals[DATA_CALLS_NS] / NS_PER_SECOND
    by_stage: dict[str, float | None] | None = None
    if any(target.is_remote for target in plan.targets):
        first_byte = merged(totals, FIRST_BYTE)
        is_seen = bool(first_byte.counts) or not totals[READ_BYTES]
        waited = first_byte.sum_ns / NS_PER_SECOND
        by_stage = {
            "first_byte": waited if first_byte.counts else None,
            "transfer": max(spent["data"] - waited, 0) if is_seen else None,
            "complete": spent["flush"],
        }
        histograms |= {
            "first_byte": first_byte,
            "transfer": merged(totals, READ_TRANSFER, "storage.write.request"),
            "complete": histograms["flush"],
        }
    return CallTimes(
        call_seconds_by_kind=spent,
        request_seconds_by_stage=by_stage,
        call_latency_seconds={
            kind: Latency.of(one, with_buckets=False) for kind, one in histograms.items()
        },
        elapsed_seconds_by_kind=_elapsed(plan, totals, spent, steps, seconds),
    )


def busy_seconds(plan: PlanDocument, counters: dict[str, int]) -> float:
    """The time in which the busiest target had an operation open, as a mean over ranks."""
    busy_ns = (counters.get(f"drive.{drive}.busy_ns", 0) for drive in range(len(plan.targets)))
    return max(busy_ns, default=0) / NS_PER_SECOND / plan.ranks


def _elapsed(
    plan: PlanDocument, totals: Totals, spent: dict[str, float], steps: int, seconds: float
) -> dict[str, float]:
    """Divide the phase's seconds among the kinds of call, the client and idleness."""
    called = sum(spent.values())
    slots = plan.ranks * plan.io.threads * len(plan.targets)
    # An operation's busy time is counted when it ends, so a live run has more in its calls.
    busy = min(max(busy_seconds(plan, totals.counters), called / slots), seconds)
    client = min(totals[DATA_WAIT_NS] / NS_PER_SECOND / plan.ranks, busy)
    left = busy - client
    # A rank with two large files has many data calls at once, but at most two flushes. So the
    # share of call time alone would understate how long it waited for those.
    objects = merged(totals, OPEN_CALLS).count / steps
    at_once = min(max(objects, plan.ranks), slots)
    elapsed = {
        kind: max(left * spent[kind] / (called or 1), spent[kind] / at_once * (kind != "other"))
        for kind in ("open", "flush", "other")
    }
    scale = min(left / (sum(elapsed.values()) or 1), 1)
    elapsed = {kind: part * scale for kind, part in elapsed.items()}
    data = max(left - sum(elapsed.values()), 0)
    return elapsed | {"data": data, "client": client, "idle": seconds - busy}
