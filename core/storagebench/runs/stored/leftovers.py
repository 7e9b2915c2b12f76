"""Finding and removing the data that runs kept or left behind.

Only a folder with our marker is looked into, and only the keys that its marker names are removed.
"""

import os
import re
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from pydantic import ValidationError

from storagebench.bounded import Progress, run_bounded
from storagebench.errors import Refused, StorageBenchError
from storagebench.harness.plan import DATA_FOLDER_START, data_prefix
from storagebench.harness.result import Result
from storagebench.runs.record.folder import RunFolder
from storagebench.runs.running.run_data import (
    MARKER_FORMAT,
    MARKER_NAME,
    Marker,
    folder_marker,
    open_for_clean_up,
    remove_left_data,
)
from storagebench.runs.stored.history import read_result
from storagebench.runs.stored.liveness import Liveness
from storagebench.storage.location import Location
from storagebench.storage.settings import StoreSettings
from storagebench.storage.store import Store

# The settings that say how an object store is reached.
ACCESS_SETTINGS = (
    "storage-library",
    "endpoint",
    "aws-profile",
    "region",
    "ca-bundle",
    "addressing-style",
)
STALL_SECONDS = 60
# On an object store each size is a request of its own.
_SIZING_SECONDS = 3


@dataclass(frozen=True)
class Place:
    """A location, how to reach it, and the runs to look for there; None is any run."""

    location: Location
    settings: StoreSettings
    run_ids: frozenset[str] | None = None

    def has(self, run_id: str) -> bool:
        return self.run_ids is None or run_id in self.run_ids


@dataclass(frozen=True)
class Leftover:
    place: Place
    run_id: str
    # None where it is missing or damaged, so that nothing there is known to be ours.
    marker: Marker | None
    reason_to_keep: str | None
    files: int = 0
    size_bytes: int = 0
    # False if there were too many files to ask each for its size.
    size_is_whole: bool = True
    other_files: int = 0
    removed: bool = False

    @property
    def path(self) -> str:
        prefix = self.marker.prefix if self.marker else data_prefix(self.run_id)
        return self.place.location.describe(prefix).rstrip("/")

    def document(self) -> dict[str, object]:
        hidden = ("place", "marker")
        own = {name: value for name, value in vars(self).items() if name not in hidden}
        return {"path": self.path, "workload": self.marker and self.marker.workload, **own}


@dataclass
class CleanupScan:
    leftovers: list[Leftover] = field(default_factory=list)
    # Places that could not be searched or cleared.
    faults: list[str] = field(default_factory=list)

    @property
    def removable(self) -> list[Leftover]:
        return [left for left in self.leftovers if not (left.reason_to_keep or left.removed)]


def named_place(text: str, settings: StoreSettings) -> Place:
    """A target, or one run's data folder in it."""
    try:
        location = Location.parse(text)
    except ValueError as error:
        raise Refused(f"That is no location: {error}.") from None
    if not location.kind.keeps_data:
        raise Refused("null:// holds no data.", "Name a folder or s3://bucket/prefix.")
    if location.kind.is_local_path and not os.path.isdir(location.path):
        raise Refused(f"{location.path} is not a folder.", "Name a run's id or a target.")
    parent, name = os.path.split(location.path)
    if parent and re.fullmatch(rf"{DATA_FOLDER_START}\d{{8}}-\d{{6}}-[\w-]+", name):
        run_id = name.removeprefix(DATA_FOLDER_START)
        return Place(replace(location, path=parent), settings, frozenset([run_id]))
    return Place(location, settings)


def places_of(folders: Iterable[RunFolder]) -> list[Place]:
    """Where these runs may still have data. A folder that cannot be read names no place."""
    ids: dict[tuple[Location, StoreSettings], set[str]] = {}
    for folder in folders:
        with suppress(Refused, ValueError):
            result = read_result(folder)
            tidy = result.status == "completed" and not result.kept_data
            for target in () if tidy else result.plan.targets:
                location = Location.parse(target.location)
                # A run that never opened its object store wrote nothing, and names no server.
                reached = result.store is not None or bool(result.spec.get("endpoint"))
                if location.kind.is_local_path or (location.kind.is_remote and reached):
                    ids.setdefault((location, _access_settings(result)), set()).add(result.id)
    return [Place(*where, frozenset(run_ids)) for where, run_ids in ids.items()]


def _access_settings(result: Result) -> StoreSettings:
    """The store settings that the run used, whatever the environment says now."""
    values = {name: result.spec[name] for name in ACCESS_SETTINGS if name in result.spec}
    if endpoints := (result.store or {}).get("endpoints"):
        values["endpoint"] = endpoints
    return StoreSettings.parse(values)


@dataclass(frozen=True)
class Cleaner:
    """Finds and removes runs' leftover data. `ended` are runs the user says have ended."""

    results_dirs: Sequence[Path]
    ended: Collection[str] = ()

    def scan(self, places: Iterable[Place]) -> CleanupScan:
        """Find leftover data, without changing anything."""
        scan, liveness = CleanupScan(), Liveness(self.results_dirs, self.ended)
        found: dict[object, Leftover] = {}
        for place in places:
            try:
                work = partial(_search, place, liveness)
                for leftover in run_bounded(work, STALL_SECONDS, place.location):
                    server = place.settings.to_values().get("endpoint") or ()
                    found.setdefault((place.location.path, *server, leftover.run_id), leftover)
            except StorageBenchError as error:
                scan.faults.append(str(error))
        scan.leftovers = sorted(found.values(), key=lambda leftover: leftover.run_id)
        return scan

    def remove(self, scan: CleanupScan) -> CleanupScan:
        """Remove what the scan found, checking again since a reader may have started."""
        after = CleanupScan(faults=list(scan.faults))
        for leftover in scan.leftovers:
            if leftover.marker and not leftover.reason_to_keep:
                reason = Liveness(self.results_dirs, self.ended).reason_to_keep(leftover.marker)
                try:
                    if not reason:
                        place = leftover.place
                        work = partial(
                            remove_left_data, place.location, place.settings, leftover.marker
                        )
                        run_bounded(work, STALL_SECONDS, leftover.place.location)
                    leftover = replace(leftover, reason_to_keep=reason, removed=not reason)
                except StorageBenchError as error:
                    after.faults.append(str(error))
                    leftover = replace(leftover, reason_to_keep="It could not all be removed.")
            after.leftovers.append(leftover)
        return after


def _search(place: Place, liveness: Liveness, progress: Progress) -> list[Leftover]:
    with closing(open_for_clean_up(place.location, place.settings)) as store:
        found: list[Leftover] = []
        for folder in ("", *(f"{name}/" for name in store.list_folders())):
            progress()
            if folder.startswith(DATA_FOLDER_START):
                run_id = folder.removeprefix(DATA_FOLDER_START).removesuffix("/")
                if place.has(run_id):
                    found += _inspect(place, store, run_id, liveness, progress)
            elif (marker := folder_marker(store, folder)) and place.has(marker.id):
                found.append(_measure(place, store, marker, liveness, progress))
        return found


def _inspect(
    place: Place, store: Store, run_id: str, liveness: Liveness, progress: Progress
) -> Iterator[Leftover]:
    progress()
    try:
        content = store.get_metadata(data_prefix(run_id) + MARKER_NAME)
        if content is None:
            return
        marker = Marker.model_validate_json(content)
        re.compile(marker.key_pattern)
    except (ValidationError, re.error, Refused):
        yield Leftover(place, run_id, None, f"Its {MARKER_NAME} cannot be read.")
        return
    if marker.prefix != data_prefix(run_id) or marker.format > MARKER_FORMAT:
        yield Leftover(place, run_id, None, "It was renamed, or a newer release wrote it.")
        return
    yield _measure(place, store, marker, liveness, progress)


def _measure(
    place: Place, store: Store, marker: Marker, liveness: Liveness, progress: Progress
) -> Leftover:
    files = size_bytes = sized_files = other_files = 0
    sizing_until = time.monotonic() + _SIZING_SECONDS
    for key in store.list_keys(marker.prefix):
        progress()
        if not marker.owns(key):
            other_files += 1
        elif key != marker.key:
            files += 1
            if time.monotonic() < sizing_until:
                sized_files += 1
                size_bytes += store.size(key) or 0
    reason = liveness.reason_to_keep(marker)
    return Leftover(
        place, marker.id, marker, reason, files, size_bytes, sized_files == files, other_files
    )
