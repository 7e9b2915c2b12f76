"""PyTorch's own writers and readers for a folder or a bucket, with their streams metered."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from importlib.metadata import version
from time import perf_counter_ns
from typing import Any, Literal

import torch.distributed.checkpoint as dcp
from pydantic import JsonValue

from storagebench.errors import RunFailed, StorageBenchError
from storagebench.harness.context import RankContext
from storagebench.harness.external import ExternalIo, MeteredStream
from storagebench.measure.meters import OPEN_CALLS, OTHER_CALLS, Direction
from storagebench.storage.location import Location
from storagebench.storage.posix.files import failure
from storagebench.storage.s3.access import Access
from storagebench.storage.s3.errors import Remote, diagnose_library
from storagebench.storage.s3.part_size import crt_attempts
from storagebench.storage.store import IoConfig

Action = Literal["save", "load"]
# PyTorch would use its GPU copy stream wherever there is a GPU, but our tensors are in host memory.
_WRITER_OPTIONS = {"per_thread_copy_ahead": 0}


class FolderTarget:
    def __init__(self, location: Location, io: IoConfig, context: RankContext) -> None:
        self.location = location
        self._threads = io.threads
        self.count_request = context.meters.request
        self.description: dict[str, JsonValue] = {"fadvise": "none"}

    def writer(self, folder: str) -> Any:
        path = self.location.describe(folder)
        return dcp.FileSystemWriter(path, thread_count=self._threads, **_WRITER_OPTIONS)

    def reader(self, folder: str) -> Any:
        return dcp.FileSystemReader(self.location.describe(folder))

    def explain(self, action: str, key: str, error: Exception) -> RunFailed | None:
        path = self.location.describe(key)
        return failure(action, path, error) if isinstance(error, OSError) else None


class BucketTarget:
    def __init__(self, location: Location, io: IoConfig, context: RankContext) -> None:
        from s3torchconnector import S3ClientConfig
        from s3torchconnector._s3client import S3Client

        self.location = location
        access: Access = context.access
        access.export()
        endpoint = access.endpoints[context.group.rank % len(access.endpoints)]
        self._remote = Remote(location, endpoint, context.meters, access.keys_from)
        self._region = access.region
        self._threads = io.threads
        config = S3ClientConfig(
            part_size=io.chunk_bytes,
            force_path_style=access.path_style,
            max_attempts=crt_attempts(context.engines[0].setup.stall_seconds),
        )
        # The writer and the reader take no endpoint, so each is given this client afterwards.
        self._client = S3Client(access.region, endpoint=endpoint, s3client_config=config)
        self.description: dict[str, JsonValue] = {
            "library": "s3torchconnector",
            "library_version": version("s3torchconnector"),
            "endpoint_spread": "rank" if len(access.endpoints) > 1 else None,
            "write_call": "chunk",
        }

    def count_request(self, direction: Direction, payload_bytes: int, duration_ns: int) -> None:
        self._remote.stats.hidden()
        self._remote.stats.finished(direction, payload_bytes, duration_ns)

    def writer(self, folder: str) -> Any:
        from s3torchconnector.dcp import S3FileSystem, S3StorageWriter

        url = self._url(folder)
        writer = S3StorageWriter(self._region, url, thread_count=self._threads, **_WRITER_OPTIONS)
        writer.fs = S3FileSystem(self._region, self._client)
        return writer

    def reader(self, folder: str) -> Any:
        from s3torchconnector import S3ReaderConstructor
        from s3torchconnector.dcp import S3FileSystem, S3StorageReader

        streams = S3ReaderConstructor.dcp_optimized()
        reader = S3StorageReader(self._region, self._url(folder), reader_constructor=streams)
        reader.fs = S3FileSystem(self._region, self._client, reader_constructor=streams)
        return reader

    def explain(self, action: str, key: str, error: Exception) -> RunFailed | None:
        from s3torchconnector import S3Exception

        if not isinstance(error, S3Exception):
            return None
        return self._remote.failure(action, key, diagnose_library("s3torchconnector", error))

    def _url(self, folder: str) -> str:
        return f"s3://{self.location.bucket}/{self.location.object_name(folder)}"


class MeteredFiles:
    """Takes the place of a writer's or reader's `fs`, and passes every call on to it.

    PyTorch wraps or drops the errors of its I/O, so the first one is kept in `error`.
    """

    def __init__(
        self,
        action: Action,
        storage: Any,
        target: FolderTarget | BucketTarget,
        folder: str,
        io: ExternalIo,
        cached_shares: Mapping[str, float | None],
    ) -> None:
        self.error: StorageBenchError | None = None
        # The file that was opened last, for messages.
        self.key = self._folder = folder
        self._files, storage.fs = storage.fs, self
        self._action = action
        self._target = target
        self._io = io
        self._cached_shares = cached_shares
        self._open = threading.local()

    def concat_path(self, path: object, name: str) -> object:
        # Not metered, as it does no I/O.
        return self._files.concat_path(path, name)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return partial(self._call, getattr(self._files, name))

    @contextmanager
    def create_stream(self, path: object, mode: str) -> Iterator[MeteredStream]:
        self.key = key = self._folder + str(path).rpartition("/")[2]
        direction: Direction = "read" if mode == "rb" else "write"
        started_ns = perf_counter_ns()
        with self._explained(direction, key), self._files.create_stream(path, mode) as raw:
            self._io.meters.observe(OPEN_CALLS, perf_counter_ns() - started_ns)
            stream = MeteredStream(raw, direction, self._io, self._cached_shares.get(key))
            self._open.stream, self._open.chunk_bytes = stream, 0
            try:
                yield stream
            except Exception:
                if stream.error:
                    raise stream.error from None
                raise
            stream.end_item(self._open.chunk_bytes)

    def begin_write(self, chunk_bytes: int) -> None:
        """Count this thread's last chunk, as it is about to write the next."""
        self._open.stream.end_item(self._open.chunk_bytes)
        self._open.chunk_bytes = chunk_bytes

    def end_read(self, chunk_bytes: int) -> None:
        self._open.stream.end_item(chunk_bytes)

    def _call(self, method: Callable[..., Any], *arguments: object) -> Any:
        started_ns = perf_counter_ns()
        with self._explained("use", self._folder):
            answer = method(*arguments)
        self._io.meters.observe(OTHER_CALLS, perf_counter_ns() - started_ns)
        return answer

    @contextmanager
    def _explained(self, action: str, key: str) -> Iterator[None]:
        try:
            with self._io.using_storage():
                yield
        except StorageBenchError as error:
            self.error = self.error or error
            raise
        except Exception as error:
            path = self._target.location.describe(key)
            explained = self._target.explain(action, key, error)
            self.error = self.error or explained or torch_failure(self._action, path, error)
            raise


def torch_failure(
    action: Action, path: str, error: BaseException, *, own: bool = True
) -> RunFailed:
    """Explain an error of PyTorch's own code. `own` says that this rank raised it."""
    remedy = "The file may be cut short or damaged; save the checkpoint again."
    return RunFailed(
        f"PyTorch could not {action} {path}: {first_sentence(error)}.",
        remedy if action == "load" and own else "Look in run.log.",
    )


def first_sentence(error: BaseException) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0].partition(". ")[0][:200]
