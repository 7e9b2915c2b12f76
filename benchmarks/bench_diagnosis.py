"""What sampling costs, and whether real runs name the causes that were planted in them.

The throttled device needs root and a loop device, and is left out without them.
"""

import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from unittest import mock

from benchmarks.harness import Figure, scratch_folder
from storagebench.cluster.group import Group
from storagebench.cluster.inventory import CGROUP_MOUNT, describe_host
from storagebench.harness.heartbeat import HEARTBEAT_SECONDS
from storagebench.harness.result import Result
from storagebench.measure.load import LoadProbe
from storagebench.runs.running.rank import RankTask, run_rank
from storagebench.storage.location import Location
from storagebench.storage.target import inspect_target
from storagebench.units import MIB, format_bytes, format_rate
from tests.runs import planted
from tests.s3_proxy import Proxy
from tests.s3_server import ENVIRONMENT, running_minio

SAMPLES = 20
THREADS = 64
THROTTLE_BYTES_PER_SECOND = 40 * MIB


def sampling_cost(folder: Path) -> Figure:
    """Sampled at the real pace, since a tight loop would keep the CPU's caches warm."""
    device = inspect_target(Location.parse(str(folder))).block_device
    links = [link.name for link in describe_host("here").links]
    probe = LoadProbe(whole_host=True, devices=[device] if device else [], links=links)
    ending = threading.Event()
    for _ in range(THREADS):
        threading.Thread(target=ending.wait, daemon=True).start()
    began = time.thread_time()
    for _ in range(SAMPLES):
        time.sleep(HEARTBEAT_SECONDS)
        probe.counters()
        probe.gauges()
    each = (time.thread_time() - began) / SAMPLES
    ending.set()
    method = f"{each * 1000:.2f} ms of CPU a sample, all of a host's probes, {THREADS} threads"
    return Figure("Sampling, of one core", 100 * each / HEARTBEAT_SECONDS, "%", method, at_most=1)


def named(plant: str, cause: str, result: Result) -> Figure:
    assert result.diagnosis, result.error
    is_right = result.diagnosis.cause == cause
    return Figure(f"{plant} gives `{cause}`", is_right, "", result.diagnosis.message, at_least=1)


def rank_in_cgroup(cgroup: Path, task: RankTask, group: Group) -> None:
    (cgroup / "cgroup.procs").write_text(str(os.getpid()))
    run_rank(task, group)


@contextmanager
def throttling_cgroup(device: str) -> Iterator[Path]:
    is_v1 = (CGROUP_MOUNT / "blkio").is_dir()
    cgroup = CGROUP_MOUNT / ("blkio" if is_v1 else "") / f"storagebench-bench-{os.getpid()}"
    cgroup.mkdir()
    try:
        if is_v1:
            limit = f"{device} {THROTTLE_BYTES_PER_SECOND}"
            (cgroup / "blkio.throttle.write_bps_device").write_text(limit)
        else:
            (cgroup / "io.max").write_text(f"{device} wbps={THROTTLE_BYTES_PER_SECOND}")
        yield cgroup
    finally:
        cgroup.rmdir()


@contextmanager
def loop_mount(folder: Path) -> Iterator[Path]:
    run = partial(subprocess.run, check=True, capture_output=True, text=True)
    image, mount_point = folder / "image", folder / "mount"
    mount_point.mkdir()
    run(["fallocate", "-l", "512M", image])
    run(["mkfs.ext4", "-q", "-E", "nodiscard,lazy_itable_init=0,lazy_journal_init=0", image])
    with ExitStack() as stack:
        loop = run(["losetup", "--find", "--show", "--direct-io=on", image]).stdout.strip()
        stack.callback(run, ["losetup", "--detach", loop])
        run(["mount", loop, mount_point])
        stack.callback(run, ["umount", mount_point])
        yield mount_point


def throttled_device(folder: Path, device: str) -> Iterator[Figure]:
    """The limit is on the disk under a loop device, so the loop device is a slow drive."""
    load = {"num_objects": 2, "object_size": 64 * MIB}
    with throttling_cgroup(device) as cgroup:
        rank = partial(rank_in_cgroup, cgroup)
        with loop_mount(folder) as mount_point:
            result = planted.objects(folder, rank, location=str(mount_point), **load)
        yield named("A throttled device", "device", result)
        result = planted.objects(folder, rank, **load)
        yield named("A cgroup's limit above an idle device", "unclear", result)


def other_writer(folder: Path) -> Figure:
    job = f"--name=other --filename={folder}/other --size=256M --rw=write --bs=1M --direct=1"
    job += " --ioengine=libaio --iodepth=32 --time_based --runtime=60 --thread"
    with planted.running("fio", *job.split()):
        result = planted.objects(folder, num_objects=2, object_size=512 * MIB)
    return named("Another program writing", "other-load", result)


def drop_in_speed(folder: Path) -> Figure:
    name, drop = "A fourfold drop after 300 MiB", planted.filling_cache(folder).phases[0].slowdown
    if drop is None:
        return Figure(name, 1, "x", "no drop was reported", at_least=3)
    before, after = drop.before_bytes_per_second, drop.after_bytes_per_second
    method = f"{format_rate(before)}, then {format_rate(after)} from {format_bytes(drop.at_bytes)}"
    return Figure(name, before / after, "x", method, at_least=3, at_most=4.5)


def on_files(folder: Path) -> Iterator[Figure]:
    yield named("A slow fsync", "flush", planted.slow_fsync(folder))
    yield named("A slow open", "metadata", planted.slow_open(folder))
    yield named("One slow rank", "straggler", planted.slow_rank(folder))
    yield named("A paced load", "paced", planted.paced_load(folder))
    starved = planted.starved_cpu(folder, location=str(folder / "data"), num_objects=500)
    yield named("A starved CPU", "client", starved)
    yield drop_in_speed(folder)
    if device := inspect_target(Location.parse(str(folder))).block_device:
        yield other_writer(folder)
    if device and os.geteuid() == 0 and Path("/dev/loop-control").exists():
        yield from throttled_device(folder, device)
    else:
        print("Left out: the throttled device.", file=sys.stderr)


def on_s3(folder: Path) -> Iterator[Figure]:
    (folder / "minio").mkdir()
    with (
        mock.patch.dict(os.environ, ENVIRONMENT),
        running_minio(folder / "minio") as server,
        Proxy(server.port) as proxy,
    ):
        place = folder, server.new_bucket(), proxy
        yield named("A distant store", "concurrency", planted.distant_store(*place, threads=4))
        yield named("A throttled link", "network", planted.throttled_link(*place))
        unseen = planted.throttled_link(*place, speed_is_known=False)
        yield named("A throttled link of unknown speed", "unclear", unseen)


def measure() -> Iterator[Figure]:
    with scratch_folder() as folder:
        yield sampling_cost(folder)
        yield from on_files(folder)
        yield from on_s3(folder)
