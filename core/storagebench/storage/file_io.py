"""One open file, direct or buffered: alignment, short transfers, hints and durability."""

import ctypes
import errno
import fcntl
import os
import sys
from collections.abc import Callable

from storagebench.errors import Refused
from storagebench.findings import Finding, Outcome
from storagebench.storage.buffers import ALIGNMENT_BYTES, align_up

_libc = ctypes.CDLL(None)


class IoMode:
    """Whether a store's files use direct I/O. In auto mode, the first refusal ends it for all."""

    def __init__(self, asked: str, fadvise: str, report: Callable[[Finding], None]) -> None:
        self.direct = asked != "buffered"
        self.fadvise = fadvise
        self.direct_is_accepted = False
        self._may_fall_back = asked == "auto"
        self._report = report

    def fall_back(self, path: str) -> None:
        if not self._may_fall_back:
            raise Refused(
                f"The file system of {path} refuses direct I/O.", "Use --io-mode auto or buffered."
            )
        if self.direct:
            self.direct = False
            self._report(
                Finding(
                    rule="io-mode",
                    outcome=Outcome.WARNING,
                    message="The file system refuses direct I/O, so buffered I/O was used.",
                    expected="direct",
                    found="buffered",
                    remedy="Compare this run only with other buffered runs.",
                )
            )


class OpenFile:
    def __init__(self, path: str, flags: int, mode: IoMode) -> None:
        self.path = path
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

    def reserve(self, size_bytes: int) -> None:
        """Allocate the blocks, as direct writes that extend a file go one at a time.

        Not `os.posix_fallocate`: where the call is missing, that writes to every block instead.
        A failure is left for the writes to find.
        """
        if self.direct and sys.platform == "linux":
            size = ctypes.c_int64(align_up(size_bytes))
            _libc.fallocate(self.descriptor, 0, ctypes.c_int64(0), size)

    def write(self, buffer: memoryview, offset: int, length: int) -> None:
        """Write `length` bytes. Direct I/O pads the last block; `make_durable` trims it."""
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
                raise OSError(errno.EIO, "the file system accepts no more data")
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
                raise OSError(errno.EIO, f"it ends early, at offset {offset - lead + done}")
            done = start + moved
        self._drop_pages(offset, length)
        return buffer[lead:wanted]

    def read_whole(self, buffer: memoryview, size_bytes: int) -> bool:
        """One call that asks for more, to see the file end. False unless it ends at that size."""
        part = buffer[: align_up(size_bytes + 1)]
        if self._attempt(os.preadv, part, 0, self.direct) != size_bytes:
            return False
        self._drop_pages(0, 0)
        return True

    def make_durable(self, size_bytes: int) -> None:
        if size_bytes % ALIGNMENT_BYTES and os.fstat(self.descriptor).st_size > size_bytes:
            os.ftruncate(self.descriptor, size_bytes)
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
        self._mode.fall_back(self.path)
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


def flush_folder(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        flush(descriptor)
    except OSError as error:
        # Some network and FUSE file systems make entries durable at once and refuse the call.
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):
            raise
    finally:
        os.close(descriptor)
