"""Everything in an S3 bucket but moving data: notes, listing, deleting and open uploads.

It goes through minio whatever the library, as the others cannot list uploads or bound a wait.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial

from minio.datatypes import Object, Upload, parse_list_objects

from storagebench.findings import Finding, Outcome
from storagebench.storage.s3.connection import Answer, Connection
from storagebench.storage.s3.remote import NOT_ALLOWED, RequestFailed
from storagebench.storage.store import NOTE_LIMIT_BYTES

PAGE_KEYS = 1000


class Bucket:
    def __init__(
        self, connections: Sequence[Connection], report: Callable[[Finding], None]
    ) -> None:
        self._connections = connections
        self._location = connections[0].location
        self._bucket = self._location.bucket
        self._report = report

    def size(self, key: str) -> int | None:
        name = self._location.object_name(key)
        return self._unless_missing(
            "inspect", key, lambda via: via.client.stat_object(self._bucket, name).size
        )

    def list_keys(self, prefix: str) -> Iterator[str]:
        return self._list(prefix, delimiter="")

    def list_folders(self) -> Iterator[str]:
        return (key[:-1] for key in self._list("", delimiter="/") if key.endswith("/"))

    def delete(self, key: str) -> None:
        name = self._location.object_name(key)
        self._unless_missing(
            "delete", key, lambda via: via.client.remove_object(self._bucket, name)
        )

    def write_note(self, key: str, content: bytes) -> None:
        name = self._location.object_name(key)
        self._call("write", key, lambda via: via.client._put_object(self._bucket, name, content))

    def read_note(self, key: str) -> bytes | None:
        def fetch(via: Connection) -> bytes:
            name = self._location.object_name(key)
            with closing(via.client.get_object(self._bucket, name)) as response:
                return response.read(NOTE_LIMIT_BYTES + 1)

        return self._unless_missing("read", key, fetch)

    def prune(self, prefix: str) -> None:
        """Each endpoint is asked, as a MinIO node lists only the uploads that it began."""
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
                Finding(
                    rule="leftovers",
                    outcome=Outcome.WARNING,
                    message=f"Unfinished uploads may be left. {failures[0].message}",
                    remedy=failures[0].remedy,
                )
            )
        broken = [error for error in failures if error.code not in NOT_ALLOWED]
        if len(broken) == len(answering):
            raise broken[0]

    def close(self) -> None:
        for connection in self._connections:
            connection.close()

    def _answering(self) -> Sequence[Connection]:
        """If none does, the first gets a last chance."""
        return [via for via in self._connections if not via.gave_up] or self._connections[:1]

    def _list(self, prefix: str, delimiter: str) -> Iterator[str]:
        root = self._location.object_name("")
        query = {
            "list-type": "2",
            "prefix": root + prefix,
            "delimiter": delimiter,
            "encoding-type": "url",
            "max-keys": str(PAGE_KEYS),
        }

        def fetch(via: Connection) -> tuple[list[Object], bool, str | None, str | None]:
            return parse_list_objects(
                via.client._execute("GET", self._bucket, query_params={**query})
            )

        while True:
            entries, more, token, _ = self._call("list", prefix, fetch)
            yield from ((entry.object_name or "").removeprefix(root) for entry in entries)
            if not (more and token):
                return
            query["continuation-token"] = token

    def _open_uploads(self, via: Connection, prefix: str) -> list[Upload]:
        ours = self._location.object_name(prefix)
        uploads = list(self._list_uploads(via, prefix, ours))
        if not uploads:
            # MinIO lists uploads for a whole key or for the whole bucket, but for no other prefix.
            try:
                uploads = list(self._list_uploads(via, prefix, ""))
            except RequestFailed as error:
                if error.code not in NOT_ALLOWED:
                    raise
        return [upload for upload in uploads if upload.object_name.startswith(ours)]

    def _list_uploads(self, via: Connection, prefix: str, asked: str) -> Iterator[Upload]:
        fetch = partial(via.client._list_multipart_uploads, self._bucket, prefix=asked)
        marks: tuple[str | None, str | None] = (None, None)
        while True:
            page = via.call(
                "list the uploads in",
                prefix,
                partial(fetch, key_marker=marks[0], upload_id_marker=marks[1]),
            )
            yield from page.uploads
            before, marks = marks, (page.next_key_marker, page.next_upload_id_marker)
            if not page.is_truncated or marks == before:
                return

    def _abort(self, via: Connection, upload: Upload) -> None:
        name, upload_id = upload.object_name, upload.upload_id or ""
        try:
            via.call(
                "abort the upload of",
                name.removeprefix(self._location.object_name("")),
                partial(via.client._abort_multipart_upload, self._bucket, name, upload_id),
            )
        except RequestFailed as error:
            if error.code != "NoSuchUpload":
                raise

    def _unless_missing(
        self, action: str, key: str, request: Callable[[Connection], Answer]
    ) -> Answer | None:
        try:
            return self._call(action, key, request)
        except RequestFailed as error:
            if error.code == "NoSuchKey":
                return None
            raise

    def _call(self, action: str, key: str, request: Callable[[Connection], Answer]) -> Answer:
        """Through the first endpoint that answers, so that one dead server strands nothing."""
        *others, last = self._answering()
        for via in others:
            try:
                return via.call(action, key, partial(request, via))
            except RequestFailed:
                if not via.gave_up:
                    raise
        return last.call(action, key, partial(request, last))
