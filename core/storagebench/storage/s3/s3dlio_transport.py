"""Data through s3dlio, on S3."""

import os
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from time import perf_counter_ns
from typing import Any

from storagebench.storage.buffers import Lease
from storagebench.storage.s3.access import Access
from storagebench.storage.s3.connection import Connection
from storagebench.storage.s3.faults import CHECK_SERVER, Fault
from storagebench.storage.s3.native import NativeCalls
from storagebench.storage.s3.remote import NOT_ALLOWED, Remote, RequestFailed
from storagebench.storage.s3.writers import SinglePut
from storagebench.storage.store import StoreContext, Writer

LONGEST_UNCONFIRMED_SECONDS = 30


def load_s3dlio(access: Access, context: StoreContext) -> Any:
    """Its client is made once in a process, from the environment."""
    access.export()
    os.environ.update(
        S3DLIO_POOL_MAX_IDLE_PER_HOST=str(context.shape.buffers),
        S3DLIO_OPERATION_TIMEOUT_SECS=str(int(context.stall_seconds)),
    )
    # Its loaders for these frameworks would import gigabytes into every rank; it can do without.
    for loaders in ("s3dlio.torch", "s3dlio.jax_tf"):
        sys.modules.setdefault(loaders, None)  # type: ignore[arg-type]
    import s3dlio

    return s3dlio


class WholeObjects:
    """The calls that s3dlio has for every service."""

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
        self._releaser = ThreadPoolExecutor(1, "release")
        # s3dlio limits the parts in flight of each upload, and --io-threads those of the rank.
        self._slots = threading.Semaphore(context.shape.threads)
        # The first call builds the client, which must not be timed.
        self.s3dlio.exists(via.location.describe("storagebench-warm-up"))

    def open_writer(self, key: str, size_bytes: int) -> Writer:
        self.calls.tally.hidden()
        if size_bytes <= self._context.shape.chunk_bytes:
            return SinglePut(partial(self.put, key), self.calls.tally)
        return _S3dlioUpload(self, self._via, key, self._context, self._releaser, self._slots)


class _S3dlioUpload:
    """s3dlio borrows each buffer until its part has been sent, and then drops its view of it.

    It drops the view of a failed part too, and says nothing before `close`. So that a long upload
    cannot go on failing, the server is now and then asked whether it has those parts.
    """

    def __init__(
        self,
        objects: WholeObjects,
        via: Connection,
        key: str,
        context: StoreContext,
        releaser: ThreadPoolExecutor,
        slots: threading.Semaphore,
    ) -> None:
        self._calls = objects.calls
        self._via = via
        self._key = key
        self._releaser = releaser
        self._slots = slots
        self._started_ns = perf_counter_ns()
        self._confirm_seconds = min(context.stall_seconds / 3, LONGEST_UNCONFIRMED_SECONDS)
        self._confirm_at = time.monotonic() + self._confirm_seconds
        self._parts = 0
        self._settled = threading.Semaphore(0)
        self._unsettled = 0
        self._unconfirmed_bytes: dict[int, int] = {}
        with self._calls.explained("start the upload of", key):
            self._writer = objects.s3dlio.MultipartUploadWriter(
                via.location.bucket,
                via.location.object_name(key),
                part_size=context.shape.chunk_bytes,
                max_in_flight=context.shape.threads,
            )

    def append(self, lease: Lease, length: int) -> None:
        self._slots.acquire()
        self._parts += 1
        self._unsettled += 1
        view = lease.memory[:length]
        # Meters belong to Python's threads, and the view is dropped on one of the library's.
        weakref.finalize(view, self._releaser.submit, self._settle, lease, self._parts, length)
        try:
            with self._calls.explained("write", self._key):
                self._lend(view)
        finally:
            del view
        if time.monotonic() > self._confirm_at:
            self._confirm_parts()
            self._confirm_at = time.monotonic() + self._confirm_seconds

    def commit(self) -> None:
        with self._calls.explained("write", self._key):
            self._writer.close()
        duration_ns = perf_counter_ns() - self._started_ns
        self._wait_until_settled()
        self._calls.tally.finished("write", 0, duration_ns)

    def abort(self) -> None:
        with suppress(RuntimeError):
            self._writer.abort()
        self._wait_until_settled()
        # Failed and cancelled parts were counted like the others.
        self._calls.tally.streamed(-sum(self._unconfirmed_bytes.values()))

    def _lend(self, view: memoryview) -> None:
        """s3dlio drops its view of a buffer a moment before it accepts that buffer again."""
        deadline = time.monotonic() + self._confirm_seconds
        while time.monotonic() < deadline:
            with suppress(BufferError):
                self._writer.write(view)
                return
            time.sleep(0.001)
        self._writer.write(view)

    def _settle(self, lease: Lease, number: int, length: int) -> None:
        self._unconfirmed_bytes[number] = length
        self._calls.tally.streamed(length)
        lease.release()
        self._slots.release()
        self._settled.release()

    def _wait_until_settled(self) -> None:
        while self._unsettled and self._settled.acquire(timeout=self._confirm_seconds):
            self._unsettled -= 1

    def _confirm_parts(self) -> None:
        # The newest may be a short one, which is dropped once it is copied, before it is sent.
        numbers = self._unconfirmed_bytes.copy().keys() - {self._parts}
        try:
            stored = self._via.stored_parts(self._key, after=min(numbers) - 1) if numbers else None
        except RequestFailed as error:
            if error.code not in NOT_ALLOWED:
                raise
            return
        if stored is None:
            return
        for number in numbers & stored:
            del self._unconfirmed_bytes[number]
        if lost := numbers - stored:
            self._via.gave_up = True
            self._via.try_upload(self._key)
            fault = Fault(f"s3dlio gave up on part {min(lost)}", CHECK_SERVER)
            raise self._via.failure("write", self._key, fault)
