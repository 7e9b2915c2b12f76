"""An objects run's own figures: objects a second, and the time to the first byte."""

from collections.abc import Iterator
from typing import Literal

from storagebench.harness.result import Latency, Record, Result
from storagebench.units import format_rate, format_seconds
from storagebench.view import (
    PERCENTILE_COLUMNS,
    Block,
    LivePanes,
    Metric,
    Note,
    Reading,
    Section,
    Table,
    percentile_cells,
)

_FIRST_BYTE_NOTES = {
    "response": "First byte: from sending a GET until its answer begins.",
    "first read": "First byte: at most this; the store hands a read over only when it is whole.",
}


class ObjectsPhase(Record):
    objects: int
    objects_per_second: float | None
    latency_seconds: Latency


class ObjectsDetails(Record):
    """A phase that has not begun is left out."""

    write: ObjectsPhase | None = None
    read: ObjectsPhase | None = None
    first_byte_seconds: Latency
    first_byte_of: Literal["response", "first read"]


def metrics(result: Result, details: ObjectsDetails) -> Iterator[Reading]:
    if details.write:
        written = Metric("writes_per_second", "objects written", "per_second", direction="write")
        yield written, details.write.objects_per_second
    if details.read:
        read = Metric("reads_per_second", "objects read", "per_second")
        yield read, details.read.objects_per_second
    first_byte = details.first_byte_seconds
    yield Metric("first_byte_p50_seconds", "first byte p50", "seconds"), first_byte.p50
    yield Metric("first_byte_p99_seconds", "first byte p99", "seconds"), first_byte.p99


def answer(result: Result, details: ObjectsDetails) -> str | None:
    rates = {phase.name: phase.bytes_per_second for phase in result.phases}
    deeds = [
        f"{verb} {_per_second(phase)} objects a second ({format_rate(rates[name])})"
        for name, verb, phase in (("write", "wrote", details.write), ("read", "read", details.read))
        if phase and name in rates
    ]
    return f"The storage {' and '.join(deeds)}." if deeds else None


def _per_second(phase: ObjectsPhase) -> str:
    rate = phase.objects_per_second
    return "-" if rate is None else f"{rate:,.{0 if rate >= 100 else 2}f}"


def report(result: Result, details: ObjectsDetails) -> Iterator[Block]:
    def times(latency: Latency) -> list[str]:
        return [*percentile_cells(latency), format_seconds(latency.max)]

    columns = ("Objects", "Count", "Objects/s", *PERCENTILE_COLUMNS, "Slowest")
    rows = []
    for label, phase in (("put", details.write), ("get", details.read)):
        if phase:
            speed = _per_second(phase)
            rows.append([label, f"{phase.objects:,}", speed, *times(phase.latency_seconds)])
    if details.read:
        rows.append(["first byte", "", "", *times(details.first_byte_seconds)])
        yield Section([Table(columns, rows), Note(_FIRST_BYTE_NOTES[details.first_byte_of], "dim")])
    elif rows:
        yield Table(columns, rows)


def live(result: Result, details: ObjectsDetails | None) -> LivePanes:
    return LivePanes(shows_ops=True)
