"""The hit curve against one plain LRU pass, and flat-out replay against fio."""

import json
import os
import random
import shutil
import tempfile
from collections import OrderedDict
from collections.abc import Iterator
from pathlib import Path

from benchmarks.fio import run_fio
from benchmarks.harness import (
    Figure,
    alternate,
    cpu_seconds,
    medians,
    ratio_figure,
    scratch_folder,
)
from benchmarks.product import phase_speed, run_product
from storagebench.units import KIB, MIB, format_bytes
from storagebench.workloads.kvcache.mlperf_tool.io_trace import HEADER
from storagebench.workloads.kvcache.sizing.estimate import size_cache
from storagebench.workloads.kvcache.sizing.spec import SizingSpec

LRU_BLOCKS = 10_000
THREADS = 16
# One rank's part of an LMCache chunk and of a vLLM block, for Llama 3.1 70B at TP=8.
CASES = (
    # Direction, object size, objects, and passes over them.
    ("write", 10 * MIB, 48, 1),
    ("read", 10 * MIB, 16, 24),
    ("write", 640 * KIB, 800, 1),
    ("read", 640 * KIB, 128, 64),
)


def measure() -> Iterator[Figure]:
    with scratch_folder() as folder:
        yield _curve(folder)
        for case in CASES:
            yield _replay(folder, *case)


def _request_trace(folder: Path) -> tuple[Path, str]:
    if data := os.environ.get("STORAGEBENCH_TEST_DATA"):
        path = Path(data, "traces/mooncake_conversation_trace.jsonl")
        return path, "the one-hour Mooncake trace"
    draw, prompts, lines = random.Random(1), [[0]], []
    for number in range(12_000):
        earlier = draw.choice(prompts[-2000:]) if draw.random() < 0.4 else [0]
        prompts.append([*earlier, *range(32 * number + 1, 32 * number + draw.randint(2, 30))])
        tokens = {"input_length": 512 * len(prompts[-1]), "output_length": 300}
        lines.append(json.dumps({"timestamp": 300 * number, **tokens, "hash_ids": prompts[-1]}))
    path = folder / "requests.jsonl"
    path.write_text("\n".join(lines))
    return path, "a generated trace of the Mooncake hour's size"


def _lru_hits(path: Path) -> int:
    held: OrderedDict[int, None] = OrderedDict()
    hits = 0
    with path.open() as file:
        for line in file:
            for block in json.loads(line)["hash_ids"]:
                if block in held:
                    hits += 1
                    held.move_to_end(block)
                else:
                    held[block] = None
                    if len(held) > LRU_BLOCKS:
                        held.popitem(last=False)
    return hits


def _curve(folder: Path) -> Figure:
    path, source = _request_trace(folder)
    spec = SizingSpec.parse({"request-trace": str(path), "capacity-blocks": LRU_BLOCKS})
    if size_cache(spec).curve[0].hit_blocks != _lru_hits(path):
        raise SystemExit("The curve and the plain LRU pass disagree.")
    pairs = alternate(
        lambda: cpu_seconds(lambda: size_cache(spec)), lambda: cpu_seconds(lambda: _lru_hits(path))
    )
    ours, theirs = medians(pairs)
    return ratio_figure(
        "Whole hit curve and tier rates, over one LRU pass",
        pairs,
        f"CPU time on {source}, parsing included: {ours:.2f} s against {theirs:.2f} s for one "
        f"`OrderedDict` of {LRU_BLOCKS:,} blocks",
        at_most=5,
    )


def _replay(folder: Path, direction: str, size_bytes: int, objects: int, passes: int) -> Figure:
    rows = [f"0,{direction.title()},{size_bytes},Tier-2,k{n},Prefill" for n in range(objects)]
    trace = folder / "trace.csv"
    trace.write_text("\n".join([HEADER, *rows * passes]))
    # A call size that divides the object, as fio leaves a remainder out.
    call_bytes = min(size_bytes, 2 * MIB)
    # Nothing is deleted between runs: ext4 creates files slowly just after others were removed.
    data = folder / "data"
    data.mkdir()

    def ours() -> float:
        flags = ("--trace-speedup", 0, "--io-threads", THREADS, "--chunk-size", call_bytes)
        place = ("--cache-dir", data, "--keep-data", "--io-mode", "direct")
        result = run_product(folder / "results", "kvcache", "replay", trace, *flags, *place)
        return phase_speed(result, "replay").gib_per_second

    def theirs() -> float:
        own_data = tempfile.mkdtemp(dir=data)
        job = (
            *("--name=objects", f"--directory={own_data}", "--thread", f"--numjobs={THREADS}"),
            *(f"--nrfiles={objects // THREADS}", f"--filesize={size_bytes}", f"--bs={call_bytes}"),
            *("--ioengine=psync", "--direct=1", "--openfiles=1", "--file_service_type=sequential"),
        )
        speed = run_fio(*job, "--rw=write", "--create_on_open=1", "--fsync_on_close=1")
        if direction == "read":
            speed = run_fio(*job, "--rw=read", f"--loops={passes}")
        if speed.moved_bytes != passes * objects * size_bytes:
            raise SystemExit(f"fio moved {speed.moved_bytes:,} bytes, which is not the trace's.")
        return speed.gib_per_second

    pairs = alternate(ours, theirs)
    shutil.rmtree(data)
    os.sync()
    our_rate, their_rate = medians(pairs)
    return ratio_figure(
        f"Flat-out replay, {direction}s of {format_bytes(size_bytes)} objects, over fio",
        pairs,
        f"{our_rate:.2f} against {their_rate:.2f} GiB/s; {objects} files x {passes}, "
        f"{THREADS} threads, direct I/O{', an fsync each' * (direction == 'write')}",
        at_least=0.9,
    )
