"""Hardware profiles: the lowest layer of a run's settings, from a file or from this machine."""

import subprocess
from contextlib import suppress

import psutil
import tomli_w

from storagebench.cluster.inventory import memory_limit_bytes
from storagebench.errors import suggest
from storagebench.runs.setup.preset_files import PresetFault, TomlDocument, find_file
from storagebench.settings import FromHardware
from storagebench.units import GIB, count_of
from storagebench.workloads import WORKLOADS

# How many drives the profile's two storage speeds are the sum of. Only sizing uses it.
DRIVES = "storage-drives"
# The share of memory for the CPU tier. The rest is for the system, the ranks and their buffers.
CPU_TIER_SHARE = 0.5
_GPU_QUERY = ("nvidia-smi", "--query-gpu=memory.total,name", "--format=csv,noheader,nounits")


def hardware_settings() -> list[str]:
    """The settings that a profile may give. A workload takes those that it has a setting for."""
    marked = (entry.spec_type.marked(FromHardware) for entry in WORKLOADS.values())
    return list(dict.fromkeys(flag for flags in marked for flag in flags))


def load_profile(name_or_path: str) -> TomlDocument:
    return check_profile(TomlDocument.read(find_file(name_or_path, "hardware profile")))


def check_profile(profile: TomlDocument) -> TomlDocument:
    profile.check_format("hardware profile")
    known = (*hardware_settings(), DRIVES)
    for key in profile.values:
        if key not in ("format", "description", *known):
            remedy = suggest(key, known)
            raise profile.fault(key, f"A hardware profile has no setting {key}.", remedy)
    if type(drives := profile.values.get(DRIVES, 1)) is not int or not 1 <= drives <= 4096:
        raise profile.fault(DRIVES, f"{DRIVES} cannot be {drives!r}.", "Give a count, 1 to 4096.")
    if not profile.values:
        raise PresetFault(profile.source, None, "The profile is empty.", "Check the file.")
    return profile


def _nvidia_gpus() -> list[tuple[int, str]]:
    """Each GPU's memory in MiB and its name; none without a driver that answers."""
    with suppress(OSError, ValueError, subprocess.SubprocessError):
        answer = subprocess.run(_GPU_QUERY, capture_output=True, text=True, timeout=10, check=True)
        rows = (row.partition(",") for row in answer.stdout.splitlines() if row.strip())
        return [(int(memory), name.strip()) for memory, _, name in rows]
    return []


def profile_of_this_machine() -> str:
    """The text of a profile file. It holds sizes only: speeds have to be measured."""
    total_bytes = psutil.virtual_memory().total
    memory_gib = min(total_bytes, memory_limit_bytes() or total_bytes) / GIB
    gpus = _nvidia_gpus()
    what = f"{len(gpus)}x {gpus[0][1]}" if gpus else "No NVIDIA GPU"
    cores = count_of(psutil.cpu_count() or 1, "core")
    values: dict[str, object] = {"description": f"{what}, {cores}, {memory_gib:.0f} GiB of memory"}
    if gpus:
        values["num-gpus"] = len(gpus)
    values["gpu-mem-gb"] = round(min(gpus)[0] / 1024, 1) if gpus else 0
    values["client-host-memory-in-gb"] = round(memory_gib, 1)
    cpu_tier = tomli_w.dumps({"cpu-mem-gb": round(memory_gib * CPU_TIER_SHARE, 1)})
    return f"{tomli_w.dumps(values)}# The share of memory that the KV cache may use.\n{cpu_tier}"
