"""Every report leads with its answer, in sentences."""

import io
import json
import re

import pytest
from rich.console import Console

from storagebench import read_result
from storagebench.checks import all_checks
from storagebench.harness.base import Workload
from storagebench.runs.checks import VERIFICATION
from storagebench.runs.record.answer import with_answer
from storagebench.runs.record.folder import RunFolder
from storagebench.runs.record.rates import stretches, untimed_spans
from storagebench.runs.record.state import RunState
from storagebench.runs.running.merger import Merger
from storagebench.runs.stored.compare import compare
from storagebench.runs.stored.history import select
from storagebench.runs.stored.listing import Listing
from storagebench.units import GIB
from storagebench.workloads import WORKLOADS
from storagebench_tui.cli.main import run
from storagebench_tui.cli.terminal import Terminal
from storagebench_tui.report.chart import Chart
from storagebench_tui.report.history import rates
from storagebench_tui.report.html import html_page
from storagebench_tui.report.result import result_blocks
from storagebench_tui.report.run_charts import bandwidth_curve
from tests.runs.stored import store_repeats
from tests.runs.synthetic import STEP_BYTES, heartbeat, started_event
from tests.stored.test_format1 import RUN
from tests.stored.test_golden import GOLDEN

ANSWERS = {
    "checkpoint": "A checkpoint of 4.00 MiB is saved in 3.95 ms (1011 MiB/s) and restored in "
    "1.54 ms (2.54 GiB/s).",
    "reshard": "A checkpoint of 8.00 MiB is saved in 14.0 ms (572 MiB/s) and restored on "
    "tp=1,pp=1,dp=2 in 35.6 ms, 0.98x the time on the same layout.",
    "kvcache": "The storage served this load's 1.30 GiB/s of reads and 303 MiB/s of writes.",
    "kvtrace": "The traffic came to a trace of 29 operations; no storage was measured.",
    "objects": "The storage wrote 1,112 objects a second (69.5 MiB/s) and read 4,970 objects a "
    "second (311 MiB/s).",
    "replay": "The storage kept up with the trace's 2.26 GiB/s of reads and 358 MiB/s of writes: "
    "I/O started up to 16.5 ms late.",
}


def golden(name):
    return select(str(GOLDEN / f"{name}.json"), [])


def lines_of(result, *, verbose=False):
    report = Terminal(verbose=verbose).draw(result_blocks(result))
    Console(file=(shown := io.StringIO()), width=80).print(report, crop=False)
    return shown.getvalue().splitlines()


def assert_fits_one_screen(result):
    """With a line to spare for the prompt. Only the warnings that its preset expects count."""
    usual = [
        finding
        for finding in result.findings
        if finding.outcome != "warning" or finding.rule in result.expected_warnings
    ]
    targets = [t.model_copy(update={"location": "/home/me/data"}) for t in result.plan.targets]
    plan = result.plan.model_copy(update={"targets": targets})
    lines = lines_of(result.model_copy(update={"findings": usual, "plan": plan}))
    assert len(lines) < 24 and max(map(len, lines)) <= 80, "\n".join(lines)


@pytest.mark.parametrize("name", ANSWERS)
def test_a_result_from_before_answers_gets_one_and_leads_with_it(name):
    assert "answer" not in json.loads((GOLDEN / f"{name}.json").read_text())
    (result,) = golden(name).results
    assert result.answer == ANSWERS[name]
    assert " ".join(" ".join(lines_of(result)).split()).startswith(result.answer)
    page = html_page([golden(name)], None)
    assert page.index("<h2") < page.index("<table") and result.id not in page.split("<section")[0]


@pytest.mark.parametrize("name", ANSWERS)
def test_no_report_shows_a_findings_id(name):
    (result,) = golden(name).results
    ids = {finding.rule for finding in result.findings if "-" in finding.rule} & set(all_checks())
    result = result.model_copy(update={"expected_warnings": sorted(ids)})
    words = set(re.findall(r"[\w-]+", " ".join(lines_of(result, verbose=True))))
    assert ids and not ids & words


@pytest.mark.parametrize("name", WORKLOADS)
def test_every_workload_has_an_answer_of_its_own(name):
    assert type(WORKLOADS[name].workload).answer is not Workload.answer


def test_the_list_marks_a_paced_rate_as_the_least_that_the_storage_can_do(tmp_path):
    shown = {}
    for name in ("kvcache", "checkpoint"):
        (folder := RunFolder(tmp_path / name)).path.mkdir()
        folder.save_result(golden(name).results[0])
        shown[name] = rates(Listing.of(folder))[0]
    assert shown == {"kvcache": "303+ MiB/s", "checkpoint": "1011 MiB/s"}


def test_a_run_folder_of_the_first_release_has_an_answer():
    assert read_result(RUN.path).answer.startswith("A checkpoint of ")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"status": "failed"}, "The run failed after .*, so there is no answer"),
        ({"status": "stopped", "phases": []}, "was stopped after .*, before anything was measured"),
        ({"status": "lost"}, "was cut off"),
        ({"findings": [VERIFICATION.flag("Wrong.")]}, "figures cannot be trusted"),
    ],
)
def test_a_run_that_went_wrong_claims_no_speed(change, words):
    (result,) = golden("checkpoint").results
    answer = with_answer(result.model_copy(update={"answer": "", **change})).answer
    assert re.search(words, answer) and "/s" not in answer


@pytest.mark.parametrize(
    ("speeds", "start"),
    [
        ([[2, 2.1, 1.9]], "Over 3 runs, the medians are write bandwidth 2.00 GiB/s ±5.0% and"),
        ([[2, 2.01], [1, 1.01]], "Against A, B is worse in write bandwidth (0.50x)"),
        ([[2, 2.1], [2.1, 2]], "Against A, B is within noise in write bandwidth and read"),
        ([[1, 3], [2, 4]], "Against A, B is perhaps ahead in write bandwidth (1.50x)"),
        ([[1, 3], [2, 4], [1, 2]], "Of the 3 compared, B is best, though not clearly, in write"),
    ],
)
def test_a_comparison_claims_only_what_the_repeats_show(tmp_path, speeds, start):
    names = [store_repeats(tmp_path, n + 1, one) for n, one in enumerate(speeds)]
    assert compare([select(name, [tmp_path]) for name in names]).answer.startswith(start)


def test_validate_leads_with_its_verdict_and_stays_short(capsys):
    assert run(["validate", "--example"]) == 1
    lines = capsys.readouterr().out.splitlines()
    assert lines[0].startswith("This is not valid for MLPerf Storage v3.0: ")
    assert len(lines) < 60


def test_a_step_shorter_than_a_sample_is_charted_at_its_own_rate():
    state, merger = RunState(started_event(ranks=1, steps=1)), Merger(1)
    merger.host_of[0] = "host"
    step = merger.add(heartbeat(0, 0, 0.125, {"storage.write.bytes": STEP_BYTES}), 20)
    state.apply(merger.sample(20))
    state.apply(step)
    (timed,) = (part for part in stretches(state, "storage") if part.is_timed)
    assert timed.rates == {"write": 8 * GIB, "read": 0}
    assert untimed_spans(state) == [(0, 19.875)]
    legend, top, *_ = (line.plain for line in Chart(bandwidth_curve(state)).lines(80, 9))
    assert "untimed" in legend and re.fullmatch("8.00 GiB/s ┤·+█", top)
