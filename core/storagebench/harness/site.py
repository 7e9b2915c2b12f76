"""What planning may know about the world. Nothing here writes, or contacts another host."""

import os
from dataclasses import dataclass

import psutil

from storagebench.cluster.inventory import memory_limit_bytes
from storagebench.storage.location import Location
from storagebench.storage.target import Target, inspect_target, nearest_existing
from storagebench.user_folders import user_path
from storagebench.version import APP_NAME


@dataclass(frozen=True)
class Site:
    # False when ranks run elsewhere, so that this host's disks and memory say nothing of theirs.
    on_this_host: bool = True

    def target(self, location: Location) -> Target:
        return inspect_target(location) if self.on_this_host else Target(location=str(location))

    def available_memory_bytes(self) -> int | None:
        if not self.on_this_host:
            return None
        available_bytes = psutil.virtual_memory().available
        return min(available_bytes, memory_limit_bytes() or available_bytes)

    def default_location(self) -> Location:
        """A writable folder on a real disk: the usual temp folder is often memory."""
        folders = (
            str(user_path("cache") / "data"),
            f"/var/tmp/{APP_NAME}-{os.getuid()}",
            f"{APP_NAME}-data",
        )
        for location in (Location("file", os.path.abspath(folder)) for folder in folders):
            writable = os.access(nearest_existing(location.path), os.W_OK)
            if writable and not inspect_target(location).in_memory:
                return location
        return Location("file", folders[0])
