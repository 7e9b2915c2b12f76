"""KV-cache advice: its load times beside real runs, and its own time and memory."""

import json
import os
import random
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import storagebench
from benchmarks.bench_s3 import Rig, new_rig
from benchmarks.bench_traces import request_trace
from benchmarks.harness import Figure, scratch_folder
from storagebench.units import KIB, MIB
from tests.s3_proxy import Proxy, share_link

LINK_BYTES_PER_SECOND = 16 * MIB
# 768 KiB of tiny-1b.
BLOCK_TOKENS = 32
REQUESTS = 50
NODE = ("--hardware", "8xh200-tp8", "--model", "llama3.1-70b-instruct")


def conversations(path: Path, requests_per_second: float) -> Path:
    """Five conversations that each grow by a block a turn, arriving at random."""
    draw, seconds, lines = random.Random(1), 0.0, []
    prompts = [[1000 * number] for number in range(5)]
    for _ in range(REQUESTS):
        ids = draw.choice(prompts)
        ids.append(ids[-1] + 1)
        tokens = {"input_length": BLOCK_TOKENS * len(ids), "output_length": 1}
        lines.append(json.dumps({"timestamp": round(1000 * seconds), **tokens, "hash_ids": ids}))
        seconds += draw.expovariate(requests_per_second)
    path.write_text("\n".join(lines))
    return path


def load_time(rig: Rig, requests_per_second: float) -> Figure:
    trace = conversations(rig.folder / "conversations.jsonl", requests_per_second)
    cache = {"model": "tiny-1b", "gpu-mem-gb": 0, "cpu-mem-gb": 0, "request-trace": trace}
    with Proxy(rig.bucket.server.port) as proxy:
        proxy.on(lambda r: r.writes_data or r.reads_data, share_link(LINK_BYTES_PER_SECOND))
        flags = [part for flag, value in cache.items() for part in (f"--{flag}", value)]
        result = rig.run(
            "kvcache", "run", *flags, "--generation-mode", "none", "--endpoint", proxy.endpoint
        )
    (advice,) = storagebench.ask(
        "kvcache advise",
        **cache,
        max_drives=1,
        drive_read_speed=LINK_BYTES_PER_SECOND,
        drive_write_speed=LINK_BYTES_PER_SECOND,
        # A run spends no time on prefill.
        prefill_tokens_per_second=1e12,
    )
    option, real = advice.options[-1], result["details"]["load_seconds"]["p50"]
    name = f"Advised p50 load time over a real run's, link {option.drive_load:.0%} busy"
    method = (
        f"{option.load_seconds.p50 * 1000:.0f} against {real * 1000:.0f} ms; {REQUESTS} requests "
        f"on MinIO behind a link of {LINK_BYTES_PER_SECOND / MIB:g} MiB/s"
    )
    return Figure(name, option.load_seconds.p50 / real, "x", method, 0.8, 1.2)


def cost(*flags: object) -> tuple[float, float]:
    """The wall seconds and peak MiB of one whole command."""
    command = [sys.executable, "-m", "storagebench_tui", "kvcache", "advise", *NODE]
    started = time.monotonic()
    with subprocess.Popen([*command, *map(str, flags)], stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit("kvcache advise failed.")
    return time.monotonic() - started, usage.ru_maxrss * KIB / MIB


def speed(folder: Path) -> Iterator[Figure]:
    path, source = request_trace(folder)
    traffic = ("--request-trace", path)
    seconds, peak_mib = cost(*traffic)
    method = f"the whole command on {source}: Llama 3.1 70B, up to 8 drives"
    yield Figure("Advice on an hour of traffic", seconds, " s", method, at_most=10)
    yield Figure("Memory for that advice", peak_mib, " MiB", "peak resident", at_most=500)
    small = (*traffic, "--drive-capacity", "960GB")
    seconds, peak_mib = cost(*small)
    method = "the worst case: drives of 960 GB fill, so the policy is played for each count"
    yield Figure("Advice on an hour, small drives", seconds, " s", method, at_most=10)
    # One small drive fills at either length, so both play the policies equally often.
    (seconds, peak_mib), (long_seconds, long_mib) = (
        cost(*small, "--max-drives", 1, "--replay-cycles", cycles) for cycles in (1, 3)
    )
    method = (
        f"{long_seconds:.1f} against {seconds:.1f} s, {long_mib:.0f} against {peak_mib:.0f} MiB"
    )
    yield Figure("Advice time at 3x the traffic", long_seconds / seconds, "x", method, at_most=4)


def measure() -> Iterator[Figure]:
    with scratch_folder() as folder:
        yield from speed(folder)
    with new_rig() as rig:
        for requests_per_second in (1, 2):
            yield load_time(rig, requests_per_second)
