from contextlib import closing
from pathlib import Path

import pytest

from storagebench.errors import BadSetting
from storagebench.harness.base import Environment
from storagebench.measure.meters import Meters
from storagebench.units import GIB, KIB
from storagebench.workloads.kvcache.tiers.scheduler import Scheduler
from storagebench.workloads.replay.schedule import Lifetimes
from storagebench.workloads.replay.spec import ReplaySpec
from storagebench.workloads.replay.trace_slice import Bounds, read_slice
from storagebench.workloads.replay.workload import LAG, WORKLOAD, Player
from tests.kvcache.strict_tier import StrictTier
from tests.product import command, finish, outcomes, run_workload, start, wait_for_state
from tests.s3_proxy import take
from tests.simulated_hosts import needs_mpi, two_hosts

SIZE = 100 * KIB + 3
# Six keys, each written twice and read after each write, and one that is only read.
ROWS = [
    (n / 20, verb, SIZE + n, f"../k{n % 6}/tp0") for n in range(12) for verb in ("Write", "Read")
] + [(0.6, "Read", SIZE, "old")]
WRITE_BYTES = 12 * SIZE + sum(range(12))


def test_a_paced_replay_on_two_ranks_and_drives_within_a_capacity(io_trace, tmp_path):
    drives = [tmp_path / "one", tmp_path / "two"]
    result = run_workload(
        "kvcache-replay",
        tmp_path / "results",
        trace=io_trace(*ROWS),
        cache_dir=list(map(str, drives)),
        num_processes=2,
        storage_capacity_gb=5.5 * SIZE / GIB,
        verify="full",
        keep_data=True,
    )
    storage, (phase,) = result.tiers["storage"], result.phases
    assert result.status == "completed"
    assert (storage.write.bytes, storage.read.bytes) == (WRITE_BYTES, WRITE_BYTES + SIZE)
    assert phase.verified_bytes == storage.read.bytes
    assert phase.seconds >= 0.6
    assert (result.requests.offered, result.requests.completed) == (25, 25)
    assert result.details["lag_seconds"]["count"] == 25
    assert outcomes(result, "replay-lag") == {"pass" if result.details["kept_up"] else "warning"}
    kept = [sum(f.stat().st_size for f in drive.rglob("object_*")) for drive in drives]
    assert all(kept)
    assert sum(drive["write"]["bytes"] for drive in result.details["drives"]) == WRITE_BYTES
    assert sum(kept) == storage.used_bytes <= result.plan.space_needed_bytes <= 5.5 * SIZE


@needs_mpi
def test_two_hosts_share_the_keys(io_trace, tmp_path):
    settings = {"trace": io_trace(*ROWS), "cache_dir": tmp_path / "drive", "trace_speedup": 0}
    (phase,) = run_workload("kvcache-replay", tmp_path, **settings, **two_hosts()).phases
    assert phase.bytes == 2 * WRITE_BYTES + SIZE
    assert len({rank.host for rank in phase.ranks if rank.bytes}) == 2


@pytest.mark.parametrize(("threads", "cause"), [(1, "started up to"), (2, "ended")])
def test_a_slow_bucket_falls_behind_with_or_without_a_queue(
    io_trace, tmp_path, bucket, proxy, threads, cause
):
    proxy.on(lambda request: request.body_bytes == SIZE, take(1.2))
    trace = io_trace((0, "Write", SIZE, "a"), (0, "Write", SIZE, "b"))
    settings = {"cache_dir": bucket.location, "endpoint": proxy.endpoint, "io_threads": threads}
    result = run_workload("kvcache-replay", tmp_path, trace=trace, **settings)
    (finding,) = (finding for finding in result.findings if finding.rule == "replay-lag")
    assert (finding.outcome, result.details["kept_up"]) == ("warning", False)
    assert cause in finding.message or result.details["lag_seconds"]["max"] > 1
    assert not bucket.keys()


def test_mlperfs_trace_moves_exactly_its_storage_bytes(test_data, tmp_path):
    trace = test_data / "traces/reference-io-trace.csv"
    flags = ("--cache-dir", "null://", "--trace-speedup", 0, "--results-dir", tmp_path)
    result = command("kvcache", "replay", trace, *flags, "--json").document
    moved = {way: result["tiers"]["storage"][way] for way in ("write", "read")}
    assert (moved["write"]["bytes"], moved["write"]["ops"]) == (4_028_006_400, 26)
    assert (moved["read"]["bytes"], moved["read"]["ops"]) == (1_907_834_880, 8)
    assert (result["details"]["lag_seconds"], result["details"]["kept_up"]) == (None, None)


def test_our_own_trace_replays_and_leaves_nothing(tmp_path):
    trace, drive = tmp_path / "trace.csv.zst", tmp_path / "drive"
    tiers = {"gpu_mem_gb": 0, "cpu_mem_gb": 0, "num_gpus": 2, "tensor_parallel": 2}
    traffic = {"model": "tiny-1b", "context_scale": 0.001, "num_users": 2, "duration": 2}
    traced = run_workload("kvcache", tmp_path, io_trace_log=trace, **tiers, **traffic)
    flags = ("--cache-dir", drive, "--trace-speedup", 10, "--results-dir", tmp_path / "results")
    replayed = command("kvcache", "replay", trace, *flags)
    assert replayed.code == 0
    assert "started (lag)" in replayed.stdout
    plan = command("kvcache", "replay", trace, *flags, "--dry-run", "--json").document
    assert plan["read_bytes"] == traced.tiers["storage"].read.bytes > 0
    assert plan["write_bytes"] == plan["space_needed_bytes"] == traced.tiers["storage"].write.bytes
    assert not drive.exists()


def test_a_stop_during_a_long_wait_cleans_up_and_gives_no_verdict(io_trace, tmp_path):
    trace = io_trace((0, "Write", SIZE, "a"), (3000, "Read", SIZE, "a"))
    flags = ("--cache-dir", tmp_path / "drive", "--results-dir", tmp_path / "results")
    process = start("kvcache", "replay", trace, *flags, "--json")
    wait_for_state(tmp_path / "results", lambda _: any(tmp_path.glob("drive/*/*/*/object_*")))
    process.terminate()
    stopped = finish(process)
    assert (stopped.code, stopped.document["status"]) == (130, "stopped")
    assert stopped.document["details"]["kept_up"] is not True
    assert not (tmp_path / "drive").exists()


def test_too_small_a_capacity_is_refused_with_one_that_works(io_trace):
    rows = [(0, "Write", GIB, "a"), (1, "Write", 100, "b"), (2, "Read", GIB, "a")]
    values = {"trace": str(io_trace(*rows)), "cache-dir": "null://"}
    with pytest.raises(BadSetting, match=r"Raise it to 1\.001,"):
        WORKLOAD.plan(ReplaySpec.parse(values | {"storage-capacity-gb": 1}), Environment())
    plan = WORKLOAD.plan(ReplaySpec.parse(values | {"storage-capacity-gb": 1.001}), Environment())
    assert plan.space_needed_bytes == GIB + 100


def play(path: Path, drive, speedup):
    lifetimes = Lifetimes(read_slice(path, Bounds()), 1)
    (schedule,) = lifetimes.schedules(lifetimes.least_bytes)
    meters = Meters()
    with closing(drive):
        scheduler = Scheduler((None, None, drive), (0, 0, schedule.peak_bytes), meters)
        Player(schedule, speedup, scheduler, meters).play(lambda is_idle: None)
    return schedule, meters.drain()


def test_flat_out_keeps_order_and_room(io_trace):
    drive = StrictTier(threads=8, seconds=0.001)
    schedule, totals = play(io_trace(*ROWS[:-1]), drive, speedup=0)
    assert drive.most_bytes == schedule.peak_bytes
    assert LAG not in totals.histograms


def test_queueing_behind_a_slow_drive_is_lag(io_trace):
    reads = [(0, "Read", 1, "a")] * 4
    _, totals = play(
        io_trace((0, "Write", 1, "a"), *reads), StrictTier(threads=1, seconds=0.05), speedup=1
    )
    assert totals.histograms[LAG].max_ns >= 4 * 0.05e9
    assert totals.histograms["requests"].max_ns >= 5 * 0.05e9


def test_verification_is_refused_for_a_slice_without_reads(io_trace):
    spec = ReplaySpec.parse({"trace": str(io_trace(ROWS[0])), "verify": "full"})
    with pytest.raises(BadSetting, match="without reads"):
        WORKLOAD.plan(spec, Environment())
