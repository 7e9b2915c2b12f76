import pytest

import storagebench
from storagebench.errors import BadSetting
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
