"""What every benchmark shares: alternating pairs, a figure beside its target, a scratch folder.

A module `bench_<subject>.py` defines `measure() -> Iterator[Figure]`.
"""

import os
import resource
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

PAIRS = 5
Measurement = TypeVar("Measurement")


@dataclass(frozen=True)
class Figure:
    """One row of the report. `method` says what was compared, with the raw figures."""

    name: str
    value: float
    unit: str
    method: str
    at_least: float | None = None
    at_most: float | None = None

    @property
    def missed(self) -> bool:
        too_low = self.at_least is not None and not self.value >= self.at_least
        return too_low or (self.at_most is not None and not self.value <= self.at_most)


def alternate(
    ours: Callable[[], Measurement], theirs: Callable[[], Measurement], pairs: int = PAIRS
) -> list[tuple[Measurement, Measurement]]:
    """(ours, theirs) pairs; who goes first alternates, so that drift favours neither."""
    measured = []
    for pair in range(pairs):
        if pair % 2:
            other = theirs()
            measured.append((ours(), other))
        else:
            measured.append((ours(), theirs()))
    return measured


def median_ratio(pairs: list[tuple[float, float]]) -> float:
    return statistics.median(ours / theirs for ours, theirs in pairs)


def medians(pairs: list[tuple[float, float]]) -> tuple[float, float]:
    ours, theirs = zip(*pairs, strict=True)
    return statistics.median(ours), statistics.median(theirs)


def spread(values: list[float]) -> str:
    """The range of a tool's own runs, relative to their median."""
    middle = statistics.median(values)
    return f"{min(values) / middle:.2f}-{max(values) / middle:.2f}x"


def cpu_seconds(work: Callable[[], object]) -> float:
    """CPU time of this process, and of the children it waited for, spent on `work`."""

    def used() -> float:
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.process_time() + children.ru_utime + children.ru_stime

    before = used()
    work()
    return used() - before


@contextmanager
def scratch_folder(parent: str | None = None) -> Iterator[Path]:
    """A new folder on the disk under test (`BENCH_DIR`, else /var/tmp), removed afterwards."""
    parent = parent or os.environ.get("BENCH_DIR", "/var/tmp")
    with tempfile.TemporaryDirectory(prefix="storagebench-bench-", dir=parent) as folder:
        yield Path(folder)
