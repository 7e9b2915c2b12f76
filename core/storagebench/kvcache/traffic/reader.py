"""Request traces: recognised by content, streamed, sped up and repeated."""

import glob
import itertools
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from storagebench.errors import Refused
from storagebench.formats.cells import plain_word
from storagebench.formats.delimited import find_table
from storagebench.formats.json_stream import looks_like_json, read_objects
from storagebench.formats.streams import bad_line
from storagebench.kvcache.policy import Request
from storagebench.kvcache.traffic import records, sharegpt
from storagebench.kvcache.traffic.records import Record

# Logs from several servers are a little out of order; a file that is more so was sorted otherwise.
MAX_DISORDER_SECONDS = 60
_DATA_FILE = re.compile(r"[^.].*\.(csv|tsv|jsonl?|ndjson)(\.(gz|zst|bz2|xz|zip))?", re.IGNORECASE)
_KNOWN_FORMATS = (
    "A request trace is Mooncake or Bailian JSON Lines (timestamp, input_length, output_length, "
    "hash_ids), Azure CSV (TIMESTAMP, ContextTokens, GeneratedTokens), BurstGPT CSV (Timestamp, "
    "Request tokens, Response tokens) or ShareGPT JSON (conversations)."
)


class TraceSummary(NamedTuple):
    """One cycle at the recorded pace."""

    requests: int
    failed_requests: int
    seconds: float
    prompt_tokens: int
    longest_prompt_tokens: int


@dataclass(frozen=True)
class RequestTrace:
    paths: tuple[Path, ...]
    format: str
    block_tokens: int | None
    """The tokens that a block id stands for; None if the trace has no ids."""
    max_conversations: int | None
    stamps: tuple[tuple[int, int], ...]
    """Sizes and change times, so that a file that was edited is summarised again."""

    @property
    def has_times(self) -> bool:
        return self.format != "sharegpt"

    def summary(self) -> TraceSummary:
        """Reads the whole trace, once, so a bad row is refused here rather than during a run."""
        return _summarise(self)

    def requests(
        self,
        *,
        speedup: float = 1.0,
        cycles: int = 1,
        seed: int = 0,
        users: int = 1,
        history: bool = True,
    ) -> Iterator[Request]:
        """The requests in order, from 0 s. Speed-up 0 means no waits, and 0 cycles no end.

        Each cycle has keys and block ids of its own: repeating them would turn every request
        into a hit. The last three arguments are for ShareGPT, whose requests all arrive at 0 s;
        without `history`, a turn's prompt is its own message only, as in MLPerf.
        """
        numbers = range(cycles) if cycles else itertools.count()
        if self.has_times:
            yield from self._timed_requests(1 / speedup if speedup else 0.0, iter(numbers))
            return
        conversations = self._conversations()
        for cycle in numbers:
            name, shuffle = f"sharegpt{cycle}", f"{seed}/{cycle}"
            yield from sharegpt.conversation_requests(conversations, name, shuffle, users, history)

    def _conversations(self) -> list[list[sharegpt.Turn]]:
        every = itertools.chain.from_iterable(map(sharegpt.read_conversations, self.paths))
        conversations = list(itertools.islice(every, self.max_conversations))
        if not conversations:
            raise self._no_requests()
        return conversations

    def _timed_requests(self, scale: float, cycles: Iterator[int]) -> Iterator[Request]:
        served = 0
        start_seconds = 0.0
        for cycle in cycles:
            served_before = served
            seconds = 0.0
            for seconds, recording, record in self._timeline():
                if not record.prompt_tokens:
                    continue
                ids = record.block_ids
                if id_offset := (cycle * len(self.paths) + recording) << records.ID_BITS:
                    ids = [id_offset + block_id for block_id in ids]
                arrival = (start_seconds + seconds) * scale
                tokens = record.prompt_tokens
                yield Request(arrival, f"req_{served}", tokens, record.output_tokens, block_ids=ids)
                served += 1
            if served == served_before:
                raise self._no_requests()
            # The next cycle starts one mean gap after this one's last request.
            start_seconds += seconds + seconds / max(1, served - served_before - 1)

    def _timeline(self) -> Iterator[tuple[float, int, Record]]:
        """Seconds from the start, and which recording: a file whose clock restarts is a new one."""
        latest = origin = None
        recording = 0
        for index, path in enumerate(self.paths):
            for position, (line, record) in enumerate(self._records(path)):
                if latest is None or origin is None:
                    latest = origin = record.seconds
                behind = latest - record.seconds
                if behind > 0 and position == 0:
                    origin, latest, recording = origin - behind, record.seconds, index
                elif behind > MAX_DISORDER_SECONDS:
                    cause = f"its time is {behind:,.0f} s before that of an earlier request"
                    raise bad_line(path, line, cause, "Sort the file by time.")
                latest = max(latest, record.seconds)
                yield latest - origin, recording, record

    def _records(self, path: Path) -> Iterator[tuple[int, Record]]:
        if self.format in records.TABLE_LAYOUTS:
            return records.table_records(find_table(path, records.TABLE_LAYOUTS, _KNOWN_FORMATS))
        return records.json_records(path, self.format, self.block_tokens)

    def _no_requests(self) -> Refused:
        return Refused(f"{self.paths[0]} holds no requests.", "Check that it is the right file.")


def open_request_trace(location: str | Path, max_conversations: int | None = None) -> RequestTrace:
    """A file, or the files of one format in a folder or matching a pattern, in name order."""
    paths = _expand(Path(location))
    formats = [_recognise(path) for path in paths]
    for path, trace_format in zip(paths, formats, strict=True):
        if trace_format != formats[0]:
            raise Refused(
                f"{paths[0]} is in {formats[0]} format, but {path} is in {trace_format} format.",
                "Name one file, or a pattern that matches files of one format.",
            )
    has_ids = formats[0] in ("mooncake", "bailian")
    block_tokens = records.infer_block_tokens(paths[0], formats[0]) if has_ids else None
    stamps = tuple((status.st_size, status.st_ctime_ns) for status in map(os.stat, paths))
    return RequestTrace(paths, formats[0], block_tokens, max_conversations, stamps)


@lru_cache(maxsize=8)
def _summarise(trace: RequestTrace) -> TraceSummary:
    if trace.has_times:
        prompts = ((seconds, record.prompt_tokens) for seconds, _, record in trace._timeline())
    else:
        prompts = (
            (0.0, request.context_tokens + sum(turn.tokens for turn in request.earlier_turns))
            for request in trace.requests()
        )
    rows = served = total_tokens = longest = 0
    last_seconds = 0.0
    for seconds, tokens in prompts:
        rows += 1
        served += tokens > 0
        total_tokens += tokens
        longest = max(longest, tokens)
        last_seconds = seconds
    if not served:
        raise trace._no_requests()
    return TraceSummary(served, rows - served, last_seconds, total_tokens, longest)


def _expand(location: Path) -> tuple[Path, ...]:
    if os.path.isdir(location):
        matches = glob.glob(os.path.join(glob.escape(str(location)), "*"))
        names = [name for name in matches if _DATA_FILE.fullmatch(os.path.basename(name))]
    elif os.path.exists(location) or not any(mark in str(location) for mark in "*?["):
        return (location,)
    else:
        names = glob.glob(str(location))
    if not names:
        raise Refused(f"No request trace was found at {location}.", "Check the path.")
    # Numbers in names count as numbers: part_2 comes before part_10.
    names.sort(key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name))
    return tuple(map(Path, names))


def _recognise(path: Path) -> str:
    if not looks_like_json(path):
        layouts = records.TABLE_LAYOUTS | {"io": ("Operation", "Object_Size_Bytes", "Tier")}
        layout = find_table(path, layouts, _KNOWN_FORMATS).layout
        if layout == "io":
            raise Refused(f"{path} is an I/O trace, not requests.", "Play it with kvcache replay.")
        return layout
    for line, fields in read_objects(path):
        names = set(map(plain_word, fields))
        if names.intersection(sharegpt.CONVERSATION_FIELDS):
            return "sharegpt"
        if names.intersection(("inputlength", "hashids")):
            return "bailian" if "chatid" in names else "mooncake"
        raise bad_line(path, line, "this is not a request of a known format", _KNOWN_FORMATS)
    raise Refused(f"{path} holds no requests.", "Check that it is the right file.")
