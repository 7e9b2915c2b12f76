"""Real datagen and training runs, on files and S3, with local ranks and under MPI."""

import json
import os
import shutil
import signal
from pathlib import Path

import psutil
import pytest

import storagebench
from storagebench.errors import Refused
from storagebench.runs.record.folder import RunFolder
from storagebench.runs.stored.mlperf_export import mlperf_files
from tests.pairs import covers, pair
from tests.product import command, finish, outcomes, run_workload, start, wait_for, wait_for_state
from tests.s3_proxy import share_link, take
from tests.simulated_hosts import needs_mpi, two_hosts_flags

SMALL = {"model": "unet3d", "num_files_train": 24, "record_length_bytes": 20_000}
QUICK = {"batch_size": 2, "computation_time": 0.005, "epochs": 2, "au_floor": 1}
STORED = Path(__file__).parents[1] / "stored" / "dataset1"


@pytest.fixture
def go(tmp_path):
    def go(workload="training", **settings):
        return run_workload(workload, tmp_path / "results", **settings)

    return go


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def test_a_dataset_is_written_read_cold_repaired_and_cleaned(go, disk_path, tmp_path):
    (disk_path / "theirs.txt").write_text("theirs")
    assert go("training-datagen", data_dir=disk_path, num_processes=2, **SMALL).exit_code == 0
    before = contents(disk_path)
    data_bytes = sum(len(data) for name, data in before.items() if name.endswith(".npz"))
    settings = {"data_dir": disk_path, "num_accelerators": 2, **QUICK}
    result = go(io_mode="buffered", fadvise="none", verify="full", **settings)
    (phase,) = result.phases
    # Every epoch reads every byte again, and none from the page cache that it has just filled.
    assert [step.bytes for step in phase.steps] == [data_bytes] * 2
    assert (phase.cached_share, phase.verified_bytes) == (0, 2 * (data_bytes - 24 * 458))
    assert (result.details["steps_per_epoch"], contents(disk_path)) == (6, before)

    files = mlperf_files(RunFolder(tmp_path / "results" / result.id))
    metric = json.loads(files["summary.json"])["metric"]
    assert metric["train_au_mean_percentage"] == result.details["au_percent"]
    block = {k: v["block1"] for k, v in json.loads(files["1_output.json"])["2"].items()}
    seconds = 100 * sum(block["compute"][1:]) / block["au"]
    assert (len(block["load"]), block["throughput"] * seconds / 2) == (6, pytest.approx(5))

    cut = disk_path / "unet3d/train/img_05_of_24.npz"
    os.truncate(cut, 100)
    with pytest.raises(Refused, match=r"img_05_of_24\.npz holds 100 bytes.*datagen"):
        go(**settings)
    with pytest.raises(Refused, match=r"has num-files-train 24, not 25.*runs clean \S+/unet3d/"):
        go("training-datagen", data_dir=disk_path, **SMALL | {"num_files_train": 25})
    assert go("training-datagen", data_dir=disk_path, **SMALL).details["files_written"] == 1
    assert cut.read_bytes() == before["unet3d/train/img_05_of_24.npz"]

    (disk_path / "unet3d/train/notes.txt").write_text("theirs")
    assert command("runs", "clean", f"{disk_path}/unet3d/", "--yes").code == 0
    assert set(contents(disk_path)) == {"theirs.txt", "unet3d/train/notes.txt"}
    with pytest.raises(Refused, match=r"holds other data, such as train/notes\.txt"):
        go("training-datagen", data_dir=disk_path, **SMALL)


def test_an_interrupted_datagen_resumes_on_s3(go, bucket, proxy, tmp_path):
    shape = {"model": "retinanet", "num_files_train": 60, "record_length_bytes": 5000}
    flags = [word for k, v in shape.items() for word in (f"--{k.replace('_', '-')}", v)]
    flags += ["-dd", bucket.location, "--endpoint", proxy.endpoint, "--io-threads", 1]
    proxy.on(lambda request: request.path.endswith(".jpeg"), take(0.5))
    process = start("training", "datagen", *flags, "-rd", tmp_path, "--json")
    manifest = "data/retinanet/storagebench-dataset.json"
    wait_for(lambda: manifest in bucket.keys() and json.loads(bucket.get(manifest))["files_done"])  # noqa: SIM118
    place = {"data_dir": bucket.location, **shape}
    with pytest.raises(Refused, match="still writing"):
        go("training-datagen", **place)
    process.send_signal(signal.SIGINT)
    assert finish(process).code == 130
    with pytest.raises(Refused, match="unfinished"):
        go(**place, **QUICK)
    assert 0 < go("training-datagen", num_processes=2, **place).details["files_written"] < 60
    assert go(verify="full", **place, **QUICK).phases[0].verified_bytes == 2 * 60 * 4900
    assert command("runs", "clean", bucket.location, "--yes").code == 0
    assert not bucket.keys()


@covers("accelerator-utilization short-epochs search-limit")
def test_behind_a_link_au_is_what_its_rate_allows_and_the_search_finds_it(go, bucket, proxy):
    place = {"model": "retinanet", "data_dir": bucket.location}
    go("training-datagen", num_files_train=80, record_length_bytes=10_000, **place)
    # One accelerator asks for 100,000 bytes a second.
    proxy.on(lambda request: request.path.endswith(".jpeg"), share_link(140_000))
    settings = place | {"endpoint": proxy.endpoint, "batch_size": 1, "computation_time": 0.1}
    settings |= {"epochs": 1, "read_threads": 1, "prefetch_window": 2, "prefetch_size": 0}
    two = go(num_accelerators=2, **settings)
    assert two.details["au_percent"] == pytest.approx(70, abs=2)
    assert two.exit_code == 1
    assert two.details["data_wait_share"] > 0.1
    assert two.details["slowest"]["held_up_seconds"] > 0.3
    search = {"find_max_accelerators": True, "trial_time": 1, "max_steps": 15, **settings}
    found = go(num_accelerators=3, **search)
    trials = [(t["accelerators"], t["passed"], t["is_full_run"]) for t in found.details["trials"]]
    assert trials == [(1, True, False), (2, False, False), (1, True, True)]
    is_busy = found.details["trials"][1]["cpu_share"] > 0.85
    assert found.details["limit"] == ("client" if is_busy else "storage")
    assert (found.details["max_accelerators"], found.exit_code) == (1, 0)
    pair("accelerator-utilization", two, found)
    pair("short-epochs", found, two)
    capped = go(num_accelerators=1, **search | {"max_steps": 3})
    assert capped.details["limit"] == "search"
    pair("search-limit", capped, two if is_busy else found)


def test_a_slow_read_holds_up_every_rank_and_its_own_is_named(go, bucket, proxy):
    for number in range(8):
        bucket.put(f"data/retinanet/train/img_{number}_of_8.jpeg", bytes(900))
    proxy.on(lambda request: request.method == "GET" and "img_7_" in request.path, take(2))
    settings = QUICK | {"model": "retinanet", "batch_size": 1, "epochs": 1, "file_shuffle": "off"}
    settings |= {"data_dir": bucket.location, "endpoint": proxy.endpoint}
    result = go(num_accelerators=2, **settings)
    slowest, (epoch,) = result.details["slowest"], result.details["epochs"]
    assert (slowest["rank"], slowest["host"]) == (1, result.phases[0].ranks[1].host)
    # One of the two waited for data, and the other for it.
    assert min(epoch["data_wait_seconds"], epoch["rank_wait_seconds"]) > 0.4


def test_ranks_use_no_shared_memory_that_a_logout_could_remove(tmp_path):
    line = "training run -m retinanet -na 2 -dd null:// --num-files-train 100000 --json"
    process = start(*line.split(), "-rd", tmp_path)
    try:
        wait_for_state(tmp_path, lambda state: "train" in state.totals)
        ranks = psutil.Process(process.pid).children(recursive=True)
        mapped = {region.path for rank in ranks for region in rank.memory_maps()}
    finally:
        process.send_signal(signal.SIGINT)
        outcome = finish(process)
    assert (outcome.code, len(ranks) >= 2) == (130, True)
    assert not [path for path in mapped if path.startswith(("/dev/shm", "/SYSV"))]


@covers("step-barrier")
def test_the_barriers_own_cost_is_reported(go):
    settings = {"data_dir": "null://", "num_accelerators": 2, "max_steps": 4, "epochs": 1}
    settings |= {"model": "retinanet", "num_files_train": 200}
    pair(
        "step-barrier", go(computation_time=1e-6, **settings), go(computation_time=0.3, **settings)
    )


@needs_mpi
def test_uneven_shards_of_tfrecords_run_under_mpi_and_leave_nothing(disk_path, tmp_path):
    line = "training run -m resnet50 -na 2 --generate --num-files-train 5 --epochs 1 --au-floor 1 "
    line += "--num-samples-per-file 50 --batch-size 10 --computation-time 0.01 --json"
    result = command(*line.split(), "-dd", disk_path, "-rd", tmp_path, *two_hosts_flags()).document
    written, read = result["phases"]
    assert (written["bytes"], read["bytes"]) == (5 * 50 * 114303, 4 * 50 * 114303)
    assert [rank["requests"] for rank in read["ranks"]] == [2 * 22] * 2
    assert result["diagnosis"]["evidence"]["phase"] == "train"
    assert (outcomes(result, "verification"), list(disk_path.iterdir())) == ({"pass"}, [])


def test_parquet_columns_that_are_not_asked_for_are_not_read(go, disk_path):
    shape = {"parquet_columns": "a:float32:1000 b:int64:100", "row_group_size": 4}
    shape |= {"model": "flux", "num_files_train": 3, "num_samples_per_file": 12}
    result = go(generate=True, data_dir=disk_path, read_columns="b", **shape, **QUICK)
    assert result.phases[1].verified_bytes == 2 * 3 * 12 * 800


@pytest.mark.parametrize(
    ("kind", "model", "batch_size", "epoch_bytes"),
    [
        ("npz", "unet3d", 1, 37397),
        ("jpeg", "retinanet", 3, 9 * 4900),
        ("tfrecord", "resnet50", 5, 22840),
        ("parquet", "flux", 4, 83100 - 4 * 4),
    ],
)
def test_dlios_datasets_are_only_read(
    go, test_data, disk_path, kind, model, batch_size, epoch_bytes
):
    folder = shutil.copytree(test_data / "dlio" / kind, disk_path / kind)
    before, settings = contents(disk_path), QUICK | {"batch_size": batch_size}
    result = go(model=model, data_dir=folder, **settings)
    assert [step.bytes for step in result.phases[0].steps] == [epoch_bytes] * 2
    assert contents(disk_path) == before
    if kind == "npz":
        (folder / "train/img_3_of_8.npz").chmod(0o600)
        os.truncate(folder / "train/img_3_of_8.npz", 4000)
        assert "cut short" in go(model=model, data_dir=folder, **settings).error


def test_own_data_is_read_as_it_is(go, disk_path):
    for number, name in enumerate(["a/x y.png", "a/b/é.bin", "empty", "z.tar"]):
        (disk_path / name).parent.mkdir(parents=True, exist_ok=True)
        (disk_path / name).write_bytes(bytes(5000 * number * (name != "empty")))
    os.mkfifo(disk_path / "pipe")
    before = contents(disk_path)
    result = go(own_data=True, data_dir=disk_path, **QUICK)
    assert (result.exit_code, result.phases[0].bytes) == (0, 2 * 20_000)
    assert contents(disk_path) == before


def test_a_stored_dataset_is_verified_and_cleaned(go, disk_path):
    shutil.copytree(STORED, disk_path, dirs_exist_ok=True)
    result = go(data_dir=disk_path, verify="full", **QUICK)
    assert (result.exit_code, outcomes(result, "verification")) == (0, {"pass"})
    (left,) = command("runs", "clean", disk_path, "--dry-run", "--json").document["data"]
    assert (left["files"], left["other_files"]) == (5, 0)
    manifest = disk_path / "unet3d/storagebench-dataset.json"
    for text, words in (('{"format": 2}', "newer release"), ("{", "is damaged")):
        manifest.write_text(text)
        with pytest.raises(Refused, match=words):
            storagebench.plan("training", data_dir=disk_path)


def test_objects_of_dlio_or_of_ones_own_are_streamed(go, bucket):
    for number in range(4):
        bucket.put(f"data/retinanet/train/{number % 2}/img_{number}_of_4.jpeg", bytes(900))
    before, settings = bucket.keys(), QUICK | {"model": "retinanet", "data_dir": bucket.location}
    # Four readers have 64 objects each in flight, where on files they have one.
    assert storagebench.plan("training", **settings).io.threads == 256
    for own_data in (False, True):
        result = go(own_data=own_data, prefetch_window=2, **settings)
        assert (result.exit_code, result.phases[0].bytes) == (0, 2 * 3600)
    assert bucket.keys() == before
