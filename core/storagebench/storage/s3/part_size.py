"""Planning I/O on an object store: the library, the part size and the library's memory."""

from importlib.util import find_spec

from storagebench.errors import BadSetting, Refused, missing_extra
from storagebench.storage.location import Location
from storagebench.storage.s3.endpoints import region_of
from storagebench.storage.settings import Library, StoreSettings
from storagebench.storage.store import IoConfig
from storagebench.units import GIB, MIB, format_bytes, format_exact_size

MAX_PARTS = 10_000
SMALLEST_PART_BYTES = 5 * MIB
LARGEST_PART_BYTES = 5 * GIB
DEFAULT_PART_BYTES = 16 * MIB
CRT_FEWEST_CONNECTIONS = 10

# The memory of each library once loaded. It includes minio, which does listing and clean-up.
_LOADED_BYTES: dict[Library, int] = {
    "minio": 12 * MIB,
    "s3torchconnector": 32 * MIB,
    "s3dlio": 40 * MIB,
}
_S3_ONLY = (
    "endpoint",
    "endpoint_spread",
    "aws_profile",
    "region",
    "ca_bundle",
    "addressing_style",
    "sign_payload",
)


def library_for(location: Location, settings: StoreSettings) -> Library:
    return settings.storage_library or ("minio" if location.scheme == "s3" else "s3dlio")


def spread_for(library: Library, settings: StoreSettings) -> str:
    return settings.endpoint_spread or ("rank" if library == "s3dlio" else "round-robin")


def refuse_gcs(location: Location) -> None:
    if location.scheme == "gs":
        raise Refused(
            "gs:// cannot be reached: s3dlio's wheels are built without Google Cloud Storage.",
            f"Use its S3 interface: s3://{location.path} with --endpoint "
            "https://storage.googleapis.com, and HMAC keys in AWS_ACCESS_KEY_ID and "
            "AWS_SECRET_ACCESS_KEY.",
        )


def crt_connections(threads: int) -> int:
    return max(threads, CRT_FEWEST_CONNECTIONS)


def crt_attempts(stall_seconds: float) -> int:
    """How many tries fit in the stall timeout, with CRT's backoff doubling from 0.5 s."""
    return min(max(int(stall_seconds).bit_length(), 2), 10)


def plan_object_io(
    settings: StoreSettings,
    location: Location,
    largest_object_bytes: int,
    threads: int,
    buffers: int,
    writers: int,
) -> IoConfig:
    """Choose the part size and estimate memory. A buffer holds one part, so it needs no copy."""
    library = library_for(location, settings)
    _check_library(library, location, settings)
    part_bytes = _part_bytes(settings, largest_object_bytes)
    held_bytes = copies = 0
    if location.scheme != "s3":
        # s3dlio takes an Azure blob only whole.
        gathers = largest_object_bytes > part_bytes
        held_bytes = max(writers * largest_object_bytes * gathers, threads * part_bytes)
        copies = int(gathers)
    elif library == "s3dlio":
        held_bytes = threads * part_bytes
    elif library == "s3torchconnector":
        clients = 1 if settings.endpoint_spread == "rank" else len(settings.endpoint) or 1
        queue_bytes = clients * crt_queue_bytes(threads, part_bytes)
        # CRT keeps its own buffers, and also returns each read in newly allocated memory.
        own_bytes = max(min(queue_bytes, writers * largest_object_bytes), threads * part_bytes)
        held_bytes = own_bytes + threads * part_bytes
        copies = 1
    return IoConfig(threads, part_bytes, buffers, _LOADED_BYTES[library] + held_bytes, copies)


def crt_queue_bytes(threads: int, part_bytes: int) -> int:
    """The most bytes that s3torchconnector queues before it blocks a writer."""
    return (2 * crt_connections(threads) + 2) * part_bytes


def _check_library(library: Library, location: Location, settings: StoreSettings) -> None:
    refuse_gcs(location)
    region_of(settings.endpoint, settings.region)
    if location.scheme != "s3":
        settings.refuse_changed(*_S3_ONLY, reason=f"on {location.scheme}://")
        if library != "s3dlio":
            message = f"{library} cannot reach {location.scheme}://."
            raise BadSetting("storage-library", message, "Use --storage-library s3dlio.")
    if len(settings.endpoint) < 2:
        settings.refuse_changed("endpoint_spread", reason="without several --endpoint")
    if library == "s3torchconnector":
        settings.refuse_changed("sign_payload", reason="with s3torchconnector")
        if find_spec("s3torchconnectorclient") is None:
            message = "s3torchconnector has no build for this version of Python."
            raise BadSetting("storage-library", message, "Use --storage-library minio.")
    if library == "s3dlio":
        if settings.endpoint_spread == "round-robin":
            message = "s3dlio keeps to one endpoint in each process."
            raise BadSetting("endpoint-spread", message, "Use --endpoint-spread rank.")
        if find_spec("s3dlio") is None:
            raise missing_extra("The s3dlio library", "s3dlio")


def _part_bytes(settings: StoreSettings, object_bytes: int) -> int:
    fitting_bytes = max(-(-object_bytes // (MAX_PARTS * MIB)) * MIB, SMALLEST_PART_BYTES)
    flag = "chunk-size" if settings.chunk_size else "part-size"
    if fitting_bytes > LARGEST_PART_BYTES:
        message = f"An object of {format_bytes(object_bytes)} is more than S3 can hold."
        raise BadSetting(flag, message, "Use more ranks, or make the run smaller.")
    if settings.chunk_size and settings.part_size not in (None, settings.chunk_size):
        message = "On an object store a chunk is a part, so their sizes cannot differ."
        raise BadSetting(flag, message, "Give only --part-size.")
    given_bytes = settings.part_size or settings.chunk_size
    if given_bytes is None:
        return min(max(DEFAULT_PART_BYTES, fitting_bytes), max(object_bytes, 1))
    remedy = f"Use --{flag} {format_exact_size(fitting_bytes)} or more, or leave it out."
    if given_bytes > LARGEST_PART_BYTES:
        raise BadSetting(flag, "A part has at most 5 GiB.", f"Use a smaller --{flag}.")
    if given_bytes < min(SMALLEST_PART_BYTES, object_bytes):
        raise BadSetting(flag, "The parts of an upload have at least 5 MiB.", remedy)
    if object_bytes > MAX_PARTS * given_bytes:
        raise BadSetting(
            flag,
            f"An object of {format_bytes(object_bytes)} would have "
            f"{-(-object_bytes // given_bytes):,} parts, and S3 allows {MAX_PARTS:,}.",
            remedy,
        )
    return given_bytes
