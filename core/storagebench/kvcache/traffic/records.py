"""One reader per format of request trace that has a row for each request."""

import hashlib
from collections.abc import Iterator, Sequence
from itertools import accumulate, islice
from pathlib import Path
from typing import Any, NamedTuple

from storagebench.formats.cells import CellReader, plain_word
from storagebench.formats.delimited import Table
from storagebench.formats.json_stream import read_objects
from storagebench.formats.streams import bad_line, checked_key

MAX_TOKENS = 1 << 24
ID_BITS = 64
TABLE_LAYOUTS = {
    "azure": ("TIMESTAMP", "ContextTokens", "GeneratedTokens"),
    "burstgpt": ("Timestamp", "Request tokens", "Response tokens"),
}
_PUBLISHED_BLOCK_TOKENS = {"mooncake": 512, "bailian": 16}
_SECONDS_PER_TICK = {"mooncake": 0.001, "bailian": 1.0}
_JSON_FIELDS = ("timestamp", "input_length", "output_length", "hash_ids")
_BLOCK_SIZE_SAMPLE = 200


class Record(NamedTuple):
    seconds: float
    prompt_tokens: int
    """0 for a request that failed, and so left no KV."""
    output_tokens: int
    block_ids: Sequence[int] = ()


def stable_id(text: str) -> int:
    """63 bits that are the same in every process."""
    digest = hashlib.blake2b(text.encode(errors="backslashreplace"), digest_size=8).digest()
    return int.from_bytes(digest) >> 1


def table_records(table: Table) -> Iterator[tuple[int, Record]]:
    cells = table.cell_reader()
    time_column, prompt_column, output_column = table.columns
    no_output_is_failure = table.layout == "burstgpt"

    def parse(time: str, prompt: str, output: str) -> Record:
        seconds = cells.seconds(time, time_column)
        prompt_tokens = _tokens(prompt, prompt_column, cells)
        output_tokens = _tokens(output, output_column, cells)
        has_failed = no_output_is_failure and not output_tokens
        return Record(seconds, 0 if has_failed else prompt_tokens, output_tokens)

    return table.rows(parse)


def json_records(
    path: Path, trace_format: str, block_tokens: int | None
) -> Iterator[tuple[int, Record]]:
    cells = CellReader()
    tick_seconds = _SECONDS_PER_TICK[trace_format]
    for line, fields in read_objects(path):
        try:
            time, prompt, output, ids = _json_values(fields)
            record = Record(
                cells.seconds(str(time), "timestamp") * (1 if ":" in str(time) else tick_seconds),
                _tokens(prompt, "input_length", cells),
                _tokens(output, "output_length", cells),
                _block_ids(ids, chain=trace_format == "bailian"),
            )
            if block_tokens and (len(record.block_ids) - 1) * block_tokens >= record.prompt_tokens:
                raise ValueError(
                    f"{len(ids)} hash_ids are too many for an input_length of "
                    f"{record.prompt_tokens} in blocks of {block_tokens} tokens"
                )
        except ValueError as error:
            raise bad_line(path, line, error) from None
        yield line, record


def infer_block_tokens(path: Path, trace_format: str) -> int | None:
    """Other tools write these formats with other block sizes, which the id counts give away."""
    records = islice(json_records(path, trace_format, None), _BLOCK_SIZE_SAMPLE)
    sample = [(r.prompt_tokens, len(r.block_ids)) for _, r in records if r.block_ids]
    if not sample:
        return None

    def fitting_requests(size: int) -> int:
        return sum(tokens // size <= ids <= -(-tokens // size) for tokens, ids in sample)

    sizes = (_PUBLISHED_BLOCK_TOKENS[trace_format], *(1 << power for power in range(14)))
    return max(sizes, key=fitting_requests)


def _json_values(fields: dict[str, Any]) -> tuple[Any, Any, Any, Any]:
    if not all(map(fields.__contains__, _JSON_FIELDS)):
        spelled = {plain_word(name): value for name, value in fields.items()}
        fields = {"hash_ids": []} | {
            name: spelled[plain_word(name)] for name in _JSON_FIELDS if plain_word(name) in spelled
        }
        if missing := [name for name in _JSON_FIELDS if name not in fields]:
            raise ValueError(f"the request has no {missing[0]}")
    return fields["timestamp"], fields["input_length"], fields["output_length"], fields["hash_ids"]


def _tokens(value: object, column: str, cells: CellReader) -> int:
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
