"""A Store that discards writes and fills no reads: what is left is the client's own ceiling."""

from collections.abc import Callable, Iterator

from pydantic import JsonValue

from storagebench.measure.meters import Meters
from storagebench.storage.location import Location
from storagebench.storage.settings import StoreSettings
from storagebench.storage.store import IoConfig, StoreContext, aligned_chunk_bytes


def plan_null_io(
    settings: StoreSettings,
    location: Location,
    largest_object_bytes: int,
    threads: int,
    buffers: int,
    writers: int,
) -> IoConfig:
    return IoConfig(
        threads, aligned_chunk_bytes(settings.chunk_size, largest_object_bytes), buffers
    )


class _NullObject:
    def __init__(self, meters: Meters) -> None:
        self._meters = meters

    def write(self, offset: int, buffer: memoryview, length: int) -> None:
        self._meters.request("write", length, 0)

    def read(self, offset: int, length: int, buffer: memoryview) -> memoryview:
        self._meters.request("read", length, 0)
        return buffer[:length]

    def close(self) -> None:
        pass

    commit = abort = close


class NullStore:
    def __init__(
        self, location: Location, settings: StoreSettings, context: StoreContext | None
    ) -> None:
        self.location = location
        self._object = _NullObject(context.meters if context else Meters())

    def open_writer(self, key: str, size_bytes: int) -> _NullObject:
        return self._object

    def open_reader(self, key: str, size_bytes: int) -> _NullObject:
        return self._object

    def evict(self, key: str) -> float | None:
        return None

    def size(self, key: str) -> int | None:
        return None

    def list_keys(self, prefix: str) -> Iterator[str]:
        return iter(())

    def list_folders(self) -> Iterator[str]:
        return iter(())

    def delete(self, key: str) -> None:
        pass

    def flush(self) -> None:
        pass

    def prune(self, prefix: str, on_progress: Callable[[], None] = lambda: None) -> None:
        pass

    def put_metadata(self, key: str, content: bytes) -> None:
        pass

    def get_metadata(self, key: str) -> bytes | None:
        return None

    def describe(self) -> dict[str, JsonValue]:
        return {"kind": "null"}

    def close(self) -> None:
        pass
