"""MPI beside local ranks, a world of 64 ranks, and the supervisor's cost for 1,024."""

import os
import pickle
import random
import statistics
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

from benchmarks.harness import Figure, alternate, medians, ratio_figure, scratch_folder
from benchmarks.product import phase_speed, run_product
from benchmarks.rank_work import WAIT_SECONDS, wait_at_a_barrier
from storagebench.cluster.placement import start_job
from storagebench.cluster.settings import RankSettings
from storagebench.cluster.wire import Decoder, Frame, Tag, encode
from storagebench.harness.heartbeat import HEARTBEAT_SECONDS, RankReport, Stage
from storagebench.measure.meters import Totals
from storagebench.runs.running.merger import Merger
from storagebench.runs.running.packing import Packer
from storagebench.runs.running.watchdog import Watchdog
from storagebench.units import GIB, MIB

TWO_HOSTS = ("--hosts", "localhost", "127.0.0.2")
MANY_RANKS = 1024
BEATS = 12
# Counters, gauges, histograms and samples in each, as in the pulses of real runs.
PULSE_SHAPES = {"checkpointing": (12, 1, 2, 60), "KV-cache": (60, 12, 25, 14)}


def checkpoint(folder: Path, target: object, size_bytes: int, *flags: object) -> dict[str, Any]:
    os.sync()
    return run_product(
        folder / "results",
        *("checkpointing", "run", "--checkpoint-folder", target, "--checkpoint-size", size_bytes),
        *("--time-between-checkpoints", 0, *flags),
    )


def against_local(
    folder: Path, target: object, size_bytes: int, where: str, phases: tuple[str, ...]
) -> Iterator[Figure]:
    flags = ("--num-processes", 2, "--num-checkpoints-write", 2)
    flags += ("--num-checkpoints-read", 2 * ("read" in phases))
    results = alternate(
        lambda: checkpoint(folder, target, size_bytes, *flags, *TWO_HOSTS),
        lambda: checkpoint(folder, target, size_bytes, *flags),
    )
    for phase in phases:
        rates = [tuple(phase_speed(one, phase).gib_per_second for one in pair) for pair in results]
        method = (
            "{:.2f} against {:.2f} GiB/s".format(*medians(rates))
            + f", 2 ranks, 2 x {size_bytes / GIB:g} GiB, two simulated hosts"
        )
        name = f"MPI / local ranks, {phase} {where}"
        yield ratio_figure(name, rates, method, at_least=0.95)


def many_real_ranks(folder: Path) -> Figure:
    began = time.monotonic()
    flags = ("--model", "llama3-70b", "--num-checkpoints-write", 1, *TWO_HOSTS)
    result = checkpoint(folder, folder / "data", 512 * MIB, *flags)
    finished = [len(phase["ranks"]) * phase["complete"] for phase in result["phases"]]
    method = (
        f"512 MiB written and read on two simulated hosts in {time.monotonic() - began:.0f} s, "
        f"{result['setup_seconds']:.0f} s of it start-up; the largest rank held "
        f"{result['peak_rank_memory_bytes'] / MIB:.0f} MiB, "
        f"of {result['plan']['memory_per_rank_bytes'] / MIB:.0f} planned"
    )
    name = "Ranks that complete a scaled llama3-70b run"
    return Figure(name, min(finished), " ranks", method, at_least=64)


def waiting(folder: Path) -> Figure:
    """MPI's own barrier spins, which would take cores from the ranks that still do I/O."""
    settings = RankSettings.parse({"hosts": "localhost:2,127.0.0.2"})
    root, deadline, shares = str(Path(__file__).parents[1]), time.monotonic() + 60, []
    with mock.patch.dict(os.environ, PYTHONPATH=root), (folder / "log").open("wb") as log:
        job = start_job(settings, 3, wait_at_a_barrier, log)
        try:
            while job.running and time.monotonic() < deadline:
                shares += job.receive(0.1)
        finally:
            job.kill()
    method = f"the busier of two MPI ranks that wait {WAIT_SECONDS} s for a third"
    return Figure("Waiting at a barrier", max(shares), " cores", method, at_most=0.2)


def synthetic_pulse(
    rank: int, shape: tuple[int, int, int, int], draws: random.Random
) -> RankReport:
    counters, gauges, histograms, samples = shape
    totals = Totals({f"storage.counter.{n}": draws.getrandbits(24) for n in range(counters - 4)})
    for name in ("write.bytes", "write.requests", "read.bytes", "read.requests"):
        totals.add(f"storage.{name}", draws.getrandbits(30))
    for number in range(histograms):
        for _ in range(samples):
            duration_ns = round(draws.lognormvariate(14, 0.5))
            totals.histogram(f"storage.histogram.{number}").record(duration_ns)
    return RankReport(
        rank=rank,
        stage=Stage("write", 0),
        interval_ns=500_000_000,
        totals=totals,
        gauges={f"storage.gauge.{n}": draws.random() for n in range(gauges)},
        progressing=True,
        started_ns=rank,
        clock_ns=10**9 + rank,
        done=False,
        idle=False,
        last=False,
    )


def merging(workload: str, shape: tuple[int, int, int, int]) -> Figure:
    """All that the supervisor does with a beat's pulses, from the launcher's lines to an event."""
    draws = random.Random(0)
    heartbeats = [synthetic_pulse(rank, shape, draws) for rank in range(MANY_RANKS)]
    packers = [Packer() for _ in heartbeats]
    # The first beat also carries the names.
    first_lines, later_lines = (
        encode([Frame(Tag.MESSAGE, p.rank, pickle.dumps(packers[p.rank](p))) for p in heartbeats])
        for _ in range(2)
    )
    del heartbeats, packers
    decoder, merger = Decoder(), Merger(MANY_RANKS)
    merger.host_of.update({rank: f"node{rank // 8}" for rank in range(MANY_RANKS)})
    watchdog = Watchdog(MANY_RANKS, 300, merger.host_of)
    cpu_seconds = []
    for mark_progress in range(BEATS):
        before = time.process_time()
        for line in later_lines if mark_progress else first_lines:
            decoder.add(line)
            for frame in decoder.frames():
                heartbeat = merger.unpack(pickle.loads(frame.payload))
                watchdog.heard(heartbeat)
                merger.add(heartbeat, mark_progress * HEARTBEAT_SECONDS)
        merger.sample(mark_progress * HEARTBEAT_SECONDS).model_dump_json()
        watchdog.tick()
        watchdog.stalled()
        cpu_seconds.append(time.process_time() - before)
    method = (
        f"CPU time to decode, merge and serialise two synthetic pulses a second from each rank, "
        f"each with {shape[0]} counters and {shape[2]} histograms of {shape[3]} samples"
    )
    share = statistics.median(cpu_seconds) / HEARTBEAT_SECONDS
    return Figure(f"Merging 1,024 {workload} ranks", share, " cores", method, at_most=0.1)


def measure() -> Iterator[Figure]:
    for workload, shape in PULSE_SHAPES.items():
        yield merging(workload, shape)
    with scratch_folder() as folder:
        yield from against_local(folder, folder / "data", GIB, "on the disk", ("write", "read"))
        yield from against_local(folder, "null://", 8 * GIB, "on null://", ("write",))
        yield waiting(folder)
        yield many_real_ranks(folder)
