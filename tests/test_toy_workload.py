"""A workload needs its own folder and one registry entry, and nothing else."""

import json
import os
import re
from pathlib import Path

import pytest

import storagebench
from storagebench.errors import Refused
from storagebench.runs.record.folder import RunFolder
from storagebench.workloads import WORKLOADS
from storagebench_tui.app import StorageBenchApp
from storagebench_tui.cli.main import run
from storagebench_tui.watch import Watch
from tests.app.driving import drive, until_shown
from tests.toy import ENTRY

TESTS = Path(__file__).parent


@pytest.fixture(autouse=True)
def registered(monkeypatch, tmp_path):
    monkeypatch.setitem(WORKLOADS, ENTRY.name, ENTRY)
    monkeypatch.setenv("PYTHONPATH", f"{TESTS / 'toy' / 'site'}{os.pathsep}{TESTS.parent}")
    monkeypatch.chdir(tmp_path)
    Path("wall.toml").write_text('format = 1\n[[run]]\nworkload = "toy"\nbricks = 5\n')


@pytest.fixture
def output_of(capsys):
    def call(line):
        assert run(line.split()) == 0
        return capsys.readouterr().out

    return call


def test_it_runs_reports_compares_exports_and_shows_live(output_of, tmp_path):
    assert "Write some bricks." in output_of("--help")
    first = json.loads(output_of("toy run --yard data --results-dir runs --json"))
    assert first["details"] == {"laid": 3}
    output_of("--preset wall.toml --target data --results-dir runs --no-ui")

    def runs(words):
        return output_of(f"runs {words} --results-dir runs")

    assert re.search(r"\[north\] +5", runs("show latest"))
    assert re.search(r"toy 3 bricks +[\d.]+ \S+/s +-", runs("list"))
    assert "bricks laid" in runs("compare previous latest").lower()
    assert "bricks_laid" in runs("export latest --format csv")
    assert "[north]" in runs("export latest --format html -o -")

    async def journey(app, pilot):
        await pilot.press("end")
        await until_shown(pilot, "Walls", "Mason", "Laid", "laying")

    drive(journey, app=StorageBenchApp(Watch([RunFolder(tmp_path / "runs" / first["id"])])))


def test_its_command_takes_presets_and_sweeps_and_has_a_python_twin(output_of):
    assert json.loads(output_of("toy price --preset wall.toml --cost 3 --json")) == {"total": 15}
    prices = storagebench.ask("toy price", sweep=["cost=1,10", "bricks=2,3"])
    assert [price.total for price in prices] == [2, 3, 20, 30]


def test_its_command_writes_files(output_of):
    for name in ("a.csv", "a.html", "a.json", "a.xlsx"):
        assert "They cost <30>." in output_of(f"toy price --sweep cost=1,10 --output {name}")
    assert Path("a.csv").read_text() == "sweep.cost,total\n1,3\n10,30\n"
    assert Path("a.json").read_text() == '{"total":3}\n{"total":30}\n'
    assert Path("a.html").read_text().count("<svg") == 2
    assert "They cost &lt;30&gt;." in Path("a.html").read_text()
    assert Path("a.xlsx").read_bytes().startswith(b"PK")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--output a.txt", "does not tell the format"),
        ("--output missing/a.csv", "folder is missing"),
        ("--preset wall.toml --output link.json", "would overwrite"),
        ("--sweep yard=a,b", "no --yard to sweep"),
        ("--cost 1 --sweep cost=1,2", "both given and swept"),
        ("--bricks 0", "bricks cannot be"),
    ],
)
def test_its_command_refuses_before_it_answers(flags, words, capsys):
    Path("link.json").symlink_to("wall.toml")
    with pytest.raises(Refused, match=words):
        run(["toy", "price", *flags.split()])
    assert not capsys.readouterr().out
