"""The list of stored runs, and of the data that they left."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from rich.segment import Segment, Segments
from rich.style import Style

from storagebench.formats.tables import printable
from storagebench.harness.labels import describe_labels
from storagebench.runs.setup.series import (
    REPEAT_LABEL,
    describe_place,
    describe_sweep,
    swept_values,
)
from storagebench.runs.stored.listing import Listing
from storagebench.units import count_of, format_bytes
from storagebench.view import Block, Cell, Note, Pairs
from storagebench.workloads import WORKLOADS
from storagebench_tui.report.text import cut

if TYPE_CHECKING:
    from storagebench.runs.stored.leftovers import CleanupScan, Leftover

_LONGEST_SWEEP = 16
_STATUS_COLOURS = {"running": "cyan", "stopped": "yellow"}


def status_word(listing: Listing) -> tuple[str, str]:
    """A word and its colour."""
    if listing.status != "completed":
        return listing.status, _STATUS_COLOURS.get(listing.status, "red")
    if listing.failed_rules:
        return "FAIL", "red"
    return ("WARN", "yellow") if listing.warnings else ("ok", "green")


def short_name(listing: Listing) -> str:
    """Its preset, or else its workload. A rerun's preset is only a file called spec."""
    if listing.preset not in (None, "spec"):
        return listing.preset or ""
    entry = WORKLOADS.get(listing.workload or "")
    return (entry and entry.short_name) or listing.workload or "unreadable"


def short_place(listing: Listing) -> str:
    """`io-threads=4 (2/3)`: the swept values, and which repeat it is."""
    repeat = listing.labels.get(REPEAT_LABEL)
    sweep = describe_sweep(listing.labels)
    if len(sweep) > _LONGEST_SWEEP:
        sweep = " ".join(map(_ending, swept_values(listing.labels).values()))
    return f"{sweep} ({repeat})" if sweep and repeat else sweep or describe_place(listing.labels)


def _ending(value: str) -> str:
    """Swept paths and endpoints differ at their ends."""
    return value if len(value) <= _LONGEST_SWEEP else f"…{value[1 - _LONGEST_SWEEP :]}"


def what_ran(listing: Listing) -> str:
    about = (
        short_place(listing),
        listing.labels.get("system"),
        describe_labels(listing.labels),
        listing.title,
    )
    return " ".join(filter(None, (short_name(listing), ", ".join(filter(None, about)))))


def rates(listing: Listing) -> tuple[str, str]:
    """Write and read bandwidth; a partial run has neither.

    A paced run's rate is only the least that the storage can do, so it reads `186+ MiB/s`.
    """
    if listing.status != "completed":
        return "", "partial" if listing.workload else ""
    by_side: dict[str, str] = {}
    space = "+ " if WORKLOADS[listing.workload or ""].workload.is_paced else " "
    for figure, value in listing.headline.items():
        if figure.unit == "bytes_per_second":
            by_side.setdefault(figure.direction, figure.format(value).replace(" ", space))
    return by_side.get("write", "-"), by_side.get("read", "-")


def history_lines(listings: Sequence[Listing], width: int) -> Segments:
    """A line for each. Laid out here, as a table takes seconds over a thousand rows."""
    ids = [printable(listing.folder.id) for listing in listings]
    whats = [what_ran(listing) for listing in listings]
    id_width = max(map(len, ids)) + 1
    what_width = max(min(max(map(len, whats)), width - id_width - 32), 4)

    def figures(what: str, write: str, read: str) -> str:
        return f"{cut(what, what_width)} {write:>11} {read:>11}\n"

    head = f"{'Run':{id_width}}{'Status':8}{figures('What', 'Write', 'Read')}"
    segments = [Segment(head, Style(bold=True))]
    for listing, run_id, what in zip(listings, ids, whats, strict=True):
        word, colour = status_word(listing)
        segments += [
            Segment(run_id.ljust(id_width)),
            Segment(word.ljust(8), Style.parse(colour)),
            Segment(figures(what, *rates(listing))),
        ]
    return Segments(segments)


def leftover_size(leftovers: Sequence["Leftover"]) -> str:
    size = format_bytes(sum(leftover.size_bytes for leftover in leftovers))
    over = "" if all(leftover.size_is_whole for leftover in leftovers) else "over "
    return f"{over}{size} in {count_of(sum(leftover.files for leftover in leftovers), 'file')}"


def leftovers_blocks(survey: "CleanupScan") -> Iterator[Block]:
    rows: list[tuple[Cell, Cell]] = []
    for leftover in survey.leftovers:
        marker = leftover.marker
        about = [f"{marker.workload}, {leftover_size([leftover])}."] if marker else []
        if leftover.other_files:
            about.append(f"Not ours, so left alone: {count_of(leftover.other_files, 'file')}.")
        word = Note("REMOVED", "good") if leftover.removed else Note("FOUND", "heading")
        if leftover.reason_to_keep:
            word = Note("KEEP", "warning")
            about.append(leftover.reason_to_keep)
        rows += [(word, leftover.path), ("", Note(" ".join(about), "dim"))]
    rows += [(Note("ERROR", "bad"), fault) for fault in survey.faults]
    yield Pairs(rows, gap=1) if rows else Note("No data of our runs was found.")
    if removed := [leftover for leftover in survey.leftovers if leftover.removed]:
        yield Note(f"Removed {leftover_size(removed)}.")
