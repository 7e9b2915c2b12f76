"""How quickly the command starts, and how it copes with a thousand stored runs."""

import asyncio
import compileall
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import storagebench
import storagebench_tui
from benchmarks.harness import Figure, alternate, medians, ratio_figure, scratch_folder
from benchmarks.product import run_product
from storagebench_tui.app import StorageBenchApp

RUNS = 1000
PAIRS = 11
IMPORTS = "import cyclopts, pydantic"
PRODUCT = (sys.executable, "-m", "storagebench_tui")
SEEDS = (
    "checkpointing run --checkpoint-size 256MiB --num-processes 2 --num-checkpoints-write 3 "
    "--time-between-checkpoints 0",
    "kvcache run --model tiny-1b --num-users 8 --duration 3 --gpu-mem-gb 0 --cpu-mem-gb 0.1 "
    "--generation-mode none",
)


def wall_seconds(*command: object) -> float:
    started = time.perf_counter()
    subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def help_figure(words: str, at_most: float | None) -> Figure:
    pairs = alternate(
        lambda: wall_seconds(*PRODUCT, *words.split()),
        lambda: wall_seconds(sys.executable, "-c", IMPORTS),
        pairs=PAIRS,
    )
    ours, theirs = medians(pairs)
    method = f"{ours * 1e3:.0f} ms against {theirs * 1e3:.0f} ms for `{IMPORTS}`, {PAIRS} pairs"
    return ratio_figure(f"`{words}` over the imports", pairs, method, at_most=at_most)


def store_copies(folder: Path) -> Path:
    """Real runs of two workloads, copied under new ids."""
    for words in SEEDS:
        run_product(folder / "seeds", *words.split(), "--target", folder / "data")
    seeds = sorted((folder / "seeds").iterdir())
    for number in range(RUNS):
        name = f"202601{number // 40 + 1:02}-10{number % 40:02}00-{number:06x}"
        shutil.copytree(seeds[number % len(seeds)], folder / "runs" / name, copy_function=os.link)
    return folder / "runs"


async def screen_seconds(results_dir: Path) -> tuple[float, float, float]:
    """From the key until the first rows, until all runs are listed, and until the last's report."""
    app = StorageBenchApp()
    app.results_dirs = [results_dir]

    async def until(title_of: Callable[[], object], words: str) -> float:
        while words not in str(title_of()):
            assert time.perf_counter() - started < 60, f"the screen never showed {words}"
            await asyncio.sleep(0.005)
        return time.perf_counter() - started

    def subtitle() -> object:
        return [pane.border_subtitle for pane in app.screen.query("#history")]

    async with app.run_test(size=(120, 36)) as pilot:
        await pilot.pause(1)
        started = time.perf_counter()
        await app.action_show("results")
        first, listed = await until(subtitle, " runs"), await until(subtitle, f"{RUNS:,} runs")
        await pilot.pause(0.5)
        started = time.perf_counter()
        await app.screen.query_one("HistoryList").run_action(f"page({RUNS})")
        opened = await until(lambda: app.screen.query_one("#detail").border_title, "-000000")
    return first, listed, opened


def measure() -> Iterator[Figure]:
    # pip compiles what it installs. A checkout under PYTHONDONTWRITEBYTECODE would not be.
    for package in (storagebench, storagebench_tui):
        compileall.compile_dir(package.__path__[0], quiet=1)
    yield help_figure("--help", at_most=1.5)
    # A command's help also builds the settings that it lists.
    yield help_figure("kvcache run --help", at_most=None)
    with scratch_folder() as folder:
        results_dir = store_copies(folder)
        stored = f"{RUNS:,} stored runs, half checkpointing and half KV"
        for words, limit_seconds in (("list", 2), ("show latest", 1)):
            command = (*PRODUCT, "runs", *words.split(), "--results-dir", results_dir)
            seconds = statistics.median(wall_seconds(*command) for _ in range(3))
            method = f"{stored}; the whole command, median of 3"
            yield Figure(f"runs {words}", seconds, " s", method, at_most=limit_seconds)
        names = {"first rows": 0.5, "all runs listed": 2, "open the oldest run": 0.25}
        times = asyncio.run(screen_seconds(results_dir))
        for (name, limit_seconds), seconds in zip(names.items(), times, strict=True):
            method = f"{stored}; a headless app at 120x36, its first visit to the screen"
            yield Figure(f"Results screen: {name}", seconds, " s", method, at_most=limit_seconds)
