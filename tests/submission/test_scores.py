"""Scores are recomputed from the files beneath them, and only real runs give scores."""

import csv
import io
import json
import shutil
from datetime import datetime, timedelta

import pytest

from storagebench.mlperf.editions import Edition
from storagebench.submission.check import check_submission
from tests.submission.trees import (
    SOLUTION,
    SYSTEM,
    checkpoints,
    edit,
    failed_rules,
    found,
    kv_rank,
    metadata,
    outcomes,
    override,
    replace,
    stamp,
    summary,
)

KV = "options.1.aggregated_"
KV_RANK = "summary.cache_stats."
SCORES = {
    "train/summary.json": (
        "metric.train_io_mean_MB_per_second",
        "metric.train_throughput_mean_samples_per_second",
        "metric.train_au_mean_percentage",
    ),
    "write/summary.json": (
        "metric.save_checkpoint_io_mean_GB_per_second",
        "metric.save_checkpoint_duration_mean_seconds",
    ),
    "read/5_per_epoch_stats.json": ("1.load_ckpt3.throughput", "1.load_ckpt3.duration"),
    "kv/summary.json": (f"{KV}avg_throughput_tokens_per_sec", f"{KV}read_bandwidth_gbps"),
    "kv/option_1/trial_0/rank_0/*": (f"{KV_RANK}storage_read_p95_ms",),
    "query/summary.json": (
        "throughput_qps",
        "p99_latency_ms",
        "recall",
        "num_vectors",
        "disk_io.total_bytes_read_per_sec",
        "disk_io.read_iops",
    ),
}


def scale(path, key, factor):
    value = json.loads(path.read_text())
    for part in key.split("."):
        value = value[part]
    scaled = [item * factor for item in value] if isinstance(value, list) else value * factor
    edit(path, {key: scaled})


def objections(report):
    return {finding.rule for finding in found(report, "fail") + found(report, "warning")}


@pytest.mark.parametrize("factor", [10, 0.1])
@pytest.mark.parametrize(("file", "key"), [(f, k) for f, keys in SCORES.items() for k in keys])
def test_an_edited_score_is_noticed(tree, file, key, factor):
    name, _, pattern = file.partition("/")
    run = getattr(tree, name)
    before = objections(tree.check(run))
    scale(next(run.glob(pattern)), key, factor)
    assert objections(tree.check(run)) - before & {"AUDIT-04", "3.3.2", "6.3.4.1", "6.3.4.2"}


def test_a_kv_p95_in_the_summary_is_recomputed(tree):
    for p95_ms, outcome in ((180, {"pass"}), (18, {"pass", "warning"})):
        summary(tree.kv, {f"{KV}storage_read_p95_ms": p95_ms})
        assert outcomes(tree.check(tree.kv), "6.3.4.3") == outcome


def test_a_summary_and_its_rank_edited_together_are_noticed(tree):
    edit(kv_rank(tree), {f"{KV_RANK}tier_storage_read_bandwidth_gbps": 7.5})
    summary(tree.kv, {f"{KV}read_bandwidth_gbps": 10})
    assert objections(tree.check(tree.kv)) == {"AUDIT-04"}
    for key in ("io_mean_MB", "throughput_mean_samples", "throughput_samples"):
        scale(tree.train / "summary.json", f"metric.train_{key}_per_second", 1.5)
    assert objections(tree.check(tree.train)) == {"AUDIT-04"}


def as_csv(rows, separator=",", title=""):
    text = io.StringIO(title)
    text.seek(len(title))
    writer = csv.DictWriter(text, rows[0], delimiter=separator)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


@pytest.mark.parametrize(("score", "outcome"), [("8.23", "pass"), ("82.25", "fail")])
@pytest.mark.parametrize("form", ["json", "csv", "spreadsheet"])
def test_a_v2_table_is_compared_run_by_run(valid_tree, tmp_path, form, score, outcome):
    tree = valid_tree(Edition.V2).copy(tmp_path)
    name, run_id = "save_checkpoint_io_mean_GB_per_second", f"/results/x/{tree.write.name}"
    tables = {
        "json": [{"run_id": run_id, "metrics": {name: 8.225 * (1 if outcome == "pass" else 10)}}],
        "csv": as_csv([{"run_id": run_id, f"metrics.{name}": score}]),
        "spreadsheet": as_csv(
            [{"RUN_ID": run_id, f"Metrics.{name}": score.replace(".", ",")}], ";", "\ufeffOurs\r\n"
        ),
    }
    replace(tree.write.parent / f"results.{'json' if form == 'json' else 'csv'}", tables[form])
    assert outcomes(tree.check(tree.write.parent), "4.3.6") == {outcome}


def test_a_table_above_the_workload_is_matched_by_system_and_model(tree):
    def row(system, model, score):
        link = f'<a href="closed/Example/systems/{system}.yaml">{system}</a>'
        return {
            "Public ID": "",
            "Name": link,
            "Model": model,
            "Checkpointing - Read B/W (GiB/s)": score,
        }

    for score, outcome in ((11.225, "pass"), (112.25, "fail")):
        rows = [row("other", "8B", 11.225), row(SYSTEM, "70B", 11.225), row(SYSTEM, "8B", score)]
        replace(tree.root / "results.csv", as_csv(rows))
        assert outcomes(tree.check(tree.write.parent), "4.3.6") == {outcome}


def test_a_table_is_not_failed_for_runs_that_are_missing(tree):
    replace(tree.train.parent / "results.json", [{"Read B/W (GiB/s)": 1}])
    assert outcomes(tree.check(tree.train.parent), "3.3.8") == {"fail"}
    shutil.rmtree(tree.train)
    assert outcomes(tree.check(tree.train.parent), "3.3.8") == {"warning"}


@pytest.mark.parametrize(
    "place", ["statistics.json", "vectordb/simple/vdb_multi_node_summary.json"]
)
def test_a_vector_run_without_a_summary_is_read_from_its_statistics(tree, place):
    workload = tree.query.parent.parent
    (clean,) = tree.check(workload).rows
    dataset = {"args.vdb_engine": "milvus", "args.vdb_index": "DISKANN"}
    edit(metadata(tree.load), dataset | {"args.num_vectors": 1_000_000, "args.dimension": 1536})
    edit(metadata(tree.query), dataset | {"args.vector_dim": 1536})
    statistics = json.loads((tree.query / "statistics.json").read_text())
    for path in (tree.load / "summary.json", tree.query / "summary.json"):
        path.unlink()
    (tree.query / "statistics.json").unlink()
    replace(tree.query / place, statistics)
    for path in (workload, tree.query):
        report = tree.check(path)
        assert report.valid and objections(report) == {"5.3.1"}
        assert report.rows[0].metrics == clean.metrics
    stamp(tree.query)
    assert failed_rules(tree.check(tree.query)) == {"5.3.1"}


def test_the_published_run_without_a_summary_gives_its_published_figures(test_data):
    (run,) = (test_data / "cases/vector-native").glob("**/run/2*")
    report = check_submission(run)
    assert outcomes(report, "5.3.1") == {"warning"} and outcomes(report, "AUDIT-04") == {"pass"}
    names = "throughput_qps p99_latency_ms recall_percent read_GiB_per_second vectors dimension"
    figures = [round(report.rows[0].metrics[name], 2) for name in names.split()]
    assert figures == [141.63, 8.91, 56.52, 1.51, 10_000_000, 1536]


@pytest.mark.parametrize(
    "arguments", [{"command": "datasize"}, {"command": "run", "dry_run": True}]
)
def test_folders_left_by_other_commands_are_not_runs(tree, arguments):
    clean = tree.check()
    for run in (tree.train, tree.write, tree.kv, tree.query):
        replace(run.parent / "20260630_000000/x_metadata.json", {"args": arguments})
    report = tree.check()
    assert (report.findings, report.runs) == (clean.findings, clean.runs)
    assert [row.metrics for row in report.rows] == [row.metrics for row in clean.rows]
    assert all("not a run" in row.runs_dropped["20260630_000000"] for row in report.rows)


def test_a_run_with_results_counts_whatever_its_metadata_says(tree):
    edit(metadata(tree.train), {"args.command": "configview"})
    assert tree.check(tree.train.parent).runs == 6


def test_reads_dated_before_the_writes_point_to_the_clocks(tree):
    def failures():
        report = tree.check(tree.write.parent)
        return [f.message for f in found(report, "fail") if f.rule.startswith("4.7")]

    early = datetime.strptime(tree.write.name, "%Y%m%d_%H%M%S") - timedelta(hours=1)
    summary(tree.read, {"start": str(early), "end": str(early + timedelta(minutes=2))})
    edit(metadata(tree.read), {"invocation_start_time": str(early)})
    assert ["clocks" in message for message in failures()] == [True, True]
    checkpoints(tree, (0, 10), (10, 0))
    assert ["clocks" in message for message in failures()] == [True]


def test_the_run_has_the_datasets_subfolders(tree):
    workload = tree.datagen.parent.parent
    override(tree.train, "dataset.num_subfolders_train", 8)
    assert failed_rules(tree.check(workload)) == {"3.3.1"}
    for run in (tree.datagen, *tree.runs("training/unet3d/run")):
        override(run, "dataset.num_subfolders_train", 8)
    assert failed_rules(tree.check(workload)) == set()


def test_a_row_for_an_absent_run_is_unchecked(tree):
    replace(tree.write.parent / "results.csv", as_csv([{"run_id": "x/20200101_000000", "a": 1}]))
    (finding,) = (f for f in tree.check(tree.write.parent).findings if f.rule == "4.3.6")
    assert (finding.outcome, finding.found) == ("unchecked", ["20200101_000000"])


def test_a_misspelt_api_is_not_listed_as_s3(tree):
    edit(tree.description, {f"{SOLUTION}.architecture.benchmark_API": "File"})
    assert tree.check(tree.kv).rows[0].system_columns["access_protocol"] is None
