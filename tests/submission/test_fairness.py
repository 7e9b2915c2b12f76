"""A guess never fails a tree, and neither an absence nor another fault lets one through."""

import shutil
from datetime import datetime, timedelta

import pytest

from storagebench.mlperf.editions import Edition
from tests.submission.trees import (
    REMOVE,
    config,
    edit,
    failed_rules,
    kv_rank,
    metadata,
    outcomes,
    override,
    replace,
    stamp,
    substitute,
    summary,
)


def lose_a_rank_openly(tree):
    kv_rank(tree).unlink()
    rest = 5 / 3
    summary(
        tree.kv,
        {
            "partial_failure": True,
            "options.1.missing_files": ["trial_0/rank_0"],
            "options.1.aggregated_read_bandwidth_gbps": 4.5 * rest,
            "options.1.aggregated_write_bandwidth_gbps": 1.25 * rest,
            "options.1.aggregated_avg_throughput_tokens_per_sec": 250 * rest,
            "options.1.aggregated_storage_throughput_tokens_per_sec": 20 * rest,
        },
    )


DOUBTS = {
    "stamp of another shape": (
        lambda t: replace(t.train / "provenance.json", {"tool": {"code_image": {}}, "dlio": 1}),
        "PROV-01",
        "unchecked",
    ),
    "stamp without an image": (
        lambda t: stamp(t.train, tool={"code_image": "unknown"}),
        "PROV-01",
        "unchecked",
    ),
    "later edition": (lambda t: stamp(t.train, rules_edition="4.0"), "EDN-01", "warning"),
    "edition with a v": (lambda t: stamp(t.train, rules_edition="v3.0"), "EDN-01", "pass"),
    "later hash": (lambda t: stamp(t.train, core_config={"hash": "0"}), "EDN-02", "warning"),
    "manifest of another shape": (
        lambda t: replace(t.submitter / "submission.yaml", {"runs": ["a"]}),
        "PROV-02",
        "unchecked",
    ),
    "tables without IDs": (
        lambda t: replace(t.system.parent / "results.json", [{"id": 1}]),
        "RPT-01",
        "unchecked",
    ),
    "snapshots of another shape": (
        lambda t: edit(metadata(t.write), {"cluster_snapshots.end": [1]}),
        "2.1.25",
        "pass",
    ),
    "unnamed accelerator": (
        lambda t: summary(t.write, {"metric.checkpoint_size_GB": 700}),
        "4.3.4",
        "warning",
    ),
    "unknown storage key": (
        lambda t: override(t.write, "storage.storage_options.part_size", 1),
        "4.6.3",
        "warning",
    ),
    "stock config elsewhere": (
        lambda t: substitute(metadata(t.kv), ".py ", ".py --config /opt/kv/config.yaml "),
        "6.3.2.1",
        "warning",
    ),
    "rank lost openly": (lose_a_rank_openly, "6.3.3.4", "warning"),
    "pruned rank": (lambda t: replace(kv_rank(t), "PRUNED BY STAFF\n"), "6.3.3.3", "warning"),
}


@pytest.mark.parametrize("doubt", DOUBTS)
def test_a_doubt_does_not_fail_the_tree(tree, doubt):
    change, rule, outcome = DOUBTS[doubt]
    change(tree)
    report = tree.check()
    assert failed_rules(report) == set() and outcome in outcomes(report, rule)


def overlap(tree):
    start = datetime.strptime(tree.write.name, "%Y%m%d_%H%M%S") + timedelta(seconds=20)
    summary(tree.read, {"start": str(start)})
    edit(metadata(tree.read), {"invocation_start_time": str(start)})


def first_run_lacks_its_size(tree):
    first = tree.runs("training/unet3d/run")[0]
    edit(config(first), {"workload.dataset.record_length_bytes": REMOVE})
    override(tree.train, "dataset.num_files_train", 15000)
    summary(tree.train, {"num_files_train": 15000})


def first_query_lacks_its_dimension(tree):
    summary(tree.query, {"dimension": REMOVE})
    summary(tree.runs("vector_database/milvus/DISKANN/run")[1], {"dimension": 3})


def edit_unrecorded(run, key):
    metadata(run).unlink()
    (run / "dlio_config/overrides.yaml").unlink()
    edit(config(run), {f"workload.{key}": 1})


def first_option_lacks_its_ranks(tree):
    summary(tree.kv, {"options.1.rank_count": REMOVE, "options.2.rank_count": 1})


def datasize_lacks_its_settings(tree):
    config(tree.datasize).unlink()
    edit(metadata(tree.datasize), {"parameters": REMOVE})
    override(tree.datagen, "dataset.num_files_train", 100)


FAULTS = {
    "seed, no commands": (
        lambda t: edit(metadata(t.kv), {"args.seed": 7, "command_output_files": []}),
        "6.3.2.1",
    ),
    "behind an option's gap": (first_option_lacks_its_ranks, "6.3.3.2"),
    "behind a datasize run's gap": (datasize_lacks_its_settings, "3.3.1"),
    "reads overlap writes": (overlap, "4.7.1"),
    "fsync is null": (
        lambda t: edit(config(t.write), {"workload.checkpoint.fsync": None}),
        "4.3.2",
    ),
    "no options": (lambda t: summary(t.kv, {"options": {}}), "6.3.3.1"),
    "user's config": (lambda t: edit(metadata(t.kv), {"args.config": "/a/config.yaml"}), "6.3.2.1"),
    "no accelerator is enough": (
        lambda t: summary(t.write, {"metric.checkpoint_size_GB": 2400}),
        "4.3.4",
    ),
    "behind a training run's gap": (first_run_lacks_its_size, "3.3.1"),
    "behind a vector run's gap": (first_query_lacks_its_dimension, "5.1.2"),
    "training template, no overrides": (
        lambda t: edit_unrecorded(t.train, "train.epochs"),
        "3.6.2",
    ),
    "model, no overrides": (lambda t: edit_unrecorded(t.write, "model.num_layers"), "4.6.3"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_not_let_through(tree, fault):
    change, rule = FAULTS[fault]
    change(tree)
    assert rule in failed_rules(tree.check())


@pytest.mark.parametrize("place", ["training", "training/unet3d/datagen", ".."])
def test_an_empty_folder_is_not_valid(tree, place):
    folder = (tree.system / place).resolve()
    shutil.rmtree(folder)
    folder.mkdir()
    assert failed_rules(tree.check(folder)) == {"TREE-04"}


def test_a_renamed_run_without_metadata_keeps_its_edition(valid_tree, tmp_path):
    tree = valid_tree(Edition.V2)
    run = shutil.copytree(tree.write, tmp_path / "my run")
    metadata(run).unlink()
    report = tree.check(run)
    assert (report.edition, report.edition_basis, report.valid) == ("v2.0", "detected", True)


def test_v2_sharing_flags_in_a_free_form_are_left_to_a_person(valid_tree, tmp_path):
    tree = valid_tree(Edition.V2).copy(tmp_path)
    flags = {"Multi-host": "yes", "Simultaneous write": "N/A", "Simultaneous read": "N/A"}
    replace(tree.description, {"Sharing": flags})
    assert outcomes(tree.check(), "4.7.4") == {"unchecked"}
    replace(tree.description, {"Sharing": "none"})
    assert outcomes(tree.check(), "4.7.4") == {"fail"}
