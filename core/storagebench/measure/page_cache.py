"""Evicting a file from this host's page cache without root, and measuring what stayed."""

import ctypes
import mmap
import os
import random
import sys

from storagebench.units import GIB

CLEAN_PROBES_TO_TRUST = 64
PROBE_ONE_IN = 32

_WINDOW_BYTES = GIB
_LOWEST_BIT = bytes(byte & 1 for byte in range(256))
_MAP_FAILED = ctypes.c_void_p(-1).value

_libc = ctypes.CDLL(None)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64)
_libc.mincore.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_void_p)
_libc.munmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t)


class Evictor:
    """Probing a small object costs more CPU than reading it. So where direct I/O keeps leaving
    nothing in the cache, only a sample of files is probed, until one turns out to be cached.
    """

    def __init__(self) -> None:
        self._clean_in_a_row = 0

    def may_skip(self) -> bool:
        """Whether to skip this probe. Random, as a fixed stride could keep missing one shard."""
        is_trusted = self._clean_in_a_row >= CLEAN_PROBES_TO_TRUST
        return is_trusted and random.random() >= 1 / PROBE_ONE_IN

    def evict(self, path: str) -> float | None:
        """Drop the file's pages, and return the share that is still cached; None if unknown."""
        descriptor = os.open(path, os.O_RDONLY)
        try:
            status = os.fstat(descriptor)
            # Linux calls every page resident to a user who could not write the file.
            measurable = status.st_uid == os.geteuid() or os.access(path, os.W_OK)
            share = cached_share(descriptor, status.st_size) if measurable else None
            self._clean_in_a_row = self._clean_in_a_row + 1 if share == 0 else 0
            if share == 0 or sys.platform != "linux":
                return share
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
            return cached_share(descriptor, status.st_size) if measurable else None
        finally:
            os.close(descriptor)


def cached_share(descriptor: int, size_bytes: int) -> float | None:
    pages = resident_pages = 0
    for offset in range(0, size_bytes, _WINDOW_BYTES):
        length = min(_WINDOW_BYTES, size_bytes - offset)
        address = _libc.mmap(None, length, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, offset)
        if address == _MAP_FAILED:
            return None
        flags = ctypes.create_string_buffer(-(-length // mmap.PAGESIZE))
        failed = _libc.mincore(address, length, flags)
        _libc.munmap(address, length)
        if failed:
            return None
        pages += len(flags)
        resident_pages += flags.raw.translate(_LOWEST_BIT).count(1)
    return resident_pages / pages if pages else 0.0
