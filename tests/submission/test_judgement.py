"""The cases that other checkers got wrong, and the edges of the rules."""

import hashlib
import shutil
from datetime import datetime, timedelta

import pytest

from storagebench.mlperf.editions import Division, Edition
from storagebench.submission.code_images import hash_image
from storagebench.submission.folders import Folder
from tests.submission.trees import (
    REMOVE,
    SOLUTION,
    Tree,
    checkpoints,
    config,
    edit,
    failed_rules,
    found,
    metadata,
    outcomes,
    override,
    replace,
    stamp,
    summary,
)

V2, V3 = Edition


def one_run(tmp_path, edition, model, **options):
    tree, writer = Tree.empty(tmp_path, edition)
    (run,) = writer.training(model, **{"au": (96,)} | options)
    return tree, run


@pytest.mark.parametrize(
    ("edition", "model", "floor"),
    [
        (V2, "unet3d", 90),
        (V2, "resnet50", 90),
        (V2, "cosmoflow", 70),
        (V3, "retinanet", 85),
        (V3, "dlrm", 70),
        (V3, "flux", 90),
    ],
)
def test_each_workload_has_its_own_au_floor(tmp_path, edition, model, floor):
    tree, writer = Tree.empty(tmp_path, edition)
    above, below = writer.training(model, au=(floor + 0.01, floor - 0.01))
    summary(below, {"metric.train_au_meet_expectation": "success"})
    assert failed_rules(tree.check(above)) == set()
    assert failed_rules(tree.check(below)) == {"3.3.2"}
    assert outcomes(tree.check(above), "2.1.11") == {
        "warning" if model in ("dlrm", "flux") else "pass"
    }


def test_a_stated_mean_cannot_hide_slow_epochs(tree):
    summary(tree.train, {"metric.train_au_percentage": [80] * 5})
    assert outcomes(tree.check(tree.train), "3.3.2") == {"fail", "warning"}
    summary(tree.train, {"metric.train_au_percentage": [99] * 5})
    report = tree.check(tree.train)
    assert outcomes(report, "3.3.2") == {"warning"} and report.valid
    summary(tree.train, {"metric.train_au_percentage": REMOVE})
    assert outcomes(tree.check(tree.train), "3.3.2") == {"unchecked"}


@pytest.mark.parametrize("edition", Edition)
@pytest.mark.parametrize("memory", [[755.82] * 3, [2267.46, 0, 0], [0, 1511.64, 755.82]])
def test_the_memory_bound_sums_the_hosts_and_rounds_as_the_review_did(tmp_path, edition, memory):
    tree, run = one_run(tmp_path, edition, "unet3d", accelerators=3, hosts=3)
    for files, outcome in ((83037, "pass"), (83036, "fail")):
        summary(run, {"host_memory_GB": memory, "num_files_train": files})
        override(run, "dataset.num_files_train", files)
        assert outcomes(tree.check(run), "3.1.2") == {outcome}


def test_the_steps_bound_can_fail(tmp_path):
    tree, run = one_run(tmp_path, V2, "unet3d")
    summary(run, {"num_files_train": 500 * 7 * 4 - 1})
    (failure,) = found(tree.check(run), "fail")
    assert (failure.rule, failure.expected, failure.found) == ("3.1.2", 14000, 13999)


def test_parquet_uses_the_size_it_states_or_else_warns(tmp_path):
    tree, run = one_run(tmp_path, V3, "flux")
    summary(run, {"host_memory_GB": [4096]})
    size = "workload.dataset.record_length"
    for unstated in (0, None, REMOVE):
        edit(config(run), {f"{size}_bytes": unstated, size: 2164832})
        assert outcomes(tree.check(run), "3.1.2") == {"fail"}
    edit(config(run), {size: REMOVE})
    (finding,) = (f for f in tree.check(run).findings if f.rule == "3.1.2")
    assert finding.outcome == "warning" and "memory bound is unchecked" in finding.message
    summary(run, {"num_files_train": 10})
    assert outcomes(tree.check(run), "3.1.2") == {"fail"}


def test_unknown_memory_leaves_the_dataset_unchecked(tree):
    summary(tree.train, {"host_memory_GB": REMOVE})
    assert outcomes(tree.check(tree.train), "3.1.2") == {"unchecked"}


@pytest.mark.parametrize(
    ("edition", "model", "ranks", "failures"),
    [
        (V2, "llama3-70b", 8, set()),
        (V2, "llama3-1t", 8, set()),
        (V2, "llama3-70b", 16, {"4.3.5", "4.6.1"}),
        (V3, "llama3-405b", 8, {"4.3.5", "4.6.1"}),
        (V3, "llama3-70b", 64, set()),
    ],
)
def test_subset_mode_depends_on_the_edition(tmp_path, edition, model, ranks, failures):
    tree, writer = Tree.empty(tmp_path, edition)
    writer.checkpointing(model, ranks=ranks)
    report = tree.check()
    assert failed_rules(report) == failures
    assert outcomes(report, "AUDIT-05") == {"pass"}


def test_v2_has_no_subset_of_8b(valid_tree, tmp_path):
    tree = valid_tree(V2).copy(tmp_path)
    override(tree.write, "checkpoint.mode", "subset")
    assert failed_rules(tree.check()) == {"4.3.5"}


@pytest.mark.parametrize(
    ("edition", "division", "counts", "holds"),
    [
        (V2, Division.OPEN, [(5, 0), (5, 0), (0, 10)], True),
        (V2, Division.OPEN, [(3, 3)], False),
        (V2, Division.CLOSED, [(0, 10), (10, 0)], False),
        (V3, Division.CLOSED, [(10, 5), (0, 5)], False),
        (V3, Division.CLOSED, [(10, 0)], False),
        (V3, Division.OPEN, [(3, 3)], True),
    ],
)
def test_ten_writes_then_ten_reads(tmp_path, edition, division, counts, holds):
    tree, writer = Tree.empty(tmp_path, edition, division)
    for writes, reads in counts:
        writer.checkpointing("llama3-8b", writes, reads)
    assert failed_rules(tree.check()) == (set() if holds else {"4.7.1"})


def test_half_a_result_only_warns_when_one_run_is_checked(tree):
    report = tree.check(tree.write)
    assert outcomes(report, "4.7.1") == {"warning"} and report.valid


def test_the_gap_names_its_timestamps_and_allows_for_skew_and_zones(tree):
    def gap():
        return next(
            f for f in tree.check(tree.write.parent).findings if "0 to 30" in str(f.expected)
        )

    assert gap().found == "5.0 s from invocation_end_time to invocation_start_time"
    start = datetime.strptime(tree.write.name, "%Y%m%d_%H%M%S")
    next_start = datetime.strptime(tree.read.name, "%Y%m%d_%H%M%S")
    edit(metadata(tree.write), {"invocation_end_time": str(next_start + timedelta(seconds=3))})
    assert gap().outcome == "warning"
    zone = timedelta(hours=9)
    collections = {
        "invocation_end_time": REMOVE,
        "system_info.collection_timestamp": f"{start - zone + timedelta(seconds=2)}Z",
        "cluster_snapshots.end.hosts": [{"collection_timestamp": f"{next_start - zone}Z"}],
    }
    edit(metadata(tree.write), collections)
    assert gap().found == "0.3 s from collection_timestamp to invocation_start_time"


def test_four_ranks_a_host_are_left_to_a_person(tree):
    checkpoints(tree, (10, 10), hosts=2)
    assert outcomes(tree.check(tree.write), "4.6.2") == {"unchecked"}


@pytest.mark.parametrize(
    "changes", [{"workload.metric.au": 0.5}, {"workload.train.computation_time": 0.5}]
)
def test_a_template_edited_in_place_fails(tree, changes):
    edit(config(tree.train), changes)
    assert failed_rules(tree.check(tree.train)) == {"3.6.2"}


def test_an_override_counts_in_either_account(tree):
    edit(metadata(tree.train), {"override_parameters": {"reader.batch_size": "1"}})
    assert failed_rules(tree.check(tree.train)) == {"3.6.2"}


@pytest.mark.parametrize(
    ("key", "value", "holds"),
    [
        ("reader.prefetch_size", 2, True),
        ("reader.prefetch_size", 3, False),
        ("reader.odirect", True, False),
        ("workflow.checkpoint", True, True),
        ("storage.storage_options.prefetch_window", 4, False),
    ],
)
def test_v2_closed_overrides(tmp_path, key, value, holds):
    tree, run = one_run(tmp_path, V2, "resnet50")
    override(run, key, value)
    assert tree.check(run).valid is holds


def test_missing_evidence_warns_as_in_the_review_but_fails_a_stamped_run(tree):
    shutil.rmtree(tree.datasize.parent)
    (tree.train / "fs_separation.json").unlink()
    lenient = {"2.1.12", "3.3.1", "3.4.2"}
    assert {finding.rule for finding in found(tree.check(), "warning")} == lenient
    stamp(tree.train)
    assert failed_rules(tree.check()) == lenient


@pytest.mark.parametrize(("mount", "outcome"), [("/mnt/storage", "pass"), ("/mnt/stor", "fail")])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_df_output_stands_in_for_the_probe(tree, mount, outcome, line_end):
    (tree.train / "fs_separation.json").unlink()
    table = f"Filesystem Size Use% Mounted on\n/dev/a 9T 9% /\nnfs:/x 9T 9% {mount}\n"
    replace(tree.train / "training_run.stdout.log", table.replace("\n", line_end))
    assert outcomes(tree.check(tree.train), "3.4.2") == {outcome}


def test_v2_accepts_the_published_irregularities(valid_tree, tmp_path):
    tree = valid_tree(V2).copy(tmp_path)
    (tree.train / "dlio_config").rename(tree.train / ".hydra_config")
    summary(tree.read, {"metric.save_checkpoint_io_mean_GB_per_second": float("nan")})
    edit(metadata(tree.write), {"combined_params.checkpoint.num_checkpoints_read": 10})
    shutil.rmtree(tree.runs("training/unet3d/run")[0])
    runs = tree.train.parent
    runs.rename(runs.with_name("moved"))
    (runs.parent / "training").mkdir()
    runs.with_name("moved").rename(runs.parent / "training/run")
    report = tree.check()
    assert report.valid and outcomes(report, "2.1.17") == {"unchecked"}
    assert len(report.rows[1].runs_used) == 5


def test_a_few_fast_reads_look_cached_but_do_not_change_the_verdict(tree):
    fast = {f"1.load_ckpt{number}.throughput": 40.0 for number in (8, 9, 10)}
    edit(tree.read / "0_per_epoch_stats.json", fast)
    report = tree.check()
    assert {f.rule for f in found(report, "warning")} == {"AUDIT-01", "AUDIT-03", "AUDIT-04"}
    assert report.valid


SYSTEM = "system_under_test"
NODE = f"{SYSTEM}.product_nodes.#0"
BREACHES = {
    "total_rack_units": {f"{SYSTEM}.total_rack_units": 6},
    "remap_time_in_seconds": {f"{SOLUTION}.capabilities.simultaneous_write": False},
    "client_installation": {f"{SOLUTION}.architecture.client_footprint": "n/a"},
    "availability": {f"{SOLUTION}.availability": "soon"},
    "product_nodes.0: power": {f"{NODE}.chassis.power": REMOVE},
    "product_nodes.0: networking": {f"{NODE}.networking": REMOVE},
    "product_nodes.0: ports": {f"{NODE}.networking.#0.speed": REMOVE},
    "min_psus_active": {f"{NODE}.chassis.power.min_psus_active": 3},
    "clients.0: rack_units": {f"{SYSTEM}.deployment": "cloud"},
    "at product_nodes.": {f"{SYSTEM}.product_nodes": REMOVE},
    "cpu_cores": {f"{NODE}.chassis.cpu_cores": 0},
}


@pytest.mark.parametrize("key", BREACHES)
def test_a_breach_of_the_schema_names_its_key(tree, key):
    edit(tree.description, BREACHES[key])
    assert any(key in f.message for f in found(tree.check(tree.description.parent), "fail"))


def test_the_image_hash_orders_by_path_bytes_and_skips_what_mlcommons_skips(tmp_path):
    skipped = ("tests/x", "a/__pycache__/x", "a/x.pyc", ".code-hash.json", "p.egg-info/x")
    for name in ("a/b", "a.txt", ".gitignore", "B", *skipped):
        replace(tmp_path / name, f"<{name}>")
    (tmp_path / "link").symlink_to("B")
    fed = "".join(f"{name}<{name}>" for name in (".gitignore", "B", "a.txt", "a/b"))
    assert hash_image(Folder(str(tmp_path))) == hashlib.md5(fed.encode()).hexdigest()


def test_the_commands_process_count_is_judged_as_well_as_the_summarys(tree):
    edit(metadata(tree.write), {"args.num_processes": 16, "args.num_checkpoints_write": 5})
    report = tree.check(tree.write)
    assert failed_rules(report) == {"4.6.1"} and outcomes(report, "AUDIT-04") == {"warning"}


@pytest.mark.parametrize(
    ("model", "ranks", "size_gib"),
    [
        ("llama3-70b", 2048, 912.120331),
        ("llama3-405b", 512, 5292.248718261719),
        ("llama3-1t", 1024, 15426.589264154434),
    ],
)
def test_published_checkpoint_sizes_follow_from_the_models(tree, model, ranks, size_gib):
    edit(metadata(tree.write), {"args.model": model})
    summary(tree.write, {"num_accelerators": ranks, "metric.checkpoint_size_GB": size_gib})
    assert outcomes(tree.check(tree.write), "AUDIT-05") == {"pass"}


def test_an_unconfirmed_figure_only_warns(tmp_path):
    tree, run = one_run(tmp_path, V3, "retinanet")
    edit(config(run), {"workload.train.computation_time": 0.05})
    assert outcomes(tree.check(run), "3.6.2") == {"warning"}


def test_a_phase_without_figures_is_named_and_left_blank(tree):
    summary(tree.write, {"metric.save_checkpoint_io_mean_GB_per_second": float("nan")})
    report = tree.check(tree.write.parent)
    assert "warning" in outcomes(report, "2.1.25")
    assert report.rows[0].metrics["save_checkpoint_io_mean_GB_per_second"] is None
