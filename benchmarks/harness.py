"""What every benchmark shares: alternating pairs, a figure beside its target, a scratch folder.

A module `bench_<subject>.py` defines `measure() -> Iterator[Figure]`.
"""

import os
import resource
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeVar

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
    # For a ratio: the reference's lowest and highest run, over its median.
    spread: tuple[float, float] | None = None

    @property
    def verdict(self) -> Literal["met", "tie", "missed"]:
        """A tie is off its target by no more than the reference differs from itself."""
        if self._is_within(1, 1):
            return "met"
        return "tie" if self.spread and self._is_within(*self.spread) else "missed"

    def _is_within(self, low: float, high: float) -> bool:
        high_enough = self.at_least is None or self.value >= self.at_least * low
        return high_enough and (self.at_most is None or self.value <= self.at_most * high)


def ratio_figure(
    name: str,
    pairs: Sequence[tuple[float, float]],
    method: str,
    *,
    at_least: float | None = None,
    at_most: float | None = None,
) -> Figure:
    """The median of ours over the reference's, judged with the reference's own spread."""
    ratio = statistics.median(ours / theirs for ours, theirs in pairs)
    reference = [theirs for _, theirs in pairs]
    middle = statistics.median(reference)
    spread = min(reference) / middle, max(reference) / middle
    return Figure(name, ratio, "x", method, at_least, at_most, spread)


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


def medians(pairs: list[tuple[float, float]]) -> tuple[float, float]:
    ours, theirs = zip(*pairs, strict=True)
    return statistics.median(ours), statistics.median(theirs)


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
