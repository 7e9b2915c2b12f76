"""The last run that was asked for and refused, so that the gate takes no older run for it.

A refused run leaves nothing in its results folder, so the note is kept in the user's data folder.
"""

import hashlib
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import ValidationError

from storagebench.bounded import run_bounded
from storagebench.errors import Refused, StorageBenchError
from storagebench.formats.outputs import write_atomically
from storagebench.harness.result import Record
from storagebench.runs.setup.presets import load_preset
from storagebench.runs.setup.request import default_results_dir

_RESOLVE_SECONDS = 2


class Refusal(Record):
    # When the command began. A run that it did make started later.
    asked_at: float
    message: str


@contextmanager
def refusal_noted(results_dir: object, preset: str | None) -> Iterator[None]:
    """Record a refusal of the command inside. The arguments are not validated yet."""
    asked_at = time.time()
    try:
        yield
    except StorageBenchError as error:
        note = Refusal(asked_at=asked_at, message=error.message.encode(errors="replace").decode())
        with suppress(OSError, ValueError, StorageBenchError):
            for folder in _results_dirs(results_dir, preset):
                path = _note_path(folder)
                path.parent.mkdir(parents=True, exist_ok=True)
                write_atomically(path, note.model_dump_json())
        raise


def last_refusal(results_dir: Path) -> Refusal | None:
    try:
        return Refusal.model_validate_json(_note_path(results_dir).read_bytes())
    except (OSError, ValidationError, Refused):
        return None


def _results_dirs(given: object, preset_name: str | None) -> set[Path]:
    names = [given]
    if preset_name and not given:
        with suppress(Refused):
            preset = load_preset(preset_name)
            names = [(preset.shared | run.values).get("results-dir") for run in preset.runs]
    return {Path(os.path.expanduser(str(n))) if n else default_results_dir() for n in names}


def _note_path(results_dir: Path) -> Path:
    # The run may have been refused because this folder's mount hangs.
    resolved = run_bounded(lambda _: os.path.realpath(results_dir), _RESOLVE_SECONDS, results_dir)
    name = hashlib.sha256(os.fsencode(resolved)).hexdigest()[:16]
    return default_results_dir().with_name("refusals") / f"{name}.json"
