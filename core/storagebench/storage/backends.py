"""Planning, checking and opening the store at a location, whatever its kind."""

import sys
from collections.abc import Sequence
from pkgutil import resolve_name
from typing import Any

from storagebench.errors import BadSetting
from storagebench.storage.location import Location
from storagebench.storage.settings import ObjectStoreSettings, StoreSettings
from storagebench.storage.store import IoConfig, Store, StoreContext

# With these, the next chunks are made while every thread is in a call.
SPARE_BUFFERS = 2


def plan_io(
    settings: StoreSettings,
    location: Location,
    largest_object_bytes: int,
    *,
    default_threads: int | None = None,
    objects_at_once: int | None = None,
) -> IoConfig:
    """Settle threads, chunk size and buffers, and refuse settings that this location ignores.

    `objects_at_once` is how many a rank writes at a time; one for each thread unless given.
    """
    _refuse_idle_settings(settings, location)
    default_threads = default_threads or location.kind.default_threads
    threads = settings.io_threads or min(default_threads, settings.num_buffers or default_threads)
    buffers = settings.num_buffers or threads + SPARE_BUFFERS
    if buffers < threads:
        raise BadSetting(
            "num-buffers",
            f"{threads} I/O threads cannot all work with {buffers} buffers.",
            f"Use --num-buffers {threads + SPARE_BUFFERS}, or fewer --io-threads.",
        )
    writers = min(objects_at_once or threads, threads)
    shape: IoConfig = _function(location.kind.plan_io)(
        settings, location, largest_object_bytes, threads, buffers, writers
    )
    return shape


def preflight(locations: Sequence[Location], settings: StoreSettings, *, writes: bool) -> Any:
    """Try the stores, all of one kind, as the run will use them; `Refused` names what is wrong.

    Returns what ranks need to reach them. It holds keys: send it only over the job's channel.
    """
    if not locations or not (check := locations[0].kind.preflight):
        return None
    return _function(check)(locations, settings, writes=writes)


def open_store(
    location: Location, settings: StoreSettings, context: StoreContext | None = None
) -> Store:
    """Without a context, the store serves only listing, metadata and clean-up."""
    store: Store = _function(location.kind.open)(location, settings, context)
    return store


def _function(name: str) -> Any:
    return resolve_name(f"{__package__}.{name}")


def _refuse_idle_settings(settings: StoreSettings, location: Location) -> None:
    kind = location.kind
    if not kind.is_remote:
        settings.refuse_changed(*ObjectStoreSettings.model_fields, reason="without an object store")
    if not kind.has_page_cache:
        settings.refuse_changed("io_mode", "fadvise", reason=f"on {location.scheme}://")
    if settings.io_engine == "native" and not kind.has_native_engine:
        message = f"The native engine is for files, not for {location.scheme}://."
        raise BadSetting("io-engine", message, "Leave --io-engine out.")
    if settings.cpu_binding == "core" and sys.platform != "linux":
        settings.refuse_changed("cpu_binding", reason="on this system")
