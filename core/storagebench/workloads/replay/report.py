"""What is particular to a replay: the slice, and how far it fell behind its schedule."""

from collections.abc import Iterator

from storagebench.harness.result import Result
from storagebench.units import count_of, format_bytes, format_seconds
from storagebench.view import (
    PERCENTILE_COLUMNS,
    Block,
    LivePanes,
    Metric,
    Pairs,
    Reading,
    Table,
)
from storagebench.workloads.kvcache.report import KEPT_UP_WORDS, latency_row, storage_tables
from storagebench.workloads.replay.details import ReplayDetails


def metrics(result: Result, details: ReplayDetails) -> Iterator[Reading]:
    if details.lag_seconds:
        yield Metric("lag_p99_seconds", "lag p99", "seconds"), details.lag_seconds.p99


def report(result: Result, details: ReplayDetails) -> Iterator[Block]:
    yield Pairs(list(_slice(result, details)))
    if details.lag_seconds and result.requests:
        times = {"started (lag)": details.lag_seconds, "done": result.requests.latency_seconds}
        rows = [[*latency_row(name, one), format_seconds(one.max)] for name, one in times.items()]
        yield Table(("After it was due", "Count", *PERCENTILE_COLUMNS, "Worst"), rows)
    seconds = sum(phase.seconds for phase in result.phases)
    yield from storage_tables(details.storage, details.drives, seconds)


def live(result: Result, details: ReplayDetails | None) -> LivePanes:
    if details is None:
        return LivePanes()
    if details.lag_seconds is None:
        return LivePanes(note="flat out")
    verdict = "" if details.kept_up is None else f" · {KEPT_UP_WORDS[details.kept_up]}"
    return LivePanes(note=f"worst lag {format_seconds(details.lag_seconds.max)}{verdict}")


def _slice(result: Result, details: ReplayDetails) -> Iterator[tuple[str, object]]:
    figures = result.plan.model_extra or {}
    recorded, first = (format_seconds(figures[f"{n}_seconds"]) for n in ("recorded", "first_row"))
    yield "Slice", f"{recorded} of the trace, from {first} on"
    if details.scheduled_seconds is None:
        yield "Pace", "flat out, so the bandwidth is the target's, and there is no lag"
    else:
        words = KEPT_UP_WORDS.get(details.kept_up, "no verdict")
        yield "Pace", f"scheduled over {format_seconds(details.scheduled_seconds)}: {words}"
        if details.kept_up:
            yield "", "the bandwidth is the trace's; --trace-speedup 0 gives the target's"
    if made := figures["objects_made_beforehand"]:
        size = format_bytes(figures["bytes_made_beforehand"])
        yield "Beforehand", f"{count_of(made, 'object')} of {size} in all, untimed"
