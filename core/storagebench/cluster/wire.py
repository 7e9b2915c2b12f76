"""The protocol between the supervisor and MPI rank 0, over the launcher's stdin and stdout.

Launchers mix their own text into these streams, so frames travel as lines with a prefix and a
checksum. The line format, frame format and HELLO must never change: they are how two releases
detect a version mismatch.
"""

import binascii
import os
import signal
import struct
import zlib
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple, NoReturn

from storagebench.errors import ExitCode

MARK = b"@storagebench:"
SUPERVISOR_GONE = b"@storagebench-gone\n"
# A rank prints this as it dies, and the supervisor looks for it in the launcher's output.
NO_LIBRARY = "mpi4py found no MPI library"
# Small enough that an encoded line is one atomic write to a pipe.
_LINE_PAYLOAD_BYTES = 2000
_HEADER = struct.Struct("!BII")


class Tag(IntEnum):
    """The kind of a frame, and of an MPI message."""

    # From a rank.
    HELLO = 0
    MESSAGE = 1
    BROADCAST = 2
    GATHER = 3
    MAXIMUM = 10
    DONE = 4
    # Rank 0 has read one more line of its input.
    LINE_READ = 5
    # To a rank.
    WORK = 6
    REPLY = 7
    STOP = 8
    EXIT = 9


class Frame(NamedTuple):
    tag: int
    rank: int
    payload: bytes = b""


class Member(NamedTuple):
    """A rank's HELLO, as a JSON array."""

    version: str
    world_size: int
    # The launcher's name for the host, which tells simulated hosts apart.
    host: str
    machine: str
    pid: int


class Garbled(Exception):
    """One of our lines arrived corrupted, as when the launcher inserts text into it."""


def encode(frames: list[Frame]) -> list[bytes]:
    stream = b"".join(_HEADER.pack(tag, rank, len(body)) + body for tag, rank, body in frames)
    starts = range(0, len(stream), _LINE_PAYLOAD_BYTES)
    pieces = (stream[start : start + _LINE_PAYLOAD_BYTES] for start in starts)
    # Hexadecimal decodes six times faster than base64.
    return [MARK + binascii.b2a_hex(_checksum(piece) + piece) + b"\n" for piece in pieces]


class Decoder:
    def __init__(self) -> None:
        self._stream = bytearray()

    def add(self, line: bytes) -> bytes:
        """Take in one line, and return any text before our prefix, such as the launcher's."""
        foreign, mark, ours = line.partition(MARK)
        if mark:
            try:
                piece = binascii.a2b_hex(ours.rstrip())
            except binascii.Error:
                raise Garbled from None
            if _checksum(piece[4:]) != piece[:4]:
                raise Garbled
            self._stream += piece[4:]
        return foreign

    def frames(self) -> Iterator[Frame]:
        stream = self._stream
        while len(stream) >= _HEADER.size:
            tag, rank, length = _HEADER.unpack_from(stream)
            if len(stream) < (end := _HEADER.size + length):
                return
            payload = bytes(stream[_HEADER.size : end])
            del stream[:end]
            yield Frame(tag, rank, payload)


def abort_job() -> NoReturn:
    """Abort the whole job by SIGKILL. After a normal exit, MPICH leaves other ranks waiting."""
    os.kill(os.getpid(), signal.SIGKILL)
    os._exit(ExitCode.COULD_NOT_FINISH)


def _checksum(piece: bytes) -> bytes:
    return zlib.crc32(piece).to_bytes(4)
