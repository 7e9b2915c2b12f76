"""A request to stop, and the signals that make one."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class StopSwitch:
    """Once asks the ranks to stop and clean up; twice ends them without waiting."""

    def __init__(self) -> None:
        self.presses = 0

    def press(self, *_: object) -> None:
        self.presses += 1


@contextmanager
def stop_on_signals() -> Iterator[StopSwitch]:
    switch = StopSwitch()
    numbers = [signal.SIGINT, signal.SIGTERM]
    # Under nohup, a hang-up must stay ignored.
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:
        numbers.append(signal.SIGHUP)
    if threading.current_thread() is not threading.main_thread():
        numbers = []
    before = {number: signal.signal(number, switch.press) for number in numbers}
    try:
        yield switch
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
