import pytest
from hypothesis import given
from hypothesis import strategies as st

from storagebench.errors import BadSetting, RunFailed
from storagebench.measure.meters import Meters
from storagebench.measure.payload import Payload
from storagebench.workloads.kvcache.policy import CPU, DELETE, PREFILL, READ, WRITE, Operation
from storagebench.workloads.kvcache.tiers.memory import (
    STAGING_BYTES,
    FreeSpace,
    HostMemory,
    MemoryTier,
)
from storagebench.workloads.kvcache.tiers.scheduler import OpBatch, Scheduler


@given(st.lists(st.tuples(st.integers(1, 120), st.integers(0, 7)), max_size=60))
def test_extents_never_overlap_and_every_byte_can_be_used(steps):
    space, held = FreeSpace([100, 100]), []
    for size, choice in steps:
        while sum(extent.length for extents in held for extent in extents) + size > 200:
            space.give_back(held.pop(choice % len(held)))
        held.append(space.take(size, choice))
        assert sum(extent.length for extent in held[-1]) == size
        used = [
            (d, at) for extents in held for d, start, n in extents for at in range(start, start + n)
        ]
        assert len(used) == len(set(used)) and all(at < 100 for _, at in used)
    for extents in held:
        space.give_back(extents)
    assert space.take(200, 1) == [(1, 0, 100), (0, 0, 100)]


@pytest.fixture(params=["host", "torch"])
def memory(request):
    size_bytes = 3 * STAGING_BYTES
    if request.param == "host":
        return HostMemory(size_bytes)
    pytest.importorskip("torch")
    from storagebench.workloads.kvcache.tiers.gpu import GpuMemory

    return GpuMemory("cpu", size_bytes)


def test_an_entry_in_pieces_reads_back_and_a_changed_byte_is_found(memory):
    meters = Meters()
    tier = MemoryTier(CPU, [memory], 1, Payload("n"), meters, "full")
    scheduler = Scheduler((None, tier, None), (0, memory.size_bytes, 0), meters)

    def perform(action, key, size_bytes):
        scheduler.submit(OpBatch(None), [Operation(action, CPU, key, size_bytes, 1, PREFILL)])
        (batch,) = scheduler.wait(200)
        return batch.io_ns

    large = 2 * STAGING_BYTES + 12_345
    perform(WRITE, "hole", 1001)
    perform(WRITE, "kept", 77)
    perform(DELETE, "hole", 1001)
    perform(WRITE, "large", large)
    assert perform(READ, "large", large) > 0
    perform(READ, "kept", 77)
    totals = meters.drain()
    assert (totals["cpu.read.bytes"], totals["cpu.write.ops"]) == (large + 77, 3)
    assert (totals["verified_bytes"], totals.storage_bytes) == (large + 77, 0)

    byte = memory.new_staging()[:1]
    memory.get(5000, byte)
    byte ^= 1
    memory.put(5000, byte)
    with pytest.raises(RunFailed, match=r"large.*CPU tier at offset 4923"):
        perform(READ, "large", large)
    assert meters.drain()["mismatches"] == 1
    tier.close()


def test_asking_for_gpus_that_are_absent_is_an_error():
    pytest.importorskip("torch")
    from storagebench.workloads.kvcache.tiers.gpu import find_devices

    with pytest.raises(BadSetting, match="needs 4,096 GPUs, and torch finds"):
        find_devices("cuda", 4096)
