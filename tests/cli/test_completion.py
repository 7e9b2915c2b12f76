"""Tab in real shells, with each script saved where the help says."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from benchmarks.terminal import OnTerminal
from storagebench.runs.setup.request import default_results_dir
from storagebench_tui.cli.completion import EPILOGUE
from tests.product import command
from tests.runs.stored import run_id, store_run

# How each is started, and what it must be told first. Fish finds the script by itself.
SHELLS = {
    "bash": ("bash --norc", "source ~/.local/share/bash-completion/completions/*"),
    "zsh": ("zsh -f", "bindkey -e; fpath+=~/.zfunc; autoload compinit; compinit -uD"),
    "fish": ("fish", "true"),
}
COMPLETED = {
    "runs comp": "runs compare",
    "runs show 2026": f"runs show {run_id(1)}",
    "--preset quick": "--preset quickstart",
    "--dura": "--duration",
    "objects run --dry-run --io-mo": "objects run --dry-run --io-mode",
    "objects run --io-mode d": "objects run --io-mode direct",
}


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes_commands_flags_presets_and_runs(shell, tmp_path, monkeypatch):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CONFIG_HOME")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    store_run(default_results_dir(), run_id(1))
    # Without this folder, fish starts a process that reads every manual page.
    (Path(os.environ["XDG_DATA_HOME"]) / "fish/generated_completions").mkdir(parents=True)
    script = Path(re.search(rf"completion {shell} > (\S+)", EPILOGUE)[1]).expanduser()
    script.parent.mkdir(parents=True)
    script.write_text(command("completion", shell).stdout)
    program, setup = SHELLS[shell]
    terminal = OnTerminal(program=["setsid", "--ctty", *program.split()])
    try:
        terminal.answer("", f"{setup}; printf 'set-%s' up\n")
        for number, typed in enumerate(COMPLETED):
            # Ctrl-A goes to the start of the line, which then prints itself.
            keys = f"storagebench-tui {typed}\t >> lines; printf 'line-%s' {number}\x01echo \n"
            terminal.answer(f"line-{number - 1}" if number else "set-up", keys)
        terminal.answer(f"line-{len(COMPLETED) - 1}")
    finally:
        terminal.process.kill()
    lines = (tmp_path / "lines").read_text().splitlines()
    assert lines == [f"storagebench-tui {line}" for line in COMPLETED.values()]
