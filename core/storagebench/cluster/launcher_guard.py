"""A process that waits beside the launcher, and stops the job cleanly if the supervisor dies.

It tells rank 0, because some launchers do not forward the end of their stdin. It also drains the
launcher's output, because a closed pipe would kill the launcher before the ranks had cleaned up.
"""

import os
import select
import signal
import sys
import time
from contextlib import suppress

from storagebench.cluster.wire import SUPERVISOR_GONE


def main() -> None:
    """Wait for the supervisor's end of our stdin to close. Our stdout is the launcher's stdin."""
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
