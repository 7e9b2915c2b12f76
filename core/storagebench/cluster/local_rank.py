"""A local rank's process: `python -m storagebench.cluster.local_rank RANK SIZE DESCRIPTOR`."""

import os
import queue
import socket
import sys
import threading
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from storagebench.cluster.group import STOP_GRACE_SECONDS, Value
from storagebench.errors import ExitCode, Stopped

_STOP = object()


class LocalGroup:
    def __init__(self, rank: int, size: int, link: Connection) -> None:
        self.rank = rank
        self.size = size
        self.host = socket.gethostname()
        self.first_on_host = rank == 0
        self.stopping = threading.Event()
        self._link = link
        self._send_lock = threading.Lock()
        self._replies: queue.SimpleQueue[Any] = queue.SimpleQueue()
        threading.Thread(target=self._listen, name="supervisor", daemon=True).start()

    def barrier(self) -> None:
        self.ask("broadcast", None)

    def broadcast(self, value: Value) -> Value:
        first: Value = self.ask("broadcast", value if self.rank == 0 else None)
        return first

    def gather(self, value: Value) -> list[Value]:
        return list(self.ask("gather", value))

    def send(self, message: object) -> None:
        self._post("message", message)

    def ask(self, kind: str, value: object) -> Any:
        if self.stopping.is_set():
            raise Stopped
        self._post(kind, value)
        if (reply := self._replies.get()) is _STOP:
            raise Stopped
        return reply

    def _post(self, kind: str, value: object) -> None:
        with self._send_lock, suppress(OSError):
            self._link.send((kind, value))

    def _listen(self) -> None:
        try:
            with suppress(EOFError, OSError):
                while True:
                    kind, value = self._link.recv()
                    if kind == "stop":
                        self._stop()
                    else:
                        self._replies.put(value)
        finally:
            self._stop()
        # The supervisor is gone, so nobody else would end a rank that hangs in its clean-up.
        time.sleep(12 * STOP_GRACE_SECONDS)
        os._exit(ExitCode.COULD_NOT_FINISH)

    def _stop(self) -> None:
        self.stopping.set()
        self._replies.put(_STOP)


def main() -> None:
    rank, size, descriptor = map(int, sys.argv[1:])
    group = LocalGroup(rank, size, Connection(descriptor))
    with suppress(Stopped):
        group.ask("ready", None)(group)
    # Threads that hang in I/O must not keep the process alive.
    sys.stderr.flush()
    os._exit(0)


if __name__ == "__main__":
    main()
