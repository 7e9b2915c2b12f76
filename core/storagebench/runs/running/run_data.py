"""A run's data on its target: marked as ours, and removed without touching anything else."""

import queue
import re
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial

from pydantic import BaseModel

from storagebench.storage.backends import open_store
from storagebench.storage.call_threads import CallThreads
from storagebench.storage.location import Location
from storagebench.storage.settings import StoreSettings
from storagebench.storage.store import IoShape, Store, StoreContext
from storagebench.workload.plan import data_prefix

MARKER_NAME = "run.json"
CLEAN_UP_THREADS = 16


class Marker(BaseModel, frozen=True):
    """Written before any data, so that what a crashed run left can be recognised."""

    format: int = 1
    id: str
    workload: str
    supervisor_host: str
    run_folder: str
    key_pattern: str
    # With these, clean-up tells whose run it is, and whether it lives without its run folder.
    user: str | None = None
    supervisor_pid: int | None = None
    supervisor_started_at: float | None = None

    @property
    def prefix(self) -> str:
        return data_prefix(self.id)

    def owns(self, key: str) -> bool:
        """Whether the run wrote this key. The ending is that of a note whose rank died."""
        names = rf"(?:{self.key_pattern}|{re.escape(MARKER_NAME)})(?:\.\w{{8}}\.tmp)?"
        return key.startswith(self.prefix) and bool(re.fullmatch(names, key[len(self.prefix) :]))

    def write(self, store: Store) -> None:
        store.write_note(self.prefix + MARKER_NAME, self.model_dump_json(indent=1).encode())


def open_for_clean_up(location: Location, settings: StoreSettings) -> Store:
    """Without the run's own S3 library, which may be missing here and rewrites the environment."""
    settings = settings.model_copy(update={"storage_library": None})
    return open_store(location, settings, StoreContext(IoShape(threads=CLEAN_UP_THREADS)))


def remove_run_data(
    store: Store, marker: Marker, on_progress: Callable[[], None], threads: int = CLEAN_UP_THREADS
) -> None:
    """Safe to repeat, and to run from several ranks at once. `threads` is as `store` was opened."""
    marker_key = marker.prefix + MARKER_NAME
    keys = (key for key in store.list_keys(marker.prefix) if key != marker_key and marker.owns(key))
    if store.location.is_object_store:
        _delete_together(store, keys, on_progress, threads)
    else:
        for key in keys:
            store.delete(key)
            on_progress()
    store.delete(marker_key)
    store.prune(marker.prefix)


def _delete_together(
    store: Store, keys: Iterator[str], on_progress: Callable[[], None], threads: int
) -> None:
    """Each key is a round trip."""
    outcomes: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()

    def delete(key: str) -> None:
        try:
            store.delete(key)
        except BaseException as error:  # noqa: BLE001 - raised again in the caller's thread
            outcomes.put(error)
        else:
            outcomes.put(None)

    def await_one() -> None:
        if error := outcomes.get():
            raise error
        on_progress()

    started = 0
    with closing(CallThreads(threads, "delete")) as pool:
        for started, key in enumerate(keys, 1):
            if started > threads:
                await_one()
            pool.submit(partial(delete, key))
        for _ in range(min(started, threads)):
            await_one()
