"""Planning training: mlpstorage's command lines, refusals, the rules, and finding datasets."""

import io
import shutil

import numpy as np
import pytest

import storagebench
from storagebench.errors import Refused
from storagebench.storage.posix.store import FileStore
from storagebench.units import format_seconds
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
        ({"params": "=3"}, "not KEY=VALUE"),
        ({"params": "metric.au=90"}, "metric.au cannot be '90'.*a fraction"),
        ({"params": "metric.au=high"}, "a fraction"),
        ({"record_length_bytes": 1, "record_length_bytes_stdev": 2e9}, "terabytes"),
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


def test_a_key_that_only_a_run_has_points_datagen_to_its_flag():
    with pytest.raises(Refused, match=r"no effect on datagen.*give --read-threads"):
        storagebench.plan("training-datagen", data_dir="null://", params="reader.read_threads=8")


def test_the_plan_says_how_long_a_trial_takes():
    search = {"model": "retinanet", "find_max_accelerators": True, "computation_time": 0.1}
    for settings, seconds in (({}, 10), ({"read_threads": 8}, 20), ({"max_steps": 30}, 3)):
        assert f"up to {format_seconds(seconds)} of" in plan(**search, **settings).summary[1]


def dlio_dataset(folder, files, content, ending="jpeg", subfolders=0):
    """Files under the names that DLIO's datagen gives them."""
    for number in range(files):
        inside = str(number % subfolders).zfill(len(str(subfolders))) if subfolders > 1 else ""
        name = f"img_{str(number).zfill(len(str(files)))}_of_{files}.{ending}"
        (folder / "train" / inside).mkdir(parents=True, exist_ok=True)
        (folder / "train" / inside / name).write_bytes(content)
    return folder


@covers("other-dataset")
def test_a_dataset_that_is_not_the_models_is_flagged(tmp_path):
    real = {"data_dir": dlio_dataset(tmp_path / "retinanet", 2, bytes(322624)), "batch_size": 1}
    assert plan(**real).title == "retinanet on 1 x b200"
    pair("other-dataset", plan(model="unet3d", **real), plan(**real))
    small = real | {"data_dir": dlio_dataset(tmp_path / "small/retinanet", 2, bytes(4900))}
    pair("other-dataset", plan(**small), plan(record_length_bytes=5000, **small))
    assert storagebench.plan("training-datagen", data_dir=tmp_path / "flux").title[:4] == "flux"


def test_what_is_said_of_dlios_files_must_be_true_of_them(tmp_path):
    npz = io.BytesIO()
    np.savez(npz, x=np.zeros((100, 100, 3), np.uint8), y=[0] * 3)
    dlio_dataset(tmp_path / "unet3d", 4, npz.getvalue(), "npz")
    dlio_dataset(tmp_path / "retinanet", 4, bytes(4900))
    place = {"data_dir": tmp_path, "batch_size": 1}
    figures = plan(record_length_bytes=10_000, **place).model_extra
    assert (figures["samples_per_file"], figures["sample_bytes"]) == (3, 10_000)
    for settings, words in (
        ({"num_samples_per_file": 50}, "has num-samples-per-file 3, not 50"),
        ({"num_samples_per_file": 50, "model": "retinanet"}, "has num-samples-per-file 1, not 50"),
        ({"record_length_bytes": 146600628}, r"have about 10,\d+ bytes"),
    ):
        with pytest.raises(Refused, match=words):
            plan(**place, **settings)


@pytest.mark.parametrize("subfolders", [1, 10, 100])
def test_a_part_of_a_dataset_is_found_by_its_names_without_listing_it(
    tmp_path, monkeypatch, subfolders
):
    dlio_dataset(tmp_path / "retinanet", 200, b"x", subfolders=subfolders)
    listed, list_keys = set(), FileStore.list_keys
    monkeypatch.setattr(
        FileStore, "list_keys", lambda *given: (listed.add(k) or k for k in list_keys(*given))
    )
    figures = plan(model="retinanet", data_dir=tmp_path, num_files_train=150).model_extra
    assert (figures["files"], len(listed)) == (150, 1)


def test_own_data_is_sized_by_all_its_files_and_what_is_left_out_is_told(tmp_path):
    for number in range(100):
        (tmp_path / f"{number:03}").write_bytes(bytes(100_000 if number == 1 else 10))
    (tmp_path / "more").symlink_to(tmp_path.parent)
    own = {"own_data": True, "data_dir": tmp_path, "batch_size": 1, "computation_time": 1}
    document = plan(**own)
    assert document.model_extra["sample_bytes"] == 1009.9
    assert "left out (1)" in document.summary[0]
    with pytest.raises(Refused, match="cannot hold 2,000 samples"):
        plan(num_samples_per_file=2000, **own)
    with pytest.raises(Refused, match="part of your data"):
        plan(results_dir=tmp_path / "results", **own)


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
