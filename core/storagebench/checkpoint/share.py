"""A process's share of saving and restoring a checkpoint, whatever its files hold."""

from collections.abc import Iterable
from typing import NamedTuple, Protocol

from storagebench.measure.payload import Content
from storagebench.storage.mover import Consumer


class FileWrite(NamedTuple):
    name: str
    size_bytes: int
    content: Content


class FileRead(NamedTuple):
    name: str
    size_bytes: int
    ranges: Iterable[tuple[int, int]]  # (offset, length)
    check: Consumer


class Share(Protocol):
    """Every process makes each call, before the step's clock starts."""

    def writes(self, number: int) -> list[FileWrite]: ...

    def notes(self) -> dict[str, bytes]:
        """Small files that each checkpoint has besides its data, by name."""

    def reads(self, phase: str, folder: str, number: int) -> list[FileRead]: ...
