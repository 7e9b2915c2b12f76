import csv
import io
import json
import signal
from collections import Counter
from decimal import Decimal
from itertools import accumulate

import pytest
import zstandard

from storagebench.workloads.kvcache.details import KvDetails
from storagebench_tui.report.blocks import draw_all
from storagebench_tui.report.result import result_blocks
from tests.kvcache.test_run import shown
from tests.product import finish, outcomes, run_workload, start, wait_for

HEADER = "Timestamp,Operation,Object_Size_Bytes,Tier,Key,Phase"
NODE = {
    "model": "llama3.1-70b-instruct",
    "num_gpus": 8,
    "tensor_parallel": 8,
    "gpu_mem_gb": 1,
    "cpu_mem_gb": 8,
    "storage_capacity_gb": 64,
    "num_users": 6,
    "duration": 120,
}


def read_text(path):
    if path.suffix != ".zst":
        return path.read_bytes().decode()
    # One whole frame: some readers stop, without a word, at the end of the first.
    decompressor = zstandard.ZstdDecompressor().decompressobj()
    text = decompressor.decompress(path.read_bytes()).decode()
    assert decompressor.eof and not decompressor.unused_data
    return text


def read_rows(path):
    return list(csv.reader(io.StringIO(read_text(path))))[1:]


def trace(folder, name="trace.csv", **settings):
    result = run_workload("kvcache", folder / "runs", io_trace_log=folder / name, **NODE | settings)
    assert result.status == "completed", result.error
    return result, read_rows(folder / name)


def from_zero(rows):
    origin = int(Decimal(rows[0][0]))
    return [(Decimal(row[0]) - origin, *row[1:]) for row in rows]


@pytest.fixture(scope="module")
def traced(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trace")
    return folder, *trace(folder)


def test_the_file_has_mlperfs_columns_and_a_row_for_each_shard(traced):
    folder, _, rows = traced
    assert read_text(folder / "trace.csv").startswith(HEADER + "\r\n")
    assert [row[4].rpartition("/")[2] for row in rows[:8]] == [f"tp{n}" for n in range(8)]
    assert {row[1] for row in rows} == {"Read", "Write"}
    assert {row[3] for row in rows} == {"Tier-0", "Tier-1", "Tier-2"}
    assert {row[5] for row in rows} == {"Prefill", "Decode", "Evict"}
    assert all(int(row[2]) % 40_960 == 0 and len(row[0].split(".")[1]) == 6 for row in rows)


def test_times_ascend_over_the_virtual_duration_and_nothing_is_read_before_it_is_written(traced):
    _, result, rows = traced
    times = [row[0] for row in from_zero(rows)]
    assert times == sorted(times)
    assert 100 < times[-1] <= result.details["seconds"] < 140
    written = set()
    for _, operation, size, tier, key, _ in rows:
        if operation == "Write":
            written.add((tier, key, size))
        assert (tier, key, size) in written


def test_trap_1_the_summary_counts_exactly_the_rows_demotions_included(traced):
    _, result, rows = traced
    logged = Counter()
    for _, operation, size, tier, _, _ in rows:
        logged[tier, operation] += int(size)
    for number, tier in enumerate(result.tiers.values()):
        assert tier.read.bytes == logged[f"Tier-{number}", "Read"] > 0
        assert tier.write.bytes == logged[f"Tier-{number}", "Write"] > 0
    assert KvDetails.model_validate(result.details).trace.rows == len(rows)


def test_trap_11_there_is_no_verdict_and_no_bandwidth_without_io(traced):
    result = traced[1]
    assert outcomes(result, "storage-health") == {"unchecked"}
    assert result.details["health"] is result.details["storage_tokens_per_second"] is None
    assert all(tier.read.bytes_per_second is None for tier in result.tiers.values())
    assert "8 times the bytes of MLPerf's tool" in shown(draw_all(result_blocks(result)))


def test_trap_6_the_same_seed_gives_the_same_rows_compressed_or_not(traced, tmp_path):
    assert from_zero(trace(tmp_path, "again.csv.zst")[1]) == from_zero(traced[2])
    assert from_zero(trace(tmp_path, seed=7)[1]) != from_zero(traced[2])


def test_trap_2_one_rank_logs_what_each_of_all_ranks_does(traced, tmp_path):
    of_rank_0 = [row[1:] for row in traced[2] if row[4].endswith("/tp0")]
    alone = trace(tmp_path, tp_ranks="one")[1]
    assert [[*row[1:4], row[4] + "/tp0", row[5]] for row in alone] == of_rank_0


def test_a_run_that_never_reaches_storage_says_so(tmp_path):
    result, _ = trace(tmp_path, gpu_mem_gb=1000, duration=5)
    assert outcomes(result, "storage-not-reached") == {"warning"}


def test_trap_7_the_backlog_is_reported_and_counts_against_the_sla(tmp_path):
    result, _ = trace(tmp_path, num_users=40, storage_write_speed="200MB")
    requests, batch = result.requests, result.details["qos"]["batch"]
    assert requests.unfinished > 10 * requests.completed > 0
    assert requests.oldest_unfinished_seconds > 100
    assert outcomes(result, "backlog") == {"warning"}
    assert batch["met"] is False and batch["offered"] > 10 * batch["completed"]


@pytest.mark.parametrize(("speedup", "outcome"), [(0, set()), (0.01, set()), (100, {"warning"})])
def test_trap_8_a_finite_replay_is_drained(tmp_path, speedup, outcome):
    rows = "".join(f"{n / 10},ChatGPT,{100 + n},50,0,API log\n" for n in range(200))
    header = "Timestamp,Model,Request tokens,Response tokens,Total tokens,Log Type\n"
    (tmp_path / "burst.csv").write_text(header + rows)
    replay = {"request_trace": tmp_path / "burst.csv", "trace_speedup": speedup}
    result, _ = trace(tmp_path, duration=None, replay_cycles=2, **replay)
    assert (result.requests.offered, result.requests.completed) == (400, 400)
    assert outcomes(result, "backlog") == outcome


def test_prefill_only_never_decodes_and_decode_only_never_writes(tmp_path):
    plain = {"disable_multi_turn": True, "disable_prefix_caching": True}
    _, rows = trace(tmp_path, prefill_only=True, **plain)
    assert {row[5] for row in rows} == {"Prefill", "Evict"}
    result, rows = trace(tmp_path, decode_only=True)
    assert len({row[4] for row in rows if row[5] == "Prefill"}) == 6 * 10 * 8
    assert not any(tier.write.bytes for tier in result.tiers.values())
    assert result.tiers["storage"].read.bytes


@pytest.mark.parametrize("pattern", ["mlperf", "paged"])
def test_what_the_storage_tier_evicts_is_reported(tmp_path, pattern):
    tiers = {"gpu_mem_gb": 0, "cpu_mem_gb": 0, "storage_capacity_gb": 8, "max_requests": 30}
    result, rows = trace(tmp_path, pattern=pattern, **tiers)
    flow = result.details["flows"]["storage"]
    written_bytes = sum(int(row[2]) for row in rows if row[1] == "Write")
    assert flow["evicted_bytes"] == written_bytes - result.tiers["storage"].used_bytes > 0
    assert flow["evictions"] == flow["prefill_writes"] - flow["entries"]
    assert "left the storage tier" in shown(draw_all(result_blocks(result, tmp_path)))


def test_documents_are_ingested_and_evicted_before_timing(tmp_path):
    (tmp_path / "config.yaml").write_text("rag: {max_documents: 2, request_probability: 1}")
    rag = {"enable_rag": True, "rag_num_docs": 5, "config": tmp_path / "config.yaml"}
    result, rows = trace(tmp_path, storage_capacity_gb=0, **rag)
    chunks = [(row[5], row[4][:12]) for row in rows if "_chunk_" in row[4]]
    assert len({document for phase, document in chunks if phase == "Prefill"}) == 5
    assert {d for phase, d in chunks if phase == "Decode"} == {"rag_doc_0003", "rag_doc_0004"}
    assert result.details["lookups"]["rag_hits"] and "rag_misses" not in result.details["lookups"]
    assert "ingesting documents" in result.untimed_seconds


def test_preconditioning_fills_the_tiers_and_stays_out_of_the_figures(tmp_path):
    result, rows = trace(tmp_path, precondition=True, max_requests=3)
    written = [int(row[2]) for row in rows if row[5] == "Prefill" and "precond" in row[4]]
    assert sum(written) == pytest.approx(2 * 64 << 30, rel=0.01)
    assert result.requests.completed == 3
    assert result.tiers["storage"].write.bytes < 32 << 30 < result.tiers["storage"].used_bytes


def test_mooncake_through_the_paged_pattern_reuses_the_published_share(tmp_path, test_data):
    block_gib = 512 * 24_576 / 2**30
    result = run_workload(
        "kvcache",
        tmp_path,
        model="tiny-1b",
        request_trace=test_data / "traces" / "mooncake_synthetic_trace.jsonl",
        io_trace_log=tmp_path / "trace.csv.zst",
        output=tmp_path / "summary.json",
        gpu_mem_gb=0,
        cpu_mem_gb=0,
        storage_capacity_gb=10_000 * block_gib,
    )
    assert result.tiers["storage"].read.ops == 51_614
    assert round(result.tiers["storage"].hit_share, 4) == 0.4313
    summary = json.loads((tmp_path / "summary.json").read_text())["summary"]
    assert summary["cache_stats"]["storage_health"]["overall_status"] is None


def test_a_full_disk_leaves_whole_rows(tmp_path, mount):
    path = mount("tmpfs", "size=2m") / "trace.csv"
    result = run_workload("kvcache", tmp_path, io_trace_log=path, **NODE | {"duration": 86_400})
    assert f"Cannot write the trace {path}: No space left" in result.error
    assert {len(row) for row in read_rows(path)} == {6}


def test_a_stopped_run_leaves_a_readable_file(tmp_path):
    path = tmp_path / "trace.csv.zst"
    process = start(
        "kvcache", "run", "--duration", "24h", "--num-users", 500, "--io-trace-log", path
    )
    wait_for(lambda: path.exists() and path.stat().st_size)
    process.send_signal(signal.SIGINT)
    assert finish(process).code == 130
    assert {len(row) for row in read_rows(path)} == {6}


def test_no_request_arrives_while_the_last_io_ends(tmp_path):
    quick, _ = trace(tmp_path, duration=5, gpu_mem_gb=0, cpu_mem_gb=0)
    slow, _ = trace(tmp_path, duration=5, gpu_mem_gb=0, cpu_mem_gb=0, storage_write_speed="10MB")
    assert slow.details["seconds"] > 10
    assert slow.requests.offered == quick.requests.offered


@pytest.mark.parametrize("cap", [1, 16])
def test_the_cap_on_writes_holds_on_the_virtual_clock(tmp_path, cap):
    writes_only = {"prefill_only": True, "disable_multi_turn": True, "disable_prefix_caching": True}
    slow = {"gpu_mem_gb": 0, "cpu_mem_gb": 0, "storage_write_speed": 10**8, "duration": 60}
    _, rows = trace(tmp_path, max_concurrent_allocs=cap, **writes_only, **slow)
    entries = [(float(row[0]), int(row[2]) * 8 / 10**8) for row in rows[::8]]
    ends = list(accumulate((seconds for _, seconds in entries), initial=entries[0][0]))[1:]
    in_flight = [
        sum(end > at + 0.001 for end in ends[: n + 1]) for n, (at, _) in enumerate(entries)
    ]
    assert max(in_flight) == max(1, cap // 8)


def test_the_trace_of_a_warm_window_holds_only_the_window(tmp_path):
    result, rows = trace(tmp_path, warm_up=60, duration=2, generation_mode="none")
    storage = result.tiers["storage"]
    assert storage.read.bytes
    assert sum(int(row[2]) for row in rows if row[3] == "Tier-2") == (
        storage.read.bytes + storage.write.bytes
    )
