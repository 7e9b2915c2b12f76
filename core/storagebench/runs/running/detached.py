"""Running a batch in a process session of its own, so that it outlives the dashboard."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress

from storagebench.errors import (
    ExitCode,
    StorageBenchError,
    child_error,
    shortages_explained,
    tell_parent,
)
from storagebench.runs.running.batch import Batch
from storagebench.runs.running.stopping import stop_on_signals


class DetachedBatch:
    """A batch running in a detached process. Follow its progress through `batch.folders`."""

    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115  (lives as long as the process)
        with tempfile.TemporaryFile() as orders:
            pickle.dump((batch, os.getpid()), orders)
            orders.seek(0)
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                stdin=orders,
                stdout=subprocess.DEVNULL,
                stderr=self._stderr,
                start_new_session=True,
            )

    def exit_code(self) -> int | None:
        """The batch's exit code; None while it runs."""
        code = self._process.poll()
        if code is None or code >= 0:
            return code
        # A stop that comes before the batch listens for one ends the process itself.
        return ExitCode.STOPPED if -code == signal.SIGTERM else ExitCode.COULD_NOT_FINISH

    def refusal(self) -> str | None:
        """The message of an error that no run folder holds."""
        self._stderr.seek(0)
        return child_error(self._stderr.read()) if self.exit_code() else None

    def stop(self) -> None:
        with suppress(OSError):
            self._process.terminate()


def main() -> int:
    batch, dashboard_pid = pickle.load(sys.stdin.buffer)
    with stop_on_signals() as stop:
        try:
            with shortages_explained("The run's supervisor"):
                return int(max(result.exit_code for result in batch.run(stop, dashboard_pid)))
        except StorageBenchError as error:
            return tell_parent(error)


if __name__ == "__main__":
    sys.exit(main())
