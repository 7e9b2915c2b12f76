"""Infers a trace's time unit, kind of turns and block size, and says what was assumed."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise, starmap
from typing import Literal, NamedTuple

from storagebench.errors import BadSetting, Refused
from storagebench.formats.clock import STATE_THE_UNIT, UNIT_NAMES, Basis, Clock, is_unix_time
from storagebench.formats.streams import bad_line
from storagebench.units import count_of, format_seconds
from storagebench.workloads.kvcache.traffic.records import MAX_TOKENS
from storagebench.workloads.kvcache.traffic.scan import Scan

Turns = Literal["new", "whole"]
"""What a session's later turns hold: only their new tokens, or the whole prompt."""

# A service's mean gap between requests. The wrong unit moves it a thousand times.
_USUAL_GAP_SECONDS = (0.005, 120.0)
_MIN_ROWS_FOR_PACE = 10
# If more of the rows have too few ids, the trace probably mixes block sizes.
_MAX_SHORT_SHARE = 0.1
_POWERS_OF_TWO = tuple(1 << power for power in range(14))


class Caveat(NamedTuple):
    """Something that was assumed or changed in reading a trace."""

    message: str
    remedy: str


def common_clock(scans: Sequence[Scan], clocks: Sequence[Clock]) -> Clock:
    """The one clock of all the files. Files in different units are refused."""
    numeric = [(scan.path, c, c.unit) for scan, c in zip(scans, clocks, strict=True) if c.unit]
    for (path, _, unit), (other_path, _, other_unit) in pairwise(numeric):
        if unit != other_unit:
            raise Refused(
                f"{path} has times in {UNIT_NAMES[unit]}, but {other_path} has them in "
                f"{UNIT_NAMES[other_unit]}.",
                "Name files of one unit. If they have the same, give it with --trace-time-unit.",
            )
    return numeric[0][1] if numeric else clocks[0]


def infer_turns(scans: Sequence[Scan], stated: Turns | None) -> tuple[Turns | None, list[Caveat]]:
    """Infer what a session's later turns hold; None if no session has a second turn."""
    if not any(scan.later_turns for scan in scans):
        return None, []
    whole = sum(scan.whole_turns for scan in scans)
    other = sum(scan.turns_with_other_start for scan in scans)
    has_delays = any(scan.rows_without_time for scan in scans)
    if stated == "new" and whole > other:
        message = "This trace's later turns repeat the start of their session: they are whole."
        raise BadSetting("trace-turns", message, "Leave out --trace-turns.")
    turns: Turns = stated or ("new" if whole <= other and (other or has_delays) else "whole")
    is_clear = (whole and not other) or (has_delays and not whole)
    caveats = []
    if not stated and not is_clear:
        held = "only their new tokens" if turns == "new" else "the whole prompt"
        message = f"The later turns of this trace's sessions were taken to hold {held}."
        caveats.append(Caveat(message, "Say what they hold with --trace-turns new or whole."))
    for scan, following in pairwise(scans):
        if turns == "new" and not scan.sessions.keys().isdisjoint(following.sessions):
            message = f"Sessions of {scan.path} start afresh in {following.path}."
            caveats.append(Caveat(message, "If they go on there, join the files."))
    return turns, caveats


def time_caveats(scan: Scan, clock: Clock, has_dates_as_a_rule: bool) -> Iterator[Caveat]:
    """What was assumed about the trace's times. `scan` is of the rows as they are played."""
    name, span = scan.path.name, scan.last_seconds - scan.first_seconds
    is_long_enough = scan.rows >= _MIN_ROWS_FOR_PACE
    if clock.unit:
        taken = f"The times in {name} were read as {UNIT_NAMES[clock.unit]}"
        lasts = f"{count_of(scan.rows, 'request')} in {format_seconds(span)}"
        shortest, longest = _USUAL_GAP_SECONDS
        is_odd_pace = is_long_enough and span and not shortest < span / scan.rows < longest
        # A count of milliseconds that has run for three weeks looks like Unix seconds.
        could_be_usual = clock.unit == "s" != clock.usual
        if clock.basis == "stated":
            if clock.unix_unit and clock.unit not in (clock.unix_unit, clock.usual):
                message = f"{taken}, but look like {UNIT_NAMES[clock.unix_unit]} since 1970."
                yield Caveat(message, "Check --trace-time-unit.")
        elif could_be_usual if clock.unix_unit else has_dates_as_a_rule or is_odd_pace:
            yield Caveat(f"{taken}, which makes {lasts}.", STATE_THE_UNIT)
    elif scan.rows_without_time:
        message = f"{name} has no timestamps, so all its sessions start at once."
        yield Caveat(message, "Give each session's first turn a timestamp, or set --request-rate.")
    elif scan.has_whole_minutes_only and is_long_enough and span < 60 * (scan.rows - 1):
        message = f"The times in {name} have no seconds, so each minute's requests arrive at once."
        yield Caveat(message, "A spreadsheet may have cut them short: use the original file.")
    if scan.is_unsorted:
        message = (
            f"{name} is not in order of time: {count_of(scan.moved_rows, 'request')} had to be "
            f"put off, by up to {format_seconds(scan.most_behind_seconds)}."
        )
        yield Caveat(message, "Sort the file by time.")


def overlap_caveats(scans: Sequence[Scan]) -> Iterator[Caveat]:
    for scan, following in pairwise(scans):
        if is_unix_time(following.first_seconds) and following.first_seconds < scan.last_seconds:
            yield Caveat(
                f"{following.path.name} starts before {scan.path.name} ends. It is played "
                "afterwards and shares no blocks with it.",
                "To play them together, merge them in order of time.",
            )


class BlockSize(NamedTuple):
    tokens: int
    basis: Basis
    caveats: tuple[Caveat, ...] = ()


def infer_block_size(scans: Sequence[Scan], usual: int, stated: int | None) -> BlockSize | None:
    """The tokens that an id stands for in every file; None if no row has ids."""
    scans = [scan for scan in scans if scan.shapes]
    if not scans:
        return None
    shapes = sum((scan.shapes for scan in scans), Counter[tuple[int, int]]())
    fitting = _fitting_sizes(shapes)
    if not fitting:
        _refuse_files_that_differ(scans, usual)
    size = stated or _likeliest_size(shapes, usual)
    caveats = []
    if size not in fitting:
        for scan in scans:
            _check_size(scan, size, is_stated=bool(stated))
        short = [shape for shape in shapes if size not in _sizes_for(*shape)]
        rows = sum(shapes[shape] for shape in short)
        scan = next(scan for scan in scans if short[0] in scan.shapes)
        message = (
            f"The ids of {count_of(rows, 'request')} are too few for blocks of {size} tokens, "
            f"first in {scan.path}, line {scan.shape_lines[short[0]]}."
        )
        if not stated and rows > _MAX_SHORT_SHARE * shapes.total():
            raise Refused(
                f"No block size fits all requests. {message}",
                "Split a trace that mixes block sizes. If ids cover only the start of a prompt, "
                "give --trace-block-tokens.",
            )
        remedy = "The rest of those prompts is not cached. Check that the trace has one block size."
        caveats.append(Caveat(message, remedy))
    elif not stated and size != usual and _is_ambiguous(size, fitting, shapes):
        message = (
            f"The id counts fit blocks of {fitting[0]:,} to {fitting[-1]:,} tokens; "
            f"{size:,} was taken."
        )
        caveats.append(Caveat(message, "Give the size with --trace-block-tokens."))
    basis: Basis = "stated" if stated else "format" if size == usual else "inferred"
    return BlockSize(size, basis, tuple(caveats))


def _sizes_for(tokens: int, ids: int) -> range:
    """The block sizes at which a prompt has that many ids, with its partial block or without."""
    largest = (tokens - 1) // (ids - 1) if ids > 1 else MAX_TOKENS * (tokens > 0)
    return range(tokens // (ids + 1) + 1, largest + 1)


def _fitting_sizes(shapes: Iterable[tuple[int, int]]) -> range:
    ranges = list(starmap(_sizes_for, shapes))
    return range(max(sizes.start for sizes in ranges), min(sizes.stop for sizes in ranges))


def _likeliest_size(shapes: Counter[tuple[int, int]], usual: int) -> int:
    """Choose a size that fits all rows: the usual one, a power of two, or else the roundest.

    If none fits, choose the common size that fits most rows.
    """
    common = (usual, *_POWERS_OF_TWO)
    if not (fitting := _fitting_sizes(shapes)):
        rows_by_sizes = [(_sizes_for(*shape), rows) for shape, rows in shapes.items()]
        return max(common, key=lambda size: sum(n for sizes, n in rows_by_sizes if size in sizes))
    rounded_up = (-(-fitting.start // step) * step for step in reversed(_POWERS_OF_TWO))
    return next(size for size in (*common, *rounded_up) if size in fitting)


def _is_ambiguous(size: int, fitting: range, shapes: Iterable[tuple[int, int]]) -> bool:
    """Whether a size over 5% away fits too, unless every prompt is whole blocks of this one."""
    is_exact = all(tokens == ids * size for tokens, ids in shapes)
    return not is_exact and max(size - fitting[0], fitting[-1] - size) > size / 20


def _refuse_files_that_differ(scans: Sequence[Scan], usual: int) -> None:
    sizes = [_likeliest_size(scan.shapes, usual) for scan in scans]
    for scan, size in zip(scans, sizes, strict=True):
        if size != sizes[0]:
            raise Refused(
                f"{scans[0].path} has blocks of {sizes[0]:,} tokens, but {scan.path} has blocks "
                f"of {size:,}.",
                "Name one file, or a pattern that matches files of one block size.",
            )


def _check_size(scan: Scan, size: int, is_stated: bool) -> None:
    """Refuse too many ids, and too few where another size fits every row of the file."""
    fitting = _fitting_sizes(scan.shapes)
    for (tokens, ids), line in scan.shape_lines.items():
        sizes = _sizes_for(tokens, ids)
        if size >= sizes.stop or (size < sizes.start and fitting):
            cause = (
                f"{ids} hash_ids are too {'many' if size >= sizes.stop else 'few'} for an "
                f"input_length of {tokens} in blocks of {size} tokens"
            )
            if is_stated and fitting:
                message = f"{scan.path}, line {line}: {cause}."
                raise BadSetting("trace-block-tokens", message, "Correct --trace-block-tokens.")
            raise bad_line(scan.path, line, cause)
