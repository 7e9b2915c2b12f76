"""What a key press in a form costs the app."""

import asyncio
import time
from collections.abc import Iterator

from textual.events import Key

from benchmarks.harness import Figure
from storagebench.workloads import TOPICS, Topic
from storagebench_tui.app import StorageBenchApp

PATH = "/mnt/nvme0/benchmarks/kv-cache/first-try"
# A fast typist's pace, which leaves time to draw each key.
KEY_SECONDS = 0.08


async def cpu_seconds_per_key(topic: Topic, moves: tuple[str, ...]) -> float:
    """Keys are posted as a terminal's are: the pilot's own waiting would cost more than they do."""
    app = StorageBenchApp()
    async with app.run_test(size=(120, 36)) as pilot:
        app.open_topic(topic)
        await asyncio.sleep(6)
        await pilot.press(*moves)
        before = time.process_time()
        for character in PATH:
            app.post_message(Key(character, character))
            await asyncio.sleep(KEY_SECONDS)
        seconds = time.process_time() - before
        if getattr(app.focused, "value", None) != PATH:
            raise RuntimeError("The path did not reach its field.")
        return seconds / len(PATH)


def measure() -> Iterator[Figure]:
    for name, topic, moves in ("a KV run", TOPICS[2], ()), ("KV advice", TOPICS[1], ("down",) * 2):
        yield Figure(
            f"a key press in the form of {name}",
            1000 * asyncio.run(cpu_seconds_per_key(topic, moves)),
            " ms",
            f"CPU time of all threads, typing a path of {len(PATH)} characters at 120x36",
            at_most=15,
        )
