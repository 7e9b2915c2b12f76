"""`validate`, `rules` and `training datasize`, through the entry point."""

import json

import pytest

from storagebench.errors import Refused
from storagebench_tui.cli.main import run
from tests.product import command, outcomes
from tests.submission.trees import Tree


def test_the_example_shows_its_three_faults(tmp_path):
    outcome = command("validate", "--example", "--json", "--output", tmp_path / "rows.csv")
    failed = [f["rule"] for f in outcome.document["findings"] if f["outcome"] == "fail"]
    assert (outcome.code, failed) == (1, ["2.1.19", "3.3.2", "4.3.2"])
    assert {"path", "workload", "model", "metrics"} <= outcome.document["rows"][0].keys()
    assert len((tmp_path / "rows.csv").read_text().splitlines()) == 5


def test_failures_come_first_grouped_by_cause_with_whole_paths(tmp_path, capsys):
    tree, writer = Tree.empty(tmp_path)
    runs = writer.training("unet3d")
    assert run(["validate", str(tree.root)]) == 0
    assert "VALID  0 failed" in capsys.readouterr().out
    long_name = tree.system.with_name("[red]" + "x" * 90)
    for folder in runs:
        (folder / "dlio.log").unlink()
    tree.system.rename(long_name)
    assert run(["validate", str(long_name / "training"), "--edition", "3"]) == 1
    text = capsys.readouterr().out
    assert text.split("\n\n")[1].startswith("FAIL 2.1.19  A log file is missing.\n")
    assert text.count("FAIL") == 1 and "and 3 more" in text and "(warm-up)" in text
    assert f"{long_name.name}/training/unet3d/run/{runs[0].name}/dlio.log" in text
    run(["validate", str(long_name / "training"), "--verbose"])
    assert capsys.readouterr().out.count("/dlio.log") == 6


def test_rules_lists_and_explains(capsys):
    assert run(["rules", "--json", "--edition", "v2.0"]) == 0
    numbers = {rule["rule"] for rule in json.loads(capsys.readouterr().out)}
    assert "3.3.2" in numbers and "6.6.1" not in numbers
    assert run(["rules", "3.3.2"]) == 0
    assert "85% for retinanet" in " ".join(capsys.readouterr().out.split())


def test_rules_lists_and_explains_the_checks_of_a_run(capsys):
    assert run(["rules", "--json"]) == 0
    listed = {rule["rule"]: rule for rule in json.loads(capsys.readouterr().out)}
    assert all(rule["editions"] for rule in listed.values())
    assert run(["rules", "--checks", "--json"]) == 0
    checks = {check["rule"]: check for check in json.loads(capsys.readouterr().out)}
    assert checks.keys().isdisjoint(listed)
    listed |= checks
    assert listed["drive-verdict"].keys() == listed["3.3.2"].keys() | {"topic"}
    assert listed["drive-verdict"]["worst"] == "fail"
    assert run(["rules"]) == 0
    assert "replay-lag" in capsys.readouterr().out
    assert run(["rules", "Cached-Reads"]) == 0
    explained = " ".join(capsys.readouterr().out.split())
    assert "Raised when over 1%" in explained and "files can be evicted" in explained
    with pytest.raises(Refused, match="Did you mean cached-reads"):
        run(["rules", "cached-read"])


@pytest.mark.parametrize(
    ("flags", "files", "bound"),
    [
        ("-m unet3d -g b200 -ma 3 -nc 3 -cm 755.82", 83038, "memory"),
        ("-m UNET3D -g B200 -ma 64 --hosts a:32,b:32 -cm 64", 500 * 7 * 64, "steps"),
        ("-m resnet50 -g h100 -ma 128 -cm 503.35", 20463, "steps"),
        ("-m resnet50 -g h100 -ma 128 -cm 503.35 --edition v3.0", 20464, "steps"),
    ],
)
def test_training_datasize(capsys, flags, files, bound):
    assert run(["training", "datasize", "--json", *flags.split()]) == 0
    size = json.loads(capsys.readouterr().out)
    assert (size["num_files_train"], size["bound"]) == (files, bound)
    assert bool(size["findings"]) == ("v3.0" in flags)
    run(["training", "datasize", *flags.split()])
    assert f"dataset.num_files_train={files}" in capsys.readouterr().out


def test_datasize_says_whether_the_dataset_fits(capsys, tmp_path):
    for folder, outcome in ((tmp_path, "warning"), (tmp_path / "absent", "unchecked")):
        flags = "training datasize --json -m unet3d -g b200 -ma 1000000 -cm 1 --data-dir"
        assert run([*flags.split(), str(folder)]) == 0
        assert outcomes(json.loads(capsys.readouterr().out), "space") == {outcome}


REFUSALS = {
    "training datasize -m unet3d -g b200 -ma 1 -cm 1 -rd out": "only mlpstorage records",
    "validate": "either a folder or --example",
    "validate . --edition v1.0": "unsupported edition",
    "validate --example --output report.txt": "Cannot tell a format",
    "rules 3.3.22": r"Did you mean 3\.3\.2",
    "training datasize -m unet -g b200 -ma 1 -cm 1": "Did you mean unet3d",
    "training datasize -m unet3d -g mi355 -ma 1 -cm 1": "No batch size is published",
    "training datasize -m unet3d -g b200 -ma 1": "client-host-memory-in-gb is required",
}


@pytest.mark.parametrize("line", REFUSALS)
def test_refusals_name_the_cause(line):
    with pytest.raises(Refused, match=REFUSALS[line]):
        run(line.split())
