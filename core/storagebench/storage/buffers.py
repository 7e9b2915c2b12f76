"""The fixed pool of page-aligned buffers that bounds a rank's memory and bytes in flight."""

import mmap
import queue
import sys
from collections.abc import Callable
from contextlib import suppress

from storagebench.units import KIB

ALIGNMENT_BYTES = 4 * KIB
# Room to widen an unaligned direct read at both ends.
SLACK_BYTES = 2 * ALIGNMENT_BYTES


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
        mapping = mmap.mmap(-1, buffers * stride, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
        if sys.platform == "linux":
            # Huge pages are cheaper to pin for direct I/O, and make fewer, larger device requests.
            with suppress(OSError):
                mapping.madvise(mmap.MADV_HUGEPAGE)
        # Fault every page in now, so that no timed step pays for it.
        mapping[:: mmap.PAGESIZE] = bytes(-(-len(mapping) // mmap.PAGESIZE))
        # Last in, first out: the buffer most likely to be in the CPU's cache is used next.
        self._free: queue.LifoQueue[memoryview] = queue.LifoQueue()
        for start in range(0, len(mapping), stride):
            self._free.put(memoryview(mapping)[start : start + stride])

    def acquire(self) -> Lease:
        """Wait for a buffer. Holders release on failure; a hung one trips the stall timeout."""
        return Lease(self._free.get(), self._free.put)
