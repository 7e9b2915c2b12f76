"""The Store on a file system."""

import errno
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import JsonValue

from storagebench.errors import RunFailed
from storagebench.formats.text import read_bytes
from storagebench.measure import page_cache
from storagebench.storage.call_threads import CallThreads
from storagebench.storage.file_faults import explained, failure
from storagebench.storage.file_io import IoMode, OpenFile, flush, flush_folder
from storagebench.storage.file_objects import FileReader, FileWriter, FolderFlushes
from storagebench.storage.location import Location
from storagebench.storage.settings import StoreSettings
from storagebench.storage.store import NOTE_LIMIT_BYTES, StoreContext


class FileStore:
    keeps_data = True

    def __init__(self, location: Location, settings: StoreSettings, context: StoreContext) -> None:
        self.location = location
        self._context = context
        asked = "direct" if location.scheme == "direct" else settings.io_mode
        self._mode = IoMode(asked, settings.fadvise or "dontneed", context.report)
        threads = context.shape.threads if context.shape.buffers > 1 else 0
        self._threads = CallThreads(threads, "write")
        self._made_folders = {location.path}
        self._evictor = page_cache.Evictor()
        self._folder_flushes = FolderFlushes()
        self._root = os.path.join(location.path, "")

    def open_writer(self, key: str, size_bytes: int) -> FileWriter:
        path = self._path(key)
        try:
            self._make_folder(os.path.dirname(path))
            file = OpenFile(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, self._mode)
        except OSError as error:
            raise failure("create", path, error) from error
        one_chunk = size_bytes <= self._context.shape.chunk_bytes
        if not one_chunk and self._context.shape.threads > 1:
            file.reserve(size_bytes)
        # With one buffer nothing could overlap a write.
        threads = None if one_chunk or self._context.shape.buffers == 1 else self._threads
        return FileWriter(file, size_bytes, threads, self._folder_flushes, self._context.meters)

    def open_reader(self, key: str, size_bytes: int) -> FileReader:
        path = self._path(key)
        try:
            file = OpenFile(path, os.O_RDONLY, self._mode)
        except OSError as error:
            raise failure("open", path, error) from error
        return FileReader(file, size_bytes, self._context.meters)

    def evict(self, key: str) -> float | None:
        # Notes go through the page cache in every mode.
        if self._mode.direct and not key.endswith(".json") and self._evictor.may_skip():
            return None
        path = self._path(key)
        with explained("open", path):
            return self._evictor.evict(path)

    def size(self, key: str) -> int | None:
        path = self._path(key)
        with explained("inspect", path), self._may_be_gone():
            return os.stat(path).st_size
        return None

    def list_keys(self, prefix: str) -> Iterator[str]:
        for entry in self._entries(self._path(prefix)):
            if entry.is_dir(follow_symlinks=False):
                yield from self.list_keys(f"{prefix}{entry.name}/")
            else:
                yield prefix + entry.name

    def list_folders(self) -> Iterator[str]:
        entries = self._entries(self.location.path)
        return (entry.name for entry in entries if entry.is_dir(follow_symlinks=False))

    def delete(self, key: str) -> None:
        path = self._path(key)
        with explained("delete", path), self._may_be_gone():
            os.unlink(path)

    def prune(self, prefix: str) -> None:
        self._made_folders = {self.location.path}
        for folder, _, _ in os.walk(self._path(prefix), topdown=False):
            with suppress(OSError):
                os.rmdir(folder)

    def write_note(self, key: str, content: bytes) -> None:
        path = self._path(key)
        draft = f"{path}.{secrets.token_hex(4)}.tmp"
        with explained("write", path):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            try:
                with open(draft, "xb") as file:
                    file.write(content)
                    file.flush()
                    flush(file.fileno())
                os.replace(draft, path)
            finally:
                Path(draft).unlink(missing_ok=True)
            flush_folder(os.path.dirname(path))

    def read_note(self, key: str) -> bytes | None:
        if self.size(key) is None:
            return None
        return read_bytes(Path(self._path(key)), NOTE_LIMIT_BYTES)

    def describe(self) -> dict[str, JsonValue]:
        if self._mode.direct:
            return {"kind": "file", "io_mode": "direct"}
        return {"kind": "file", "io_mode": "buffered", "fadvise": self._mode.fadvise}

    def close(self) -> None:
        self._threads.close()

    def _path(self, key: str) -> str:
        if key.startswith("/") or ".." in key.split("/"):
            raise RunFailed(f"The key {key!r} points outside {self.location}.")
        return self._root + key

    def _make_folder(self, folder: str) -> None:
        """Ranks race to create folders; each makes the entry durable, whoever won.

        The location itself is never made here: if it has vanished, the run must fail.
        """
        if folder not in self._made_folders:
            parent = os.path.dirname(folder)
            self._make_folder(parent)
            with suppress(FileExistsError):
                os.mkdir(folder)
            flush_folder(parent)
            self._made_folders.add(folder)

    @contextmanager
    def _may_be_gone(self) -> Iterator[None]:
        """Ignore a missing file. NFS answers ESTALE for one that another host has removed."""
        with suppress(FileNotFoundError):
            try:
                yield
            except OSError as error:
                if error.errno != errno.ESTALE:
                    raise
                # Raises if the whole mount is stale, and the run's data may still be there.
                os.stat(self.location.path)

    def _entries(self, folder: str) -> Iterator[os.DirEntry[str]]:
        with explained("list", folder), self._may_be_gone(), os.scandir(folder) as entries:
            yield from entries
