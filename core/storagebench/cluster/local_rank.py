"""A local rank's process: `python -m storagebench.cluster.local_rank RANK SIZE DESCRIPTOR`."""

import os
import socket
import sys
import threading
import time
from contextlib import suppress
from multiprocessing.connection import Connection

from storagebench.cluster.group import ORPHAN_SECONDS, Group, Request
from storagebench.errors import ExitCode, Stopped


def _listen(link: Connection, group: Group) -> None:
    try:
        with suppress(EOFError, OSError):
            while True:
                kind, value = link.recv()
                if kind == "stop":
                    group.stop()
                else:
                    group.deliver(value)
    finally:
        group.stop(orphaned=True)
    time.sleep(ORPHAN_SECONDS)
    os._exit(ExitCode.COULD_NOT_FINISH)


def main() -> None:
    rank, size, descriptor = map(int, sys.argv[1:])
    link, send_lock = Connection(descriptor), threading.Lock()

    def post(request: Request, value: object) -> None:
        with send_lock, suppress(OSError):
            link.send((request, value))

    hosts = [socket.gethostname()] * size
    group = Group(rank, hosts, hosts, post)
    threading.Thread(target=_listen, args=(link, group), name="supervisor", daemon=True).start()
    with suppress(Stopped):
        group.ask("ready", None)(group)
    # Threads that hang in I/O must not keep the process alive.
    sys.stderr.flush()
    os._exit(0)


if __name__ == "__main__":
    main()
