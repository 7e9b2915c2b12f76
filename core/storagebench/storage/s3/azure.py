"""The Store on Azure Blob Storage, through s3dlio's service-independent calls."""

import mmap
import re
from collections.abc import Callable, Iterator
from functools import partial
from time import perf_counter_ns

from pydantic import JsonValue

from storagebench.storage.location import Location
from storagebench.storage.s3.access import Access
from storagebench.storage.s3.endpoints import COPY_NS, EndpointStats
from storagebench.storage.s3.errors import Remote, ignoring
from storagebench.storage.s3.s3dlio_transport import WholeObjects, load_s3dlio
from storagebench.storage.s3.store import ObjectStore
from storagebench.storage.s3.transport import SinglePut
from storagebench.storage.store import StoreContext, Writer


class AzureStore(ObjectStore):
    def __init__(
        self,
        location: Location,
        access: Access,
        context: StoreContext,
        description: dict[str, JsonValue],
    ) -> None:
        remote = Remote(location, _server(location, access), context.meters, "the environment")
        self._blobs = _Blobs(remote, access, context)
        self._s3dlio, self._calls = self._blobs.s3dlio, self._blobs.calls
        super().__init__(location, [self._blobs], description)

    def size(self, key: str) -> int | None:
        with ignoring("NoSuchKey"), self._calls.explained("inspect", key):
            return int(self._s3dlio.stat(self.location.describe(key))["size"])
        return None

    def list_keys(self, prefix: str) -> Iterator[str]:
        with self._calls.explained("list", prefix):
            uris = self._s3dlio.list(self.location.describe(prefix), recursive=True)
        return (uri.removeprefix(self.location.describe("")) for uri in uris)

    def list_folders(self) -> Iterator[str]:
        # List recursively: the form of s3dlio's one-level listing depends on the service.
        return iter({key.partition("/")[0] for key in self.list_keys("") if "/" in key})

    def delete(self, key: str) -> None:
        with self._calls.explained("delete", key):
            self._s3dlio.delete(self.location.describe(key))

    def prune(self, prefix: str, on_progress: Callable[[], None] = lambda: None) -> None:
        """Do nothing: Azure drops unfinished uploads by itself, and s3dlio cannot list them."""

    def put_metadata(self, key: str, content: bytes) -> None:
        self._blobs.put(key, content)

    def close(self) -> None:
        pass

    def _read_start(self, key: str, limit_bytes: int) -> bytes | None:
        if not (size_bytes := self.size(key)):
            return None if size_bytes is None else b""
        length = min(size_bytes, limit_bytes)
        with self._calls.explained("read", key):
            return bytes(self._s3dlio.get_range(self.location.describe(key), 0, length))


def _server(location: Location, access: Access) -> str:
    """The server's scheme, host and port, for messages. The rest of its URL may hold a token."""
    variables = access.variables
    url = variables.get("AZURE_STORAGE_ENDPOINT") or variables.get("AZURE_BLOB_ENDPOINT_URL")
    server = re.match(r"(\w+://)(?:[^/]*@)?([^/?#\s]*)", url or "")
    return "".join(server.groups()) if server else f"{location.scheme}://{location.bucket}"


class _Blobs(WholeObjects):
    """The Transport to a container."""

    def __init__(self, remote: Remote, access: Access, context: StoreContext) -> None:
        super().__init__(load_s3dlio(access, context), remote)
        self._chunk_bytes = context.shape.chunk_bytes

    def open_writer(self, key: str, size_bytes: int) -> Writer:
        put, stats = partial(self.put, key), self.calls.stats
        stats.hidden()
        if size_bytes <= self._chunk_bytes:
            return SinglePut(put, stats)
        return _GatheredPut(put, stats, size_bytes)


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
