"""Keeping the C heap in memory, for the libraries that allocate anew for each read."""

import ctypes
import os
import platform

# glibc's numbers for these settings of `mallopt`.
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_NEVER = -1
# For the library's receive buffers, and the gaps between allocations.
_SPARE_PARTS = 2


def keep_heap(threads: int, part_bytes: int) -> None:
    """Fault in a part for each thread, as the buffer pool does, and never give memory back.

    Else the kernel zeroes new pages for most reads, which takes about half of their CPU time.
    It is done only where threads share one heap, as ranks' do: each would keep its own peak.
    """
    if os.environ.get("MALLOC_ARENA_MAX") != "1" or platform.libc_ver()[0] != "glibc":
        return
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_M_MMAP_MAX, 0)
    mallopt(_M_TRIM_THRESHOLD, _NEVER)
    touched = b"\1" * ((threads + _SPARE_PARTS) * part_bytes)
    del touched
