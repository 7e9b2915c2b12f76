"""The supervisor's link to MPI ranks: one child process, its pipes, and its shutdown."""

import fcntl
import json
import os
import selectors
import shlex
import subprocess
import sys
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import IO, Self

import psutil

from storagebench.cluster.group import ORPHAN_SECONDS, STOP_GRACE_SECONDS
from storagebench.cluster.launchers import RANK_COMMAND, Launch
from storagebench.cluster.local import rank_environment
from storagebench.cluster.shared_memory import MPICH_SEGMENTS, OPEN_MPI_SEGMENTS, unlink_segments
from storagebench.cluster.wire import MARK, Decoder, Frame, Garbled, Member, Tag, encode
from storagebench.errors import RunFailed
from storagebench.units import MIB

# Flow control: MPICH's launcher aborts if rank 0 has more unread input than a pipe holds.
_UNREAD_LINES = 8
_KEPT_LINES = 200
# Set by an enclosing launcher; they would confuse the one that we start.
_OUTER_RANK_VARIABLES = (
    *("PMI_RANK", "PMI_SIZE", "PMI_FD", "PMI_PORT", "PMI_HOSTNAME", "PMIX_RANK"),
    "HYDRA_BSTRAP_LOCALHOST",
)


def _alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


class World:
    def __init__(self, command: Sequence[str], environment: dict[str, str], *, ours: bool) -> None:
        """Start the child: our own launcher if `ours`, else rank 0 under the user's launcher."""
        self.command = shlex.join(command)
        self.ours = ours
        self.members: dict[int, Member] = {}
        # What the launcher and the ranks printed last.
        self.last_lines: deque[str] = deque(maxlen=_KEPT_LINES)
        self.log: IO[bytes] | None = None
        self._decoder = Decoder()
        self._unsent: deque[bytes] = deque()
        self._unread_lines = 0
        self._descendants: set[psutil.Process] = set()
        self._exited_at: float | None = None
        self._selector = selectors.DefaultSelector()
        self._parent_pid = os.getppid()
        (self._reports, reports_end), (stderr, stderr_end) = os.pipe(), os.pipe()
        with suppress(AttributeError, OSError):
            fcntl.fcntl(self._reports, fcntl.F_SETPIPE_SZ, MIB)
        self._partial_lines = {self._reports: b"", stderr: b""}
        try:
            self._process = subprocess.Popen(
                command,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=reports_end,
                stderr=stderr_end,
                env=rank_environment(environment),
                # Rank 0 finds the user's launcher through an inherited descriptor.
                close_fds=ours,
                # Ctrl-C reaches the supervisor alone, and nothing can prompt on its terminal.
                start_new_session=ours,
            )
        except OSError as error:
            for descriptor in self._partial_lines:
                os.close(descriptor)
            message = f"Cannot start {command[0]}: {error.strerror}."
            raise RunFailed(message, "Check --mpi-bin.") from None
        finally:
            os.close(reports_end)
            os.close(stderr_end)
        for descriptor in self._partial_lines:
            self._selector.register(descriptor, selectors.EVENT_READ)
        self._guard = self._start_guard() if ours else None

    @classmethod
    def launch(cls, launch: Launch) -> Self:
        inherited = {k: v for k, v in os.environ.items() if k not in _OUTER_RANK_VARIABLES}
        environment = launch.environment | inherited | {"SSH_ASKPASS_REQUIRE": "never"}
        return cls(launch.command, environment, ours=True)

    @classmethod
    def join(cls) -> Self:
        return cls(RANK_COMMAND, dict(os.environ), ours=False)

    @property
    def complete(self) -> bool:
        """Whether every rank has sent its HELLO."""
        return 0 in self.members and len(self.members) >= self.members[0].world_size

    @property
    def abandoned(self) -> bool:
        """Whether the user's launcher has ended the job, and with it our proxy process."""
        return not self.ours and os.getppid() != self._parent_pid

    def exit_code(self) -> int | None:
        """The child's exit code; None until it has ended and its output has been read."""
        if self.abandoned:
            self._process.kill()
        if (code := self._process.poll()) is None:
            return None
        self._exited_at = self._exited_at or time.monotonic()
        # Ranks that outlive the launcher keep its pipes open.
        drained = not self._partial_lines or time.monotonic() - self._exited_at > 1
        return code if drained else None

    def send(self, tag: Tag, payload: bytes = b"") -> None:
        self._unsent += encode([Frame(tag, 0, payload)])
        self._write()

    def receive(self, timeout_seconds: float) -> list[Frame]:
        for key, _ in self._selector.select(timeout_seconds if self._partial_lines else 0.002):
            self._read(key.fd)
        frames = []
        for frame in self._decoder.frames():
            if frame.tag == Tag.LINE_READ:
                self._unread_lines -= 1
            elif frame.tag == Tag.HELLO:
                self.members[frame.rank] = Member(*json.loads(frame.payload)[:5])
                if self.complete:
                    self._note_descendants()
            else:
                frames.append(frame)
        self._write()
        return frames

    def end(self, grace_seconds: float) -> None:
        """Ask the ranks to exit, and kill those that are left after `grace_seconds`."""
        self.send(Tag.EXIT)
        self._wait(grace_seconds)
        self.kill()

    def kill(self) -> None:
        self._note_descendants()
        for process in filter(_alive, self._descendants):
            unlink_segments(process.pid, MPICH_SEGMENTS + OPEN_MPI_SEGMENTS)
        if self._process.poll() is None and self.ours:
            # Only the launcher can end the ranks on other hosts, so it is asked first.
            self._process.terminate()
            self._wait(STOP_GRACE_SECONDS / 2)
        self._process.kill()
        for process in self._descendants:
            with suppress(psutil.Error):
                process.kill()
        self._wait(STOP_GRACE_SECONDS)
        # A rank that is still dying could write after the clean-up that follows.
        deadline = time.monotonic() + STOP_GRACE_SECONDS
        while any(map(_alive, self._descendants)) and time.monotonic() < deadline:
            time.sleep(0.01)
        if self._guard:
            self._guard.kill()
            self._guard.communicate()
        if self._process.stdin:
            self._process.stdin.close()
        while self._partial_lines:
            os.close(self._partial_lines.popitem()[0])
        self._selector.close()

    def _start_guard(self) -> subprocess.Popen[bytes]:
        arguments = map(str, (ORPHAN_SECONDS, self._process.pid, *self._partial_lines))
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "storagebench.cluster.launcher_guard", *arguments],
            stdin=subprocess.PIPE,
            stdout=self._process.stdin,
            stderr=subprocess.DEVNULL,
            pass_fds=list(self._partial_lines),
            start_new_session=True,
        )

    def _wait(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while self.exit_code() is None and time.monotonic() < deadline:
            with suppress(RunFailed):
                self.receive(0.05)

    def _note_descendants(self) -> None:
        """Remember the launcher's descendants, which cannot be found once it has died."""
        if self._process.poll() is None:
            with suppress(psutil.Error):
                self._descendants.update(psutil.Process(self._process.pid).children(recursive=True))

    def _write(self) -> None:
        while self._unsent and self._unread_lines < _UNREAD_LINES and self._process.stdin:
            self._unread_lines += 1
            # A dead launcher is reported by its exit code.
            with suppress(OSError):
                self._process.stdin.write(self._unsent.popleft())

    def _read(self, descriptor: int) -> None:
        data = os.read(descriptor, MIB)
        *lines, rest = (self._partial_lines[descriptor] + data).split(b"\n")
        self._partial_lines[descriptor] = rest[-MIB:]
        if not data:
            self._selector.unregister(descriptor)
            os.close(descriptor)
            # Drop a frame that the dying launcher cut short; keep any text before it.
            lines = [self._partial_lines.pop(descriptor).partition(MARK)[0]]
        for line in lines:
            try:
                output = self._decoder.add(line) if descriptor == self._reports else line
            except Garbled:
                raise RunFailed(
                    "The launcher garbled the ranks' reports.",
                    "Leave out launcher flags that label or redirect output.",
                ) from None
            if output.strip():
                self._note(output)

    def _note(self, output: bytes) -> None:
        self.last_lines.append(output[:400].decode(errors="replace").strip())
        if self.log:
            with suppress(OSError):
                self.log.write(output + b"\n")
