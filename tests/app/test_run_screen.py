import pytest
from textual.widgets import Input

from storagebench.runs.setup.preset_files import user_folder
from storagebench.runs.setup.presets import load_preset
from storagebench_tui.draft import Key
from storagebench_tui.widgets.fields import FieldRow
from tests.app import tiny
from tests.app.driving import drive, text_of, toasts, until, until_shown


async def open_preset(pilot, name):
    pilot.app.edit_run(name)
    # It may be on show already; the reload that was asked for must not come after an edit.
    await pilot.pause()
    await pilot.pause()
    await until_shown(pilot, f"▸ {name}", "READY")


async def type_into(pilot, scope, flag, text):
    await pilot.app.screen.focus_field(Key(scope, flag))
    await until(
        pilot,
        lambda: any(
            r.key.flag == flag and r.has_focus_within for r in pilot.app.screen.query(FieldRow)
        ),
    )
    pilot.app.focused.value = text
    await pilot.pause()


@pytest.fixture(autouse=True)
def small(own_preset):
    own_preset("small", tiny.preset(checkpointing=tiny.CHECKPOINTING))


def test_the_first_launch_offers_quickstart_with_its_plan_and_curve():
    async def journey(app, pilot):
        await until_shown(pilot, "▸ quickstart", "READY", "Write 3 x", "synthetic users ─")
        assert all(tier in text_of(app) for tier in ("GPU", "CPU", "Storage"))

    drive(journey)


def test_edit_by_keyboard_mend_an_error_copy_and_save():
    async def journey(app, pilot):
        await until_shown(pilot, "▸ quickstart")
        await pilot.press("slash", *"smal", "enter")
        await until_shown(pilot, "▸ small", "Write 2 x 4.00 MiB")
        await pilot.press("enter")
        while not any(
            r.key.flag == "checkpoint-size" and r.has_focus_within
            for r in app.screen.query(FieldRow)
        ):
            await pilot.press("down")
        await pilot.press(*"8x")
        await until_shown(pilot, "▲ checkpoint-size: '8x' is not a size", "BLOCKED")
        await pilot.press("ctrl+r")
        await until(pilot, lambda: toasts(app))
        assert app.launched is None
        app.clear_notifications()
        await pilot.press("backspace", "m")
        await until_shown(pilot, "Write 2 x 8.00 MiB", "READY", "checkpoint-size*")
        await pilot.press("escape", "y")
        assert app.clipboard == "storagebench-tui --preset small --checkpoint-size 8m"
        await pilot.press("escape", "ctrl+s", "enter")
        await until_shown(pilot, "You have a preset called small")
        await pilot.press("enter", *"b g", "enter")
        await until_shown(pilot, "'b g' cannot name a preset")
        await pilot.press(*"big", "enter")
        await until_shown(pilot, "▸ big")

    drive(journey, size=(80, 24))
    sizes = [load_preset(name).requests()[0].spec.checkpoint_size for name in ("small", "big")]
    assert sizes == [4 << 20, 8 << 20]


def test_an_empty_field_shows_what_the_plan_chose_for_it(own_preset):
    def placeholder(app, flag):
        return next(r.control.placeholder for r in app.screen.query(FieldRow) if r.key.flag == flag)

    async def journey(app, pilot):
        await open_preset(pilot, "small")
        await until(pilot, lambda: placeholder(app, "num-checkpoints-read") == "default: 2")
        await type_into(pilot, "checkpointing", "num-checkpoints-write", "")
        await until_shown(pilot, "Write 10 x", "num-checkpoints-write*  default: 10")
        await type_into(pilot, "checkpointing", "io-threads", "7")
        await until_shown(pilot, "num-buffers")
        await until(pilot, lambda: placeholder(app, "num-buffers") == "default: 9")
        await open_preset(pilot, "two")
        assert placeholder(app, "object-size") == "differs by run"

    own_preset("two", "\n".join(tiny.preset(objects={"object-size": n}) for n in (4096, 8192)))
    drive(journey)


def test_an_error_under_the_last_field_in_view_is_scrolled_into_view():
    async def journey(app, pilot):
        await until_shown(pilot, "▸ quickstart", "READY")
        await pilot.press("enter", *["down"] * 6, "x")
        await until_shown(pilot, "▸num-checkpoints-read*", "BLOCKED")
        row = next(row for row in app.screen.query(FieldRow) if row.has_focus_within)
        form = row.query_ancestor("Form")
        await until(pilot, lambda: row.size.height > 1 and row.region in form.region)

    drive(journey, size=(80, 24))


def test_no_plan_of_another_preset_is_shown_while_planning(monkeypatch):
    async def journey(app, pilot):
        await until_shown(pilot, "▸ quickstart", "Write 3 x")
        monkeypatch.setattr(app.screen, "_plan_now", lambda: None)
        await pilot.press("up")
        await until_shown(pilot, "─ small ─", "planning")
        assert "Write 3 x" not in text_of(app)

    drive(journey)


def test_a_blocker_disables_start_and_names_the_remedy():
    async def journey(app, pilot):
        await open_preset(pilot, "small")
        await type_into(pilot, "checkpointing", "checkpoint-size", "900TiB")
        await until_shown(pilot, "BLOCKED", "FAIL Needs", "Free some space")
        await pilot.press("ctrl+r")
        await app.workers.wait_for_complete()
        assert app.launched is None

    drive(journey, size=(160, 36))


def test_the_palette_unfolds_a_setting_and_edits_outlast_other_presets():
    async def journey(app, pilot):
        await open_preset(pilot, "small")
        await pilot.press("ctrl+p", *"chunk-size")
        await until(
            pilot,
            lambda: "Setting chunk-size" in text_of(app) and "Quit" not in text_of(app)[:-200],
        )
        await pilot.press("enter")
        await until_shown(pilot, "▸chunk-size", "Bytes in one I/O call")
        await pilot.press(*"1m", "escape", "down")
        await until_shown(pilot, "▸ quickstart")
        await pilot.press("up")
        await until_shown(pilot, "▸ small", "1 changed")
        await pilot.press("u")
        await until(pilot, lambda: "1 changed" not in text_of(app))

    drive(journey)


def test_a_hardware_profile_fills_the_fields_that_it_sets(own_preset):
    own_preset("bare", tiny.preset(kvcache={"duration": 1, "num-users": 1}))
    (user_folder() / "hardware").mkdir()
    (user_folder() / "hardware" / "0-mine.toml").write_text(
        'description = "[b]Mine"\ngpu-mem-gb = 77'
    )

    async def journey(app, pilot):
        app.edit_run("bare")
        await until_shown(pilot, "▸ bare", "gpu-mem-gb")
        await pilot.press("enter", "down", "right")
        await until_shown(pilot, "0-mine", "[b]Mine", "77 GiB GPU")
        assert "77" in [field.value for field in app.screen.query(Input)]

    drive(journey)


def test_a_broken_preset_says_where_and_leads_to_the_editor(own_preset):
    own_preset("broken", "[[run]]\nworkload = checkpointing\n")

    async def journey(app, pilot):
        app.edit_run("broken")
        await until_shown(pilot, "Press e to mend it", "BLOCKED")
        await pilot.press("ctrl+r", "y", "ctrl+s")
        assert len(toasts(app)) == 3
        assert all("line 2" in toast for toast in toasts(app))
        app.clear_notifications()
        await pilot.press("e")
        await until_shown(pilot, "broken.toml", "▲ line 2")

    drive(journey)


def test_a_stored_runs_spec_opens_ready_to_run_again(finished):
    folder = finished("checkpointing")

    async def journey(app, pilot):
        app.edit_run(str(folder.spec_path))
        await until_shown(pilot, "LOADED", folder.id, "Write 2 x 4.00 MiB", "READY")

    drive(journey)


def test_a_path_longer_than_its_field_stays_readable():
    async def journey(app, pilot):
        await open_preset(pilot, "small")
        await type_into(pilot, "", "target", "/mnt/" + "[long] é/" * 9)
        await until_shown(pilot, "target*")
        assert "[long] é" in text_of(app).partition("target*")[2].splitlines()[0]

    drive(journey, size=(80, 24))
