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

    @property
    def prefix(self) -> str:
        return data_prefix(self.id)

    def write(self, store: Store) -> None:
        store.write_note(self.prefix + MARKER_NAME, self.model_dump_json(indent=1).encode())


def remove_run_data(store: Store, marker: Marker, on_progress: Callable[[], None]) -> None:
    """Safe to repeat, and to run from several ranks at once."""
    # The ending is that of a note that was being written when its rank died.
    ours = re.compile(rf"(?:{marker.key_pattern}|{re.escape(MARKER_NAME)})(?:\.\w{{8}}\.tmp)?")
    for key in store.list_keys(marker.prefix):
        name = key.removeprefix(marker.prefix)
        if name != MARKER_NAME and ours.fullmatch(name):
            store.delete(key)
            on_progress()
    store.delete(marker.prefix + MARKER_NAME)
    store.prune(marker.prefix)
