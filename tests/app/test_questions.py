"""From the opening screen to an answer, by keys alone."""

import shlex

import pytest

from storagebench.workloads import TOPICS
from storagebench_tui.app import StorageBenchApp
from storagebench_tui.draft import AdviceDraft, Draft, Key
from storagebench_tui.widgets.paths import complete_path
from tests.app import tiny
from tests.app.driving import drive, text_of, until, until_shown

KV_ADVICE, CHECKPOINT_ADVICE = (topic for topic in TOPICS if topic.command)


async def choose(pilot, topic):
    await until_shown(pilot, "What do you want to find out?")
    await pilot.press(*["down"] * TOPICS.index(topic), "enter")


async def answered(pilot):
    return (await until(pilot, lambda: getattr(pilot.app.screen, "answer", None))).document


@pytest.mark.parametrize("topic", [t for t in TOPICS if t.preset], ids=lambda topic: topic.preset)
def test_a_questions_preset_takes_its_first_values(topic):
    draft = Draft.of_preset(topic.preset)
    for flag, text in topic.inputs.items():
        draft = draft.edited(Key(draft.workloads[0], flag), text)
    assert draft.requests()
    assert all(f"--{flag}" in draft.command_line() for flag in topic.inputs)


def test_a_trace_takes_the_place_of_the_example_load():
    draft = AdviceDraft.of_topic(KV_ADVICE)
    assert draft.flags()["request-rate"] == "1"
    words = shlex.split(draft.edited(draft.key("request-trace"), "my trace.csv").command_line())
    assert words[-2:] == ["--request-trace", "my trace.csv"]
    assert not {"--request-rate", "--duration"} & {*words}


def test_kv_advice_comes_from_another_process():
    async def journey(app, pilot):
        await choose(pilot, KV_ADVICE)
        advice = await answered(pilot)
        await until_shown(pilot, advice.answer[:30], "RAM alone", "$ storagebench-tui kvcache")

    drive(journey, app=StorageBenchApp())


def test_advice_follows_edits_is_measured_and_exported(own_preset, tmp_path):
    own_preset("quickstart", tiny.preset(checkpointing=tiny.CHECKPOINTING))
    page = tmp_path / "page.html"

    async def journey(app, pilot):
        await choose(pilot, CHECKPOINT_ADVICE)
        await answered(pilot)
        await until_shown(pilot, "assumed: 10.0 GiB")
        await pilot.press("down", "down", *"7x")
        await until_shown(pilot, "▲")
        await pilot.press("backspace", *"GiB")
        assert "7.00 GiB/s" in (await answered(pilot)).answer
        await pilot.press("ctrl+r")
        await until_shown(pilot, "Name a folder")
        app.focused.value = str(tmp_path / "drive")
        await pilot.press("enter")
        await until(pilot, lambda: app.launched and not app.is_running_batch)
        await until_shown(pilot, "measured*")
        advice = await answered(pilot)
        origins = {one.flag: one.origin for one in advice.assumptions}
        assert origins["--write-speed"] == origins["--read-speed"] == "measured"
        await until_shown(pilot, "read-speed         measured: ")
        await pilot.press("e")
        await until_shown(pilot, "To which file?")
        app.focused.value = str(page)
        await pilot.press("enter")
        await until(pilot, page.exists)
        assert app.launched.batch.folders[0].id in page.read_text()

    drive(journey, size=(80, 24), app=StorageBenchApp())


def test_a_path_is_completed_and_planned_only_once_it_is_whole(tmp_path, monkeypatch):
    (tmp_path / "drive").mkdir()
    monkeypatch.chdir(tmp_path)

    async def journey(app, pilot):
        await choose(pilot, TOPICS[0])
        await until(pilot, lambda: getattr(app.screen, "outlook", None))
        await until_shown(pilot, "READY  needs 3.00 GiB  2 runs")
        await pilot.press("d", "r")
        await until_shown(pilot, "drive/", "path is whole")
        await pilot.pause(0.4)
        assert app.screen.outlook is None
        await pilot.press("right", "enter")
        outlook = await until(pilot, lambda: app.screen.outlook)
        assert outlook.requests[0].spec.checkpoint_folder == str(tmp_path / "drive")
        await pilot.press("escape")
        await until(pilot, lambda: "BUNDLED" in text_of(app))

    drive(journey, size=(80, 24), app=StorageBenchApp())


def test_completion_leaves_out_what_is_hidden_or_missing(tmp_path):
    for name in (".hidden", "trace[1].csv"):
        (tmp_path / name).touch()
    assert complete_path(f"{tmp_path}/") == f"{tmp_path}/trace[1].csv"
    assert complete_path(f"{tmp_path}/.h") == f"{tmp_path}/.hidden"
    assert complete_path(f"{tmp_path}/none/") is None
    assert complete_path("s3://bucket/") is None
