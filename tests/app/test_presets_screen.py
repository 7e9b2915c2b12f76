import contextlib
import sys

import psutil
import pytest
from textual.widgets import TextArea

from storagebench.runs.setup.hardware import load_profile
from storagebench.runs.setup.preset_files import bundled_folder, user_folder
from storagebench_tui.screens.presets import File, examine
from tests.app import tiny
from tests.app.driving import drive, toasts, until, until_shown

SMALL = "# kept\n" + tiny.preset(checkpointing=tiny.CHECKPOINTING)


async def edit(pilot, name):
    pilot.app.edit_preset(name)
    await until_shown(pilot, f"{name}.toml")
    return pilot.app.screen.query_one(TextArea)


def test_saving_a_bundled_preset_makes_a_copy_with_its_comments():
    original = (bundled_folder() / "quickstart.toml").read_text()

    async def journey(app, pilot):
        await edit(pilot, "quickstart")
        await pilot.press(*"# hi", "enter")
        await until_shown(pilot, "unsaved", "READY")
        await pilot.press("ctrl+s", "enter")
        await until_shown(pilot, "▸ my-quickstart", "my-quickstart.toml")
        await pilot.press("ctrl+r")
        await until(pilot, lambda: app.current_mode == "run")
        await until_shown(pilot, "▸ my-quickstart", "checkpoint-size")

    drive(journey)
    assert (user_folder() / "my-quickstart.toml").read_text() == "# hi\n" + original
    assert (bundled_folder() / "quickstart.toml").read_text() == original


def test_an_error_names_its_line_and_key_and_unsaved_work_is_not_lost(own_preset):
    path = own_preset("small", SMALL)

    async def journey(app, pilot):
        editor = await edit(pilot, "small")
        editor.insert('chunk-sise = "1MiB"\n', (4, 0))
        await until_shown(pilot, "▲ line 5: There is no setting chunk-sise", "BLOCKED")
        await pilot.press("ctrl+g")
        assert editor.cursor_location == (4, 0)
        await pilot.press("escape", "down", "up")
        await until_shown(pilot, "▸ small *", "chunk-sise =")
        await pilot.press("q")
        await until_shown(pilot, "Changes are not saved")
        await pilot.press("enter", "u")
        await until_shown(pilot, "READY")
        await pilot.press("q")
        assert app.return_code == 0

    drive(journey)
    assert path.read_text() == SMALL


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ('[[run]]\nworkload = "kvcache"\nnum-users = -1', 3),
        ('[[run]]\nworkload = "kvcache"\n\nmodel = "none-such"', 4),
        ("[[run]]\nworkload = ", 2),
        ('[[run]]\nworkload = "backup"', 2),
    ],
)
def test_faults_of_syntax_settings_and_planning_all_have_a_line(text, line):
    assert examine(File("preset", "x"), text + "\n").line == line


def test_a_profile_of_this_machine_can_be_saved_used_and_deleted():
    async def journey(app, pilot):
        await pilot.press("5", "m")
        await until_shown(pilot, "this-machine.toml", "READY")
        await pilot.press("ctrl+s", "enter")
        await until_shown(pilot, "YOUR HARDWARE", "yours")
        values = load_profile("this-machine").values
        await pilot.press("escape", "delete", "down", "enter")
        await until(pilot, lambda: not list(user_folder("hardware profile").iterdir()))
        return values

    memory_gib = psutil.virtual_memory().total / (1 << 30)
    assert drive(journey)["client-host-memory-in-gb"] == pytest.approx(memory_gib, abs=0.06)


def test_an_outside_editor_changes_the_text_unless_it_fails(own_preset, monkeypatch):
    path = own_preset("small", SMALL.replace("\n", "\r\n").encode("utf-16"))
    append = "import sys; open(sys.argv[1], 'a').write('seed = 7')"

    async def journey(app, pilot):
        monkeypatch.setattr(app, "suspend", contextlib.nullcontext)
        await edit(pilot, "small")
        monkeypatch.setenv("VISUAL", "false")
        await pilot.press("escape", "e")
        assert toasts(app)[0].startswith("false ended with code 1")
        monkeypatch.setenv("VISUAL", f'{sys.executable} -c "{append}"')
        await pilot.press("e")
        await until_shown(pilot, "seed = 7", "unsaved")
        await pilot.press("ctrl+s")

    drive(journey)
    assert path.read_text() == SMALL + "seed = 7"


def test_a_file_that_cannot_be_read_is_not_overwritten(own_preset):
    path = own_preset("huge", "#" * 300_000)

    async def journey(app, pilot):
        await edit(pilot, "huge")
        await until_shown(pilot, "BLOCKED")
        await pilot.press("x", "ctrl+s")
        assert "cannot be read" in toasts(app)[0]

    drive(journey)
    assert path.stat().st_size == 300_000
