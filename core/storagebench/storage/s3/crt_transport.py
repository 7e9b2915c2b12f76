"""Reading and writing objects with s3torchconnector's client, AWS's Common Runtime (CRT)."""

from time import perf_counter_ns

from s3torchconnectorclient._mountpoint_s3_client import (
    MountpointS3Client,
    PutObjectStream,
    S3Exception,
)

from storagebench.errors import RunFailed
from storagebench.storage.s3.access import Access
from storagebench.storage.s3.connection import Connection
from storagebench.storage.s3.endpoints import COPY_NS
from storagebench.storage.s3.part_size import (
    SMALLEST_PART_BYTES,
    crt_attempts,
    crt_connections,
    crt_queue_bytes,
)
from storagebench.storage.s3.transport import InOrder, NativeCalls
from storagebench.storage.store import StoreContext
from storagebench.units import KIB

# CRT has no setting for connections. It opens one for each 0.4 Gbit/s of its throughput target.
_GIGABITS_PER_CONNECTION = 0.4
# CRT takes only `bytes`, and copies them again. A slice this small stays in the CPU's cache.
SLICE_BYTES = 512 * KIB
# CRT's error for a write that follows a failed part. It hides the part's own error.
_WRITE_AFTER_FAILURE = "AWS_ERROR_S3_REQUEST_HAS_COMPLETED"


class CrtTransport:
    def __init__(self, via: Connection, access: Access, context: StoreContext) -> None:
        part_bytes = max(context.shape.chunk_bytes, SMALLEST_PART_BYTES)
        connections = crt_connections(context.shape.threads)
        self._via = via
        self._calls = NativeCalls("s3torchconnector", via, S3Exception)
        self._queue_bytes = crt_queue_bytes(context.shape.threads, part_bytes)
        with self._calls.explained("open", ""):
            self._client = MountpointS3Client(
                access.region,
                endpoint=via.endpoint,
                force_path_style=access.path_style,
                part_size=part_bytes,
                throughput_target_gbps=(connections - 0.5) * _GIGABITS_PER_CONNECTION,
                max_attempts=crt_attempts(context.stall_seconds),
            )

    def open_writer(self, key: str, size_bytes: int) -> "_CrtUpload":
        location, started_ns = self._via.location, perf_counter_ns()
        self._calls.stats.hidden()
        with self._calls.explained("start the upload of", key):
            stream = self._client.put_object(location.bucket, location.object_name(key))
        return _CrtUpload(stream, key, self._calls, self._via, self._queue_bytes, started_ns)

    def read(
        self, key: str, size_bytes: int, offset: int, length: int, buffer: memoryview
    ) -> memoryview:
        def fetch(start: int, end: int) -> list[bytes]:
            # Always ask for a range. CRT has no backpressure, and would buffer a whole object.
            location = self._via.location
            return list(
                self._client.get_object(location.bucket, location.object_name(key), start, end)
            )

        return self._calls.read(fetch, key, size_bytes, offset, length, buffer)


class _CrtUpload:
    """An upload through CRT.

    CRT reports success only at `close`. Until then, we count the bytes that exceed its queue's
    size, since those must have been sent.
    """

    def __init__(
        self,
        stream: PutObjectStream,
        key: str,
        calls: NativeCalls,
        via: Connection,
        queue_bytes: int,
        started_ns: int,
    ) -> None:
        self._stream = stream
        self._key = key
        self._calls = calls
        self._via = via
        self._queue_bytes = queue_bytes
        self._started_ns = started_ns
        self._uncounted_bytes = 0
        self._order = InOrder()

    def write(self, offset: int, buffer: memoryview, length: int) -> None:
        with self._order.turn(offset, length):
            self._append(buffer, length)

    def _append(self, buffer: memoryview, length: int) -> None:
        copy_ns = 0
        try:
            with self._calls.explained("write", self._key):
                for start in range(0, length, SLICE_BYTES):
                    before_ns = perf_counter_ns()
                    piece = bytes(buffer[start : min(start + SLICE_BYTES, length)])
                    copy_ns += perf_counter_ns() - before_ns
                    self._stream.write(piece)
        except RunFailed as error:
            if _WRITE_AFTER_FAILURE in error.message:
                self._find_cause()
            raise
        self._calls.stats.meters.add(COPY_NS, copy_ns)
        sent_bytes = max(self._uncounted_bytes + length - self._queue_bytes, 0)
        self._uncounted_bytes += length - sent_bytes
        self._calls.stats.streamed(sent_bytes)

    def commit(self) -> None:
        with self._calls.explained("write", self._key):
            self._stream.close()
        duration_ns = perf_counter_ns() - self._started_ns
        self._calls.stats.finished("write", self._uncounted_bytes, duration_ns)

    def abort(self) -> None:
        """Abort the upload. CRT has no call for this, but does it when the stream is freed."""
        del self._stream

    def _find_cause(self) -> None:
        """Raise the server's own error, if a test upload through minio gets one."""
        self._via.gave_up = True
        self._via.try_upload(self._key)
