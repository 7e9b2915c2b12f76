import json
import threading

from storagebench_tui.screens import check
from tests.app.driving import drive, text_of, toasts, until, until_shown
from tests.submission.trees import Tree, replace


async def open_folder(app, pilot, path):
    await pilot.press("4", "o")
    await until_shown(pilot, "Check a folder")
    app.screen.query_one("Input").value = f"'{path}'"
    await pilot.press("enter")


def small_tree(tmp_path):
    tree, writer = Tree.empty(tmp_path / "[b]é")
    return tree, writer.training("unet3d")


def test_the_empty_screen_offers_the_example_and_a_small_terminal_reads_it():
    async def journey(app, pilot):
        await pilot.press("4")
        await until_shown(pilot, "Try the example")
        await pilot.press("down", "enter")
        await until_shown(pilot, "INVALID  3 failed", "A log file is missing.", "UNCHECKED")
        await pilot.press("down", "enter")
        await until_shown(pilot, "Expected  90", "Found     87.3", "Fix: Run fewer", "Rule 3.3.2")
        await pilot.press("escape", "slash", *"fsync", "enter")
        await until_shown(pilot, "1 cause", "without fsync")
        assert "A log file" not in text_of(app)

    drive(journey, size=(80, 24))


def test_a_recheck_keeps_the_cursor_and_an_export_follows_it(tmp_path):
    tree, runs = small_tree(tmp_path)
    for run in runs[:2]:
        (run / "dlio.log").unlink()

    async def journey(app, pilot):
        await open_folder(app, pilot, tree.system / "training/unet3d/run")
        await until_shown(pilot, "2 failed", "2 x A log file is missing.", "[b]é")
        await pilot.press("escape", "down", "down")
        await until_shown(pilot, f"Findings in {runs[1].name}")
        replace(runs[1] / "dlio.log", "")
        await pilot.press("ctrl+r")
        await until_shown(pilot, "1 failed", f"Findings in {runs[1].name}", "Nothing here failed")
        await pilot.press("p")
        await until_shown(pilot, "PASS")
        await pilot.press("e")
        await until_shown(pilot, "Export the report")
        app.screen.query_one("Input").value = str(tmp_path / "report.json")
        await pilot.press("enter")
        await until(pilot, lambda: any("Wrote" in note for note in toasts(app)))

    drive(journey)
    assert json.loads((tmp_path / "report.json").read_text())["counts"]["fail"] == 1


def test_another_edition_and_then_a_folder_that_is_refused(tmp_path):
    tree, _ = small_tree(tmp_path)

    async def journey(app, pilot):
        await open_folder(app, pilot, tree.root)
        await until_shown(pilot, "VALID  0 failed", "v3.0 rules (detected)")
        await pilot.press("v", "down", "enter")
        await until_shown(pilot, "INVALID", "v2.0 rules (given)")
        await open_folder(app, pilot, tmp_path / "absent")
        await until_shown(pilot, "Cannot open", "Open a folder")
        assert "VALID" not in text_of(app)

    drive(journey)


def test_a_long_check_shows_progress_and_can_be_cancelled(tmp_path, monkeypatch):
    tree, _ = small_tree(tmp_path)
    go_on, real_check, seen = threading.Event(), check.check_submission, []

    def stalling(path, edition, progress):
        def advance(done, total):
            seen.append(done)
            progress(done, total)
            if done == 3:
                go_on.wait(120)

        return real_check(path, edition, progress=advance)

    monkeypatch.setattr(check, "check_submission", stalling)

    async def journey(app, pilot):
        await open_folder(app, pilot, tree.root)
        await until_shown(pilot, "CHECKING", "3 of 8 runs")
        await pilot.press("escape")
        go_on.set()
        await app.workers.wait_for_complete()
        assert "CHECKING" not in text_of(app) and "VALID" not in text_of(app)

    drive(journey)
    assert seen == [1, 2, 3, 4]
