import csv
import json
import shutil
from xml.etree import ElementTree

import openpyxl
import pytest

from storagebench.errors import Refused
from storagebench.submission.exports import write_report
from tests.submission.trees import checkpoints, edit, found, summary


def row_of(report, workload):
    (row,) = (row for row in report.rows if row.workload == workload)
    return row


def test_training_drops_the_warm_up_and_averages_the_rest(tree):
    runs = tree.runs("training/unet3d/run")
    for run, gib_per_second in zip(runs, (100, 1, 2, 3, 4, 10), strict=True):
        summary(run, {"metric.train_io_mean_MB_per_second": gib_per_second * 1024})
    row = row_of(tree.check(), "training")
    assert row.metrics["read_GiB_per_second"] == 4
    assert row.runs_used == [run.name for run in runs[1:]]
    assert row.runs_dropped == {runs[0].name: "warm-up"}
    assert row.system_columns == {
        "type": "Shared remote file",
        "rack_units": 4,
        "access_protocol": "POSIX",
        "provisioned_watts": 2 * 2 * 1200,
    }


def test_the_slowest_rank_is_taken_for_each_checkpoint(tree):
    checkpoints(tree, (2, 0))
    edit(tree.write / "3_per_epoch_stats.json", {"1.save_ckpt1.throughput": 2.0})
    edit(tree.write / "5_per_epoch_stats.json", {"1.save_ckpt2.throughput": 4.0})
    metrics = row_of(tree.check(), "checkpointing").metrics
    assert metrics["save_mean_of_min_throughput"] == 3
    assert metrics["save_checkpoint_io_mean_GB_per_second"] == pytest.approx(8.025)
    assert metrics["load_checkpoint_io_mean_GB_per_second"] is None
    (tree.write / "3_per_epoch_stats.json").unlink()
    assert row_of(tree.check(), "checkpointing").metrics["save_mean_of_min_throughput"] is None


def test_kv_takes_the_latest_whole_run_and_its_worst_rank(tree):
    writer = tree.rewrite("kv_cache")
    first, second, third = (writer.kv_cache(ranks) for ranks in (1, 2, 1))
    summary(third, {"partial_failure": True})
    rank = next(second.glob("option_3/trial_1/rank_1/*"))
    edit(rank, {"summary.cache_stats.storage_read_p95_ms": 999.0})
    row = row_of(tree.check(), "kv_cache")
    assert row.runs_dropped == {first.name: "not the latest", third.name: "incomplete"}
    assert (row.metrics["option_1_read_p95_ms"], row.metrics["option_3_read_p95_ms"]) == (180, 999)


def test_the_vector_row_is_the_first_run(tree):
    summary(tree.query, {"throughput_qps": 5.0, "recall": {"mean_recall": 0.5}})
    metrics = row_of(tree.check(), "vector_database").metrics
    names = ("throughput_qps", "recall_percent", "read_GiB_per_second", "iops")
    assert [metrics[name] for name in names] == [5, 50, 2, 400_050]


def test_a_row_says_what_it_lacks(tree):
    assert {row.shortfall for row in tree.check().rows} == {None}
    shutil.rmtree(tree.train)
    assert row_of(tree.check(), "training").shortfall == "no warm-up run"
    for run in (tree.train, tree.read, tree.query):
        shutil.rmtree(run)
    summary(tree.kv, {"partial_failure": True})
    assert {row.workload: row.shortfall for row in tree.check().rows} == {
        "training": "4 of 5 runs",
        "checkpointing": "0 of 10 reads",
        "kv_cache": "some ranks or trials failed",
        "vector_database": "4 of 5 runs",
    }


def test_a_row_says_that_its_halves_differ(tree):
    writer = tree.rewrite("checkpointing")
    writer.checkpointing("llama3-8b", 10, 0)
    writer.checkpointing("llama3-8b", 0, 10, ranks=16)
    assert "different numbers of processes" in row_of(tree.check(), "checkpointing").shortfall


def test_a_sum_over_trials_is_not_confirmed_as_their_mean(tree):
    summary(tree.kv, {"options.1.trial_count": 1, "options.1.aggregated_read_bandwidth_gbps": 27})
    failed = (f for f in found(tree.check(tree.kv), "fail") if "read bandwidth" in f.message)
    assert [(finding.expected, finding.found) for finding in failed] == [(9, 27)]


def test_every_format_carries_the_rows_or_the_findings(tree, tmp_path):
    (tree.train / "dlio.log").unlink()
    report = tree.check()
    rate = row_of(report, "training").metrics["read_GiB_per_second"]
    files = {
        suffix: tmp_path / f"report.{suffix}" for suffix in ("json", "csv", "XLSX", "md", "xml")
    }
    for file in files.values():
        write_report(report, file)

    document = json.loads(files["json"].read_text())
    assert (document["edition"], document["valid"]) == ("v3.0", False)
    assert document["findings"][0]["rule"] == "2.1.19"
    assert len(document["findings"]) == sum(document["counts"].values())
    records = {r["workload"]: r for r in csv.DictReader(files["csv"].read_text().splitlines())}
    assert float(records["training"]["read_GiB_per_second"]) == rate
    with files["XLSX"].open("rb") as content:
        book = openpyxl.load_workbook(content)
    assert book["Findings"].max_row == len(report.findings) + 1
    assert dict(zip(*book["training"].values, strict=True))["read_GiB_per_second"] == pytest.approx(
        rate
    )
    assert "| fail | 2.1.19 |" in files["md"].read_text()
    junit = ElementTree.parse(files["xml"]).getroot()
    assert (junit.get("failures"), junit.get("tests")) == ("1", str(len(report.findings)))
    assert junit.get("skipped") == str(report.counts["unchecked"])


def test_a_report_is_not_written_into_the_tree_or_in_an_unknown_format(tree, tmp_path):
    report = tree.check(tree.system)
    causes = {
        tree.system / "results.csv": "never written to",
        tmp_path / "report.pdf": "Cannot tell a format",
        tmp_path / "absent/report.csv": "Cannot write",
    }
    for path, cause in causes.items():
        with pytest.raises(Refused, match=cause):
            write_report(report, path)
        assert not path.exists()


def test_a_row_says_that_its_runs_had_different_hosts(tree):
    for run in (tree.train, tree.read):
        summary(run, {"num_hosts": 4})
    report = tree.check()
    for workload in ("training", "checkpointing"):
        assert row_of(report, workload).shortfall == "runs with different numbers of hosts"


@pytest.mark.parametrize("changes", [{"partial_failure": True}, {"missing_files": ["rank_1"]}])
def test_a_kv_run_is_partial_if_one_of_its_options_is(tree, changes):
    summary(tree.kv, {f"options.2.{key}": value for key, value in changes.items()})
    (row,) = tree.check(tree.kv).rows
    assert (row.shortfall, row.metrics["partial_failure"]) == ("some ranks or trials failed", True)
