"""One reader per format of request trace that has a row for each request."""

import hashlib
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

from storagebench.formats.cells import CellReader, plain_word
from storagebench.formats.clock import Clock, TimeUnit
from storagebench.formats.delimited import TableHeader
from storagebench.formats.json_stream import read_objects
from storagebench.formats.streams import BadRow, bad_line, checked_key

MAX_TOKENS = 1 << 24
ID_BITS = 64
TABLE_LAYOUTS = {
    "azure": ("TIMESTAMP", "ContextTokens", "GeneratedTokens"),
    "burstgpt": ("Timestamp", "Request tokens", "Response tokens"),
}
PUBLISHED_BLOCK_TOKENS = {"mooncake": 512, "bailian": 16}
_USUAL_TIME_UNITS: dict[str, TimeUnit] = {"mooncake": "ms", "bailian": "s"}
_JSON_FIELDS = (
    *("timestamp", "input_length", "output_length", "hash_ids"),
    *("chat_id", "session_id", "delay", "context_mode"),
)
_JSON_FIELDS_BY_WORD = {plain_word(name): name for name in _JSON_FIELDS}


class TraceRecord(NamedTuple):
    seconds: float
    prompt_tokens: int
    """0 for a request that failed, and so left no KV."""
    output_tokens: int | None
    block_ids: Sequence[int] = ()
    session: str = ""
    delay_seconds: float | None = None
    """For a turn without a timestamp: the wait after its session's previous turn."""
    is_complete: bool = False
    """Whether the row says that it holds the whole prompt, and not only the turn's new tokens."""


Row = tuple[int, TraceRecord]
"""A record with its line."""


def stable_id(text: str) -> int:
    """Hash to a 63-bit id that is the same in every process."""
    digest = hashlib.blake2b(text.encode(errors="backslashreplace"), digest_size=8).digest()
    return int.from_bytes(digest) >> 1


def table_records(table: TableHeader, unit: TimeUnit | None) -> tuple[Iterator[Row], Clock]:
    cells = table.cell_reader()
    time_column, prompt_column, output_column = table.columns
    clock = Clock(cells, time_column, "s", unit)
    no_output_is_failure = table.layout == "burstgpt"

    def parse(time: str, prompt: str, output: str) -> TraceRecord:
        prompt_tokens = _tokens(prompt, prompt_column, cells)
        output_tokens = _tokens(output, output_column, cells)
        has_failed = no_output_is_failure and not output_tokens
        return TraceRecord(clock.seconds(time), 0 if has_failed else prompt_tokens, output_tokens)

    return table.rows(parse), clock


def json_records(
    path: Path, trace_format: str, unit: TimeUnit | None
) -> tuple[Iterator[Row], Clock]:
    cells = CellReader()
    clock = Clock(cells, "timestamp", _USUAL_TIME_UNITS[trace_format], unit)

    def rows() -> Iterator[Row]:
        for line, spelled in read_objects(path):
            fields = {name: spelled[key] for key, name in _field_names(tuple(spelled))}
            try:
                record = _json_record(fields, trace_format == "bailian", clock, cells)
            except ValueError as error:
                raise bad_line(path, line, error) from None
            yield line, record

    return rows(), clock


@lru_cache(maxsize=32)
def _field_names(keys: tuple[str, ...]) -> list[tuple[str, str]]:
    """The keys that are known fields in any spelling, each with its usual name."""
    names = ((key, _JSON_FIELDS_BY_WORD.get(plain_word(key))) for key in keys)
    return [(key, name) for key, name in names if name]


def _json_record(
    fields: dict[str, Any], is_bailian: bool, clock: Clock, cells: CellReader
) -> TraceRecord:
    if ("chat_id" in fields) != is_bailian:
        cause = "the file mixes Bailian requests, which have a chat_id, with others"
        raise BadRow(cause, "Split it by format.")
    if "input_length" not in fields:
        raise ValueError("the request has no input_length")
    session = None if is_bailian else fields.get("session_id")
    session = "" if session is None else checked_key(str(session), "session_id")
    seconds, delay_seconds = 0.0, None
    if session and fields.get("timestamp") is None:
        delay_seconds = cells.seconds(str(fields.get("delay") or 0), "delay") / 1000
        if delay_seconds < 0:
            raise ValueError("delay is negative")
    elif "timestamp" in fields:
        seconds = clock.seconds(str(fields["timestamp"]))
    else:
        raise ValueError("the request has no timestamp, and no session_id")
    output, ids = fields.get("output_length"), fields.get("hash_ids")
    return TraceRecord(
        seconds,
        _tokens(fields["input_length"], "input_length", cells),
        None if output is None else _tokens(output, "output_length", cells),
        _block_ids([] if ids is None else ids, chain=is_bailian),
        session,
        delay_seconds,
        str(fields.get("context_mode")).startswith("message_array"),
    )


def _tokens(value: object, column: str, cells: CellReader) -> int:
    if type(value) is int and 0 <= value <= MAX_TOKENS:
        return value
    tokens = cells.count("" if value is None else str(value), column)
    if tokens > MAX_TOKENS:
        raise ValueError(f"{column} is {tokens:,}, over the limit of {MAX_TOKENS:,} tokens")
    return tokens


def _block_ids(ids: object, *, chain: bool) -> list[int]:
    if not isinstance(ids, list):
        raise ValueError("hash_ids is not a list")
    if ids and (set(map(type, ids)) != {int} or min(ids) < 0 or max(ids) >> ID_BITS):
        ids = [_block_id(value) for value in ids]
    if chain:
        # Bailian hashes each block's own tokens; a cache needs ids that cover the prefix too.
        return list(accumulate(ids, lambda prefix, own: hash((prefix, own)) % (1 << ID_BITS)))
    return ids


def _block_id(value: object) -> int:
    if isinstance(value, str) and value:
        if not (value.isdecimal() and len(value) <= 20):
            return stable_id(checked_key(value, "an id"))
        value = int(value)
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if type(value) is not int:
        raise ValueError(f"hash_ids holds {str(value)[:40]}, which is not an id")
    return value if 0 <= value < 1 << ID_BITS else stable_id(hex(value))
