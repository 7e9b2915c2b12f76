"""A process's share of saving and restoring a checkpoint, whatever its files hold."""

from typing import NamedTuple, Protocol

from storagebench.engine.seam import Ranges
from storagebench.measure.payload import Content


class FileIo(NamedTuple):
    name: str
    size_bytes: int
    content: Content
    # What a restore reads of it; all unless given.
    ranges: Ranges | None = None


class CheckpointFormat(Protocol):
    """What a process writes and reads. All make each call, before the step's clock starts."""

    def writes(self, number: int) -> list[FileIo]: ...

    def notes(self) -> dict[str, bytes]:
        """Small files that each checkpoint has besides its data, by name."""

    def reads(self, phase: str, folder: str, number: int) -> list[FileIo]: ...
