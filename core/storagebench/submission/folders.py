"""A read-only view of a folder tree. Each folder is listed once, when it is first needed."""

import os
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from storagebench.errors import Refused
from storagebench.formats.tables import printable
from storagebench.formats.text import open_regular


class FolderListing(NamedTuple):
    folders: list[str]
    files: set[str]
    unusable: dict[str, str]
    """Links and special files that are never opened, with the reason for each."""
    error: str | None = None


class Folder:
    """A folder in the tree. `path` is relative to the top and safe to print in findings."""

    def __init__(self, location: str, parent: "Folder | None" = None) -> None:
        self.location = location
        self.name = os.path.basename(location)
        self.parent = parent
        self.top: Folder = parent.top if parent else self
        self.path: str = parent.path_of(self.name) if parent else "."
        self._children: dict[str, Folder] = {}

    def path_of(self, name: str) -> str:
        if not name.isprintable():
            name = printable(name).replace("\n", "\\n").replace("\t", "\\t")
        return f"{self.path}/{name}" if self.parent else name

    def location_of(self, name: str) -> str:
        return f"{self.location}/{name}"

    def __truediv__(self, name: str) -> "Folder":
        """A subfolder; one that is absent, or is a link, lists as empty."""
        if name not in self._children:
            self._children[name] = Folder(os.path.join(self.location, name), self)
        return self._children[name]

    @property
    def exists(self) -> bool:
        return self.listing is not _ABSENT

    @cached_property
    def files(self) -> set[str]:
        return self.listing.files

    @property
    def folder_names(self) -> list[str]:
        """The subfolders' names, sorted, without hidden ones."""
        return [name for name in self.listing.folders if not name.startswith(".")]

    @property
    def folders(self) -> list["Folder"]:
        return [self / name for name in self.folder_names]

    def files_ending(self, suffix: str) -> list[str]:
        return sorted([name for name in self.files if name.endswith(suffix) and name[0] != "."])

    def listed_folders(self) -> Iterator["Folder"]:
        """This folder and those below it that have been listed so far."""
        if "listing" in vars(self):
            yield self
        for child in self._children.values():
            yield from child.listed_folders()

    def head_and_tail(self, name: str, size_bytes: int) -> tuple[bytes, bytes]:
        """The first and last bytes of a file that may be too large to read; empty if unreadable."""
        try:
            with open_regular(self.location_of(name)) as (descriptor, file_bytes):
                head = os.read(descriptor, size_bytes)
                if file_bytes <= size_bytes:
                    return head, head
                return head, os.pread(descriptor, size_bytes, file_bytes - size_bytes)
        except Refused:
            return b"", b""

    @cached_property
    def listing(self) -> FolderListing:
        if (
            self.parent
            and self.name not in self.parent.listing.folders
            and os.path.islink(self.location)
        ):
            return _ABSENT
        listing = FolderListing([], set(), {})
        try:
            with os.scandir(self.location) as entries:
                for entry in entries:
                    if entry.is_file(follow_symlinks=False):
                        listing.files.add(entry.name)
                    elif entry.is_dir(follow_symlinks=False):
                        listing.folders.append(entry.name)
                    elif reason := self._reason_to_skip(entry):
                        listing.unusable[entry.name] = reason
                    else:
                        listing.files.add(entry.name)
        except (FileNotFoundError, NotADirectoryError):
            return _ABSENT
        except OSError as error:
            return FolderListing([], set(), {}, error.strerror)
        listing.folders.sort()
        return listing

    def _reason_to_skip(self, entry: os.DirEntry[str]) -> str | None:
        """Why an entry is not opened; None for a link to a regular file inside the tree."""
        if not entry.is_symlink():
            return "a pipe, socket or device"
        try:
            target = Path(os.path.realpath(entry.path, strict=True))
        except (OSError, RecursionError):
            return "a link that loops or leads nowhere"
        if not target.is_relative_to(self.top.location):
            return "a link that leads out of the tree"
        return None if target.is_file() else "a link to a folder or special file"


_ABSENT = FolderListing([], set(), {})
