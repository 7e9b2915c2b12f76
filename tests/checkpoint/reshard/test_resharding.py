"""Resharded restores as users plan and run them."""

import json
import shutil
from collections import defaultdict

import pytest

from storagebench.errors import Refused
from storagebench.harness.base import Measured
from storagebench.measure.meters import Totals
from storagebench.runs.record.folder import RunFolder
from storagebench.units import GIB, MIB
from storagebench.workloads.checkpoint.reshard import figures
from storagebench.workloads.checkpoint.reshard.figures import PLANNING_STAGE
from tests.product import command, outcomes, run_workload
from tests.simulated_hosts import needs_mpi, two_hosts

TINY = {
    "name": "tiny",
    "num-layers": 3,
    "hidden-size": 50,
    "ffn-hidden-size": 130,
    "num-attention-heads": 5,
    "num-kv-heads": 1,
    "vocab-size": 301,
    "tensor-parallel": 2,
}
TINY_BYTES = 14 * (2 * 301 * 50 + 50 + 3 * (2 * 50 + 50 * 70 + 50 * 50 + 3 * 130 * 50))


def run(folder, **settings):
    common = {"checkpoint_folder": folder / "data", "time_between_checkpoints": 0}
    if settings.get("num_checkpoints_read") != 0:
        common["verify"] = "full"
    return run_workload("checkpointing", folder / "results", **common | settings)


def restore(folder, **settings):
    return run(folder, **{"num_checkpoints_write": 0, "num_processes": 1} | settings)


def phases(result):
    return {phase.name: phase for phase in result.phases}


@pytest.fixture(scope="module")
def grown(tmp_path_factory):
    folder = tmp_path_factory.mktemp("grown")
    result = run(folder, model=TINY, restore_layout="tp=3", num_checkpoints_write=2, merge_gap=0)
    return folder, result


@pytest.fixture(scope="module")
def saved_once(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    settings = {"num_checkpoints_write": 1, "num_checkpoints_read": 0, "num_processes": 1}
    assert run(folder, model=TINY, save_layout="tp=2,dp=2", **settings).status == "completed"
    return folder


@pytest.fixture
def kept(saved_once, tmp_path):
    """A copy of a kept checkpoint in `tmp_path`; the value is the checkpoint's own folder."""
    shutil.copytree(saved_once / "data", tmp_path / "data")
    (checkpoint,) = tmp_path.glob("data/*/global_epoch1_step1")
    return checkpoint


def test_more_ranks_restore_than_saved_and_the_data_is_removed(grown):
    folder, result = grown
    assert (result.status, result.exit_code) == ("completed", 0)
    assert {name: len(phase.ranks) for name, phase in phases(result).items()} == {
        "write": 2,
        "read": 3,
        "same-layout read": 2,
    }
    assert phases(result)["write"].bytes == 2 * TINY_BYTES
    for rule in ("verification", "restore-coverage", "planned-bytes"):
        assert outcomes(result, rule) == {"pass"}
    assert not list(folder.glob("data/*"))


def test_the_result_sets_the_restore_beside_one_on_the_same_layout(grown):
    _, result = grown
    section, read = result.details["reshard"], phases(result)["read"]
    restore, same = section["restore"], section["same_layout"]
    norms_bytes = 7 * 50 * 2
    assert restore["needed_bytes"] == restore["fetched_bytes"] == TINY_BYTES + 2 * norms_bytes
    assert same["needed_bytes"] == TINY_BYTES + norms_bytes
    assert 2 * restore["requests"] == sum(row.requests for row in read.ranks)
    assert restore["requests"] == result.plan.reshard["restore"]["requests"] > same["requests"]
    assert restore["io_seconds"] == pytest.approx(read.seconds / 2)
    assert restore["planning_seconds"] > 0 and restore["index_seconds"] > 0
    parts = ("index_seconds", "planning_seconds", "io_seconds")
    whole, same_whole = (sum(figures[part] for part in parts) for figures in (restore, same))
    assert section["slowdown"] == pytest.approx(whole / same_whole)
    assert section["io_slowdown"] == pytest.approx(restore["io_seconds"] / same["io_seconds"])


def test_a_read_only_command_restores_on_fewer_ranks(kept, tmp_path):
    before = sorted(path.name for path in kept.iterdir())
    assert before == ["index.json", *(f"rank_{rank}.shards" for rank in range(4))]
    outcome = command(
        *("checkpointing", "run", "--num-checkpoints-write", 0, "--restore-layout", "pp=3"),
        *("--num-processes", 2, "--verify", "full", "--time-between-checkpoints", 0),
        *("--checkpoint-folder", tmp_path / "data", "--results-dir", tmp_path / "results"),
    )
    assert outcome.code == 0, outcome.stderr
    for text in ("tiny saved on 4 ranks, restored on 3", "Slowdown against", "ranks take turns"):
        assert text in outcome.stdout
    assert sorted(path.name for path in kept.iterdir()) == before


def test_a_gap_trades_requests_for_bytes(kept, tmp_path):
    exact, merged = (
        restore(tmp_path, restore_layout="tp=5", merge_gap=gap, verify="sampled")
        for gap in (0, "1KiB")
    )
    assert outcomes(merged, "restore-coverage") == {"pass"}
    exact, merged = (result.details["reshard"]["restore"] for result in (exact, merged))
    assert merged["fetched_bytes"] > merged["needed_bytes"] == exact["fetched_bytes"]
    assert merged["requests"] < exact["requests"] / 10


def test_without_a_restore_layout_the_saving_one_restores_and_nothing_is_compared(kept, tmp_path):
    result = restore(tmp_path)
    section = result.details["reshard"]
    assert list(phases(result)) == ["read"]
    assert (section["restore"]["layout"], section["slowdown"]) == ("tp=2,pp=1,dp=2", None)


@pytest.mark.parametrize("library", ["minio", "s3torchconnector", "s3dlio"])
def test_ranged_reads_restore_from_s3(bucket, tmp_path, library):
    if library == "s3dlio":
        pytest.importorskip(library)
    result = run(
        tmp_path,
        model=TINY,
        checkpoint_folder=bucket.location,
        storage_library=library,
        restore_layout="tp=3",
        merge_gap=200,
        num_checkpoints_write=1,
        num_processes=1,
    )
    assert (result.exit_code, outcomes(result, "restore-coverage")) == (0, {"pass"}), result.error
    assert result.details["reshard"]["restore"]["fetched_bytes"] < 1.2 * TINY_BYTES
    assert not bucket.keys()


@needs_mpi
def test_one_host_saves_and_two_restore_under_mpi(tmp_path):
    layouts = {"save_layout": "tp=1", "restore_layout": "tp=2"}
    result = run(tmp_path, model=TINY, num_checkpoints_write=1, **layouts, **two_hosts())
    assert (result.exit_code, outcomes(result, "restore-coverage")) == (0, {"pass"})
    hosts = {name: {row.host for row in phase.ranks} for name, phase in phases(result).items()}
    assert (len(hosts["write"]), len(hosts["read"])) == (1, 2)


@pytest.mark.parametrize(
    "mode", [{"io_mode": "direct"}, {"io_mode": "buffered", "fadvise": "none"}]
)
def test_restores_and_their_index_are_cold_or_else_reported(disk_path, mode):
    layouts = {"save_layout": "tp=1", "restore_layout": "tp=4", "num_processes": 1}
    result = run(disk_path, model=TINY, num_checkpoints_write=1, keep_data=True, **layouts, **mode)
    assert {phase.cached_share for phase in result.phases[1:]} == {0}
    # Each of the four ranks fetches the gaps between its slices, which the others need.
    assert outcomes(result, "shared-cache") == ({"warning"} if "fadvise" in mode else set())
    planning = (
        RunFolder(disk_path / "results" / result.id).reader().advance().totals[PLANNING_STAGE]
    )
    (index,) = disk_path.rglob("index.json")
    assert planning["kernel.read.bytes"] >= 2 * index.stat().st_size


def test_a_restore_that_leaves_a_piece_out_fails_its_coverage(grown):
    _, result = grown
    short = [p.model_copy(update={"verified_bytes": p.verified_bytes - 2}) for p in result.phases]
    measured = Measured(Totals(), defaultdict(Totals), {}, [])
    findings = figures.summarize_resharding(result.model_copy(update={"phases": short}), measured)
    assert {(f.rule, f.outcome) for f in findings.findings} == {("restore-coverage", "fail")}


def test_a_flipped_byte_is_named_by_file_offset_and_element(kept, tmp_path):
    # Rank 1's file starts with its part of the embedding: rows 151 on, 100 bytes each.
    content = bytearray((kept / "rank_1.shards").read_bytes())
    content[207] ^= 1
    (kept / "rank_1.shards").write_bytes(content)
    result = restore(tmp_path, restore_layout="tp=3")
    assert (result.exit_code, outcomes(result, "verification")) == (3, {"fail"})
    assert (
        "rank_1.shards at offset 207, restoring model.embed_tokens.weight[153, 3]" in result.error
    )


def edit_index(checkpoint, change):
    index = json.loads((checkpoint / "index.json").read_bytes())
    change(index)
    (checkpoint / "index.json").write_text(json.dumps(index))


def test_a_wrong_plan_fails_although_every_stored_byte_is_right(kept, tmp_path):
    def swap_two_column_slices(index):
        (entry,) = (e for e in index["tensors"] if "layers.0.mlp.down_proj" in e["tensor"][0])
        index["shardings"][entry["sharding"]]["chunks"].reverse()

    edit_index(kept, swap_two_column_slices)
    result = restore(tmp_path, restore_layout="tp=3")
    assert result.exit_code == 3
    assert "restoring model.layers.0.mlp.down_proj.weight" in result.error


@pytest.mark.parametrize(
    "damage",
    [
        lambda index: index.clear(),
        lambda index: index.update(format=2),
        lambda index: index.update(tensors=[]),
        lambda index: index["model"].update({"num-layers": 0}),
        lambda index: index["model"].update({"tensor-parallel": 4096, "data-parallel": 4096}),
        lambda index: index["shardings"][0].update(ranks=[0, 0, 0, 0]),
        lambda index: index["shardings"][0]["chunks"][0][1].__setitem__(1, 1 << 61),
        lambda index: index["tensors"][0].update(sharding=99),
        lambda index: index["tensors"][0].update(first_rank=8),
        lambda index: index["tensors"][0]["tensor"].__setitem__(2, 0),
        lambda index: index["tensors"][1]["tensor"].__setitem__(3, "row"),
        lambda index: index["shardings"][0]["ranks"].pop(),
        lambda index: index["shardings"][0]["chunks"][0][0].pop(),
        lambda index: index["shardings"][0]["chunks"][0][1].__setitem__(0, 1),
    ],
)
def test_a_damaged_index_is_refused_by_name(kept, tmp_path, damage):
    edit_index(kept, damage)
    with pytest.raises(Refused, match=r"step1/index\.json cannot be used"):
        restore(tmp_path, restore_layout="tp=3")


def test_a_missing_index_is_refused_by_name(kept, tmp_path):
    (kept / "index.json").unlink()
    with pytest.raises(Refused, match=r"index\.json cannot be used. It is missing"):
        restore(tmp_path, restore_layout="tp=3")


def test_a_cut_shard_is_named(kept, tmp_path):
    (kept / "rank_2.shards").write_bytes(b"cut")
    result = restore(tmp_path, restore_layout="tp=3")
    assert result.exit_code == 3
    assert "rank_2.shards holds 3 bytes" in result.error
    assert result.details["reshard"]["restore"] is None


def test_plain_checkpoints_cannot_be_restored_on_a_layout(tmp_path):
    run(tmp_path, model=TINY, num_processes=1, num_checkpoints_write=1, num_checkpoints_read=0)
    with pytest.raises(Refused, match=r"no index of tensors.*--save-layout"):
        restore(tmp_path, restore_layout="tp=3")
    with pytest.raises(Refused, match="--merge-gap has no effect"):
        restore(tmp_path, merge_gap=0)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"restore_layout": "4x2"}, "'4x2' is not a layout"),
        ({"restore_layout": "pp=4"}, "--restore-layout has 4 pipeline stages.* only 3 layers"),
        ({"save_layout": "pp=4"}, "--save-layout has 4 pipeline stages"),
        ({"restore_layout": "tp=3", "num_processes": 4}, "the largest layout has 3 ranks"),
        ({"merge_gap": 0}, "--merge-gap has no effect without"),
        ({"save_layout": "tp=2", "merge_gap": 0, "num_checkpoints_read": 0}, "without reads"),
        ({"restore_layout": "tp=3", "shift_restore": True}, "--shift-restore has no effect"),
        ({"restore_layout": "tp=3", "closed": True}, "--closed has no effect"),
    ],
)
def test_what_cannot_take_effect_is_refused(tmp_path, settings, message):
    with pytest.raises(Refused, match=message):
        run(tmp_path, model=TINY, **settings)
    assert not (tmp_path / "data").exists()


def test_a_scaled_zero_1_model_gives_every_replica_the_weights_even_on_null(tmp_path):
    result = run(
        tmp_path,
        model="llama3-405b",
        checkpoint_folder="null://",
        verify="off",
        checkpoint_size="2MiB",
        save_layout="tp=2,pp=2",
        restore_layout="dp=3",
        num_processes=1,
        num_checkpoints_write=1,
    )
    assert (result.exit_code, outcomes(result, "scaled")) == (0, {"warning"})
    plan = result.plan
    assert phases(result)["write"].bytes == plan.checkpoint_bytes == pytest.approx(2 * MIB, 1e-3)
    needed_bytes = result.details["reshard"]["restore"]["needed_bytes"]
    assert needed_bytes == plan.checkpoint_bytes + 2 * plan.model_bytes


def test_the_presets_dry_run_gives_its_figures_and_touches_nothing(tmp_path):
    plan = command(
        *("--preset", "reshard-llama3-70b", "--dry-run", "--json"),
        *("--checkpoint-folder", tmp_path / "data", "--results-dir", tmp_path / "results"),
    ).document
    section = plan["reshard"]
    assert (section["save_ranks"], section["restore"]["ranks"], plan["ranks"]) == (64, 128, 128)
    assert plan["checkpoint_bytes"] == 14 * 69_882_617_856
    assert section["restore"]["ranges"] > 20_000_000 > 50 * section["restore"]["requests"]
    assert plan["memory_per_rank_bytes"] < GIB / 4
    assert not list(tmp_path.iterdir())
