"""The real command on a real terminal."""

import os
import pty
import subprocess
import termios
import threading

import pytest

from storagebench.runs.request import default_results_dir
from tests.app import tiny
from tests.product import COMMAND, WAIT_SECONDS, wait_for, wait_for_state

LEAVES_THE_APP = "\x1b[?1049l"


class OnTerminal:
    def __init__(self, settings):
        self._terminal, theirs = pty.openpty()
        termios.tcsetwinsize(theirs, (36, 120))
        flags = [f"--{flag}={value}" for flag, value in settings.items()]
        self.process = subprocess.Popen(
            [*COMMAND, "checkpointing", "run", *flags],
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
            env=os.environ | {"TERM": "xterm-256color"},
        )
        os.close(theirs)
        self._output = bytearray()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        try:
            while chunk := os.read(self._terminal, 65536):
                self._output += chunk
        except OSError:
            return

    def answer(self, shown, keys):
        wait_for(lambda: shown.encode() in self._output)
        os.write(self._terminal, keys.encode())

    def finish(self):
        """The exit code, and what stays on the terminal."""
        code = self.process.wait(WAIT_SECONDS)
        self._reader.join(WAIT_SECONDS)
        return code, self._output.decode().rpartition(LEAVES_THE_APP)[2]


@pytest.fixture
def on_terminal():
    opened = []
    yield lambda settings: opened.append(OnTerminal(settings)) or opened[-1]
    for terminal in opened:
        terminal.process.kill()


def test_quitting_after_the_run_prints_its_results(on_terminal):
    terminal = on_terminal(tiny.CHECKPOINTING)
    terminal.answer("checkpointing: llama3-8b", "q")
    code, printed = terminal.finish()
    assert code == 0
    assert "storage write" in printed


def test_ctrl_c_offers_to_stop_and_exits_as_headless_does(on_terminal):
    terminal = on_terminal(tiny.ENDLESS)
    terminal.answer("pause", "\x03")
    terminal.answer("The run is still going", "\r")
    code, printed = terminal.finish()
    assert code == 130
    assert "STOPPED" in printed


def test_the_run_outlives_a_killed_dashboard(on_terminal):
    terminal = on_terminal(tiny.ENDLESS)
    folder = wait_for_state(default_results_dir(), lambda state: state.steps)
    terminal.process.kill()
    terminal.process.wait()
    killed_t = folder.reader().seek().t
    wait_for(lambda: folder.reader().seek().t > killed_t + 1)
    folder.request_stop()
    wait_for(lambda: not folder.is_live())
    assert folder.result().status == "stopped"


def test_a_refused_plan_is_one_message_and_opens_nothing(on_terminal):
    code, printed = on_terminal(tiny.CHECKPOINTING | {"checkpoint-size": "900TiB"}).finish()
    assert code == 2
    assert printed.startswith("Error: Needs")
