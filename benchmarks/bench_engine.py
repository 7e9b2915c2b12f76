"""Small operations on the native engine beside fio: one rank, the same sizes, depth and pages.

Nothing is deleted until a case's pairs are done: ext4 creates files slowly just after others
were removed.
"""

import subprocess
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.bench_checkpoint import discard
from benchmarks.fio import Speed, run_fio
from benchmarks.harness import Figure, alternate, medians, ratio_figure, scratch_folder
from benchmarks.product import phase_speed, run_product
from storagebench.units import KIB, MIB, format_bytes
from storagebench.workloads.kvcache.mlperf_tool.io_trace import HEADER

DEPTH = 16
NATIVE = ("--io-engine", "native", "--io-mode", "direct", "--io-threads", DEPTH, "--keep-data")
FIO_THREADS = ("--ioengine=psync", f"--numjobs={DEPTH}")
ONE_FILE_AT_A_TIME = ("--openfiles=1", "--file_service_type=sequential", "--invalidate=0")
DURABLE = ("--rw=write", "--create_on_open=1", "--fsync_on_close=1", "--refill_buffers")

Pairs = list[tuple[Speed, Speed]]


def measure() -> Iterator[Figure]:
    with scratch_folder() as folder:
        yield from _whole_files(folder, 16 * KIB, 16_000, judges_writes=True)
        yield from _whole_files(folder, 320 * KIB, 3200, judges_writes=True)
        yield from _whole_files(folder, 640 * KIB, 1600, judges_writes=False)
        yield from _ranges(folder, 8 * KIB, 32 * MIB)
        yield from _replay(folder, "write", 640 * KIB, 1600, 1, at_least=0.97, most_cpu=1.5)
        yield from _replay(folder, "read", 640 * KIB, 128, 64, at_least=0.97, most_cpu=1.5)
        yield from _replay(folder, "write", 10 * MIB, 48, 1, at_least=0.9)
        yield from _replay(folder, "read", 10 * MIB, 16, 24, at_least=0.9)
        yield _memory(folder)


def _compare(
    name: str,
    pairs: Pairs,
    op_bytes: int,
    setting: str,
    at_least: float | None = None,
    most_cpu: float | None = None,
) -> Iterator[Figure]:
    if any(ours.moved_bytes != theirs.moved_bytes for ours, theirs in pairs):
        raise SystemExit(f"{name}: fio did not move the same bytes as we did.")
    ops = pairs[0][0].moved_bytes / op_bytes
    rates = [(ops / ours.seconds, ops / theirs.seconds) for ours, theirs in pairs]
    method = "{:,.0f} against {:,.0f} a second; ".format(*medians(rates)) + setting
    yield ratio_figure(f"{name}, rate", rates, method, at_least=at_least)
    costs = [
        (1e6 * ours.cpu_seconds / ops, 1e6 * theirs.cpu_seconds / ops) for ours, theirs in pairs
    ]
    method = "{:.1f} against {:.1f} us each, in the same runs".format(*medians(costs))
    yield ratio_figure(f"{name}, CPU", costs, method, at_most=most_cpu)


def _objects(folder: Path, size_bytes: int, count: int, *flags: object) -> tuple[Speed, Speed]:
    objects = ("--object-size", size_bytes, "--num-objects", count, "--target", folder / "data")
    result = run_product(folder / "results", "objects", "run", *objects, *NATIVE, *flags)
    return phase_speed(result, "write"), phase_speed(result, "read")


def _fio_files(folder: Path, size_bytes: int, count: int) -> tuple[str, ...]:
    """A job whose threads share out `count` files in a new folder."""
    (folder / "data").mkdir(exist_ok=True)
    place = f"--directory={tempfile.mkdtemp(dir=folder / 'data')}"
    files = (f"--nrfiles={count // DEPTH}", f"--filesize={size_bytes}")
    return ("--name=objects", "--thread", "--direct=1", place, *files)


def _io_uring(job: tuple[str, ...], *options: str) -> Speed | None:
    """One thread with the whole depth, on as many files of its own; None if it is forbidden."""
    count = next(int(word.partition("=")[2]) for word in job if word.startswith("--nrfiles"))
    files = (*job, "--filename_format=objects.$filenum", f"--nrfiles={count * DEPTH}")
    try:
        return run_fio(*files, "--ioengine=io_uring", f"--iodepth={DEPTH}", *options)
    except subprocess.CalledProcessError:
        return None


def _beside_io_uring(
    name: str, ours: Speed, theirs: Speed | None, op_bytes: int
) -> Iterator[Figure]:
    if theirs:
        ops = theirs.moved_bytes / op_bytes
        method = (
            f"one run of fio: {ops / theirs.seconds:,.0f} a second, "
            f"{1e6 * theirs.cpu_seconds / ops:.1f} us of CPU each; one thread, depth {DEPTH}"
        )
        ratio = ours.gib_per_second / theirs.gib_per_second
        yield Figure(f"{name}, rate over fio's io_uring", ratio, "x", method)


def _median(speeds: list[Speed]) -> Speed:
    return sorted(speeds, key=lambda speed: speed.seconds)[len(speeds) // 2]


def _whole_files(
    folder: Path, size_bytes: int, count: int, *, judges_writes: bool
) -> Iterator[Figure]:
    whole = (f"--bs={size_bytes}", *ONE_FILE_AT_A_TIME)

    def theirs() -> tuple[Speed, Speed]:
        job = (*_fio_files(folder, size_bytes, count), *FIO_THREADS, *whole)
        return run_fio(*job, *DURABLE), run_fio(*job, "--rw=read")

    pairs = alternate(partial(_objects, folder, size_bytes, count), theirs)
    writes, reads = ([(a[side], b[side]) for a, b in pairs] for side in (0, 1))
    # Files that are open together keep the ring full.
    in_turn = (f"--bs={size_bytes}", f"--openfiles={2 * DEPTH}", "--file_service_type=roundrobin")
    uring = _io_uring(
        _fio_files(folder, size_bytes, count), "--rw=read", "--invalidate=0", *in_turn
    )
    discard(folder / "data")
    files, setting = f"{format_bytes(size_bytes)} files", f"{count:,} files, {DEPTH} in flight"
    name = f"Cold reads of {files}"
    yield from _compare(name, reads, size_bytes, f"{setting}, verified", 1, 1)
    yield from _beside_io_uring(name, _median([ours for ours, _ in reads]), uring, size_bytes)
    if judges_writes:
        setting += "; only we flush the folder too"
        yield from _compare(f"Durable writes of {files}", writes, size_bytes, setting, 0.95, 1)


def _ranges(folder: Path, range_bytes: int, size_bytes: int) -> Iterator[Figure]:
    random = ("--rw=randread", f"--bs={range_bytes}", "--invalidate=0")

    def theirs() -> Speed:
        job = (*_fio_files(folder, size_bytes, DEPTH), *FIO_THREADS)
        run_fio(*job, "--bs=4m", *DURABLE)
        return run_fio(*job, *random)

    pairs = alternate(
        lambda: _objects(folder, size_bytes, DEPTH, "--range-size", range_bytes)[1], theirs
    )
    uring = _io_uring(_fio_files(folder, size_bytes, DEPTH), *random)
    discard(folder / "data")
    name = f"Random {format_bytes(range_bytes)} ranges"
    setting = f"every range of {DEPTH} files of {format_bytes(size_bytes)}, verified"
    yield from _compare(name, pairs, range_bytes, setting, 0.9, 1.3)
    yield from _beside_io_uring(name, _median([ours for ours, _ in pairs]), uring, range_bytes)


def _replay(
    folder: Path,
    direction: str,
    size_bytes: int,
    objects: int,
    passes: int,
    at_least: float,
    most_cpu: float | None = None,
) -> Iterator[Figure]:
    rows = [f"0,{direction.title()},{size_bytes},Tier-2,k{n},Prefill" for n in range(objects)]
    trace = folder / "trace.csv"
    trace.write_text("\n".join([HEADER, *rows * passes]))
    # A call size that divides the object, as fio leaves a remainder out.
    call_bytes = min(size_bytes, 2 * MIB)

    def ours() -> Speed:
        flags = ("--trace-speedup", 0, "--chunk-size", call_bytes, "--cache-dir", folder / "data")
        result = run_product(folder / "results", "kvcache", "replay", trace, *flags, *NATIVE)
        return phase_speed(result, "replay")

    def theirs() -> Speed:
        files = _fio_files(folder, size_bytes, objects)
        job = (*files, *FIO_THREADS, f"--bs={call_bytes}", *ONE_FILE_AT_A_TIME)
        written = run_fio(*job, *DURABLE)
        return written if direction == "write" else run_fio(*job, "--rw=read", f"--loops={passes}")

    pairs = alternate(ours, theirs)
    discard(folder / "data")
    name = f"Flat-out replay, {direction}s of {format_bytes(size_bytes)}"
    setting = f"{objects:,} files x {passes}, {DEPTH} in flight"
    yield from _compare(name, pairs, size_bytes, setting, at_least, most_cpu)


def _memory(folder: Path) -> Figure:
    def peak_mib(count: int, memory: Path) -> float:
        objects = ("--object-size", 1, "--num-objects", count, "--target", memory)
        result = run_product(
            folder / "results", "objects", "run", *objects, "--io-engine", "native"
        )
        if result["status"] != "completed":
            raise SystemExit(result["error"])
        return float(result["peak_rank_memory_bytes"] / MIB)

    with scratch_folder("/dev/shm") as memory:
        few, many = peak_mib(100_000, memory), peak_mib(1_000_000, memory)
    method = f"{many:.0f} against {few:.0f} MiB; one-byte files on tmpfs, written, read and deleted"
    return Figure("Memory at a million objects over 100,000", many / few, "x", method, at_most=1.05)
