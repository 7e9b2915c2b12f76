"""The registry of workloads. It is text only, so that each is imported only when it is used."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, NamedTuple

from storagebench.errors import Refused, suggest

if TYPE_CHECKING:
    from storagebench.harness.base import Workload
    from storagebench.harness.command import Command
    from storagebench.harness.spec import RunSpec


@dataclass(frozen=True)
class WorkloadEntry:
    name: str
    command: tuple[str, str]
    help: str
    # A package with spec.py, workload.py and, if it has further commands, commands.py.
    package: str
    spec_class: str
    # The settings that follow the command without a flag.
    positional: tuple[str, ...] = ()
    # For narrow lists.
    short_name: str | None = None
    # The `Workload` in workload.py, for a package that has several.
    instance: str = "WORKLOAD"

    def _import(self, module: str, name: str) -> Any:
        return getattr(import_module(f"{self.package}.{module}", __name__), name)

    @cached_property
    def spec_type(self) -> "type[RunSpec]":
        spec_type: type[RunSpec] = self._import("spec", self.spec_class)
        return spec_type

    @cached_property
    def workload(self) -> "Workload[Any, Any, Any]":
        workload: Workload[Any, Any, Any] = self._import("workload", self.instance)
        return workload

    @property
    def commands(self) -> "tuple[Command, ...]":
        has_any = find_spec(f"{self.package}.commands", __name__)
        return tuple(self._import("commands", "COMMANDS")) if has_any else ()

    @cached_property
    def location_setting(self) -> str:
        """The setting that `--target` stands for."""
        from storagebench.settings import Target

        return next(iter(self.spec_type.marked(Target)))


_ENTRIES = (
    WorkloadEntry(
        "checkpointing",
        ("checkpointing", "run"),
        "Write checkpoints and read them back.",
        ".checkpoint",
        "CheckpointSpec",
        short_name="ckpt",
    ),
    WorkloadEntry(
        "kvcache",
        ("kvcache", "run"),
        "Serve requests through the tiers, or trace that without I/O.",
        ".kvcache",
        "KvCacheSpec",
        short_name="kv",
    ),
    WorkloadEntry(
        "kvcache-replay",
        ("kvcache", "replay"),
        "Play an I/O trace's storage tier against a real target.",
        ".replay",
        "ReplaySpec",
        positional=("trace",),
        short_name="replay",
    ),
    WorkloadEntry(
        "objects",
        ("objects", "run"),
        "Put unique objects, then get them back.",
        ".objects",
        "ObjectsSpec",
    ),
    WorkloadEntry(
        "training",
        ("training", "run"),
        "Feed emulated accelerators from a dataset, and see how busy they stay.",
        ".training",
        "TrainingSpec",
        short_name="train",
    ),
    WorkloadEntry(
        "training-datagen",
        ("training", "datagen"),
        "Write a training dataset, or finish one.",
        ".training",
        "DatagenSpec",
        short_name="datagen",
        instance="DATAGEN",
    ),
)
WORKLOADS = {entry.name: entry for entry in _ENTRIES}
# The help of a command's first word. A group that is not listed has its first workload's.
_GROUP_HELP = {
    "checkpointing": "Save and restore LLM checkpoints.",
    "kvcache": "KV-cache tiering over GPU, CPU and storage: run, size and replay.",
    "objects": "Put and get many objects.",
    "training": "Feed training: size a dataset, write it, and find how many accelerators it feeds.",
}


@dataclass(frozen=True)
class Topic:
    """A question on the app's opening screen.

    A command answers it, or a run of a preset, or with neither the check of a submission.
    """

    question: str
    takes: str
    about: str
    preset: str | None = None
    command: str | None = None
    # The flags that the form begins with, and their first values. A preset's are for all its runs.
    inputs: Mapping[str, str] = field(default_factory=dict)
    # The inputs whose first values give way once another flag is given.
    replaces: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    # Whether the command can take seconds.
    is_heavy: bool = False


class SpeedRun(NamedTuple):
    """The run that measures a drive for an advice."""

    workload: str
    preset: str
    about: str


SPEED_RUN = SpeedRun(
    "checkpointing", "quickstart", "A short run writes 3 GiB there, reads it back and removes it."
)
TOPICS = (
    Topic(
        "How fast is this storage?",
        "a minute",
        "Writes and reads a few GiB in a folder or bucket, as checkpoints and as a KV cache.",
        preset="quickstart",
    ),
    Topic(
        "What should I buy for KV-cache offload?",
        "no I/O",
        "Compares RAM and drives for your model and traffic: first token, drive life and cost.",
        command="kvcache advise",
        inputs={
            "hardware": "8xh200-tp8",
            "model": "llama3.1-70b-instruct",
            "request-trace": "",
            "request-rate": "1",
            "duration": "30m",
            **dict.fromkeys(("cpu-mem-gb", "drive-read-speed", "drive-write-speed"), ""),
            **dict.fromkeys(("drive-capacity", "drive-cost", "measured"), ""),
        },
        replaces={
            "request-trace": ("request-rate", "duration"),
            "measured": ("drive-read-speed", "drive-write-speed"),
        },
        is_heavy=True,
    ),
    Topic(
        "Does this drive keep up with my inference node?",
        "minutes",
        "Gives a drive the KV-cache traffic of vLLM on your node, and reports its headroom.",
        preset="vllm-8xh200",
    ),
    Topic(
        "What will checkpoints cost my training job?",
        "no I/O",
        "Works out the stall, the best interval, the money lost, and the speed that you need.",
        command="checkpointing advise",
        inputs={
            "model": "llama3-70b",
            "num-gpus": "1024",
            **dict.fromkeys(("write-speed", "read-speed", "mtbf", "target-goodput"), ""),
            **dict.fromkeys(("gpu-hour-cost", "measured"), ""),
        },
        replaces={"measured": ("write-speed", "read-speed")},
    ),
    Topic(
        "How many accelerators can this storage feed?",
        "minutes",
        "Writes a small dataset, and adds emulated accelerators until they wait for data.",
        preset="train-small",
        inputs={"find-max-accelerators": "on"},
    ),
    Topic(
        "Is my MLPerf submission valid?",
        "seconds",
        "Checks a folder of MLPerf Storage results against the rules, and says what to mend.",
    ),
)


def command_groups() -> dict[str, str]:
    """The first words of the workloads' commands, with their help."""
    groups: dict[str, str] = {}
    for entry in WORKLOADS.values():
        groups.setdefault(entry.command[0], _GROUP_HELP.get(entry.command[0], entry.help))
    return groups


def find_workload(name: str) -> WorkloadEntry:
    try:
        return WORKLOADS[name.lower()]
    except KeyError:
        raise Refused(f"There is no workload {name!r}.", suggest(name, WORKLOADS)) from None


def find_command(name: str) -> "Command":
    """A command that starts no run, by its words: `kvcache datasize`."""
    known = {" ".join(one.words): one for entry in WORKLOADS.values() for one in entry.commands}
    if name not in known:
        raise Refused(f"There is no command {name!r}.", suggest(name, known))
    return known[name]
