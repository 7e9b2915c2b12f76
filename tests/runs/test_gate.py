"""What the regression gate must not pass, whatever the figures say."""

import json
import shutil
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

import pytest

import storagebench
from storagebench import Refused
from storagebench.runs.setup.request import default_results_dir
from storagebench.settings import Tuning
from storagebench.storage.checks import TARGET_IN_MEMORY
from storagebench.storage.settings import StoreSettings
from storagebench.workloads import WORKLOADS
from storagebench_tui.cli.main import run
from tests.pairs import covers, pair
from tests.product import run_workload
from tests.runs.stored import run_id, store_repeats, store_run, store_sweep


@pytest.fixture
def home(tmp_path, monkeypatch):
    """The results folder, holding one run that base.json is an export of."""
    monkeypatch.chdir(tmp_path)
    folder = store_run(default_results_dir(), run_id(5))
    shutil.copy(folder.result_path, "base.json")
    return default_results_dir()


def failed(*names, fail_below=0.9, **options):
    """The messages of the failed findings, by rule."""
    judged = storagebench.compare(
        *names or ("base.json", "latest"), fail_below=fail_below, **options
    )
    messages = {f.rule: f.message for f in judged.findings if f.outcome == "fail"}
    assert judged.passed is (not messages)
    return messages


def edit(path, **sections):
    result = json.loads(Path(path).read_text())
    Path(path).write_text(json.dumps(result | {k: result[k] | v for k, v in sections.items()}))


def hours_ago(hours):
    return (datetime.now(UTC) - timedelta(hours=hours)).isoformat()


def test_the_baseline_is_not_its_own_successor(home):
    assert "the baseline itself" in failed()["same-run"]
    shutil.copytree(home / run_id(5), home / run_id(6))
    assert failed(allow_changes=True).keys() == {"same-run"}
    series = store_repeats(home, 7, [2, 2])
    assert failed(series, run_id(7, 2)).keys() == {"same-run"}
    assert not failed(run_id(7, 1), run_id(7, 2))


def test_an_older_run_fails_as_latest_but_not_by_its_name(home):
    shutil.rmtree(home / run_id(5))
    store_run(home, run_id(4))
    assert "older than the baseline" in failed()["old-run"]
    assert not failed("base.json", run_id(4))


@pytest.mark.parametrize(
    "tonight",
    [
        "objects run --num-objects 0",
        "objects run --no-such-flag",
        "objects run --num-objects 99999999 --object-size 1TiB",
        "--preset missing.toml",
    ],
)
def test_a_refused_run_does_not_leave_the_one_before_to_pass(home, tonight):
    store_run(home, run_id(6))
    for harmless in (f"{tonight} --dry-run", f"{tonight} --results-dir other", "runs show none"):
        with pytest.raises(Refused):
            run([*harmless.split(), "--no-ui"])
    assert not failed()
    with pytest.raises(Refused) as refusal:
        run([*tonight.split(), "--no-ui"])
    assert refusal.value.message in failed()["old-run"]
    assert not failed("base.json", run_id(6))
    store_run(home, run_id(7), started_at=hours_ago(-0.01))
    assert not failed()


def test_a_refusal_in_the_api_counts_for_the_folder_that_its_preset_names(home):
    store_run(Path("nightly"), run_id(6))
    Path("p.toml").write_text('results-dir = "nightly"\n[[run]]\nworkload = "objects"\n')
    assert not failed(results_dir="nightly")
    with pytest.raises(Refused):
        storagebench.run_preset("p.toml", num_objects=0)
    assert failed(results_dir="nightly").keys() == {"old-run"}


def test_max_age_holds_for_any_run_but_the_baseline(home):
    store_run(home, run_id(6), started_at=hours_ago(30))
    warnings = storagebench.compare("base.json", "latest", fail_below=0.9).findings
    assert [f.rule for f in warnings if f.outcome == "warning"] == ["old-run"]
    assert not failed(max_age="2d")
    assert failed("base.json", run_id(6), max_age=29 * 3600).keys() == {"old-run"}
    assert run(["runs", "compare", "base.json", "latest", "--fail-below=0.9", "--max-age=1d"]) == 1


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"max_age": "1h"}, "no effect without --fail-below"),
        ({"junit": ""}, "no effect without --fail-below"),
        ({"allow_changes": True}, "no effect without --fail-below"),
        ({"fail_below": 1, "max_age": "soon"}, "not a duration"),
        ({"fail_below": 1, "max_age": 0}, "cannot be 0"),
    ],
)
def test_senseless_flags_are_refused(home, options, cause):
    with pytest.raises(Refused, match=cause):
        storagebench.compare("base.json", "latest", **options)


def test_the_work_must_match_but_tuning_and_the_target_need_not(home):
    path = store_run(home, run_id(6), io_threads=16).result_path
    edit(path, spec={"checkpoint-folder": "/mnt/b", "io-mode": "direct", "keep-data": True})
    assert not failed()
    edit(path, spec={"checkpoint-size": "1GiB"})
    assert "--checkpoint-size is 1GiB, not 16GiB" in failed()["different-work"]
    assert run(["runs", "compare", "base.json", "latest", "--fail-below=1", "--allow-changes"]) == 0
    assert failed(fail_below=1.1, allow_changes=True).keys() == {"fail-below"}
    assert not failed(store_sweep(home, 7, {1: [1], 4: [2]}))


def test_a_setting_that_an_older_release_lacked_counts_as_its_default(home):
    store_run(home, run_id(6))
    baseline = json.loads(Path("base.json").read_text())
    del baseline["spec"]["verify"], baseline["spec"]["time-between-checkpoints"]
    Path("base.json").write_text(json.dumps(baseline))
    assert not failed()


def test_a_trace_is_the_same_work_by_its_content_not_its_path(tmp_path, disk_path):
    def replay(name, size_bytes):
        path = tmp_path / name
        header = "Timestamp,Operation,Object_Size_Bytes,Tier,Key,Phase"
        path.write_text(f"{header}\n0,Write,{size_bytes},Tier-2,a,Evict\n")
        return run_workload("kvcache-replay", tmp_path / "runs", trace=path, target=disk_path).id

    first, moved, changed = replay("a.csv", 4096), replay("b.csv", 4096), replay("a.csv", 8192)
    options = {"fail_below": 1e-9, "results_dir": tmp_path / "runs"}
    assert not failed(first, moved, **options)
    assert "--trace names a file with other" in failed(first, changed, **options)["different-work"]


@pytest.mark.parametrize(
    ("target", "passes_against_its_like"),
    [({"location": "/dev/shm/x", "file_system": "tmpfs"}, True), ({"location": "null://"}, False)],
)
def test_memory_and_null_are_no_storage(home, target, passes_against_its_like):
    edit(store_run(home, run_id(6), 20).result_path, plan={"targets": [target]})
    assert failed(allow_changes=True).keys() == {"unreal-target"}
    edit("base.json", plan={"targets": [target]})
    assert (not failed()) is passes_against_its_like


def test_the_target_and_how_it_is_reached_are_tuning_in_every_workload():
    for entry in WORKLOADS.values():
        assert {entry.location_setting, *StoreSettings.fields()} <= {
            *entry.spec_type.marked(Tuning)
        }


def test_a_large_difference_that_two_repeats_cannot_confirm_is_not_called_noise(home, capsys):
    names = store_repeats(home, 6, [0.56, 0.86]), store_repeats(home, 7, [0.29, 0.335])
    run(["runs", "compare", *names])
    shown = " ".join(capsys.readouterr().out.split())
    assert "0.44x too few repeats to tell" in shown
    assert "within noise" not in shown


def test_memory_on_another_host_is_no_storage(home):
    path = store_run(home, run_id(6)).result_path
    assert not failed()
    finding = TARGET_IN_MEMORY.flag("On node2: The target is tmpfs.").model_dump(mode="json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"findings": [finding]}))
    assert failed().keys() == {"unreal-target"}


@covers("fail-below same-run different-work unreal-target old-run")
def test_each_check_of_the_gate_is_raised_and_spared(home):
    judge = partial(storagebench.compare, "base.json", "latest", fail_below=0.9)
    itself = judge()
    path = store_run(home, run_id(6)).result_path
    fresh = judge()
    pair("same-run", itself, fresh)
    pair("fail-below", judge(fail_below=1.1), fresh)
    store_run(home, run_id(7), started_at=hours_ago(30))
    pair("old-run", judge(max_age="1h"), judge(max_age="2d"))
    edit(path, spec={"checkpoint-size": "1GiB"}, plan={"targets": [{"location": "null://"}]})
    changed = storagebench.compare("base.json", run_id(6), fail_below=0.9)
    pair("different-work", changed, fresh)
    pair("unreal-target", changed, fresh)
