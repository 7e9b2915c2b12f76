import re

import pytest

import storagebench
from storagebench.errors import BadSetting
from storagebench.harness.base import Environment
from storagebench.workloads import find_workload
from tests.product import finish, start


@pytest.mark.parametrize("workload", ["checkpointing", "objects"])
@pytest.mark.parametrize("idle", [{"verify": "full"}, {"keep_data": True}])
def test_null_refuses_to_check_or_keep_what_it_discards(workload, idle):
    with pytest.raises(BadSetting, match="no effect on null://"):
        storagebench.plan(workload, target="null://", **idle)


def test_real_memory_tiers_above_null_can_still_be_verified():
    assert storagebench.plan("kvcache", target="null://", verify="full", cpu_mem_gb=0.1).tiers
    with pytest.raises(BadSetting, match="no effect on null://"):
        storagebench.plan("kvcache", target="null://", verify="full", cpu_mem_gb=0)


def test_a_hung_mount_is_refused_instead_of_awaited(hung_mount, tmp_path):
    runs = [
        start(*words, flag, hung_mount / "sub", "--stall-timeout", 1)
        for words, flag in (
            (("checkpointing", "run"), "--target"),
            (("kvcache", "run"), "--target"),
            (("objects", "run", "--target", tmp_path), "--results-dir"),
        )
    ]
    for outcome in [finish(run) for run in runs]:
        assert outcome.code == 2
        assert f"{hung_mount}/sub has not answered for 5 s" in outcome.stderr


@pytest.mark.parametrize(
    ("workload", "settings", "first_flag"),
    [
        ("checkpointing", {}, "num-processes"),
        ("objects", {}, "num-processes"),
        ("kvcache", {}, "cpu-mem-gb"),
        ("training", {"model": "unet3d", "generate": True}, "num-accelerators"),
    ],
)
def test_a_lack_of_memory_names_the_workloads_own_flags(
    workload, settings, first_flag, tmp_path, monkeypatch
):
    monkeypatch.setattr(Environment, "available_memory_bytes", lambda _: 1)
    plan = storagebench.plan(workload, target=tmp_path, **settings)
    (remedy,) = (finding.remedy for finding in plan.findings if finding.rule == "memory")
    flags = re.findall(r"--([a-z-]+)", remedy)
    assert flags[0] == first_flag
    assert set(flags) <= find_workload(workload).spec_type.fields().keys()
