"""Turning errors from servers and libraries into a cause and a remedy."""

import html
import re
import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from storagebench.errors import RunFailed
from storagebench.measure.meters import Meters
from storagebench.storage.location import Location
from storagebench.storage.s3.endpoints import EndpointStats
from storagebench.units import format_seconds

CHECK_ENDPOINT = "Check --endpoint: its host, its port, and http:// or https://."
CHECK_SERVER = "Check the server and the network."
WRONG_LENGTH = "WrongLength"
# Error codes that mean an optional request is forbidden or not supported.
NOT_ALLOWED = ("AccessDenied", "NotImplemented")
_CHECK_KEYS = "Check the keys in {keys_from}."
_CHECK_REGION = "Give the bucket's own --region."
_EASE_OFF = "The server is overloaded or throttles us; use fewer ranks or --io-threads."
_NO_ROOM = "Free some space in the bucket, or make the run smaller."
_CHECK_AZURE_CREDENTIAL = (
    "Check S3DLIO_AZURE_CREDENTIAL and what it names, such as S3DLIO_AZURE_SAS_TOKEN. "
    "s3dlio takes no account key or connection string."
)
_REMEDIES = {
    "InvalidAccessKeyId": _CHECK_KEYS,
    "SignatureDoesNotMatch": "The secret key is wrong. " + _CHECK_KEYS,
    "InvalidToken": _CHECK_KEYS,
    "InvalidTokenId": _CHECK_KEYS,
    "ExpiredToken": (
        "Renew the keys in {keys_from}. They must last for the whole run, unless they come "
        "from a host's role, or minio is the library and every host can renew them."
    ),
    "AccessDenied": "The keys in {keys_from} lack this permission; grant it, or use others.",
    "NoSuchBucket": "Check the bucket's name, or create it first.",
    "InvalidBucketName": "Check the bucket's name.",
    "NoSuchKey": "Check that nothing else removes objects from the bucket.",
    "NoSuchUpload": "Check that nothing else aborts uploads in the bucket.",
    "InvalidRange": "The object was cut short or replaced; write it again.",
    "AuthorizationHeaderMalformed": _CHECK_REGION,
    "PermanentRedirect": _CHECK_REGION,
    "RequestTimeTooSkewed": "Set this host's clock.",
    "XAmzContentSHA256Mismatch": "If the server wants hashed parts, add --sign-payload.",
    "EntityTooSmall": "Use a larger --part-size.",
    "EntityTooLarge": "Use a smaller --part-size.",
    "SlowDown": _EASE_OFF,
    "QuotaExceeded": _NO_ROOM,
    "XMinioStorageFull": _NO_ROOM,
    "XMinioAdminBucketQuotaExceeded": _NO_ROOM,
    "ContainerNotFound": "Check the container's name, or create it first.",
    "AuthorizationPermissionMismatch": "Grant read, write, delete and list on the container.",
    "AuthorizationFailure": _CHECK_AZURE_CREDENTIAL,
    "AuthenticationFailed": _CHECK_AZURE_CREDENTIAL,
    "ServerBusy": _EASE_OFF,
}
# Patterns in native libraries' error texts, and the S3 error code that each stands for.
_LIBRARY_WORDS = {
    r"throttled|status: 503": "SlowDown",
    r"forbidden": "AccessDenied",
    r"Azure credential|AZURE_CREDENTIAL": "AuthorizationFailure",
    r"bucket does not exist": "NoSuchBucket",
    r"status: 416": "InvalidRange",
    # Azure's answer to HEAD has no body, so s3dlio gives only the status.
    r"key does not exist|not[ _]?found|no such (file|object)|^404$": "NoSuchKey",
}
_THROTTLED = (429, 503)
_TRANSIENT = (408, 500, 502, 504, *_THROTTLED)
_LIBRARY_TEXT_LIMIT = 300


class Fault(NamedTuple):
    cause: str
    # May hold `{keys_from}`.
    remedy: str
    worth_retrying: bool = False
    code: str | None = None


class BadAnswer(Exception):
    """The server reported success, but its response was wrong."""

    def __init__(self, fault: Fault) -> None:
        self.fault = fault


class RequestFailed(RunFailed):
    """A request that failed for good. `code` is S3's name for the error, if it gave one."""

    code: str | None = None


class Remote:
    """A location at one endpoint: counts its traffic and builds its error messages."""

    def __init__(self, location: Location, endpoint: str, meters: Meters, keys_from: str) -> None:
        self.location = location
        self.endpoint = endpoint
        self.stats = EndpointStats(meters, endpoint)
        self._keys_from = keys_from

    def failure(self, action: str, key: str, fault: Fault) -> RequestFailed:
        self.stats.failed()
        error = RequestFailed(
            f"Cannot {action} {self.location.describe(key)} at {self.endpoint}: {fault.cause}.",
            fault.remedy.format(keys_from=self._keys_from),
        )
        error.code = fault.code
        return error


@contextmanager
def ignoring(*codes: str) -> Iterator[None]:
    """Suppress a `RequestFailed` that has one of these codes."""
    try:
        yield
    except RequestFailed as error:
        if error.code not in codes:
            raise


def s3_fault(status: int, code: str, message: str | None) -> Fault:
    """The fault for an S3 error response."""
    remedy = _REMEDIES.get(code) or (_EASE_OFF if status in _THROTTLED else CHECK_SERVER)
    cause = f"{code} ({_one_line(message or str(status))})"
    return Fault(cause, remedy, status in _TRANSIENT or code == "RequestTimeout", code)


def diagnose_library(library: str, error: Exception) -> Fault:
    """The fault for a native library's error, which carries only text."""
    text = _one_line(str(error))
    # Prefer the server's own error, if the text includes the response's body.
    if answer := re.search(r"<Code>(\w+)</Code>\s*<Message>([^<\n]*)", str(error)):
        text = f"{answer[1]} ({html.unescape(answer[2]).rstrip('.')})"
    named = (code for code in _REMEDIES if code in text)
    described = (code for words, code in _LIBRARY_WORDS.items() if re.search(words, text, re.I))
    code = next(named, None) or next(described, None)
    shown = text if len(text) <= _LIBRARY_TEXT_LIMIT else f"{text[:_LIBRARY_TEXT_LIMIT]}..."
    return Fault(f"{library} says: {shown}", _REMEDIES.get(code or "", CHECK_SERVER), code=code)


def _one_line(text: str) -> str:
    """Put the text on one line, without URL queries and signatures, which may hold secrets."""
    text = re.sub(r"(?<=\S)\?\S+=\S+|(Credential|Signature|Security-Token)\W+\S+", "", text)
    return " ".join(text.split()).rstrip(".")


def status_fault(status: int) -> Fault:
    """The fault for an HTTP error without an S3 error body."""
    if status in _TRANSIENT:
        return Fault(f"HTTP {status}", _EASE_OFF if status in _THROTTLED else CHECK_SERVER, True)
    return Fault(f"it answers HTTP {status}, and not as S3 does", CHECK_ENDPOINT)


def connection_fault(error: BaseException, waited_seconds: float) -> Fault:
    """The fault for a network or TLS error."""
    match error:
        case ssl.SSLCertVerificationError():
            return Fault(
                f"its certificate is not trusted ({error.verify_message.rstrip('.')})",
                "Give its authority's PEM file as --ca-bundle, and use a name that it lists.",
            )
        case ssl.SSLError() if error.reason in ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE"):
            return Fault("it does not speak TLS", "Begin --endpoint with http://.")
        case socket.gaierror():
            remedy = "Check --endpoint and --addressing-style."
            return Fault("its name is not known", remedy, error.errno == socket.EAI_AGAIN)
        case ConnectionRefusedError():
            return Fault("the connection was refused", f"Is it running? {CHECK_ENDPOINT}", True)
        case TimeoutError():
            remedy = f"{CHECK_SERVER} If it is only slow, raise --stall-timeout."
            return Fault(f"no answer for {format_seconds(waited_seconds)}", remedy, True, "Timeout")
    reason = getattr(error, "strerror", None) or _one_line(str(error))[:_LIBRARY_TEXT_LIMIT]
    return Fault(f"the connection failed ({reason})", CHECK_SERVER, True, "Disconnected")


def wrong_size(found_bytes: int, size_bytes: int) -> Fault:
    cause = f"it holds {found_bytes:,} bytes, but {size_bytes:,} were written"
    return Fault(cause, _REMEDIES["InvalidRange"])


def wrong_length(received_bytes: int, length: int, offset: int) -> Fault:
    cause = f"it sent {received_bytes:,} bytes of a range of {length:,} at offset {offset:,}"
    return Fault(cause, CHECK_SERVER, worth_retrying=True, code=WRONG_LENGTH)
