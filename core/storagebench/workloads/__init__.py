"""The workloads, by name. Each is imported only when it is used."""

from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any

from storagebench.errors import Refused, suggest

if TYPE_CHECKING:
    from storagebench.harness.seam import Workload
    from storagebench.harness.spec import RunSpec


@dataclass(frozen=True)
class WorkloadEntry:
    name: str
    # The command that runs it, and the settings that follow that command without a flag.
    command: tuple[str, ...]
    package: str
    spec_class: str
    # The setting that `--target` stands for.
    location_setting: str
    positional: tuple[str, ...] = ()

    @property
    def spec_type(self) -> "type[RunSpec]":
        module = import_module(f"storagebench.workloads.{self.package}.spec")
        spec_type: type[RunSpec] = getattr(module, self.spec_class)
        return spec_type

    @property
    def workload(self) -> "Workload[Any, Any]":
        workload: Workload[Any, Any] = import_module(
            f"storagebench.workloads.{self.package}.workload"
        ).WORKLOAD
        return workload


_ENTRIES = (
    WorkloadEntry(
        "checkpointing",
        ("checkpointing", "run"),
        "checkpoint",
        "CheckpointSpec",
        "checkpoint-folder",
    ),
    WorkloadEntry("kvcache", ("kvcache", "run"), "kvcache", "KvCacheSpec", "cache-dir"),
    WorkloadEntry(
        "kvcache-replay",
        ("kvcache", "replay"),
        "replay",
        "ReplaySpec",
        "cache-dir",
        ("trace",),
    ),
    WorkloadEntry("objects", ("objects", "run"), "objects", "ObjectsSpec", "location"),
)
WORKLOADS = {entry.name: entry for entry in _ENTRIES}


def find_workload(name: str) -> WorkloadEntry:
    try:
        return WORKLOADS[name.lower()]
    except KeyError:
        raise Refused(f"There is no workload {name!r}.", suggest(name, WORKLOADS)) from None
