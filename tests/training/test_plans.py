"""Planning training: mlpstorage's command lines, refusals, the rules, and the read patterns."""

import shutil
from itertools import islice

import pytest

import storagebench
from storagebench.errors import Refused
from storagebench.workloads.training import loader
from storagebench.workloads.training.dataset import File
from storagebench.workloads.training.params import FLAG_OF_KEY
from storagebench.workloads.training.spec import TrainingSpec
from storagebench_tui.cli.main import run
from tests.pairs import covers, pair
from tests.product import outcomes


def plan(**settings):
    return storagebench.plan("training", **{"data_dir": "null://"} | settings)


@pytest.mark.parametrize(
    "line",
    [
        "training datagen -m unet3d -np 8 -dd null:// --param dataset.num_files_train=56000",
        "closed training retinanet datagen file -np 2 -dd null:// -p dataset.num_files_train=9",
        "training run --model unet3d -g h100 -na 2 -nc 1 -cm 64 -dd null:// --closed "
        "--params dataset.num_files_train=7000 reader.read_threads=8 --loops 5",
        "open training retinanet run file -at mi355 --num-accelerators 4 -cm 8 -dd null:// -sn x",
        "whatif training flux configview object -at b200 -na 1 -dd null://",
    ],
)
def test_mlpstorages_command_lines_plan(line, capsys):
    assert run([*line.split(), *["--what-if"] * ("configview" not in line)]) == 0
    assert " files (" in capsys.readouterr().out


def test_each_key_of_params_is_a_flag_and_overrides_a_preset():
    assert set(FLAG_OF_KEY.values()) <= set(TrainingSpec.fields())
    params = ["reader.batch_size=3", "++workload.metric.au=0.7", "reader.odirect=False"]
    spec = TrainingSpec.layered({"batch-size": 9}, {"params": params})
    assert (spec.batch_size, spec.au_floor, spec.io_mode, spec.params) == (3, 70, "buffered", ())


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"params": "dataset.num_file_train=1"}, "Did you mean dataset.num_files_train"),
        ({"params": "reader.batch_size"}, "not KEY=VALUE"),
        ({"params": "reader.batch_size=many"}, "batch-size cannot be 'many'"),
        ({"params": "reader.computation_threads=2"}, "not decoded"),
        ({"params": "reader.odirect=maybe"}, "true or false"),
        ({"params": "train.epochs=2", "epochs": 3}, "differ"),
        ({"num_files_train": 27, "num_accelerators": 2}, "too small.*take 28"),
        ({"accelerator_type": "mi355"}, "No batch size is published"),
        ({"prefetch_window": 8}, "no effect"),
        ({"read_columns": "a"}, "no effect on npz"),
        ({"model": "flux", "read_columns": "men"}, "Did you mean mean"),
        ({"num_client_hosts": 2}, "on 1 host, not 2"),
        ({"own_data": True}, "needs your batch size"),
        ({"model": "flux", "closed": True}, "not in the v3.0 round"),
        ({"data_dir": "./nothing-here"}, "no generated unet3d dataset"),
    ],
)
def test_bad_settings_are_refused(settings, words):
    with pytest.raises(Refused, match=words):
        plan(**settings)


@pytest.mark.parametrize(
    ("settings", "failed"),
    [
        ({"closed": True, "read_threads": 2}, set()),
        ({"closed": True, "num_files_train": 3000}, {"3.1.2"}),
        ({"closed": True, "params": "train.computation_time=1"}, {"3.6.2"}),
        ({"closed": True, "prefetch_size": 3}, {"3.6.2"}),
        ({"closed": True, "max_steps": 9}, {"3.6.2"}),
        ({"closed": True, "num_samples_per_file": 2}, {"3.6.2"}),
        ({"open": True, "num_samples_per_file": 2}, set()),
        ({"open": True, "batch_size": 1}, {"3.6.3"}),
    ],
)
def test_a_division_applies_the_checkers_rules(settings, failed):
    findings = plan(client_host_memory_in_gb=8, **settings).findings
    assert {finding.rule for finding in findings if finding.outcome == "fail"} == failed
    assert not [f for f in findings if f.outcome == "unchecked" and f.rule[0].isdigit()]


@covers("small-dataset")
def test_a_dataset_that_memory_could_cache_is_flagged():
    pair("small-dataset", plan(client_host_memory_in_gb=512), plan(client_host_memory_in_gb=8))


def test_fifty_million_files_are_planned_without_a_list(tmp_path):
    many = {"model": "retinanet", "num_files_train": 50_000_000}
    document = plan(num_accelerators=8, **many)
    assert document.model_extra["steps_per_epoch"] == 260416
    assert document.memory_per_rank_bytes <= (256 << 20) + 16 * 50_000_000 // 8
    on_disk = storagebench.plan("training-datagen", data_dir=tmp_path, **many)
    assert outcomes(on_disk, "space") == {"fail"}


@pytest.mark.parametrize("model", ["unet3d", "resnet50", "cosmoflow", "retinanet", "dlrm", "flux"])
def test_an_accelerator_is_planned_within_256_mib(model):
    document = plan(model=model)
    assert document.memory_per_rank_bytes <= (256 << 20) + 16 * document.model_extra["files"]


@pytest.mark.parametrize(
    ("kind", "settings", "steps"),
    [
        ("npz", {"model": "unet3d", "num_accelerators": 2, "batch_size": 1}, 4),
        ("jpeg", {"model": "retinanet", "batch_size": 3}, 3),
        ("tfrecord", {"model": "resnet50", "batch_size": 3}, 6),
        ("parquet", {"model": "flux", "batch_size": 4}, 12),
    ],
)
def test_dlios_datasets_have_dlios_steps(test_data, tmp_path, kind, settings, steps):
    folder = shutil.copytree(test_data / "dlio" / kind, tmp_path / settings["model"])
    assert plan(data_dir=tmp_path, **settings).model_extra["steps_per_epoch"] == steps
    sorted(folder.rglob(f"*.{kind}"))[1].unlink()
    with pytest.raises(Refused, match="is missing"):
        plan(data_dir=tmp_path, **settings)


def test_a_batch_goes_whole_to_one_reader():
    loading = loader.Loading("whole files", 3, 2, 1, 2)
    batches = loader._whole_files(loading, lambda at: File(str(at), 10, None), 10)
    assert [[(op.key, op.lane) for op in ops] for ops in batches] == [
        [(str(3 * batch + at), batch % 2) for at in range(3)] for batch in range(3)
    ]


def test_tfrecord_files_are_read_side_by_side_in_order_and_in_whole_chunks():
    loading, reached = loader.Loading("interleaved", 4, 2, 10, 2), {}
    batches = loader._interleaved(loading, lambda at: File(str(at), 1000, None), 3, 256)
    for number, ops in enumerate(islice(batches, 7)):
        for op in ops:
            ((offset, length),) = op.ranges.each()
            assert (offset, offset % 256) == (reached.get(op.key, 0), 0)
            reached[op.key] = offset + length
        assert number or reached == {"0": 256, "1": 256}
    assert reached == {"0": 1000, "1": 1000, "2": 1000}
