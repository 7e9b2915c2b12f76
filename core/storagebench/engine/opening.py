"""Choosing and opening the engines for a rank's targets."""

from collections.abc import Sequence

from storagebench.engine.base import EngineSetup, IoEngine
from storagebench.engine.buffers import allocate_buffers
from storagebench.engine.threads import ThreadEngine
from storagebench.measure.verifier import Verifier, Verify
from storagebench.storage.posix.store import FileStore
from storagebench.storage.store import Store, StoreContext


def open_engines(
    stores: Sequence[Store], context: StoreContext, verify: Verify, *, native: bool
) -> list[IoEngine]:
    """One engine for each store. They divide the shape's buffers among them."""
    shape, engines = context.shape, []
    workers = max(shape.buffers // len(stores), 1)
    buffers = allocate_buffers(workers * len(stores), shape.chunk_bytes)
    try:
        for drive, store in enumerate(stores):
            setup = EngineSetup(
                depth=min(shape.threads, workers),
                chunk_bytes=shape.chunk_bytes,
                buffers=buffers[drive * workers : (drive + 1) * workers],
                meters=context.meters,
                stall_seconds=context.stall_seconds,
                drive=drive,
                drives=len(stores),
                checks_presence=shape.checks_presence,
                shares_writes=store.location.kind.keeps_data,
            )
            mode = verify if store.location.kind.keeps_data else "off"
            verifier = Verifier(mode, context.meters, store.location.describe)
            engines.append(_open_engine(store, verifier, setup, native=native))
    except BaseException:
        for engine in engines:
            engine.close()
        raise
    return engines


def _open_engine(store: Store, verifier: Verifier, setup: EngineSetup, *, native: bool) -> IoEngine:
    if native and isinstance(store, FileStore):
        from storagebench.engine.native import NativeEngine

        return NativeEngine(store, verifier, setup)
    return ThreadEngine(store, verifier, setup)
