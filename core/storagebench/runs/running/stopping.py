"""A request to stop, and the signals that make one."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from storagebench.errors import Stopped


class _Interrupted(BaseException):
    pass


class CancelToken:
    """Counts stop requests: the first lets ranks clean up, the second kills them."""

    def __init__(self) -> None:
        self.count = 0
        self._interrupts = False

    def request(self) -> None:
        self.count += 1

    @contextmanager
    def interruptible(self, stopped: Stopped) -> Iterator[None]:
        """Let a stop interrupt the work inside at once. For work with nothing to clean up."""
        # Not `Stopped` itself, which the work could take for a fault of its own.
        with suppress(_Interrupted):
            try:
                self._interrupts = True
                if self.count:
                    raise stopped
                yield
            finally:
                self._interrupts = False
        if self.count:
            raise stopped

    def on_signal(self, *_: object) -> None:
        self.request()
        if self._interrupts:
            self._interrupts = False
            raise _Interrupted


@contextmanager
def stop_on_signals() -> Iterator[CancelToken]:
    token = CancelToken()
    numbers = [signal.SIGINT, signal.SIGTERM]
    # Under nohup, a hang-up must stay ignored.
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:
        numbers.append(signal.SIGHUP)
    if threading.current_thread() is not threading.main_thread():
        numbers = []
    before = {number: signal.signal(number, token.on_signal) for number in numbers}
    try:
        yield token
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
