"""The fixed pool of page-aligned buffers that bounds a rank's memory and bytes in flight."""

import ctypes
import mmap
import queue
import sys
from collections.abc import Callable
from contextlib import suppress

from storagebench.units import KIB, MIB

ALIGNMENT_BYTES = 4 * KIB
# Room to widen an unaligned direct read at both ends.
SLACK_BYTES = 2 * ALIGNMENT_BYTES
_HUGE_PAGE_BYTES = 2 * MIB


def align_up(size_bytes: int) -> int:
    return size_bytes + -size_bytes % ALIGNMENT_BYTES


class Lease:
    """One owner's hold on a buffer. Releasing it again does nothing."""

    __slots__ = ("_give_back", "memory", "on_release")

    def __init__(self, memory: memoryview, give_back: Callable[[memoryview], None]) -> None:
        self.memory = memory
        self.on_release: Callable[[], None] | None = None
        self._give_back = [give_back]

    def release(self) -> None:
        try:
            give_back = self._give_back.pop()  # atomic, so only one caller gets it
        except IndexError:
            return
        if self.on_release:
            self.on_release()
        give_back(self.memory)


class BufferPool:
    def __init__(self, buffers: int, chunk_bytes: int) -> None:
        stride = align_up(chunk_bytes) + SLACK_BYTES
        size_bytes = buffers * stride
        # Only whole, aligned stretches get huge pages, so the pool keeps clear of both ends.
        flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
        mapping = mmap.mmap(-1, size_bytes + 2 * _HUGE_PAGE_BYTES, flags=flags)
        first = -ctypes.addressof(ctypes.c_char.from_buffer(mapping)) % _HUGE_PAGE_BYTES
        pool = memoryview(mapping)[first : first + size_bytes]
        if sys.platform == "linux":
            # Huge pages are cheaper to pin for direct I/O, and make fewer, larger device requests.
            with suppress(OSError):
                mapping.madvise(mmap.MADV_HUGEPAGE)
        # Fault every page in now, so that no timed step pays for it.
        pool[:: mmap.PAGESIZE] = bytes(-(-size_bytes // mmap.PAGESIZE))
        # Last in, first out: the buffer most likely to be in the CPU's cache is used next.
        self._free: list[memoryview] = []
        # One for each free buffer. `queue.LifoQueue` waits in Python, at several times the cost.
        self._tokens: queue.SimpleQueue[None] = queue.SimpleQueue()
        for start in range(0, size_bytes, stride):
            self._give_back(pool[start : start + stride])

    def acquire(self) -> Lease:
        """Wait for a buffer. Holders release on failure; a hung one trips the stall timeout."""
        self._tokens.get()
        return Lease(self._free.pop(), self._give_back)

    def _give_back(self, memory: memoryview) -> None:
        self._free.append(memory)
        self._tokens.put(None)
