"""Stored results of every workload keep their JSON, their CSV row and their own report.
`--help` keeps its text.

After a change that is meant, run this with UPDATE_GOLDEN=1 and read the difference.
"""

import json
import os
from pathlib import Path

import pytest

from storagebench.errors import Refused, RunFailed
from storagebench.runs.record.figures import figures_of, headline_figures
from storagebench.runs.stored.history import select
from storagebench.workloads import command_groups, find_workload
from storagebench_tui.cli.main import run
from storagebench_tui.cli.terminal import Terminal, print_report
from storagebench_tui.report.blocks import draw_all

GOLDEN = Path(__file__).with_name("golden")
each_result = pytest.mark.parametrize("path", sorted(GOLDEN.glob("*.json")), ids=lambda p: p.stem)


def holds(new, old):
    """Fields may be added, but none may go or change."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


def assert_golden(shown, golden):
    if os.environ.get("UPDATE_GOLDEN"):
        golden.write_text(shown)
    assert shown == golden.read_text()


@each_result
def test_the_json_keeps_every_field(path, capsys):
    run(["runs", "show", str(path), "--json"])
    assert holds(json.loads(capsys.readouterr().out), json.loads(path.read_text()))


@each_result
def test_the_csv_and_the_workloads_report(path, capsys):
    (result,) = select(str(path), []).results
    workload = find_workload(result.workload).workload
    run(["runs", "export", str(path), "--format", "csv"])
    print_report(Terminal().out, draw_all(workload.report(result, workload.details(result))))
    assert_golden(capsys.readouterr().out, path.with_suffix(".txt"))


def test_the_help_of_each_command_group(capsys, monkeypatch):
    """Single commands' flags are pinned by docs/options.md."""
    monkeypatch.setenv("COLUMNS", "100")
    for words in ([], *([group] for group in command_groups()), ["presets"], ["runs"]):
        run([*words, "--help"])
    assert_golden(capsys.readouterr().out, GOLDEN / "help.txt")


def test_details_that_do_not_fit_are_damage(tmp_path):
    document = json.loads((GOLDEN / "objects.json").read_text())
    document["details"]["first_byte_of"] = 7
    (path := tmp_path / "run.json").write_text(json.dumps(document))
    with pytest.raises(Refused, match="is damaged"):
        run(["runs", "show", str(path)])


def test_a_fault_in_our_report_is_not_called_damage(monkeypatch):
    monkeypatch.setattr(find_workload("objects").workload, "report", lambda *_: {}["missing"])
    with pytest.raises(RunFailed, match=r"Cannot report on .*KeyError"):
        run(["runs", "show", str(GOLDEN / "objects.json")])


@each_result
def test_a_list_shows_the_same_headline_figures_as_a_comparison(path):
    (result,) = select(str(path), []).results
    details = find_workload(result.workload).workload.details(result)
    expected = [(metric, value) for metric, value in figures_of(result).items() if metric.headline]
    assert list(headline_figures(result, details).items()) == expected
