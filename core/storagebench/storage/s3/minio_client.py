"""The adapter around minio and urllib3. No other file imports them or uses their private parts.

minio's public calls copy each part, hide multipart uploads and take no timeout. Its private calls
change between patch releases, which is why its version is pinned.
"""

import http.client
import re
import ssl
import threading
from contextlib import closing
from datetime import datetime
from functools import cache
from time import perf_counter_ns
from typing import Any, NamedTuple, cast
from urllib.parse import urlsplit
from xml.etree.ElementTree import ParseError

import certifi
import urllib3
from minio import Minio
from minio.credentials.credentials import Credentials
from minio.credentials.providers import Provider
from minio.datatypes import Part, parse_list_objects
from minio.error import InvalidResponseError, MinioException, S3Error, ServerError
from minio.helpers import DictType

from storagebench.errors import Refused
from storagebench.storage.s3.access import Access, KeyHolder
from storagebench.storage.s3.errors import (
    CHECK_ENDPOINT,
    BadAnswer,
    Fault,
    connection_fault,
    s3_fault,
    status_fault,
    wrong_length,
    wrong_size,
)

CLIENT_ERRORS = (
    BadAnswer,
    MinioException,
    urllib3.exceptions.HTTPError,
    http.client.HTTPException,
    OSError,
    ParseError,
    ValueError,
)
_CONTENT_RANGE = re.compile(r"bytes (\d+)-\d+/(\d+)")

# Where a listing of uploads goes on: a key and an upload id.
UploadMarker = tuple[str | None, str | None]


class Upload(NamedTuple):
    name: str
    id: str


class MinioClient:
    """Requests to one bucket at one endpoint. Each method sends one, and never retries it.

    `name` is an object's full name in the bucket. Failures are among `CLIENT_ERRORS`.
    """

    def __init__(
        self,
        endpoint: str,
        bucket: str,
        access: Access,
        keys: KeyHolder,
        *,
        connections: int,
        sign_payload: bool,
    ) -> None:
        secure = endpoint.startswith("https:")
        self._bucket = bucket
        self._pool = _Pool(
            maxsize=connections,
            retries=False,
            ssl_context=_tls_context(access.ca_bundle) if secure else None,
        )
        self._minio = (Minio if sign_payload else _UnhashedMinio)(
            "localhost",
            secure=secure,
            region=access.region,
            http_client=self._pool,
            credentials=_KeyProvider(keys),
        )
        # Set afterwards, because minio's constructor rewrites or rejects hosts on amazonaws.com.
        self._minio._base_url._url = urlsplit(endpoint)
        self._minio._base_url.virtual_style_flag = not access.path_style

    def set_timeout(self, seconds: float) -> None:
        """Set the timeout of the calling thread's requests."""
        self._pool.timeout.seconds = seconds

    def size(self, name: str) -> int | None:
        return self._minio.stat_object(self._bucket, name).size

    def delete(self, name: str) -> None:
        self._minio.remove_object(self._bucket, name)

    def put(self, name: str, data: bytes | memoryview) -> None:
        self._minio._put_object(self._bucket, name, cast(bytes, data))

    def get(self, name: str, limit_bytes: int) -> bytes:
        with closing(self._minio.get_object(self._bucket, name)) as response:
            return response.read(limit_bytes)

    def get_into(self, name: str, size_bytes: int, offset: int, data: memoryview) -> int:
        """Fill `data` from `offset` without a copy. Returns when the headers came, in ns."""
        length = len(data)
        headers: DictType = {}
        if length < size_bytes:
            headers["Range"] = f"bytes={offset}-{offset + length - 1}"
        response = self._minio._execute(
            "GET", self._bucket, name, headers=headers, preload_content=False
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

    def list_names(
        self, prefix: str, delimiter: str, page_size: int, token: str | None
    ) -> tuple[list[str], str | None]:
        """One page of names, and the next page's token if there is one."""
        query: DictType = {
            "list-type": "2",
            "prefix": prefix,
            "delimiter": delimiter,
            "encoding-type": "url",
            "max-keys": str(page_size),
        }
        if token:
            query["continuation-token"] = token
        response = self._minio._execute("GET", self._bucket, query_params=query)
        entries, more, token, _ = parse_list_objects(response)
        return [entry.object_name or "" for entry in entries], token if more else None

    def start_upload(self, name: str) -> Upload:
        return Upload(name, self._minio._create_multipart_upload(self._bucket, name, {}))

    def put_part(self, upload: Upload, number: int, data: memoryview) -> str:
        """Send a part without a copy, and return its ETag."""
        body = cast(bytes, data)
        return self._minio._upload_part(self._bucket, upload.name, body, None, upload.id, number)

    def complete_upload(self, upload: Upload, etags: list[str]) -> bool:
        """Join the parts. S3 answers 200 at once, and says only in the body whether it could."""
        parts = [Part(number, etag) for number, etag in enumerate(etags, 1)]
        return bool(self._minio._complete_multipart_upload(self._bucket, *upload, parts).etag)

    def abort_upload(self, upload: Upload) -> None:
        self._minio._abort_multipart_upload(self._bucket, *upload)

    def list_uploads(
        self, prefix: str, after: UploadMarker = (None, None)
    ) -> tuple[list[Upload], UploadMarker | None]:
        """One page of open uploads, and the next page's marker if there is one."""
        page = self._minio._list_multipart_uploads(
            self._bucket, prefix=prefix, key_marker=after[0], upload_id_marker=after[1]
        )
        uploads = [Upload(upload.object_name, upload.upload_id or "") for upload in page.uploads]
        marker = page.next_key_marker, page.next_upload_id_marker
        return uploads, marker if page.is_truncated and marker != after else None

    def list_parts(self, upload: Upload, after: int) -> tuple[list[int], bool]:
        """One page of part numbers, and whether more follow."""
        page = self._minio._list_parts(self._bucket, *upload, part_number_marker=str(after))
        return [part.part_number for part in page.parts], bool(page.is_truncated)

    def close(self) -> None:
        self._pool.clear()


def error_code(error: Exception) -> str | None:
    """S3's name for the error, if the server gave one."""
    return error.code if isinstance(error, S3Error) else None


def diagnose(error: BaseException, timeout_seconds: float) -> Fault:
    """Turn one of `CLIENT_ERRORS` into a cause and a remedy."""
    match error:
        case BadAnswer():
            return error.fault
        case S3Error():
            return s3_fault(error.response.status, error.code or "Error", error.message)
        case ServerError():
            return status_fault(error.status_code)
        case InvalidResponseError():
            return status_fault(error._code)
        case ParseError() | ValueError() if not isinstance(error, OSError):
            return Fault("its answer is not S3's", CHECK_ENDPOINT)
    # urllib3 keeps the system's error as an argument, or as the cause.
    while isinstance(error, urllib3.exceptions.HTTPError) and (
        inner := next((arg for arg in error.args if isinstance(arg, Exception)), error.__cause__)
    ):
        error = inner
    return connection_fault(error, timeout_seconds)


def _check_range(
    response: urllib3.BaseHTTPResponse, size_bytes: int, offset: int, length: int
) -> None:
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


class _Pool(urllib3.PoolManager):
    """A connection pool with a timeout for each thread, since minio passes none to it."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.timeout = threading.local()
        self._by_host: dict[str, urllib3.HTTPConnectionPool] = {}

    def urlopen(  # type: ignore[override]
        self, method: str, url: str, **options: Any
    ) -> urllib3.BaseHTTPResponse:
        # Cache the pool by host. urllib3 would parse the URL and look it up for each request.
        _, _, host, path = url.split("/", 3)
        pool = self._by_host.get(host) or self._by_host.setdefault(
            host, self.connection_from_url(url)
        )
        return pool.urlopen(
            method,
            f"/{path}",
            redirect=False,
            assert_same_host=False,
            timeout=self.timeout.seconds,
            **options,
        )

    def clear(self) -> None:
        self._by_host.clear()
        super().clear()


class _UnhashedMinio(Minio):
    """A client that sends data without hashing it.

    Hashing is two thirds of minio's CPU time, and reading the data back checks it anyway.
    """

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
def _tls_context(ca_bundle: str | None) -> ssl.SSLContext:
    """Trust the CA bundle if given, and otherwise the system's, as the native libraries do."""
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
