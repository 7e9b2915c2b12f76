"""Each S3 library beside a bare loop on it, its memory, and our figures beside a known truth."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

from benchmarks import s3_bare
from benchmarks.fio import Speed
from benchmarks.harness import Figure, alternate, medians, ratio_figure, scratch_folder
from benchmarks.product import phase_speed, run_product
from storagebench.cluster.local import rank_environment
from storagebench.units import GIB, KIB, MIB
from tests.s3_proxy import Proxy, one_stall, share_link, take
from tests.s3_server import ENVIRONMENT, LIBRARIES, Bucket, running_minio

SIZE_BYTES = s3_bare.SIZE_BYTES
LARGE_BYTES = 3 * SIZE_BYTES

LINK_BYTES_PER_SECOND = 16 * MIB
DELAY_SECONDS = 0.05
# Calibration allows 3%, or 2 ms where that is more: the client and proxy take time too.
TOLERANCE = 0.03
LATENCY_TOLERANCE_SECONDS = 0.002
PHASES = {"write": "put", "read": "get"}

Document = dict[str, Any]


class Rig:
    def __init__(self, folder: Path, bucket: Bucket) -> None:
        self.folder = folder
        self.bucket = bucket

    def run(self, *arguments: object) -> Document:
        return run_product(self.folder / "results", *arguments, "--target", self.bucket.location)

    def objects(self, library: str, count: int, size_bytes: int, *flags: object) -> Document:
        sizes = ("--num-objects", count, "--object-size", size_bytes)
        return self.run("objects", "run", "--storage-library", library, *sizes, *flags)

    def bare(self, library: str) -> dict[str, Speed]:
        command = [sys.executable, "-m", s3_bare.__name__, library, self.bucket.name]
        # A session of its own, as a rank has. Linux shares the cores out by session, and a loop
        # in the server's session is woken far less often than any separate client.
        environment = rank_environment(os.environ)
        output = subprocess.check_output(command, env=environment, start_new_session=True)
        times = json.loads(output)
        self.bucket.server.client.remove_object(self.bucket.name, s3_bare.KEY)
        return {name: Speed(SIZE_BYTES, *seconds) for name, seconds in times.items()}


@contextmanager
def new_rig() -> Iterator[Rig]:
    with scratch_folder() as folder, running_minio(folder) as server:
        others = {name: text for name, text in os.environ.items() if not name.startswith("AWS_")}
        ours = others | ENVIRONMENT | {"AWS_ENDPOINT_URL": server.endpoint}
        with mock.patch.dict(os.environ, ours, clear=True):
            yield Rig(folder, server.new_bucket())


def speed_and_memory(rig: Rig, library: str) -> Iterator[Figure]:
    runs = alternate(lambda: rig.objects(library, 1, SIZE_BYTES), lambda: rig.bare(library))
    for name, phase, baseline in (
        ("put", "write", "write"),
        ("put of unique data", "write", "unique write"),
        ("get", "read", "read"),
    ):
        pairs = [(phase_speed(ours, phase), bare[baseline]) for ours, bare in runs]
        rates = [(ours.gib_per_second, bare.gib_per_second) for ours, bare in pairs]
        method = "{:.2f} against {:.2f} GiB/s".format(*medians(rates))
        yield ratio_figure(f"{library} {name}, rate", rates, method, at_least=0.95)
    for name, phase, baseline, manner, at_most in (
        ("put, CPU", "write", "write", "resends one prebuilt part", None),
        ("put of unique data, CPU", "write", "unique write", "makes its data as we do", 1.15),
        ("get, CPU", "read", "read", "checks nothing", 1.15),
    ):
        costs = [
            (phase_speed(ours, phase).cpu_seconds_per_gib, bare[baseline].cpu_seconds_per_gib)
            for ours, bare in runs
        ]
        method = "{:.2f} against {:.2f} s per GiB".format(*medians(costs))
        method += f"; the bare loop {manner}"
        yield ratio_figure(f"{library} {name}", costs, method, at_most=at_most)
    yield from memory(library, runs[0][0], rig.objects(library, 1, LARGE_BYTES))


def memory(library: str, small: Document, large: Document) -> Iterator[Figure]:
    small_mib, large_mib = (run["peak_rank_memory_bytes"] / MIB for run in (small, large))
    planned_mib = large["plan"]["memory_per_rank_bytes"] / MIB
    method = (
        f"peak of {large_mib:.0f} MiB at {LARGE_BYTES / GIB:g} GiB, "
        f"{small_mib:.0f} MiB at {SIZE_BYTES / GIB:g} GiB"
    )
    yield Figure(
        f"{library} memory, 3x the object", large_mib / small_mib, "x", method, at_most=1.15
    )
    method = f"{large_mib:.0f} MiB against {planned_mib:.0f} MiB planned"
    yield Figure(
        f"{library} memory over the plan", large_mib / planned_mib, "x", method, 0.75, 1.25
    )


def calibration(rig: Rig, library: str) -> Iterator[Figure]:
    with Proxy(rig.bucket.server.port) as proxy:
        through = ("--endpoint", proxy.endpoint)
        proxy.on(lambda r: r.writes_data or r.reads_data, share_link(LINK_BYTES_PER_SECOND))
        paced = rig.objects(library, 32, MIB, *through)
        proxy.on(lambda r: r.is_data and r.method != "DELETE", take(DELAY_SECONDS))
        delayed = rig.objects(library, 20, 4 * KIB, "--io-threads", 1, *through)
    for phase, verb in PHASES.items():
        rate = phase_speed(paced, phase).gib_per_second * GIB
        method = f"{rate / MIB:.2f} MiB/s behind a link of {LINK_BYTES_PER_SECOND / MIB:g} MiB/s"
        yield _calibrated(
            f"{library} {verb}, bandwidth", rate / LINK_BYTES_PER_SECOND, method, TOLERANCE
        )
        p50 = delayed["details"][phase]["latency_seconds"]["p50"]
        # s3torchconnector starts, sends and completes an upload for even the smallest object.
        requests = 3 if (library, phase) == ("s3torchconnector", "write") else 1
        method = f"{p50 * 1000:.1f} ms for {requests} x {DELAY_SECONDS * 1000:g} ms"
        set_seconds = requests * DELAY_SECONDS
        tolerance = max(TOLERANCE, LATENCY_TOLERANCE_SECONDS / set_seconds)
        yield _calibrated(f"{library} {verb}, p50", p50 / set_seconds, method, tolerance)


def _calibrated(name: str, ratio: float, method: str, tolerance: float) -> Figure:
    return Figure(f"{name} over what was set", ratio, "x", method, 1 - tolerance, 1 + tolerance)


def kv_stall(rig: Rig) -> Figure:
    flags = "kvcache run --model tiny-1b --context-scale 0.001 --gpu-mem-gb 0 --cpu-mem-gb 0 "
    flags += "--storage-capacity-gb 1 --generation-mode none --prefill-only --num-users 100 "
    flags += "--max-requests 100 --request-rate 50"
    with Proxy(rig.bucket.server.port) as proxy:
        steady = rig.run(*flags.split(), "--endpoint", proxy.endpoint)
        proxy.on(lambda request: request.writes_data, one_stall(1, after_requests=20))
        stalled = rig.run(*flags.split(), "--endpoint", proxy.endpoint)
    before, after = (run["requests"]["latency_seconds"]["p99"] for run in (steady, stalled))
    method = f"{before:.3f} s without it; 100 requests at 50 a second"
    return Figure("KV request p99 with one stall of 1 s", after, " s", method, at_least=0.9)


def measure() -> Iterator[Figure]:
    with new_rig() as rig:
        # A new server's first transfers cost it more CPU, and the first pair begins with ours.
        rig.bare(LIBRARIES[0])
        for library in LIBRARIES:
            yield from speed_and_memory(rig, library)
        for library in LIBRARIES:
            yield from calibration(rig, library)
        yield kv_stall(rig)
