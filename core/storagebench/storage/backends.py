"""Choosing the back end for a location: its I/O shape while planning, its Store when running."""

import sys
from collections.abc import Sequence

from storagebench.errors import BadSetting
from storagebench.storage.buffers import align_up
from storagebench.storage.location import Location
from storagebench.storage.s3.access import Access
from storagebench.storage.s3.shape import plan_object_io
from storagebench.storage.settings import ObjectStoreSettings, StoreSettings
from storagebench.storage.store import IoShape, Store, StoreContext
from storagebench.units import MIB

DEFAULT_THREADS = 4
# A request to an object store spends more of its time waiting than a call to a file does.
DEFAULT_OBJECT_STORE_THREADS = 8
DEFAULT_CHUNK_BYTES = 4 * MIB
# One being filled and one ready, so that no I/O thread waits for data.
SPARE_BUFFERS = 2
# Up to this, a request's cost is mostly the interpreter's, which has one core in each rank.
SMALL_REQUEST_BYTES = MIB


def plan_io(
    settings: StoreSettings,
    location: Location,
    largest_object_bytes: int,
    *,
    default_threads: int | None = None,
    objects_at_once: int | None = None,
) -> IoShape:
    """Settle threads, chunk size and buffers, and refuse settings that this location ignores.

    `objects_at_once` is how many a rank writes at a time; one for each thread unless given.
    """
    _refuse_idle_settings(settings, location)
    default_threads = default_threads or (
        DEFAULT_OBJECT_STORE_THREADS if location.is_object_store else DEFAULT_THREADS
    )
    threads = settings.io_threads or min(default_threads, settings.num_buffers or default_threads)
    buffers = settings.num_buffers or threads + SPARE_BUFFERS
    if buffers < threads:
        raise BadSetting(
            "num-buffers",
            f"{threads} I/O threads cannot all work with {buffers} buffers.",
            f"Use --num-buffers {threads + SPARE_BUFFERS}, or fewer --io-threads.",
        )
    if location.is_object_store:
        writers = min(objects_at_once or threads, threads)
        return plan_object_io(settings, location, largest_object_bytes, threads, buffers, writers)
    chunk_bytes = settings.chunk_size or min(DEFAULT_CHUNK_BYTES, max(largest_object_bytes, 1))
    is_small = chunk_bytes <= SMALL_REQUEST_BYTES
    is_direct = location.is_folder and settings.io_mode != "buffered"
    return IoShape(threads, align_up(chunk_bytes), buffers, suits_one_core=is_small and is_direct)


def preflight(
    locations: Sequence[Location], settings: StoreSettings, *, writes: bool
) -> Access | None:
    """Try each object store as the run will use it; `Refused` names what is wrong.

    Returns what ranks need to reach them. It holds keys: send it only over the job's channel.
    """
    stores = [location for location in locations if location.is_object_store]
    if not stores:
        return None
    from storagebench.storage.s3.preflight import try_locations

    return try_locations(stores, settings, writes=writes)


def open_store(
    location: Location, settings: StoreSettings, context: StoreContext | None = None
) -> Store:
    # Back ends are imported on demand, as each brings a heavy library with it.
    if location.is_folder:
        from storagebench.storage.file import FileStore

        return FileStore(location, settings, context or StoreContext())
    if location.is_object_store:
        from storagebench.storage.s3.opening import open_object_store

        return open_object_store(location, settings, context)
    from storagebench.storage.null import NullStore

    return NullStore(location, context or StoreContext())


def _refuse_idle_settings(settings: StoreSettings, location: Location) -> None:
    if not location.is_object_store:
        settings.refuse_changed(*ObjectStoreSettings.model_fields, reason="without an object store")
    if settings.cpu_binding == "core" and sys.platform != "linux":
        settings.refuse_changed("cpu_binding", reason="on this system")
    if not location.is_folder:
        settings.refuse_changed("io_mode", "fadvise", reason=f"on {location.scheme}://")
    elif location.scheme == "direct" and settings.io_mode == "buffered":
        raise BadSetting(
            "io-mode", "direct:// and --io-mode buffered contradict each other.", "Drop one."
        )
    elif sys.platform != "linux":
        settings.refuse_changed("fadvise", reason="on this system")
    elif settings.fadvise and settings.io_mode != "buffered":
        raise BadSetting(
            "fadvise", "--fadvise has no effect on direct I/O.", "Add --io-mode buffered."
        )
