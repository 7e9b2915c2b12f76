"""A run that is asked for: a workload, its settings, and where they came from."""

import os
import re
import secrets
import time
from dataclasses import dataclass, field
from pathlib import Path

from storagebench.errors import Refused
from storagebench.harness.spec import RunSpec
from storagebench.settings import absolute_path
from storagebench.user_folders import user_path
from storagebench.workloads import find_workload

_RUN_ID = re.compile(r"(\d{8}-\d{6}-[0-9a-f]{6})(?:-\d+)?")


def default_results_dir() -> Path:
    return user_path("data") / "runs"


def existing_results_dir(given: str | None) -> Path:
    """The results folder to read. A missing one is refused, so a typo does not look empty."""
    if given is None:
        return default_results_dir()
    if not (given.strip() and os.path.isdir(path := absolute_path(given))):
        raise Refused(f"--results-dir {given} is not a folder.", "Check the path.")
    return Path(path)


def new_run_id() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}"


def batch_id(run_id: str) -> str | None:
    """The part of a run id that its whole batch shares; None if it is not a run id."""
    match = _RUN_ID.fullmatch(run_id)
    return match[1] if match else None


@dataclass(frozen=True)
class RunRequest:
    workload: str
    spec: RunSpec
    preset: str | None = None
    hardware: str | None = None
    expected_warnings: tuple[str, ...] = ()
    labels: dict[str, str] = field(default_factory=dict)
    # How long a batch waits before it starts this run.
    pause_seconds: float = 0
    # Files that the settings came from and no longer name, each with the flag that named it.
    sources: dict[Path, str] = field(default_factory=dict, compare=False)

    @property
    def targets(self) -> list[str]:
        """The locations that its settings name; none if it takes the default."""
        given = self.spec.to_values().get(find_workload(self.workload).location_setting) or []
        return [given] if isinstance(given, str) else given

    @property
    def results_dir(self) -> Path:
        return Path(self.spec.results_dir or default_results_dir())
