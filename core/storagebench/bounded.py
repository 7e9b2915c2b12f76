"""Work on a target that may never answer, such as a hung mount."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from storagebench.errors import RunFailed

Value = TypeVar("Value")
Progress = Callable[[], None]


def run_bounded(work: Callable[[Progress], Value], stall_seconds: float, place: object) -> Value:
    """Gives up, and leaves the work's thread behind, once it reports no progress for that long."""
    outcome: Future[Value] = Future()
    progress_at = time.monotonic()

    def note_progress() -> None:
        nonlocal progress_at
        progress_at = time.monotonic()

    def attempt() -> None:
        try:
            outcome.set_result(work(note_progress))
        except BaseException as error:  # noqa: BLE001  (raised again in the caller's thread)
            outcome.set_exception(error)

    thread = threading.Thread(target=attempt, name="bounded", daemon=True)
    thread.start()
    while thread.is_alive():
        if time.monotonic() - progress_at > stall_seconds:
            message = f"{place} has not answered for {stall_seconds:g} s."
            raise RunFailed(message, "Try again once it is back.")
        thread.join(0.1)
    return outcome.result()
