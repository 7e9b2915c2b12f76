"""An MPI rank's process: `python -m storagebench.cluster.mpi_rank`.

The main thread makes every MPI call, and none that blocks, because MPI waits by spinning. The
work runs in another thread. Rank 0 is also the hub of collectives and the link to the supervisor.
"""

import json
import os
import pickle
import queue
import signal
import socket
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile
from typing import Any, NoReturn

from storagebench.cluster.group import ORPHAN_SECONDS, STOP_GRACE_SECONDS, Group, Request
from storagebench.cluster.shared_memory import MPICH_SEGMENTS, unlink_segments
from storagebench.cluster.wire import (
    NO_LIBRARY,
    SUPERVISOR_GONE,
    Decoder,
    Frame,
    Member,
    Tag,
    abort_job,
    encode,
)
from storagebench.errors import ExitCode, Stopped
from storagebench.version import __version__

# Between polls, a waiting rank sleeps for 5% of the time that it has waited, within these bounds.
# So it leaves a short barrier promptly, and uses almost no CPU in a long one.
_MIN_SLEEP_SECONDS = 0.0002
_MAX_SLEEP_SECONDS = 0.02
# Outside a collective, a rank polls only to notice a stop.
_WORKING_SLEEP_SECONDS = 0.1
_COLLECTIVES = (Tag.BROADCAST, Tag.GATHER, Tag.MAXIMUM)
# Where MPICH and Intel MPI put the name under which they started this rank's host.
_HOST_NAME_VARIABLES = ("PMI_HOSTNAME", "HYDRA_BSTRAP_LOCALHOST")


class _Transport:
    """Non-blocking MPI messages, delivered in order between each pair of ranks."""

    def __init__(self, mpi: Any) -> None:
        self._mpi = mpi
        self._world = mpi.COMM_WORLD
        self._status = mpi.Status()
        self._sending: list[tuple[Any, bytes]] = []
        self._arriving: dict[int, deque[tuple[Any, int, bytearray]]] = {}

    @property
    def in_flight(self) -> bool:
        return bool(self._sending or self._arriving)

    def send(self, rank: int, tag: int, payload: bytes) -> None:
        self._sending.append((self._world.Isend(payload, rank, tag), payload))

    def receive(self) -> Iterator[Frame]:
        self._sending = [sending for sending in self._sending if not sending[0].Test()]
        status = self._status
        # Probe twice: a probe that finds nothing may have advanced MPI enough to deliver one.
        while message := self._world.Improbe(status=status) or self._world.Improbe(status=status):
            buffer = bytearray(status.Get_count(self._mpi.BYTE))
            arrival = (message.Irecv(buffer), status.tag, buffer)
            self._arriving.setdefault(status.source, deque()).append(arrival)
        for rank, arrivals in list(self._arriving.items()):
            while arrivals and arrivals[0][0].Test():
                _, tag, buffer = arrivals.popleft()
                yield Frame(tag, rank, bytes(buffer))
            if not arrivals:
                del self._arriving[rank]


class _Rank:
    def __init__(self, transport: _Transport, rank: int, size: int) -> None:
        self._transport = transport
        self._rank = rank
        self._size = size
        self._outbox: queue.SimpleQueue[Frame] = queue.SimpleQueue()
        self._group: Group | None = None
        self._working = False
        self._waiting = False
        self._last_activity = time.monotonic()
        self._exiting = False
        self._orphaned = False

    def serve(self) -> None:
        machine, parent = socket.gethostname(), os.getppid()
        host = next(filter(None, map(os.environ.get, _HOST_NAME_VARIABLES)), machine)
        hello = Member(__version__, self._size, host, machine, os.getpid())
        self._route(Frame(Tag.HELLO, self._rank, json.dumps(hello).encode()))
        while not self._exiting or self._transport.in_flight:
            with suppress(queue.Empty):
                self._route(self._outbox.get(timeout=self._sleep_seconds()))
                while True:
                    self._route(self._outbox.get_nowait())
            self._receive()
            # A new parent means that the launcher died. Rank 0 sees its stdin close instead.
            if self._rank and os.getppid() != parent:
                self._lose_parent()

    def _sleep_seconds(self) -> float:
        if self._waiting or self._transport.in_flight or not self._working:
            waited_seconds = time.monotonic() - self._last_activity
            return min(max(waited_seconds / 20, _MIN_SLEEP_SECONDS), _MAX_SLEEP_SECONDS)
        return _WORKING_SLEEP_SECONDS if self._rank else _MAX_SLEEP_SECONDS

    def _route(self, frame: Frame) -> None:
        if frame.tag != Tag.MESSAGE:
            self._last_activity = time.monotonic()
            self._waiting = frame.tag in _COLLECTIVES
        self._to_hub(frame)

    def _to_hub(self, frame: Frame) -> None:
        self._transport.send(0, frame.tag, frame.payload)

    def _receive(self) -> None:
        for frame in self._transport.receive():
            self._handle(frame.tag, frame.payload)

    def _handle(self, tag: int, payload: bytes) -> None:
        self._waiting = False
        if tag == Tag.WORK:
            self._begin(payload)
        elif tag == Tag.EXIT:
            self._exiting = True
        elif self._group and tag == Tag.STOP:
            self._group.stop(orphaned=self._orphaned)
        elif self._group:
            self._group.deliver(pickle.loads(payload))

    def _begin(self, orders: bytes) -> None:
        hosts, machines, environment, work = pickle.loads(orders)
        os.environ.update(environment)
        self._group = Group(self._rank, hosts, machines, self._post)
        self._working = True
        threading.Thread(target=self._work, args=(work,), name="work", daemon=True).start()

    def _post(self, request: Request, value: object) -> None:
        payload = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
        self._outbox.put(Frame(Tag[request.upper()], self._rank, payload))

    def _work(self, pickled_work: bytes) -> None:
        try:
            with suppress(Stopped):
                pickle.loads(pickled_work)(self._group)
        except BaseException:  # noqa: BLE001  (the other ranks would wait for this one forever)
            _die(traceback.format_exc())
        self._working = False
        self._outbox.put(Frame(Tag.DONE, self._rank))

    def _lose_parent(self) -> NoReturn:
        """Stop the work, give it time to clean up and exit, after the launcher has died."""
        deadline = time.monotonic() + ORPHAN_SECONDS
        self._handle(Tag.STOP, b"")
        while self._working and time.monotonic() < deadline:
            time.sleep(_WORKING_SLEEP_SECONDS)
        os._exit(ExitCode.COULD_NOT_FINISH)


class _RankZero(_Rank):
    def __init__(self, transport: _Transport, size: int, output_descriptor: int) -> None:
        super().__init__(transport, 0, size)
        self._output = open(output_descriptor, "wb", buffering=0)  # noqa: SIM115
        self._reports: list[Frame] = []
        self._gathered: dict[int, bytes] = {}
        self._working_ranks = 0
        threading.Thread(target=self._listen, name="supervisor", daemon=True).start()

    def _listen(self) -> None:
        decoder = Decoder()
        try:
            # Not sys.stdin, whose lock Python needs when it exits.
            with open(0, "rb", closefd=False) as orders:
                for line in takewhile(SUPERVISOR_GONE.__ne__, orders):
                    decoder.add(line)
                    self._outbox.put(Frame(Tag.LINE_READ, 0))
                    for frame in decoder.frames():
                        self._outbox.put(frame)
        finally:
            self._orphaned = True
            self._outbox.put(Frame(Tag.STOP, 0))
        time.sleep(ORPHAN_SECONDS)
        abort_job()

    def _route(self, frame: Frame) -> None:
        if frame.tag in (Tag.WORK, Tag.STOP, Tag.EXIT):
            if frame.tag == Tag.WORK:
                self._working_ranks, self._gathered = self._size, {}
            self._send_to_all(frame.tag, frame.payload)
        elif frame.tag == Tag.LINE_READ:
            self._reports.append(frame)
        else:
            super()._route(frame)

    def _to_hub(self, frame: Frame) -> None:
        if frame.tag in _COLLECTIVES:
            self._join_collective(frame)
        else:
            self._working_ranks -= frame.tag == Tag.DONE
            self._reports.append(frame)

    def _receive(self) -> None:
        for frame in self._transport.receive():
            self._to_hub(frame)
        reports, self._reports = self._reports, []
        if not self._orphaned:
            with suppress(OSError):
                self._output.writelines(encode(reports))
        elif not self._working_ranks and self._outbox.empty():
            self._send_to_all(Tag.EXIT, b"")

    def _join_collective(self, frame: Frame) -> None:
        self._last_activity = time.monotonic()
        self._gathered[frame.rank] = frame.payload
        if len(self._gathered) == self._size:
            values = [self._gathered.pop(rank) for rank in range(self._size)]
            if frame.tag == Tag.GATHER:
                values[0] = pickle.dumps([pickle.loads(value) for value in values])
            elif frame.tag == Tag.MAXIMUM:
                values[0] = max(values, key=pickle.loads)
            self._send_to_all(Tag.REPLY, values[0])

    def _send_to_all(self, tag: int, payload: bytes) -> None:
        if not self._exiting:
            self._last_activity = time.monotonic()
            for rank in range(1, self._size):
                self._transport.send(rank, tag, payload)
            self._handle(tag, payload)


def _die(stderr_tail: str) -> NoReturn:
    sys.stderr.write(stderr_tail)
    sys.stderr.flush()
    abort_job()


def main() -> None:
    # Launchers pass Ctrl-C on to every rank; the supervisor stops them in order.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # What libraries print must not mix with our lines.
    output_descriptor = os.dup(1)
    os.dup2(2, 1)
    import mpi4py

    mpi4py.rc.thread_level = "funneled"
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        _die(f"{error}\n{NO_LIBRARY} on {socket.gethostname()}.\n")
    try:
        world, transport = MPI.COMM_WORLD, _Transport(MPI)
        all_started = world.Ibarrier()
        while not all_started.Test():
            time.sleep(5 * _MIN_SLEEP_SECONDS)
        # Every rank has mapped MPICH's shared memory by now, so its files can go.
        unlink_segments(os.getpid(), MPICH_SEGMENTS)
        if world.rank == 0:
            _RankZero(transport, world.size, output_descriptor).serve()
        else:
            _Rank(transport, world.rank, world.size).serve()
        MPI.Finalize()
    except Exception:  # noqa: BLE001
        _die(traceback.format_exc())
    # MPICH disconnects from its launcher in an exit handler, so the process must exit normally.
    # The timer ends it if threads that hang in I/O prevent that.
    last_resort = threading.Timer(STOP_GRACE_SECONDS / 2, os._exit, [0])
    last_resort.daemon = True
    last_resort.start()


if __name__ == "__main__":
    main()
