"""Request traces: recognised by content, streamed, sped up and repeated."""

import contextlib
import glob
import hashlib
import itertools
import math
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

from storagebench.errors import Refused
from storagebench.formats.cells import plain_word
from storagebench.formats.clock import MAX_GAP_SECONDS, Basis, Clock, TimeUnit, describe_times
from storagebench.formats.delimited import find_table
from storagebench.formats.json_stream import looks_like_json, read_objects
from storagebench.formats.streams import bad_line, read_pieces
from storagebench.harness import result
from storagebench.workloads.kvcache.policy import Request
from storagebench.workloads.kvcache.traffic import inference, records, sessions, sharegpt
from storagebench.workloads.kvcache.traffic.inference import BlockSize, Caveat, Turns
from storagebench.workloads.kvcache.traffic.records import Row, TraceRecord
from storagebench.workloads.kvcache.traffic.scan import Scan

_DATA_FILE = re.compile(r"[^.].*\.(csv|tsv|jsonl?|ndjson)(\.(gz|zst|bz2|xz|zip))?", re.IGNORECASE)
_KNOWN_FORMATS = (
    "A request trace is Mooncake, AIPerf or Bailian JSON Lines (timestamp, input_length, "
    "output_length, hash_ids), Azure CSV (TIMESTAMP, ContextTokens, GeneratedTokens), BurstGPT CSV "
    "(Timestamp, Request tokens, Response tokens) or ShareGPT JSON (conversations)."
)


class TraceSummary(NamedTuple):
    """The totals of one pass through a trace, at its recorded pace."""

    requests: int
    failed_requests: int
    seconds: float
    prompt_tokens: int
    longest_prompt_tokens: int


class Stated(NamedTuple):
    """What the user says about a trace, where its rows may not tell."""

    block_tokens: int | None = None
    time_unit: TimeUnit | None = None
    turns: Turns | None = None


class TraceReading(result.Record):
    """How a trace was understood. None marks what it does not have."""

    format: str
    files: int
    description: str
    block_tokens: int | None = None
    block_tokens_basis: Basis | None = None
    time_unit: TimeUnit | None = None
    time_unit_basis: Basis | None = None
    turns: Turns | None = None
    moved_requests: int = 0


@dataclass(frozen=True)
class _File:
    path: Path
    format: str
    stated_unit: TimeUnit | None
    needs_sorting: bool = False
    history_block_tokens: int | None = None
    """The block size, if turns hold only their new tokens."""
    origin_seconds: float = 0.0
    """The time on this file's clock at which the whole trace starts."""
    recording: int = 0
    """Files of one recording share their block ids."""

    def read(self) -> tuple[Iterable[Row], Clock]:
        """The rows as they are played, and the clock that reads their times."""
        rows: Iterable[Row]
        if self.format in records.TABLE_LAYOUTS:
            table = find_table(self.path, records.TABLE_LAYOUTS, _KNOWN_FORMATS)
            rows, clock = records.table_records(table, self.stated_unit)
        else:
            rows, clock = records.json_records(self.path, self.format, self.stated_unit)
        if self.needs_sorting:
            rows = sessions.in_time_order(self.path, rows)
        if self.history_block_tokens:
            rows = sessions.with_history(self.path, rows, self.history_block_tokens)
        return rows, clock


@dataclass(frozen=True)
class RequestTrace:
    paths: tuple[Path, ...]
    reading: TraceReading
    caveats: tuple[Caveat, ...]
    max_conversations: int | None = None
    # Only for a trace with times.
    files: tuple[_File, ...] = ()
    totals: TraceSummary | None = None

    @property
    def format(self) -> str:
        return self.reading.format

    @property
    def block_tokens(self) -> int | None:
        """The tokens that a block id stands for; None if the trace has no ids."""
        return self.reading.block_tokens

    @property
    def has_times(self) -> bool:
        return self.format != "sharegpt"

    def summary(self) -> TraceSummary:
        return self.totals or self._conversation_totals

    @cached_property
    def _conversation_totals(self) -> TraceSummary:
        prompts = [
            request.context_tokens + sum(turn.tokens for turn in request.earlier_turns)
            for request in self.requests()
        ]
        return TraceSummary(len(prompts), 0, 0.0, sum(prompts), max(prompts))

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
            raise _no_requests(self.paths[0])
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
                tokens, output_tokens = record.prompt_tokens, record.output_tokens or 0
                yield Request(arrival, f"req_{served}", tokens, output_tokens, block_ids=ids)
                served += 1
            if served == served_before:
                raise _no_requests(self.paths[0])
            # The next cycle starts one mean gap after this one's last request.
            start_seconds += seconds + seconds / max(1, served - served_before - 1)

    def _timeline(self) -> Iterator[tuple[float, int, TraceRecord]]:
        """Each record with its seconds from the start, which never go back, and its recording."""
        for file in self.files:
            latest = -math.inf
            for _, record in file.read()[0]:
                latest = max(latest, record.seconds)
                yield latest - file.origin_seconds, file.recording, record


def open_request_trace(
    location: str | Path, max_conversations: int | None = None, stated: Stated | None = None
) -> RequestTrace:
    """A file, or the files of one format in a folder or matching a pattern, in name order.

    Every row of a trace with times is read, so a bad one is refused here and not during a run.
    """
    paths = _expand(Path(location))
    stamps = None
    with contextlib.suppress(OSError):
        stamps = tuple((status.st_size, status.st_ctime_ns) for status in map(os.stat, paths))
    return _open(paths, max_conversations, stated or Stated(), stamps)


@lru_cache(maxsize=8)
def _open(
    paths: tuple[Path, ...], max_conversations: int | None, stated: Stated, _stamps: object
) -> RequestTrace:
    """Open the files. Cached until one changes, since a form plans again after every edit."""
    formats = [_recognise(path) for path in paths]
    for path, trace_format in zip(paths, formats, strict=True):
        if trace_format != formats[0]:
            raise Refused(
                f"{paths[0]} is in {formats[0]} format, but {path} is in {trace_format} format.",
                "Name one file, or a pattern that matches files of one format.",
            )
    paths, caveats = _without_copies(paths)
    if formats[0] != "sharegpt":
        return _open_timed(paths, formats[0], stated, caveats)
    description = "sharegpt format, without times"
    reading = TraceReading(format="sharegpt", files=len(paths), description=description)
    return RequestTrace(paths, reading, tuple(caveats), max_conversations)


def _open_timed(
    paths: tuple[Path, ...], trace_format: str, stated: Stated, caveats: list[Caveat]
) -> RequestTrace:
    files = [_File(path, trace_format, stated.time_unit) for path in paths]
    scans, clocks = [], []
    for file in files:
        rows, clock = file.read()
        scans.append(Scan(file.path, rows))
        clocks.append(clock)
    if not any(scan.requests for scan in scans):
        raise _no_requests(paths[0])
    clock = inference.common_clock(scans, clocks)
    turns, turn_caveats = inference.infer_turns(scans, stated.turns)
    usual_tokens = records.PUBLISHED_BLOCK_TOKENS.get(trace_format, 0)
    block = inference.infer_block_size(scans, usual_tokens, stated.block_tokens)
    if turns == "new" and block is None:
        # Even without ids, a turn reuses its own session's blocks.
        basis: Basis = "stated" if stated.block_tokens else "format"
        block = BlockSize(stated.block_tokens or usual_tokens, basis)
    history_tokens = block.tokens if block and turns == "new" else None

    for index, scan in enumerate(scans):
        needs_sorting = scan.is_by_session
        if needs_sorting or history_tokens:
            file = replace(
                files[index], needs_sorting=needs_sorting, history_block_tokens=history_tokens
            )
            files[index], scans[index] = file, Scan(file.path, file.read()[0])
        if disorder := scans[index].disorder:
            raise disorder
        caveats += inference.time_caveats(scans[index], clocks[index], trace_format == "azure")
    caveats += [*inference.overlap_caveats(scans), *turn_caveats, *(block.caveats if block else ())]
    if unanswered := sum(scan.rows_without_output for scan in scans):
        message = f"output_length is missing from {unanswered:,} of the requests; 0 was taken."
        caveats.append(Caveat(message, "That changes no reuse, but leaves out their decoding."))

    placed, totals = _in_sequence(files, scans)
    reading = _reading(trace_format, scans, clock, block, turns)
    return RequestTrace(paths, reading, tuple(caveats), files=placed, totals=totals)


def _in_sequence(
    files: Sequence[_File], scans: Sequence[Scan]
) -> tuple[tuple[_File, ...], TraceSummary]:
    """Put the files on one clock. A file whose times restart or jump is a new recording."""
    placed = []
    origin = latest = next(scan.first_seconds for scan in scans if scan.rows)
    recording = 0
    for index, (file, scan) in enumerate(zip(files, scans, strict=True)):
        if not scan.rows:
            continue
        gap = scan.first_seconds - latest
        if not 0 <= gap <= MAX_GAP_SECONDS:
            origin, recording = origin + gap, index
        latest = scan.last_seconds
        placed.append(replace(file, origin_seconds=origin, recording=recording))
    requests = sum(scan.requests for scan in scans)
    return tuple(placed), TraceSummary(
        requests=requests,
        failed_requests=sum(scan.rows for scan in scans) - requests,
        seconds=latest - origin,
        prompt_tokens=sum(scan.prompt_tokens for scan in scans),
        longest_prompt_tokens=max(scan.longest_prompt_tokens for scan in scans),
    )


def _reading(
    trace_format: str,
    scans: Sequence[Scan],
    clock: Clock,
    block: BlockSize | None,
    turns: Turns | None,
) -> TraceReading:
    is_untimed = not clock.unit and any(scan.rows_without_time for scan in scans)
    parts = [
        f"{trace_format} format",
        "delays only" if is_untimed else describe_times(clock.unit, clock.basis),
    ]
    if block:
        why = {"stated": " as stated", "inferred": " by the id counts", "format": ""}[block.basis]
        parts.append(f"{block.tokens:,} tokens an id{why}")
    if turns == "new":
        parts.append("sessions whose turns add to the earlier prompts (answers left out)")
    elif turns:
        parts.append("sessions of whole prompts")
    if moved := sum(scan.moved_rows for scan in scans):
        parts.append(f"{moved:,} out of order")
    return TraceReading(
        format=trace_format,
        files=len(scans),
        description=", ".join(parts),
        block_tokens=block.tokens if block else None,
        block_tokens_basis=block.basis if block else None,
        time_unit=clock.unit,
        time_unit_basis=clock.basis if clock.unit else None,
        turns=turns,
        moved_requests=moved,
    )


def _without_copies(paths: tuple[Path, ...]) -> tuple[tuple[Path, ...], list[Caveat]]:
    """Leave out each file whose text is that of an earlier one, such as a file's own .gz."""
    if len(paths) == 1:
        return paths, []
    originals: dict[bytes, Path] = {}
    caveats = []
    for path in paths:
        digest = hashlib.sha256()
        for piece in read_pieces(path):
            digest.update(piece.encode().translate(None, b" \n"))
        if (original := originals.setdefault(digest.digest(), path)) != path:
            message = f"{path.name} is a copy of {original.name}, and was left out."
            caveats.append(Caveat(message, "To repeat a trace, use --replay-cycles."))
    return tuple(originals.values()), caveats


def _no_requests(path: Path) -> Refused:
    return Refused(f"{path} holds no requests.", "Check that it is the right file.")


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
    raise _no_requests(path)
