"""A run's data on its target: marked as ours, and removed without touching anything else."""

import re
from collections.abc import Callable

from pydantic import BaseModel

from storagebench.storage.store import Store
from storagebench.workload.plan import data_prefix

MARKER_NAME = "run.json"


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


def remove_run_data(store: Store, marker: Marker, on_progress: Callable[[], None]) -> None:
    """Safe to repeat, and to run from several ranks at once."""
    for key in store.list_keys(marker.prefix):
        if key != marker.prefix + MARKER_NAME and marker.owns(key):
            store.delete(key)
            on_progress()
    store.delete(marker.prefix + MARKER_NAME)
    store.prune(marker.prefix)
