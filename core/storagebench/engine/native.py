"""The `native` engine for files: this side packs batches for the C library and keeps the policy."""

import ctypes
import os
import struct
import threading
from collections.abc import Sequence
from ctypes import c_char_p, c_int, c_int64, c_void_p
from functools import cache
from time import thread_time_ns

import numpy as np

from storagebench.engine.base import Completion, EngineSetup, IoEngine, Op, Ranges
from storagebench.engine.buffers import address_of
from storagebench.engine.library import native_library_path
from storagebench.errors import RunFailed
from storagebench.measure import page_cache
from storagebench.measure.histogram import Histogram
from storagebench.measure.meters import (
    CACHED_BYTES,
    DATA_CALLS_NS,
    FLUSH_CALLS,
    INTERPRETER_CPU_NS,
    OPEN_CALLS,
    OTHER_CALLS,
    PROBED_BYTES,
    Totals,
)
from storagebench.measure.payload import FramedContent, ObjectContent
from storagebench.measure.verifier import Verifier
from storagebench.storage.posix import files
from storagebench.storage.posix.store import FileStore
from storagebench.storage.store import ALIGNMENT_BYTES

# These mirror the constants and structures at the top of c/engine.h.
_ABI_VERSION = 7
_KINDS = {"read": 0, "write": 1, "delete": 2, "evict": 3, "flush": 4}
_VERIFY = ("off", "sampled", "full")
_ADVICE = ("none", "sequential", "dontneed")
_ASK_FILL, _ASK_VERIFY, _ASK_FOLDER, _ASK_FALL_BACK, _ASK_FLUSH = range(5)
_ACTIONS = dict(
    enumerate(("create", "open", "write", "read", "flush", "delete", "rename", "inspect"), 1)
)
_NO_PROGRESS, _ENDS_EARLY, _WRONG_SIZE, _WRONG_DATA, _IN_CALLBACK = range(9, 14)
_WAYS = ("storage.read", "storage.write")
_COUNTERS = (
    *(f"{way}.{name}" for name in ("bytes", "requests", "ops") for way in _WAYS),
    *("call_ns", "verified_bytes", PROBED_BYTES, CACHED_BYTES, "data_wait_ns"),
)
_HISTOGRAMS = (*(f"{way}.request" for way in _WAYS), *_WAYS, OPEN_CALLS, FLUSH_CALLS, OTHER_CALLS)
_BUCKETS = 64 * 58
_Callback = ctypes.CFUNCTYPE(c_int, c_int, c_int64, c_int, c_int64, c_int64, c_int64)
_CONFIG = struct.Struct("13qPP")
_REQUEST = struct.Struct("7qPPQqPqPPd")
_COMPLETION = struct.Struct("5qd")


@cache
def library() -> ctypes.CDLL:
    path = native_library_path()
    remedy = "Install storagebench-tui again, or use --io-engine threads."
    try:
        loaded = ctypes.CDLL(str(path))
    except OSError as error:
        raise RunFailed(f"Cannot load the native I/O engine: {error}.", remedy) from None
    if c_int.in_dll(loaded, "sb_abi_version").value != _ABI_VERSION:
        raise RunFailed(f"{path} was built for another version.", remedy)
    for name, result, *arguments in (
        ("sb_create", c_void_p, c_char_p),
        ("sb_work", None, c_void_p, c_int),
        ("sb_submit", c_int, c_void_p, c_char_p, c_char_p, c_int64),
        ("sb_arm", c_int, c_void_p, c_int64),
        ("sb_take", c_int64, c_void_p, c_void_p, c_void_p),
        ("sb_drain", None, c_void_p, c_void_p, c_void_p),
        ("sb_stop", None, c_void_p, c_int),
        ("sb_end_workers", None, c_void_p),
        ("sb_destroy", None, c_void_p),
    ):
        function = getattr(loaded, name)
        function.restype, function.argtypes = result, arguments
    return loaded


class NativeEngine(IoEngine):
    """C reads the buffers, payloads and ranges through pointers. Each worker's thread keeps
    this object alive, and it keeps them, so none is freed under a call that hangs.
    """

    name = "native"

    def __init__(self, store: FileStore, verifier: Verifier, setup: EngineSetup) -> None:
        self._library = library()
        super().__init__(setup)
        self._store = store
        self._verifier = verifier
        self._next_id = 0
        self._ops: dict[int, Op] = {}
        self._range_tables: dict[int, ctypes.Array[c_int64]] = {}
        self._raised: dict[int, BaseException] = {}
        self._completions = ctypes.create_string_buffer(0)
        self._failure = (c_int64 * 5)()
        self._addresses = (c_void_p * len(setup.buffers))(*map(address_of, setup.buffers))
        self._callback = _Callback(self._answer)
        self._counter_names = (
            *_COUNTERS,
            setup.busy_meter,
            *(
                f"reader.{worker}.{name}"
                for worker in range(len(setup.buffers))
                for name in ("bytes", "requests", "call_ns")
            ),
        )
        config = _CONFIG.pack(
            setup.depth,
            len(setup.buffers),
            setup.chunk_bytes,
            ALIGNMENT_BYTES,
            _VERIFY.index(verifier.mode),
            store.mode.direct,
            _ADVICE.index(store.mode.fadvise),
            self._bell_write,
            page_cache.CLEAN_PROBES_TO_TRUST,
            page_cache.PROBE_ONE_IN,
            store.shape.flushes,
            store.shape.renames,
            setup.checks_presence,
            ctypes.addressof(self._addresses),
            c_void_p.from_buffer(self._callback).value,
        )
        self._engine = self._library.sb_create(config)
        if not self._engine:
            raise MemoryError
        # The meters are drained by another thread, which must not meet `_free`.
        self._draining = threading.Lock()
        setup.meters.add_source(self._drain)
        self._start_workers(lambda worker: self._library.sb_work(self._engine, worker))

    def _enqueue(self, ops: Sequence[Op]) -> None:
        keys: list[str] = []
        for op in ops:
            keys.append(op.key)
            keys += op.more_keys
        paths = self._store.packed_paths(keys)
        ids = range(self._next_id, self._next_id + len(ops))
        requests = b"".join(map(self._request, ids, ops))
        self._next_id = ids.stop
        self._ops.update(zip(ids, ops, strict=True))
        if self._library.sb_submit(self._engine, requests, paths, len(ops)):
            raise MemoryError

    def _request(self, op_id: int, op: Op) -> bytes:
        content = op.content
        pool_address = object_key = sampled_word = 0
        framing = content.framing.addresses if type(content) is FramedContent else (0, 0, 0)
        if isinstance(content, ObjectContent):
            payload, object_key = content.payload, content.object_key
            pool_address, sampled_word = payload.pool_address, payload.sampled_word
        return _REQUEST.pack(
            op_id,
            _KINDS[op.kind],
            op.shared | op.is_evicted << 1 | op.is_quiet << 2 | (content is None) << 3,
            op.size_bytes,
            op.priority,
            -1 if op.lane is None else op.lane,
            len(op.more_keys),
            op.more_counts.buffer_info()[0] if op.more_counts else 0,
            pool_address,
            object_key,
            sampled_word,
            *framing,
            self._range_table(op_id, op.ranges) if op.ranges else 0,
            -1 if op.cached_share is None else op.cached_share,
        )

    def _range_table(self, op_id: int, ranges: Ranges) -> int:
        assert all(c.dtype == np.int64 and c.shape == ranges.offset.shape for c in ranges)
        columns = (word for column in ranges for word in (column.ctypes.data, column.strides[0]))
        table = self._range_tables[op_id] = (c_int64 * 9)(len(ranges.offset), *columns)
        return ctypes.addressof(table)

    def _arm(self, batch: int) -> bool:
        return bool(self._library.sb_arm(self._engine, batch))

    def _take(self) -> tuple[int, list[Completion], BaseException | None]:
        if len(self._completions) < len(self._ops) * _COMPLETION.size:
            self._completions = ctypes.create_string_buffer(2 * len(self._ops) * _COMPLETION.size)
        ended = self._library.sb_take(self._engine, self._completions, self._failure)
        error = self._explain(*self._failure) if self._failure[1] else None
        rows = _COMPLETION.iter_unpack(memoryview(self._completions)[: ended * _COMPLETION.size])
        completions = []
        for op_id, latency_ns, host_ns, call_ns, first_chunk_ns, cached_share in rows:
            op = self._ops.pop(op_id)
            if op.ranges:
                del self._range_tables[op_id]
            if latency_ns >= 0:
                share = None if cached_share < 0 else cached_share
                completions.append(
                    Completion(op, latency_ns, host_ns, call_ns, first_chunk_ns, share)
                )
        return ended, completions, error

    def _explain(
        self, op_id: int, step: int, error_number: int, detail: int, member: int
    ) -> BaseException:
        op = self._ops[op_id].member(member)
        path = self._store.path(op.key)
        if step == _IN_CALLBACK:
            return self._raised.pop(op_id)
        if step == _WRONG_DATA:
            assert op.content
            return self._verifier.mismatch(op.key, op.content, detail)
        if step == _WRONG_SIZE:
            return files.wrong_size(path, detail, op.size_bytes)
        if step == _ENDS_EARLY:
            return files.failure("read", path, files.ends_early(detail, op.size_bytes))
        if step == _NO_PROGRESS:
            return files.failure("write", path, files.no_progress())
        error = OSError(error_number, os.strerror(error_number))
        return files.failure(_ACTIONS[step], path, error, op.size_bytes)

    def _answer(self, ask: int, op_id: int, worker: int, offset: int, at: int, length: int) -> int:
        """The callback, on a worker's thread: 0 to go on, 1 for "no", and -1 after an error."""
        op, data = self._ops[op_id], self.setup.buffers[worker][at : at + length]
        began_ns = thread_time_ns()
        try:
            if ask == _ASK_FALL_BACK:
                path = self._store.path(op.key)
                return int(not self._store.mode.fall_back(path, may_be_order=bool(length)))
            if ask == _ASK_FLUSH:
                self._store.flush()
                return 0
            if ask == _ASK_FOLDER:
                self._store.make_folder_of(op.key)
                return 0
            assert op.content
            if ask == _ASK_FILL:
                op.content.fill(data, offset)
            else:
                self._verifier.check(op.key, op.content, offset, data)
            self.setup.meters.add(INTERPRETER_CPU_NS, thread_time_ns() - began_ns)
        except BaseException as error:  # noqa: BLE001 - `reap` raises it
            self._raised.setdefault(op_id, error)
            return -1
        return 0

    def _drain(self) -> Totals:
        counters = np.zeros(len(self._counter_names), np.int64)
        histograms = np.zeros((len(_HISTOGRAMS), 2 + _BUCKETS), np.int64)
        with self._draining:
            if self._engine:
                self._library.sb_drain(self._engine, counters.ctypes.data, histograms.ctypes.data)
        counters[_COUNTERS.index("data_wait_ns")] //= self.setup.drives
        totals = Totals(
            {self._counter_names[at]: int(counters[at]) for at in counters.nonzero()[0]}
        )
        if data_ns := int(histograms[: len(_WAYS), 0].sum()):
            totals.add(DATA_CALLS_NS, data_ns)
        for name, row in zip(_HISTOGRAMS, histograms, strict=True):
            (buckets,) = row[2:].nonzero()
            if len(buckets):
                counts = dict(zip(buckets.tolist(), row[2:][buckets].tolist(), strict=True))
                totals.histograms[name] = Histogram(counts, int(row[0]), int(row[1]))
        return totals

    def _stop(self, *, abort: bool) -> None:
        self._library.sb_stop(self._engine, abort)

    def _end_workers(self) -> None:
        self._library.sb_end_workers(self._engine)

    def _free(self) -> None:
        self.setup.meters.remove_source(self._drain)
        with self._draining:
            self._library.sb_destroy(self._engine)
            self._engine = None
        # The callback refers to this object, which would keep its buffers until a collection.
        del self._callback
        super()._free()
