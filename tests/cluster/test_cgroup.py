"""The kernel's files are stand-ins, as a test must not move processes between real groups."""

import pytest

import storagebench
from storagebench.cluster import inventory
from storagebench.cluster.inventory import allowed_cpus
from tests.product import outcomes, run_workload
from tests.runs.rank_faults import in_cgroups, inject

V1 = "5:cpuset:/\n4:memory:/docker/ab\n2:cpu,cpuacct:/docker/ab\n0::/\n"


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    monkeypatch.setattr(inventory, "CGROUP_MOUNT", tmp_path)
    monkeypatch.setattr(inventory, "CGROUP_MEMBERSHIP", tmp_path / "membership")

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return write


@pytest.mark.parametrize(
    ("files", "limits"),
    [
        ({}, (None, None)),
        ({"membership": "0::/", "cpu.max": "max 100000", "memory.max": "max"}, (None, None)),
        ({"membership": "0::/", "cpu.max": "150000 100000", "memory.max": 9}, (1.5, 9)),
        (
            {"membership": "0::/job/a:b", "job/cpu.max": "200 100", "job/a:b/cpu.max": "400 100"}
            | {"job/memory.max": 9, "job/a:b/memory.max": 7},
            (2, 7),
        ),
        (
            {"membership": V1, "cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100},
            (None, None),
        ),
        (
            {"membership": V1, "cpu/cpu.cfs_quota_us": 50, "cpu/cpu.cfs_period_us": 100}
            | {"memory/docker/ab/memory.limit_in_bytes": 9},
            (0.5, 9),
        ),
    ],
    ids=["none", "v2 free", "v2 container", "v2 nested", "v1 free", "v1"],
)
def test_the_tightest_limit_holds(cgroups, files, limits):
    cgroups(files)
    assert (inventory.cpu_quota(), inventory.memory_limit_bytes()) == limits


def test_plans_and_thread_counts_keep_within_the_limits(cgroups):
    cgroups({"membership": "0::/", "cpu.max": "50 100", "memory.max": 1 << 20})
    assert allowed_cpus() == 1
    assert outcomes(storagebench.plan("objects", target="null://"), "memory") == {"fail"}


def test_a_run_is_judged_against_its_quota(cgroups, tmp_path, monkeypatch):
    cgroups({"membership": "0::/", "cpu.max": "1 100000"})
    inject(monkeypatch, in_cgroups, tmp_path)
    trace = tmp_path / "trace.csv"
    rows = "0,Write,9,Tier-2,a,Evict\n0.2,Read,9,Tier-2,a,Decode\n"
    trace.write_text(f"Timestamp,Operation,Object_Size_Bytes,Tier,Key,Phase\n{rows}")
    result = run_workload("kvcache-replay", tmp_path / "results", trace=trace, target="null://")
    assert [(host.allowed_cpus, host.cpu_quota) for host in result.hosts] == [(1, 0.00001)]
    (finding,) = (finding for finding in result.findings if finding.rule == "client-bound")
    assert (finding.outcome, finding.found["cpu_share"]) == ("warning", 1)
