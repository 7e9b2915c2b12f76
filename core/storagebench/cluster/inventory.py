"""What a host is, as recorded with each run."""

import os
import platform

import psutil
from pydantic import BaseModel


class Host(BaseModel, frozen=True):
    name: str
    system: str
    kernel: str
    cpus: int | None
    allowed_cpus: int
    memory_bytes: int


def allowed_cpus() -> int:
    """The cores that this process may use, which a launcher or a container may have cut."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def describe_host(name: str) -> Host:
    return Host(
        name=name,
        system=platform.system(),
        kernel=platform.release(),
        cpus=os.cpu_count(),
        allowed_cpus=allowed_cpus(),
        memory_bytes=psutil.virtual_memory().total,
    )
