import os
import threading

import psutil
import pytest

from storagebench.cluster.binding import Cores, place_among_peers
from storagebench.cluster.inventory import allowed_cpus
from tests.engine.rig import needs_native
from tests.product import command, finish, run_workload, start, wait_for_state
from tests.simulated_hosts import needs_mpi, two_hosts_flags

CORES = sorted(os.sched_getaffinity(0))
SMALL = {"object_size": "64KiB", "num_objects": 4}


def test_ranks_share_out_only_the_cores_that_they_have_in_common():
    socket_0, socket_1, elsewhere = Cores("a", 0, 1, 2), Cores("a", 2, 2, 1), Cores("b", 0, 1, 2)
    everyones = [socket_0, socket_1, elsewhere, socket_0, socket_1]
    assert [place_among_peers(everyones, rank) for rank in range(5)] == [0, None, 0, 1, None]


@pytest.mark.parametrize(
    ("place", "settings", "binding"),
    [
        ("disk_path", {}, "core"),
        pytest.param("disk_path", {"io_engine": "native"}, None, marks=needs_native),
        ("disk_path", {"cpu_binding": "none"}, None),
        ("disk_path", {"object_size": "2MiB"}, None),
        ("disk_path", {"io_mode": "buffered"}, None),
        ("memory_path", {}, None),
        ("memory_path", {"cpu_binding": "core"}, "core"),
    ],
)
def test_only_small_direct_calls_to_a_drive_bind_unasked(
    request, tmp_path, place, settings, binding
):
    target = request.getfixturevalue(place)
    result = run_workload(
        "objects", tmp_path, location=target, **SMALL | {"io_engine": "threads"} | settings
    )
    if place == "disk_path" and not result.plan.targets[0].block_device:
        binding = None
    assert result.status == "completed"
    assert result.store.get("cpu_binding") == binding


@pytest.mark.skipif(allowed_cpus() < 2, reason="one core writes one entry at a time")
def test_a_bound_rank_still_preconditions_an_entry_for_each_core(bucket, proxy, tmp_path):
    arrived, together = [], threading.Event()

    def wait_for_a_second(request, forward):
        arrived.append(request)
        if len(arrived) == 1:
            arrived[0] = together.wait(10)
        together.set()
        return forward()

    proxy.on(lambda request: request.writes_data, wait_for_a_second)
    tiers = {"gpu_mem_gb": 0, "cpu_mem_gb": 0, "storage_capacity_gb": 0.01, "precondition": True}
    traffic = {"model": "tiny-1b", "context_scale": 0.004, "max_requests": 1}
    store = {"target": bucket.location, "endpoint": proxy.endpoint, "cpu_binding": "core"}
    result = run_workload("kvcache", tmp_path, **tiers, **traffic, **store)
    assert result.store["cpu_binding"] == "core"
    assert arrived[0] is True


def has_sampled_the_cores(state):
    return "write" in state.totals and state.totals["write"]["core.cpu_total_ms"] > 1500


@needs_mpi
@pytest.mark.skipif(len(CORES) < 2, reason="two ranks need two cores")
def test_each_ranks_io_threads_keep_to_a_core_of_their_own(tmp_path):
    flags = ("--location", "null://", "--object-size", "4KiB", "--num-objects", 10**8)
    run = start(
        *("objects", "run", *flags, "--cpu-binding", "core", *two_hosts_flags()),
        *("--results-dir", tmp_path, "--json"),
    )
    try:
        wait_for_state(tmp_path, has_sampled_the_cores)
        bound = [
            {frozenset(os.sched_getaffinity(thread.id)) for thread in process.threads()}
            for process in psutil.Process(run.pid).children(recursive=True)
        ]
    finally:
        run.terminate()
        result = finish(run).document
    cores = sorted(min(cores) for masks in bound for cores in masks if len(cores) == 1)
    assert cores == CORES[-2:]
    (finding,) = (f for f in result["findings"] if f["rule"] == "client-bound")
    assert finding["outcome"] == "warning"
    assert "the cores that ranks are bound to were" in finding["message"]


def test_more_ranks_than_cores_cannot_be_bound(tmp_path):
    outcome = command(
        *("objects", "run", "--location", "null://", "--object-size", "4KiB", "--num-processes", 2),
        *("--cpu-binding", "core", "--results-dir", tmp_path),
        preexec_fn=lambda: os.sched_setaffinity(0, CORES[:1]),
    )
    assert outcome.code == 2
    assert "cannot have a core of its own" in outcome.stderr
