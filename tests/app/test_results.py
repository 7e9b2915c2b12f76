"""The Results screen, by its keys."""

from pathlib import Path

import pytest

from storagebench.runs.setup.request import default_results_dir
from storagebench.runs.stored.history import list_folders
from storagebench_tui.app import StorageBenchApp
from tests.app.driving import drive, text_of, toasts, until, until_shown
from tests.product import run_workload
from tests.runs.stored import TINY, run_id, store_repeats, store_run, store_sweep

SIZES = [(80, 24), (120, 36)]


def store_history(results_dir):
    (results_dir / run_id(1)).mkdir(parents=True)
    store_run(results_dir, run_id(2), status="stopped")
    store_repeats(results_dir, 3, [1.9, 2, 2.1])
    store_sweep(results_dir, 4, {1: [1, 1.1], 4: [3.2, 3.3], 16: [3.3, 3.4]})
    store_run(results_dir, run_id(5), 3, io_threads=8, labels={"system": "[b]array-2"})


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return default_results_dir()


def test_without_runs_it_says_how_to_make_one(home):
    async def journey(app, pilot):
        await pilot.press("3")
        await until_shown(pilot, "No runs yet", "ctrl+r")
        await pilot.press("space", "c", "e", "p", "r", "enter", "down", "end")
        assert (len(app.screen_stack), toasts(app)) == (1, [])

    drive(journey)


def test_filter_open_and_compare(home):
    store_history(home)

    async def journey(app, pilot):
        await pilot.press("3")
        await until_shown(pilot, "12 runs", "[b]array-2")
        await pilot.press("end", "enter")
        await until_shown(pilot, "holds no readable run")
        await pilot.press("escape", "slash", *"zz")
        await until_shown(pilot, "No run fits")
        await pilot.press("escape", "slash", *"stopped", "enter", "enter")
        await until_shown(pilot, "STOPPED, figures are partial", f"runs show {run_id(2)}")
        await pilot.press("escape", "escape", *"kkkk", "space", "home", "c")
        await until_shown(pilot, "B is better", "(1.50x)", "io-threads")
        await pilot.press("y")
        assert app.clipboard == f"storagebench-tui runs compare {run_id(3)} {run_id(5)}"

    drive(journey, (80, 24))


def test_export_asks_before_it_replaces_a_file(home):
    store_run(home, run_id(1))
    page = Path(f"{run_id(1)}.html")
    page.write_text("mine")

    async def journey(app, pilot):
        await pilot.press("3")
        await until_shown(pilot, "Completed")
        await pilot.press("e", "enter", *"no/a.html", "enter")
        await until_shown(pilot, "There is no folder")
        await pilot.press("escape", "e", "enter", "enter")
        await until_shown(pilot, "That file exists")
        await pilot.press("enter")
        assert page.read_text() == "mine"
        await pilot.press("e", "enter", "enter", "down", "enter")
        await until_shown(pilot, "Wrote", f"runs export {run_id(1)} --format html")

    drive(journey)
    assert "<svg" in page.read_text()


def test_a_real_run_is_replayed_run_again_and_cleaned_up(home, tmp_path):
    target = tmp_path / "data"
    first = run_workload("checkpointing", home, **TINY, target=target, keep_data=True)

    async def journey(app, pilot):
        await pilot.press("3")
        await until_shown(pilot, "Completed")
        await pilot.press("p")
        await until(pilot, lambda: app.current_mode == "live")
        assert f"storagebench-tui runs watch {first.id}" in toasts(app)
        await pilot.press("3", "r")
        await until_shown(pilot, "Run it again", "--preset")
        await pilot.press("down", "enter")
        await until(pilot, lambda: app.launched and not app.is_running_batch)
        assert list_folders([home])[1].result().spec == first.spec
        await pilot.press("3")
        await until_shown(pilot, "2 runs")
        for answer, folders_left in (((), 2), (("down",), 0)):
            await pilot.press("d", "down", "enter")
            await until_shown(pilot, "Remove this data?")
            await pilot.press(*answer, "enter")
            await until_shown(pilot, "REMOVED" if answer else "FOUND")
            assert len(list(target.iterdir())) == folders_left
        assert "runs clean --yes" in text_of(app)

    drive(journey)


def test_another_results_folder_can_be_opened(home):
    store_run(Path("other").absolute(), run_id(1))

    async def journey(app, pilot):
        await pilot.press("3", "o", *"other", "enter")
        await until_shown(pilot, "(2.00 GiB/s)")
        await pilot.press("end")
        await until_shown(pilot, "Press m for more")
        await pilot.press("m")
        await pilot.pause()
        await pilot.press("end")
        await until_shown(pilot, "Version")
        await pilot.press("y")
        assert app.clipboard.endswith(f"/other/{run_id(1)}")

    drive(journey)


VIEWS = {
    "history": ([], "12 runs"),
    "run": (["enter"], "(3.00 GiB/s)"),
    "sweep": (["down", "enter"], "io-threads=16 is best"),
    "comparison": ([*"j" * 8, "space", "home", "c"], "B is better"),
}


@pytest.mark.parametrize("size", SIZES, ids=["80x24", "120x36"])
@pytest.mark.parametrize("view", VIEWS)
def test_how_it_looks(home, snap_compare, view, size):
    # A relative folder, as its path is on the screen.
    store_history(Path("runs"))
    app = StorageBenchApp()
    app.results_dirs = [Path("runs")]
    keys, words = VIEWS[view]

    async def open_view(pilot):
        await pilot.press("3")
        await until_shown(pilot, "12 runs", "runs show")
        await pilot.press(*keys)
        await until_shown(pilot, words)
        await app.workers.wait_for_complete()

    assert snap_compare(app, terminal_size=size, run_before=open_view)


def test_without_colour_a_report_still_tells_its_series_apart(home, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    store_run(home, run_id(1))

    async def journey(app, pilot):
        await pilot.press("3")
        await until_shown(pilot, "▸", "█ write  ▒ read")

    drive(journey)
