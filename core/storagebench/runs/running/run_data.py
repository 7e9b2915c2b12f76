"""A run's data on its target: marked as ours, and removed without touching anything else."""

import re
from collections.abc import Callable, Iterator
from contextlib import closing, suppress

from pydantic import BaseModel, ValidationError

from storagebench.engine.base import Completion, IoEngine, Op, run_all
from storagebench.engine.library import has_native_engine
from storagebench.engine.opening import open_engines
from storagebench.errors import StorageBenchError
from storagebench.harness.plan import FOLDER_MARKER_NAME, data_prefix
from storagebench.storage.backends import open_store
from storagebench.storage.location import Location
from storagebench.storage.settings import StoreSettings
from storagebench.storage.store import ALIGNMENT_BYTES, IoConfig, Store, StoreContext

MARKER_NAME = "run.json"
_CLEAN_UP_SHAPE = IoConfig(threads=16, chunk_bytes=ALIGNMENT_BYTES, buffers=16)


class Marker(BaseModel, frozen=True):
    """Identifies a run's data on the target. Written first, so a crash's leftovers are known."""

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
    # The plan's `data_folder`. The marker lies in it, so it claims nothing once that is gone.
    folder: str | None = None

    @property
    def prefix(self) -> str:
        return data_prefix(self.id) if self.folder is None else self.folder

    @property
    def name(self) -> str:
        return MARKER_NAME if self.folder is None else FOLDER_MARKER_NAME

    @property
    def key(self) -> str:
        return self.prefix + self.name

    def owns(self, key: str) -> bool:
        """Whether the run wrote this key, or this `.tmp` file of an interrupted write."""
        names = rf"(?:{self.key_pattern}|{re.escape(self.name)})(?:\.\w{{8}}\.tmp)?"
        return key.startswith(self.prefix) and bool(re.fullmatch(names, key[len(self.prefix) :]))

    def write(self, store: Store) -> None:
        store.write_note(self.key, self.model_dump_json(indent=1).encode())


def folder_marker(store: Store, folder: str) -> Marker | None:
    """The marker of the run that wrote a named folder, such as a dataset's, if it has one."""
    with suppress(ValidationError, re.error, StorageBenchError):
        marker = Marker.model_validate_json(store.read_note(folder + FOLDER_MARKER_NAME) or b"")
        re.compile(marker.key_pattern)
        if marker.format <= Marker.model_fields["format"].default:
            return marker.model_copy(update={"folder": folder})
    return None


def open_for_clean_up(location: Location, settings: StoreSettings) -> Store:
    """Open a store without the run's S3 library, which may be missing here."""
    settings = settings.model_copy(update={"storage_library": None})
    return open_store(location, settings, StoreContext(_CLEAN_UP_SHAPE))


def remove_left_data(
    location: Location, settings: StoreSettings, marker: Marker, on_progress: Callable[[], None]
) -> None:
    """Remove a run's data from outside the run, with a store and an engine of its own."""
    native = settings.io_engine != "threads" and has_native_engine()
    with closing(open_for_clean_up(location, settings)) as store:
        (engine,) = open_engines([store], StoreContext(_CLEAN_UP_SHAPE), "off", native=native)
        with closing(engine):
            remove_run_data(store, engine, marker, on_progress)


def remove_run_data(
    store: Store, engine: IoEngine, marker: Marker, on_progress: Callable[[], None]
) -> None:
    """Delete the marker's keys, then the marker. Safe to repeat, and from several ranks."""

    def deletes() -> Iterator[Op]:
        for key in store.list_keys(marker.prefix):
            if key != marker.key and marker.owns(key):
                yield Op("delete", key)

    def on_batch(batch: list[Completion]) -> None:
        for _ in batch:
            on_progress()

    run_all(engine, deletes(), on_batch)
    if store.location.kind.is_local_path:
        # Removing a million folders takes minutes; if that is cut short, the marker still stands.
        store.prune(marker.prefix, on_progress)
    store.delete(marker.key)
    store.prune(marker.prefix)
