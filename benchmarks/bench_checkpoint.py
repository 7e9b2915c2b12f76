"""Checkpoint I/O beside fio, at the same I/O mode, block size and concurrency."""

import os
import shutil
import statistics
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from benchmarks.fio import Speed, run_fio
from benchmarks.harness import Figure, alternate, medians, ratio_figure, scratch_folder
from benchmarks.product import phase_speed, run_product
from storagebench.units import GIB, MIB

RANKS = 2
CHUNK_BYTES = 4 * MIB
SIZE_BYTES = 3 * GIB
TMPFS_BYTES = GIB
DISK_THREADS = 4

Pairs = list[tuple[Speed, Speed]]


def checkpoint(folder: Path, target: object, size_bytes: int, *flags: object) -> dict[str, Any]:
    return run_product(
        folder / "results",
        *("checkpointing", "run", "--checkpoint-folder", target, "--checkpoint-size", size_bytes),
        *("--num-checkpoints-write", 1, "--time-between-checkpoints", 0, *flags),
    )


def fio(target: Path, direction: str, size_bytes: int, *options: str) -> Speed:
    target.mkdir(exist_ok=True)
    return run_fio(
        *("--name=job", f"--directory={target}", f"--rw={direction}", f"--bs={CHUNK_BYTES}"),
        *(f"--numjobs={RANKS}", f"--size={size_bytes // RANKS}", *options),
    )


def discard(target: Path) -> None:
    """Finish the deletion, so that the next run does not pay for it."""
    shutil.rmtree(target, ignore_errors=True)
    os.sync()


def compare(name: str, pairs: Pairs, setting: str, *, at_least: float) -> Figure:
    rates = [(ours.gib_per_second, theirs.gib_per_second) for ours, theirs in pairs]
    ours, theirs = medians(rates)
    method = f"{ours:.2f} against {theirs:.2f} GiB/s, {setting}"
    return ratio_figure(name, rates, method, at_least=at_least)


def compare_cpu(name: str, pairs: Pairs, *, at_most: float | None) -> Figure:
    costs = [(ours.cpu_seconds_per_gib, theirs.cpu_seconds_per_gib) for ours, theirs in pairs]
    method = "{:.3f} against {:.3f} CPU s per GiB, in the same runs".format(*medians(costs))
    return ratio_figure(name, costs, method, at_most=at_most)


def on_disk(folder: Path) -> Iterator[Figure]:
    target = folder / "data"
    results = []

    def ours() -> tuple[Speed, Speed]:
        flags = ("--num-processes", RANKS, "--io-threads", DISK_THREADS, "--io-mode", "direct")
        results.append(checkpoint(folder, target, SIZE_BYTES, *flags, "--chunk-size", CHUNK_BYTES))
        discard(target)
        return phase_speed(results[-1], "write"), phase_speed(results[-1], "read")

    def theirs() -> tuple[Speed, Speed]:
        direct = ("--direct=1", "--ioengine=libaio", f"--iodepth={DISK_THREADS}")
        write = fio(target, "write", SIZE_BYTES, *direct, "--refill_buffers", "--end_fsync=1")
        read = fio(target, "read", SIZE_BYTES, *direct)
        discard(target)
        return write, read

    pairs = alternate(ours, theirs)
    writes, reads = ([(a[side], b[side]) for a, b in pairs] for side in (0, 1))
    setting = "3 GiB, direct, 2 files with 4 calls of 4 MiB in flight each"
    yield compare("Write on the disk / fio", writes, f"{setting}, fsync", at_least=0.95)
    yield compare("Cold read on the disk / fio", reads, f"{setting}, verified", at_least=0.95)
    yield compare_cpu(
        "CPU per GiB written to the disk / `fio --refill_buffers`", writes, at_most=0.7
    )
    for counter, whose in (("kernel_bytes", "our processes"), ("device_bytes", "the device")):
        gaps = [
            abs(phase[counter][phase["name"]] / phase["bytes"] - 1) * 100
            for result in results
            for phase in result["phases"]
        ]
        method = "the largest gap in the ten write and read phases above"
        yield Figure(
            f"Our bytes against the kernel's for {whose}", max(gaps), "%", method, at_most=2
        )


def on_tmpfs(folder: Path) -> Iterator[Figure]:
    with scratch_folder("/dev/shm") as memory:
        target = memory / "data"

        def then_discard(run: Callable[[], Speed]) -> Speed:
            # A virtual machine hands idle memory back to its host, and whoever touches it next
            # pays for that. Touching it first gives both sides the same start.
            (memory / "warm").write_bytes(bytes(3 * TMPFS_BYTES // 2))
            (memory / "warm").unlink()
            speed = run()
            shutil.rmtree(target)
            return speed

        flags = ("--num-processes", RANKS, "--io-threads", 1, "--chunk-size", CHUNK_BYTES)
        flags += ("--io-mode", "buffered", "--fadvise", "none", "--num-checkpoints-read", 0)
        options = ("--refill_buffers", "--end_fsync=1", "--fallocate=none")
        pairs = alternate(
            lambda: then_discard(
                lambda: phase_speed(checkpoint(folder, target, TMPFS_BYTES, *flags), "write")
            ),
            lambda: then_discard(lambda: fio(target, "write", TMPFS_BYTES, *options)),
        )
        floor = alternate(
            lambda: then_discard(lambda: fio(target, "write", TMPFS_BYTES, *options[1:])),
            lambda: then_discard(lambda: fio(target, "write", TMPFS_BYTES, *options)),
        )
    setting = "1 GiB, buffered, 2 writers of 4 MiB"
    yield compare("Write on tmpfs / `fio --refill_buffers`", pairs, setting, at_least=1.1)
    yield compare_cpu("CPU per GiB written to tmpfs / `fio --refill_buffers`", pairs, at_most=0.9)
    yield compare_cpu("The same for fio itself, making no data", floor, at_most=None)


def memory(folder: Path) -> Iterator[Figure]:
    small, large = (
        checkpoint(folder, folder / "data", size_bytes, "--num-processes", 1)[
            "peak_rank_memory_bytes"
        ]
        for size_bytes in (400 * MIB, 4000 * MIB)
    )
    method = "peak resident size of one rank writing and reading 4,000 MiB, default settings"
    yield Figure("Memory per rank", large / MIB, " MiB", method, at_most=256)
    method = f"against {small / MIB:.0f} MiB for a checkpoint of 400 MiB"
    yield Figure("The same at ten times the size", large / small, "x", method, at_most=1.05)


def ceiling(folder: Path) -> Iterator[Figure]:
    def write_only(ranks: int) -> Speed:
        flags = ("--num-processes", ranks, "--num-checkpoints-read", 0)
        return phase_speed(checkpoint(folder, "null://", ranks * 12 * GIB, *flags), "write")

    pairs = alternate(lambda: write_only(2), lambda: write_only(1))
    per_core = statistics.median(1 / one.cpu_seconds_per_gib for _, one in pairs)
    added = statistics.median(two.gib_per_second - one.gib_per_second for two, one in pairs)
    yield Figure("Ceiling on `null://` per core", per_core, " GiB/s", "one rank writing 12 GiB")
    yield Figure("Ceiling gained by a second rank", added, " GiB/s", "two ranks less one")
    disk = phase_speed(
        checkpoint(folder, folder / "data", SIZE_BYTES, "--num-processes", 2), "write"
    )
    for name, cores, method in (
        ("on `null://`", 50 / added, "50 / the gain of a second rank"),
        ("with direct writes", 50 * disk.cpu_seconds_per_gib, "50 x CPU s per GiB on this disk"),
    ):
        yield Figure(f"Cores for 50 GiB/s {name}", cores, "", f"an extrapolation: {method}")


def measure() -> Iterator[Figure]:
    with scratch_folder() as folder:
        for part in (on_disk, on_tmpfs, memory, ceiling):
            yield from part(folder)
