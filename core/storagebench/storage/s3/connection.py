"""A connection to one S3 endpoint, with timeouts and counted retries."""

import random
import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from storagebench.storage.location import Location
from storagebench.storage.s3.access import Access, KeyHolder
from storagebench.storage.s3.errors import Fault, Remote
from storagebench.storage.s3.minio_client import CLIENT_ERRORS, MinioClient, diagnose
from storagebench.storage.store import StoreContext

Answer = TypeVar("Answer")

MAX_ATTEMPTS = 10
FIRST_PAUSE_SECONDS = 0.05
LONGEST_PAUSE_SECONDS = 2.0
# The timeout on an endpoint where a request has already failed for good, so clean-up ends soon.
GAVE_UP_TIMEOUT_SECONDS = 2.0


class Connection(Remote):
    def __init__(
        self,
        location: Location,
        endpoint: str,
        access: Access,
        keys: KeyHolder,
        context: StoreContext,
        *,
        sign_payload: bool,
    ) -> None:
        super().__init__(location, endpoint, context.meters, access.keys_from)
        # True once a request has run out of retries or time.
        self.gave_up = False
        self.keys = keys
        self._timeout_seconds = context.stall_seconds
        self.client = MinioClient(
            endpoint,
            location.bucket,
            access,
            keys,
            # Each buffer may be in flight, while each thread starts, completes or deletes.
            connections=context.shape.buffers + context.shape.threads,
            sign_payload=sign_payload,
        )

    def call(self, action: str, key: str, request: Callable[[], Answer]) -> Answer:
        """Send a request, and retry transient errors until the timeout. Reports the first error."""
        timeout_seconds = GAVE_UP_TIMEOUT_SECONDS if self.gave_up else self._timeout_seconds
        deadline = time.monotonic() + timeout_seconds
        left_seconds = timeout_seconds
        faults: list[Fault] = []
        while True:
            self.client.set_timeout(left_seconds)
            self.stats.sent()
            try:
                return request()
            except CLIENT_ERRORS as error:
                faults.append(self._diagnose(error, left_seconds))
            if not faults[-1].worth_retrying:
                raise self.failure(action, key, faults[-1])
            pause_seconds = min(FIRST_PAUSE_SECONDS * 2 ** (len(faults) - 1), LONGEST_PAUSE_SECONDS)
            left_seconds = deadline - time.monotonic() - pause_seconds
            if len(faults) == MAX_ATTEMPTS or left_seconds <= 0:
                self.gave_up = True
                tries = f", in {len(faults)} tries" if len(faults) > 1 else ""
                raise self.failure(action, key, faults[0]._replace(cause=faults[0].cause + tries))
            time.sleep(random.uniform(pause_seconds / 2, pause_seconds))
            self.stats.retried()

    def try_upload(self, key: str) -> None:
        """Check that uploads work: start one, send a part and abort it."""
        client, name = self.client, self.location.object_name(key)
        upload = self.call("start the upload of", key, partial(client.start_upload, name))
        try:
            self.call("write", key, partial(client.put_part, upload, 1, memoryview(b"probe")))
        finally:
            self.call("abort the upload of", key, partial(client.abort_upload, upload))

    def stored_parts(self, key: str, *, after: int) -> set[int] | None:
        """The part numbers that the server holds; None unless the key has exactly one upload."""
        client, name = self.client, self.location.object_name(key)
        listed, _ = self.call("write", key, partial(client.list_uploads, name))
        uploads = [upload for upload in listed if upload.name == name]
        if len(uploads) != 1:
            return None
        numbers: set[int] = set()
        while True:
            page, more = self.call("write", key, partial(client.list_parts, uploads[0], after))
            numbers.update(page)
            if not more or max(numbers, default=0) <= after:
                return numbers
            after = max(numbers)

    def close(self) -> None:
        self.keys.close()
        self.client.close()

    def _diagnose(self, error: Exception, timeout_seconds: float) -> Fault:
        fault = diagnose(error, timeout_seconds)
        if fault.code != "ExpiredToken" or not self.keys.renews:
            return fault
        # A late renewal may still arrive.
        cause = f"{fault.cause}, as the keys were not renewed ({self.keys.last_failure})"
        return fault._replace(cause=cause, worth_retrying=True)
