"""Writes tier operations as the CSV that MLPerf's --io-trace-log writes."""

import contextlib
import time
from pathlib import Path
from typing import BinaryIO

import zstandard

from storagebench.errors import RunFailed
from storagebench.kvcache.policy import Operation

HEADER = "Timestamp,Operation,Object_Size_Bytes,Tier,Key,Phase"
ZSTD_LEVEL = 3
_LINE_END = "\r\n"
_TIER_NAMES = ("Tier-0", "Tier-1", "Tier-2")
_OPERATIONS_PER_BATCH = 4096


class TraceWriter:
    """The file grows by whole rows, and whole zstd frames, so it is readable at any time."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.rows = 0
        self.text_bytes = 0
        self.file_bytes = 0
        # A whole second, so that two runs differ by exactly a constant.
        self._epoch_us = int(time.time()) * 1_000_000
        self._lines = [HEADER + _LINE_END]
        self._shard_endings: dict[int, list[str]] = {}
        is_compressed = path.suffix.lower() == ".zst"
        self._compressor = zstandard.ZstdCompressor(ZSTD_LEVEL) if is_compressed else None
        try:
            self._file: BinaryIO = path.open("wb", buffering=0)
        except OSError as error:
            raise self._failure(error) from None

    def add(self, seconds: float, operation: Operation) -> None:
        """A row for each shard."""
        action, tier, key, shard_bytes, shards, phase, _, _ = operation
        digits = str(self._epoch_us + int(seconds * 1e6))
        start = f"{digits[:-6]}.{digits[-6:]},{action!s},{shard_bytes},{_TIER_NAMES[tier]},{key}"
        if shards == 1:
            self._lines.append(f"{start},{phase!s}{_LINE_END}")
        else:
            end = f",{phase!s}{_LINE_END}"
            self._lines.append(start + (end + start).join(self._endings(shards)) + end)
        self.rows += shards
        if len(self._lines) >= _OPERATIONS_PER_BATCH // shards:
            self._write_batch()

    def close(self) -> None:
        with self._file:
            self._write_batch()

    def _endings(self, shards: int) -> list[str]:
        if shards not in self._shard_endings:
            self._shard_endings[shards] = [f"/tp{rank}" for rank in range(shards)]
        return self._shard_endings[shards]

    def _write_batch(self) -> None:
        text = "".join(self._lines).encode()
        self._lines.clear()
        if not text:
            return
        content = self._compressor.compress(text) if self._compressor else text
        try:
            left = memoryview(content)
            while left:
                left = left[self._file.write(left) :]
        except OSError as error:
            with contextlib.suppress(OSError):
                self._file.truncate(self.file_bytes)
            raise self._failure(error) from None
        self.text_bytes += len(text)
        self.file_bytes += len(content)

    def _failure(self, error: OSError) -> RunFailed:
        return RunFailed(
            f"Cannot write the trace {self.path}: {error.strerror}.",
            "Give --io-trace-log a file in a writable folder with room; .zst makes it smaller.",
        )
