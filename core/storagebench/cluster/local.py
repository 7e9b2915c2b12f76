"""Ranks as processes of this host. The supervisor is the hub that their collectives go through."""

import os
import resource
import selectors
import signal
import socket
import struct
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import IO, Any

from storagebench.cluster.group import STOP_GRACE_SECONDS, Work
from storagebench.errors import RunFailed

_SPARE_DESCRIPTORS = 256


def rank_environment(inherited: Mapping[str, str]) -> dict[str, str]:
    return {
        # One malloc arena keeps native S3 libraries within the planned memory.
        # Threads may contend for it on many cores, so the user can override it.
        "MALLOC_ARENA_MAX": "1",
        **inherited,
        # numpy would otherwise start a BLAS thread per core in every rank.
        "OPENBLAS_NUM_THREADS": "1",
    }


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with code {code}"
    names = {member.value: member.name for member in signal.Signals}
    return f"was ended by {names.get(-code, f'signal {-code}')}"


def _allow_open_files(count: int) -> None:
    """Raise the soft limit on open files: each rank takes one, and there may be over 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft != resource.RLIM_INFINITY and soft < count:
        allowed = count if hard == resource.RLIM_INFINITY else min(count, hard)
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))


class LocalJob:
    def __init__(self, size: int, work: Work, log: IO[bytes]) -> None:
        self._size = size
        self._work = work
        self._processes: list[subprocess.Popen[bytes]] = []
        self._links: dict[int, Connection] = {}
        self._selector = selectors.DefaultSelector()
        self._gathered: dict[int, Any] = {}
        _allow_open_files(size + _SPARE_DESCRIPTORS)
        try:
            for rank in range(size):
                self._spawn(rank, log)
        except OSError as error:
            self.kill()
            raise RunFailed(
                f"Cannot start {size} ranks: {error.strerror}.",
                "Use fewer --num-processes, or raise the limits that ulimit -a shows.",
            ) from error

    @property
    def running(self) -> bool:
        return bool(self._links)

    def receive(self, timeout_seconds: float) -> list[object]:
        messages: list[object] = []
        for key, _ in self._selector.select(timeout_seconds):
            rank = key.data
            try:
                kind, value = self._links[rank].recv()
            except (EOFError, OSError):
                messages.extend(self._reap(rank))
                continue
            if kind == "message":
                messages.append(value)
            elif kind == "ready":
                self._send(rank, "work", self._work)
            else:
                self._join_collective(rank, kind, value)
        return messages

    def stop(self) -> None:
        for rank in self._links:
            self._send(rank, "stop", None)

    def kill(self) -> None:
        for process in self._processes:
            process.kill()
        # A rank in uninterruptible I/O cannot be killed, so stop waiting at the first timeout.
        with suppress(subprocess.TimeoutExpired):
            for process in self._processes:
                process.wait(STOP_GRACE_SECONDS)
        while self._links:
            self._links.popitem()[1].close()
        self._selector.close()

    def _spawn(self, rank: int, log: IO[bytes]) -> None:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            # A rank frozen in the middle of a message must not hang the supervisor.
            timeout = struct.pack("ll", int(STOP_GRACE_SECONDS), 0)
            ours.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, timeout)
            ours.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, timeout)
            arguments = map(str, (rank, self._size, theirs.fileno()))
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "storagebench.cluster.local_rank", *arguments],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[theirs.fileno()],
                env=rank_environment(os.environ),
                # Ctrl-C reaches the supervisor alone, which then stops the ranks in order.
                start_new_session=True,
            )
            self._processes.append(process)
            self._links[rank] = Connection(ours.detach())
        self._selector.register(self._links[rank], selectors.EVENT_READ, rank)

    def _send(self, rank: int, kind: str, value: object) -> None:
        # A dead rank is reported when its link is next read.
        with suppress(OSError):
            self._links[rank].send((kind, value))

    def _join_collective(self, rank: int, kind: str, value: object) -> None:
        self._gathered[rank] = value
        if len(self._gathered) == self._size:
            values = [self._gathered.pop(member) for member in range(self._size)]
            reply = values if kind == "gather" else max(values) if kind == "maximum" else values[0]
            for member in self._links:
                self._send(member, "reply", reply)

    def _reap(self, rank: int) -> list[RunFailed]:
        link = self._links.pop(rank)
        self._selector.unregister(link)
        process = self._processes[rank]
        try:
            code = process.wait(STOP_GRACE_SECONDS)
            ending = describe_exit(code)
        except subprocess.TimeoutExpired:
            code, ending = 1, "stopped answering"
        link.close()
        if code == 0:
            return []
        remedy = "Look in run.log, and in the kernel's log for a lack of memory."
        return [RunFailed(f"Rank {rank} (process {process.pid}) {ending}.", remedy)]
