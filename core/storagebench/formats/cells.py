"""Numbers and times as spreadsheets spell them. What could mean two things is refused."""

import math
import re
import unicodedata
from collections.abc import Iterable
from datetime import UTC, datetime
from decimal import Decimal

from storagebench.formats.streams import BadRow

CUT_BY_SPREADSHEET = (
    "Use the original file, or format the column to show whole times before saving."
)

_GAPS = re.compile(r"(?<=\d)[ '\u2019](?=\d{3}(?!\d))")
_SPELLINGS = {
    mark: re.compile(
        rf"[+-]?(?:[1-9]\d{{0,2}}(?:\{group}\d{{3}})+|\d+)(?:\{mark}\d*)?(?:e[+-]?\d{{1,2}})?",
        re.IGNORECASE,
    )
    for mark, group in (".,", ",.")
}
_MAX_CELL_CHARS = 64
_CLOCK = re.compile(
    r"(?P<date>.+?)[,\sT]+(?P<hour>[01]?\d|2[0-3]):(?P<minute>[0-5]\d)"
    r"(?::(?P<second>(?:[0-5]\d|60)(?:[.,]\d+)?))?\s*(?P<half>[ap]m)?\s*(?:z|utc)?",
    re.IGNORECASE,
)
# Excel shows and saves a time that has fractions of a second as mm:ss.0.
_MINUTES_AND_SECONDS = re.compile(r"\d\d?:\d\d(?:[.,]\d+)?")
_SLASHED_DATE = re.compile(r"(\d{1,2})[/-](\d{1,2})[/-](\d{4}|\d\d)")
_DATE_FORMATS = ("%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d %b %Y", "%d-%b-%Y", "%b %d, %Y")
_EPOCH = datetime(1970, 1, 1)


def plain_word(text: str) -> str:
    """A name without its letter case, spacing and punctuation."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", text).casefold()))


def _readings(text: str) -> dict[str, Decimal]:
    """The text's numeric value under each possible decimal mark."""
    text = _GAPS.sub("", unicodedata.normalize("NFKC", text[: _MAX_CELL_CHARS + 1]).strip())
    return {
        mark: Decimal(text.replace("," if mark == "." else ".", "").replace(",", "."))
        for mark, spelling in _SPELLINGS.items()
        if len(text) <= _MAX_CELL_CHARS and spelling.fullmatch(text)
    }


class CellReader:
    """Parses one file's cells, with the decimal mark inferred from a sample of them."""

    def __init__(self, sample: Iterable[str] = (), default_mark: str | None = ".") -> None:
        marks = {next(iter(found)) for found in map(_readings, sample) if len(found) == 1}
        self._mark = marks.pop() if len(marks) == 1 else default_mark
        self._midnights: dict[str, float] = {}
        self._day_first: bool | None = None

    def count(self, text: str, column: str) -> int:
        """A whole number, not negative."""
        if text.isdecimal() and len(text) < 19:
            return int(text)
        values = {value for value in self._values(text) if 0 <= value < 1e18 and not value % 1}
        return int(_only(values, text, column, "a whole number of 0 or more"))

    def seconds(self, text: str, column: str) -> float:
        """A plain number, or a date and time as seconds since 1970."""
        if ":" in text:
            return self._moment(text.strip(), column)
        return self.number(text, column, "a number or a time")

    def number(self, text: str, column: str, wanted: str = "a number") -> float:
        """A finite number. `wanted` is what a refusal says that the cell should be."""
        if self._mark == ".":
            try:
                if math.fabs(value := float(text)) < 1e19:
                    return value
            except ValueError:
                pass
        values = {value for value in self._values(text) if abs(value) < 1e19}
        return float(_only(values, text, column, wanted))

    def _values(self, text: str) -> list[Decimal]:
        found = _readings(text)
        return [found[self._mark]] if self._mark in found else list(found.values())

    def _moment(self, text: str, column: str) -> float:
        try:
            moment = datetime.fromisoformat(text)
        except ValueError:
            pass
        else:
            # Without a zone it is taken as UTC, so that daylight saving here cannot shift it.
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        if _MINUTES_AND_SECONDS.fullmatch(text):
            cause = f"{column} is {text[:40]!r}: a spreadsheet has cut the times short"
            raise BadRow(cause, CUT_BY_SPREADSHEET)
        clock = _CLOCK.fullmatch(text[:_MAX_CELL_CHARS])
        midnight = self._midnight(clock["date"], column) if clock else None
        if clock is None or midnight is None:
            raise ValueError(f"{column} is {text[:40]!r}, not a time like 2023-11-16 18:15:46.68")
        hour = int(clock["hour"])
        if half := (clock["half"] or "").lower():
            if half == "am" and hour > 12:
                raise ValueError(f"{column} is {text[:40]!r}, whose hour is not in the morning")
            hour = hour % 12 + 12 * (half == "pm")
        second = float((clock["second"] or "0").replace(",", "."))
        return midnight + 3600 * hour + 60 * int(clock["minute"]) + second

    def _midnight(self, date: str, column: str) -> float | None:
        if date in self._midnights:
            return self._midnights[date]
        formats: Iterable[str] = _DATE_FORMATS
        spelled = date
        if parts := _SLASHED_DATE.fullmatch(date):
            # Only gaps between times matter, so the order matters only once the date changes.
            if not self._midnights and max(int(parts[1]), int(parts[2])) > 12:
                self._day_first = int(parts[1]) > 12
            elif self._midnights and self._day_first is None:
                raise ValueError(
                    f"{column} has dates like {next(iter(self._midnights))}, which could be day "
                    "first or month first; write them like 2023-11-16"
                )
            day_and_month = "%d %m" if self._day_first else "%m %d"
            spelled = " ".join(parts.groups())
            formats = (f"{day_and_month} %Y", f"{day_and_month} %y")
        for spelling in formats:
            try:
                seconds = (datetime.strptime(spelled, spelling) - _EPOCH).total_seconds()
            except ValueError:
                continue
            return self._midnights.setdefault(date, seconds)
        return None


def _only(values: set[Decimal], text: str, column: str, wanted: str) -> Decimal:
    if len(values) > 1:
        low, high = (f"{value.normalize():f}" for value in sorted(values))
        raise ValueError(
            f"{column} is {text.strip()!r}, which could be {low} or {high}; "
            "write it without a thousands separator"
        )
    if not values:
        shown = repr(text.strip()[:40]) if text.strip() else "empty"
        raise ValueError(f"{column} is {shown}, not {wanted}")
    return values.pop()
