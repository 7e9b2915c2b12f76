"""One pass over every row of a request trace's file, to collect its totals and statistics."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from storagebench.errors import Refused
from storagebench.formats.streams import bad_line
from storagebench.workloads.kvcache.traffic.records import Row, TraceRecord

# Logs from several servers are a little out of order; a file that is more so was sorted otherwise.
MAX_DISORDER_SECONDS = 60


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
