"""A run's data on its target: marked as ours, and removed without touching anything else."""

import re
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from functools import partial
from itertools import count
from typing import Any

from pydantic import BaseModel, ValidationError

from storagebench.bounded import Progress, run_bounded
from storagebench.checks import Finding
from storagebench.cluster.group import Group
from storagebench.cluster.placement import SCHEDULERS_CHOICE, place_ranks
from storagebench.engine.base import Completion, IoEngine, Op, run_all
from storagebench.engine.library import has_native_engine
from storagebench.engine.opening import open_engines
from storagebench.errors import RunFailed, StorageBenchError
from storagebench.harness.plan import FOLDER_MARKER_NAME, Plan, data_prefix
from storagebench.harness.spec import RunSpec
from storagebench.runs.running.host_inventory import ask_each_host
from storagebench.runs.running.stopping import CancelToken
from storagebench.storage.backends import open_store
from storagebench.storage.checks import LEFTOVERS
from storagebench.storage.location import Location
from storagebench.storage.settings import StoreSettings
from storagebench.storage.store import ALIGNMENT_BYTES, IoConfig, Store, StoreContext

MARKER_NAME = "run.json"
MARKER_FORMAT = 1
_CLEAN_UP_IO = IoConfig(threads=16, chunk_bytes=ALIGNMENT_BYTES, buffers=16)
# The target may be what hung the ranks.
_STALL_SECONDS = 15
_REMOVALS_A_REPORT = 100


class Marker(BaseModel, frozen=True):
    """Identifies a run's data on the target. Written first, so a crash's leftovers are known."""

    format: int = MARKER_FORMAT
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
        store.put_metadata(self.key, self.model_dump_json(indent=1).encode())


def folder_marker(store: Store, folder: str) -> Marker | None:
    """The marker of the run that wrote a named folder, such as a dataset's, if it has one."""
    with suppress(ValidationError, re.error, StorageBenchError):
        marker = Marker.model_validate_json(store.get_metadata(folder + FOLDER_MARKER_NAME) or b"")
        re.compile(marker.key_pattern)
        if marker.format <= MARKER_FORMAT:
            return marker.model_copy(update={"folder": folder})
    return None


def open_for_clean_up(location: Location, settings: StoreSettings) -> Store:
    """Open a store without the run's S3 library, which may be missing here."""
    settings = settings.model_copy(update={"storage_library": None})
    return open_store(location, settings, StoreContext(_CLEAN_UP_IO))


def remove_left_data(
    location: Location, settings: StoreSettings, marker: Marker, on_progress: Progress
) -> None:
    """Remove a run's data from outside the run, with a store and an engine of its own."""
    native = settings.io_engine != "threads" and has_native_engine()
    with closing(open_for_clean_up(location, settings)) as store:
        (engine,) = open_engines([store], StoreContext(_CLEAN_UP_IO), "off", native=native)
        with closing(engine):
            remove_run_data(store, engine, marker, on_progress)


def remove_run_data(store: Store, engine: IoEngine, marker: Marker, on_progress: Progress) -> None:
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


def data_places(plan: Plan[Any], marker: Marker | None) -> list[str]:
    locations = [place for place in plan.locations if place.kind.keeps_data]
    return [place.describe(marker.prefix).rstrip("/") for place in locations] if marker else []


def clean_up(
    plan: Plan[Any], marker: Marker, stop: CancelToken, *, kept: bool, on_other_hosts: bool
) -> Finding | None:
    """Remove a failed run's data (only open uploads if `kept`); a finding if some may be left."""
    folders = [location for location in plan.locations if location.kind.is_local_path]
    remedy = LEFTOVERS.remedy
    try:
        _clean_from_this_host(plan.spec, marker, plan.locations, lambda: None, kept=kept)
        if folders and on_other_hosts and not kept:
            remedy = "On each host with a target of its own, use: storagebench-tui runs clean"
            # A short second job, since targets may be local to a host.
            placement = place_ranks(plan.spec, plan.ranks)
            hosts_are_known = placement.launch and SCHEDULERS_CHOICE not in placement.ranks_by_host
            if stop.count > 1 or not hosts_are_known:
                raise RunFailed("ranks on other hosts ended before they could clean up.")
            work = partial(_clean_as_rank, plan.spec, marker, folders)
            ask_each_host(plan.spec, work, stop, count_to_stop=2)
    except StorageBenchError as error:
        message = f"The run's data may not all be removed: {error.message}"
        return LEFTOVERS.flag(message, path=", ".join(data_places(plan, marker)), remedy=remedy)
    return None


def _clean_from_this_host(
    spec: RunSpec,
    marker: Marker,
    locations: Sequence[Location],
    on_progress: Progress,
    *,
    kept: bool,
) -> None:
    def remove(note_progress: Progress) -> None:
        def removed_one() -> None:
            note_progress()
            on_progress()

        for location in locations:
            if kept:
                with closing(open_for_clean_up(location, spec)) as store:
                    store.prune(marker.prefix, removed_one)
            else:
                remove_left_data(location, spec, marker, removed_one)

    run_bounded(remove, min(_STALL_SECONDS, max(spec.stall_timeout, 5)), "the target")


def _clean_as_rank(spec: RunSpec, marker: Marker, folders: list[Location], group: Group) -> None:
    removals = count(1)

    def report_progress() -> None:
        if next(removals) % _REMOVALS_A_REPORT == 0:
            group.send(None)

    try:
        _clean_from_this_host(spec, marker, folders, report_progress, kept=False)
    except StorageBenchError as error:
        group.send(RunFailed(f"on {group.host}, {error.message}"))
