"""Driving the app by its keys, and reading what it shows."""

import asyncio
import time

from storagebench_tui.app import StorageBenchApp
from tests.product import WAIT_SECONDS


def drive(journey, size=(120, 36), app=None, faults=0):
    """Runs `await journey(app, pilot)` and returns its value. Leaves no run behind."""

    async def run():
        driven = app or StorageBenchApp(mode="run")
        complaints, show_error = [], driven.show_error
        driven.show_error = lambda message: (complaints.append(message), show_error(message))
        try:
            async with driven.run_test(size=size, notifications=True) as pilot:
                await pilot.pause()
                value = await journey(driven, pilot)
                # The app survives its own faults, which a test must not.
                assert sum("Unexpected" in note for note in complaints) == faults, complaints
                assert not driven.is_running or "Cannot be drawn" not in text_of(driven)
                return value
        finally:
            if driven.is_running_batch:
                driven.launched.stop()

    return asyncio.run(run())


async def until(pilot, condition):
    deadline = time.monotonic() + WAIT_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, f"never held; the screen shows\n{text_of(pilot.app)}"
        assert pilot.app.is_running, "the app has closed"
        await asyncio.sleep(0.05)
    return value


def toasts(app):
    return [note.message for note in app._notifications]


def text_of(app):
    return "\n".join(strip.text for strip in app.screen._compositor.render_strips())


async def until_shown(pilot, *texts):
    def shown():
        screen = text_of(pilot.app)
        assert "Cannot be drawn" not in screen, screen
        return all(text in screen for text in texts)

    await until(pilot, shown)
