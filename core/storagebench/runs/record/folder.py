"""A run folder: the only link between a run and whatever shows it."""

import os
import signal
import socket
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from storagebench.errors import Refused, RunFailed
from storagebench.formats.outputs import write_atomically
from storagebench.formats.text import read_text
from storagebench.harness.result import RESULT_FORMAT, Result
from storagebench.runs.record.answer import with_answer
from storagebench.runs.record.event_log import EventReader, has_writer
from storagebench.runs.record.summary import build_result
from storagebench.runs.setup.request import batch_id
from storagebench.units import MIB

RESULT_LIMIT_BYTES = 256 * MIB


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def id(self) -> str:
        return self.path.name

    @property
    def spec_path(self) -> Path:
        return self.path / "spec.toml"

    @property
    def events_path(self) -> Path:
        return self.path / "events.jsonl"

    @property
    def log_path(self) -> Path:
        return self.path / "run.log"

    @property
    def result_path(self) -> Path:
        return self.path / "result.json"

    @property
    def batch_lock_path(self) -> Path:
        """The file that a batch keeps locked from its first run to its last."""
        return self.path.parent / f".{batch_id(self.id) or self.id}.lock"

    def batch_is_running(self) -> bool:
        return has_writer(self.batch_lock_path)

    def is_live(self) -> bool:
        return has_writer(self.events_path)

    def reader(self) -> EventReader:
        return EventReader(self.events_path)

    def save_result(self, result: Result) -> None:
        write_atomically(self.result_path, result.model_dump_json(indent=1) + "\n")

    def result(self) -> Result:
        """The stored result; for a running, lost or damaged run, what its events add up to."""
        if stored := self._stored_result():
            return stored
        # Before reading, or a run that ends in between would seem lost.
        live = self.is_live()
        state = self.reader().seek()
        if state is None:
            raise self.unreadable()
        return build_result(state, live=live)

    def unreadable(self) -> Refused:
        if self.events_path.exists():
            cause = f"the first line of {self.events_path.name} is missing or damaged"
            remedy = "Copy the folder again from where the run was made, or delete it."
        else:
            cause, remedy = f"it has no {self.events_path.name}", "Name a run's folder or its id."
        return Refused(f"{self.path} holds no readable run: {cause}.", remedy)

    def deleted(self) -> RunFailed:
        message = f"{self.path} was deleted while in use, and the run's figures with it."
        return RunFailed(message, "Stop a run before you delete its folder.")

    def request_stop(self) -> None:
        """Ask the run's supervisor to stop, as Ctrl-C would."""
        state = self.reader().advance(0)
        if state is None or not (self.is_live() or self.batch_is_running()):
            raise Refused(f"Run {self.id} is not running.")
        host, pid = state.started.supervisor_host, state.started.supervisor_pid
        if host != socket.gethostname():
            raise Refused(f"Run {self.id} was started on {host}.", "Stop it there.")
        try:
            os.kill(pid, signal.SIGTERM)
        except OSError as error:
            raise Refused(f"Cannot stop run {self.id}: {error.strerror}.") from None

    def _stored_result(self) -> Result | None:
        try:
            result = Result.model_validate_json(read_text(self.result_path, RESULT_LIMIT_BYTES))
        except (Refused, ValidationError):
            return None
        if result.format > RESULT_FORMAT:
            raise Refused(f"A newer release wrote {self.result_path}.", "Upgrade to open it.")
        return with_answer(result)
