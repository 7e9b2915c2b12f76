"""The runs commands, on stored runs with chosen figures and on real ones."""

import csv
import io
import json
import os
import re
from html.parser import HTMLParser
from pathlib import Path

import openpyxl
import pytest

from storagebench.errors import Refused
from storagebench.runs.setup.request import default_results_dir
from storagebench.runs.stored.history import list_folders
from storagebench.units import GIB
from storagebench_tui.cli.main import run
from tests.product import command, finish, run_workload, start, wait_for_state
from tests.runs.stored import TINY, TINY_COMMAND, run_id, store_repeats, store_run, store_sweep

HOSTILE = '=1+1 <script>alert("x")</script> [bold]'


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return default_results_dir()


@pytest.fixture
def runs(capsys):
    def call(*words, code=0):
        assert run(["runs", *map(str, words)]) == code
        return capsys.readouterr().out

    return call


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(Path(path).read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += data


def test_the_list_filters_and_limits(home, runs):
    assert (runs("list"), runs("list", "--json")) == ("", "[]\n")
    store_repeats(home, 1, [1, 2, None])
    lines = runs("list").splitlines()
    assert re.search(r"c0de01-2 +ok +ckpt repeat 2/3.* 2\.00 GiB/s +4\.00 GiB/s$", lines[2])
    assert re.search(r"c0de01-3 +stopped .* partial$", lines[3])
    (only,) = json.loads(runs("list", "completed", "--limit", 1, "--json"))
    assert (only["id"], only["headline"]["write_bytes_per_second"]) == (run_id(1, 2), 2 * GIB)


def test_a_run_is_shown_answer_first_and_in_full_only_with_verbose(home, runs):
    store_run(home, run_id(1), labels={"system": HOSTILE})
    summary, whole = runs("show"), runs("show", "--verbose")
    assert summary.startswith("A checkpoint ") and "(2.00 GiB/s)" in summary.splitlines()[0]
    assert whole.startswith(summary.rpartition("Add --verbose")[0])
    details = ["over time", "p99", "Settings", HOSTILE]
    assert not any(mark in summary for mark in details)
    places = [whole.index(mark) for mark in ("Completed", *details)]
    assert places == sorted(places)


def test_a_sweep_is_charted_with_its_best_value_and_its_knee(home, runs):
    name = store_sweep(home, 1, {1: [1, 1.001], 2: [2, 2.001], 4: [3.85, 3.851], 8: [4, 4.001]})
    shown = runs("show", name)
    assert shown.startswith(
        "Of the 4 compared, io-threads=8 is best in write bandwidth (4.00 GiB/s)"
    )
    assert "Best: io-threads=8; io-threads=4 is already within 5%." in shown
    bars = [line.count("━") for line in shown.splitlines() if "━" in line][:4]
    assert bars == [10, 20, 39, 40]


def test_the_gate_sets_the_exit_code_against_an_exported_baseline(home, runs):
    runs("export", store_repeats(home, 1, [2, 2, 2]), "-o", "base.json")
    store_run(home, run_id(2), 1.7)
    assert "The gate passed" in runs("compare", "base.json", "latest", "--fail-below", 0.8)
    failed = runs("compare", "base.json", "latest", "--fail-below", 0.9, "--json", code=1)
    assert json.loads(failed)["passed"] is False
    assert json.loads(failed)["findings"][0]["found"] == pytest.approx(0.85)


def test_tables_hold_raw_figures_and_keep_text_as_text(home, runs):
    store_run(home, run_id(1), labels={"system": HOSTILE})
    store_run(home, run_id(2), 8, status="stopped")
    whole, partial = csv.DictReader(
        io.StringIO(runs("export", "previous", "latest", "--format=csv"))
    )
    assert (float(whole["write_bytes_per_second"]), whole["system"]) == (2 * GIB, f"'{HOSTILE}")
    assert (whole["partial"], partial["partial"], partial["status"]) == ("false", "true", "stopped")
    runs("export", "previous", "latest", "-o", "both.XLSX")
    book = openpyxl.load_workbook(io.BytesIO(Path("both.XLSX").read_bytes()))
    assert {"Runs", "Comparison", "Phases", "Steps", "Tiers", "Findings"} <= set(book.sheetnames)
    assert [cell.data_type for cell in book["Runs"][2] if cell.value == HOSTILE] == ["s"]
    assert {row[3] for row in list(book["Comparison"].values)[1:]} == {run_id(1)}


def test_the_html_report_stands_alone(home, runs):
    store_run(home, run_id(1), labels={"system": HOSTILE})
    runs("export", run_id(1), store_repeats(home, 2, [3.9, 4, 4.1]), "--format", "html")
    page = Page(f"{run_id(1)}-compared.html")
    assert not {"script", "link", "img", "pre"} & set(page.tags)
    assert not {"src", "href"} & page.attributes
    assert page.tags.count("figure") == 4 * 3
    for words in (HOSTILE, "2.00x better", "4.00 GiB/s", "not an official MLPerf"):
        assert words in page.text


def test_the_mlperf_format_is_a_folder_and_replaces_nothing(home, runs):
    store_run(home, run_id(1))
    runs("export", "latest", "--format", "mlperf", "-o", "dlio")
    assert sorted(os.listdir("dlio")) == ["0_per_epoch_stats.json", "summary.json"]
    with pytest.raises(Refused, match="exists"):
        runs("export", "latest", "--format", "mlperf", "-o", "dlio")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("list --limit 0", "cannot be 0"),
        ("list --results-dir nowhere", "not a folder"),
        ("show missing.json", "Cannot read"),
        ("stop", "No run is running"),
        ("stop latest", "not running"),
        ("compare", "Name a run"),
        ("compare latest", "nothing to be compared with"),
        ("compare latest latest --figure x", "no effect"),
        ("export latest --format pdf", "no format"),
        ("export latest -o out.txt", "does not tell the format"),
        ("export latest --format csv -o out.html", "does not fit"),
        ("export latest -o nowhere/out.csv", "Cannot write"),
        ("export latest --format xlsx -o -", "stdout"),
        ("export latest -o {folder}/result.json", "own file"),
        ("clean /no/such/place", "not a folder"),
        ("clean --region x", "no effect"),
        ("clean --yes --dry-run", "no effect"),
    ],
)
def test_refusals_name_their_cause(home, runs, words, cause):
    folder = store_run(home, run_id(1))
    with pytest.raises(Refused, match=cause):
        runs(*words.format(folder=folder.path).split())


def test_a_real_sweep_prints_a_result_a_line_and_its_summary_apart(tmp_path):
    outcome = command(*TINY_COMMAND, "--target", tmp_path, "--sweep", "io-threads=1,2", "--json")
    assert outcome.code == 0
    assert [document["plan"]["io"]["threads"] for document in outcome.documents] == [1, 2]
    assert "Best: io-threads=" in outcome.stderr


def test_a_series_is_watched_and_stopped_in_its_pause(home, runs, tmp_path):
    series = start(*TINY_COMMAND, "--target", tmp_path, "--loops=3", "--inter-option-delay=1h")
    try:
        folder = wait_for_state(home, lambda state: state.ended)
        watcher = start("runs", "watch", "--json")
        assert json.loads(watcher.stdout.readline())["id"] == folder.id
        assert "no further run starts" in runs("stop")
        assert (finish(series).code, finish(watcher).code) == (130, 0)
    finally:
        series.kill()
    assert list_folders([home]) == [folder]


def test_a_stopped_run_is_partial_for_its_watcher_too(home, runs, tmp_path):
    process = start(*TINY_COMMAND[:-1], "--time-between-checkpoints=1h", "--target", tmp_path / "d")
    try:
        folder = wait_for_state(home, lambda state: state.steps)
        assert "running" in runs("list")
        assert json.loads(runs("stop", folder.id, "--json"))["status"] == "stopped"
        assert finish(process).code == 130
    finally:
        process.kill()
    assert "STOPPED, figures are partial" in runs("watch", "latest", "--no-ui", code=130)


KV = {"model": "tiny-1b", "num_users": 2, "gpu_mem_gb": 0, "cpu_mem_gb": 0}
TRACE = "Timestamp,Operation,Object_Size_Bytes,Tier,Key,Phase\n" + "".join(
    f"{n / 100},{'Read' if n > 3 else 'Write'},65536,Tier-2,k{n % 4},Prefill\n" for n in range(12)
)
WORKLOADS = {
    "kvcache": (KV | {"max_requests": 1, "generation_mode": "none"}, "tokens_per_second"),
    "kvcache-replay": ({"trace": "trace.csv"}, "read_p50_seconds"),
    "objects": ({"num_objects": 8, "object_size": "64KiB", "num_processes": 1}, "reads_per_second"),
    "checkpointing": (
        TINY | {"num_processes": None, "save_layout": "tp=1", "restore_layout": "tp=2"},
        "restore_seconds",
    ),
}


@pytest.mark.parametrize("workload", WORKLOADS)
def test_every_workload_is_shown_compared_and_exported(home, runs, tmp_path, workload):
    Path("trace.csv").write_text(TRACE)
    settings, own_figure = WORKLOADS[workload]
    run_workload(workload, home, **settings, target=tmp_path / "data")
    assert "Storage bandwidth over time" in runs("show", "--verbose")
    document = json.loads(runs("compare", "latest", "latest", "--fail-below=1", "--json", code=1))
    keys = {row["key"] for row in document["sections"][0]["rows"]}
    assert {"write_bytes_per_second", own_figure} <= keys
    for kind in ("html", "xlsx", "csv"):
        runs("export", "latest", "-o", f"out.{kind}")
    assert own_figure in Path("out.csv").read_text()
    assert "pre" not in Page("out.html").tags


def test_a_modelled_run_cannot_pass_the_gate(home, runs):
    run_workload("kvcache", home, **KV, duration=2, io_trace_log="ops.csv")
    assert "no measured figure" in runs("compare", "latest", "latest", "--fail-below=0.5", code=1)
