"""A store with an engine on it, and faults in the calls that either engine makes."""

import ctypes
import os
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from storagebench.engine.base import Op, Ranges, run_all
from storagebench.engine.library import has_native_engine
from storagebench.engine.native import library
from storagebench.engine.opening import open_engines
from storagebench.measure.meters import Meters
from storagebench.measure.payload import Payload
from storagebench.storage.backends import open_store, plan_io
from storagebench.storage.location import Location
from storagebench.storage.settings import StoreSettings
from storagebench.storage.store import StoreContext

PAYLOAD = Payload("engine", sample_seed=7)
needs_native = pytest.mark.skipif(not has_native_engine(), reason="the native engine is not built")
ENGINES = ["threads", pytest.param("native", marks=needs_native)]


def ranges_of(*pairs):
    offsets, lengths = np.array(pairs, np.int64).T
    return Ranges(*np.broadcast_arrays(offsets, lengths, np.int64(1), np.int64(0)))


class Rig:
    def __init__(
        self,
        place,
        engine="threads",
        largest_bytes=1 << 30,
        verify="full",
        stall_seconds=60,
        shape_changes=(),
        **values,
    ):
        settings, location = StoreSettings.model_validate(values), Location.parse(str(place))
        self.meters, self.findings = Meters(), []
        shape = replace(plan_io(settings, location, largest_bytes), **dict(shape_changes))
        context = StoreContext(
            shape, self.meters, report=self.findings.append, stall_seconds=stall_seconds
        )
        self.store = open_store(location, settings, context)
        (self.engine,) = open_engines([self.store], context, verify, native=engine == "native")
        assert self.engine.name == engine

    def run(self, *ops):
        completions = []
        run_all(self.engine, ops, completions.extend)
        return completions

    def op(self, kind, key, size_bytes, generation=0, **fields):
        fields = {"content": PAYLOAD.content(0, key, generation), "shared": True} | fields
        return Op(kind, key, size_bytes, **fields)

    def write(self, *arguments, **fields):
        return self.run(self.op("write", *arguments, **fields))[0]

    def read(self, *arguments, **fields):
        return self.run(self.op("read", *arguments, **fields))[0]

    def close(self):
        self.engine.close()
        self.store.close()


class _IoVector(ctypes.Structure):
    _fields_ = (("address", ctypes.c_void_p), ("length", ctypes.c_size_t))


_TRANSFER = (ctypes.c_int, ctypes.POINTER(_IoVector), ctypes.c_int, ctypes.c_int64)
_ARGUMENTS = {"fsync": (ctypes.c_int,), "open": (ctypes.c_char_p, ctypes.c_int, ctypes.c_int)}


@contextmanager
def replaced(name, stand_in):
    """Both engines call `stand_in(real, *arguments)` for os.open, pwritev, preadv or fsync."""
    real = getattr(os, name)

    def from_c(descriptor, parts=None, count=0, offset=0):
        try:
            if name == "fsync":
                return stand_in(real, descriptor) or 0
            if name == "open":
                return stand_in(real, os.fsdecode(descriptor), parts, count)
            part = (ctypes.c_char * parts[0].length).from_address(parts[0].address)
            return stand_in(real, descriptor, [memoryview(part).cast("B")], offset)
        except OSError as error:
            ctypes.set_errno(error.errno)
            return -1

    arguments = _ARGUMENTS.get(name, _TRANSFER)
    callback = ctypes.CFUNCTYPE(ctypes.c_ssize_t, *arguments, use_errno=True)(from_c)
    slot = ctypes.c_void_p()
    if has_native_engine():
        slot = ctypes.c_void_p.in_dll(library(), f"sb_{name}")
    before, slot.value = slot.value, ctypes.cast(callback, ctypes.c_void_p).value
    setattr(os, name, lambda *arguments, **named: stand_in(partial(real, **named), *arguments))
    try:
        yield
    finally:
        setattr(os, name, real)
        slot.value = before


def path_of(descriptor):
    return os.readlink(f"/proc/self/fd/{descriptor}")
