"""KV-cache runs: trace mode beside a bare CSV writer, storage I/O beside fio, and memory."""

import csv
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.bench_checkpoint import compare, discard
from benchmarks.fio import Speed, run_fio
from benchmarks.harness import Figure, alternate, medians, ratio_figure, scratch_folder
from benchmarks.product import phase_speed, run_product
from storagebench.units import GIB, MIB

TRACE_SECONDS = 500
BARE_ROWS = 200_000

THREADS = 8
CHUNK_BYTES = 4 * MIB
ENTRIES_PER_THREAD = 10
# 12 MiB of tiny-1b, and a quarter of what --decode-only writes.
ENTRY_TOKENS = 512
ENTRY_BYTES = ENTRY_TOKENS * 24_576
READ_SECONDS = 1.5
EAGER_USERS = "user_templates:\n" + "".join(
    f"  {name}: {{think_time_range: [0.005, 0.005]}}\n"
    for name in ("chatbot", "coding", "document")
)


def kvcache(folder: Path, *flags: object) -> dict[str, Any]:
    return run_product(folder / "results", "kvcache", "run", *flags)


def traced(folder: Path, name: str, seconds: int) -> dict[str, Any]:
    tiers = ("--gpu-mem-gb", 16, "--cpu-mem-gb", 32, "--storage-capacity-gb", 512)
    speeds = ("--storage-read-speed", "48GB", "--storage-write-speed", "28GB")
    return kvcache(folder, *tiers, *speeds, "--duration", seconds, "--io-trace-log", folder / name)


def bare_rows_per_second(path: Path) -> float:
    started = time.process_time()
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        for _ in range(BARE_ROWS):
            stamp = f"{time.time():.6f}"
            writer.writerow(
                (stamp, "Read", 59965440, "Tier-2", "conv_user_0001_7_turn_1", "Decode")
            )
    return BARE_ROWS / (time.process_time() - started)


def trace_mode(folder: Path) -> Iterator[Figure]:
    def ours() -> float:
        result = traced(folder, "trace.csv", TRACE_SECONDS)
        return float(result["details"]["trace"]["rows"] / result["phases"][0]["cpu_seconds"])

    pairs = alternate(ours, lambda: bare_rows_per_second(folder / "bare.csv"))
    rates = "{:,.0f} against {:,.0f} rows per CPU second".format(*medians(pairs))
    method = f"{rates}; 100 users, TP=1, all three tiers evicting"
    yield ratio_figure("Trace rows / bare csv.writer", pairs, method, at_least=1 / 3)

    short, long = (traced(folder, "trace.csv.zst", TRACE_SECONDS * n) for n in (1, 10))
    peaks = [result["peak_rank_memory_bytes"] / MIB for result in (long, short)]
    method = (
        f"{peaks[0]:.0f} against {peaks[1]:.0f} MiB, {long['requests']['unfinished']:,} waiting"
    )
    yield Figure("Trace memory at 10x the duration", peaks[0] / peaks[1], "x", method, at_most=1.1)
    trace = long["details"]["trace"]
    method = f"level 3, {trace['rows']:,} rows of {trace['text_bytes'] / trace['rows']:.0f} bytes"
    yield Figure("Trace zstd ratio", trace["text_bytes"] / trace["file_bytes"], "x", method)


def storage_only(folder: Path) -> Iterator[Figure]:
    target, requests, config = folder / "data", folder / "requests.csv", folder / "config.yaml"
    row = f"2023-11-16 18:15:46.0,{ENTRY_TOKENS},1\n"
    requests.write_text(
        "TIMESTAMP,ContextTokens,GeneratedTokens\n" + row * THREADS * ENTRIES_PER_THREAD
    )
    config.write_text(EAGER_USERS)
    results = []

    def ours(*flags: object) -> Speed:
        results.append(
            kvcache(
                folder,
                *("--model", "tiny-1b", "--gpu-mem-gb", 0, "--cpu-mem-gb", 0),
                *("--cache-dir", target),
                *("--num-users", THREADS, "--io-threads", THREADS, "--chunk-size", CHUNK_BYTES),
                *("--io-mode", "direct", "--generation-mode", "none"),
                *("--performance-profile", "throughput", *flags),
            )
        )
        discard(target)
        return phase_speed(results[-1], "serve")

    def our_runs() -> tuple[Speed, Speed]:
        write = ours("--prefill-only", "--request-trace", requests, "--trace-speedup", 0)
        scale = ("--context-scale", ENTRY_TOKENS / 2048, "--config", config)
        return write, ours("--decode-only", *scale, "--duration", READ_SECONDS)

    def fio(*options: str) -> Speed:
        return run_fio(
            *("--name=entry", f"--directory={target}", "--ioengine=psync", "--direct=1"),
            *(f"--bs={CHUNK_BYTES}", f"--numjobs={THREADS}", f"--nrfiles={ENTRIES_PER_THREAD}"),
            *(f"--filesize={ENTRY_BYTES}", "--file_service_type=sequential", *options),
        )

    def fio_runs() -> tuple[Speed, Speed]:
        target.mkdir()
        write = fio("--rw=write", "--create_on_open=1", "--fsync_on_close=1", "--refill_buffers")
        read = fio("--rw=read", "--time_based", f"--runtime={READ_SECONDS * 1000:.0f}ms")
        discard(target)
        return write, read

    pairs = alternate(our_runs, fio_runs)
    writes, reads = ([(a[side], b[side]) for a, b in pairs] for side in (0, 1))
    setting = f"files of 12 MiB, direct, {THREADS} calls of 4 MiB in flight"
    yield compare("Storage-only writes / fio", writes, f"{setting}, fsync of each", at_least=0.9)
    yield compare("Storage-only reads / fio", reads, f"{setting}, verified", at_least=0.9)


def many_users(folder: Path) -> Iterator[Figure]:
    result = kvcache(
        folder,
        *("--model", "tiny-1b", "--num-users", 500, "--duration", 5, "--generation-mode", "none"),
        *("--gpu-mem-gb", 1, "--cpu-mem-gb", 1, "--storage-capacity-gb", 4),
        *("--cache-dir", folder / "data", "--performance-profile", "throughput"),
    )
    beyond_mib = (result["peak_rank_memory_bytes"] - GIB) / MIB
    method = "peak resident memory with a 1 GiB CPU tier and entries of up to 586 MiB"
    yield Figure(
        "Memory of 500 users beyond the CPU tier", beyond_mib, " MiB", method, at_most=1024
    )


def counted_bytes(folder: Path) -> Iterator[Figure]:
    # Not the run above: it reads a few MiB, beside which the file system's own reads are 1-6%.
    result = kvcache(folder, "--preset", "quickstart", "--cache-dir", folder / "data")
    storage, kernel = result["tiers"]["storage"], result["phases"][0]["kernel_bytes"]
    gaps = [abs(kernel[way] / storage[way]["bytes"] - 1) for way in kernel if storage[way]["bytes"]]
    method = (
        "the larger gap to /proc/PID/io in quickstart's KV run, which read "
        f"{storage['read']['bytes'] / GIB:.1f} GiB and wrote {storage['write']['bytes'] / GIB:.1f}"
    )
    yield Figure("Storage-tier bytes against the kernel's", max(gaps) * 100, "%", method, at_most=2)


def measure() -> Iterator[Figure]:
    with scratch_folder() as folder:
        yield from trace_mode(folder)
        yield from storage_only(folder)
        yield from many_users(folder)
        yield from counted_bytes(folder)
