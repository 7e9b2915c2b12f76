"""A trace's column of times as seconds, with its unit checked on every row."""

import re
from typing import Literal

from storagebench.formats.cells import CUT_BY_SPREADSHEET, CellReader
from storagebench.formats.streams import BadRow

TimeUnit = Literal["s", "ms", "us", "ns"]
Basis = Literal["stated", "inferred", "format"]
"""Where a fact about a trace comes from: a flag, the rows, or what is usual in its format."""

UNIT_NAMES = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
STATE_THE_UNIT = "Give the unit with --trace-time-unit."
# Rows further apart than ten years were not timed by one clock.
MAX_GAP_SECONDS = 10 * 365 * 86_400

_SECONDS_PER_TICK: dict[TimeUnit, float] = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
# Unix times from 2008 to 2039. The range is narrow, so a number is in it for one unit at most.
_EARLIEST_SECONDS, _LATEST_SECONDS = 1.2e9, 2.2e9
_ROUNDED = re.compile(r"\s*\d(?:[.,]\d{1,7})?E\+\d\d\s*")


def is_unix_time(seconds: float) -> bool:
    return _EARLIEST_SECONDS <= seconds < _LATEST_SECONDS


def describe_times(unit: TimeUnit | None, basis: Basis | None) -> str:
    if unit is None or basis is None:
        return "times as dates"
    why = {"stated": " as stated", "inferred": " since 1970", "format": ""}[basis]
    return f"times in {UNIT_NAMES[unit]}{why}"


def _unix_unit(ticks: float) -> TimeUnit | None:
    units = (unit for unit, tick in _SECONDS_PER_TICK.items() if is_unix_time(ticks * tick))
    return next(units, None)


class Clock:
    """Reads one file's times. Numbers are in the stated unit, else in the one that makes the
    first of them a Unix time, else in the format's usual one."""

    def __init__(
        self, cells: CellReader, column: str, usual: TimeUnit, stated: TimeUnit | None = None
    ) -> None:
        self._cells, self._column, self._stated = cells, column, stated
        self.usual = usual
        self.unit: TimeUnit | None = None
        """None until a time is a number and not a date."""
        self.unix_unit: TimeUnit | None = None
        """The unit in which the first number is a Unix time, if there is one."""
        self._last_seconds: float | None = None

    @property
    def basis(self) -> Basis:
        return "stated" if self._stated else "inferred" if self.unix_unit else "format"

    def seconds(self, text: str) -> float:
        seconds = self._cells.seconds(text, self._column)
        if ":" not in text:
            seconds = self._from_ticks(seconds, text)
        if self._last_seconds is not None and abs(seconds - self._last_seconds) > MAX_GAP_SECONDS:
            raise self._other_clock(text)
        self._last_seconds = seconds
        return seconds

    def _from_ticks(self, ticks: float, text: str) -> float:
        if "E" in text and ticks >= _EARLIEST_SECONDS and _ROUNDED.fullmatch(text):
            raise self._fault(text, "a spreadsheet has cut the times short", CUT_BY_SPREADSHEET)
        if self.unit is None:
            self.unix_unit = _unix_unit(ticks)
            self.unit = self._stated or self.unix_unit or self.usual
        seconds = ticks * _SECONDS_PER_TICK[self.unit]
        if self._last_seconds is None:
            if seconds >= _LATEST_SECONDS:
                problem = f"that is too large for {UNIT_NAMES[self.unit]}"
                remedy = f"Give --trace-time-unit {self.unix_unit}." if self.unix_unit else ""
                raise self._fault(text, problem, remedy or STATE_THE_UNIT)
        elif seconds > 2 * self._last_seconds and not self._stated and _unix_unit(ticks):
            raise self._other_clock(text)
        return seconds

    def _other_clock(self, text: str) -> BadRow:
        problem = "the times above it have another unit or starting point"
        return self._fault(text, problem, "Write all times in one way, or split the file.")

    def _fault(self, text: str, problem: str, remedy: str) -> BadRow:
        return BadRow(f"{self._column} is {text.strip()[:40]!r}: {problem}", remedy)
