"""What the Stores on S3 and on Azure share."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Protocol

from pydantic import JsonValue

from storagebench.errors import Refused, RunFailed
from storagebench.storage.location import Location
from storagebench.storage.s3.errors import WRONG_LENGTH, RequestFailed, wrong_size
from storagebench.storage.store import MAX_METADATA_BYTES, Reader, Writer
from storagebench.units import format_bytes


class Transport(Protocol):
    """Reads and writes objects at one endpoint, with one library."""

    def open_writer(self, key: str, size_bytes: int) -> Writer: ...

    def read(
        self, key: str, size_bytes: int, offset: int, length: int, buffer: memoryview
    ) -> memoryview: ...


class ObjectStore(ABC):
    """Spreads uploads and ranged reads over its transports. A subclass adds the untimed calls."""

    def __init__(
        self, location: Location, transports: Sequence[Transport], description: dict[str, JsonValue]
    ) -> None:
        self.location = location
        self.transports = transports
        self._description = description
        self._uploads = itertools.count()
        self._reads = itertools.count()

    def open_writer(self, key: str, size_bytes: int) -> Writer:
        return self._take_turn(self._uploads).open_writer(key, size_bytes)

    def open_reader(self, key: str, size_bytes: int) -> Reader:
        return _ObjectReader(partial(self._read, key, size_bytes))

    def evict(self, key: str) -> float | None:
        return None

    def flush(self) -> None:  # noqa: B027
        """Do nothing: an upload is durable once it has ended."""

    def get_metadata(self, key: str) -> bytes | None:
        content = self._read_start(key, MAX_METADATA_BYTES + 1)
        if content and len(content) > MAX_METADATA_BYTES:
            limit = format_bytes(MAX_METADATA_BYTES)
            message = f"{self.location.describe(key)} is larger than the limit of {limit}."
            raise Refused(message, "Check that it is the right object.")
        return content

    def describe(self) -> dict[str, JsonValue]:
        return self._description

    @abstractmethod
    def size(self, key: str) -> int | None: ...

    @abstractmethod
    def _read_start(self, key: str, limit_bytes: int) -> bytes | None:
        """At most `limit_bytes` of an object; None if there is no such object."""

    def _take_turn(self, turns: Iterator[int]) -> Transport:
        return self.transports[next(turns) % len(self.transports)]

    def _read(
        self, key: str, size_bytes: int, offset: int, length: int, buffer: memoryview
    ) -> memoryview:
        try:
            return self._take_turn(self._reads).read(key, size_bytes, offset, length, buffer)
        except RequestFailed as error:
            if error.code in ("InvalidRange", WRONG_LENGTH):
                self._check_size(key, size_bytes)
            raise

    def _check_size(self, key: str, size_bytes: int) -> None:
        """Fail with both sizes if the object's size explains a failed read."""
        try:
            found_bytes = self.size(key)
        except RequestFailed:
            return
        if found_bytes is not None and found_bytes != size_bytes:
            fault = wrong_size(found_bytes, size_bytes)
            message = f"Cannot read {self.location.describe(key)}: {fault.cause}."
            raise RunFailed(message, fault.remedy) from None


class _ObjectReader:
    def __init__(self, read_range: Callable[[int, int, memoryview], memoryview]) -> None:
        self._read_range = read_range

    def read(self, offset: int, length: int, buffer: memoryview) -> memoryview:
        return self._read_range(offset, length, buffer)

    def close(self) -> None:
        pass
