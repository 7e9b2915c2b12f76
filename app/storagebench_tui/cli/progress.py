"""Headless progress: a bar on a terminal, plain lines otherwise.

It follows the run folder from a thread of its own, so a stalled terminal holds up no run.
"""

import threading
from contextlib import suppress

from rich.console import Console
from rich.live import Live

from storagebench.harness.heartbeat import HEARTBEAT_SECONDS
from storagebench.runs.record.folder import RunFolder
from storagebench.runs.record.state import RunState
from storagebench_tui.report.blocks import draw
from storagebench_tui.report.plan import plan_outline
from storagebench_tui.report.progress import progress_bar, progress_line

PLAIN_LINE_SECONDS = 5


class ProgressDisplay:
    def __init__(self, folder: RunFolder, console: Console) -> None:
        self._reader = folder.reader()
        self._console = console
        self._over = threading.Event()
        self._thread = threading.Thread(target=self._follow, name="progress", daemon=True)

    def __enter__(self) -> None:
        self._thread.start()

    def __exit__(self, *_: object) -> None:
        self._over.set()
        self._thread.join(timeout=5)

    def _follow(self) -> None:
        while (state := self._reader.advance()) is None:
            if self._over.wait(0.05):
                return
        # The terminal may be gone; the run and its folder do not depend on it.
        with suppress(OSError):
            outline = draw(plan_outline(state.started.plan), whole_paths=True)
            self._console.print(outline, crop=False)
            if self._console.is_terminal:
                self._show_bar(state)
            else:
                self._show_lines(state)

    def _show_bar(self, state: RunState) -> None:
        with Live(
            console=self._console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        ) as live:
            while not self._over.wait(HEARTBEAT_SECONDS):
                self._reader.advance()
                live.update(progress_bar(state), refresh=True)

    def _show_lines(self, state: RunState) -> None:
        shown_t, shown_phase = 0.0, None
        while not self._over.wait(HEARTBEAT_SECONDS):
            self._reader.advance()
            phase = shown_phase if state.sample.step is None else state.sample.stage
            if phase != shown_phase or state.t - shown_t >= PLAIN_LINE_SECONDS:
                shown_t, shown_phase = state.t, phase
                self._console.print(progress_line(state), soft_wrap=True)
