import os
import shutil
import signal

import pytest

from storagebench.runs.record.folder import RunFolder
from storagebench.runs.running.batch import Batch
from storagebench.runs.running.detached import DetachedBatch
from storagebench.runs.setup.presets import Preset
from storagebench_tui.app import StorageBenchApp
from storagebench_tui.watch import Watch
from tests.app import tiny
from tests.app.driving import drive, text_of, until, until_shown
from tests.product import wait_for


def launch(settings):
    return DetachedBatch(Batch.of(Preset.of_workload("checkpointing").requests(settings)))


def watching(launched):
    return StorageBenchApp(Watch(launched.batch.folders, launched))


def has_written(app):
    frame = getattr(app.screen, "frame", None)
    return frame and frame.state.steps


def test_a_presets_runs_are_seen_one_by_one_and_then_all_their_results(own_preset):
    own_preset("both", tiny.preset(checkpointing=tiny.CHECKPOINTING, kvcache=tiny.KVCACHE))

    async def journey(app, pilot):
        app.edit_run("both")
        await until_shown(pilot, "▸ both", "READY")
        await pilot.press("ctrl+r")
        await until_shown(pilot, "Checkpoints", "run 1 of 2", "Slowest first")
        await until_shown(pilot, "━ Results ━", "checkpointing: llama3-8b", "kvcache: tiny-1b")
        await pilot.press("escape")
        await until_shown(pilot, "run 2 of 2", "COMPLETED", "GPU*", "demoted", "modelled")
        await pilot.press("n")
        await until_shown(pilot, "run 1 of 2", "read back as written")
        await pilot.press("enter")
        await until(pilot, lambda: app.current_mode == "results")
        return [folder.result() for folder in app.launched.batch.folders]

    results = drive(journey, size=(120, 70))
    assert [result.status for result in results] == ["completed"] * 2
    assert all(result.dashboard_cpu_seconds is not None for result in results)


def test_freeze_holds_the_view_and_stop_asks_first():
    launched = launch(tiny.ENDLESS)

    async def journey(app, pilot):
        await until(pilot, lambda: has_written(app))
        await pilot.press("space")
        live, held_t = app.screen, app.screen.frame.state.t
        await until(pilot, lambda: live.frame.last_t > held_t + 1)
        assert live.frame.state.t == held_t
        assert "FROZEN" in text_of(app)
        await pilot.press("space", "x", "escape")
        await until(pilot, lambda: live.frame.state.t > held_t)
        assert app.is_running_batch
        await pilot.press("1")
        await until_shown(pilot, "READY", "● running")
        await pilot.press("ctrl+r")
        await until_shown(pilot, "a second would spoil")
        app.clear_notifications()
        await pilot.press("2", "x", "enter")
        await until_shown(pilot, "STOPPED, figures are partial")

    drive(journey, app=watching(launched))
    assert launched.exit_code() == 130


def test_a_run_that_is_left_goes_on_and_the_next_launch_offers_it():
    launched = launch(tiny.ENDLESS)
    (folder,) = launched.batch.folders

    async def leave(app, pilot):
        await until(pilot, lambda: has_written(app))
        await pilot.press("q", "down", "enter")
        assert app.return_code == 0
        app.launched = None

    async def come_back(app, pilot):
        await until_shown(pilot, "A run is going on", folder.id)
        await pilot.press("enter")
        await until_shown(pilot, "UNTIMED", "write 1")
        await pilot.press("x", "enter")
        await until_shown(pilot, "STOPPED, figures are partial")

    try:
        drive(leave, app=watching(launched))
        assert folder.is_live()
        drive(come_back)
    finally:
        launched.stop()


def test_a_killed_supervisor_shows_as_lost():
    launched = launch(tiny.ENDLESS)

    async def journey(app, pilot):
        await until(pilot, lambda: has_written(app))
        os.kill(app.screen.frame.state.started.supervisor_pid, signal.SIGKILL)
        await until_shown(pilot, "LOST, figures are partial")

    drive(journey, app=watching(launched))
    assert launched.exit_code() == 3


def test_a_run_that_never_starts_says_why():
    launched = launch(tiny.CHECKPOINTING | {"checkpoint-size": "900TiB"})
    drive(
        lambda _, pilot: until_shown(pilot, "Needs 1.76 PiB", "Run screen"), app=watching(launched)
    )
    assert wait_for(launched.exit_code) == 2


def test_a_replay_plays_pauses_and_seeks(finished):
    folder = finished("checkpointing")

    async def journey(app, pilot):
        await until_shown(pilot, "REPLAY")
        live = app.screen
        await pilot.press("space", "end")
        await until_shown(pilot, "COMPLETED", "100%")
        assert live.frame.result.phases == folder.result().phases
        await pilot.press("[", "[")
        await until(pilot, lambda: live.frame.state.t < live.frame.last_t)
        assert live.frame.result.status == "running"
        await pilot.press("home")
        await until(pilot, lambda: not live.frame.state.steps)
        await pilot.press("space")
        await until_shown(pilot, "COMPLETED")

    drive(journey, app=StorageBenchApp(Watch([folder]), replay=True))


PANES = {
    "w": "Requests",
    "t": "p99",
    "b": "Storage bandwidth",
    "l": "Storage latency",
    "d": "Latency distribution",
    "c": "Network",
    "f": "━ Findings ━",
    "r": "kvcache: tiny-1b",
}


@pytest.mark.parametrize("no_color", [False, True])
def test_every_pane_is_within_reach_at_80_by_24(finished, no_color, monkeypatch):
    if no_color:
        monkeypatch.setenv("NO_COLOR", "1")

    async def journey(app, pilot):
        await until_shown(pilot, "Tiers", "Traffic", "PASS", "q Quit")
        assert ("[2 Live]" in text_of(app)) == ("▒ read" in text_of(app)) == no_color
        for key, title in PANES.items():
            await pilot.press(key)
            await until_shown(pilot, title, "esc Back", "q Quit")
        await pilot.press("escape")
        for size in ((20, 6), (200, 60)):
            await pilot.resize_terminal(*size)
        await until_shown(pilot, "Requests", "Client", "Latency distribution")

    drive(journey, size=(80, 24), app=StorageBenchApp(Watch([finished("kvcache")])))


@pytest.mark.parametrize(("kept_bytes", "shown"), [(0, "holds no readable run"), (-900, "LOST")])
def test_a_cut_log_is_shown_for_what_it_is(finished, tmp_path, kept_bytes, shown):
    copy = RunFolder(shutil.copytree(finished("checkpointing").path, tmp_path / "copy"))
    copy.result_path.unlink()
    copy.events_path.write_bytes(copy.events_path.read_bytes()[:kept_bytes])
    app = StorageBenchApp(Watch([copy]))
    drive(lambda _, pilot: until_shown(pilot, shown), size=(200, 30), app=app)
