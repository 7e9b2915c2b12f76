"""What the plan needs to know of a checkpoint, whatever its files hold."""

from dataclasses import dataclass

from pydantic import JsonValue

from storagebench.checks import Finding
from storagebench.storage.store import IoShape

WRITE_PHASE = "write"
READ_PHASE = "read"


@dataclass(frozen=True, kw_only=True)
class CheckpointLayout:
    title: str
    processes: int
    io: IoShape
    file_sizes: list[int]
    note_bytes: int = 0
    unscaled_bytes: int
    # What one restore fetches, by phase.
    read_bytes: dict[str, int]
    rank_memory_bytes: int = 0
    figures: dict[str, JsonValue]
    summary: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = ()
