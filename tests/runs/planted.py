"""Real runs, each with one planted cause of slowness. Tests and benchmarks share them.

Each takes a folder or a bucket, and gives the Result. The functions that end in `_rank` run in
the ranks' own processes.
"""

import itertools
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import partial

import pytest

from storagebench.cluster import inventory
from storagebench.runs.running.rank import run_rank
from storagebench.units import KIB, MIB
from tests.engine.rig import path_of, replaced
from tests.product import run_workload
from tests.runs.rank_faults import inject
from tests.s3_proxy import share_link, take

LINK_BYTES_PER_SECOND = 2 * MIB
# It ends with its parent, however that ends.
_SPIN = "import os\nparent = os.getppid()\nwhile os.getppid() == parent: pass"


def objects(folder, rank=None, **settings):
    settings = {"location": str(folder / "data"), "object_size": 4 * KIB} | settings
    with pytest.MonkeyPatch.context() as patch:
        if rank:
            inject(patch, rank)
        return run_workload("objects", folder / "runs", **settings)


@contextmanager
def running(*command):
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            process.kill()


def slow_call_rank(call, seconds, only_rank, task, group):
    def slowly(real, first, *rest):
        if call == "open":
            is_data = rest[0] & os.O_CREAT
        else:
            is_data = os.path.isfile(path_of(first)) and ".json" not in path_of(first)
        if is_data and only_rank in (None, group.rank):
            time.sleep(seconds)
        return real(first, *rest)

    with replaced(call, slowly):
        run_rank(task, group)


def slow_fsync(folder, **settings):
    rank = partial(slow_call_rank, "fsync", 2, None)
    return objects(folder, rank, num_objects=1, **settings)


def slow_open(folder, **settings):
    return objects(folder, partial(slow_call_rank, "open", 2, None), num_objects=1, **settings)


def slow_rank(folder):
    rank = partial(slow_call_rank, "pwritev", 3, 1)
    return objects(folder, rank, num_objects=2, num_processes=2)


def starved_rank(task, group):
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    with running(sys.executable, "-c", _SPIN):
        # Beside the other program, this leaves the rank a few percent of the core.
        os.nice(15)
        run_rank(task, group)


def starved_cpu(folder, **settings):
    settings = {"location": "null://", "num_objects": 1000, "object_size": MIB} | settings
    return objects(folder, starved_rank, **settings)


def through(proxy, folder, bucket, rule, rank=None, **settings):
    proxy.on(lambda request: request.is_data and request.method in ("GET", "PUT"), rule)
    location = f"s3://{bucket.name}/planted"
    return objects(
        folder,
        rank,
        location=location,
        endpoint=[proxy.endpoint],
        storage_library="minio",
        **settings,
    )


def distant_store(folder, bucket, proxy, threads=1):
    return through(proxy, folder, bucket, take(0.3), num_objects=5 * threads, io_threads=threads)


def slow_loopback_rank(task, group):
    """Loopback reports no speed, so it is given the proxy's. Its counters are the kernel's."""
    link = inventory.Link(name="lo", bits_per_second=8 * LINK_BYTES_PER_SECOND)
    inventory._network_links = lambda: [link]
    run_rank(task, group)


def throttled_link(folder, bucket, proxy, *, speed_is_known=True):
    rule, rank = share_link(LINK_BYTES_PER_SECOND), slow_loopback_rank if speed_is_known else None
    return through(proxy, folder, bucket, rule, rank, num_objects=40, object_size=128 * KIB)


def paced_load(folder):
    trace = folder / "trace.csv"
    rows = [f"{second},Write,4096,Tier-2,key{second},Prefill" for second in range(3)]
    trace.write_text("\n".join(["Timestamp,Operation,Object_Size_Bytes,Tier,Key,Phase", *rows]))
    return run_workload("kvcache-replay", folder / "runs", trace=trace, cache_dir=[folder / "data"])


def filling_cache_rank(task, group):
    calls = itertools.count()

    def write(real, *arguments):
        time.sleep(0.01 if next(calls) < 300 else 0.04)
        return real(*arguments)

    with replaced("pwritev", write):
        run_rank(task, group)


def filling_cache(folder):
    """300 MiB go at up to 100 MiB/s, and the rest at up to 25."""
    settings = {"num_objects": 1, "object_size": 400 * MIB, "chunk_size": MIB, "io_threads": 1}
    return objects(folder, filling_cache_rank, **settings)
