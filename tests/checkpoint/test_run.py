import shutil
from pathlib import Path

import pytest

from storagebench.errors import Refused
from tests.product import outcomes, run_workload

SIZE = 5_000_001
MODEL_FILE = "global_epoch1_step1/zero_pp_rank_0_mp_rank_0_model_states.pt"


def run(folder, **settings):
    common = {"checkpoint_folder": folder / "data", "time_between_checkpoints": 0}
    return run_workload("checkpointing", folder / "results", **common | settings)


def write_only(folder, **settings):
    sizes = {"checkpoint_size": SIZE, "num_processes": 1, "num_checkpoints_write": 1}
    return run(folder, num_checkpoints_read=0, **sizes | settings)


def read_only(folder, **settings):
    return run(folder, num_checkpoints_write=0, **settings)


@pytest.mark.parametrize(
    "mode", [{"io_mode": "direct"}, {"io_mode": "buffered", "fadvise": "none", "verify": "full"}]
)
def test_every_byte_is_counted_read_cold_and_verified(disk_path, mode):
    sizes = {"checkpoint_size": SIZE, "num_processes": 2, "num_checkpoints_write": 2}
    result = run(disk_path, chunk_size="64KiB", io_threads=3, **sizes, **mode)

    assert (result.status, result.exit_code) == ("completed", 0)
    assert result.store["io_mode"] == mode["io_mode"]
    write, read = result.phases
    for phase, traffic in (
        (write, result.tiers["storage"].write),
        (read, result.tiers["storage"].read),
    ):
        assert phase.bytes == phase.planned_bytes == traffic.bytes == 2 * SIZE
        assert sum(row.bytes for row in phase.ranks) == phase.bytes
        assert phase.seconds == pytest.approx(sum(step.seconds for step in phase.steps))
        assert phase.seconds >= max(row.seconds for row in phase.ranks)
        assert phase.bytes_per_second == traffic.bytes_per_second == phase.bytes / phase.seconds
        assert traffic.latency_seconds.count == sum(row.requests for row in phase.ranks)
        assert phase.kernel_bytes[phase.name] >= phase.bytes
    assert (write.cached_share, read.cached_share, read.verified_bytes) == (None, 0, 2 * SIZE)
    assert sum(reader.bytes for row in read.ranks for reader in row.readers) == read.bytes
    assert outcomes(result, "cached-reads") == outcomes(result, "verification") == {"pass"}
    assert outcomes(result, "server-caches") == {"unchecked"}
    assert not (disk_path / "data").exists()


def test_reads_from_memory_are_called_cached_and_unverified_ones_unchecked(memory_path):
    result = run(
        memory_path, checkpoint_size=SIZE, num_processes=1, num_checkpoints_write=1, verify="off"
    )
    assert (result.phases[1].cached_share, result.phases[1].verified_bytes) == (1, 0)
    assert outcomes(result, "cached-reads") == {"warning"}
    assert outcomes(result, "verification") == outcomes(result, "device-counters") == {"unchecked"}


def test_pauses_are_not_timed_and_null_claims_no_checks(tmp_path):
    sizes = {"checkpoint_size": 1, "num_processes": 1, "num_checkpoints_write": 1}
    result = run(tmp_path, checkpoint_folder="null://", time_between_checkpoints=0.5, **sizes)
    assert result.untimed_seconds["pause"] >= 0.5
    timed_seconds = sum(phase.seconds for phase in result.phases)
    assert timed_seconds + 0.5 + result.setup_seconds <= result.elapsed_seconds
    assert outcomes(result, "cached-reads") == outcomes(result, "verification") == {"unchecked"}


def test_a_read_only_run_takes_the_newest_complete_run_or_the_one_named(tmp_path):
    older = write_only(tmp_path, model="llama3-405b", num_processes=2, checkpoint_size=100_000)
    newer = write_only(tmp_path, num_checkpoints_write=2)
    unfinished = write_only(tmp_path)
    (Path(unfinished.kept_data[0]) / "manifest.json").unlink()
    before = sorted((tmp_path / "data").rglob("*"))

    newest = read_only(tmp_path)
    assert (newest.spec["from-run"], newest.phases[0].verified_bytes) == (newer.id, 2 * SIZE)
    named = run(tmp_path, from_run=older.id, num_checkpoints_read=3)
    assert (named.plan.ranks, named.phases[0].verified_bytes) == (2, 300_000)
    assert sorted((tmp_path / "data").rglob("*")) == before
    with pytest.raises(Refused, match=f"no complete checkpoints of run {unfinished.id}"):
        read_only(tmp_path, from_run=unfinished.id)
    with pytest.raises(Refused, match=f"the newest is {newer.id}"):
        read_only(tmp_path, model="llama3-1t")


def test_damaged_kept_data_is_named(tmp_path):
    kept, other = (Path(write_only(tmp_path).kept_data[0]) for _ in range(2))
    path, run_id = kept / MODEL_FILE, kept.name.removeprefix("storagebench-")
    data = bytearray(path.read_bytes())

    def failure(**settings):
        result = read_only(tmp_path, from_run=run_id, **settings)
        assert (result.status, result.exit_code, result.partial) == ("failed", 3, True)
        assert str(path) in result.error
        return result

    data[123_457] ^= 4
    path.write_bytes(data)
    flipped = failure(verify="full")
    assert "at offset 123457." in flipped.error
    assert outcomes(flipped, "verification") == {"fail"}

    # The same flags and seed, but another run's data.
    shutil.copy(other / MODEL_FILE, path)
    assert "Wrong data read back" in failure().error
    path.write_bytes(data[:-1])
    assert "cut short" in failure().error

    (kept / "manifest.json").write_text("{")
    with pytest.raises(Refused, match=r"manifest\.json is damaged"):
        read_only(tmp_path, from_run=run_id)
