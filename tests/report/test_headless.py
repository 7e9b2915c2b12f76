import io

import pytest
from rich.console import Console

from storagebench.checks import Finding
from storagebench.runs.record.state import RunState
from storagebench.runs.running.merger import Merger
from storagebench_tui.report.blocks import draw_all
from storagebench_tui.report.plan import plan_section
from storagebench_tui.report.progress import progress_line
from storagebench_tui.report.result import result_blocks, status
from tests.runs.synthetic import STEP_BYTES, heartbeat, started_event
from tests.stored.test_format1 import RUN

PATH = "/mnt" + "/a folder with spaces" * 6


@pytest.mark.parametrize(("kind", "times"), [("result", 4), ("plan", 2)])
def test_no_path_is_broken_across_lines_and_all_else_fits(kind, times):
    result = RUN.result()
    findings = [Finding(rule="", outcome="warning", message=f"See {PATH}."), *result.findings]
    targets = [result.plan.targets[0].model_copy(update={"location": PATH})]
    plan = result.plan.model_copy(update={"targets": targets, "findings": findings})
    failed = {"plan": plan, "findings": findings, "partial": True, "error": f"Lost {PATH}."}
    result = result.model_copy(update=failed)
    blocks = result_blocks(result, PATH) if kind == "result" else [plan_section(plan)]
    report = draw_all(blocks, with_details=False, whole_paths=True)
    Console(file=(shown := io.StringIO()), width=80).print(report, crop=False)
    assert shown.getvalue().count(PATH) == times
    assert all(len(line) <= 80 for line in shown.getvalue().splitlines() if PATH not in line)


def test_a_rule_that_warned_in_one_phase_is_not_counted_as_passed():
    outcomes = (("unsteady", "pass"), ("unsteady", "warning"), ("space", "pass"))
    findings = [Finding(rule=rule, outcome=outcome, message="M.") for rule, outcome in outcomes]
    result = RUN.result().model_copy(update={"findings": findings, "expected_warnings": []})
    assert status(result).text == "Completed, with 1 warning; 1 check passed."


def test_the_progress_line_has_a_rate_only_while_a_step_is_timed():
    state, merger = RunState(started_event(ranks=1, steps=2)), Merger(1)
    merger.host_of[0] = "host"
    half = {"storage.write.bytes": STEP_BYTES // 2}
    merger.add(heartbeat(0, 0, 0.25, half, done=False), 5)
    state.apply(merger.sample(5))
    assert progress_line(state) == "00:05  25%  write 1/2  2.00 GiB/s so far"
    step = merger.add(heartbeat(0, 0, 0.5, half), 5.25)
    state.apply(merger.sample(5.25))
    state.apply(step)
    assert "/s" not in progress_line(state)
