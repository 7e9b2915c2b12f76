"""Whether the data beside a marker may be removed. If unsure, it may not."""

import socket
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

from storagebench.errors import Refused
from storagebench.harness.plan import DATA_FOLDER_START
from storagebench.harness.result import Result
from storagebench.runs.record.folder import RunFolder
from storagebench.runs.running.run_data import Marker
from storagebench.runs.setup.request import batch_id
from storagebench.runs.stored.history import list_folders, read_result, running_folders
from storagebench.settings import ReadsRun
from storagebench.workloads import find_workload

# A running supervisor writes twice a second; the rest allows for clocks and cached attributes.
_RECENT_SECONDS = 120
# A process's start time moves when the clock is set.
_SAME_START_SECONDS = 3600


class Liveness:
    """A snapshot of which runs are alive. `ended` are runs that the user says have ended."""

    def __init__(self, results_dirs: Sequence[Path], ended: Collection[str] = ()) -> None:
        self._results_dirs = results_dirs
        self._ended = ended
        self._running_in = cache(_running_in)

    def reason_to_keep(self, marker: Marker) -> str | None:
        if marker.user not in (None, psutil.Process().username()):
            return f"It belongs to the user {marker.user}."
        homes = dict.fromkeys([Path(marker.run_folder).parent, *self._results_dirs])
        folders = [RunFolder(Path(marker.run_folder)), *(RunFolder(h / marker.id) for h in homes)]
        if any(folder.is_live() for folder in folders):
            return "The run is live."
        for folder, result in (run for home in homes for run in self._running_in(home)):
            if result and marker.id in _runs_read_by(result):
                return f"Run {folder.id} is reading it."
            if batch_id(folder.id) == (batch_id(marker.id) or marker.id):
                return "Its series is still running."
        results = (result for result in map(_result, dict.fromkeys(folders)) if result)
        if any(r.id == marker.id and r.status not in ("running", "lost") for r in results):
            return None
        return self._without_an_end(marker, folders)

    def _without_an_end(self, marker: Marker, folders: list[RunFolder]) -> str | None:
        host = marker.supervisor_host
        if host == socket.gethostname() and marker.supervisor_pid:
            return "The run is live." if _supervisor_lives(marker) else None
        # Not every shared file system shows another host's lock.
        if any(map(_written_recently, folders)):
            return f"The run seems live on {host}."
        if marker.id in self._ended:
            return None
        return (
            f"It was started on {host}, and nothing here shows that it has ended. "
            f"Clean up there or, if you know that it has, add --ended {marker.id}"
        )


def _runs_read_by(result: Result) -> list[str]:
    flags = find_workload(result.workload).spec_type.marked(ReadsRun)
    named = [str(result.spec.get(flag, "")).removeprefix(DATA_FOLDER_START) for flag in flags]
    # A plan states the run whose data it found by itself.
    return [*named, str((result.plan.model_extra or {}).get("reads_run"))]


def _result(folder: RunFolder) -> Result | None:
    with suppress(Refused):
        return read_result(folder)
    return None


def _running_in(results_dir: Path) -> list[tuple[RunFolder, Result | None]]:
    with suppress(Refused):
        return [
            (folder, _result(folder)) for folder in running_folders(list_folders([results_dir]))
        ]
    return []


def _written_recently(folder: RunFolder) -> bool:
    with suppress(OSError):
        return time.time() - folder.events_path.stat().st_mtime < _RECENT_SECONDS
    return False


def _supervisor_lives(marker: Marker) -> bool:
    try:
        process = psutil.Process(marker.supervisor_pid)
        age_gap_seconds = abs(process.create_time() - (marker.supervisor_started_at or 0))
        return process.status() != psutil.STATUS_ZOMBIE and age_gap_seconds < _SAME_START_SECONDS
    except psutil.AccessDenied:
        return True
    except (psutil.NoSuchProcess, ValueError, OverflowError):
        return False
