"""The Store on a file system, with its writer and reader."""

import errno
import os
import secrets
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from time import perf_counter_ns

from pydantic import JsonValue

from storagebench.errors import BadSetting, RunFailed
from storagebench.formats.text import read_bytes
from storagebench.measure.meters import CALL_NS, Meters
from storagebench.measure.page_cache import Evictor
from storagebench.storage.location import Location
from storagebench.storage.posix.files import (
    UNSUPPORTED,
    IoMode,
    OpenFile,
    explained,
    failure,
    flush,
    flush_file_system,
    flush_folder,
    wrong_size,
)
from storagebench.storage.settings import StoreSettings
from storagebench.storage.store import (
    MAX_METADATA_BYTES,
    SMALL_REQUEST_BYTES,
    TEMPORARY_ENDING,
    IoConfig,
    StoreContext,
    aligned_chunk_bytes,
)

# Past this many, what is known about folders is forgotten, which only costs repeated calls.
MAX_KNOWN_FOLDERS = 16_384


def plan_file_io(
    settings: StoreSettings,
    location: Location,
    largest_object_bytes: int,
    threads: int,
    buffers: int,
    writers: int,
) -> IoConfig:
    is_direct = settings.io_mode != "buffered"
    if location.scheme == "direct" and not is_direct:
        raise BadSetting(
            "io-mode", "direct:// and --io-mode buffered contradict each other.", "Drop one."
        )
    if sys.platform != "linux":
        settings.refuse_changed("fadvise", reason="on this system")
    if settings.fadvise and is_direct:
        raise BadSetting(
            "fadvise", "--fadvise has no effect on direct I/O.", "Add --io-mode buffered."
        )
    chunk_bytes = aligned_chunk_bytes(settings.chunk_size, largest_object_bytes)
    is_small = chunk_bytes <= SMALL_REQUEST_BYTES
    return IoConfig(threads, chunk_bytes, buffers, suits_one_core=is_small and is_direct)


class FileStore:
    def __init__(
        self, location: Location, settings: StoreSettings, context: StoreContext | None
    ) -> None:
        context = context or StoreContext()
        self.location = location
        asked = "direct" if location.scheme == "direct" else settings.io_mode
        self.mode = IoMode(asked, settings.fadvise or "dontneed", context.report)
        self.shape = context.shape
        self._context = context
        self._made_folders = {location.path}
        self._evictor = Evictor()
        self._folder_flushes = FolderFlushes()
        self._root = os.path.join(location.path, "")

    def open_writer(self, key: str, size_bytes: int) -> "FileWriter":
        shape = self.shape
        path = self.path(key + TEMPORARY_ENDING if shape.renames else key)
        self.make_folder_of(key)
        try:
            file = OpenFile(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, size_bytes, self.mode)
        except OSError as error:
            raise failure("create", path, error) from error
        if size_bytes > shape.chunk_bytes and shape.threads > 1:
            file.expect_parallel_writes()
        return FileWriter(file, shape, self._folder_flushes, self._context.meters)

    def open_reader(self, key: str, size_bytes: int) -> "FileReader":
        path = self.path(key)
        try:
            file = OpenFile(path, os.O_RDONLY, size_bytes, self.mode)
        except OSError as error:
            raise failure("open", path, error) from error
        return FileReader(file, self._context.meters)

    def evict(self, key: str) -> float | None:
        # Metadata goes through the page cache in every mode.
        if self.mode.direct and not key.endswith(".json") and self._evictor.may_skip():
            return None
        path = self.path(key)
        with explained("open", path):
            return self._evictor.evict(path)

    def size(self, key: str) -> int | None:
        path = self.path(key)
        with explained("inspect", path), self._may_be_gone():
            return os.stat(path).st_size
        return None

    def list_keys(self, prefix: str) -> Iterator[str]:
        for entry in self._entries(self.path(prefix)):
            if entry.is_dir(follow_symlinks=False):
                yield from self.list_keys(f"{prefix}{entry.name}/")
            else:
                yield prefix + entry.name

    def list_folders(self) -> Iterator[str]:
        entries = self._entries(self.location.path)
        return (entry.name for entry in entries if entry.is_dir(follow_symlinks=False))

    def delete(self, key: str) -> None:
        path = self.path(key)
        with explained("delete", path), self._may_be_gone():
            os.unlink(path)

    def flush(self) -> None:
        with explained("flush", self.location.path):
            flush_file_system(self.location.path)

    def prune(self, prefix: str, on_progress: Callable[[], None] = lambda: None) -> None:
        self._made_folders = {self.location.path}
        for folder, _, _ in os.walk(self.path(prefix), topdown=False):
            with suppress(OSError):
                os.rmdir(folder)
            on_progress()

    def put_metadata(self, key: str, content: bytes) -> None:
        path = self.path(key)
        draft = f"{path}.{secrets.token_hex(4)}.tmp"
        with explained("write", path):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            try:
                _write_durably(draft, content)
                try:
                    os.replace(draft, path)
                except OSError as error:
                    if error.errno not in (*UNSUPPORTED, errno.EPERM):
                        raise
                    # A mounted bucket cannot rename, but shows a file only once it is whole.
                    _write_durably(path, content)
            finally:
                Path(draft).unlink(missing_ok=True)
            flush_folder(os.path.dirname(path))

    def get_metadata(self, key: str) -> bytes | None:
        if self.size(key) is None:
            return None
        return read_bytes(Path(self.path(key)), MAX_METADATA_BYTES)

    def describe(self) -> dict[str, JsonValue]:
        if self.mode.direct:
            return {"kind": "file", "io_mode": "direct"}
        return {"kind": "file", "io_mode": "buffered", "fadvise": self.mode.fadvise}

    def close(self) -> None:
        pass

    def path(self, key: str) -> str:
        if key.startswith("/") or ".." in key.split("/") or "\0" in key:
            raise RunFailed(f"The key {key!r} points outside {self.location}.")
        return self._root + key

    def packed_paths(self, keys: Sequence[str]) -> bytes:
        """The keys' paths, each ended by NUL."""
        joined = "\0".join(keys)
        # Checking a whole batch at once is several times cheaper.
        if ".." in joined or "\0/" in f"\0{joined}" or joined.count("\0") >= len(keys):
            for key in keys:
                self.path(key)
        return os.fsencode(self._root + joined.replace("\0", f"\0{self._root}") + "\0")

    def make_folder_of(self, key: str) -> None:
        path = self._root + key
        if len(self._made_folders) > MAX_KNOWN_FOLDERS:
            self._made_folders = {self.location.path}
        try:
            self._make_folder(os.path.dirname(path))
        except OSError as error:
            raise failure("create", path, error) from error

    def _make_folder(self, folder: str) -> None:
        """Make a folder, as durably as a write. Ranks race for it, so each flushes its parent.

        The location itself is never made here: if it has vanished, the run must fail.
        """
        if folder not in self._made_folders:
            parent = os.path.dirname(folder)
            self._make_folder(parent)
            with suppress(FileExistsError):
                os.mkdir(folder)
            if self.shape.flushes:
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


def _write_durably(path: str, content: bytes) -> None:
    with open(path, "wb") as file:
        file.write(content)
        file.flush()
        flush(file.fileno())


class FolderFlushes:
    """One flush of a folder serves every file that was created in it before the flush began."""

    def __init__(self) -> None:
        self._latest_began_ns: dict[str, int] = {}
        self._locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)

    def cover(self, folder: str, created_ns: int) -> None:
        if self._latest_began_ns.get(folder, 0) > created_ns:
            return
        if len(self._locks) > MAX_KNOWN_FOLDERS:
            self._latest_began_ns.clear()
            self._locks.clear()
        # Files that became durable together wait for one flush, instead of each starting its own.
        with self._locks[folder]:
            if self._latest_began_ns.get(folder, 0) <= created_ns:
                began_ns = perf_counter_ns()
                flush_folder(folder)
                self._latest_began_ns[folder] = began_ns


class FileWriter:
    def __init__(
        self, file: OpenFile, shape: IoConfig, folder_flushes: FolderFlushes, meters: Meters
    ) -> None:
        self._file = file
        self._path = file.path
        self._shape = shape
        self._folder_flushes = folder_flushes
        self._created_ns = perf_counter_ns()
        self._meters = meters

    def write(self, offset: int, buffer: memoryview, length: int) -> None:
        started_ns = perf_counter_ns()
        try:
            self._file.write(buffer, offset, length)
        except OSError as error:
            raise failure("write", self._file.path, error, self._file.size_bytes) from error
        self._meters.request("write", length, perf_counter_ns() - started_ns)

    def commit(self) -> None:
        started_ns = perf_counter_ns()
        try:
            self._file.trim()
            if self._shape.flushes:
                self._file.make_durable()
            self._file.close()
            if self._shape.renames:
                self._rename()
            if self._shape.flushes:
                self._folder_flushes.cover(os.path.dirname(self._path), self._created_ns)
        except OSError as error:
            raise failure("flush", self._file.path, error, self._file.size_bytes) from error
        self._meters.add(CALL_NS, perf_counter_ns() - started_ns)

    def abort(self) -> None:
        with suppress(OSError):
            self._file.close()
        with suppress(OSError):
            os.unlink(self._path)

    def _rename(self) -> None:
        final_path = self._path.removesuffix(TEMPORARY_ENDING)
        with explained("rename", final_path):
            os.rename(self._path, final_path)
        self._path, self._created_ns = final_path, perf_counter_ns()


class FileReader:
    def __init__(self, file: OpenFile, meters: Meters) -> None:
        self._file = file
        self._size_is_checked = False
        self._meters = meters

    def read(self, offset: int, length: int, buffer: memoryview) -> memoryview:
        started_ns = perf_counter_ns()
        try:
            # Each call hands the interpreter to another thread, so a small object gets only one.
            if length == self._file.size_bytes and self._file.read_whole(buffer):
                data = buffer[:length]
            else:
                data = self._read_part(offset, length, buffer)
        except OSError as error:
            raise failure("read", self._file.path, error) from error
        self._meters.request("read", length, perf_counter_ns() - started_ns)
        return data

    def close(self) -> None:
        self._file.close()

    def _read_part(self, offset: int, length: int, buffer: memoryview) -> memoryview:
        if not self._size_is_checked:
            self._check_size()
        try:
            return self._file.read(buffer, offset, length)
        except OSError:
            # A file that was cut while open is no fault of the device.
            self._check_size()
            raise

    def _check_size(self) -> None:
        found_bytes = os.fstat(self._file.descriptor).st_size
        if found_bytes != self._file.size_bytes:
            raise wrong_size(self._file.path, found_bytes, self._file.size_bytes)
        self._size_is_checked = True
