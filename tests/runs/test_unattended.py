"""Labels, trends, the rolling baseline and JUnit."""

import csv
import io
import json
import math
import random
import re
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import openpyxl
import pytest

import storagebench
from storagebench import Refused
from storagebench.runs.setup.options import resolve_runs
from storagebench.runs.setup.request import default_results_dir
from storagebench.runs.stored.shifts import find_levels
from storagebench.units import GIB
from storagebench_tui.cli.main import run
from tests.app.driving import drive, until_shown
from tests.pairs import covers, pair
from tests.runs.stored import run_id, store_repeats, store_run, store_sweep

AWKWARD = '=1+1 [b]"<x>&\\ $(id) größe'
TESTS = Path(__file__).parent.parent


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return default_results_dir()


@pytest.fixture
def output(capsys):
    def printed(*words, code=0):
        assert run(list(words)) == code
        return capsys.readouterr().out

    return printed


def edit(folder, change):
    result = json.loads(folder.result_path.read_text())
    change(result)
    folder.result_path.write_text(json.dumps(result))


def miscounted(result):
    result["findings"].append({"rule": "planned-bytes", "outcome": "fail", "message": ""})


def nights(home, rates, first=1, **started):
    return [store_run(home, run_id(n), rate, **started) for n, rate in enumerate(rates, first)]


def gate(baseline="last:3", judged="latest", **options):
    return storagebench.compare(baseline, judged, fail_below=0.9, **options)


def failed(*names, **options):
    return {f.rule for f in gate(*names, **options).findings if f.outcome == "fail"}


def test_labels_add_up_over_a_preset_and_its_flags(home):
    Path("p.toml").write_text(
        'label = ["a=1", "b=1"]\n[[run]]\nworkload = "objects"\n'
        "label = {b = 2, c = 2, Git_sha = 4}\n"
    )
    (request,) = resolve_runs({"preset": "p.toml", "label": ["c=3"]}, None)[1]
    assert request.spec.label == ("a=1", "b=2", "Git_sha=4", "c=3")
    assert resolve_runs({"preset": "p.toml", "unset": ["label"]}, None)[1][0].spec.label == ()


@pytest.mark.parametrize(
    "label",
    ["a", "a=", "=1", "1a=1", "repeat=1", "sweep.x=1", "a=\n", ["a-b=1", "a_b=2"], {"a": None}],
)
def test_a_bad_label_is_refused(label):
    with pytest.raises(Refused, match="label"):
        storagebench.plan("objects", label=label)


def test_a_stored_run_keeps_its_labels_as_text_everywhere(home, output):
    shutil.copytree(TESTS / "stored/labelled", home)
    name = f"status={AWKWARD}"
    assert storagebench.read_result(next(home.iterdir())).labels == {
        "status": AWKWARD,
        "rack": "a7",
    }
    (row,) = csv.DictReader(io.StringIO(output("runs", "export", name, "--format", "csv")))
    assert (row["status"], row["label.status"]) == ("completed", f"'{AWKWARD}")
    output("runs", "export", name, "-o", "a.xlsx")
    cells = [c for c in openpyxl.load_workbook("a.xlsx")["Runs"][2] if c.value == AWKWARD]
    assert [cell.data_type for cell in cells] == ["s"]
    xml = ElementTree.fromstring(output("runs", "export", name, "--format", "junit"))
    assert xml.find(".//property[@name='label.status']").get("value") == AWKWARD
    output("runs", "export", name, "-o", "a.html")
    assert "<x>" not in Path("a.html").read_text()
    assert '[b]"<x>' in output("runs", "show", name, "--verbose")
    assert len(json.loads(output("runs", "list", name, "rack=a7", "--json"))) == 1
    assert json.loads(output("runs", "list", "rack=a", "--json")) == []


def noisy(seed, levels):
    generator = random.Random(seed)
    return [level * math.exp(generator.gauss(0, 0.05)) for level in levels]


@pytest.mark.parametrize("count", [5, 8, 12, 30])
def test_steady_series_raise_few_false_alarms(count):
    assert sum(bool(find_levels(noisy(s, [1] * count)).starts) for s in range(200)) <= 10


@pytest.mark.parametrize(
    ("levels", "starts"),
    [
        ([1] * 10 + [0.7] * 10, [10]),
        ([1] * 15 + [0.5] * 2, [15]),
        ([1] * 10 + [1.5] * 6 + [1] * 10, [10, 16]),
        ([1] * 10 + [0.3] + [1] * 10, []),
    ],
)
def test_planted_shifts_are_found_and_one_odd_run_is_none(levels, starts):
    assert sum(find_levels(noisy(s, levels)).starts == starts for s in range(100)) >= 85


@pytest.mark.parametrize(("count", "loss_a_run"), [(60, 0.002), (300, 0.001)])
def test_a_slow_drift_is_not_called_steady(count, loss_a_run):
    values = [(1 - loss_a_run) ** number for number in range(count)]
    assert len(find_levels(values).starts) >= 2


def test_a_trend_says_why_it_left_runs_out(home):
    first, second, third, _ = nights(home, [2, 2, 2, 2])
    edit(first, lambda result: result["phases"].pop())
    edit(second, miscounted)
    edit(third, lambda result: result.update(started_at="yesterday"))
    trend = storagebench.trend(figure="read_bytes_per_second")
    assert [point.id for point in trend.points] == [run_id(4)]
    assert trend.notes == [
        "Left out: 1 run without read bandwidth.",
        "Left out: 1 run that did not complete.",
        "Left out: 1 run whose figures cannot be trusted.",
    ]


def test_a_run_that_miscounted_passes_no_gate_and_is_no_baseline(home, output):
    edit(nights(home, [2, 9])[-1], miscounted)
    assert failed() == {"fail-below"}
    assert "did not move the bytes" in gate().gaps[0]
    assert "figure_bytes" not in output("runs", "export", "latest", "--format", "openmetrics")
    store_run(home, run_id(3))
    assert gate().sections[0].columns[0].counted == [run_id(1)]


def test_runs_on_other_servers_are_not_alike_though_no_flag_names_them(home):
    for folder, server in zip(nights(home, [2, 9, 2]), "aba", strict=True):
        edit(folder, lambda result, at=server: result.update(store={"endpoints": [at]}))
    assert gate().sections[0].columns[0].counted == [run_id(1)]


def test_a_rolling_baseline_in_the_wrong_place_is_explained(home):
    nights(home, [2, 2])
    with pytest.raises(Refused, match="as its first name"):
        gate("latest", "last:1")


def test_an_empty_system_name_is_refused():
    with pytest.raises(Refused, match="system-name"):
        resolve_runs({"system-name": ""}, "objects")


def test_a_short_history_is_told_without_a_gate_too(home):
    nights(home, [2, 2])
    assert "only 1 of 3" in storagebench.compare("last:3", "latest").sections[0].notes[-1]
    assert gate(figures="read_p99_seconds").passed


def test_a_trend_names_what_changed_at_its_shift(home, output):
    nights(home, [2, 2.02, 1.98, 2.01, 2])
    for folder in nights(home, [1, 1.01, 0.99], 6, version="1.1.0", io_threads=8):
        edit(folder, lambda result: result["hosts"][0].update(kernel="6.9"))
    store_run(home, run_id(9), 9, status="stopped")
    edit(store_run(home, run_id(0), 9), lambda result: result["spec"].update(seed=1))
    trend = storagebench.trend(figure="read_bytes_per_second")
    (shift,) = trend.shifts
    assert (shift.id, shift.before, shift.after) == (run_id(6), 4 * GIB, 2 * GIB)
    assert {change.name for change in shift.changes} >= {"kernel", "version", "io-threads"}
    assert (len(trend.points), len(trend.notes), shift.judgement) == (8, 2, "worse")
    assert "Write bandwidth fell 50%" in output("runs", "trend")
    assert len(json.loads(output("runs", "trend", "--like", run_id(0), "--json"))["points"]) == 1
    with pytest.raises(Refused, match="no figure nothing"):
        storagebench.trend(figure="nothing")
    with pytest.raises(Refused, match="No completed run"):
        storagebench.trend("rack=none")


def test_the_results_screen_shows_each_headline_trend(home):
    nights(home, [2, 2, 2, 1, 1])

    async def journey(app, pilot):
        await pilot.press("3")
        await until_shown(pilot, "5 runs")
        await pilot.press("t")
        await until_shown(pilot, "Write bandwidth fell 50%")
        await pilot.press("t")
        await until_shown(pilot, "Read bandwidth fell 50%")

    drive(journey)


@covers("short-history")
def test_a_rolling_baseline_is_the_like_runs_before(home):
    nights(home, [9, 2, 2.1, 1.9], labels={"job": "a"})
    store_run(home, run_id(5), 9, status="stopped")
    edit(store_run(home, run_id(6), 9), lambda result: result["spec"].update(seed=1))
    store_run(home, run_id(7), 9, labels={"system": "other"})
    nights(home, [1.85, 1], 8)
    judged = gate(judged=run_id(8))
    assert judged.passed
    assert judged.sections[0].columns[0].counted == [run_id(4), run_id(3), run_id(2)]
    assert failed() == {"fail-below"}
    assert gate("last:1:job=a").sections[0].columns[0].counted == [run_id(4)]
    pair("short-history", gate("last:9"), gate("last:3"))


def test_a_rolling_baseline_keeps_the_gates_protections(home):
    (first,) = nights(home, [2])
    with pytest.raises(Refused, match="no completed run"):
        gate()
    shutil.copytree(first.path, home / run_id(2))
    assert failed() == {"same-run"}
    edit(store_run(home, run_id(3)), lambda result: result["spec"].update(seed=1))
    assert (failed(), failed(allow_changes=True)) == ({"different-work"}, set())
    edit(store_run(home, run_id(4)), lambda r: r["plan"]["targets"][0].update(location="null://"))
    assert failed() == {"unreal-target"}
    store_run(home, run_id(5), status="stopped")
    assert failed() == {"fail-below"}
    store_run(home, run_id(6))
    assert (failed(), failed(max_age="1s")) == (set(), {"old-run"})
    with pytest.raises(Refused):
        storagebench.run("objects", num_objects=0)
    assert failed() == {"old-run"}


def test_a_rolling_baseline_pools_repeats_and_pairs_sweeps(home):
    for minute in (1, 2):
        store_repeats(home, minute, [2, 2])
        store_sweep(home, minute + 2, {1: [1], 4: [4]})
    store_sweep(home, 5, {1: [1], 4: [4]})
    assert [len(section.columns[0].counted) for section in gate().sections] == [2, 2]
    assert not failed()
    store_repeats(home, 6, [2, 2])
    assert (len(gate().sections[0].columns[0].counted), failed()) == (4, set())


def test_junit_counts_what_failed(home, output):
    nights(home, [2, 1])
    output("runs", "compare", "last:1", "latest", "--fail-below=0.9", "--junit=g.xml", code=1)
    root = ElementTree.parse("g.xml").getroot()
    assert root.get("failures") == "2"
    assert "0.500x" in root.find(".//failure").get("message")
    with pytest.raises(Refused, match="no effect"):
        storagebench.compare("last:1", "latest", junit="g.xml")
    store_run(home, run_id(3), status="stopped")
    output("runs", "export", "latest", "-o", "r.xml")
    assert ElementTree.parse("r.xml").getroot().get("errors") == "1"


def test_the_manuals_cron_job_runs_with_a_bare_environment(tmp_path, disk_path):
    page = (TESTS.parent / "docs/unattended.md").read_text()
    (tmp_path / "nightly.sh").write_text(re.search(r"```bash\n(.*?)```", page, re.DOTALL)[1])
    preset = f'[[run]]\nworkload = "objects"\nnum-objects = 4\ntarget = "{disk_path}"\n'
    (tmp_path / "nightly.toml").write_text(preset + 'object-size = "4KiB"\n')
    line = re.search(r"^30 2 \* \* \* (.*)", page, re.MULTILINE)[1]
    command = ["/bin/sh", "-c", line.replace("/srv/bench", str(tmp_path))]
    env = {"PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin", "HOME": str(tmp_path)}
    first, second = (subprocess.run(command, env=env).returncode for _ in range(2))
    # The first night has no baseline. The second is judged, on figures that are all noise.
    failures = int(ElementTree.parse(tmp_path / "gate.xml").getroot().get("failures"))
    assert (first, second) == (2, min(failures, 1))
    assert 'label_job="nightly"' in (tmp_path / "storagebench.prom").read_text()
