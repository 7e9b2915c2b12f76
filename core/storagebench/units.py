"""Sizes and durations as people type and read them."""

import re
from decimal import Decimal
from fractions import Fraction

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30
TIB = 1 << 40
SECONDS_PER_DAY = 86_400
NS_PER_SECOND = 1_000_000_000

_BINARY_UNITS = ("B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB")
_DECIMAL_UNITS = ("B", "kB", "MB", "GB", "TB", "PB")
# A bare letter is binary, as in fio and dd; "kB" to "PB" are decimal.
_BYTES_PER_UNIT = {"": 1, "b": 1} | {
    letter + suffix: base ** (power + 1)
    for power, letter in enumerate("kmgtp")
    for suffix, base in (("", 1024), ("i", 1024), ("ib", 1024), ("b", 1000))
}
_MS_PER_UNIT = {"": 1000, "ms": 1, "s": 1000, "m": 60_000, "min": 60_000, "h": 3_600_000}
_MS_PER_UNIT["d"] = 86_400_000
_QUANTITY = re.compile(r"\s*([0-9][0-9_]{0,24}(?:\.[0-9]{0,18})?|\.[0-9]{1,18})\s*([a-zA-Z]*)\s*")


def _split_quantity(text: str) -> tuple[Fraction, str] | None:
    match = _QUANTITY.fullmatch(text)
    return (Fraction(match[1].replace("_", "")), match[2].lower()) if match else None


def parse_size(text: str) -> int:
    """Bytes in `2GiB`, `500 MB`, `32m` or `4096`, rounded down."""
    quantity = _split_quantity(text)
    if quantity is None or quantity[1] not in _BYTES_PER_UNIT:
        raise ValueError(f"{text!r} is not a size; write it like 2GiB, 1.5 TB or 32m")
    return int(quantity[0] * _BYTES_PER_UNIT[quantity[1]])


def parse_duration(text: str) -> float:
    """Seconds in `90`, `1.5s`, `250ms`, `5m`, `2h` or `1d`."""
    quantity = _split_quantity(text)
    if quantity is None or quantity[1] not in _MS_PER_UNIT:
        raise ValueError(f"{text!r} is not a duration; write it like 90, 1.5s, 5m or 2h")
    return float(quantity[0] * _MS_PER_UNIT[quantity[1]] / 1000)


def format_exact_size(size_bytes: int) -> str:
    """This exact size in the largest binary unit that divides it, as results store it."""
    power = 0
    while size_bytes and size_bytes % 1024 == 0 and power < 5:
        size_bytes //= 1024
        power += 1
    return f"{size_bytes}{_BINARY_UNITS[power]}"


def shortest_size(size_bytes: int) -> str:
    """Like `format_exact_size`, but in decimal units where those take fewer digits: `38.4TB`."""
    power = min((len(str(size_bytes)) - 1) // 3, 5)
    decimal = f"{Decimal(size_bytes).scaleb(-3 * power).normalize():f}{_DECIMAL_UNITS[power]}"
    return min(format_exact_size(size_bytes), decimal, key=lambda text: sum(map(str.isdigit, text)))


def _three_digits(value: float) -> str:
    decimals = 2 if value < 9.995 else 1 if value < 99.95 else 0
    return f"{value:.{decimals}f}"


def format_bytes(size_bytes: float | None) -> str:
    """Binary units to three digits; a dash for what was not measured."""
    if size_bytes is None:
        return "-"
    value, power = float(size_bytes), 0
    while value >= 1023.5 and power < len(_BINARY_UNITS) - 1:
        value /= 1024
        power += 1
    return f"{_three_digits(value) if power else round(value)} {_BINARY_UNITS[power]}"


def format_rate(bytes_per_second: float | None) -> str:
    return "-" if bytes_per_second is None else f"{format_bytes(bytes_per_second)}/s"


def format_seconds(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    if seconds == 0:
        return "0 s"
    if seconds < 0.0009995:
        return f"{_three_digits(seconds * 1e6)} us"
    if seconds < 0.9995:
        return f"{_three_digits(seconds * 1e3)} ms"
    return f"{_three_digits(seconds)} s" if seconds < 600 else format_clock(seconds)


def format_clock(seconds: float) -> str:
    """`01:12`, or `3:01:12` from an hour on."""
    minutes, second = divmod(int(seconds), 60)
    hours, minute = divmod(minutes, 60)
    return f"{hours}:{minute:02}:{second:02}" if hours else f"{minute:02}:{second:02}"


def format_share(share: float | None) -> str:
    if share is None:
        return "-"
    return f"{share:.1%}" if 0 < share < 0.0995 or 0.99 < share < 1 else f"{share:.0%}"


def ratio(amount: float, whole: float) -> float | None:
    """The quotient, or None if there is nothing to divide by."""
    return amount / whole if whole else None


def count_of(count: int, noun: str) -> str:
    """`1 rank`, `8 ranks`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(items: list[str]) -> str:
    """`a, b and c`."""
    return " and ".join(filter(None, (", ".join(items[:-1]), *items[-1:])))
