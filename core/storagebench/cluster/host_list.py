"""Parsing host lists: typed names, host files, and Slurm's and PBS's allocations."""

import csv
import ipaddress
import os
import re
import socket
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from storagebench.errors import BadSetting, Refused
from storagebench.formats.text import BAD_BYTE, read_text
from storagebench.units import MIB

MAX_RANKS = 16384
HOST_FILE_LIMIT_BYTES = 2 * MIB
_MAX_ENTRY_CHARACTERS = 4096
# In order of preference.
_SEPARATORS = "\t;,|"

# None: no limit was given.
Slots = dict[str, int | None]

_FORMS = "Give names as node1, node1:8, node1 slots=8 or node[01-16], or the path of a host file."
# A name never starts with a dash, which ssh and launchers would take for a flag.
_NAME = re.compile(r"(?!\d+(?:\.\d+)?$)(?:\w[\w.-]*@)?\w[\w.-]{0,252}", re.ASCII)
# A spreadsheet error in a later cell, such as #REF!, is no comment: it is refused as a value.
_COMMENT = re.compile(r"^\s*#.*|#(?![A-Z]+(?:/0)?[!?]|N/A).*")
# Commas inside brackets belong to a range.
_WORD = re.compile(r"(?:\[[\d,-]{1,4096}\]|[^\s,;|\"'])+")
_RANGE = re.compile(r"([^\[\]]*)\[(\d{1,9}(?:-\d{1,9})?(?:,\d{1,9}(?:-\d{1,9})?)*)\](.*)")
_COUNT = re.compile(r"(?:(?:slots|cpus?|count|np)=)?(\d{1,9})", re.ASCII | re.IGNORECASE)
_OPTION = re.compile(
    r"(max[_-]slots|user(?:name)?|ifhn|port)=(\w[\w.-]*)", re.ASCII | re.IGNORECASE
)
_NAME_HEADING = re.compile(r"(?:host|node|machine|server|client)s?(?:[_ -]?names?)?:?|names?")
_ADDRESS_HEADING = re.compile(r"ips?|ipv4|fqdn|(?:ip(?:v4)?[_ -]?)?addr(?:ess(?:es)?)?")
_SLOTS_HEADING = re.compile(
    r"(?:(?:max|num|mpi|number of)[_ -]?)?(?:slots?|ranks|processes|procs|n?tasks|count|np|ppn)"
    r"(?:[_ -]count|[_ -]per[_ -](?:host|node))?"
)
# Starts that a title does not have: node1, 10.0.0.1, a.example, me@alpha, alpha:4, alpha slots=4.
_PLAINLY_A_HOST = re.compile(
    r"""["']?(?:localhost|\d+(?:\.\d+){3}|[a-z][\w-]*(?:\d|[.@]\w|\[|[:*]\d| +\w+=))""",
    re.IGNORECASE,
)
_PROSE = re.compile(r"[^\W\d] +[^\W\d]")
# Slurm's tasks for each node: 2(x3),1.
_TASK_COUNT = re.compile(r"([1-9]\d{0,4})(?:\(x(\d{1,5})\))?", re.ASCII)


class _Entry(NamedTuple):
    name: str
    slots: int | None
    # A launcher's own settings for the host, such as port=2222.
    options: tuple[str, ...] = ()


def read_hosts(given: Iterable[str]) -> tuple[str, ...]:
    """Parse names and host files into one text a host: `name[:slots][ option=value...]`.

    A name that repeats, in any letter case, gains a slot each time and keeps its first spelling.
    """
    words = list(given)
    files = [word for word in words if _names_a_file(word, alone=len(words) == 1)]
    typed = " ".join(word for word in words if word not in files)
    sources = [_entries(typed), *(_file_entries(Path(os.path.expanduser(f))) for f in files)]
    try:
        entries = list(islice(chain.from_iterable(sources), MAX_RANKS + 1))
    except ValueError as error:
        raise BadSetting("hosts", f"--hosts: {error}.", _FORMS) from None
    except Refused as error:
        raise BadSetting("hosts", error.message, error.remedy) from None
    if words and not entries:
        raise BadSetting("hosts", "--hosts names no host.", _FORMS)
    if sum(entry.slots or 1 for entry in entries) > MAX_RANKS:
        message = f"--hosts has more than the limit of {MAX_RANKS:,} hosts or slots."
        raise BadSetting("hosts", message, "Name fewer.")
    by_host: dict[tuple[str, str], list[_Entry]] = {}
    for entry in entries:
        user, _, host = entry.name.rpartition("@")
        by_host.setdefault((user, host.lower()), []).append(entry)
    return tuple(map(_format_host, by_host.values()))


def _format_host(entries: list[_Entry]) -> str:
    unlimited = len(entries) == 1 and entries[0].slots is None
    slots = "" if unlimited else f":{sum(entry.slots or 1 for entry in entries)}"
    options = dict.fromkeys(option for entry in entries for option in entry.options)
    return " ".join([entries[0].name + slots, *options])


def slots_by_host(hosts: Iterable[str]) -> Slots:
    """Each host's slots, from what `read_hosts` returned."""
    parts = (host.partition(" ")[0].partition(":") for host in hosts)
    return {name: int(slots) if slots else None for name, _, slots in parts}


def host_options(hosts: Iterable[str]) -> list[str]:
    """The launcher options, such as port=2222, in what `read_hosts` returned."""
    return list(dict.fromkeys(option for host in hosts for option in host.split()[1:]))


def allocated_hosts() -> Slots:
    """The hosts of the Slurm or PBS job around this process, with the tasks that it asked for."""
    if nodes := os.environ.get("SLURM_JOB_NODELIST"):
        names = list(slots_by_host(read_hosts([f"{nodes},"])))
        return dict(zip(names, _slurm_task_counts(len(names)), strict=True))
    node_file = os.environ.get("PBS_NODEFILE")
    slots = slots_by_host(read_hosts([node_file])) if node_file else {}
    # PBS lists a host once for each task, and also once if the job asked for no number.
    return {name: count or 1 for name, count in slots.items()} if any(slots.values()) else slots


def _slurm_task_counts(nodes: int) -> Sequence[int | None]:
    """The tasks on each node, or None for each if the job did not ask for a number."""
    total = os.environ.get("SLURM_NTASKS") or os.environ.get("SLURM_NPROCS")
    each = os.environ.get("SLURM_NTASKS_PER_NODE")
    if not (total or each):
        # Slurm still sets SLURM_TASKS_PER_NODE then, to a default of its own.
        return [None] * nodes
    counts: list[int] = []
    if listed := os.environ.get("SLURM_TASKS_PER_NODE"):
        for match in map(_TASK_COUNT.fullmatch, listed.split(",")[:nodes]):
            counts += [int(match[1])] * int(match[2] or 1) if match else [0]
    elif total and total.isdecimal():
        counts = [len(range(node, min(int(total), 2**31), nodes)) for node in range(nodes)]
    elif each and each.isdecimal():
        counts = [int(each)] * nodes
    if len(counts) != nodes or 0 in counts or sum(counts) > MAX_RANKS:
        raise BadSetting(
            "hosts",
            f"The Slurm job's task counts ({(listed or total or each or '')[:60]}) do not give "
            f"each of its {nodes} nodes a task, within the limit of {MAX_RANKS:,} in all.",
            "Name the hosts with --hosts.",
        )
    return counts


def is_loopback(name: str) -> bool:
    name = name.lower()
    try:
        return ipaddress.ip_address(name).is_loopback
    except ValueError:
        return name in ("localhost", "localhost.localdomain") or name.endswith(".localhost")


def is_this_host(name: str) -> bool:
    """Whether a name is this host's. It compares text only, since planning must not use DNS."""
    own = socket.gethostname().lower()
    return is_loopback(name) or name.lower() in (own, own.partition(".")[0])


def some_of(names: Sequence[str]) -> str:
    """Join the first six names for a message, and count the rest."""
    more = f" and {len(names) - 6} more" if len(names) > 6 else ""
    return ", ".join(names[:6]) + more


def _names_a_file(word: str, *, alone: bool) -> bool:
    """Whether a word is a host file. A bare name is one only if it is `alone` and exists."""
    looks_like_one = os.sep in word or word.lower().endswith((".txt", ".csv"))
    return looks_like_one or (alone and os.path.isfile(word))


class _Columns(NamedTuple):
    separator: str | None
    width: int
    name: int
    slots: int | None


def _file_entries(path: Path) -> Iterator[_Entry]:
    """The hosts in a file. A row of column names holds for the rows below it, wherever it is."""
    lines = enumerate(read_text(path, HOST_FILE_LIMIT_BYTES).split("\n"), start=1)
    uncommented = ((number, _COMMENT.sub("", line)) for number, line in lines)
    rows = [(number, text) for number, text in uncommented if text.strip(" \t\xa0,;|\"'")]
    rows = [row for row in rows if not row[1].lower().startswith("sep=")]
    title_rows = next((at for at, row in enumerate(rows[:5]) if _columns(row[1])), 0)
    may_be_table = sum(_has_cells(text) for _, text in rows) > 1
    columns = None
    for at, (number, text) in enumerate(rows):
        try:
            if heading := _columns(text):
                columns = heading
            elif columns:
                yield from _row_entries(text, columns, is_last=at == len(rows) - 1)
            elif at >= title_rows or not _is_title(text):
                entries = _line_entries(text, only_line=len(rows) == 1)
                _refuse_table_row(text, entries, may_be_table=may_be_table)
                yield from entries
        except (ValueError, csv.Error) as error:
            raise ValueError(f"line {number} of {path}: {error}") from None


def _has_cells(text: str) -> bool:
    return any(mark in text.strip(" " + _SEPARATORS) for mark in _SEPARATORS)


def _refuse_table_row(text: str, entries: list[_Entry], *, may_be_table: bool) -> None:
    """Raise if a line's words are likely the cells of a table whose host column is unknown.

    `node1,node2` is a list, but in `node1,rack1` or `rack,slots` not every word is a host.
    """
    names = [entry.name.lower() for entry in entries if entry.slots is None]
    stems = {re.sub(r"\d+", "", name) for name in names}
    are_cells = may_be_table and len(stems) > 1 and "[" not in text
    if are_cells or any(map(_SLOTS_HEADING.fullmatch, names)):
        raise ValueError(
            f"{text[:60]!r} looks like a row of a table that has no host column; "
            "head that column with `host`, or give one host a line"
        )


def _is_title(text: str) -> bool:
    """Whether a line above the column names is a title. Raises if it could as well be a host."""
    text = text.strip(" \t,;|\"'")
    if _PLAINLY_A_HOST.match(text):
        if all(_PLAINLY_A_HOST.match(entry.name) for entry in _line_entries(text)[1:]):
            return False
    elif _PROSE.search(text):
        return True
    elif " " in text:
        try:
            _line_entries(text)
        except ValueError:
            return True
    raise ValueError(
        f"{text[:60]!r} could be a title or a host; start a title with #, "
        "or put the host below the column names"
    )


def _cells(text: str, separator: str | None) -> list[str]:
    cells = next(csv.reader([text], delimiter=separator)) if separator else text.split()
    return [cell.strip(" \t\xa0\"'") for cell in cells]


def _columns(text: str) -> _Columns | None:
    """The columns that a row of column names gives; None for any other row."""
    if len(text) > _MAX_ENTRY_CHARACTERS:
        return None
    separator = next((mark for mark in _SEPARATORS if mark in text), None)
    cells = _cells(text.lower(), separator)
    joined = " ".join(cells)
    if separator is None and any(h.fullmatch(joined) for h in (_NAME_HEADING, _ADDRESS_HEADING)):
        cells = [joined]
    names, addresses, slots = (
        [at for at, cell in enumerate(cells) if heading.fullmatch(cell)]
        for heading in (_NAME_HEADING, _ADDRESS_HEADING, _SLOTS_HEADING)
    )
    if not (names := names or addresses):
        return None
    name = next((at for at in names if cells[at].startswith("host")), names[0])
    if slots:
        return _Columns(separator, len(cells), name, min(slots, key=lambda at: "max" in cells[at]))
    # `node`, `server`, `host,4` and `host,node2` may well be hosts, and `hosts` part of a title.
    is_heading = addresses or re.search("^host|name|^nodes", cells[name])
    has_host = any(re.fullmatch(r"(?!ipv4$)[^ ]*\d", cell) for cell in cells)
    if is_heading and (separator or len(cells) == 1) and not has_host:
        return _Columns(separator, len(cells), name, None)
    return None


def _row_entries(text: str, columns: _Columns, *, is_last: bool) -> Iterable[_Entry]:
    if columns.width == 1:
        return _line_entries(text)
    cells = _cells(text, columns.separator)
    if any(cells[columns.width :]):
        raise ValueError(f"{text[:60]!r} has more cells than there are column names")
    cells += [""] * columns.width
    if not (name := cells[columns.name]):
        raise ValueError(f"{text[:60]!r} has no host name")
    if is_last and name.lower() in ("total", "sum"):
        return ()
    if columns.slots is None:
        return _line_entries(name)
    return _named(name, re.sub(r"[.,]0+$", "", cells[columns.slots]) or None)


def _line_entries(text: str, *, only_line: bool = False) -> list[_Entry]:
    entries = list(islice(_entries(text), MAX_RANKS + 1))
    # Words with only spaces between them, in a file of many lines, are prose.
    if not only_line and len(entries) > 1 and not re.search(r"[,;\[]", text.strip(" \t,;")):
        raise ValueError(f"{text[:60]!r} is not one host; start a comment with #")
    return entries


def _entries(text: str) -> Iterator[_Entry]:
    """The hosts in a list, where each name is followed by its count and options, if any."""
    words: list[str] = []
    for found in _WORD.finditer(re.sub(" ?= ?", "=", " ".join(text.split()))):
        word = found[0]
        if words and "=" not in word and not _COUNT.fullmatch(word.lstrip(":*")):
            yield from _host_entries(*words)
            words = []
        words.append(word)
    if words:
        yield from _host_entries(*words)


def _host_entries(first: str, *rest: str) -> Iterator[_Entry]:
    """The entries for one name or range, and the words that follow it."""
    if "::" in first or first.count(":") == 7:
        raise ValueError(f"{first[:60]!r} looks like an IPv6 address; give the host's name")
    if count := _COUNT.fullmatch(first.lstrip(":*")):
        raise ValueError(f"the slot count {count[1]} follows no host name")
    pattern, _, attached = first.replace("*", ":", 1).partition(":")
    slots, options = attached or None, {}
    for word in rest:
        if option := _OPTION.fullmatch(word):
            options[option[1].lower().replace("-", "_").removesuffix("name")] = option[2]
        elif not (count := _COUNT.fullmatch(word.lstrip(":*"))):
            raise ValueError(f"{word[:60]!r} is neither a slot count nor a known option")
        elif slots:
            raise ValueError(f"{pattern[:60]!r} has two slot counts")
        else:
            slots = count[1]
    # As in Open MPI, max_slots gives the slots if nothing else does.
    max_slots = options.pop("max_slots", None)
    if user := options.pop("user", None):
        pattern = f"{user}@{pattern}"
    kept = tuple(f"{name}={value}" for name, value in options.items())
    return (entry._replace(options=kept) for entry in _named(pattern, slots or max_slots))


def _named(pattern: str, slots: str | None) -> Iterator[_Entry]:
    if BAD_BYTE in f"{pattern}{slots}":
        raise ValueError(f"{pattern[:60]!r} is not valid UTF-8; save the file as UTF-8")
    if slots is not None and not (re.fullmatch(r"[0-9]{1,9}", slots) and int(slots)):
        raise ValueError(f"the slots of {pattern[:60]!r} must be 1 or more, not {slots[:20]!r}")
    if len(pattern) > _MAX_ENTRY_CHARACTERS or pattern.count("[") > 4:
        raise ValueError(f"{pattern[:60]!r} is too long for a host name")
    for name in _expand(pattern):
        if not _NAME.fullmatch(name):
            raise ValueError(f"{name[:60]!r} is not a host name")
        yield _Entry(name, int(slots) if slots else None)


def _expand(pattern: str) -> Iterator[str]:
    """Expand Slurm's ranges, such as node[01-03,07]."""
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
