"""What the rows of a request trace say about its times and sessions, and what was assumed."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Literal

from storagebench.errors import BadSetting, Refused
from storagebench.formats.clock import STATE_THE_UNIT, UNIT_NAMES, Clock, is_unix_time
from storagebench.units import count_of, format_seconds
from storagebench.workloads.kvcache.traffic.scan import Caveat, Scan

Turns = Literal["new", "whole"]
"""What a session's later turns hold: only their new tokens, or the whole prompt."""

# A service's mean gap between requests. The wrong unit moves it a thousand times.
_USUAL_GAP_SECONDS = (0.005, 120.0)
_ROWS_TO_JUDGE = 10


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


def settle_turns(scans: Sequence[Scan], stated: Turns | None) -> tuple[Turns | None, list[Caveat]]:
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
    is_long_enough = scan.rows >= _ROWS_TO_JUDGE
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
