"""Reading and writing S3 objects with s3dlio."""

import os
import sys
import threading
import time
import weakref
from contextlib import suppress
from dataclasses import replace
from functools import partial
from time import perf_counter_ns
from typing import Any

from storagebench.errors import Refused
from storagebench.storage.s3.access import Access
from storagebench.storage.s3.connection import Connection
from storagebench.storage.s3.errors import (
    CHECK_SERVER,
    NOT_ALLOWED,
    Fault,
    Remote,
    ignoring,
)
from storagebench.storage.s3.transport import InOrder, NativeCalls, SinglePut
from storagebench.storage.store import StoreContext, Writer

LONGEST_UNCONFIRMED_SECONDS = 30
_MAX_TRIES = 10
# As many as any later run of this process may need. Only connections that were used stay open.
_IDLE_CONNECTIONS = 4096
# The settings of the first S3 client in this process, by flag.
_first_client: dict[str, object] = {}


def load_s3dlio(access: Access, context: StoreContext) -> Any:
    """Set up the environment and import s3dlio, which builds its client from it once."""
    access.export()
    os.environ.update(
        S3DLIO_POOL_MAX_IDLE_PER_HOST=str(_IDLE_CONNECTIONS),
        S3DLIO_OPERATION_TIMEOUT_SECS=str(int(context.stall_seconds)),
    )
    # Block its optional PyTorch and JAX loaders, which would import gigabytes into every rank.
    for loaders in ("s3dlio.torch", "s3dlio.jax_tf"):
        sys.modules.setdefault(loaders, None)  # type: ignore[arg-type]
    import s3dlio

    return s3dlio


def _refuse_another_client(endpoint: str, access: Access, sign_payload: bool) -> None:
    """Refuse settings that s3dlio would ignore, since it keeps its first client for good."""
    wanted = {
        "--endpoint": endpoint,
        "--region": access.region,
        "--addressing-style": access.path_style,
        "--ca-bundle": access.ca_bundle,
        "--aws-profile": access.keys_from,
        "--sign-payload": sign_payload,
    }
    for flag, value in wanted.items():
        if _first_client.setdefault(flag, value) != value:
            raise Refused(
                f"s3dlio cannot change {flag} within a process, and under your own launcher "
                "all runs share their processes.",
                "Start each run with a command of its own, or use --hosts instead of the launcher.",
            )


class WholeObjects:
    """Whole-object writes and ranged reads, which s3dlio offers for every service."""

    def __init__(self, s3dlio: Any, remote: Remote) -> None:
        self.s3dlio = s3dlio
        self.calls = NativeCalls("s3dlio", remote, RuntimeError, ValueError, OSError)

    def put(self, key: str, data: bytes | memoryview) -> None:
        with self.calls.explained("write", key):
            self.s3dlio.put_bytes(self.calls.location.describe(key), data)

    def read(
        self, key: str, size_bytes: int, offset: int, length: int, buffer: memoryview
    ) -> memoryview:
        def fetch(start: int, end: int) -> list[memoryview]:
            uri = self.calls.location.describe(key)
            return [memoryview(self.s3dlio.get_range(uri, start, end - start))]

        return self.calls.read(fetch, key, size_bytes, offset, length, buffer)


class S3dlioTransport(WholeObjects):
    def __init__(
        self, via: Connection, access: Access, context: StoreContext, *, sign_payload: bool
    ) -> None:
        _refuse_another_client(via.endpoint, access, sign_payload)
        os.environ.update(
            AWS_ENDPOINT_URL=via.endpoint,
            AWS_ENDPOINT_URL_S3=via.endpoint,
            AWS_S3_ADDRESSING_STYLE="path" if access.path_style else "virtual",
        )
        unsigned = {"S3DLIO_UNSIGNED_PAYLOAD": str(int(not sign_payload))}
        access = replace(access, variables={**access.variables, **unsigned})
        super().__init__(load_s3dlio(access, context), via)
        self._via = via
        self._context = context
        # The first call builds the client, which must not be timed.
        self.s3dlio.exists(via.location.describe("storagebench-warm-up"))

    def open_writer(self, key: str, size_bytes: int) -> Writer:
        self.calls.stats.hidden()
        if size_bytes <= self._context.shape.chunk_bytes:
            return SinglePut(partial(self.put, key), self.calls.stats)
        return _S3dlioUpload(self, self._via, key, self._context)


class _S3dlioUpload:
    """A multipart upload through s3dlio.

    s3dlio holds a view of each buffer until its part has been sent or has failed, and reports a
    failure only at `close`. To end a failing upload early, we poll the server for its parts.
    """

    def __init__(
        self,
        objects: WholeObjects,
        via: Connection,
        key: str,
        context: StoreContext,
    ) -> None:
        self._calls = objects.calls
        self._via = via
        self._key = key
        self._order = InOrder()
        # s3dlio gives up on a part within the stall timeout, but may try it several times.
        self._part_seconds = _MAX_TRIES * context.stall_seconds
        self._started_ns = perf_counter_ns()
        self._confirm_seconds = min(context.stall_seconds / 3, LONGEST_UNCONFIRMED_SECONDS)
        self._confirm_at = time.monotonic() + self._confirm_seconds
        self._confirming = threading.Lock()
        self._part_bytes = context.shape.chunk_bytes
        self._parts = self._closed_ns = 0
        self._unconfirmed_bytes: dict[int, int] = {}
        with self._calls.explained("start the upload of", key):
            self._writer = objects.s3dlio.MultipartUploadWriter(
                via.location.bucket,
                via.location.object_name(key),
                part_size=context.shape.chunk_bytes,
                max_in_flight=context.shape.threads,
            )

    def write(self, offset: int, buffer: memoryview, length: int) -> None:
        view, is_returned = buffer[:length], threading.Event()
        weakref.finalize(view, is_returned.set)
        with self._order.turn(offset, length):
            number = self._parts = self._parts + 1
            with self._calls.explained("write", self._key):
                self._lend(view)
        del view
        # s3dlio keeps a short part, which is the last, until the upload is closed.
        if length < self._part_bytes:
            self._close()
        if not is_returned.wait(self._part_seconds):
            fault = Fault(f"s3dlio never finished part {number}", CHECK_SERVER)
            raise self._via.failure("write", self._key, fault)
        with self._confirming:
            # Confirm before counting: a part that was slow to come back may have timed out.
            self._unconfirmed_bytes[number] = 0
            if time.monotonic() > self._confirm_at and not self._closed_ns:
                self._confirm_parts()
                self._confirm_at = time.monotonic() + self._confirm_seconds
            if number in self._unconfirmed_bytes:
                self._unconfirmed_bytes[number] = length
        self._calls.stats.streamed(length)

    def commit(self) -> None:
        self._close()
        self._calls.stats.finished("write", 0, self._closed_ns - self._started_ns)

    def abort(self) -> None:
        with suppress(RuntimeError):
            self._writer.abort()
        # Subtract the unconfirmed parts: failed and cancelled ones were counted as sent.
        self._calls.stats.streamed(-sum(self._unconfirmed_bytes.values()))

    def _close(self) -> None:
        with self._confirming, self._calls.explained("write", self._key):
            if not self._closed_ns:
                self._writer.close()
                self._closed_ns = perf_counter_ns()

    def _lend(self, view: memoryview) -> None:
        """Pass a buffer to s3dlio, retrying while it refuses one that it has just released."""
        deadline = time.monotonic() + self._confirm_seconds
        while time.monotonic() < deadline:
            with suppress(BufferError):
                self._writer.write(view)
                return
            time.sleep(0.001)
        self._writer.write(view)

    def _confirm_parts(self) -> None:
        """Fail if the server lacks a part that s3dlio has released."""
        numbers = set(self._unconfirmed_bytes)
        stored = None
        with ignoring(*NOT_ALLOWED):
            stored = self._via.stored_parts(self._key, after=min(numbers) - 1)
        if stored is None:
            return
        for number in numbers & stored:
            del self._unconfirmed_bytes[number]
        if lost := numbers - stored:
            self._via.gave_up = True
            self._via.try_upload(self._key)
            fault = Fault(f"s3dlio gave up on part {min(lost)}", CHECK_SERVER)
            raise self._via.failure("write", self._key, fault)
