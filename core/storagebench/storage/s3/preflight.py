"""Testing a bucket before a run, to find a wrong endpoint, key or permission in seconds."""

import secrets
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace

from storagebench.bounded import Progress, run_bounded
from storagebench.errors import Refused, RunFailed, StorageBenchError
from storagebench.measure.meters import RETRIES
from storagebench.storage.location import Location
from storagebench.storage.s3.access import Access, find_access
from storagebench.storage.s3.bucket import S3Store
from storagebench.storage.s3.errors import CHECK_ENDPOINT, RequestFailed
from storagebench.storage.s3.factory import connect, open_object_store
from storagebench.storage.settings import StoreSettings
from storagebench.storage.store import Store, StoreContext

TIMEOUT_SECONDS = 5
# The timeout for the whole test, since s3dlio's Azure calls take none.
AZURE_SECONDS = 20
_SILENT = "Check the endpoint and the network; if only the ranks reach it, add --skip-preflight."
# Before a run, these point to a wrong address rather than to a struggling server.
_REMEDIES = {"Timeout": _SILENT, "Disconnected": CHECK_ENDPOINT}


def try_locations(
    locations: Sequence[Location], settings: StoreSettings, *, writes: bool
) -> Access:
    access = find_access(settings, s3=any(location.scheme == "s3" for location in locations))
    context = StoreContext(access=access, stall_seconds=TIMEOUT_SECONDS)
    try:
        for location in () if settings.skip_preflight else locations:
            if location.scheme == "s3":
                _try_s3(location, settings, context, access, writes)
            else:
                _try_azure(location, settings, access, writes)
    except StorageBenchError as error:
        code = error.code if isinstance(error, RequestFailed) else None
        raise Refused(error.message, _REMEDIES.get(code or "", error.remedy)) from None
    return replace(access, preflight_retries=context.meters.drain()[RETRIES])


def _try_s3(
    location: Location, settings: StoreSettings, context: StoreContext, access: Access, writes: bool
) -> None:
    connections = connect(location, settings, context, access)
    with ExitStack() as stack:
        stores = {
            via.endpoint: stack.enter_context(closing(S3Store([via], context.report, (), {})))
            for via in connections
        }
        key = _try_stores(location, stores, writes)
        if writes:
            connections[0].try_upload(key)


def _try_azure(location: Location, settings: StoreSettings, access: Access, writes: bool) -> None:
    def attempt(progress: Progress) -> None:
        store = open_object_store(location, settings, StoreContext(access=access))
        _try_stores(location, {str(location): store}, writes)

    try:
        run_bounded(attempt, AZURE_SECONDS, location)
    except RequestFailed:
        raise
    except RunFailed as error:
        raise Refused(error.message, _SILENT) from None


def _try_stores(location: Location, by_endpoint: Mapping[str, Store], writes: bool) -> str:
    """Test listing and reading, and writing and deleting if `writes`. Returns an unused key."""
    folder = f"storagebench-preflight-{secrets.token_hex(8)}/"
    key = folder + "probe"
    for store in by_endpoint.values():
        list(store.list_keys(folder))
        store.get_metadata(key)
    if not writes:
        return key
    first, writer = next(iter(by_endpoint.items()))
    # Test the permission to delete first, so that we never write what we cannot remove.
    writer.delete(key)
    writer.put_metadata(key, b"probe")
    try:
        for endpoint, store in by_endpoint.items():
            if store.get_metadata(key) != b"probe":
                raise Refused(
                    f"{endpoint} does not see what {first} wrote to {location}.",
                    "Give only endpoints that serve the same bucket.",
                )
    finally:
        with suppress(StorageBenchError):
            writer.delete(key)
    return key
