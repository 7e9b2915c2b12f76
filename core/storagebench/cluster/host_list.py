"""Host lists as people type them, and as launchers and schedulers keep them in files."""

import ipaddress
import os
import re
import socket
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from storagebench.errors import BadSetting, Refused
from storagebench.formats.text import BAD_BYTE, read_text
from storagebench.units import MIB

MOST_RANKS = 16384
HOST_FILE_LIMIT_BYTES = 2 * MIB
_LONGEST_ENTRY = 4096

# None: no limit was given.
Slots = dict[str, int | None]

_FORMS = "Give names as node1, node1:8, node1 slots=8 or node[01-16], or the path of a host file."
# A name never starts with a dash, which ssh and launchers would take for a flag.
_NAME = re.compile(r"(?!\d+(?:\.\d+)?$)(?:\w[\w.-]*@)?\w[\w.-]{0,252}", re.ASCII)
# Not a spreadsheet's error in a later cell, such as #REF!, which must be refused as a value.
_COMMENT = re.compile(r"^\s*#.*|#(?![A-Z]+(?:/0)?[!?]|N/A).*")
# Commas inside brackets belong to a range.
_WORD = re.compile(r"(?:\[[\d,-]{1,4096}\]|[^\s,;|\"'])+")
_RANGE = re.compile(r"([^\[\]]*)\[(\d{1,9}(?:-\d{1,9})?(?:,\d{1,9}(?:-\d{1,9})?)*)\](.*)")
_COUNT = re.compile(r"(?:(?:slots|cpus?|count)=)?(\d{1,9})", re.ASCII)
_NAME_HEADING = re.compile(r"(?:host|node|machine|server|client)s?(?:[_ ]?names?)?:?|names?")
_SLOTS_HEADING = re.compile(r"slots?|ranks|processes|count")


def read_hosts(given: Iterable[str]) -> tuple[str, ...]:
    """Each host once, as `name` or `name:slots`. A name that repeats gains a slot each time."""
    counts: dict[str, list[int | None]] = {}
    words = list(given)
    files = [word for word in words if _names_a_file(word, alone=len(words) == 1)]
    typed = " ".join(word for word in words if word not in files)
    sources = [_entries(typed), *(_file_entries(Path(os.path.expanduser(f))) for f in files)]
    try:
        entries = list(islice((entry for source in sources for entry in source), MOST_RANKS + 1))
    except ValueError as error:
        raise BadSetting("hosts", f"--hosts: {error}.", _FORMS) from None
    except Refused as error:
        raise BadSetting("hosts", error.message, error.remedy) from None
    for name, slots in entries:
        counts.setdefault(name, []).append(slots)
    if words and not entries:
        raise BadSetting("hosts", "--hosts names no host.", _FORMS)
    if sum(slots or 1 for _, slots in entries) > MOST_RANKS:
        message = f"--hosts has more than the limit of {MOST_RANKS:,} hosts or slots."
        raise BadSetting("hosts", message, "Name fewer.")
    return tuple(
        name if slots == [None] else f"{name}:{sum(count or 1 for count in slots)}"
        for name, slots in counts.items()
    )


def slots_by_host(hosts: Iterable[str]) -> Slots:
    """From what `read_hosts` returned."""
    parts = (host.partition(":") for host in hosts)
    return {name: int(slots) if slots else None for name, _, slots in parts}


def allocated_hosts() -> Slots:
    """The hosts of the Slurm or PBS job that this process runs in, if any."""
    given = os.environ.get("SLURM_JOB_NODELIST") or os.environ.get("PBS_NODEFILE")
    return dict.fromkeys(slots_by_host(read_hosts([given]))) if given else {}


def is_loopback(name: str) -> bool:
    try:
        return ipaddress.ip_address(name).is_loopback
    except ValueError:
        return name in ("localhost", "localhost.localdomain") or name.endswith(".localhost")


def is_this_host(name: str) -> bool:
    """By name alone, since planning asks no name server."""
    own = socket.gethostname().lower()
    return is_loopback(name) or name in (own, own.partition(".")[0])


def some_of(names: Sequence[str]) -> str:
    """A list for a message, which stays short on a large cluster."""
    more = f" and {len(names) - 6} more" if len(names) > 6 else ""
    return ", ".join(names[:6]) + more


def _names_a_file(word: str, *, alone: bool) -> bool:
    """Among other names, a bare word is a host even beside a log that is named after it."""
    looks_like_one = os.sep in word or word.lower().endswith((".txt", ".csv"))
    return looks_like_one or (alone and os.path.isfile(word))


def _file_entries(path: Path) -> Iterator[tuple[str, int | None]]:
    lines = enumerate(read_text(path, HOST_FILE_LIMIT_BYTES).split("\n"), start=1)
    uncommented = ((number, _COMMENT.sub("", line)) for number, line in lines)
    rows = [(number, text) for number, text in uncommented if text.strip(" \t,;\"'")]
    rows = [row for row in rows if not row[1].lower().startswith("sep=")]
    # What stands above a row of column names is a title.
    heading = next((at for at, row in enumerate(rows[:5]) if _columns(row[1])), None)
    columns = None if heading is None else _columns(rows[heading][1])
    for number, text in rows if heading is None else rows[heading + 1 :]:
        try:
            yield from _row_entries(text, columns) if columns else _line_entries(text, len(rows))
        except ValueError as error:
            raise ValueError(f"line {number} of {path}: {error}") from None


class _Columns(NamedTuple):
    separator: str | None
    name: int
    slots: int | None


def _cells(text: str, separator: str | None) -> list[str]:
    return [cell.strip(" \t\xa0\"'") for cell in text.lower().split(separator)]


def _columns(text: str) -> _Columns | None:
    """None unless the text is a row of column names."""
    separator = next((mark for mark in "\t;,|" if mark in text), None)
    cells = _cells(text, separator)
    names = [at for at, cell in enumerate(cells) if _NAME_HEADING.fullmatch(cell)]
    slots = [at for at, cell in enumerate(cells) if _SLOTS_HEADING.fullmatch(cell)]
    # A `node` or `server` may well be a host, and `hosts` a word of a title.
    plainly = separator or len(cells) == 1
    if names and (slots or (plainly and cells[names[0]].startswith(("host", "name", "nodes")))):
        return _Columns(separator, names[0], slots[0] if slots else None)
    return None


def _row_entries(text: str, columns: _Columns) -> Iterator[tuple[str, int | None]]:
    cells = dict(enumerate(_cells(text, columns.separator)))
    name = cells.get(columns.name, "")
    if columns.slots is None:
        yield from _line_entries(name if columns.separator else text, lines=2)
    elif name not in ("total", "sum"):
        yield from _named(name, re.sub(r"[.,]0+$", "", cells.get(columns.slots, "")) or None)


def _line_entries(text: str, lines: int) -> list[tuple[str, int | None]]:
    entries = list(islice(_entries(text), MOST_RANKS + 1))
    # Words with only spaces between them, in a file of many lines, are prose.
    if lines > 1 and len(entries) > 1 and not re.search(r"[,;\[]", text.strip(" \t,;")):
        raise ValueError(f"{text[:60]!r} is not one host; start a comment with #")
    return entries


def _entries(text: str) -> Iterator[tuple[str, int | None]]:
    pending = None
    for found in _WORD.finditer(" ".join(text.lower().split()).replace(" =", "=")):
        word = found[0]
        if word in ("slots=", "cpu=") or word.startswith(("max_slots=", "max-slots=")):
            continue
        if count := _COUNT.fullmatch(word.lstrip(":")):
            if pending is None:
                raise ValueError(f"the slot count {count[1]} follows no host name")
            yield from _named(pending, count[1])
            pending = None
            continue
        if pending is not None:
            yield from _named(pending, None)
        pending, _, slots = word.partition(":")
        if slots:
            yield from _named(pending, slots)
            pending = None
    if pending is not None:
        yield from _named(pending, None)


def _named(pattern: str, slots: str | None) -> Iterator[tuple[str, int | None]]:
    if BAD_BYTE in f"{pattern}{slots}":
        raise ValueError(f"{pattern[:60]!r} is not valid UTF-8; save the file as UTF-8")
    if slots is not None and not (re.fullmatch(r"[0-9]{1,9}", slots) and int(slots)):
        raise ValueError(f"the slots of {pattern[:60]!r} must be 1 or more, not {slots[:20]!r}")
    if len(pattern) > _LONGEST_ENTRY or pattern.count("[") > 4:
        raise ValueError(f"{pattern[:60]!r} is too long for a host name")
    for name in _expand(pattern):
        if not _NAME.fullmatch(name):
            raise ValueError(f"{name[:60]!r} is not a host name")
        yield name, int(slots) if slots else None


def _expand(pattern: str) -> Iterator[str]:
    """Slurm's ranges: node[01-03,07]."""
    match = _RANGE.fullmatch(pattern)
    if match is None:
        yield pattern
        return
    for span in match[2].split(","):
        first, _, last = span.partition("-")
        if int(last or first) < int(first):
            raise ValueError(f"the range {span} runs backwards")
        for number in range(int(first), int(last or first) + 1):
            yield from (f"{match[1]}{number:0{len(first)}}{rest}" for rest in _expand(match[3]))
