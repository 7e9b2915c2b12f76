"""A process that sleeps beside the launcher, and ends the job in order if the supervisor dies.

Not every launcher passes on the end of its input, and all die of a closed output before their
ranks could clean up.
"""

import os
import select
import signal
import sys
import time
from contextlib import suppress

from storagebench.cluster.wire import SUPERVISOR_GONE


def main() -> None:
    """Our input is the supervisor's lifeline, and our output is the launcher's input."""
    timeout_seconds = float(sys.argv[1])
    launcher_pid, *outputs = map(int, sys.argv[2:])
    os.read(0, 1)
    deadline = time.monotonic() + timeout_seconds
    with suppress(OSError):
        os.write(1, SUPERVISOR_GONE)
    while outputs and (left_seconds := deadline - time.monotonic()) > 0:
        for descriptor in select.select(outputs, [], [], left_seconds)[0]:
            if not os.read(descriptor, 1 << 16):
                outputs.remove(descriptor)
    if outputs:
        with suppress(OSError):
            os.kill(launcher_pid, signal.SIGTERM)


if __name__ == "__main__":
    main()
