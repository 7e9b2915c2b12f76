"""Heavy calculations, each in a process of its own.

A preview or an advice can take a core for many seconds. Unlike a thread, a process can be ended
the moment its settings change or a run needs that core.
"""

import asyncio
import pickle
import sys
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from storagebench.errors import BadSetting, Refused, StorageBenchError, child_error, tell_parent
from storagebench.harness.command import Answer
from storagebench.runs.commands import answers
from storagebench.runs.setup.request import RunRequest
from storagebench.view import Curve
from storagebench.workloads import find_command, find_workload

LIMIT_SECONDS = 300
Value = TypeVar("Value")


def preview(request: RunRequest) -> Curve | None:
    return find_workload(request.workload).workload.preview(request.spec)


def answer(command: str, flags: Mapping[str, Any]) -> Answer | BadSetting:
    """A bad setting is returned, so that it reaches the app whole from another process."""
    try:
        return next(answers(find_command(command), flags))[1]
    except BadSetting as error:
        return error


async def in_subprocess(work: Callable[[], Value]) -> Value:
    """Call `work`, which must pickle, in a new process. Cancelling this ends the process."""
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-P", "-m", __name__, stdin=pipe, stdout=pipe, stderr=pipe
    )
    try:
        async with asyncio.timeout(LIMIT_SECONDS):
            printed, complaint = await process.communicate(pickle.dumps(work))
    except TimeoutError:
        raise Refused("This takes too long to work out here.", "Use the command line.") from None
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    if process.returncode:
        raise Refused(child_error(complaint) or "This could not be worked out.")
    value: Value = pickle.loads(printed)
    return value


def main() -> int:
    try:
        value = pickle.load(sys.stdin.buffer)()
    except StorageBenchError as error:
        return tell_parent(error)
    pickle.dump(value, sys.stdout.buffer)
    return 0


if __name__ == "__main__":
    sys.exit(main())
