"""The Store on an S3 bucket.

Its untimed calls always use minio: the other libraries cannot list uploads and have no timeouts.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from pydantic import JsonValue

from storagebench.checks import Finding
from storagebench.storage.checks import LEFTOVERS
from storagebench.storage.s3.connection import Answer, Connection
from storagebench.storage.s3.errors import NOT_ALLOWED, RequestFailed, ignoring
from storagebench.storage.s3.minio_client import Upload, UploadMarker
from storagebench.storage.s3.store import ObjectStore, Transport

PAGE_KEYS = 1000


class S3Store(ObjectStore):
    def __init__(
        self,
        connections: Sequence[Connection],
        report: Callable[[Finding], None],
        transports: Sequence[Transport],
        description: dict[str, JsonValue],
    ) -> None:
        super().__init__(connections[0].location, transports, description)
        self._connections = connections
        self._report = report

    def size(self, key: str) -> int | None:
        name = self.location.object_name(key)
        return self._unless_missing("inspect", key, lambda via: via.client.size(name))

    def list_keys(self, prefix: str) -> Iterator[str]:
        return self._list(prefix, delimiter="")

    def list_folders(self) -> Iterator[str]:
        return (key[:-1] for key in self._list("", delimiter="/") if key.endswith("/"))

    def delete(self, key: str) -> None:
        name = self.location.object_name(key)
        self._unless_missing("delete", key, lambda via: via.client.delete(name))

    def put_metadata(self, key: str, content: bytes) -> None:
        name = self.location.object_name(key)
        self._call("write", key, lambda via: via.client.put(name, content))

    def prune(self, prefix: str, on_progress: Callable[[], None] = lambda: None) -> None:
        """Abort the open uploads under a prefix.

        Every endpoint is asked, because a MinIO node lists only the uploads that it started.
        """
        answering = self._answering()
        failures = []
        for via in answering:
            try:
                for upload in self._open_uploads(via, prefix):
                    self._abort(via, upload)
            except RequestFailed as error:
                failures.append(error)
        if failures:
            self._report(
                LEFTOVERS.flag(
                    f"Unfinished uploads may be left. {failures[0].message}",
                    remedy=failures[0].remedy,
                )
            )
        broken = [error for error in failures if error.code not in NOT_ALLOWED]
        if len(broken) == len(answering):
            raise broken[0]

    def close(self) -> None:
        for connection in self._connections:
            connection.close()

    def _read_start(self, key: str, limit_bytes: int) -> bytes | None:
        name = self.location.object_name(key)
        return self._unless_missing("read", key, lambda via: via.client.get(name, limit_bytes))

    def _answering(self) -> Sequence[Connection]:
        """The connections that have not timed out, or the first one if all have."""
        return [via for via in self._connections if not via.gave_up] or self._connections[:1]

    def _list(self, prefix: str, delimiter: str) -> Iterator[str]:
        root = self.location.object_name("")
        token: str | None = None

        def fetch(via: Connection) -> tuple[list[str], str | None]:
            return via.client.list_names(root + prefix, delimiter, PAGE_KEYS, token)

        while True:
            names, token = self._call("list", prefix, fetch)
            yield from (name.removeprefix(root) for name in names)
            if not token:
                return

    def _open_uploads(self, via: Connection, prefix: str) -> list[Upload]:
        ours = self.location.object_name(prefix)
        uploads = list(self._list_uploads(via, prefix, ours))
        if not uploads:
            # MinIO lists uploads only for an exact key or the whole bucket, so try the bucket.
            with ignoring(*NOT_ALLOWED):
                uploads = list(self._list_uploads(via, prefix, ""))
        return [upload for upload in uploads if upload.name.startswith(ours)]

    def _list_uploads(self, via: Connection, prefix: str, asked: str) -> Iterator[Upload]:
        marker: UploadMarker | None = (None, None)
        while marker:
            fetch = partial(via.client.list_uploads, asked, marker)
            uploads, marker = via.call("list the uploads in", prefix, fetch)
            yield from uploads

    def _abort(self, via: Connection, upload: Upload) -> None:
        key = upload.name.removeprefix(self.location.object_name(""))
        with ignoring("NoSuchUpload"):
            via.call("abort the upload of", key, partial(via.client.abort_upload, upload))

    def _unless_missing(
        self, action: str, key: str, request: Callable[[Connection], Answer]
    ) -> Answer | None:
        with ignoring("NoSuchKey"):
            return self._call(action, key, request)
        return None

    def _call(self, action: str, key: str, request: Callable[[Connection], Answer]) -> Answer:
        """Send a request to the first endpoint that answers, so clean-up survives a dead server."""
        *others, last = self._answering()
        for via in others:
            try:
                return via.call(action, key, partial(request, via))
            except RequestFailed:
                if not via.gave_up:
                    raise
        return last.call(action, key, partial(request, last))
