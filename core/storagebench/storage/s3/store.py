"""The Store for object storage. Transports move the data, and a catalog does the rest."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import Protocol

from pydantic import JsonValue

from storagebench.errors import Refused, RunFailed
from storagebench.storage.location import Location
from storagebench.storage.s3.endpoints import RequestFailed
from storagebench.storage.s3.errors import WRONG_LENGTH, wrong_size
from storagebench.storage.store import NOTE_LIMIT_BYTES, Writer
from storagebench.units import format_bytes


class Transport(Protocol):
    """Reads and writes objects at one endpoint, with one library."""

    def open_writer(self, key: str, size_bytes: int) -> Writer: ...

    def read(
        self, key: str, size_bytes: int, offset: int, length: int, buffer: memoryview
    ) -> memoryview: ...


class Catalog(Protocol):
    """The calls of a Store that are not timed."""

    def size(self, key: str) -> int | None: ...

    def list_keys(self, prefix: str) -> Iterator[str]: ...

    def list_folders(self) -> Iterator[str]: ...

    def delete(self, key: str) -> None: ...

    def prune(self, prefix: str) -> None: ...

    def write_note(self, key: str, content: bytes) -> None: ...

    def read_note(self, key: str) -> bytes | None:
        """Read up to NOTE_LIMIT_BYTES + 1, so that the caller can detect a larger object."""

    def close(self) -> None: ...


class ObjectStore:
    """A Store that spreads uploads and ranged reads over its transports, round-robin."""

    def __init__(
        self,
        location: Location,
        catalog: Catalog,
        open_transports: Callable[[], Sequence[Transport]],
        description: dict[str, JsonValue],
    ) -> None:
        self.location = location
        self._catalog = catalog
        self._open_transports = open_transports
        self._description = description
        self._uploads = itertools.count()
        self._reads = itertools.count()

    @cached_property
    def transports(self) -> Sequence[Transport]:
        """The transports, opened on first use so that clean-up loads no native library."""
        return self._open_transports()

    def open_writer(self, key: str, size_bytes: int) -> Writer:
        return self._take_turn(self._uploads).open_writer(key, size_bytes)

    def open_reader(self, key: str, size_bytes: int) -> "_ObjectReader":
        return _ObjectReader(partial(self._read, key, size_bytes))

    def evict(self, key: str) -> float | None:
        return None

    def size(self, key: str) -> int | None:
        return self._catalog.size(key)

    def list_keys(self, prefix: str) -> Iterator[str]:
        return self._catalog.list_keys(prefix)

    def list_folders(self) -> Iterator[str]:
        return self._catalog.list_folders()

    def delete(self, key: str) -> None:
        self._catalog.delete(key)

    def flush(self) -> None:
        """An upload is durable once it has ended."""

    def prune(self, prefix: str, on_progress: Callable[[], None] = lambda: None) -> None:
        self._catalog.prune(prefix)

    def write_note(self, key: str, content: bytes) -> None:
        self._catalog.write_note(key, content)

    def read_note(self, key: str) -> bytes | None:
        content = self._catalog.read_note(key)
        if content and len(content) > NOTE_LIMIT_BYTES:
            limit = format_bytes(NOTE_LIMIT_BYTES)
            message = f"{self.location.describe(key)} is larger than the limit of {limit}."
            raise Refused(message, "Check that it is the right object.")
        return content

    def describe(self) -> dict[str, JsonValue]:
        return self._description

    def close(self) -> None:
        self._catalog.close()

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
