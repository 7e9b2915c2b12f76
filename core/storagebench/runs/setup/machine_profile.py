"""A hardware profile of the machine that this runs on."""

import subprocess
from contextlib import suppress

import psutil
import tomli_w

from storagebench.cluster.inventory import memory_limit_bytes
from storagebench.units import GIB, count_of

# The rest is left to the system, the ranks and their buffers.
CPU_TIER_SHARE = 0.5
_GPU_QUERY = ("nvidia-smi", "--query-gpu=memory.total,name", "--format=csv,noheader,nounits")


def _nvidia_gpus() -> list[tuple[int, str]]:
    """Each one's memory in MiB and its name; none without a driver that answers."""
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
