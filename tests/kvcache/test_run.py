"""Tiny real runs: real memory, real files."""

import contextlib
import io
import itertools
import json
import os
import signal

import openpyxl
import pytest
from rich.console import Console

from storagebench.errors import BadSetting
from storagebench.workloads.kvcache.details import KvDetails
from storagebench.workloads.kvcache.outcome.checks import check_result
from storagebench.workloads.kvcache.spec import KvCacheSpec
from storagebench_tui.report.blocks import draw_all
from storagebench_tui.report.result import result_blocks
from tests.pairs import covers, pair
from tests.product import finish, outcomes, run_workload, start, wait_for
from tests.simulated_hosts import needs_mpi, two_hosts

TINY = {
    "model": "tiny-1b",
    "context_scale": 0.004,
    "num_users": 6,
    "gpu_mem_gb": 0.004,
    "cpu_mem_gb": 0.006,
    "storage_capacity_gb": 0.02,
    "generation_mode": "none",
    "performance_profile": "throughput",
    "verify": "full",
}
FAST_USERS = "user_templates:\n" + "".join(
    f"  {name}: {{think_time_range: [0.02, 0.04]}}\n" for name in ("chatbot", "coding", "document")
)


def shown(report):
    console = Console(file=io.StringIO(), width=200)
    console.print(report)
    return console.file.getvalue()


def run(folder, **settings):
    (folder / "config.yaml").write_text(FAST_USERS)
    places = {"cache_dir": folder / "cache", "config": folder / "config.yaml"}
    result = run_workload("kvcache", folder / "runs", **TINY | places | settings)
    assert result.status == "completed", result.error
    return result


def details(result):
    return KvDetails.model_validate(result.details)


def stored_files(folder):
    return list(folder.glob("*/rank_*/*/*"))


@pytest.fixture(scope="module")
def kept(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kept")
    outputs = {"output": folder / "out.json", "xlsx_output": folder / "out.xlsx"}
    sharded = {"num_gpus": 2, "tensor_parallel": 2, "gpu_mem_gb": 0.002}
    # On a busy host the urgent users get most of the requests, and theirs must fill it too.
    small = {"storage_capacity_gb": 0.012}
    return folder, run(folder, max_requests=120, keep_data=True, **sharded | small | outputs)


def test_every_tier_has_traffic_and_only_real_ones_claim_a_rate(kept):
    tiers = kept[1].tiers
    assert all(tier.read.bytes and tier.write.bytes for tier in tiers.values())
    assert [tier.modelled for tier in tiers.values()] == [True, False, False]
    assert (
        tiers["gpu"].read.bytes_per_second is None and tiers["gpu"].read.latency_seconds.count == 0
    )
    assert tiers["cpu"].read.latency_seconds.count == tiers["cpu"].read.ops
    assert outcomes(kept[1], "verification") == {"pass"}


def test_trap_1_demotions_are_in_the_storage_tiers_bytes_and_latency(kept):
    result = kept[1]
    written, flows = result.tiers["storage"].write, details(result).flows
    assert written.bytes >= flows["storage"].demoted_in_bytes > 0.9 * written.bytes
    assert written.latency_seconds.count == 2 * (
        flows["storage"].demotions_in + flows["storage"].prefill_writes
    )
    assert flows["gpu"].demoted_out_bytes >= flows["cpu"].demoted_in_bytes > 0


def test_trap_3_rates_are_bytes_over_the_one_window(kept):
    result = kept[1]
    (phase,), storage = result.phases, result.tiers["storage"]
    assert phase.bytes == storage.read.bytes + storage.write.bytes
    assert storage.write.bytes_per_second == storage.write.bytes / phase.seconds
    assert details(result).tokens_per_second == details(result).output_tokens / phase.seconds


def test_trap_4_reuse_is_prompt_tokens_and_mlperfs_hit_rate_is_named_apart(kept):
    result = kept[1]
    assert sum(tier.hit_share for tier in result.tiers.values()) == pytest.approx(
        details(result).reused_share
    )
    assert 0 < details(result).reused_share < 0.85 < details(result).mlperf_hit_rate


def test_the_files_are_the_storage_tiers_shards_and_stay_within_its_capacity(kept):
    folder, result = kept
    files, storage = stored_files(folder / "cache"), result.tiers["storage"]
    assert sum(path.stat().st_size for path in files) == storage.used_bytes
    assert storage.used_bytes <= storage.capacity_bytes < storage.write.bytes
    assert {path.suffix for path in files} == {".tp0", ".tp1"}


def test_trap_12_device_time_is_the_whole_durable_write_and_server_caches_stay_unchecked(kept):
    result = kept[1]
    side = details(result).storage["write"]
    assert side.device_seconds == result.tiers["storage"].write.latency_seconds
    assert sum(row.latency_seconds.count for row in side.by_size) == side.device_seconds.count
    assert outcomes(result, "server-caches") == {"unchecked"}
    assert result.tiers["storage"].write.latency_seconds.p99_99 is None


def test_output_has_the_summary_keys_of_mlperfs_tool(kept):
    folder, result = kept
    document = json.loads((folder / "out.json").read_text())
    summary, stats = document["summary"], document["summary"]["cache_stats"]
    assert document["requests_completed"] == summary["total_requests"] == 120
    assert list(summary["end_to_end_latency_ms"]) == ["mean", "p50", "p95", "p99", "p999", "p9999"]
    assert stats["tier_storage_kv_bytes_written_gb"] == result.tiers["storage"].write.bytes / 2**30
    assert stats["storage_read_device_p50_ms"] > 0 and stats["gpu_read_p50_ms"] is None
    assert stats["storage_health"]["overall_status"] == "PASS"
    assert summary["storage_throughput_tokens_per_sec"] == pytest.approx(
        summary["total_tokens"] / summary["total_storage_io_time"]
    )
    assert (document["num_gpus"], document["total_gpu_memory_gb"]) == (2, 0.004)


def test_the_workbook_has_its_sheets_and_columns(kept):
    book = openpyxl.load_workbook(kept[0] / "out.xlsx")
    assert book.sheetnames == ["Summary", "Run Parameters", "Performance Metrics", "QoS Metrics"]
    row = dict(zip(*book["Summary"].values, strict=True))
    assert len(row) == 27 + 72
    assert (row["Num GPUs"], row["Tensor Parallel"], row["Total Requests"]) == (2, 2, 120)


def test_the_report(kept):
    text = shown(draw_all(result_blocks(kept[1])))
    for expected in ("2x 0.002 GiB GPU", "gpu read*", "Prompt reused", "device time", "PASS"):
        assert expected in text


def test_real_mode_and_trace_mode_do_the_same_operations(tmp_path):
    rows = "".join(f"2023-11-16 18:15:46.0,{20 + n % 50},40\n" for n in range(60))
    (tmp_path / "azure.csv").write_text("TIMESTAMP,ContextTokens,GeneratedTokens\n" + rows)
    replay = {"request_trace": tmp_path / "azure.csv", "context_scale": 1}
    real = run(tmp_path, **replay)
    virtual = {"cache_dir": (), "verify": "sampled", "performance_profile": "latency"}
    traced = run(tmp_path, io_trace_log=tmp_path / "t.csv", **replay | virtual)
    assert details(real).flows == details(traced).flows
    for name, tier in real.tiers.items():
        assert (tier.read.bytes, tier.write.ops) == (
            traced.tiers[name].read.bytes,
            traced.tiers[name].write.ops,
        )


def test_trap_14_ranks_have_their_own_users_and_remove_only_their_own_files(tmp_path):
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache" / "theirs.npy").write_text("precious")
    result = run(tmp_path, num_processes=2, max_requests=40)
    first, second = result.phases[0].ranks
    assert first.bytes and second.bytes and first.bytes != second.bytes
    assert result.requests.completed == result.requests.latency_seconds.count == 80
    assert [path.name for path in (tmp_path / "cache").iterdir()] == ["theirs.npy"]


@needs_mpi
def test_ranks_on_two_hosts_size_their_own_storage_tier_and_merge_their_histograms(tmp_path):
    result = run(tmp_path, storage_capacity_gb=0, max_requests=40, **two_hosts())
    written = result.tiers["storage"].write
    assert len({row.host for row in result.phases[0].ranks if row.bytes}) == 2
    assert written.latency_seconds.count == written.ops > 0
    assert result.requests.completed == 80


def test_trap_13_memory_does_not_grow_with_users_or_entry_size(tmp_path):
    huge = {"model": "llama3.1-70b-instruct", "context_scale": 1, "num_users": 500}
    only_storage = {"gpu_mem_gb": 0, "cpu_mem_gb": 0, "storage_capacity_gb": 0, "verify": "off"}
    result = run(tmp_path, cache_dir="null://", config=None, max_requests=2, **huge | only_storage)
    assert result.tiers["storage"].write.bytes > 2 * result.peak_rank_memory_bytes
    assert result.peak_rank_memory_bytes < 300 << 20
    assert details(result).health.status is None


def test_trap_10_autoscaling_changes_the_users_that_submit(tmp_path):
    scaling = {
        "enable_autoscaling": True,
        "autoscaler_mode": "capacity",
        "autoscaler_interval": 0.3,
    }
    roomy = {"gpu_mem_gb": 0, "cpu_mem_gb": 0, "storage_capacity_gb": 0.5, "context_scale": 0.0005}
    result = run(tmp_path, num_users=1, max_requests=150, keep_data=True, **scaling | roomy)
    events = details(result).autoscaling
    assert (events[0].from_users, events[0].to_users) == (1, 6)
    users = {path.name.split("_")[2] for path in stored_files(tmp_path / "cache")}
    assert len(users & {f"{number:04}" for number in range(1, 7)}) > 1


def test_the_gpu_tier_on_torchs_cpu_device_is_timed_and_verified(tmp_path):
    pytest.importorskip("torch")
    two = {"num_gpus": 2, "tensor_parallel": 2, "gpu_mem_gb": 0.002}
    gpu = run(tmp_path, gpu_device="cpu", max_requests=30, **two).tiers["gpu"]
    assert not gpu.modelled and gpu.read.bytes_per_second > 0
    assert gpu.write.latency_seconds.count == gpu.write.ops > 0


WARMED = {
    "pattern": "paged",
    "block_tokens": 16,
    "gpu_mem_gb": 0,
    "cpu_mem_gb": 0.004,
    "storage_capacity_gb": 10_000,
    "num_users": 30,
    "request_rate": 10,
    "warm_up": 60,
    "duration": 1,
    "performance_profile": "latency",
}


def test_a_warm_window_gives_a_verdict_and_figures_for_each_drive(tmp_path):
    drives = [str(tmp_path / "a"), str(tmp_path / "b")]
    result = run(tmp_path, cache_dir=drives, keep_data=True, **WARMED)
    verdict, storage = details(result).verdict, result.tiers["storage"]
    assert result.tiers["cpu"].modelled and storage.hit_share > 0
    assert outcomes(result, "drive-verdict") == {"pass" if verdict.kept_up else "fail"}
    assert verdict.headroom == min(drive.headroom for drive in details(result).drives)
    assert sum(drive.read.bytes for drive in details(result).drives) == storage.read.bytes
    on_disk = [sum(p.stat().st_size for p in stored_files(tmp_path / name)) for name in "ab"]
    assert sum(on_disk) == verdict.created_bytes + storage.write.bytes < storage.used_bytes / 4
    assert min(on_disk) > 0.4 * sum(on_disk)
    assert result.answer.startswith("The drives kept" if verdict.kept_up else "The drives did not")
    assert f"headroom of {verdict.headroom:.2f}x" in result.answer
    assert "Headroom" in shown(draw_all(result_blocks(result)))


@covers("recompute drive-wear")
def test_a_verdict_says_whether_loading_beats_recomputing_and_how_long_the_drive_lasts(tmp_path):
    good = run(tmp_path, **WARMED, prefill_tokens_per_second=1, drive_capacity="1PB")
    bad = run(tmp_path, **WARMED, gpu_tflops=1e6, drive_capacity="1GB", drive_dwpd=3)
    pair("recompute", bad, good)
    pair("drive-wear", bad, good)
    assert "would wear out in" in bad.answer and "wear" not in good.answer
    assert details(good).verdict.break_even_bytes_per_second == pytest.approx(
        good.plan.bytes_per_token
    )
    verdict = details(bad).verdict
    writes_per_day = verdict.needed_write_bytes_per_second * 86_400 / 1e9
    assert verdict.drive_writes_per_day == pytest.approx(writes_per_day)
    assert verdict.drive_life_years == pytest.approx(5 * 3 / writes_per_day)
    assert "slower than recomputing" in shown(draw_all(result_blocks(bad)))
    with pytest.raises(BadSetting, match="--drive-dwpd has no effect"):
        run(tmp_path, drive_dwpd=3)


def test_generating_answers_does_not_hold_a_windows_requests_up(tmp_path):
    slow = {"generation_mode": "realistic", "num_users": 2, "io_trace_log": tmp_path / "t.csv"}
    result = run(tmp_path, **WARMED | slow | {"cache_dir": (), "verify": "sampled"})
    assert details(result).load_seconds.count == result.requests.offered > 5
    assert details(result).longest_queue_seconds < 0.1


def test_a_verdict_on_one_rank_that_reads_in_turn_claims_no_more_than_that(tmp_path):
    one = {"num_gpus": 2, "tensor_parallel": 2, "tp_ranks": "one", "output": tmp_path / "out.json"}
    result = run(tmp_path, **WARMED, **one, reads_per_request=1)
    storage, load = result.tiers["storage"], details(result).load_seconds
    assert "with one TP rank's share of the load" in result.answer
    assert details(result).verdict.load_bytes_per_second == pytest.approx(
        storage.read.bytes / (load.mean * load.count)
    )
    stats = json.loads((tmp_path / "out.json").read_text())["summary"]["cache_stats"]
    assert stats["storage_tokens_processed"] == 16 * (storage.read.ops + storage.write.ops)


def test_no_drive_keeps_up_with_a_flood_and_that_fails_the_run(tmp_path):
    flood = {"num_users": 1000, "request_rate": 0, "warm_up": 0.05, "duration": 0.001}
    result = run(tmp_path, **WARMED | flood)
    assert details(result).verdict.headroom < 1
    assert (outcomes(result, "drive-verdict"), result.exit_code) == ({"fail"}, 1)
    assert outcomes(result, "few-requests") == {"warning"}
    (phase,), spec = result.phases, KvCacheSpec.parse(result.spec)
    for core_share, blamed in ((0.2, "Add drives"), (1, "The limit may be this client")):
        used = phase.model_copy(update={"cpu_seconds": core_share * phase.seconds})
        verdict = next(
            check_result(spec, result.model_copy(update={"phases": [used]}), details(result))
        )
        assert verdict.remedy.startswith(blamed)


def test_a_missed_health_criterion_fails_the_run_and_names_the_object_size(tmp_path):
    forgetful = {"gpu_mem_gb": 0, "cpu_mem_gb": 0, "storage_capacity_gb": 0.002, "num_users": 30}
    result = run(
        tmp_path, performance_profile="latency", prefill_only=True, max_requests=90, **forgetful
    )
    (finding,) = (finding for finding in result.findings if finding.rule == "storage-health")
    assert (details(result).health.status, result.exit_code) == ("FAIL", 1)
    assert "Hit rate" in finding.message and "a write" in finding.remedy


def test_a_window_that_does_not_fit_is_refused_before_it_writes(tmp_path):
    huge = {"model": "llama3.1-405b", "block_tokens": 1 << 16, "context_scale": 100}
    settings = TINY | WARMED | huge | {"request_rate": 1000, "warm_up": 0.1, "duration": 3600}
    settings |= {"write_policy": "write-back", "storage_capacity_gb": 1 << 30, "num_users": 5000}
    with pytest.raises(BadSetting, match=r"The window of .* needs at least [\d.]+ .iB of space"):
        run_workload("kvcache", tmp_path, cache_dir=tmp_path / "cache", **settings)
    assert not (tmp_path / "cache").exists()


def start_tiny(folder, *more_words):
    flags = TINY | {"cache_dir": folder / "cache", "duration": 600, "storage_capacity_gb": 0.2}
    flags |= {"gpu_mem_gb": 0, "cpu_mem_gb": 0}
    words = [word for key, value in flags.items() for word in (f"--{key.replace('_', '-')}", value)]
    process = start("kvcache", "run", "--json", *words, *more_words)
    wait_for(lambda: len(stored_files(folder / "cache")) > 3 or process.poll() is not None)
    return process


def test_trap_15_a_lost_object_fails_the_run_and_is_counted(tmp_path):
    process = start_tiny(tmp_path)

    def remove_objects():
        for path in stored_files(tmp_path / "cache"):
            path.unlink(missing_ok=True)
        return process.poll() is not None

    wait_for(remove_objects)
    outcome = finish(process)
    assert (outcome.code, outcome.document["status"]) == (3, "failed")
    assert ".tp0" in outcome.document["error"]
    assert outcome.document["details"]["health"]["status"] is None


def test_a_drive_that_hangs_is_a_stall_although_requests_go_on_arriving(tmp_path):
    process = start_tiny(tmp_path, "--stall-timeout", 2)
    folder = stored_files(tmp_path / "cache")[0].parent
    # Opening a pipe that nobody reads never returns. Every user soon starts a conversation.
    for user, conversation in itertools.product(range(1, 7), range(1, 200)):
        with contextlib.suppress(FileExistsError):
            os.mkfifo(folder / f"conv_user_{user:04}_{conversation}_turn_1.tp0")
    outcome = finish(process)
    assert (outcome.code, outcome.document["status"]) == (3, "failed")
    assert "no progress" in outcome.document["error"]


def test_ctrl_c_keeps_a_partial_result_and_removes_the_data(tmp_path):
    process = start_tiny(tmp_path)
    process.send_signal(signal.SIGINT)
    outcome = finish(process)
    assert (outcome.code, outcome.document["partial"]) == (130, True)
    assert not (tmp_path / "cache").exists()
