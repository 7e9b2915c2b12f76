"""Writing and reading one object of the file store."""

import os
import queue
import threading
from collections import defaultdict
from contextlib import suppress
from functools import partial
from time import perf_counter_ns

from storagebench.errors import RunFailed
from storagebench.measure.meters import Meters
from storagebench.storage.buffers import Lease
from storagebench.storage.call_threads import CallThreads
from storagebench.storage.file_faults import failure
from storagebench.storage.file_io import OpenFile, flush_folder


class FolderFlushes:
    """One flush of a folder serves every file that was created in it before the flush began."""

    def __init__(self) -> None:
        self._latest_began_ns: dict[str, int] = {}
        self._locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)

    def cover(self, folder: str, created_ns: int) -> None:
        if self._latest_began_ns.get(folder, 0) > created_ns:
            return
        # Files that became durable together wait for one flush, instead of each starting its own.
        with self._locks[folder]:
            if self._latest_began_ns.get(folder, 0) <= created_ns:
                began_ns = perf_counter_ns()
                flush_folder(folder)
                self._latest_began_ns[folder] = began_ns


class FileWriter:
    """Without `threads`, writes are made by the caller: one chunk is not worth a hand-over."""

    def __init__(
        self,
        file: OpenFile,
        size_bytes: int,
        threads: CallThreads | None,
        folder_flushes: FolderFlushes,
        meters: Meters,
    ) -> None:
        self._file = file
        self._size_bytes = size_bytes
        self._threads = threads
        self._folder_flushes = folder_flushes
        self._created_ns = perf_counter_ns()
        self._meters = meters
        self._offset = 0
        self._pending = 0
        self._outcomes: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()

    def append(self, lease: Lease, length: int) -> None:
        offset = self._offset
        self._offset += length
        if self._threads is None:
            self._write(lease, offset, length)
            return
        self._pending += 1
        self._threads.submit(partial(self._write_and_report, lease, offset, length))
        while not self._outcomes.empty():
            self._await_write()

    def commit(self) -> None:
        while self._pending:
            self._await_write()
        started_ns = perf_counter_ns()
        try:
            self._file.make_durable(self._size_bytes)
            self._file.close()
            self._folder_flushes.cover(os.path.dirname(self._file.path), self._created_ns)
        except OSError as error:
            raise failure("flush", self._file.path, error) from error
        self._meters.add("call_ns", perf_counter_ns() - started_ns)

    def abort(self) -> None:
        while self._pending:
            with suppress(Exception):
                self._await_write()
        with suppress(OSError):
            self._file.close()
        with suppress(OSError):
            os.unlink(self._file.path)

    def _await_write(self) -> None:
        error = self._outcomes.get()
        self._pending -= 1
        if error:
            raise error

    def _write_and_report(self, lease: Lease, offset: int, length: int) -> None:
        try:
            self._write(lease, offset, length)
        except BaseException as error:  # noqa: BLE001 - raised again in the caller's thread
            self._outcomes.put(error)
        else:
            self._outcomes.put(None)

    def _write(self, lease: Lease, offset: int, length: int) -> None:
        try:
            started_ns = perf_counter_ns()
            self._file.write(lease.memory, offset, length)
            self._meters.request("write", length, perf_counter_ns() - started_ns)
        except OSError as error:
            raise failure("write", self._file.path, error) from error
        finally:
            lease.release()


class FileReader:
    def __init__(self, file: OpenFile, size_bytes: int, meters: Meters) -> None:
        self._file = file
        self._size_bytes = size_bytes
        self._size_is_checked = False
        self._meters = meters

    def read(self, offset: int, length: int, buffer: memoryview) -> memoryview:
        started_ns = perf_counter_ns()
        try:
            # Each call hands the interpreter to another thread, so a small object gets only one.
            if length == self._size_bytes and self._file.read_whole(buffer, length):
                data = buffer[:length]
            else:
                data = self._read_part(offset, length, buffer)
        except OSError as error:
            raise failure("read", self._file.path, error) from error
        self._meters.request("read", length, perf_counter_ns() - started_ns)
        return data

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
        if found_bytes != self._size_bytes:
            raise RunFailed(
                f"{self._file.path} holds {found_bytes:,} bytes, "
                f"but {self._size_bytes:,} were written.",
                "The file was cut short or replaced; write it again.",
            )
        self._size_is_checked = True

    def close(self) -> None:
        self._file.close()
