"""One open file, direct or buffered: alignment, short transfers, hints, durability and errors."""

import ctypes
import errno
import fcntl
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from storagebench.checks import Finding
from storagebench.errors import Refused, RunFailed
from storagebench.storage.checks import IO_MODE
from storagebench.storage.store import ALIGNMENT_BYTES, align_up
from storagebench.storage.target import nearest_existing
from storagebench.units import format_bytes

# What a file system answers to a call that it does not offer.
UNSUPPORTED = (errno.ENOTSUP, errno.ENOSYS, errno.EINVAL)
# How long a refused write waits to see whether the file's first chunk is refused too.
_FIRST_CHUNK_SECONDS = 2
_BUCKET_MOUNT = (
    "A mounted bucket may take only writes in order, and no truncation; "
    "use --io-threads 1 --io-mode buffered, or the bucket's own s3:// address."
)
_NO_ROOM = "Free some space, make the run smaller, or choose another target."
_NO_PERMISSION = "Choose a folder that this user may use."
_GONE = "Check that the target is still mounted and that nothing else removes files from it."
_REMEDIES = {
    errno.ENOSPC: _NO_ROOM,
    errno.EDQUOT: _NO_ROOM,
    errno.EFBIG: "Raise the file size limit (ulimit -f), or make the run smaller.",
    errno.EACCES: _NO_PERMISSION,
    errno.EPERM: _NO_PERMISSION,
    errno.EROFS: "Mount the target writable, or choose another.",
    errno.ENOENT: _GONE,
    errno.ESTALE: _GONE,
    errno.ENOTDIR: "Choose a folder, not a file.",
    errno.EMFILE: "Raise the limit on open files (ulimit -n).",
}
_libc = ctypes.CDLL(None, use_errno=True)


def wrong_size(path: str, found_bytes: int, size_bytes: int) -> RunFailed:
    return RunFailed(
        f"{path} holds {found_bytes:,} bytes, but {size_bytes:,} were written.",
        "The file was cut short or replaced; write it again.",
    )


def ends_early(offset: int, size_bytes: int) -> OSError:
    return OSError(errno.EIO, f"it ends early, after {offset:,} of its {size_bytes:,} bytes")


def no_progress() -> OSError:
    return OSError(errno.EIO, "the file system accepts no more data")


def failure(action: str, path: str, error: OSError, size_bytes: int | None = None) -> RunFailed:
    remedy = _REMEDIES.get(error.errno or 0, "Check the device and the kernel's log.")
    if action in ("write", "flush") and error.errno in (*UNSUPPORTED, errno.EPERM):
        remedy = _BUCKET_MOUNT
    if action == "rename" and error.errno in (*UNSUPPORTED, errno.EPERM):
        remedy = "A mounted bucket may not rename files; use --publish in-place."
    cause = f"{error.strerror or error}"
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        cause += _room_left(path, size_bytes)
    return RunFailed(f"Cannot {action} {path}: {cause}.", remedy)


def _room_left(path: str, size_bytes: int | None) -> str:
    needs = "" if size_bytes is None else f"the file needs {format_bytes(size_bytes)}, and "
    try:
        status = os.statvfs(nearest_existing(path))
    except OSError:
        return ""
    free = format_bytes(status.f_bavail * status.f_frsize)
    total = format_bytes(status.f_blocks * status.f_frsize)
    inodes = ", but no inode" if status.f_files and not status.f_favail else ""
    return f" ({needs}its file system has {free} of {total} free{inodes})"


@contextmanager
def explained(action: str, path: str) -> Iterator[None]:
    """Turn an OSError into `failure`. Calls made for every chunk use a cheaper `try` instead."""
    try:
        yield
    except OSError as error:
        raise failure(action, path, error) from error


class IoMode:
    """Whether a store's files use direct I/O. In auto mode, the first refusal ends it for all."""

    def __init__(self, asked: str, fadvise: str, report: Callable[[Finding], None]) -> None:
        self.direct = asked != "buffered"
        self.fadvise = fadvise
        self.direct_is_accepted = False
        self._may_fall_back = asked == "auto"
        self._report = report
        self._was_refused = threading.Event()

    def fall_back(self, path: str, *, may_be_order: bool = False) -> bool:
        """Switch to buffered I/O after a direct call was refused; False if that was not the cause.

        A mounted bucket gives the same error for a write that is out of order. It accepts the
        first chunk, though, which a file system without direct I/O does not.
        """
        if may_be_order and not self._was_refused.wait(_FIRST_CHUNK_SECONDS):
            return False
        self._was_refused.set()
        if not self._may_fall_back:
            raise Refused(
                f"The file system of {path} refuses direct I/O.", "Use --io-mode auto or buffered."
            )
        if self.direct:
            self.direct = False
            self._report(
                IO_MODE.flag(
                    "The file system refuses direct I/O, so buffered I/O was used.",
                    expected="direct",
                    found="buffered",
                )
            )
        return True


class OpenFile:
    def __init__(self, path: str, flags: int, size_bytes: int, mode: IoMode) -> None:
        self.path = path
        self.size_bytes = size_bytes
        self._may_be_unordered = False
        self._mode = mode
        if mode.direct and mode.direct_is_accepted and sys.platform == "linux":
            self.descriptor = os.open(path, flags | os.O_DIRECT, 0o666)
            self.direct = True
            return
        # Opened buffered and then switched: a refused O_DIRECT open may still create the file.
        self.descriptor = os.open(path, flags, 0o666)
        try:
            self.direct = mode.direct and self._try_direct()
            if not self.direct and mode.fadvise == "sequential" and sys.platform == "linux":
                os.posix_fadvise(self.descriptor, 0, 0, os.POSIX_FADV_SEQUENTIAL)
        except BaseException:
            self.close()
            raise

    def expect_parallel_writes(self) -> None:
        """Allocate the blocks, as direct writes that extend a file go one at a time.

        Not `os.posix_fallocate`: where the call is missing, that writes to every block instead.
        A failure is left for the writes to find.
        """
        if self.direct and sys.platform == "linux":
            size = ctypes.c_int64(align_up(self.size_bytes))
            has_failed = _libc.fallocate(self.descriptor, 0, ctypes.c_int64(0), size)
            # A file system that can allocate takes writes in any order.
            self._may_be_unordered = bool(has_failed)

    def write(self, buffer: memoryview, offset: int, length: int) -> None:
        """Write `length` bytes. Direct I/O pads the last block; `trim` cuts it."""
        done = 0
        while done < length:
            direct = self.direct
            end = align_up(length) if direct else length
            moved = self._attempt(os.pwritev, buffer[done:end], offset + done, direct)
            if moved is None:
                continue
            if direct:
                moved -= moved % ALIGNMENT_BYTES
            if moved == 0:
                raise no_progress()
            done += moved
        self._drop_pages(offset, length)

    def read(self, buffer: memoryview, offset: int, length: int) -> memoryview:
        lead = offset % ALIGNMENT_BYTES if self.direct else 0
        wanted = lead + length
        done = 0
        while done < wanted:
            direct = self.direct
            start = done - done % ALIGNMENT_BYTES if direct else done
            end = align_up(wanted) if direct else wanted
            moved = self._attempt(os.preadv, buffer[start:end], offset - lead + start, direct)
            if moved is None:
                continue
            if start + moved <= done:
                raise ends_early(offset - lead + done, self.size_bytes)
            done = start + moved
        self._drop_pages(offset, length)
        return buffer[lead:wanted]

    def read_whole(self, buffer: memoryview) -> bool:
        """Read the file in one call that asks for more; False unless it ends where it should."""
        part = buffer[: align_up(self.size_bytes + 1)]
        if self._attempt(os.preadv, part, 0, self.direct) != self.size_bytes:
            return False
        self._drop_pages(0, 0)
        return True

    def trim(self) -> None:
        size_bytes = self.size_bytes
        if size_bytes % ALIGNMENT_BYTES and os.fstat(self.descriptor).st_size > size_bytes:
            os.ftruncate(self.descriptor, size_bytes)

    def make_durable(self) -> None:
        flush(self.descriptor)
        self._drop_pages(0, 0)

    def close(self) -> None:
        descriptor, self.descriptor = self.descriptor, -1
        if descriptor >= 0:
            os.close(descriptor)

    def _attempt(
        self,
        call: Callable[[int, list[memoryview], int], int],
        part: memoryview,
        offset: int,
        direct: bool,
    ) -> int | None:
        """The bytes moved; None if direct I/O was refused only now, and the call should repeat."""
        try:
            return call(self.descriptor, [part], offset)
        except OSError as error:
            if not (direct and error.errno == errno.EINVAL):
                raise
            may_be_order = self._may_be_unordered and offset > 0
            if not self._mode.fall_back(self.path, may_be_order=may_be_order):
                raise
        _set_direct(self.descriptor, False)
        self.direct = False
        return None

    def _try_direct(self) -> bool:
        try:
            _set_direct(self.descriptor, True)
        except OSError:
            self._mode.fall_back(self.path)
            return False
        self._mode.direct_is_accepted = True
        return True

    def _drop_pages(self, offset: int, length: int) -> None:
        if not self.direct and self._mode.fadvise == "dontneed" and sys.platform == "linux":
            os.posix_fadvise(self.descriptor, offset, length, os.POSIX_FADV_DONTNEED)


def _set_direct(descriptor: int, direct: bool) -> None:
    if sys.platform == "darwin":
        fcntl.fcntl(descriptor, fcntl.F_NOCACHE, int(direct))
    else:
        fcntl.fcntl(descriptor, fcntl.F_SETFL, os.O_DIRECT if direct else 0)


def flush(descriptor: int) -> None:
    if sys.platform == "darwin":
        # There, fsync leaves data in the drive's cache. Network mounts have only fsync.
        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
        except OSError as error:
            if error.errno not in (errno.ENOTSUP, errno.ENOTTY, errno.EINVAL):
                raise
    os.fsync(descriptor)


def flush_file_system(path: str) -> None:
    """Flush everything on the file system that holds `path`, other programs' writes included."""
    if sys.platform == "linux":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            if _libc.syncfs(descriptor):
                error_number = ctypes.get_errno()
                raise OSError(error_number, os.strerror(error_number))
        finally:
            os.close(descriptor)
    else:
        os.sync()
        flush_folder(path)


def flush_folder(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        flush(descriptor)
    except OSError as error:
        # Some network and FUSE file systems make entries durable at once and refuse the call.
        if error.errno not in UNSUPPORTED:
            raise
    finally:
        os.close(descriptor)
