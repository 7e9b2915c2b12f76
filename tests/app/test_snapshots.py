"""The screens' layout, and only that. After a meant change: pytest tests/app --snapshot-update

`recorded/` holds the first seconds of two real runs: the log, and the figures that it gave then.
Presets, settings and plans are fixed here too, so that only a change to the app moves a picture.
These stand-ins say nothing of the figures, which the other tests of the app check on real runs.
"""

from pathlib import Path
from types import SimpleNamespace

import pytest

from storagebench.harness.result import Result
from storagebench.runs.record.folder import RunFolder
from storagebench.runs.setup import preset_files
from storagebench.runs.setup.options import RunOptions
from storagebench.workloads.checkpoint.spec import CheckpointSpec
from storagebench_tui import watch
from storagebench_tui.app import StorageBenchApp
from storagebench_tui.screens import run
from storagebench_tui.widgets import form, plan_view
from tests.app.driving import until_shown

RECORDED = Path(__file__).parent / "recorded"
SMALL, LARGE = (80, 24), (120, 36)
both_sizes = pytest.mark.parametrize("size", [SMALL, LARGE], ids=["80x24", "120x36"])
PRESET = """description = "A small checkpoint"
expected-warnings = ["scaled", "results-on-target"]

# Three checkpoints, written and read back.
[[run]]
workload = "checkpointing"
model = "llama3-8b"
checkpoint-size = "1GiB"
chunk-size = "4MiB"
"""
SECTIONS = {
    "Workload": ("model", "checkpoint-size"),
    "I/O": ("io-mode", "io-threads", "chunk-size"),
}


def recorded_figures(workload):
    return Result.model_validate_json((RECORDED / workload / "figures.json").read_text())


def showing(*texts, after=()):
    async def prepare(pilot):
        await until_shown(pilot, "Quit")
        await pilot.press(*after)
        await until_shown(pilot, *texts)

    return prepare


@pytest.fixture
def live(monkeypatch):
    def app(workload):
        figures = recorded_figures(workload)
        monkeypatch.setattr(watch, "build_result", lambda *_, **__: figures)
        monkeypatch.setattr(RunFolder, "is_live", lambda _: True)
        return StorageBenchApp(watch.Watch([RunFolder(RECORDED / workload)]))

    return app


@pytest.fixture
def fixed_choices(monkeypatch, tmp_path):
    (tmp_path / "hardware").mkdir()
    for name in ("quickstart", "ckpt-large", "hardware/8xh200"):
        (tmp_path / f"{name}.toml").write_text(PRESET)
    folders = {"preset": tmp_path, "hardware profile": tmp_path / "hardware"}
    monkeypatch.setattr(preset_files, "bundled_folder", folders.get)
    fields = CheckpointSpec.fields()
    sections = {title: {flag: fields[flag] for flag in flags} for title, flags in SECTIONS.items()}
    monkeypatch.setattr(CheckpointSpec, "sections", lambda: sections)
    monkeypatch.setattr(form, "_NOT_FIELDS", RunOptions.fields().keys() - {"repeat", "sweep"})
    monkeypatch.setattr(run, "WORKLOADS", ["checkpointing", "kvcache"])
    document = recorded_figures("checkpointing").plan

    def outlook(requests):
        plan = SimpleNamespace(spec=requests[0].spec, ranks=document.ranks, locations=())
        planned = SimpleNamespace(request=requests[0], plan=plan, document=document)
        return plan_view.PlanPreview(requests, [planned])

    monkeypatch.setattr(plan_view.PlanPreview, "of", outlook)


@both_sizes
@pytest.mark.parametrize("workload", ["checkpointing", "kvcache"])
def test_live(snap_compare, live, workload, size):
    assert snap_compare(live(workload), terminal_size=size, run_before=showing("Traffic", "Stop"))


def test_live_without_colour(snap_compare, live, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    assert snap_compare(live("kvcache"), terminal_size=LARGE, run_before=showing("Traffic", "Stop"))


def test_live_in_the_light_theme(snap_compare, live):
    prepare = showing("Traffic", "Stop", after=["ctrl+t"])
    assert snap_compare(live("kvcache"), terminal_size=SMALL, run_before=prepare)


@both_sizes
@pytest.mark.usefixtures("fixed_choices")
def test_run(snap_compare, size):
    app = StorageBenchApp(mode="run")
    assert snap_compare(app, terminal_size=size, run_before=showing("READY", "Quit"))


@both_sizes
def test_ask(snap_compare, size):
    assert snap_compare(StorageBenchApp(), terminal_size=size, run_before=showing("a few GiB"))


@both_sizes
@pytest.mark.usefixtures("fixed_choices")
def test_presets(snap_compare, size):
    prepare = showing("quickstart.toml", "READY", "$EDITOR", after=["5"])
    assert snap_compare(StorageBenchApp(), terminal_size=size, run_before=prepare)
