"""Appending to `events.jsonl`, following it as it grows, and seeking in it."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from pydantic import ValidationError

from storagebench.errors import Refused
from storagebench.formats.versions import stated_format
from storagebench.runs.record import events
from storagebench.runs.record.state import RunState
from storagebench.units import MIB, format_bytes

SNAPSHOT_SECONDS = 60
LINE_LIMIT_BYTES = 64 * MIB
# Where locks do not work, a log that has been silent for this long has lost its writer.
_SILENCE_SECONDS = 60
_SNAPSHOT_START = b'{"type":"snapshot"'


class EventWriter:
    """Appends events to the log, and keeps it locked so that readers can tell the run is alive."""

    def __init__(self, path: Path, started: events.Started) -> None:
        self.state = RunState(started)
        self._descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
        with suppress(OSError):
            fcntl.flock(self._descriptor, fcntl.LOCK_EX)
        self._unwritten = bytearray()
        self._size_bytes = 0
        self._milestone_offsets: list[int] = []
        self._snapshot_t = 0.0
        self._write(started)

    def append(self, event: events.Event) -> None:
        if not isinstance(event, events.Sample):
            self._milestone_offsets.append(self._size_bytes)
        self._write(event)
        self.state.apply(event)
        if isinstance(event, events.Sample) and event.t - self._snapshot_t >= SNAPSHOT_SECONDS:
            self._snapshot_t = event.t
            self._write(self.state.snapshot(self._milestone_offsets))

    def close(self) -> None:
        self._flush()
        os.close(self._descriptor)

    def _write(self, event: events.Event) -> None:
        line = event.model_dump_json().encode() + b"\n"
        self._size_bytes += len(line)
        self._unwritten += line
        self._flush()

    def _flush(self) -> None:
        # The run may have filled this very disk; the lines wait until its data is removed.
        with suppress(OSError):
            while self._unwritten:
                del self._unwritten[: os.write(self._descriptor, self._unwritten)]


def has_writer(path: Path) -> bool:
    try:
        # Without blocking, as opening a pipe in a damaged folder would never return.
        with open(path, "rb", opener=lambda at, flags: os.open(at, flags | os.O_NONBLOCK)) as log:
            try:
                fcntl.flock(log, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
            except OSError:
                return time.time() - os.fstat(log.fileno()).st_mtime < _SILENCE_SECONDS
    except OSError:
        pass
    return False


class EventReader:
    """Folds a log into `state`, which is None until the run has started."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.state: RunState | None = None
        self._offset = 0

    def advance(self, until_t: float = float("inf")) -> RunState | None:
        """Apply the events that have been appended, up to that time in the run."""
        with suppress(FileNotFoundError), self._open() as log:
            for event, end_offset in self._events(log, self._offset):
                if event.t > until_t:
                    break
                self._offset = end_offset
                if isinstance(event, events.Started):
                    self.state = RunState(event)
                elif self.state:
                    self.state.apply(event)
        return self.state

    def seek(self, t: float = float("inf")) -> RunState | None:
        """Jump to a time, forwards or back, reading only the last minute or two before it."""
        self.state, self._offset = None, 0
        state = self.advance(0)
        if state is None:
            return None
        with self._open() as log:
            found = self._last_snapshot(log, t)
            # One snapshot further back, so that the last minute is there in full.
            if found and (earlier := self._last_snapshot(log, found[0].t - 1)):
                snapshot, self._offset = earlier
                state = self.state = RunState(state.started)
                for offset in snapshot.milestone_offsets:
                    log.seek(offset)
                    if milestone := self._parse(log.readline(LINE_LIMIT_BYTES)):
                        state.apply(milestone)
                    else:
                        state.damaged_lines += 1
                state.apply(snapshot)
        return self.advance(t)

    def _open(self) -> BinaryIO:
        if self.path.exists() and not self.path.is_file():
            raise Refused(f"{self.path} is not a regular file.", "The run folder is damaged.")
        return self.path.open("rb")

    def _events(self, log: BinaryIO, offset: int) -> Iterator[tuple[events.Event, int]]:
        log.seek(offset)
        while line := log.readline(LINE_LIMIT_BYTES):
            if len(line) == LINE_LIMIT_BYTES:
                limit = format_bytes(LINE_LIMIT_BYTES)
                message = f"{self.path} has a line longer than the limit of {limit}."
                raise Refused(message, "The run folder is damaged.")
            if not line.endswith(b"\n"):
                return
            offset += len(line)
            if event := self._parse(line):
                yield event, offset
            else:
                self._offset = offset
                if self.state:
                    self.state.damaged_lines += 1

    def _parse(self, line: bytes) -> events.Event | None:
        try:
            event = events.EVENT_ADAPTER.validate_json(line)
        except ValidationError:
            event = None
        if not self.state and stated_format(line) > events.EVENTS_FORMAT:
            raise Refused(f"A newer release wrote {self.path}.", "Upgrade to open it.")
        return event

    def _last_snapshot(self, log: BinaryIO, t: float) -> tuple[events.Snapshot, int] | None:
        """Bisect for the last snapshot at or before `t`; return it and the offset after it."""
        found = None
        low, high = 0, log.seek(0, os.SEEK_END)
        while low < high:
            middle = log.seek((low + high) // 2)
            line = b""
            while log.tell() < high and not line.startswith(_SNAPSHOT_START):
                line = log.readline(LINE_LIMIT_BYTES)
            whole = line.startswith(_SNAPSHOT_START) and line.endswith(b"\n")
            snapshot = self._parse(line) if whole else None
            if isinstance(snapshot, events.Snapshot) and snapshot.t <= t:
                low = log.tell()
                found = snapshot, low
            else:
                high = middle
        return found
