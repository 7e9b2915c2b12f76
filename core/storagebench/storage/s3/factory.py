"""Opening an object store from a location and its settings."""

from collections.abc import Sequence
from importlib.metadata import version

from pydantic import JsonValue

from storagebench.errors import Refused
from storagebench.storage.location import Location
from storagebench.storage.s3.access import Access, KeyHolder, find_access
from storagebench.storage.s3.azure import AzureStore
from storagebench.storage.s3.bucket import S3Store
from storagebench.storage.s3.connection import Connection
from storagebench.storage.s3.endpoints import NO_S3_EXPRESS, is_aws_s3
from storagebench.storage.s3.minio_transport import MinioTransport
from storagebench.storage.s3.part_size import library_for, refuse_gcs, spread_for
from storagebench.storage.s3.s3dlio_transport import S3dlioTransport
from storagebench.storage.s3.store import Transport
from storagebench.storage.s3.transport import keep_heap
from storagebench.storage.settings import Library, StoreSettings
from storagebench.storage.store import IoConfig, Store, StoreContext

_PACKAGES = {"s3torchconnector": "s3torchconnectorclient"}


def open_object_store(
    location: Location, settings: StoreSettings, context: StoreContext | None
) -> Store:
    """Open the store and load its library, so that no timed step does."""
    refuse_gcs(location)
    if context is None:
        # Listing needs no native S3 library, and this host may lack the run's.
        context, settings = StoreContext(), settings.model_copy(update={"storage_library": None})
    access = context.access or find_access(settings, s3=location.scheme == "s3")
    if location.scheme == "s3":
        return _open_s3(location, settings, context, access)
    return AzureStore(location, access, context, _describe(location, "s3dlio", context.shape))


def connect(
    location: Location, settings: StoreSettings, context: StoreContext, access: Access
) -> list[Connection]:
    """Make a connection for each endpoint, beginning with the one assigned to this rank."""
    if location.bucket.endswith("--x-s3") and is_aws_s3(access.endpoints[0]):
        message = f"{location.bucket} is a directory bucket. {NO_S3_EXPRESS}."
        raise Refused(message, "Use a general purpose bucket.")
    first = context.rank % len(access.endpoints)
    keys = KeyHolder(access.keys, access.key_source)
    return [
        Connection(location, endpoint, access, keys, context, sign_payload=settings.sign_payload)
        for endpoint in access.endpoints[first:] + access.endpoints[:first]
    ]


def _open_s3(
    location: Location, settings: StoreSettings, context: StoreContext, access: Access
) -> S3Store:
    library = library_for(location, settings)
    spread = spread_for(library, settings)
    connections = connect(location, settings, context, access)
    used = connections[:1] if spread == "rank" else connections
    uses_tls = any(endpoint.startswith("https:") for endpoint in access.endpoints)
    # A dot in the bucket's name would break the server's certificate, so libraries use the path.
    path_style = access.path_style or (uses_tls and "." in location.bucket)
    description: dict[str, JsonValue] = {
        **_describe(location, library, context.shape),
        "endpoints": list(access.endpoints),
        "endpoint_spread": spread if len(connections) > 1 else None,
        "region": access.region,
        "addressing_style": "path" if path_style else "virtual",
        # Over TLS minio never signs a payload; it sends Content-MD5 instead.
        "payload_signed": settings.sign_payload and not (uses_tls and library == "minio"),
        "payload_hashed": settings.sign_payload,
        "preflight_retries": access.preflight_retries,
    }
    transports = _open_transports(library, used, settings, context, access)
    return S3Store(connections, context.report, transports, description)


def _open_transports(
    library: Library,
    connections: Sequence[Connection],
    settings: StoreSettings,
    context: StoreContext,
    access: Access,
) -> list[Transport]:
    shape = context.shape
    if library == "minio":
        return [MinioTransport(via, shape.chunk_bytes) for via in connections]
    keep_heap(shape.threads, shape.chunk_bytes)
    if library == "s3torchconnector":
        access.export()
        from storagebench.storage.s3.crt_transport import CrtTransport

        return [CrtTransport(via, access, context) for via in connections]
    return [S3dlioTransport(connections[0], access, context, sign_payload=settings.sign_payload)]


def _describe(location: Location, library: Library, shape: IoConfig) -> dict[str, JsonValue]:
    return {
        "kind": location.scheme,
        "library": library,
        "library_version": version(_PACKAGES.get(library, library)),
        "part_bytes": shape.chunk_bytes,
        "forced_copies": shape.forced_copies,
        # Only minio reports when each part is acknowledged.
        "write_call": "part" if library == "minio" else "object",
    }
