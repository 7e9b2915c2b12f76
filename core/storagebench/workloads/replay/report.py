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
    Section,
    Table,
)
from storagebench.workloads.kvcache.report import (
    KEPT_UP_WORDS,
    describe_traffic,
    latency_row,
    storage_tables,
)
from storagebench.workloads.replay.details import ReplayDetails


def metrics(result: Result, details: ReplayDetails) -> Iterator[Reading]:
    if details.lag_seconds:
        yield Metric("lag_p99_seconds", "lag p99", "seconds"), details.lag_seconds.p99


def answer(result: Result, details: ReplayDetails) -> str | None:
    traffic = describe_traffic(result)
    if details.lag_seconds is None:
        return f"Replaying the trace flat out, the storage did {traffic}."
    lag = f"I/O started up to {format_seconds(details.lag_seconds.max)} late"
    if details.kept_up is None:
        return f"There is no verdict on this replay, in which {lag}."
    if details.kept_up:
        return f"The storage kept up with the trace's {traffic}: {lag}."
    return f"The storage fell behind the trace: it did {traffic}, and {lag}."


def report(result: Result, details: ReplayDetails) -> Iterator[Block]:
    figures: list[Block] = [Pairs(list(_slice(result, details)))]
    if details.lag_seconds and result.requests:
        times = {"started (lag)": details.lag_seconds, "done": result.requests.latency_seconds}
        rows = [[*latency_row(name, one), format_seconds(one.max)] for name, one in times.items()]
        figures.insert(0, Table(("After it was due", "Count", *PERCENTILE_COLUMNS, "Worst"), rows))
    yield Section(figures)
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
