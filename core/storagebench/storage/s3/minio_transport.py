"""Data through minio's private calls, which send from and receive into our own buffers."""

import itertools
import re
from collections.abc import Callable
from contextlib import suppress
from time import perf_counter_ns
from typing import Any, cast

from minio.datatypes import Part
from minio.error import S3Error
from urllib3 import BaseHTTPResponse

from storagebench.errors import StorageBenchError
from storagebench.storage.s3.connection import Answer, Connection
from storagebench.storage.s3.faults import CHECK_SERVER, BadAnswer, Fault, wrong_length, wrong_size
from storagebench.storage.s3.tally import FIRST_BYTE
from storagebench.storage.s3.writers import SinglePut
from storagebench.storage.store import Writer

_CONTENT_RANGE = re.compile(r"bytes (\d+)-\d+/(\d+)")


class MinioTransport:
    def __init__(self, via: Connection, part_bytes: int) -> None:
        self._via = via
        self._part_bytes = part_bytes

    def open_writer(self, key: str, size_bytes: int) -> Writer:
        if size_bytes > self._part_bytes:
            return _MultipartUpload(self._via, key, size_bytes, self._part_bytes)
        via, location = self._via, self._via.location

        def put(data: memoryview) -> None:
            name, body = location.object_name(key), cast(bytes, data)
            via.call("write", key, lambda: via.client._put_object(location.bucket, name, body))

        return SinglePut(put, via.tally)

    def read(
        self, key: str, size_bytes: int, offset: int, length: int, buffer: memoryview
    ) -> memoryview:
        via, location, data = self._via, self._via.location, buffer[:length]
        wanted = {"Range": f"bytes={offset}-{offset + length - 1}"} if length < size_bytes else {}
        started_ns = perf_counter_ns()

        def get() -> int:
            response = via.client._execute(
                "GET",
                location.bucket,
                location.object_name(key),
                headers={**wanted},
                preload_content=False,
            )
            answered_ns = perf_counter_ns()
            try:
                _check_range(response, size_bytes, offset, length)
                # urllib3's own `readinto` reads and then copies; the response under it does not.
                if (received := cast(Any, response)._fp.readinto(data)) < length:
                    raise BadAnswer(wrong_length(received, length, offset))
            except BaseException:
                response.close()
                raise
            finally:
                response.release_conn()
            return answered_ns

        via.tally.meters.observe(FIRST_BYTE, via.call("read", key, get) - started_ns)
        via.tally.finished("read", length, perf_counter_ns() - started_ns)
        return data


def _check_range(response: BaseHTTPResponse, size_bytes: int, offset: int, length: int) -> None:
    sent_bytes = int(response.headers.get("Content-Length", length))
    stated = _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", ""))
    first, whole_bytes = map(int, stated.groups()) if stated else (0, sent_bytes)
    if whole_bytes != size_bytes:
        raise BadAnswer(wrong_size(whole_bytes, size_bytes))
    if (first, sent_bytes) != (offset, length):
        remedy = "Check that the server, and any proxy before it, supports ranged reads."
        cause = (
            f"it sent another range, {sent_bytes:,} bytes at offset {first:,}, "
            f"when asked for {length:,} at offset {offset:,}"
        )
        raise BadAnswer(Fault(cause, remedy))


class _MultipartUpload:
    def __init__(self, via: Connection, key: str, size_bytes: int, part_bytes: int) -> None:
        self._via = via
        self._key = key
        self._size_bytes = size_bytes
        self._part_bytes = part_bytes
        self._object = via.location.bucket, via.location.object_name(key)
        self._parts: dict[int, Part] = {}
        self._id = self._call(
            "start", lambda: via.client._create_multipart_upload(*self._object, {})
        )

    def write(self, offset: int, buffer: memoryview, length: int) -> None:
        via, body, number = self._via, cast(bytes, buffer[:length]), offset // self._part_bytes + 1
        started_ns = perf_counter_ns()
        etag = via.call(
            "write",
            self._key,
            lambda: via.client._upload_part(*self._object, body, None, self._id, number),
        )
        via.tally.finished("write", length, perf_counter_ns() - started_ns)
        self._parts[number] = Part(number, etag)

    def commit(self) -> None:
        parts = [self._parts[number] for number in sorted(self._parts)]
        client, tries = self._via.client, itertools.count()

        def complete() -> None:
            is_repeat = next(tries) > 0
            try:
                etag = client._complete_multipart_upload(*self._object, self._id, parts).etag
            except S3Error as error:
                # If only the answer to an earlier try was lost, the upload is now the object.
                if is_repeat and error.code == "NoSuchUpload":
                    self._via.tally.sent()
                    if client.stat_object(*self._object).size == self._size_bytes:
                        return
                raise
            # S3 sends 200 at once, and only later, in the body, whether the upload succeeded.
            if not etag:
                raise BadAnswer(Fault("the server could not join the parts", CHECK_SERVER, True))

        self._call("complete", complete)

    def abort(self) -> None:
        with suppress(StorageBenchError):
            client = self._via.client
            self._call("abort", lambda: client._abort_multipart_upload(*self._object, self._id))

    def _call(self, action: str, request: Callable[[], Answer]) -> Answer:
        started_ns = perf_counter_ns()
        answer = self._via.call(f"{action} the upload of", self._key, request)
        self._via.tally.meters.add("call_ns", perf_counter_ns() - started_ns)
        return answer
