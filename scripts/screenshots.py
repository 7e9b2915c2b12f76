"""Rebuilds screenshots/ from real runs on this machine's disk. It takes about a minute."""

import asyncio
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from pathlib import Path

from terminal_svg import screen_rows, to_svg
from textual.pilot import Pilot

from storagebench.runs.record.folder import RunFolder
from storagebench.runs.setup.request import batch_id, default_results_dir
from storagebench.runs.stored.history import list_folders
from storagebench_tui.app import StorageBenchApp
from storagebench_tui.watch import Frame, Watch

PICTURES = Path(__file__).resolve().parent.parent / "screenshots"
# Paths show in the pictures, so everything happens under one that is nobody's.
STAGE = Path("/var/tmp/demo")
HOST = "node1"
LARGE, SMALL = (120, 36), (80, 24)
RUNS = (
    "checkpointing run --checkpoint-size 512MiB --num-processes 1 --num-checkpoints-write 1 "
    "--time-between-checkpoints 0 --sweep io-threads=1,2,4,8",
    "checkpointing run --preset quickstart --checkpoint-size 1536MiB --num-processes 4",
    "kvcache run --preset quickstart --duration 18",
)


class Camera:
    def __init__(self, pilot: Pilot) -> None:
        self.app = pilot.app
        self.press = pilot.press

    def text(self) -> str:
        return "\n".join("".join(part.text for part in row) for row in screen_rows(self.app))

    async def wait_for(self, *texts: str) -> None:
        deadline = time.monotonic() + 60
        while not all(text in self.text() for text in texts):
            if time.monotonic() > deadline:
                sys.exit(f"{texts} never appeared:\n{self.text()}")
            await asyncio.sleep(0.1)

    async def take(self, name: str, *texts: str) -> None:
        await self.wait_for(*texts)
        await asyncio.sleep(0.7)
        for private in (socket.gethostname(), str(Path.home()), str(PICTURES.parent)):
            if re.search(rf"(?<![\w-]){re.escape(private)}(?![\w-])", self.text()):
                sys.exit(f"{private} shows in {name}.")
        background = self.app.current_theme.background
        picture = to_svg(screen_rows(self.app), background, f"storagebench-tui: {name}")
        (PICTURES / f"{name}.svg").write_text(picture, encoding="utf-8")
        print(f"screenshots/{name}.svg")


def shoot(
    scene: Callable[[Camera], Awaitable[None]], size: tuple[int, int], watch: Watch | None = None
) -> None:
    async def run() -> None:
        async with StorageBenchApp(watch).run_test(size=size) as pilot:
            await pilot.pause()
            await scene(Camera(pilot))

    asyncio.run(run())


def make_runs() -> list[RunFolder]:
    for command in RUNS:
        words = [sys.executable, "-m", "storagebench_tui", "--no-ui", *command.split()]
        subprocess.run(words, check=True, stdout=subprocess.DEVNULL)
    folders = list_folders([default_results_dir()])
    host = re.compile(rf'(?<=["\s]){re.escape(socket.gethostname())}(?=[",\s])')
    for folder in folders:
        folder.result_path.write_text(host.sub(HOST, folder.result_path.read_text()))
        folder.events_path.write_text(host.sub(HOST, folder.events_path.read_text()))
    return folders


def as_it_was(folder: RunFolder, t: float) -> Watch:
    """Shows the run as the dashboard did at that time."""

    class Earlier(Watch):
        def frame(self, index: int, _: float | None = None) -> Frame:
            frame = super().frame(index, t)
            return replace(frame, last_t=frame.state.t, is_live=True, goes_on=True)

    return Earlier([folder])


def late_in_a_step(folder: RunFolder) -> float:
    reader, late_t = folder.reader(), 0.0
    for tenth in range(round(folder.result().elapsed_seconds * 10)):
        state = reader.advance(tenth / 10)
        if state.sample.slowest_ranks and state.progress < 0.97:
            late_t = state.t
    return late_t


def main() -> None:
    *sweep, checkpointing, kvcache = make_runs()
    serving = as_it_was(kvcache, late_in_a_step(kvcache))

    async def live(camera: Camera) -> None:
        await camera.take("live", "Tiers")
        await camera.press("ctrl+t")
        await camera.take("live-light")
        await camera.press("ctrl+t")

    async def others(camera: Camera) -> None:
        await camera.take("ask", "What do you want to find out?", "a few GiB")
        await camera.press("down", "enter")
        await camera.take("advice", "RAM alone")
        camera.app.edit_run("lmcache-8xh200")
        await camera.take("run", "▸ lmcache", "synthetic users ─")
        camera.app.edit_preset("quickstart")
        await camera.take("presets", "quickstart.toml", "READY")
        await camera.app.open_result(RunFolder(sweep[0].path.with_name(batch_id(sweep[0].id))))
        await camera.take("results", "Write bandwidth")
        await camera.press("4")
        await camera.press("x")
        await camera.wait_for("INVALID")
        await camera.press("down")
        await camera.take("check")

    shoot(live, LARGE, serving)
    shoot(lambda camera: camera.take("live-80x24", "Tiers"), SMALL, serving)
    restoring = as_it_was(checkpointing, late_in_a_step(checkpointing))
    shoot(lambda camera: camera.take("checkpointing", "Checkpoints"), LARGE, restoring)
    shoot(others, LARGE)


if __name__ == "__main__":
    if STAGE.exists():
        sys.exit(f"{STAGE} is needed for the runs, but exists. Move it away.")
    for kind in ("CONFIG", "DATA", "CACHE", "STATE"):
        os.environ[f"XDG_{kind}_HOME"] = str(STAGE)
    os.environ.pop("NO_COLOR", None)
    PICTURES.mkdir(exist_ok=True)
    STAGE.mkdir()
    try:
        main()
    finally:
        shutil.rmtree(STAGE)
