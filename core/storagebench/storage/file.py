"""The Store on a file system."""

import os
import secrets
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from time import perf_counter_ns

from pydantic import JsonValue

from storagebench.errors import RunFailed
from storagebench.formats.text import read_bytes
from storagebench.measure import page_cache
from storagebench.measure.meters import Meters
from storagebench.storage.buffers import Lease
from storagebench.storage.file_faults import explained
from storagebench.storage.file_io import IoMode, OpenFile, flush, flush_folder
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
        self._threads = ThreadPoolExecutor(context.shape.threads, "write")
        self._made_folders = {location.path}
        self._evictor = page_cache.Evictor()
        self._folder_flushes = _FolderFlushes()

    def open_writer(self, key: str, size_bytes: int) -> "_FileWriter":
        path = self._path(key)
        with explained("create", path):
            self._make_folder(os.path.dirname(path))
            file = OpenFile(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, self._mode)
        one_chunk = size_bytes <= self._context.shape.chunk_bytes
        if not one_chunk and self._context.shape.threads > 1:
            file.reserve(size_bytes)
        threads = None if one_chunk else self._threads
        return _FileWriter(file, size_bytes, threads, self._folder_flushes, self._context.meters)

    def open_reader(self, key: str, size_bytes: int) -> "_FileReader":
        path = self._path(key)
        with explained("open", path):
            file = OpenFile(path, os.O_RDONLY, self._mode)
        return _FileReader(file, size_bytes, self._context.meters)

    def evict(self, key: str) -> float | None:
        path = self._path(key)
        with explained("open", path):
            return self._evictor.evict(path, direct=self._mode.direct)

    def size(self, key: str) -> int | None:
        path = self._path(key)
        with explained("inspect", path), suppress(FileNotFoundError):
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
        with explained("delete", path), suppress(FileNotFoundError):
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
        self._threads.shutdown()

    def _path(self, key: str) -> str:
        if key.startswith("/") or ".." in key.split("/"):
            raise RunFailed(f"The key {key!r} points outside {self.location}.")
        return os.path.join(self.location.path, key)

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

    @staticmethod
    def _entries(folder: str) -> Iterator[os.DirEntry[str]]:
        with explained("list", folder), suppress(FileNotFoundError), os.scandir(folder) as entries:
            yield from entries


class _FolderFlushes:
    """One flush of a folder serves every file that was created in it before the flush began."""

    def __init__(self) -> None:
        self._latest_began_ns: dict[str, int] = {}

    def cover(self, folder: str, created_ns: int) -> None:
        if self._latest_began_ns.get(folder, 0) <= created_ns:
            began_ns = perf_counter_ns()
            flush_folder(folder)
            self._latest_began_ns[folder] = began_ns


class _FileWriter:
    """Without `threads`, writes are made by the caller: one chunk is not worth a hand-over."""

    def __init__(
        self,
        file: OpenFile,
        size_bytes: int,
        threads: ThreadPoolExecutor | None,
        folder_flushes: _FolderFlushes,
        meters: Meters,
    ) -> None:
        self._file = file
        self._size_bytes = size_bytes
        self._threads = threads
        self._folder_flushes = folder_flushes
        self._created_ns = perf_counter_ns()
        self._meters = meters
        self._offset = 0
        self._pending: deque[Future[None]] = deque()

    def append(self, lease: Lease, length: int) -> None:
        offset = self._offset
        self._offset += length
        if self._threads is None:
            self._write(lease, offset, length)
            return
        self._pending.append(self._threads.submit(self._write, lease, offset, length))
        while self._pending and self._pending[0].done():
            self._pending.popleft().result()

    def commit(self) -> None:
        while self._pending:
            self._pending.popleft().result()
        started_ns = perf_counter_ns()
        with explained("flush", self._file.path):
            self._file.make_durable(self._size_bytes)
            self._file.close()
            self._folder_flushes.cover(os.path.dirname(self._file.path), self._created_ns)
        self._meters.add("call_ns", perf_counter_ns() - started_ns)

    def abort(self) -> None:
        wait(self._pending)
        with suppress(OSError):
            self._file.close()
        with suppress(OSError):
            os.unlink(self._file.path)

    def _write(self, lease: Lease, offset: int, length: int) -> None:
        try:
            started_ns = perf_counter_ns()
            with explained("write", self._file.path):
                self._file.write(lease.memory, offset, length)
            self._meters.request("write", length, perf_counter_ns() - started_ns)
        finally:
            lease.release()


class _FileReader:
    def __init__(self, file: OpenFile, size_bytes: int, meters: Meters) -> None:
        self._file = file
        self._size_bytes = size_bytes
        self._size_is_checked = False
        self._meters = meters

    def read(self, offset: int, length: int, buffer: memoryview) -> memoryview:
        with explained("read", self._file.path):
            started_ns = perf_counter_ns()
            # Each call hands the interpreter to another thread, so a small object gets only one.
            if length == self._size_bytes and self._file.read_whole(buffer, length):
                data = buffer[:length]
            else:
                self._check_size()
                data = self._file.read(buffer, offset, length)
        self._meters.request("read", length, perf_counter_ns() - started_ns)
        return data

    def _check_size(self) -> None:
        if self._size_is_checked:
            return
        found_bytes = os.fstat(self._file.descriptor).st_size
        if found_bytes != self._size_bytes:
            raise RunFailed(
                f"{self._file.path} holds {found_bytes:,} bytes, "
                f"but {self._size_bytes:,} were written.",
                "The file was cut short or replaced; write it again.",
            )
        self._size_is_checked = True

    def close(self) -> None:
        self._file.close()
