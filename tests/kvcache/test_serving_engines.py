"""The serving engines' profiles: what they store, the calls they make, and what is reported."""

import itertools
import json
import re
import shutil
import subprocess
import time
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest

from storagebench.errors import BadSetting
from storagebench.measure.meters import Meters, Totals
from storagebench.runs.setup.planning import plan_run
from storagebench.runs.setup.presets import Preset, load_preset
from storagebench.units import GIB, KIB, MIB
from storagebench.workloads.kvcache.details import KvDetails, Verdict
from storagebench.workloads.kvcache.outcome.metrics import _dropped_stores
from storagebench.workloads.kvcache.policy import CPU, PREFILL, READ, STORAGE, WRITE, Operation
from storagebench.workloads.kvcache.scenario import Scenario
from storagebench.workloads.kvcache.serving_engines import SERVING_ENGINES
from storagebench.workloads.kvcache.spec import KvCacheSpec
from storagebench.workloads.kvcache.tiers.scheduler import OpBatch, Scheduler
from storagebench.workloads.kvcache.tiers.storage import Staging, StorageTier
from storagebench.workloads.kvcache.tiers.write_back import WriteBack
from tests.engine.rig import ENGINES, PAYLOAD, Rig, replaced
from tests.pairs import covers, pair
from tests.product import COMMAND, outcomes, run_workload

# 64 bytes a token on each rank, so 16 KiB for 256 tokens.
MODELS = """model_configs:
  one-head: {num_layers: 1, hidden_dim: 16, num_heads: 1, kv_heads: 1}
  two-heads: {num_layers: 1, hidden_dim: 32, num_heads: 2, kv_heads: 2}
"""
CHUNK_BYTES = 16 * KIB


@pytest.fixture
def tiny(tmp_path):
    """Two ranks and no memory tier: 1,024 tokens are stored, then read back with 512 new ones."""
    (tmp_path / "models.yaml").write_text(MODELS)
    rows = (
        {"timestamp": at, "input_length": 512 * len(ids), "output_length": 1, "hash_ids": ids}
        for at, ids in ((0, [1, 2]), (200, [1, 2, 3]))
    )
    (tmp_path / "trace.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return {
        "model": "two-heads",
        "config": str(tmp_path / "models.yaml"),
        "request-trace": str(tmp_path / "trace.jsonl"),
        "num-gpus": 2,
        "tensor-parallel": 2,
        "gpu-mem-gb": 0,
        "cpu-mem-gb": 0,
        "storage-capacity-gb": 0.01,
        "generation-mode": "none",
    }


def planned(flags, preset=None):
    preset = load_preset(str(preset)).only("kvcache") if preset else Preset.of_workload("kvcache")
    return plan_run(*preset.requests(flags)).plan


def run(folder, flags):
    settings = {flag.replace("-", "_"): value for flag, value in flags.items()}
    result = run_workload("kvcache", folder / "runs", **{"cache_dir": folder / "cache"} | settings)
    assert result.status == "completed", result.error
    return result


# Counted in chunks on LMCache 0.5.7.post1 (in-process) and vLLM 0.35.0, whose own cache managers
# and file back ends served the start of the Mooncake conversation trace.
@pytest.mark.parametrize(
    ("engine", "requests", "cpu_chunks", "storage_chunks", "expected"),
    [
        ("lmcache", 600, 4096, 0, (1449, 4107, 26_546)),
        ("vllm", 600, 4096, 0, (1449, 4107, 26_546)),
        ("lmcache", 300, 1024, 8192, (598, 292, 15_645)),
    ],
)
def test_cpu_hits_storage_reads_and_files_are_the_real_engines(
    test_data, tiny, engine, requests, cpu_chunks, storage_chunks, expected
):
    with (test_data / "traces/mooncake_conversation_trace.jsonl").open() as trace:
        Path(tiny["request-trace"]).write_text("".join(itertools.islice(trace, requests)))
    flags = {"model": "one-head", "tensor-parallel": 1, "serving-engine": engine}
    flags |= {"block-tokens": 256, "cpu-mem-gb": cpu_chunks * CHUNK_BYTES / GIB}
    flags |= {"storage-capacity-gb": storage_chunks * CHUNK_BYTES / GIB}
    cache = Scenario.of(KvCacheSpec.parse(tiny | flags))
    services = map(cache.policy(cache.capacities()).serve, cache.requests(0))
    operations = [op for service in services for op in (*service.awaited, *service.deferred)]
    counts = Counter(op[:2] for op in operations)
    assert (counts[READ, CPU], counts[READ, STORAGE], counts[WRITE, STORAGE]) == expected
    assert {op.shard_bytes * op.shards for op in operations} == {CHUNK_BYTES}
    if engine == "vllm":
        tier = StorageTier([None], "", 0, PAYLOAD, "hashed")
        keys = [tier.start(op, 0)[1] for op in operations if op[:2] == (WRITE, STORAGE)]
        folders = {key.rsplit("/", levels)[0] for key in keys for levels in (1, 2)}
        assert len(folders) == pytest.approx(30_324, rel=0.01)


@pytest.mark.skipif(not shutil.which("strace"), reason="strace is not installed")
@pytest.mark.parametrize("io_engine", ENGINES)
@pytest.mark.parametrize(
    ("engine", "files", "file_bytes", "is_direct", "folder"),
    [
        ("lmcache", 12, 16 * KIB, False, ""),
        ("vllm", 24, 8 * KIB, True, r"\w{3}/\w{2}/"),
        ("sglang", 48, 4 * KIB, False, ""),
    ],
)
def test_system_calls(
    tiny, tmp_path, disk_path, io_engine, engine, files, file_bytes, is_direct, folder
):
    flags = tiny | {"serving-engine": engine, "io-engine": io_engine, "cache-dir": disk_path / "kv"}
    traced = "trace=%file,fsync,fdatasync,syncfs,fallocate,fcntl,/^p(read|write)v"
    strace = ["strace", "-ff", "-y", "--seccomp-bpf", "-e", traced, "-o", tmp_path / "calls"]
    words = [f"--{flag}={value}" for flag, value in flags.items()]
    command = [*strace, *COMMAND, "kvcache", "run", *words, "--json"]
    result = json.loads(subprocess.run(command, capture_output=True, timeout=120).stdout)
    assert result["status"] == "completed"
    lines = [line for log in tmp_path.glob("calls.*") for line in log.read_text().splitlines()]
    final = rf"/rank_0/{folder}block_\d+\.tp\d"
    temporary, reads = rf"{final}\.incoming\.tmp", files * 2 // 3

    def count(pattern):
        return sum(bool(re.match(pattern, line)) for line in lines)

    assert count(rf"pwritev2?\(\d+<.*{temporary}>.* = {file_bytes}$") == files
    assert count(r"pwritev2?\(.*/rank_0/") == files
    assert count(rf'rename\w*\(.*{temporary}", .*{final}".* = 0$') == files
    assert count(rf"preadv2?\(\d+<.*{final}>.* = {file_bytes}$") == reads
    assert count(rf'\w*stat\w*\(.*{final}", .*ENOENT') == files
    assert count(rf'\w*stat\w*\(.*{final}", .* = 0$') == reads
    assert count(r"(fsync|fdatasync|fallocate)\(.*/rank_0") == 0
    assert count(r".*/rank_0/.*O_DIRECT\b") == (files + reads) * is_direct
    assert (count(r"mkdir\w*\(.*/rank_0/.* = 0$") > files) == bool(folder)
    # One before the window, and the timed one at its end.
    assert count(r"syncfs\(") == 2
    details = KvDetails.model_validate(result["details"])
    assert 0 < details.final_flush_seconds < result["phases"][0]["seconds"]
    assert result["phases"][0]["cached_share"] is not None
    assert details.serving_engine.version == SERVING_ENGINES[engine].version
    assert not details.serving_engine.changed
    assert not list((disk_path / "kv").glob("*"))


@pytest.mark.parametrize(("engine", "mib"), [("lmcache", 10), ("vllm", 20), ("sglang", 2.5)])
def test_each_preset_moves_a_file_of_its_engines_size_in_one_call(engine, mib, tmp_path):
    plan = planned({"cache-dir": str(tmp_path), "warm-up": 1, "duration": 1}, f"{engine}-8xh200")
    assert plan.io.chunk_bytes == mib * MIB
    assert plan.figures["serving_engine"]["name"] == engine


def test_a_preset_saved_before_the_profiles_keeps_its_meaning(tmp_path):
    saved = tmp_path / "vllm-8xh200.toml"
    saved.write_text(
        'hardware = "8xh200-tp8"\n[[run]]\nworkload = "kvcache"\nmodel = "llama3.1-70b-instruct"\n'
        'pattern = "paged"\nblock-tokens = 16\nwrite-policy = "write-through"\nwarm-up = 1\n'
    )
    plan = planned({"cache-dir": str(tmp_path), "request-rate": 1, "duration": 1}, saved)
    assert (plan.io.chunk_bytes, plan.io.flushes, plan.io.renames) == (640 * KIB, True, False)
    assert (plan.spec.io_mode, plan.profile.folder_layout) == ("auto", "numbered")


def test_a_flag_overrides_its_part_and_another_engine_replaces_them_all(tiny, tmp_path):
    flags = tiny | {"cache-dir": str(tmp_path), "serving-engine": "LMCache"}
    plan = planned(flags | {"flush": "each", "reads-per-request": 4})
    assert plan.io.flushes and plan.io.renames and plan.spec.io_mode == "buffered"
    assert plan.figures["serving_engine"]["changed"] == ["flush", "reads_per_request"]
    assert "but with --flush each, --reads-per-request 4." in " ".join(plan.summary)
    stored = plan.spec.to_values()
    assert planned(stored).profile == plan.profile
    other = KvCacheSpec.layered(stored, {"serving-engine": "vllm"})
    assert planned(other.to_values()).profile == SERVING_ENGINES["vllm"].profile
    direct = KvCacheSpec.layered(stored, {"io-mode": "direct"})
    assert planned(direct.to_values()).profile.io_mode == "direct"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"serving-engine": "vllm", "pattern": "mlperf"}, "no effect without --pattern paged"),
        ({"serving-engine": "vllm", "tp-ranks": "one"}, "every rank's shard"),
        ({"flush": "end", "io-trace-log": "t.csv"}, "no effect with --io-trace-log"),
        ({"flush": "end", "cache-dir": "s3://bucket"}, "is for files, not for s3://"),
        ({"publish": "rename", "cache-dir": "s3://bucket"}, "is for files, not for s3://"),
    ],
)
def test_a_part_that_cannot_take_effect_is_refused(tiny, flags, message):
    with pytest.raises(BadSetting, match=message):
        planned(tiny | flags)


def test_on_s3_the_parts_for_files_are_named_as_changed_and_the_rest_apply(tiny, tmp_path, bucket):
    result = run(tmp_path, tiny | {"serving-engine": "vllm", "cache-dir": bucket.location})
    details = KvDetails.model_validate(result.details)
    assert details.serving_engine.changed == ["flush", "publish"]
    assert result.plan.io.checks_presence and details.final_flush_seconds is None
    assert (result.tiers["storage"].write.ops, result.tiers["storage"].read.ops) == (24, 16)


def test_a_trace_has_the_engines_files_and_only_reused_blocks_when_selective(tiny, tmp_path):
    flags = {"serving-engine": "vllm", "write-policy": "selective", "cpu-mem-gb": 0.001}
    run(tmp_path, tiny | flags | {"io-trace-log": tmp_path / "io.csv", "cache-dir": ()})
    rows = [line.split(",")[1:4] for line in (tmp_path / "io.csv").read_text().splitlines()]
    assert [row for row in rows if row[2] == "Tier-2"] == [["Write", "8192", "Tier-2"]] * 16


@covers("dropped-stores unflushed-writes")
def test_stores_beyond_the_staging_memory_are_reported_and_still_written(tiny, tmp_path):
    tight = run(tmp_path, tiny | {"serving-engine": "vllm", "staging-size": "80KiB"})
    roomy = run(tmp_path, tiny | {"serving-engine": "vllm", "flush": "each", "cpu-mem-gb": 0.001})
    # The first request brings 16 entries of 8 KiB at once.
    dropped = tight.details["dropped_stores"]
    assert (dropped["stores"], dropped["dropped"], dropped["dropped_bytes"]) == (24, 6, 48 * KIB)
    assert tight.tiers["storage"].write.ops == 24
    assert outcomes(roomy, "dropped-stores") == {"pass"}
    pair("dropped-stores", tight, roomy)
    pair("unflushed-writes", tight, roomy, levels=["unchecked"])


def test_staging_drops_the_share_that_a_slow_drive_cannot_write():
    meters = Meters()
    staging = Staging(1000, meters)
    for _ in range(1000):
        staging.offer(100)
        staging.release(75)
    assert meters.drain()["staging.dropped"] == pytest.approx(250, abs=10)
    rates = {"needed_read_bytes_per_second": 100, "needed_write_bytes_per_second": 100}
    verdict = Verdict.model_construct(kept_up=False, headroom=0.875, **rates)
    stores = _dropped_stores(1000, Totals(), verdict)
    assert (stores.lasting_share, stores.seconds_until_full) == (0.25, 40)


@pytest.fixture
def rig(disk_path):
    rig = Rig(disk_path, largest_bytes=4096, io_threads=16, io_mode="buffered")
    yield rig
    rig.close()


def finish(scheduler):
    while not scheduler.wait(0.1):
        pass


@pytest.mark.parametrize(("limit", "most_files"), [(1, 2), (2, 4), (0, 12)])
def test_reads_of_one_request_in_flight(rig, limit, most_files):
    tier = StorageTier([rig.engine], "", 0, PAYLOAD)
    scheduler = Scheduler([None, None, tier], [0, 0, MIB], rig.meters, reads_per_batch=limit)
    writes = [Operation(WRITE, STORAGE, f"key{n}", 4096, 2, PREFILL) for n in range(6)]
    scheduler.submit(OpBatch(None), writes)
    finish(scheduler)
    pending = []

    def note(real, *arguments):
        pending.append(rig.engine.pending)
        return real(*arguments)

    with replaced("preadv", note):
        scheduler.submit(OpBatch(None), [op._replace(action=READ) for op in writes])
        finish(scheduler)
    assert len(pending) == 12 and max(pending) == most_files


def test_a_batch_of_mixed_kinds_and_sizes_is_counted_by_each(rig):
    tier = StorageTier([rig.engine], "", 0, PAYLOAD)
    scheduler = Scheduler([None, None, tier], [0, 0, MIB], rig.meters)
    sizes = [4096, 4096, 65536, 4096, 65536]
    writes = [Operation(WRITE, STORAGE, f"k{n}", size, 1, PREFILL) for n, size in enumerate(sizes)]
    batch = OpBatch(None)
    scheduler.submit(batch, [*writes, *(op._replace(action=READ, times=2) for op in writes)])
    finish(scheduler)
    found = rig.meters.drain().histograms
    for kind, times in (("write", 1), ("read", 2)):
        by_size = [found[f"storage.{kind}.up_to.{size}"].count for size in (4096, 65536)]
        assert by_size == [3 * times, 2 * times]
    reads = [found[f"storage.read{part}"].sum_ns for part in ("", ".device", ".host")]
    assert reads[0] == reads[1] + reads[2] == batch.io_ns - found["storage.write"].sum_ns


def test_write_back_of_buffered_writes_counts_as_busy_time(rig, monkeypatch):
    flushes = []
    monkeypatch.setattr(rig.store, "flush", lambda: flushes.append(time.sleep(0.05)))
    tier = StorageTier([rig.engine], "", 0, PAYLOAD)
    scheduler = Scheduler([None, None, tier], [0, 0, MIB], rig.meters)
    write_back = WriteBack([rig.store], [rig.engine])
    write_back.keep_up()
    write_back.keep_up()
    while scheduler.is_busy():
        scheduler.wait(0.1)
    assert len(flushes) == 1
    assert write_back.finish(lambda: None) >= 0.05
    assert rig.meters.drain()["drive.0.busy_ns"] >= 100_000_000
    direct = SimpleNamespace(describe=lambda: {"io_mode": "direct"})
    WriteBack([direct], [rig.engine]).keep_up()
    assert not rig.engine.pending
