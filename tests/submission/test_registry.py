"""Every rule passes on a sound tree and objects to a broken one; the registry is held to that."""

import shutil
from collections.abc import Callable
from dataclasses import replace as changed
from typing import NamedTuple

import pytest

from storagebench.checks import Outcome
from storagebench.errors import ExitCode, Refused
from storagebench.mlperf.editions import Division, Edition
from storagebench.submission.check import check_submission
from storagebench.submission.registry import RULES, find_rules
from tests.submission.trees import (
    REMOVE,
    SOLUTION,
    checkpoints,
    config,
    edit,
    found,
    kv_rank,
    metadata,
    override,
    replace,
    stamp,
    substitute,
    summary,
)


class Case(NamedTuple):
    """`breaks` is applied to a valid tree; `prepares` first, for a rule that would not apply."""

    breaks: Callable
    prepares: Callable = lambda tree: None
    edition: Edition = Edition.V3
    division: Division = Division.CLOSED


def one_host(tree):
    tree.rewrite("training").training("unet3d")


def rename(path, name):
    path.rename(path.with_name(name))


def all_kv_ranks(tree, changes):
    for path in tree.kv.glob("option_2/*/*/*.json"):
        edit(path, changes)


def write_manifest(tree):
    leaves = (path.parent for path in tree.system.rglob("*_metadata.json"))
    runs = [{"leaf": str(leaf.relative_to(tree.submitter))} for leaf in leaves]
    replace(tree.submitter / "submission.yaml", {"rules_edition": "3.0", "runs": runs})


def write_tables(tree):
    for folder in (tree.system.parent, tree.write.parent):
        replace(folder / "results.json", [{"Public ID": "v3.0-0001"}])


def declare_remap(tree, seconds):
    flags = f"{SOLUTION}.capabilities"
    changes = {f"{flags}.remap_time_in_seconds": seconds, f"{flags}.simultaneous_read": False}
    edit(tree.description, changes)


def stamped(tree):
    stamp(tree.train)


def shared_filesystem(run):
    replace(run / "fs_separation.json", {"same_filesystem": True})


def no_statistics(tree):
    (tree.query / "statistics.json").unlink()


def table_case(run, column, score):
    def write(tree, value):
        replace(run(tree).parent / "results.json", [{column: value}])

    return Case(lambda tree: write(tree, score * 10), lambda tree: write(tree, score))


OTHER_IMAGE = "md5-tree-v2:" + "0" * 32
OPEN = {"division": Division.OPEN}
SAVE_RATE = "metric.save_checkpoint_io_mean_GB_per_second"
LOAD_RATE = "metric.load_checkpoint_io_mean_GB_per_second"

# By rule number, with the check's name where a number has several parts.
CASES = {
    "2.1.1": Case(lambda t: rename(t.submitter, "An Example")),
    "2.1.2": Case(lambda t: (t.root / "Open").mkdir()),
    "2.1.3": Case(lambda t: (t.root / "open/results").mkdir(parents=True)),
    "2.1.4": Case(lambda t: (t.root / "closed/other").symlink_to("nowhere")),
    "2.1.5": Case(lambda t: (t.submitter / "extras").mkdir()),
    "2.1.6": Case(lambda t: shutil.rmtree(t.submitter / "code"), edition=Edition.V2),
    "2.1.7 description_pair": Case(lambda t: t.description.with_suffix(".pdf").unlink()),
    "2.1.7 only_descriptions": Case(lambda t: replace(t.description.with_suffix(".docx"), "")),
    "2.1.7 description_schema": Case(lambda t: edit(t.description, {f"{SOLUTION}.colour": 1})),
    "2.1.8": Case(lambda t: rename(t.system, "Array")),
    "2.1.9": Case(lambda t: summary(t.train, {"host_memory_GB": [64, 64]})),
    "2.1.10 categories": Case(lambda t: rename(t.system / "training", "Training")),
    "2.1.10 kv_cache_layout": Case(lambda t: shutil.rmtree(t.kv)),
    "2.1.10 vector_layout": Case(lambda t: shutil.rmtree(t.load)),
    "2.1.11": Case(lambda t: rename(t.system / "training/unet3d", "resnet50")),
    "2.1.12": Case(lambda t: shutil.rmtree(t.datagen.parent)),
    "2.1.13": Case(lambda t: shutil.copytree(t.datagen, t.datagen.with_name("20260101_000000"))),
    "2.1.14 datagen_files": Case(lambda t: (t.datagen / "dlio.log").unlink()),
    "2.1.14 datasize_files": Case(lambda t: metadata(t.datasize).unlink()),
    "2.1.15": Case(lambda t: (t.datagen / "dlio_config/hydra.yaml").unlink()),
    "2.1.16": Case(lambda t: (t.train.parent / "results.json").unlink()),
    "2.1.17": Case(lambda t: shutil.rmtree(t.train)),
    "2.1.18": Case(lambda t: rename(t.train, "20260702_000000")),
    "2.1.19": Case(lambda t: (t.train / "summary.json").unlink()),
    "2.1.20": Case(lambda t: replace(t.train / "dlio_config/notes.txt", "")),
    "2.1.21": Case(lambda t: rename(t.write.parent, "llama3-70b")),
    "2.1.22": Case(lambda t: (t.write.parent / "results.json").unlink()),
    "2.1.23": Case(lambda t: checkpoints(t, (10, 0), (0, 5), (0, 5))),
    "2.1.24": Case(lambda t: checkpoints(t, (10, 0), (0, 10), pause_seconds=600)),
    "2.1.25": Case(lambda t: (t.read / "checkpointing_run.stderr.log").unlink()),
    "2.1.26": Case(lambda t: config(t.read).unlink()),
    "3.1.1": Case(lambda t: edit(metadata(t.train), {"parameters.dataset": REMOVE})),
    "3.1.2": Case(lambda t: summary(t.train, {"host_memory_GB": [4096, 0]})),
    "3.2.1": Case(lambda t: override(t.datasize, "dataset.num_files_train", 14001)),
    "3.3.1": Case(lambda t: override(t.datasize, "dataset.num_files_train", 14001)),
    "3.3.2": Case(lambda t: t.rewrite("training").training("unet3d", au=(89.99,))),
    "3.3.3": Case(lambda t: summary(t.train, {"num_accelerators": 3}), one_host),
    "3.3.4": Case(lambda t: edit(metadata(t.train), {"args.hosts": ["a:2,b:2"]}), one_host),
    "3.3.6": Case(lambda t: summary(t.train, {"num_hosts": 3})),
    "3.3.7": Case(lambda t: edit(metadata(t.train), {"system_info.hosts.#0.cpu.num_cores": 25})),
    "3.3.8": table_case(lambda t: t.train, "Training - # Simulated Accelerators", 4),
    "3.4.1": Case(lambda t: edit(metadata(t.train), {"args.results_dir": "/mnt/storage/data/"})),
    "3.4.2": Case(lambda t: shared_filesystem(t.train)),
    "3.6.2": Case(lambda t: override(t.train, "dataset.format", "hdf5")),
    "3.6.3": Case(
        lambda t: override(t.train, "train.computation_time", 9),
        lambda t: override(t.train, "dataset.format", "hdf5"),
        **OPEN,
    ),
    "4.3.1": Case(lambda t: summary(t.read, {"host_memory_GB": [35]})),
    "4.3.2": Case(lambda t: edit(config(t.write), {"workload.checkpoint.fsync": False})),
    "4.3.3": Case(lambda t: edit(metadata(t.write), {"args.model": "llama2-7b"})),
    "4.3.4": Case(
        lambda t: summary(t.write, {"num_accelerators": 1}),
        lambda t: edit(metadata(t.write), {"args.accelerator_type": "h100"}),
    ),
    "4.3.5": Case(
        lambda t: checkpoints(t, (10, 10), model="llama3-70b", ranks=8),
        lambda t: edit(metadata(t.write), {"args.checkpoint_subset": True}),
    ),
    "4.3.6": table_case(lambda t: t.write, "Checkpointing - Write B/W (GiB/s)", 8.225),
    "4.4.1": Case(lambda t: edit(metadata(t.write), {"args.checkpoint_folder": None})),
    "4.4.2": Case(lambda t: shared_filesystem(t.write)),
    "4.6.1": Case(lambda t: checkpoints(t, (10, 10), ranks=16)),
    "4.6.2": Case(lambda t: checkpoints(t, (10, 10), hosts=4)),
    "4.6.3": Case(lambda t: edit(config(t.write), {"workload.model.num_layers": 16})),
    "4.6.4": Case(lambda t: checkpoints(t, (10, 10), model="llama3-70b", ranks=12), **OPEN),
    "4.7.1 ten_and_ten": Case(lambda t: checkpoints(t, (10, 9))),
    "4.7.1 handover_gap": Case(lambda t: checkpoints(t, (10, 0), (0, 10), pause_seconds=27)),
    "4.7.2": Case(lambda t: summary(t.read, {"end": REMOVE})),
    "4.7.3": Case(lambda t: declare_remap(t, 13), lambda t: declare_remap(t, 10)),
    "4.7.4": Case(lambda t: edit(t.description, {f"{SOLUTION}.capabilities.multi_host": REMOVE})),
    "5.1.1": Case(lambda t: summary(t.query, {"dimension": REMOVE})),
    "5.1.2": Case(lambda t: summary(t.query, {"dimension": 768})),
    "5.2.1": Case(lambda t: summary(t.load, {"inserted_vectors": 999_999})),
    "5.2.2": Case(lambda t: summary(t.load, {"index_type": "HNSW"})),
    "5.3.1 five_runs": Case(lambda t: shutil.rmtree(t.query)),
    "5.3.1 has_summary": Case(lambda t: (t.query / "summary.json").unlink(), no_statistics),
    "5.3.2": Case(lambda t: summary(t.query, {"recall": REMOVE}), no_statistics),
    "5.3.4": Case(lambda t: summary(t.query, {"p999_latency_ms": None}), no_statistics),
    "5.3.5": Case(lambda t: edit(t.query / "result_verdict.json", {"flat_setup.coverage": 0.9})),
    "5.4.1": Case(lambda t: edit(metadata(t.query), {"args.storage_root": "/home/user/results"})),
    "5.4.2": Case(lambda t: shared_filesystem(t.query)),
    "5.6.2": Case(lambda t: summary(t.query, {"database.database": "pgvector"})),
    "5.6.3": Case(lambda t: summary(t.query, {"index_type": "HNSW"})),
    "5.6.4": Case(lambda t: edit(metadata(t.query), {"override_parameters.database.port": 1})),
    "5.6.5": Case(lambda t: summary(t.query, {"database.database": "sqlite"}), **OPEN),
    "6.3.1.1": Case(lambda t: substitute(metadata(t.kv), "--num-users 70", "--num-users 7")),
    "6.3.2.1": Case(lambda t: edit(metadata(t.kv), {"args.seed": 7})),
    "6.3.2.2": Case(lambda t: substitute(metadata(t.kv), ".py ", ".py --enable-autoscaling ")),
    "6.3.3.1": Case(lambda t: summary(t.kv, {"host_count": 2})),
    "6.3.3.2": Case(lambda t: summary(t.kv, {"options.3": REMOVE})),
    "6.3.3.3": Case(lambda t: kv_rank(t).unlink()),
    "6.3.3.4": Case(lambda t: summary(t.kv, {"options.1.missing_files": ["rank_1"]})),
    "6.3.4.1": Case(lambda t: summary(t.kv, {"options.2.aggregated_write_bandwidth_gbps": 3})),
    "6.3.4.2": Case(lambda t: edit(kv_rank(t), {"summary.storage_throughput_tokens_per_sec": 1})),
    "6.3.4.3": Case(lambda t: summary(t.kv, {"options.1.aggregated_device_read_p95_ms": 17})),
    "6.3.4.4": Case(lambda t: all_kv_ranks(t, {"summary.cache_stats.storage_entries": 0})),
    "6.6.1": Case(lambda t: substitute(metadata(t.kv), ".py ", ".py --enable-rag ")),
    "CHECK-01": Case(lambda t: replace(t.kv / ".mlps-code-image", OTHER_IMAGE)),
    "CHECK-02": Case(lambda t: replace(t.image / "README.md", "Changed.")),
    "CHECK-03": Case(lambda t: shutil.copytree(t.image, t.pool / "code-00000000")),
    "CHECK-04 pool_is_marked": Case(lambda t: (t.pool / ".mlps-image-pool").unlink()),
    "CHECK-04 no_old_code": Case(lambda t: (t.submitter / "code").mkdir()),
    "PROV-01": Case(lambda t: stamp(t.train, tool={"code_image": OTHER_IMAGE}), stamped),
    "PROV-02": Case(lambda t: shutil.rmtree(t.query), write_manifest),
    "LEAF-01": Case(lambda t: replace(t.kv / "second_metadata.json", {"args": {}})),
    "RPT-01": Case(lambda t: replace(t.write.parent / "results.json", []), write_tables),
    "EDN-01": Case(lambda t: stamp(t.train, rules_edition="2.5"), stamped),
    "EDN-02": Case(lambda t: stamp(t.train, core_config={"hash": "0" * 16}), stamped),
    "EDN-03": Case(lambda t: stamp(t.train, dlio={"commit": "f" * 40}), stamped),
    "EDN-04": Case(lambda t: stamp(t.train, rules_edition="1.0"), stamped),
    "TREE-01": Case(lambda t: (t.train / "loop").symlink_to("loop")),
    "TREE-02": Case(lambda t: edit(metadata(t.train), {"combined_params": {}})),
    "TREE-03": Case(lambda t: summary(t.write, {"generated_by.tool": "storagebench-tui"})),
    "TREE-04": Case(lambda t: shutil.rmtree(t.submitter)),
    "AUDIT-01 cached_checkpoint_reads": Case(lambda t: summary(t.read, {LOAD_RATE: 47})),
    "AUDIT-01 cached_training_reads": Case(
        lambda t: summary(t.train, {"metric.train_throughput_samples_per_second.#0": 100})
    ),
    "AUDIT-02": Case(lambda t: summary(t.write, {SAVE_RATE: 10})),
    "AUDIT-03": Case(
        lambda t: edit(
            t.write / "7_per_epoch_stats.json",
            {f"1.save_ckpt{n}.throughput": 1.0 for n in range(1, 11)},
        )
    ),
    "AUDIT-04 checkpoint_summary_agrees": Case(lambda t: summary(t.write, {SAVE_RATE: 8.3})),
    "AUDIT-04 training_summary_agrees": Case(
        lambda t: summary(t.train, {"metric.train_io_mean_MB_per_second": 1})
    ),
    "AUDIT-04 vector_summary_agrees": Case(lambda t: summary(t.query, {"query_count": 1000})),
    "AUDIT-04 kv_ranks_agree": Case(lambda t: edit(kv_rank(t), {"summary.total_tokens": 7500})),
    "AUDIT-06": table_case(
        lambda t: t.kv, "KVCache llama3.1-8b Storage Only - Read B/W (GiB/s)", 9
    ),
    "AUDIT-07": table_case(lambda t: t.query, "VDB - Queries per Sec", 9000),
    "AUDIT-05": Case(lambda t: summary(t.write, {"metric.checkpoint_size_GB": 105})),
}
# Its failure, a folder that cannot be listed, is tested with the other damage.
MILDER = {"TREE-01": Outcome.WARNING}
DECIDABLE = [rule for rule in RULES if rule.worst is not Outcome.UNCHECKED]


def key_of(rule):
    has_parts = sum(other.number == rule.number for other in DECIDABLE) > 1
    return f"{rule.number} {rule.check.__name__}" if has_parts else rule.number


def outcomes_of(rule, tree):
    return {f.outcome for f in tree.check(rules=[rule], edition=tree.edition).findings}


def test_every_rule_that_files_can_decide_has_a_case():
    assert sorted(map(key_of, DECIDABLE)) == sorted(CASES)


@pytest.mark.parametrize("rule", DECIDABLE, ids=key_of)
def test_a_rule_passes_a_sound_tree_and_objects_to_a_broken_one(rule, valid_tree, tmp_path):
    case = CASES[key_of(rule)]
    tree = valid_tree(case.edition, case.division).copy(tmp_path)
    case.prepares(tree)
    assert outcomes_of(rule, tree) == {Outcome.UNCHECKED if rule.needs_person else Outcome.PASS}
    case.breaks(tree)
    worst = tree.check(rules=[rule], edition=tree.edition).findings[0]
    assert worst.outcome is MILDER.get(rule.number, rule.worst)
    assert worst.path and worst.message and worst.remedy and worst.expected is not None


@pytest.mark.parametrize("rule", [r for r in RULES if r not in DECIDABLE], ids=lambda r: r.number)
def test_a_rule_that_needs_a_person_is_never_passed(rule, valid_tree):
    tree = valid_tree(rule.editions[-1], rule.division or Division.CLOSED)
    assert outcomes_of(rule, tree) == {Outcome.UNCHECKED}


@pytest.mark.parametrize("division", Division)
@pytest.mark.parametrize("edition", Edition)
def test_a_sound_tree_draws_no_failure_or_warning(valid_tree, edition, division):
    report = valid_tree(edition, division).check()
    assert (report.edition, report.edition_basis) == (edition, "detected")
    assert found(report, "fail") == found(report, "warning") == []
    assert report.valid and report.exit_code is ExitCode.DONE


def test_every_rule_is_explained():
    for rule in RULES:
        assert len(rule.text) > 20 and rule.title.endswith(".") and rule.remedy.endswith(".")


def test_rules_are_found_by_number_or_section():
    assert {rule.number for rule in find_rules("2.1.1")} == {"2.1.1"}
    assert [rule.number for rule in find_rules("4.6")] == ["4.6.1", "4.6.2", "4.6.3", "4.6.4"]
    assert len(find_rules("check-04")) == 2
    with pytest.raises(Refused, match=r"no rule 6\.4\.1 in v2\.0"):
        find_rules("6.4.1", Edition.V2)


def test_a_rule_that_crashes_is_our_fault_and_the_others_still_run(tree):
    def crashing(subject):
        yield 1 / 0

    rules = [changed(rule, check=crashing) if rule.number == "3.3.2" else rule for rule in RULES]
    report = check_submission(tree.root, rules=rules)
    faults = [finding for finding in report.findings if finding.rule == "3.3.2"]
    assert {(f.outcome, "ZeroDivisionError" in f.found) for f in faults} == {("unchecked", True)}
    assert (report.valid, report.exit_code) == (False, ExitCode.COULD_NOT_FINISH)
    assert report.counts[Outcome.PASS] == tree.check().counts[Outcome.PASS] - len(faults)
