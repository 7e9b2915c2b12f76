"""Checkpoints of a model that comes from a config.json."""

import json
import shutil
from pathlib import Path

import pytest

import storagebench
from storagebench.errors import BadSetting, NothingToRead
from storagebench.models.model import read_model
from storagebench.units import MIB
from storagebench.workloads.checkpoint.own_model import read_own_model
from storagebench.workloads.checkpoint.reshard.layout import Layout
from storagebench.workloads.checkpoint.reshard.tensors import Dimensions, shard
from tests.models import configs
from tests.pairs import covers, pair
from tests.product import outcomes, run_workload

TINY = configs.shape("qwen3_moe", 2, 16, 2, 1, 24, 40, head_dim=8) | configs.experts(4, 2, 6)
EVERY_CONFIG = {n: c for n, c in vars(configs).items() if isinstance(c, dict) and "vocab_size" in c}
QUICK = {"num_checkpoints_write": 1, "time_between_checkpoints": 0, "verify": "full"}


def saved(folder, config):
    (folder / "mine.json").write_text(json.dumps(config))
    return str(folder / "mine.json")


def plan(folder, config, **settings):
    model = saved(folder, config)
    return storagebench.plan("checkpointing", model=model, checkpoint_folder="null://", **settings)


@pytest.mark.parametrize(
    ("name", "published"),
    [
        ("LLAMA_70B", 70.6e9),
        ("MIXTRAL_8X22B", 141e9),
        ("QWEN3_235B", 235e9),
        ("DEEPSEEK_V3", 671e9),
    ],
)
def test_a_checkpoint_has_the_published_parameters_on_any_ranks(tmp_path, name, published):
    for ranks in (None, 3, 64):
        planned = plan(tmp_path, EVERY_CONFIG[name], num_processes=ranks)
        assert planned.parameters == pytest.approx(published, rel=0.01)
        assert planned.checkpoint_bytes == 14 * planned.parameters
        assert (planned.ranks, planned.subset) == (ranks or 8, False)


@pytest.mark.parametrize("name", EVERY_CONFIG)
def test_the_tensors_hold_what_the_reader_counted_and_scale(tmp_path, name):
    path = saved(tmp_path, EVERY_CONFIG[name])
    model = read_own_model(path)
    assert model.parameters == pytest.approx(read_model(Path(path)).total_parameters, rel=1e-5)
    real = Dimensions.of(model)
    assert sum(tensor.size_bytes for tensor in real.tensors()) == 14 * model.parameters
    scaled = real.scaled_to(256 * MIB).tensors()
    assert sum(tensor.size_bytes for tensor in scaled) == pytest.approx(256 * MIB, rel=0.001)


@pytest.mark.parametrize("size", [0, 3, 8, 16])
@pytest.mark.parametrize("layout", [None, "tp=2,ep=2"])
def test_the_optimizers_size_is_settable(tmp_path, size, layout):
    planned = plan(tmp_path, TINY, optimizer_bytes=size, save_layout=layout)
    assert planned.checkpoint_bytes == (2 + size) * planned.parameters
    assert planned.model_bytes == 2 * planned.parameters


def test_mlperfs_models_take_another_optimizer_but_are_then_not_official():
    settings = {"checkpoint_folder": "null://", "optimizer_bytes": 6, "closed": True}
    planned = storagebench.plan("checkpointing", **settings)
    assert planned.checkpoint_bytes == 16_060_522_496 + 96_365_101_056 // 2
    assert "llama3-8b, redefined" in planned.mlpstorage_command


@pytest.mark.parametrize(
    ("stage", "first_rows", "rows"), [(1, [0, 32, 0, 32], 32), (3, [0, 32, 16, 48], 16)]
)
def test_neighbouring_replicas_hold_different_experts(tmp_path, stage, first_rows, rows):
    model = read_own_model(saved(tmp_path, TINY)).model_copy(update={"zero_stage": stage})
    experts = next(t for t in Dimensions.of(model).tensors() if t.parallelism == "expert")
    chunks, _ = shard(experts, Layout.parse("dp=4,ep=2").apply_to(model), with_replicas=True)
    assert chunks.tolist() == [[[row, 0], [rows, 6]] for row in first_rows]


@pytest.mark.parametrize(
    ("config", "settings", "words"),
    [
        (configs.LLAMA_8B, {"save_layout": "ep=2"}, "has no experts"),
        (TINY, {"restore_layout": "ep=3"}, "does not divide 4 experts"),
        (TINY, {"save_layout": "dp=2,ep=4"}, "must divide dp=2"),
        (TINY, {"save_layout": "dp=2,ep=0"}, "must divide dp=2"),
        (TINY | {"vocab_size": None}, {}, "cannot be counted. It has no vocab_size"),
        ([], {}, "not a model's config.json"),
    ],
)
def test_what_cannot_be_laid_out_is_refused(tmp_path, config, settings, words):
    with pytest.raises(BadSetting, match=words):
        plan(tmp_path, config, **settings)


@covers("parameters-uncertain")
def test_the_readers_doubts_are_shown(tmp_path):
    strange = plan(tmp_path, TINY | {"model_type": "novel"})
    pair("parameters-uncertain", strange, plan(tmp_path, TINY))


def test_kept_experts_restore_on_another_layout_without_their_config(tmp_path):
    data, model = tmp_path / "data", saved(tmp_path, TINY)
    shared = {"checkpoint_folder": data, "num_processes": 1, "time_between_checkpoints": 0}
    writing = {"save_layout": "tp=2,ep=4", "zero_stage": 1, "optimizer_bytes": 0}
    writing |= {"model": model, "num_checkpoints_write": 1, "num_checkpoints_read": 0}
    assert run_workload("checkpointing", tmp_path, **shared | writing).exit_code == 0

    reading = shared | {"num_checkpoints_write": 0, "restore_layout": "pp=2,dp=4,ep=2"}
    assert storagebench.plan("checkpointing", model=model, **reading).model == "mine"
    with pytest.raises(NothingToRead):
        storagebench.plan("checkpointing", optimizer_bytes=12, **reading)
    Path(model).unlink()
    result = run_workload("checkpointing", tmp_path, verify="full", **reading)
    assert outcomes(result, "verification") == outcomes(result, "restore-coverage") == {"pass"}


def test_whole_files_of_a_models_folder_are_read_back(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(TINY))
    settings = QUICK | {"checkpoint_folder": tmp_path / "data", "num_processes": 2}
    result = run_workload("checkpointing", tmp_path, model=tmp_path, **settings)
    assert result.phases[1].verified_bytes == 14 * result.plan.parameters


def test_a_stored_checkpoint_of_experts_is_restored(tmp_path):
    data = shutil.copytree(Path(__file__).parents[1] / "stored/experts", tmp_path / "data")
    reading = QUICK | {"num_checkpoints_write": 0, "num_processes": 1, "restore_layout": "tp=2"}
    result = run_workload("checkpointing", tmp_path, checkpoint_folder=data, **reading)
    assert (result.exit_code, outcomes(result, "verification")) == (0, {"pass"})
