"""The page-aligned buffers that bound a rank's memory and its bytes in flight."""

import ctypes
import mmap
import sys
from contextlib import suppress

from storagebench.storage.store import SLACK_BYTES, align_up
from storagebench.units import MIB

_HUGE_PAGE_BYTES = 2 * MIB


def address_of(buffer: memoryview) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(buffer))


def allocate_buffers(count: int, chunk_bytes: int) -> list[memoryview]:
    """Buffers that each hold a chunk, at any alignment in its file."""
    stride = align_up(chunk_bytes) + SLACK_BYTES
    size_bytes = count * stride
    # Only whole, aligned stretches get huge pages, so the pool keeps clear of both ends.
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
    mapping = mmap.mmap(-1, size_bytes + 2 * _HUGE_PAGE_BYTES, flags=flags)
    first = -address_of(memoryview(mapping)) % _HUGE_PAGE_BYTES
    pool = memoryview(mapping)[first : first + size_bytes]
    if sys.platform == "linux":
        # Huge pages are cheaper to pin for direct I/O, and make fewer, larger device requests.
        with suppress(OSError):
            mapping.madvise(mmap.MADV_HUGEPAGE)
    # Fault every page in now, so that no timed step pays for it.
    pool[:: mmap.PAGESIZE] = bytes(-(-size_bytes // mmap.PAGESIZE))
    return [pool[start : start + stride] for start in range(0, size_bytes, stride)]
