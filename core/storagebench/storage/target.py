"""What this host can tell about a location without writing to it."""

import os
import shutil
from pathlib import Path

import psutil
from pydantic import BaseModel

from storagebench.storage.location import Location

_MEMORY_FILE_SYSTEMS = ("tmpfs", "ramfs", "devtmpfs")


class Target(BaseModel, frozen=True):
    """None stands for unknown: the location is no folder, or is on another host."""

    location: str
    file_system: str | None = None
    mount_point: str | None = None
    source: str | None = None
    # `major:minor`, where the file system sits on one block device that the kernel counts.
    block_device: str | None = None
    file_system_id: int | None = None
    free_bytes: int | None = None

    @property
    def in_memory(self) -> bool:
        return self.file_system in _MEMORY_FILE_SYSTEMS


def nearest_existing(path: str) -> Path:
    """The path itself or the first of its parents that exists, with links resolved."""
    resolved = Path(os.path.realpath(path))
    return next(place for place in (resolved, *resolved.parents) if os.path.exists(place))


def inspect_target(location: Location) -> Target:
    if not location.is_folder:
        return Target(location=str(location))
    place = nearest_existing(location.path)
    mounts = [m for m in psutil.disk_partitions(all=True) if place.is_relative_to(m.mountpoint)]
    # Of several mounts on one point, the last is the visible one.
    mount = max(reversed(mounts), key=lambda mount: len(mount.mountpoint), default=None)
    device = place.stat().st_dev
    numbers = f"{os.major(device)}:{os.minor(device)}"
    usage = shutil.disk_usage(place)
    return Target(
        location=str(location),
        file_system=mount.fstype if mount else None,
        mount_point=mount.mountpoint if mount else None,
        source=mount.device if mount else None,
        block_device=numbers if os.path.exists(f"/sys/dev/block/{numbers}/stat") else None,
        file_system_id=device,
        # ramfs and some FUSE mounts report no size at all.
        free_bytes=usage.free if usage.total else None,
    )
