"""A workload's chart beside the form, such as a KV run's sizing curve."""

import asyncio
from functools import partial
from typing import Any, cast

from rich.console import Group
from textual.widgets import Static

from storagebench.errors import Refused
from storagebench.runs.setup.request import RunRequest
from storagebench.view import Curve
from storagebench.workloads import find_workload
from storagebench_tui.jobs import in_subprocess, preview
from storagebench_tui.report.chart import Chart
from storagebench_tui.report.text import MUTED, plain


def preview_title(workload: str) -> str | None:
    """None for a workload without a preview."""
    return find_workload(workload).workload.preview_title


class PreviewPane(Static):
    def __init__(self) -> None:
        super().__init__(classes="pane")
        self._known: dict[str, Curve | None] = {}

    def draw(self, request: RunRequest) -> None:
        self.run_worker(cast("Any", partial(self._work_out, request)), exclusive=True)

    def stop(self, reason: str) -> None:
        self.workers.cancel_node(self)
        self._say(reason)

    async def _work_out(self, request: RunRequest) -> None:
        try:
            if (key := request.spec.model_dump_json()) not in self._known:
                self._say("Working out the curve...")
                # Someone who only scrolls past a preset starts no process.
                await asyncio.sleep(0.3)
                self._known[key] = await in_subprocess(partial(preview, request))
        except (Refused, OSError) as error:
            self._say(str(error))
            return
        if curve := self._known[key]:
            self.update(Chart(curve), layout=False)
            self.border_subtitle = plain(curve.title)
        else:
            self._say("These settings have no curve.")

    def _say(self, message: str) -> None:
        self.update(Group(plain(message, MUTED)), layout=False)
        self.border_subtitle = ""
