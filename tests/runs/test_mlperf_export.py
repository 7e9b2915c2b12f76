import json
import shutil
from statistics import fmean

import pytest

from storagebench.errors import Refused
from storagebench.runs.record.folder import RunFolder
from storagebench.runs.stored.mlperf_export import mlperf_files
from storagebench.submission.check import check_submission
from storagebench.units import GIB, MIB
from tests.product import outcomes, run_workload


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    place = tmp_path_factory.mktemp("export")
    result = run_workload(
        "checkpointing",
        place / "results",
        checkpoint_folder=place / "data",
        checkpoint_size="4MiB",
        num_processes=2,
        num_checkpoints_write=3,
        num_checkpoints_read=2,
        time_between_checkpoints=0,
    )
    return RunFolder(place / "results" / result.id)


def test_the_files_hold_each_ranks_own_times(folder):
    files = {name: json.loads(text) for name, text in mlperf_files(folder).items()}
    assert set(files) == {"summary.json", "0_per_epoch_stats.json", "1_per_epoch_stats.json"}
    for row in folder.result().phases[0].ranks:
        epoch = files[f"{row.rank}_per_epoch_stats.json"]["1"]
        assert sum(epoch[f"save_ckpt{n}"]["duration"] for n in (1, 2, 3)) == pytest.approx(
            row.seconds
        )
        assert (
            epoch["start"]
            < epoch["save_ckpt1"]["start"]
            < epoch["load_ckpt2"]["end"]
            < epoch["end"]
        )
    summary, first = files["summary.json"], files["0_per_epoch_stats.json"]["1"]
    rates = [4 * MIB / GIB / first[f"load_ckpt{n}"]["duration"] for n in (1, 2)]
    assert summary["metric"]["load_checkpoint_io_mean_GB_per_second"] == pytest.approx(fmean(rates))
    assert "not an official" in summary["generated_by"]["notice"]


def test_the_checker_reads_the_export_and_knows_it_for_ours(folder, tmp_path):
    for name, text in mlperf_files(folder).items():
        (tmp_path / name).write_text(text)
    report = check_submission(tmp_path)
    assert outcomes(report, "TREE-03") == {"fail"}
    ours = folder.result().phases[0].mlperf_mean_bytes_per_second
    assert report.rows[0].metrics["save_mean_of_min_throughput"] == pytest.approx(ours / GIB)


def test_a_partial_run_or_a_damaged_log_is_refused(folder, tmp_path):
    copy = RunFolder(shutil.copytree(folder.path, tmp_path / folder.id))
    lines = copy.events_path.read_text().splitlines(keepends=True)
    last_step = max(n for n, line in enumerate(lines) if '"type":"step"' in line)
    copy.events_path.write_text("".join(lines[:last_step]))
    with pytest.raises(Refused, match="lost the times"):
        mlperf_files(copy)
    copy.result_path.unlink()
    with pytest.raises(Refused, match="is lost"):
        mlperf_files(copy)
