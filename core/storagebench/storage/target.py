"""What this host can tell about a location without writing to it."""

import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

import psutil
from pydantic import BaseModel

from storagebench.checks import Finding
from storagebench.storage.checks import NEW_TARGET
from storagebench.storage.kinds import KIND_OF_SCHEME
from storagebench.storage.location import Location

_MEMORY_FILE_SYSTEMS = ("tmpfs", "ramfs", "devtmpfs")
NETWORK_FILE_SYSTEMS = ("nfs", "nfs4", "cifs", "smb3", "lustre", "ceph", "gpfs", "beegfs", "wekafs")
# These cache file data outside the page cache, where mincore cannot see it.
OWN_CACHE_FILE_SYSTEMS = ("zfs", "fuse.zfs", "gpfs", "beegfs")


class TargetInfo(BaseModel, frozen=True):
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
    def keeps_data(self) -> bool:
        kind = KIND_OF_SCHEME.get(self.location.partition("://")[0])
        return kind is None or kind.keeps_data

    @property
    def is_remote(self) -> bool:
        kind = KIND_OF_SCHEME.get(self.location.partition("://")[0])
        return kind is not None and kind.is_remote

    @property
    def in_memory(self) -> bool:
        return self.file_system in _MEMORY_FILE_SYSTEMS


def nearest_existing(path: str) -> Path:
    """The path itself or the first of its parents that exists, with links resolved."""
    resolved = Path(os.path.realpath(path))
    return next(place for place in (resolved, *resolved.parents) if os.path.exists(place))


def missing_folders(location: Location) -> list[Path]:
    """The folders that writing to a location will create, deepest first."""
    if not location.kind.is_local_path:
        return []
    path = Path(location.path)
    return [folder for folder in (path, *path.parents) if not os.path.lexists(folder)]


def inspect_target(location: Location) -> TargetInfo:
    if not location.kind.is_local_path:
        return TargetInfo(location=str(location))
    place = nearest_existing(location.path)
    mounts = [m for m in psutil.disk_partitions(all=True) if place.is_relative_to(m.mountpoint)]
    # Of several mounts on one point, the last is the visible one.
    mount = max(reversed(mounts), key=lambda mount: len(mount.mountpoint), default=None)
    device = place.stat().st_dev
    numbers = f"{os.major(device)}:{os.minor(device)}"
    usage = shutil.disk_usage(place)
    return TargetInfo(
        location=str(location),
        file_system=mount.fstype if mount else None,
        mount_point=mount.mountpoint if mount else None,
        source=mount.device if mount else None,
        block_device=numbers if os.path.exists(f"/sys/dev/block/{numbers}/stat") else None,
        file_system_id=device,
        # ramfs and some FUSE mounts report no size at all.
        free_bytes=usage.free if usage.total else None,
    )


def check_new_targets(locations: Iterable[Location], default: Location) -> Iterator[Finding]:
    """Warn of each folder that must be created: after a typo it lands on another file system."""
    for location in locations:
        if location != default and (missing := missing_folders(location)):
            target = inspect_target(location)
            yield NEW_TARGET.flag(
                f"{missing[-1]} does not exist, so the run creates its target on the "
                f"{target.file_system or 'unknown'} file system at {target.mount_point or '/'}.",
                path=target.location,
                found=target.file_system,
            )
