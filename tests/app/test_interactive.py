"""The real command on a real terminal."""

import shutil
from base64 import b64encode

import pytest

from benchmarks.terminal import OnTerminal
from storagebench.runs.setup.preset_files import user_folder
from storagebench.runs.setup.request import default_results_dir
from tests.app import tiny
from tests.product import COMMAND, wait_for, wait_for_state


@pytest.fixture
def on_terminal():
    opened = []

    def start(settings):
        flags = (f"--{flag}={value}" for flag, value in settings.items())
        opened.append(OnTerminal("checkpointing", "run", *flags))
        return opened[-1]

    yield start
    for terminal in opened:
        terminal.process.kill()


def test_quitting_after_the_run_prints_its_results(on_terminal):
    terminal = on_terminal(tiny.CHECKPOINTING)
    terminal.answer("checkpointing: llama3-8b", "q")
    code, printed = terminal.finish()
    assert code == 0
    assert "A checkpoint of 4.00 MiB is saved in" in printed


def test_ctrl_q_leaves_nothing_on_the_terminal():
    terminal = OnTerminal()
    terminal.answer("Quit", "\x11")
    code, printed = terminal.finish()
    assert (code, "Warning" in printed) == (0, False)


def test_with_stderr_in_a_file_the_run_is_headless(tmp_path):
    redirected = ("sh", "-c", '"$@" 2>"$0"', tmp_path / "err.log", *COMMAND)
    terminal = OnTerminal("objects", "run", "--num-objects", 1, program=redirected)
    code, printed = terminal.finish()
    assert (code, "The storage wrote" in printed) == (0, True)
    assert "\x1b" not in (tmp_path / "err.log").read_text()


def test_deleting_the_folder_of_a_live_run_is_named_as_the_cause(on_terminal):
    terminal = on_terminal(tiny.ENDLESS)
    terminal.answer("pause")
    (folder,) = default_results_dir().iterdir()
    shutil.rmtree(folder)
    terminal.answer("deleted", "\x03")
    terminal.answer("The run is still going", "\r")
    code, printed = terminal.finish()
    assert (code, "was deleted while in use" in printed) == (3, True)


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


def test_keys_that_arrive_together_act_in_their_order(own_preset):
    own_preset("small", tiny.preset(checkpointing=tiny.CHECKPOINTING))
    terminal = OnTerminal()
    try:
        # Filter, choose, go to the target, type it, and save under a new name.
        terminal.answer("find out?", "1")
        terminal.answer("READY", "/smal\r")
        terminal.answer("4.00 MiB", "\r/mnt/q\t\x13quick\r")
        wait_for((user_folder() / "quick.toml").exists)
        # Into a field, out with esc, and copy the command.
        terminal.answer("", "\r\x1by")
        terminal.answer(b64encode(b"storagebench-tui --preset quick").decode())
    finally:
        terminal.process.kill()
    assert '"/mnt/q"' in (user_folder() / "quick.toml").read_text()
