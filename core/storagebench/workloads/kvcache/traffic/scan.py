"""One pass over every row of a request trace's file, and the block size that the rows allow."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import starmap
from pathlib import Path
from typing import NamedTuple

from storagebench.errors import BadSetting, Refused
from storagebench.formats.clock import Basis
from storagebench.formats.streams import bad_line
from storagebench.units import count_of
from storagebench.workloads.kvcache.traffic.records import MAX_TOKENS, Row, TraceRecord

# Logs from several servers are a little out of order; a file that is more so was sorted otherwise.
MAX_DISORDER_SECONDS = 60
# If more of the rows have too few ids, the trace probably mixes block sizes.
_MAX_SHORT_SHARE = 0.1
_POWERS_OF_TWO = tuple(1 << power for power in range(14))


class Caveat(NamedTuple):
    """Something that was assumed or changed in reading a trace."""

    message: str
    remedy: str


class Scan:
    """What the rows of one file add up to."""

    def __init__(self, path: Path, rows: Iterable[Row]) -> None:
        self.path = path
        self.rows = self.requests = self.prompt_tokens = self.longest_prompt_tokens = 0
        self.rows_without_output = self.rows_without_time = 0
        self.first_seconds = self.last_seconds = 0.0
        self.has_whole_minutes_only = True
        # Rows whose time is before an earlier row's.
        self.moved_rows = 0
        self.most_behind_seconds = 0.0
        self.disorder: Refused | None = None
        # The rows of each prompt length and id count, and the line of the first.
        self.shapes: Counter[tuple[int, int]] = Counter()
        self.shape_lines: dict[tuple[int, int], int] = {}
        # Each session's first block id, and what its later turns show.
        self.sessions: dict[str, int | None] = {}
        self.later_turns = self.whole_turns = self.turns_with_other_start = 0
        for line, record in rows:
            self._add_time(line, record)
            self._add_request(line, record)
            if record.session:
                self._add_turn(record)

    @property
    def is_by_session(self) -> bool:
        """Whether the rows are grouped by session and not by time, and so have to be sorted."""
        return bool(self.rows_without_time or (self.later_turns and self.is_unsorted))

    @property
    def is_unsorted(self) -> bool:
        """Whether the rows are further out of order than merged logs would be."""
        span = self.last_seconds - self.first_seconds
        return self.most_behind_seconds > min(span / 20, MAX_DISORDER_SECONDS)

    def _add_time(self, line: int, record: TraceRecord) -> None:
        seconds = record.seconds
        self.rows_without_time += record.delay_seconds is not None
        if self.has_whole_minutes_only and seconds % 60:
            self.has_whole_minutes_only = False
        if not self.rows:
            self.first_seconds = self.last_seconds = seconds
        if (behind := self.last_seconds - seconds) <= 0:
            self.last_seconds = seconds
            return
        self.moved_rows += 1
        self.most_behind_seconds = max(self.most_behind_seconds, behind)
        if behind > MAX_DISORDER_SECONDS and self.disorder is None:
            cause = f"its time is {behind:,.0f} s before that of an earlier request"
            self.disorder = bad_line(self.path, line, cause, "Sort the file by time.")

    def _add_request(self, line: int, record: TraceRecord) -> None:
        tokens = record.prompt_tokens
        self.rows += 1
        self.requests += tokens > 0
        self.prompt_tokens += tokens
        if tokens > self.longest_prompt_tokens:
            self.longest_prompt_tokens = tokens
        self.rows_without_output += record.output_tokens is None
        if record.block_ids:
            shape = tokens, len(record.block_ids)
            self.shapes[shape] += 1
            self.shape_lines.setdefault(shape, line)

    def _add_turn(self, record: TraceRecord) -> None:
        start = record.block_ids[0] if record.block_ids else None
        if record.session not in self.sessions:
            self.sessions[record.session] = start
            return
        self.later_turns += 1
        first_start = self.sessions[record.session]
        if record.is_complete or (start is not None and start == first_start):
            self.whole_turns += 1
        elif start is not None and first_start is not None:
            self.turns_with_other_start += 1


class BlockSize(NamedTuple):
    tokens: int
    basis: Basis
    caveats: tuple[Caveat, ...] = ()


def settle_block_size(scans: Sequence[Scan], usual: int, stated: int | None) -> BlockSize | None:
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
    """The usual size, a power of two or else the roundest that fits all rows, or else most."""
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
