"""A fixed set of threads for blocking calls."""

import queue
import threading
from collections.abc import Callable


class CallThreads:
    """Runs calls that never raise.

    An executor costs a future for each call and holds up the exit, and multiprocessing's thread
    pool needs a writable /dev/shm.
    """

    def __init__(self, count: int, name: str) -> None:
        self._calls: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self.submit = self._calls.put
        self._threads = [
            threading.Thread(target=self._work, name=name, daemon=True) for _ in range(count)
        ]
        for thread in self._threads:
            thread.start()

    def close(self) -> None:
        for _ in self._threads:
            self._calls.put(None)
        for thread in self._threads:
            thread.join()

    def _work(self) -> None:
        while call := self._calls.get():
            call()
