"""Flushing what a serving engine leaves unflushed, so that the drive is charged for it."""

import time
from collections.abc import Callable, Sequence
from functools import partial

from storagebench.engine.base import TICK_SECONDS, IoEngine, Op
from storagebench.storage.store import Store

_FLUSH_INTERVAL_SECONDS = 1.0


class WriteBack:
    """Flushes go through the I/O engines, so they count as time in which a drive is busy."""

    def __init__(self, stores: Sequence[Store], engines: Sequence[IoEngine]) -> None:
        self._stores = stores
        self._engines = engines
        # By drive. A drive whose flush is under way has no entry.
        self._due_at = dict.fromkeys(range(len(engines)), 0.0)

    def keep_up(self) -> None:
        """Start a flush on each drive with buffered I/O, at most once a second.

        Left to the kernel, the write-back would happen while the drive seems idle, and a drive
        that is too slow could show headroom. No request waits for these flushes.
        """
        now = time.monotonic()
        for drive, due_at in list(self._due_at.items()):
            if due_at <= now and self._stores[drive].describe().get("io_mode") == "buffered":
                del self._due_at[drive]
                on_done = partial(self._due_at.__setitem__, drive, now + _FLUSH_INTERVAL_SECONDS)
                self._engines[drive].submit([Op("flush", "", tag=on_done)])

    def finish(self, check_stop: Callable[[], None]) -> float:
        """Flush every drive once all other I/O has ended, and give the seconds that it took."""
        began = time.monotonic()
        self._wait(check_stop)
        for engine in self._engines:
            engine.submit([Op("flush", "")])
        self._wait(check_stop)
        return time.monotonic() - began

    def _wait(self, check_stop: Callable[[], None]) -> None:
        for engine in self._engines:
            while engine.pending:
                check_stop()
                engine.reap(TICK_SECONDS)
