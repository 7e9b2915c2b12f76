"""The command on a pseudo-terminal, whose output is read as fast as it comes."""

import os
import pty
import subprocess
import sys
import termios
import threading
import time
from collections.abc import Sequence
from contextlib import suppress

WAIT_SECONDS = 120
_PRODUCT = (sys.executable, "-m", "storagebench_tui")
_LEAVES_THE_APP = "\x1b[?1049l"


class OnTerminal:
    def __init__(self, *arguments: object, program: Sequence[str] = _PRODUCT) -> None:
        self._terminal, theirs = pty.openpty()
        termios.tcsetwinsize(theirs, (36, 120))
        self.process = subprocess.Popen(
            [*program, *map(str, arguments)],
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
            env=os.environ | {"TERM": "xterm-256color", "COLUMNS": "120", "LINES": "36"},
        )
        os.close(theirs)
        self._output = bytearray()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self) -> None:
        with suppress(OSError):
            while chunk := os.read(self._terminal, 65536):
                self._output += chunk

    def answer(self, shown: str, keys: str = "") -> None:
        """Waits for the text, then types."""
        deadline = time.monotonic() + WAIT_SECONDS
        while shown.encode() not in self._output:
            if time.monotonic() > deadline or not self._reader.is_alive():
                raise RuntimeError(f"{shown!r} never appeared, but {self._output[-500:]!r} did")
            time.sleep(0.02)
        os.write(self._terminal, keys.encode())

    def finish(self) -> tuple[int, str]:
        """The exit code, and what stays on the terminal."""
        code = self.process.wait(WAIT_SECONDS)
        self._reader.join(WAIT_SECONDS)
        os.close(self._terminal)
        return code, self._output.decode().rpartition(_LEAVES_THE_APP)[2]
