"""A run that is asked for: a workload, its settings, and where they came from."""

import secrets
import time
from dataclasses import dataclass, field
from pathlib import Path

import platformdirs

from storagebench.version import APP_NAME
from storagebench.workload.spec import RunSpec


def default_results_dir() -> Path:
    return platformdirs.user_data_path(APP_NAME) / "runs"


def new_run_id() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}"


@dataclass(frozen=True)
class RunRequest:
    workload: str
    spec: RunSpec
    preset: str | None = None
    hardware: str | None = None
    expected_warnings: tuple[str, ...] = ()
    labels: dict[str, str] = field(default_factory=dict)

    @property
    def results_dir(self) -> Path:
        return Path(self.spec.results_dir or default_results_dir())
