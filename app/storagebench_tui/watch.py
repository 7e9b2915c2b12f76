"""Following runs through their folders, live or replayed. Nothing here draws."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from storagebench.errors import Refused
from storagebench.harness.result import Result
from storagebench.runs.record.folder import RunFolder
from storagebench.runs.record.state import RunState
from storagebench.runs.record.summary import build_result
from storagebench.runs.running.detached import DetachedBatch
from storagebench.runs.stored.history import list_folders, running_folders

# Up to this far ahead, reading on is quicker than seeking.
_NEAR_SECONDS = 120


@dataclass(frozen=True)
class Frame:
    """One moment of a run, which later events leave alone."""

    state: RunState
    result: Result
    progress: float
    # How far the log goes, and whether more is to come.
    last_t: float
    is_live: bool
    # Whether its supervisor is still at work, on this run or on those after it.
    goes_on: bool
    next_has_started: bool


def live_runs(results_dirs: Sequence[Path]) -> list[tuple[RunFolder, str]]:
    """The latest run of each batch that is going on, with its title."""
    states = ((one, one.reader().advance(0)) for one in running_folders(list_folders(results_dirs)))
    return [(folder, state.started.plan.title) for folder, state in states if state]


class Watch:
    """A run, and those that its supervisor starts after it. One thread at a time may read it."""

    def __init__(self, folders: Sequence[RunFolder], launched: DetachedBatch | None = None) -> None:
        self.folders = list(folders)
        self.launched = launched
        self._folder: RunFolder | None = None
        self._read_at = 0.0

    def following(self, index: int) -> RunFolder | None:
        return self.folders[index + 1] if index + 1 < len(self.folders) else None

    def frame(self, index: int, t: float | None = None) -> Frame | None:
        """That run at that time, or at its latest; None while it has yet to start."""
        folder = self.folders[index]
        if folder != self._folder:
            self._folder, self._head, self._cursor = folder, folder.reader(), folder.reader()
        # Asked first: a run that ends in between must not look lost.
        awaited = self.launched is not None and self.launched.exit_code() is None
        is_live = folder.is_live()
        goes_on = awaited or is_live or folder.batch_is_running()
        if self._head.state and not folder.events_path.exists():
            raise folder.deleted()
        is_near = self._head.state and time.monotonic() - self._read_at < _NEAR_SECONDS
        head = self._head.advance() if is_near else self._head.seek()
        self._read_at = time.monotonic()
        if head is None:
            if goes_on:
                return None
            raise self._never_started(folder)
        if head.started.next_folder and self.following(index) is None:
            self.folders.append(
                RunFolder(folder.path.with_name(Path(head.started.next_folder).name))
            )
        state = head if t is None or t >= head.t else self._rewound(t) or head
        result = build_result(state, live=is_live or state is not head)
        kept = replace(
            state,
            steps=list(state.steps),
            recent=state.recent.copy(),
            timeline=replace(state.timeline, points=list(state.timeline.points)),
        )
        following = self.following(index)
        return Frame(
            kept,
            result,
            state.progress,
            last_t=head.t,
            is_live=is_live and head.ended is None,
            goes_on=goes_on,
            next_has_started=following is not None and following.events_path.exists(),
        )

    def _rewound(self, t: float) -> RunState | None:
        state = self._cursor.state
        is_just_ahead = state is not None and 0 <= t - state.t <= _NEAR_SECONDS
        return self._cursor.advance(t) if is_just_ahead else self._cursor.seek(t)

    def _never_started(self, folder: RunFolder) -> Refused:
        if self.launched:
            return Refused(self.launched.refusal() or "The run was stopped before it began.")
        return folder.unreadable()
