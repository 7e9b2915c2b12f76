"""Sizing a cache in a process of its own. It can take a core for many seconds, and unlike a
thread it can be ended the moment a run needs that core.
"""

import asyncio
import json
import sys

from storagebench.errors import Refused, StorageBenchError
from storagebench.workloads.kvcache.sizing.result import Sizing
from storagebench.workloads.kvcache.sizing.spec import SizingSpec

LIMIT_SECONDS = 300


async def size_in_subprocess(spec: SizingSpec) -> Sizing:
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-P", "-m", __name__, stdin=pipe, stdout=pipe, stderr=pipe
    )
    try:
        async with asyncio.timeout(LIMIT_SECONDS):
            answer, complaint = await process.communicate(json.dumps(spec.to_values()).encode())
    except TimeoutError:
        raise Refused("The curve takes long to work out.", "Use kvcache datasize.") from None
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    if process.returncode:
        lines = complaint.decode(errors="replace").strip().splitlines()
        raise Refused(lines[-1] if lines else "The curve could not be worked out.")
    return Sizing.model_validate_json(answer)


def main() -> int:
    from storagebench.workloads.kvcache.sizing.estimate import size_cache

    try:
        sizing = size_cache(SizingSpec.parse({"pattern": None} | json.load(sys.stdin)))
    except StorageBenchError as error:
        sys.stderr.write(" ".join(str(error).split()))
        return error.exit_code
    sys.stdout.write(sizing.model_dump_json())
    return 0


if __name__ == "__main__":
    sys.exit(main())
