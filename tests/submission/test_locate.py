import shutil

import pytest

from storagebench.errors import Refused
from storagebench.mlperf.editions import Division, Edition
from storagebench.submission.check import check_submission
from tests.submission.trees import failed_rules, found, metadata, outcomes

SYSTEM = "closed/Example/results/array"
RUNS_AT = {
    "": 17,
    "closed": 17,
    "closed/Example": 17,
    "closed/Example/results": 17,
    "closed/Example/systems": 0,
    SYSTEM: 17,
    f"{SYSTEM}/training": 8,
    f"{SYSTEM}/training/unet3d": 8,
    f"{SYSTEM}/training/unet3d/run": 6,
    f"{SYSTEM}/training/unet3d/datagen": 1,
    f"{SYSTEM}/checkpointing": 2,
    f"{SYSTEM}/checkpointing/llama3-8b": 2,
    f"{SYSTEM}/kv_cache/llama3.1-8b/run": 1,
    f"{SYSTEM}/vector_database/milvus": 6,
    f"{SYSTEM}/vector_database/milvus/DISKANN/run": 5,
}


@pytest.mark.parametrize("place", RUNS_AT)
def test_any_level_gets_the_rules_that_fit_it(valid_tree, place):
    tree = valid_tree()
    report = tree.check(tree.root / place)
    assert (report.runs, report.edition, report.path) == (RUNS_AT[place], "v3.0", place or ".")
    assert found(report, "fail") == found(report, "warning") == []


@pytest.mark.parametrize("name", ["train", "datagen", "datasize", "write", "kv", "load", "query"])
def test_one_run_is_not_blamed_for_the_absence_of_others(valid_tree, tmp_path, name):
    tree = valid_tree()
    run = getattr(tree, name)
    in_place, alone = tree.check(run), tree.check(shutil.copytree(run, tmp_path / "my run"))
    assert (in_place.runs, in_place.valid, alone.runs, alone.valid) == (1, True, 1, True)
    assert (outcomes(in_place, "CHECK-01"), outcomes(alone, "CHECK-01")) == (
        {"pass"},
        {"unchecked"},
    )


@pytest.mark.parametrize(
    "place",
    ["", "training", "training/unet3d", "training/unet3d/run", "checkpointing/llama3-8b"],
)
def test_a_part_copied_out_is_recognised_by_its_files(valid_tree, tmp_path, place):
    tree = valid_tree()
    name = "training" if place == "training" else "copy"
    report = tree.check(shutil.copytree(tree.system / place, tmp_path / name))
    assert report.valid and report.runs == tree.check(tree.system / place).runs


def test_the_division_comes_from_the_path_and_only_then_from_the_metadata(valid_tree, tmp_path):
    tree = valid_tree(Edition.V3, Division.OPEN).copy(tmp_path)
    alone = shutil.copytree(tree.train, tmp_path / tree.train.name)
    assert outcomes(tree.check(alone), "3.6.3") == {"pass"}
    metadata(alone).unlink()
    assert outcomes(tree.check(alone), "3.6.3") == {"unchecked"}
    (tree.root / "open").rename(tree.root / "closed")
    assert (outcomes(tree.check(), "3.6.2"), outcomes(tree.check(), "3.6.3")) == ({"pass"}, set())


def test_a_given_edition_wins(valid_tree):
    report = valid_tree(Edition.V2).check(edition=Edition.V3)
    assert report.edition_basis == "given"
    assert {"2.1.5", "CHECK-01"} <= failed_rules(report) and outcomes(report, "TREE-02") == {
        "warning"
    }


def test_what_is_not_a_submission_is_refused(tree, tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "loop").symlink_to("loop")
    causes = {
        tmp_path / "absent": "No such file",
        tmp_path / "loop": "symbolic links",
        tmp_path / "empty": "does not look like",
        tree.description: "is not a folder",
        tmp_path: "a level above",
    }
    for path, cause in causes.items():
        with pytest.raises(Refused, match=cause):
            check_submission(path)


def test_progress_counts_the_runs(valid_tree):
    seen = []
    valid_tree().check(progress=lambda done, total: seen.append((done, total)))
    assert seen == [(done, 17) for done in range(1, 18)]
