import pytest

import storagebench
from storagebench.errors import BadSetting


@pytest.mark.parametrize("workload", ["checkpointing", "objects"])
@pytest.mark.parametrize("idle", [{"verify": "full"}, {"keep_data": True}])
def test_null_refuses_to_check_or_keep_what_it_discards(workload, idle):
    with pytest.raises(BadSetting, match="no effect on null://"):
        storagebench.plan(workload, target="null://", **idle)


def test_real_memory_tiers_above_null_can_still_be_verified():
    assert storagebench.plan("kvcache", target="null://", verify="full", cpu_mem_gb=0.1).tiers
    with pytest.raises(BadSetting, match="no effect on null://"):
        storagebench.plan("kvcache", target="null://", verify="full", cpu_mem_gb=0)
