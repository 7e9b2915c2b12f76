"""Trying a bucket before a run, so that a wrong endpoint, key or permission costs seconds."""

import secrets
from collections.abc import Sequence
from contextlib import closing, suppress

from storagebench.errors import Refused, StorageBenchError
from storagebench.storage.location import Location
from storagebench.storage.s3.access import Access, find_access
from storagebench.storage.s3.bucket import Bucket
from storagebench.storage.s3.connection import Connection, RequestFailed
from storagebench.storage.s3.opening import connect
from storagebench.storage.settings import StoreSettings
from storagebench.storage.store import StoreContext

PATIENCE_SECONDS = 5


def try_locations(
    locations: Sequence[Location], settings: StoreSettings, *, writes: bool
) -> Access:
    access = find_access(settings, s3=any(location.scheme == "s3" for location in locations))
    context = StoreContext(access=access, stall_seconds=PATIENCE_SECONDS)
    try:
        for location in () if settings.skip_preflight else locations:
            _try_s3(connect(location, settings, context, access), writes)
    except StorageBenchError as error:
        silent = isinstance(error, RequestFailed) and error.code == "Timeout"
        remedy = "Check --endpoint and the network, or add --skip-preflight." if silent else None
        raise Refused(error.message, remedy or error.remedy) from None
    return access


def _try_s3(connections: Sequence[Connection], writes: bool) -> None:
    folder = f"storagebench-preflight-{secrets.token_hex(8)}/"
    key = folder + "probe"
    first, *others = buckets = [Bucket([via], lambda finding: None) for via in connections]
    with closing(Bucket(connections, lambda finding: None)):
        for bucket in buckets:
            list(bucket.list_keys(folder))
            bucket.read_note(key)
        if not writes:
            return
        # Deleting what is not there needs the permission too, and without it we write nothing.
        first.delete(key)
        try:
            _try_upload(connections[0], key)
            for bucket, via in zip(others, connections[1:], strict=True):
                if bucket.size(key) is None:
                    raise Refused(
                        f"{via.endpoint} does not see what {connections[0].endpoint} wrote "
                        f"to {via.location}.",
                        "Give only endpoints that serve the same bucket.",
                    )
        finally:
            with suppress(StorageBenchError):
                first.delete(key)


def _try_upload(via: Connection, key: str) -> None:
    client, place = via.client, (via.location.bucket, via.location.object_name(key))
    via.call("write", key, lambda: client._put_object(*place, memoryview(b"probe")))  # type: ignore[arg-type]
    upload_id = via.call(
        "start the upload of", key, lambda: client._create_multipart_upload(*place, {})
    )
    via.call("abort the upload of", key, lambda: client._abort_multipart_upload(*place, upload_id))
