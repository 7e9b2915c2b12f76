"""Whole runs on each library. Times are held only to bounds that load cannot break."""

import os
import threading
import time

import pytest

from storagebench.units import KIB, MIB
from tests.product import command, outcomes, run_workload
from tests.s3_proxy import one_stall, s3_error, share_link, take
from tests.s3_server import ACCESS_KEY, LIBRARIES, SECRET_KEY
from tests.simulated_hosts import needs_mpi, two_hosts

every_library = pytest.mark.parametrize("library", LIBRARIES)
CHECKPOINT = {
    "num_processes": 1,
    "checkpoint_size": "8MiB",
    "part_size": "5MiB",
    "num_checkpoints_write": 1,
    "time_between_checkpoints": 0,
}
KV_CACHE = {
    "model": "tiny-1b",
    "context_scale": 0.004,
    "num_users": 12,
    "max_requests": 12,
    "gpu_mem_gb": 0,
    "cpu_mem_gb": 0,
    "storage_capacity_gb": 0.1,
    "generation_mode": "none",
}


@pytest.fixture
def run(bucket, tmp_path):
    def run_to_the_end(workload, **settings):
        settings = {"target": bucket.location, "verify": "full"} | settings
        result = run_workload(workload, tmp_path / "runs", **settings)
        assert result.status == "completed", result.error
        return result

    return run_to_the_end


@every_library
def test_a_checkpoint_is_timed_until_it_is_acknowledged(run, bucket, proxy, library):
    # The optimizer's file is the one that is larger than a part. Its parts and its end both count.
    proxy.on(lambda r: (r.is_part or r.completes) and "optim" in r.path, take(1))
    result = run("checkpointing", storage_library=library, endpoint=proxy.endpoint, **CHECKPOINT)
    write, read = result.phases
    assert write.seconds >= 2
    assert write.bytes == read.bytes == read.verified_bytes == 8 * MIB
    assert result.store["library"] == library
    assert (write.copy_seconds > 0) == (library == "s3torchconnector")
    (endpoint,), (rank,) = result.endpoints, write.ranks
    assert (endpoint.write.bytes, endpoint.read.bytes, endpoint.errors) == (8 * MIB, 8 * MIB, 0)
    if library == "minio":
        assert (rank.requests, rank.retries) == (3, 0)
        assert endpoint.requests == sum(r.is_data and r.method != "DELETE" for r in proxy.requests)
    else:
        assert rank.requests is rank.retries is endpoint.requests is endpoint.retries is None
    assert bucket.keys() == bucket.uploads() == []


@every_library
def test_the_kv_storage_tier(run, bucket, library):
    result = run("kvcache", storage_library=library, **KV_CACHE)
    storage = result.tiers["storage"]
    assert storage.write.bytes == result.endpoints[0].write.bytes > 0
    assert storage.read.bytes == sum(phase.verified_bytes for phase in result.phases) > 0
    assert bucket.keys() == []


@every_library
def test_a_replay_over_tls(run, tls_bucket, tmp_path, library):
    rows = [
        f"{n}.0,{verb},{n + 1}000,Tier-2,k{n % 2},Evict"
        for n in range(4)
        for verb in ("Write", "Read")
    ]
    trace = tmp_path / "trace.csv"
    trace.write_text("\n".join(["Timestamp,Operation,Object_Size_Bytes,Tier,Key,Phase", *rows]))
    result = run(
        "kvcache-replay",
        trace=trace,
        trace_speedup=0,
        target=tls_bucket.location,
        endpoint=tls_bucket.endpoint,
        ca_bundle=tls_bucket.server.certificate,
        storage_library=library,
    )
    assert result.tiers["storage"].write.bytes == result.phases[0].verified_bytes == 10_000
    assert tls_bucket.keys() == []


def test_a_later_run_restores_with_another_library(run, proxy):
    kept = run("checkpointing", num_checkpoints_read=0, verify="sampled", **CHECKPOINT)
    settings = {"num_checkpoints_write": 0, "storage_library": "s3dlio"}
    result = run("checkpointing", endpoint=proxy.endpoint, **settings)
    assert result.spec["from-run"] == kept.id
    assert result.phases[0].verified_bytes == 8 * MIB
    assert {request.method for request in proxy.requests} <= {"GET", "HEAD"}


@pytest.mark.parametrize(
    ("library", "ranks", "spread"),
    [("minio", 1, "round-robin"), ("s3torchconnector", 1, "round-robin"), ("s3dlio", 2, "rank")],
)
def test_several_endpoints_have_their_own_figures(run, new_proxy, library, ranks, spread):
    proxies = quick, slow = new_proxy(), new_proxy()
    slow.on(lambda request: request.is_data and request.method != "DELETE", take(0.2))
    result = run(
        "objects",
        num_objects=6,
        object_size=KIB,
        num_processes=ranks,
        storage_library=library,
        endpoint=[quick.endpoint, slow.endpoint],
    )
    assert result.store["endpoint_spread"] == spread
    for row, proxy in zip(result.endpoints, proxies, strict=True):
        assert row.endpoint == proxy.endpoint
        assert (
            row.write.bytes == sum(r.body_bytes for r in proxy.requests if r.writes_data) == 3 * KIB
        )
        assert row.read.ops == sum(r.reads_data for r in proxy.requests) == 3
    assert result.endpoints[1].read.latency_seconds.p50 >= 0.2 * 0.99


@pytest.mark.parametrize("library", ["minio", "s3dlio"])
def test_uploads_together_keep_to_the_threads(run, proxy, library):
    slots, too_many = threading.Semaphore(2), []

    def occupy(request, forward):
        if not slots.acquire(blocking=False):
            too_many.append(request.path)
            return forward()
        time.sleep(0.2)
        slots.release()
        return forward()

    proxy.on(lambda request: request.is_part and request.is_data, occupy)
    sizes = {"num_objects": 2, "object_size": "10MiB", "part_size": "5MiB", "num_buffers": 8}
    run("objects", storage_library=library, endpoint=proxy.endpoint, io_threads=2, **sizes)
    assert too_many == []
    assert sum(request.is_part and request.is_data for request in proxy.requests) == 4


def test_the_last_objects_are_read_with_every_thread(run, proxy):
    together = threading.Barrier(4, timeout=30)
    proxy.on(
        lambda request: request.reads_data and request.path.endswith("/4.bin"),
        lambda request, forward: (together.wait(), forward())[1],
    )
    sizes = {"num_objects": 5, "object_size": 8 * KIB, "range_size": KIB}
    result = run("objects", endpoint=proxy.endpoint, io_threads=4, **sizes)
    assert result.phases[1].verified_bytes == 40 * KIB


@pytest.mark.parametrize("library", ["s3torchconnector", "s3dlio"])
def test_no_library_is_measured_through_a_web_proxy(run, proxy, library):
    os.environ.update(http_proxy=proxy.endpoint, HTTP_PROXY=proxy.endpoint, NO_PROXY="")
    run("objects", num_objects=1, object_size=KIB, storage_library=library)
    assert proxy.requests == []


def test_retries_outside_timed_steps_are_reported(run, proxy, tmp_path):
    throttle_once = {
        "preflight": lambda request: request.path.endswith("/probe"),
        "setup": lambda request: request.method == "PUT" and request.path.endswith("run.json"),
        "clean-up": lambda request: request.method == "DELETE" and request.is_data,
    }

    def rule(request, forward):
        for stage, matches in throttle_once.items():
            if matches(request):
                del throttle_once[stage]
                return s3_error(503, "SlowDown")
        return forward()

    proxy.rule = rule
    result = run("objects", endpoint=proxy.endpoint, num_objects=1, object_size=KIB)
    assert result.untimed_retries == {"preflight": 1, "setup": 1, "clean-up": 1}
    assert result.endpoints[0].retries == 0
    shown = command("runs", "show", "--verbose", "--results-dir", tmp_path / "runs").stdout
    assert "1 in preflight, 1 in setup, 1 in clean-up" in " ".join(shown.split())


def test_no_figure_is_faster_than_the_link(run, proxy):
    proxy.on(lambda request: request.is_data, share_link(4 * MIB))
    settings = {"num_objects": 8, "object_size": 256 * KIB, "range_size": 128 * KIB}
    result = run("objects", endpoint=proxy.endpoint, **settings)
    assert all(phase.bytes_per_second <= 4 * MIB for phase in result.phases)
    assert result.details["first_byte_of"] == "response"
    assert result.details["first_byte_seconds"]["count"] == 16
    assert result.details["first_byte_seconds"]["p50"] >= 0.99 / 32


def test_a_stall_of_one_second_shows_in_kv_request_p99(run, proxy):
    proxy.on(lambda request: request.writes_data, one_stall(1, after_requests=10))
    many = {"num_users": 100, "max_requests": 100, "context_scale": 0.001, "prefill_only": True}
    result = run("kvcache", endpoint=proxy.endpoint, **KV_CACHE | many)
    assert result.requests.latency_seconds.p99 >= 0.9


def test_a_resharded_restore_merges_its_ranges(run, proxy):
    layouts = {"save_layout": "tp=2,pp=1,dp=1", "restore_layout": "tp=1,pp=1,dp=1"}
    settings = {
        "checkpoint_size": "8MiB",
        "num_checkpoints_write": 1,
        "time_between_checkpoints": 0,
    }
    result = run("checkpointing", endpoint=proxy.endpoint, **layouts, **settings)
    rows = [row for phase in result.phases if phase.name != "write" for row in phase.ranks]
    assert outcomes(result, "verification") == {"pass"}
    gets = [r for r in proxy.requests if r.reads_data and r.path.endswith(".shards")]
    assert len(gets) == sum(row.requests for row in rows) < 20


@needs_mpi
def test_a_profile_reaches_other_hosts_and_its_keys_reach_no_file(run, proxy, tmp_path):
    profiles = tmp_path / "credentials"
    profiles.write_text(
        f"[lab]\naws_access_key_id={ACCESS_KEY}\naws_secret_access_key={SECRET_KEY}\n"
    )
    os.environ.update(AWS_SHARED_CREDENTIALS_FILE=str(profiles), AWS_SECRET_ACCESS_KEY="another's")

    def remove_profiles(request, forward):
        """Once the preflight has read it, the file is gone, as it is on another host."""
        profiles.unlink(missing_ok=True)
        return forward()

    proxy.rule = remove_profiles
    settings = {"num_objects": 4, "object_size": KIB, "storage_library": "s3torchconnector"}
    result = run("objects", aws_profile="lab", endpoint=proxy.endpoint, **two_hosts(), **settings)
    assert len({row.host for row in result.phases[0].ranks}) == 2
    run_listings = [r for r in proxy.requests if "list-type" in r.path and result.id in r.path]
    assert len(run_listings) == 1
    for path in (tmp_path / "runs").glob("*/*"):
        assert SECRET_KEY.encode() not in path.read_bytes()
