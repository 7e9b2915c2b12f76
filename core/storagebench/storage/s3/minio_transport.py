"""Reading and writing objects with minio, straight from and into our buffers."""

import itertools
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from time import perf_counter_ns

from storagebench.errors import StorageBenchError
from storagebench.measure.meters import CALL_NS
from storagebench.storage.s3.connection import Answer, Connection
from storagebench.storage.s3.endpoints import FIRST_BYTE, READ_TRANSFER
from storagebench.storage.s3.errors import CHECK_SERVER, BadAnswer, Fault
from storagebench.storage.s3.minio_client import CLIENT_ERRORS, error_code
from storagebench.storage.s3.transport import SinglePut
from storagebench.storage.store import Writer


class MinioTransport:
    def __init__(self, via: Connection, part_bytes: int) -> None:
        self._via = via
        self._part_bytes = part_bytes

    def open_writer(self, key: str, size_bytes: int) -> Writer:
        if size_bytes > self._part_bytes:
            return _MultipartUpload(self._via, key, size_bytes, self._part_bytes)
        via, name = self._via, self._via.location.object_name(key)

        def put(data: memoryview) -> None:
            via.call("write", key, partial(via.client.put, name, data))

        return SinglePut(put, via.stats)

    def read(
        self, key: str, size_bytes: int, offset: int, length: int, buffer: memoryview
    ) -> memoryview:
        via, data = self._via, buffer[:length]
        get = partial(via.client.get_into, via.location.object_name(key), size_bytes, offset, data)
        started_ns = perf_counter_ns()
        answered_ns = via.call("read", key, get)
        ended_ns = perf_counter_ns()
        via.stats.meters.observe(FIRST_BYTE, answered_ns - started_ns)
        via.stats.meters.observe(READ_TRANSFER, ended_ns - answered_ns)
        via.stats.finished("read", length, ended_ns - started_ns)
        return data


class _MultipartUpload:
    def __init__(self, via: Connection, key: str, size_bytes: int, part_bytes: int) -> None:
        self._via = via
        self._key = key
        self._size_bytes = size_bytes
        self._part_bytes = part_bytes
        self._etags: dict[int, str] = {}
        name = via.location.object_name(key)
        self._upload = self._call("start", partial(via.client.start_upload, name))

    def write(self, offset: int, buffer: memoryview, length: int) -> None:
        via, number = self._via, offset // self._part_bytes + 1
        put = partial(via.client.put_part, self._upload, number, buffer[:length])
        started_ns = perf_counter_ns()
        self._etags[number] = via.call("write", self._key, put)
        via.stats.finished("write", length, perf_counter_ns() - started_ns)

    def commit(self) -> None:
        etags = [self._etags[number] for number in sorted(self._etags)]
        client, tries = self._via.client, itertools.count()

        def complete() -> None:
            is_repeat = next(tries) > 0
            try:
                joined = client.complete_upload(self._upload, etags)
            except CLIENT_ERRORS as error:
                # An earlier try may have succeeded, with its response lost. Then the object exists.
                if is_repeat and error_code(error) == "NoSuchUpload":
                    self._via.stats.sent()
                    if client.size(self._upload.name) == self._size_bytes:
                        return
                raise
            if not joined:
                raise BadAnswer(Fault("the server could not join the parts", CHECK_SERVER, True))

        self._call("complete", complete)

    def abort(self) -> None:
        with suppress(StorageBenchError):
            self._call("abort", partial(self._via.client.abort_upload, self._upload))

    def _call(self, action: str, request: Callable[[], Answer]) -> Answer:
        started_ns = perf_counter_ns()
        answer = self._via.call(f"{action} the upload of", self._key, request)
        self._via.stats.meters.add(CALL_NS, perf_counter_ns() - started_ns)
        return answer
