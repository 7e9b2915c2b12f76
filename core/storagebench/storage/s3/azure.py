"""Azure Blob Storage, through s3dlio's service-independent calls."""

import mmap
from collections.abc import Callable, Iterator
from functools import partial
from time import perf_counter_ns

from storagebench.storage.s3.access import Access
from storagebench.storage.s3.endpoints import COPY_NS, EndpointStats, Remote, RequestFailed
from storagebench.storage.s3.s3dlio_transport import WholeObjects, load_s3dlio
from storagebench.storage.s3.transport import SinglePut
from storagebench.storage.store import NOTE_LIMIT_BYTES, StoreContext, Writer


class AzureStore(WholeObjects):
    """An Azure container. It serves as both the Transport and the Catalog of its store."""

    def __init__(self, remote: Remote, access: Access, context: StoreContext) -> None:
        super().__init__(load_s3dlio(access, context), remote)
        self._location = remote.location
        self._chunk_bytes = context.shape.chunk_bytes

    def open_writer(self, key: str, size_bytes: int) -> Writer:
        put, stats = partial(self.put, key), self.calls.stats
        stats.hidden()
        if size_bytes <= self._chunk_bytes:
            return SinglePut(put, stats)
        return _GatheredPut(put, stats, size_bytes)

    def size(self, key: str) -> int | None:
        try:
            with self.calls.explained("inspect", key):
                return int(self.s3dlio.stat(self._location.describe(key))["size"])
        except RequestFailed as error:
            if error.code == "NoSuchKey":
                return None
            raise

    def list_keys(self, prefix: str) -> Iterator[str]:
        with self.calls.explained("list", prefix):
            uris = self.s3dlio.list(self._location.describe(prefix), recursive=True)
        return (uri.removeprefix(self._location.describe("")) for uri in uris)

    def list_folders(self) -> Iterator[str]:
        # List recursively: the form of s3dlio's one-level listing depends on the service.
        return iter({key.partition("/")[0] for key in self.list_keys("") if "/" in key})

    def delete(self, key: str) -> None:
        with self.calls.explained("delete", key):
            self.s3dlio.delete(self._location.describe(key))

    def prune(self, prefix: str) -> None:
        """Do nothing: Azure drops unfinished uploads by itself, and s3dlio cannot list them."""

    def write_note(self, key: str, content: bytes) -> None:
        self.put(key, content)

    def read_note(self, key: str) -> bytes | None:
        if not (size_bytes := self.size(key)):
            return None if size_bytes is None else b""
        length = min(size_bytes, NOTE_LIMIT_BYTES + 1)
        with self.calls.explained("read", key):
            return bytes(self.s3dlio.get_range(self._location.describe(key), 0, length))

    def close(self) -> None:
        pass


class _GatheredPut:
    """A writer that collects the whole object in memory, because s3dlio streams only to S3."""

    def __init__(
        self, put: Callable[[memoryview], None], stats: EndpointStats, size_bytes: int
    ) -> None:
        self._put = put
        self._stats = stats
        self._whole = mmap.mmap(-1, size_bytes, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)

    def write(self, offset: int, buffer: memoryview, length: int) -> None:
        started_ns = perf_counter_ns()
        self._whole[offset : offset + length] = buffer[:length]
        self._stats.meters.add(COPY_NS, perf_counter_ns() - started_ns)

    def commit(self) -> None:
        started_ns = perf_counter_ns()
        self._put(memoryview(self._whole))
        self._stats.finished("write", len(self._whole), perf_counter_ns() - started_ns)

    def abort(self) -> None:
        """Do nothing: no data was sent, and the memory is freed with the writer."""
