"""Each finding has a run that raises it and one that does not.

The runs are real, except where the verdict depends on time. The limits themselves are tested on
synthetic counters, in test_summary.py.
"""

import json
import os
import subprocess
from functools import partial
from importlib import import_module
from pathlib import Path

import pytest

import storagebench
from storagebench.checks import all_checks
from storagebench.runs.record.audit import DATA_WAIT_SHARE_LIMIT
from storagebench.workloads.replay.workload import LAG_LIMIT_SECONDS
from tests.cluster.test_mpi_runs import under_own_launcher
from tests.pairs import COVERED, covers, pair
from tests.product import finish, outcomes, run_workload
from tests.runs.rank_faults import inject, skipping_each_last_range
from tests.runs.synthetic import result_of, with_window
from tests.runs.test_summary import busy_host, steps_of, two_ranks
from tests.s3_proxy import refuse, take
from tests.simulated_hosts import HOSTS, FarHosts, needs_mpi

# Their findings are tested with the advise commands.
NOT_OF_RUNS = ("Advice",)

CHECKPOINT = {"checkpoint_size": "2MiB", "num_checkpoints_write": 1, "time_between_checkpoints": 0}
KV = {"model": "tiny-1b", "context_scale": 0.004, "gpu_mem_gb": 0, "generation_mode": "none"}
WARM = KV | {"pattern": "paged", "block_tokens": 16, "storage_capacity_gb": 100, "warm_up": 60}


def finding_of(result, rule):
    return next(finding for finding in result.findings if finding.rule == rule)


@pytest.fixture
def run(tmp_path):
    def run(workload, status="completed", **settings):
        result = run_workload(workload, tmp_path / "results", **settings)
        assert result.status == status, result.error
        return result

    return run


@pytest.fixture
def io_trace(tmp_path):
    def save(*rows):
        lines = (f"{t},{verb},{size},Tier-2,{key},Evict\n" for t, verb, size, key in rows)
        path = tmp_path / f"{len(rows)}.csv"
        path.write_text("Timestamp,Operation,Object_Size_Bytes,Tier,Key,Phase\n" + "".join(lines))
        return path

    return save


def test_every_check_has_a_case_that_raises_it_and_one_that_does_not():
    root = Path(__file__).parents[2]
    for path in root.glob("tests/**/test_*.py"):
        if "tests.pairs" in path.read_text():
            import_module(".".join(path.relative_to(root).with_suffix("").parts))
    of_runs = {check.id for check in all_checks().values() if check.topic not in NOT_OF_RUNS}
    assert of_runs - COVERED == set()


@covers("measured-extent measured-paced")
def test_advice_from_a_measured_run():
    golden = Path(__file__).parents[1] / "stored/golden"
    ask = partial(storagebench.ask, "checkpointing advise", model="llama3-70b")
    (given,) = ask(write_speed="1GB/s", read_speed="1GB/s")
    (flat_out,) = ask(measured=golden / "checkpoint.json")
    (paced,) = ask(measured=golden / "kvcache.json")
    pair("measured-extent", flat_out, given, levels=["unchecked"])
    pair("measured-paced", paced, flat_out)


@covers(
    "space memory scaled target-access results-access results-on-target target-in-memory "
    "chunk-size shared-processes idle-ranks resized-reads"
)
def test_plans(disk_path, memory_path, io_trace):
    plan = partial(storagebench.plan, "checkpointing", target=disk_path, results_dir=memory_path)
    small, file = plan(**CHECKPOINT, num_processes=1), io_trace((0, "Write", 9, "a"))
    huge = plan(num_checkpoints_write=10_000, model="llama3-1t", chunk_size="1GiB")
    pair("space", huge, small)
    pair("memory", huge, small)
    pair("scaled", small, huge)
    pair("target-access", plan(target=file), small)
    pair("results-access", plan(results_dir=file), small)
    pair("results-on-target", plan(results_dir=disk_path), small)
    pair("target-in-memory", plan(target=memory_path), small)
    pair("chunk-size", plan(chunk_size=5000), huge)
    layout = partial(plan, save_layout="tp=2", **CHECKPOINT)
    pair("shared-processes", layout(num_processes=1), layout(num_processes=2))

    replay = partial(storagebench.plan, "kvcache-replay", target=disk_path)
    pair("idle-ranks", replay(trace=file, num_processes=2), replay(trace=file))
    resized = io_trace((0, "Write", 9, "a"), (0, "Read", 5, "a"))
    pair("resized-reads", replay(trace=resized), replay(trace=file))


@covers(
    "tensor-parallel storage-out-of-reach shared-drive no-gpu-room tier-too-small weights-unknown"
    " model-not-understood recurrent-state trace-slowed trace-assumed no-reuse-data"
)
def test_kv_plans(tmp_path, disk_path, memory_path):
    plan = partial(storagebench.plan, "kvcache")
    six = partial(plan, num_gpus=6)
    pair("tensor-parallel", six(tensor_parallel=6), six(tensor_parallel=2))
    pair("storage-out-of-reach", plan(cpu_mem_gb=1024), plan(cpu_mem_gb=1024, warm_up="1h"))
    one_drive = plan(cache_dir=[disk_path / "a", disk_path / "b"])
    pair("shared-drive", one_drive, plan(cache_dir=[disk_path, memory_path]))

    paged, model = partial(plan, pattern="paged"), tmp_path / "config.json"
    shape = {"num_hidden_layers": 2, "hidden_size": 64, "num_attention_heads": 2}
    model.write_text(json.dumps(shape))
    roomy = paged(gpu_mem_gb=80)
    pair("no-gpu-room", paged(gpu_mem_gb=8), roomy)
    pair("tier-too-small", roomy, paged(gpu_mem_gb=80, cpu_mem_gb=100))
    pair("weights-unknown", paged(model=model), roomy)
    untyped = plan(model=model)
    model.write_text(json.dumps(shape | {"model_type": "qwen3_next", "num_hidden_layers": 4}))
    hybrid = plan(model=model)
    pair("model-not-understood", untyped, hybrid)
    pair("recurrent-state", hybrid, untyped, levels=("unchecked",))

    rows = "".join(f"2023-11-16 18:15:{second:02}.0,100,10\n" for second in range(20))
    (tmp_path / "azure.csv").write_text("TIMESTAMP,ContextTokens,GeneratedTokens\n" + rows)
    traced = partial(plan, request_trace=tmp_path / "azure.csv")
    pair("trace-slowed", traced(request_rate=0.5), traced(request_rate=2))
    (tmp_path / "counted.csv").write_text("TIMESTAMP,ContextTokens,GeneratedTokens\n5,100,10\n")
    counted = partial(plan, request_trace=tmp_path / "counted.csv")
    pair("trace-assumed", counted(), counted(trace_time_unit="ms"))
    pair("no-reuse-data", traced(pattern="paged"), traced())


@covers("cached-reads server-caches few-samples verification manifest damaged-log")
def test_checkpoints(run, disk_path, memory_path):
    checkpoint = partial(run, "checkpointing", **CHECKPOINT, num_processes=1)
    written = checkpoint(target=disk_path, num_checkpoints_read=0)
    restore = partial(checkpoint, target=disk_path, num_checkpoints_write=0, checkpoint_size=None)
    cold, cached = restore(), checkpoint(target=memory_path, chunk_size="4KiB")
    pair("cached-reads", cached, cold)
    pair("server-caches", cold, written, levels=["unchecked"])
    pair("few-samples", cold, cached)

    file = next(Path(written.kept_data[0]).rglob("*.pt"))
    file.write_bytes(bytes(file.stat().st_size))
    (disk_path / "storagebench-other").mkdir()
    (disk_path / "storagebench-other/manifest.json").write_text("{")
    damaged = restore(status="failed")
    pair("verification", damaged, cold)
    pair("manifest", damaged, cold)

    folder = Path(cold.spec["results-dir"], cold.id)
    (folder / "result.json").unlink()
    rebuilt = storagebench.read_result(folder)
    with (folder / "events.jsonl").open("a") as log:
        log.write("lost\n")
    pair("damaged-log", storagebench.read_result(folder), rebuilt)


@covers("shared-cache planned-bytes restore-coverage")
def test_resharded_restores(run, disk_path, monkeypatch):
    layouts = {"save_layout": "tp=1", "restore_layout": "dp=2", "target": disk_path}
    checkpoint = partial(run, "checkpointing", **CHECKPOINT | layouts | {"checkpoint_size": "8MiB"})
    direct = checkpoint(io_mode="direct")
    pair("shared-cache", checkpoint(io_mode="buffered", fadvise="none"), direct)
    inject(monkeypatch, skipping_each_last_range)
    skipping = checkpoint()
    pair("planned-bytes", skipping, direct)
    pair("restore-coverage", skipping, direct)
    assert (skipping.exit_code, direct.exit_code) == (1, 0)


@covers(
    "drive-verdict few-requests storage-not-read storage-health entry-too-large "
    "storage-not-reached backlog"
)
def test_kv_runs(run, tmp_path, memory_path):
    kv = partial(run, "kvcache", target=memory_path)
    easy = kv(**WARM, cpu_mem_gb=0, num_users=30, request_rate=4, duration=1)
    flood = kv(**WARM | {"warm_up": 0.05}, cpu_mem_gb=0, num_users=50_000, duration=0.001)
    assert outcomes(easy, "drive-verdict") == {"pass"}
    pair("drive-verdict", flood, easy)
    pair("few-requests", easy, flood)
    pair("storage-not-read", flood, easy)

    small = partial(kv, **KV, cpu_mem_gb=0, num_users=30, max_requests=30)
    healthy = small(storage_capacity_gb=1, performance_profile="throughput")
    cramped = small(storage_capacity_gb=0.001, prefill_only=True, max_requests=90)
    assert outcomes(healthy, "storage-health") == {"pass"}
    pair("storage-health", cramped, healthy)
    pair("entry-too-large", cramped, healthy)

    traced = partial(run, "kvcache", io_trace_log=tmp_path / "trace.csv", duration=60)
    roomy = traced(num_users=2, gpu_mem_gb=1000, generation_mode="none")
    slow = traced(num_users=40, gpu_mem_gb=0, cpu_mem_gb=0, storage_write_speed="200MB")
    pair("storage-not-reached", roomy, slow)
    pair("backlog", slow, roomy)


@covers("never-idle drive-verdict")
def test_storage_that_is_never_idle_keeps_up_if_distant_but_not_if_slow(run, memory_path):
    real = run("kvcache", **WARM, target=memory_path, request_rate=4, duration=0.5, io_threads=16)
    distant = with_window(real, busy_seconds=4.3, write_seconds=[0.3] * 80)
    assert outcomes(distant, "drive-verdict") == {"pass"}
    pair("never-idle", distant, with_window(real, busy_seconds=1, write_seconds=[0.01] * 80))
    # As late and about as deep as the distant one, but because a backlog grows.
    backlog = [0.05 + 0.005 * number for number in range(80)]
    pair("drive-verdict", with_window(real, busy_seconds=4.3, write_seconds=backlog), distant)


@covers("window-shortened")
def test_a_window_on_a_small_file_system(run, mount):
    window = partial(run, "kvcache", **WARM, cpu_mem_gb=100, num_users=30, request_rate=10)
    cut = window(target=mount("tmpfs", "size=4m"))
    pair("window-shortened", cut, window(target=mount("tmpfs", "size=64m"), duration=0.3))


@pytest.fixture
def own_disk(tmp_path):
    """A block device that nothing else uses."""
    image, folder = tmp_path / "image", tmp_path / "disk"
    folder.mkdir()
    make = 'mkfs.ext4 -q -b 4096 -E lazy_itable_init=0,lazy_journal_init=0 "$0" 64m'
    script = f'{make} && mount -o loop "$0" "$1"'
    if subprocess.run(["sh", "-c", script, image, folder], capture_output=True).returncode:
        pytest.skip("a file system on a loop device needs root and mkfs.ext4")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)
    image.unlink()


@covers("device-counters io-mode")
def test_devices(run, own_disk, mount):
    large = run("objects", target=own_disk, num_objects=4, object_size="4MiB")
    assert outcomes(large, "device-counters") == {"pass"}
    pair("device-counters", run("objects", target=own_disk, num_objects=1200, object_size=9), large)
    pair("io-mode", run("objects", target=mount("ramfs", "mode=755"), num_objects=1), large)


@covers("too-short unsteady client-bound stragglers")
def test_warnings_about_timing():
    calm = steps_of(10, 10, 10)
    pair("too-short", steps_of(29), calm)
    pair("unsteady", steps_of(10, 10, 20), calm)
    pair("client-bound", busy_host(90), busy_host(80))
    one_slow_rank = result_of(two_ranks((10, 40)))
    pair("stragglers", one_slow_rank, calm)
    assert "rank, 1 on" in finding_of(one_slow_rank, "stragglers").message
    # A rank whose work is due later, as in a replay, is no straggler.
    pair("stragglers", one_slow_rank, result_of(two_ranks((10, 40)), paced_seconds=40))


def test_storage_that_takes_no_time_waits_for_data(run):
    nothing = run("checkpointing", **CHECKPOINT | {"checkpoint_size": "8GiB"}, target="null://")
    assert nothing.phases[0].data_wait_seconds > DATA_WAIT_SHARE_LIMIT * nothing.phases[0].seconds


@covers("replay-lag leftovers")
def test_a_slow_server_that_refuses_to_list_uploads(run, bucket, proxy, io_trace):
    trace = io_trace((0, "Write", 9, "a"), (0, "Write", 9, "b"))
    place = {"target": bucket.location, "endpoint": proxy.endpoint}
    replay = partial(run, "kvcache-replay", trace=trace, **place)
    proxy.on(lambda request: request.writes_data, take(1.5 * LAG_LIMIT_SECONDS))
    late = replay(num_processes=2)
    assert [rank.bytes for rank in late.phases[0].ranks] == [9, 9]
    proxy.on(lambda r: r.method == "GET" and "uploads" in r.path, refuse(403, "AccessDenied"))
    unlisted_and_unpaced = replay(trace_speedup=0)
    pair("replay-lag", late, unlisted_and_unpaced)
    pair("leftovers", unlisted_and_unpaced, late)


@needs_mpi
@covers(
    "placement hosts-alike shift-restore new-target pinned shared-target simulated-hosts "
    "target-in-memory idle-hosts launcher world-size"
)
def test_clusters(run, tmp_path, disk_path, memory_path):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("with one CPU nothing can be pinned")
    checkpoint = partial(run, "checkpointing", **CHECKPOINT, target=disk_path)
    even = checkpoint(hosts=HOSTS, num_processes=2, shift_restore=True)
    uneven = checkpoint(
        hosts=f"{HOSTS[0]}:2,{HOSTS[1]}", mpi_params="-bind-to hwthread", shift_restore=True
    )
    assert [host.allowed_cpus for host in uneven.hosts] == [2, 1]
    crowded = checkpoint(hosts=HOSTS, num_processes=2, mpi_params="-hosts localhost:2")
    pair("placement", crowded, even)
    assert ([(host.name, host.ranks) for host in crowded.hosts], crowded.exit_code) == (
        [("localhost", 2)],
        1,
    )
    pair("hosts-alike", uneven, even)
    pair("shift-restore", uneven, even)
    far = FarHosts(memory_path)
    apart = checkpoint(
        **far.settings, target=f"{far.own_target}/new", num_processes=2, io_threads=1
    )
    pair("new-target", apart, even)
    pair("pinned", uneven, apart)
    pair("shared-target", apart, even)
    pair("simulated-hosts", even, apart)
    pair("target-in-memory", apart, even)

    plan = partial(storagebench.plan, "objects", hosts=HOSTS)
    pair("idle-hosts", plan(num_processes=1), even)
    pair("launcher", plan(mpi_bin=tmp_path / "mpiexec"), even)

    def plan_under_two_ranks(ranks):
        flags = ("objects", "run", "--num-processes", ranks, "--dry-run")
        return finish(under_own_launcher(tmp_path, *flags)).document

    pair("world-size", plan_under_two_ranks(3), plan_under_two_ranks(2))
