"""AIPerf's sessions: turns that follow each other by a delay, and may hold only new tokens."""

from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from storagebench.errors import Refused
from storagebench.formats.streams import bad_line
from storagebench.workloads.kvcache.traffic.records import (
    ID_BITS,
    MAX_TOKENS,
    Row,
    TraceRecord,
    stable_id,
)

# A file lists one session after another, so its rows are sorted in memory.
MAX_SORTED_ROWS = 2_000_000


def in_time_order(path: Path, rows: Iterable[Row]) -> list[Row]:
    """Give each turn its time. A delay counts from the arrival of the turn before."""
    timed = list(islice(rows, MAX_SORTED_ROWS + 1))
    if len(timed) > MAX_SORTED_ROWS:
        raise Refused(
            f"{path} has more than the limit of {MAX_SORTED_ROWS:,} turns to sort.",
            "Split it between sessions, or give every turn a timestamp and sort it by them.",
        )
    has_timestamps = any(record.delay_seconds is None for _, record in timed)
    last_seconds: dict[str, float] = {}
    for index, (line, record) in enumerate(timed):
        before = last_seconds.get(record.session)
        if record.delay_seconds is not None:
            if before is None and has_timestamps:
                raise bad_line(path, line, "its session starts here, but it has no timestamp")
            record = record._replace(seconds=(before or 0.0) + record.delay_seconds)
            timed[index] = line, record
        if record.session:
            last_seconds[record.session] = record.seconds
    return sorted(timed, key=lambda row: row[1].seconds)


def with_history(path: Path, rows: Iterable[Row], block_tokens: int) -> Iterator[Row]:
    """Make each turn's prompt the session's earlier prompts, then its own new tokens."""
    prompts: dict[str, tuple[int, list[int]]] = {}
    for number, (line, record) in enumerate(rows):
        earlier_tokens, earlier_ids = prompts.get(record.session, (0, []))
        tokens = earlier_tokens + record.prompt_tokens
        if tokens > MAX_TOKENS:
            raise bad_line(path, line, f"its session passes the limit of {MAX_TOKENS:,} tokens")
        ids = earlier_ids
        if record.prompt_tokens:
            unshared_id = stable_id(f"{path.name}/{number}")
            ids = _extended(earlier_ids, earlier_tokens, record, block_tokens, unshared_id)
        if record.session:
            prompts[record.session] = tokens, ids
        yield line, record._replace(prompt_tokens=tokens, block_ids=ids)


def _extended(
    earlier_ids: list[int],
    earlier_tokens: int,
    turn: TraceRecord,
    block_tokens: int,
    unshared_id: int,
) -> list[int]:
    """Append tokens to a prompt. Whole blocks keep their ids; a partial one gets a new id."""
    ids = earlier_ids[: earlier_tokens // block_tokens]
    prefix = earlier_ids[-1] if earlier_ids else 0
    first_end = block_tokens - earlier_tokens % block_tokens
    for end in (*range(first_end, turn.prompt_tokens, block_tokens), turn.prompt_tokens):
        # A block is named for all before it, and for the place of its last token in the turn.
        index, offset = divmod(end - 1, block_tokens)
        own = turn.block_ids[index] if index < len(turn.block_ids) else unshared_id
        prefix = hash((prefix, own, offset)) % (1 << ID_BITS)
        ids.append(prefix)
    return ids
