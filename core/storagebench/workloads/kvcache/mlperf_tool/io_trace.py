"""Writes tier operations as the CSV that MLPerf's --io-trace-log writes."""

import contextlib
import functools
import time
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import zstandard

from storagebench.errors import RunFailed
from storagebench.workloads.kvcache.policy import Action, InferencePhase, Operation, TierLevel

HEADER = "Timestamp,Operation,Object_Size_Bytes,Tier,Key,Phase"
ZSTD_LEVEL = 3
_LINE_END = "\r\n"
_ACTION_CELLS = {action: f",{action}," for action in Action}
_TIER_CELLS = [f",Tier-{tier.value}," for tier in TierLevel]
_PHASE_CELLS = {phase: f",{phase}{_LINE_END}" for phase in InferencePhase}
_ROWS_PER_BATCH = 16_384


@functools.cache
def _shard_marks(shards: int) -> list[str]:
    return [f"/tp{rank}" for rank in range(shards)]


class TraceWriter:
    """Writes an I/O trace in whole rows, so that even a killed run's can be read."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.rows = 0
        self.text_bytes = 0
        self.file_bytes = 0
        self._has_failed = False
        # A whole second, so that two runs differ by exactly a constant.
        self._epoch_us = int(time.time()) * 1_000_000
        self._lines = [HEADER + _LINE_END]
        self._next_batch_at_row = _ROWS_PER_BATCH
        is_compressed = path.suffix.lower() == ".zst"
        self._compressor = None
        if is_compressed:
            self._compressor = zstandard.ZstdCompressor(ZSTD_LEVEL).compressobj()
        try:
            self._file: BinaryIO = path.open("wb", buffering=0)
        except OSError as error:
            raise self._failure(error) from None

    def add(self, operation: Operation, seconds: Sequence[float]) -> None:
        """A row for each shard, at each of the times."""
        action, tier, key, shard_bytes, shards, phase, _, _ = operation
        middle = f"{_ACTION_CELLS[action]}{shard_bytes}{_TIER_CELLS[tier]}{key}"
        end, lines = _PHASE_CELLS[phase], self._lines
        # Joined by a timestamp, these are the rows of all shards.
        parts = ["", *(middle + mark + end for mark in _shard_marks(shards))] if shards > 1 else ()
        for second in seconds:
            digits = str(self._epoch_us + int(second * 1e6))
            if parts:
                lines.append(f"{digits[:-6]}.{digits[-6:]}".join(parts))
            else:
                lines.append(f"{digits[:-6]}.{digits[-6:]}{middle}{end}")
        self.rows += shards * len(seconds)
        if self.rows >= self._next_batch_at_row:
            self._write_batch()

    def close(self) -> None:
        with self._file:
            if not self._has_failed:
                self._write_batch(zstandard.COMPRESSOBJ_FLUSH_FINISH)

    def _write_batch(self, flush_mode: int = zstandard.COMPRESSOBJ_FLUSH_BLOCK) -> None:
        text = "".join(self._lines).encode()
        self._lines.clear()
        self._next_batch_at_row = self.rows + _ROWS_PER_BATCH
        content = text
        if self._compressor:
            content = self._compressor.compress(text) + self._compressor.flush(flush_mode)
        try:
            left = memoryview(content)
            while left:
                left = left[self._file.write(left) :]
        except OSError as error:
            self._has_failed = True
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
