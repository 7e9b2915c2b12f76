"""The published runs: no content rule fails, and their figures are reproduced."""

import csv
import json
import re
import shutil

import pytest

from storagebench.errors import Refused
from storagebench.submission.check import check_submission
from tests.submission.trees import failed_rules, found, outcomes, replace

# The data is an excerpt, so the rules that count files and runs fail on it.
COUNTS_FILES = re.compile(
    r"2\.1\.(5|6|7|8|10|12|13|16|17|19|20|22|25|26)|5\.3\.1|6\.3\.3\.3|CHECK-.*"
)
WRITE = "save_checkpoint_io_mean_GB_per_second", "save_checkpoint_duration_mean_seconds"
READ = "load_checkpoint_io_mean_GB_per_second", "load_checkpoint_duration_mean_seconds"
TRAINING = (
    "train_au_mean_percentage",
    "train_throughput_mean_samples_per_second",
    "train_io_mean_MB_per_second",
)


@pytest.fixture(scope="module")
def reports(test_data):
    return {name: check_submission(test_data / "submissions" / name) for name in ("v2.0", "v3.0")}


def exactly(value):
    return pytest.approx(value, rel=1e-9, abs=0)


@pytest.mark.parametrize("edition", ["v2.0", "v3.0"])
def test_no_content_rule_fails(reports, edition):
    report = reports[edition]
    assert (report.edition, report.checker_faults) == (edition, 0)
    assert [rule for rule in failed_rules(report) if not COUNTS_FILES.fullmatch(rule)] == []
    for rule in (
        "3.1.2",
        "3.3.2",
        "3.3.6",
        "3.6.2",
        "4.3.2",
        "4.6.1",
        "4.6.3",
        "4.7.1",
        "AUDIT-05",
    ):
        assert outcomes(report, rule) == {"pass"}, rule


def test_the_reviews_warnings_are_ours(reports):
    warned = {finding.rule for finding in found(reports["v3.0"], "warning")}
    assert {"2.1.12", "3.3.1", "4.3.1", "5.3.5", "5.4.2", "AUDIT-02"} <= warned
    for rule in ("6.3.1.1", "6.3.2.1", "6.3.2.2", "6.6.1", "5.6.2", "5.6.3", "5.6.4"):
        assert outcomes(reports["v3.0"], rule) == {"pass"}, rule
    passes = {(f.rule, f.message): f for f in found(reports["v3.0"], "pass")}
    assert ("2.1.7", "The system description fits the schema.") in passes
    gap = passes["4.7.1", "Reading starts within 30 seconds of the last write."]
    assert gap.found.startswith("27.5 s")


def test_dataset_minimums_are_those_that_the_review_accepted(reports):
    limits = [
        (f.expected, f.found) for r in reports.values() for f in r.findings if f.rule == "3.1.2"
    ]
    assert limits == [(20463, 20463), (147596, 148000)]


def test_v2_runs_equal_their_rows_in_the_published_tables(reports, test_data):
    ours = {name: m for row in reports["v2.0"].rows for name, m in row.run_metrics.items()}
    compared = 0
    for table in (test_data / "submissions/v2.0").rglob("results.csv"):
        for published in csv.DictReader(table.read_text().splitlines()):
            for name, value in ours.get(published["run_id"].rpartition("/")[2], {}).items():
                if (cell := published.get(f"metrics.{name}")) is not None:
                    assert value == (exactly(float(cell)) if cell else None), name
                    compared += 1
    assert compared == 3 * 5 + 3


def test_v3_rows_equal_the_runs_own_figures(reports, test_data):
    rows = {row.model: row for row in reports["v3.0"].rows}
    stated = {}
    for model, row in rows.items():
        for path in (test_data / "submissions/v3.0" / row.path).rglob("summary.json"):
            content = json.loads(path.read_text())
            stated.setdefault(model, {}).update(content.get("metric", content))
    shared_names = {
        "llama3-8b": WRITE + READ,
        "llama3-70b": WRITE + READ,
        "unet3d": TRAINING,
        "milvus/DISKANN": ("throughput_qps", "p99_latency_ms", "recall"),
    }
    for model, names in shared_names.items():
        for name in names:
            assert rows[model].metrics[name] == exactly(stated[model][name])
    assert rows["unet3d"].metrics["read_GiB_per_second"] == exactly(93645.10560385798 / 1024)
    kv = rows["llama3.1-8b"].metrics
    for number, option in stated["llama3.1-8b"]["options"].items():
        for way in ("read", "write"):
            assert (
                kv[f"option_{number}_{way}_GiB_per_second"]
                == option[f"aggregated_{way}_bandwidth_gbps"]
            )
    assert kv["option_1_read_p95_ms"] is None, "one rank file of 60 must not stand for them all"


def test_a_v2_folder_of_two_series_gives_two_rows(test_data, tmp_path):
    """Rebuilds ExponTech's 14 runs from its published table."""
    source = next((test_data / "submissions/v2.0").glob("closed/ExponTech/results/*/training"))
    folder = tmp_path / "training/resnet50/run"
    (model_run,) = (source / "resnet50/run").glob("2*")
    for row in csv.DictReader((source / "resnet50/run/results.csv").read_text().splitlines()):
        run = folder / row["run_id"].rpartition("/")[2]
        summary = json.loads((model_run / "summary.json").read_text())
        summary["num_accelerators"] = int(row["num_processes"])
        summary["metric"] = {name: float(row[f"metrics.{name}"]) for name in TRAINING}
        replace(run / "summary.json", summary)
        replace(run / "dlio_config/overrides.yaml", [f"workload=resnet50_{row['accelerator']}"])
    report = check_submission(folder)
    (h100,) = (row for row in report.rows if row.metrics["accelerator"] == "h100")
    assert [h100.metrics[name] for name in TRAINING] == pytest.approx(
        [96.8608, 220773.63, 24141.24], abs=0.005
    )
    assert "fail" not in outcomes(report, "2.1.17")


@pytest.mark.parametrize("edition", ["v2.0", "v3.0"])
def test_each_run_is_recognised_in_place_and_when_copied_out(test_data, tmp_path, edition):
    for number, summary in enumerate((test_data / "submissions" / edition).rglob("summary.json")):
        (in_place,) = check_submission(summary.parent).rows
        copy = shutil.copytree(summary.parent, tmp_path / str(number) / summary.parent.name)
        report = check_submission(copy)
        assert (report.edition, report.checker_faults) == (edition, 0)
        assert [(row.model, row.metrics) for row in report.rows] == [
            (in_place.model, in_place.metrics)
        ]


def test_the_published_layout_of_a_whole_v3_submitter_is_accepted(test_data, tmp_path):
    source = test_data / "submissions/v3.0"
    for line in "".join(path.read_text() for path in source.glob("layout*.txt")).splitlines():
        for name in {line.replace("{0..7}", str(rank)) for rank in range(8)}:
            is_real = (source / name).exists()
            replace(
                tmp_path / name, (source / name).read_text() if is_real else "PRUNED BY STAFF\n"
            )
    replace(tmp_path / "OpenLake/.mlps-image-pool", "")
    assert failed_rules(check_submission(tmp_path)) == {"CHECK-02"}


@pytest.mark.parametrize(
    "place",
    [
        "",
        "Closed",
        "Closed/Hammerspace",
        "Closed/Hammerspace/systems",
        "Closed/simplyblock/results/resnet-h100/runs/run1",
    ],
)
def test_v1_is_named_as_an_unsupported_edition(test_data, place):
    with pytest.raises(Refused, match=r"v1\.0, an unsupported edition"):
        check_submission(test_data / "submissions/v1.0" / place)
