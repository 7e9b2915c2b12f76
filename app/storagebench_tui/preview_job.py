"""A workload's preview, in a process of its own. It can take a core for many seconds, and unlike a
thread it can be ended the moment a run needs that core.
"""

import asyncio
import pickle
import sys

from storagebench.errors import Refused, StorageBenchError, child_error, tell_parent
from storagebench.runs.setup.request import RunRequest
from storagebench.view import Curve
from storagebench.workloads import find_workload

LIMIT_SECONDS = 300


async def preview_in_subprocess(request: RunRequest) -> Curve | None:
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-P", "-m", __name__, stdin=pipe, stdout=pipe, stderr=pipe
    )
    try:
        async with asyncio.timeout(LIMIT_SECONDS):
            answer, complaint = await process.communicate(pickle.dumps(request))
    except TimeoutError:
        raise Refused("The curve takes too long to work out here.", "Use datasize.") from None
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    if process.returncode:
        raise Refused(child_error(complaint) or "The curve could not be worked out.")
    curve: Curve | None = pickle.loads(answer)
    return curve


def main() -> int:
    request: RunRequest = pickle.load(sys.stdin.buffer)
    try:
        curve = find_workload(request.workload).workload.preview(request.spec)
    except StorageBenchError as error:
        return tell_parent(error)
    pickle.dump(curve, sys.stdout.buffer)
    return 0


if __name__ == "__main__":
    sys.exit(main())
