"""Choosing the back end for a location: its I/O shape while planning, its Store when running."""

import sys

from storagebench.errors import BadSetting
from storagebench.storage.buffers import align_up
from storagebench.storage.location import Location
from storagebench.storage.settings import StoreSettings
from storagebench.storage.store import IoShape, Store, StoreContext
from storagebench.units import MIB

DEFAULT_THREADS = 4
DEFAULT_CHUNK_BYTES = 4 * MIB
# One being filled and one ready, so that no I/O thread waits for data.
SPARE_BUFFERS = 2


def plan_io(
    settings: StoreSettings,
    location: Location,
    largest_object_bytes: int,
    *,
    default_threads: int = DEFAULT_THREADS,
) -> IoShape:
    """Settle threads, chunk size and buffers, and refuse settings that this location ignores."""
    _refuse_idle_settings(settings, location)
    threads = settings.io_threads or min(default_threads, settings.num_buffers or default_threads)
    buffers = settings.num_buffers or threads + SPARE_BUFFERS
    if buffers < threads:
        raise BadSetting(
            "num-buffers",
            f"{threads} I/O threads cannot all work with {buffers} buffers.",
            f"Use --num-buffers {threads + SPARE_BUFFERS}, or fewer --io-threads.",
        )
    chunk_bytes = settings.chunk_size or min(DEFAULT_CHUNK_BYTES, max(largest_object_bytes, 1))
    return IoShape(threads, align_up(chunk_bytes), buffers)


def open_store(
    location: Location, settings: StoreSettings, context: StoreContext | None = None
) -> Store:
    # Back ends are imported on demand, as each brings a heavy library with it.
    if location.is_folder:
        from storagebench.storage.file import FileStore

        return FileStore(location, settings, context or StoreContext())
    from storagebench.storage.null import NullStore

    return NullStore(location, context or StoreContext())


def _refuse_idle_settings(settings: StoreSettings, location: Location) -> None:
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
