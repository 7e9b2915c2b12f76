"""Running fio, the reference for bandwidth and CPU cost."""

import json
import os
import shutil
import subprocess
from dataclasses import dataclass


@dataclass(frozen=True)
class Speed:
    moved_bytes: int
    seconds: float
    cpu_seconds: float

    @property
    def gib_per_second(self) -> float:
        return self.moved_bytes / self.seconds / 2**30

    @property
    def cpu_seconds_per_gib(self) -> float:
        return self.cpu_seconds / self.moved_bytes * 2**30


def run_fio(*options: str) -> Speed:
    """Time and CPU are fio's own account of its jobs, which leaves out start-up as ours does."""
    if not shutil.which("fio"):
        raise SystemExit("This benchmark needs fio: apt-get install fio")
    command = ["fio", "--output-format=json", "--iomem_align=2m", *options]
    # Our buffers are huge pages. Without them too, fio reads up to three times slower on virtio.
    environment = os.environ | {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
    done = subprocess.run(command, check=True, capture_output=True, env=environment)
    jobs = json.loads(done.stdout)["jobs"]
    sides = [job[direction] for job in jobs for direction in ("read", "write")]
    return Speed(
        moved_bytes=sum(side["io_bytes"] for side in sides),
        seconds=max(side["runtime"] for side in sides) / 1000,
        cpu_seconds=sum(
            (j["usr_cpu"] + j["sys_cpu"]) / 100 * j["job_runtime"] / 1000 for j in jobs
        ),
    )
