import pytest

from storagebench_tui import themes
from storagebench_tui.app import StorageBenchApp
from storagebench_tui.screens.help import described_bindings
from storagebench_tui.widgets.tab_bar import MODES
from tests.app.driving import drive, text_of, toasts, until, until_shown


@pytest.mark.parametrize("no_color", [False, True])
def test_every_screen_opens_at_80_by_24_with_help_for_its_keys(no_color, monkeypatch):
    if no_color:
        monkeypatch.setenv("NO_COLOR", "1")

    async def journey(app, pilot):
        for number, mode in enumerate(MODES, 1):
            await app.action_show(mode)
            await until_shown(pilot, f"{number} {mode.title()}", "Help")
            assert app.screen.HELP
            assert described_bindings(app.screen)
            await pilot.press("f1")
            await until_shown(pilot, f"Help: {mode.title()}")
            await pilot.press("escape")

    drive(journey, size=(80, 24))


def test_help_and_quit_keep_their_place_when_the_keys_do_not_fit(finished):
    async def journey(app, pilot):
        await app.open_result(finished("checkpointing"))
        await until_shown(pilot, "is saved in", "esc Back", "d Clean  ? Help  q Quit")
        await pilot.press("escape", "space")
        await until_shown(pilot, "1 marked", "space Mark", "d Clean")
        await pilot.resize_terminal(80, 24)
        await until_shown(pilot, "r Rerun", "\n d Clean  ? Help  q Quit")
        await pilot.resize_terminal(40, 24)
        await until(pilot, lambda: "d Clean" not in text_of(app))
        await until_shown(pilot, "e Export", "? Help  q Quit")

    drive(journey)


def test_a_click_on_a_key_presses_it():
    async def journey(app, pilot):
        await until_shown(pilot, "? Help")
        column = text_of(app).splitlines()[-1].index("Help")
        await pilot.click("KeyBar", offset=(column, 0))
        await until_shown(pilot, "Help: Run")

    drive(journey)


def test_live_without_a_run_says_what_to_do():
    async def journey(app, pilot):
        await pilot.press("2")
        await until_shown(pilot, "Start a run on the Run screen")
        await pilot.press(*"x[] nbrvy", "enter", "a")
        await until(pilot, lambda: toasts(app) == ["No run is going on."])

    drive(journey)


def test_the_theme_is_switched_from_the_palette_and_remembered():
    async def journey(app, pilot):
        await pilot.press("ctrl+p")
        await until_shown(pilot, "Start  (^r)")
        await pilot.press(*"light or")
        await until(pilot, lambda: "Light or dark" in text_of(app) and "(^r)" not in text_of(app))
        await pilot.press("enter")
        await until(pilot, lambda: not app.current_theme.dark)
        return app.ansi_theme.background_color.hex

    assert drive(journey) == themes.LIGHT.background
    assert StorageBenchApp().theme == themes.LIGHT.name


def test_names_and_descriptions_that_look_like_markup_stay_text(own_preset):
    own_preset("[red]x", 'description = "[/b] \\u001b[31m"\n[[run]]\nworkload = "objects"')

    async def journey(app, pilot):
        await pilot.press("up")
        await until_shown(pilot, "▸ [red]x", "─ [red]x ─", r"[/b] \x1b[31m")
        await pilot.press("ctrl+p", *"red]")
        await until_shown(pilot, "Preset [red]x")

    drive(journey)


def test_a_fault_in_an_action_or_a_handler_does_not_close_the_app(monkeypatch):
    async def journey(app, pilot):
        monkeypatch.setattr(app, "action_flip_theme", lambda: 1 / 0)
        await pilot.press("ctrl+t")
        app.screen.call_later(lambda: 1 / 0)
        await until(pilot, lambda: len(toasts(app)) == 2)
        assert all("ZeroDivisionError" in toast for toast in toasts(app))
        await pilot.press("escape")
        await until(pilot, lambda: not toasts(app))
        await pilot.press("f1")
        await until_shown(pilot, "Help: Run", "Save as a preset", "Plan: enlarge the plan")

    drive(journey, faults=2)
