"""The minio client for one endpoint, with bounded waits and retries that are counted."""

import http.client
import random
import ssl
import threading
import time
from collections.abc import Callable
from datetime import datetime
from functools import cache, partial
from typing import Any, TypeVar, cast
from urllib.parse import urlsplit
from xml.etree.ElementTree import ParseError

import certifi
import urllib3
from minio import Minio
from minio.credentials.credentials import Credentials
from minio.credentials.providers import Provider
from minio.error import MinioException
from minio.helpers import DictType

from storagebench.errors import Refused
from storagebench.storage.location import Location
from storagebench.storage.s3.access import Access
from storagebench.storage.s3.faults import BadAnswer, Fault, diagnose
from storagebench.storage.s3.keys import KeyHolder
from storagebench.storage.s3.remote import Remote
from storagebench.storage.store import StoreContext

Answer = TypeVar("Answer")

MOST_ATTEMPTS = 10
FIRST_PAUSE_SECONDS = 0.05
LONGEST_PAUSE_SECONDS = 2.0
# For clean-up on an endpoint that has already used up a call's patience.
LAST_CHANCE_SECONDS = 2.0
_CLIENT_ERRORS = (
    BadAnswer,
    MinioException,
    urllib3.exceptions.HTTPError,
    http.client.HTTPException,
    OSError,
    ParseError,
    ValueError,
)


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
        self.gave_up = False
        self.keys = keys
        self._patience_seconds = context.stall_seconds
        secure = endpoint.startswith("https:")
        self._pool = _Pool(
            # Each buffer may be in flight, while each thread starts, completes or deletes.
            maxsize=context.shape.buffers + context.shape.threads,
            retries=False,
            ssl_context=_trust(access.ca_bundle) if secure else None,
        )
        self.client = (Minio if sign_payload else _UnhashedMinio)(
            "localhost",
            secure=secure,
            region=access.region,
            http_client=self._pool,
            credentials=_KeyProvider(keys),
        )
        # Set afterwards, because minio's constructor rewrites or rejects hosts on amazonaws.com.
        self.client._base_url._url = urlsplit(endpoint)
        self.client._base_url.virtual_style_flag = not access.path_style

    def call(self, action: str, key: str, request: Callable[[], Answer]) -> Answer:
        """Repeat one request while its faults may pass; a failure names the first of them."""
        patience_seconds = LAST_CHANCE_SECONDS if self.gave_up else self._patience_seconds
        deadline = time.monotonic() + patience_seconds
        self._pool.wait.seconds = patience_seconds
        faults: list[Fault] = []
        while True:
            self.tally.sent()
            try:
                return request()
            except _CLIENT_ERRORS as error:
                faults.append(self._diagnose(error))
            if not faults[-1].worth_retrying:
                raise self.failure(action, key, faults[-1])
            pause_seconds = min(FIRST_PAUSE_SECONDS * 2 ** (len(faults) - 1), LONGEST_PAUSE_SECONDS)
            left_seconds = deadline - time.monotonic() - pause_seconds
            if len(faults) == MOST_ATTEMPTS or left_seconds <= 0:
                self.gave_up = True
                tries = f", in {len(faults)} tries" if len(faults) > 1 else ""
                raise self.failure(action, key, faults[0]._replace(cause=faults[0].cause + tries))
            time.sleep(random.uniform(pause_seconds / 2, pause_seconds))
            self._pool.wait.seconds = left_seconds
            self.tally.retried()

    def try_upload(self, key: str) -> None:
        """Begin an upload, send a part of it and abort it."""
        client, place = self.client, (self.location.bucket, self.location.object_name(key))
        upload = self.call(
            "start the upload of", key, lambda: client._create_multipart_upload(*place, {})
        )
        part = cast(bytes, memoryview(b"probe"))
        try:
            self.call("write", key, lambda: client._upload_part(*place, part, None, upload, 1))
        finally:
            self.call(
                "abort the upload of", key, lambda: client._abort_multipart_upload(*place, upload)
            )

    def stored_parts(self, key: str, *, after: int) -> set[int] | None:
        """The numbers of the parts that the key's one open upload has, if there is just one."""
        client, bucket, name = self.client, self.location.bucket, self.location.object_name(key)
        listing = self.call(
            "write", key, lambda: client._list_multipart_uploads(bucket, prefix=name)
        )
        uploads = [upload.upload_id for upload in listing.uploads if upload.object_name == name]
        if len(uploads) != 1:
            return None
        fetch = partial(client._list_parts, bucket, name, uploads[0] or "")
        numbers: set[int] = set()
        while True:
            page = self.call("write", key, partial(fetch, part_number_marker=str(after)))
            numbers.update(part.part_number for part in page.parts)
            if not page.is_truncated or max(numbers, default=0) <= after:
                return numbers
            after = max(numbers)

    def close(self) -> None:
        self.keys.close()
        self._pool.clear()

    def _diagnose(self, error: Exception) -> Fault:
        fault = diagnose(error, self._pool.wait.seconds)
        if fault.code != "ExpiredToken" or not self.keys.renews:
            return fault
        # A late renewal may still arrive.
        cause = f"{fault.cause}, as the keys were not renewed ({self.keys.last_failure})"
        return fault._replace(cause=cause, worth_retrying=True)


class _Pool(urllib3.PoolManager):
    """minio passes no timeout on, so each thread leaves its own here."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.wait = threading.local()
        self._by_host: dict[str, urllib3.HTTPConnectionPool] = {}

    def urlopen(  # type: ignore[override]
        self, method: str, url: str, **options: Any
    ) -> urllib3.BaseHTTPResponse:
        # The usual way parses the URL and derives its pool's key anew for each request.
        _, _, host, path = url.split("/", 3)
        pool = self._by_host.get(host) or self._by_host.setdefault(
            host, self.connection_from_url(url)
        )
        return pool.urlopen(
            method,
            f"/{path}",
            redirect=False,
            assert_same_host=False,
            timeout=self.wait.seconds,
            **options,
        )

    def clear(self) -> None:
        self._by_host.clear()
        super().clear()


class _UnhashedMinio(Minio):
    """Hashing parts is two thirds of minio's CPU time; reading them back checks them anyway."""

    def _build_headers(
        self,
        host: str,
        headers: DictType | None = None,
        body: bytes | None = None,
        creds: Credentials | None = None,
    ) -> tuple[DictType, datetime]:
        if not isinstance(body, memoryview) or not body:
            return super()._build_headers(host, headers, body, creds)
        headers, date = super()._build_headers(host, headers, None, creds)
        headers.pop("Content-MD5", None)
        headers["Content-Length"] = str(len(body))
        headers["x-amz-content-sha256"] = "UNSIGNED-PAYLOAD"
        return headers, date


@cache
def _trust(ca_bundle: str | None) -> ssl.SSLContext:
    """The system's authorities, which the native libraries trust too, unless a file is named."""
    system = ssl.get_default_verify_paths()
    fallback = None if system.cafile or system.capath else certifi.where()
    try:
        return ssl.create_default_context(cafile=ca_bundle or fallback)
    except OSError as error:
        reason = (
            "it holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
        )
        raise Refused(
            f"Cannot use {ca_bundle} as the CA bundle: {reason}.",
            "Give --ca-bundle or AWS_CA_BUNDLE a PEM file that every host has.",
        ) from None


class _KeyProvider(Provider):
    def __init__(self, keys: KeyHolder) -> None:
        self._keys = keys

    def retrieve(self) -> Credentials:
        keys = self._keys.current
        return Credentials(keys.access_key, keys.secret_key, keys.session_token)
