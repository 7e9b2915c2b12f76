import shlex

import pytest

from storagebench.errors import Refused
from storagebench.runs.setup.preset_files import list_files
from storagebench.workloads import WORKLOADS
from storagebench_tui.cli import run_command
from storagebench_tui.cli.main import run
from storagebench_tui.draft import ALL_RUNS, Draft, FieldFault, Key
from storagebench_tui.widgets.form import groups_of
from tests.app import tiny

BOTH = tiny.preset(checkpointing=tiny.CHECKPOINTING | {"keep-data": True}, kvcache=tiny.KVCACHE)


def edited(draft, *edits):
    for scope, flag, text in edits:
        draft = draft.edited(Key(scope, flag), text)
    return draft


@pytest.fixture
def both(own_preset):
    own_preset("both", BOTH)
    return Draft.of_preset("both")


@pytest.mark.parametrize(
    ("edits", "commands"),
    [
        ([], 1),
        ([(ALL_RUNS, "target", "/data/it's $HOME; [x]"), ("kvcache", "num-users", "7")], 1),
        ([("checkpointing", "io-threads", "3"), ("kvcache", "io-threads", "3")], 1),
        ([("checkpointing", "model", "llama3-70b")], 2),
        ([("checkpointing", "keep-data", "off"), ("kvcache", "precondition", "on")], 2),
        ([("kvcache", "cache-dir", "/a '/b c'"), (ALL_RUNS, "hardware", "1xh100")], 1),
        ([(ALL_RUNS, "sweep", "io-threads=1,2"), (ALL_RUNS, "repeat", "2")], 1),
        ([("checkpointing", "hosts", "a:1 b:1"), ("checkpointing", "mpi-params", "-x y")], 2),
        ([("kvcache", "num-users", ""), ("checkpointing", "checkpoint-size", "")], 1),
        ([("checkpointing", "num-processes", ""), ("kvcache", "num-processes", "2")], 2),
    ],
)
def test_the_copied_command_asks_for_the_very_same_runs(both, edits, commands, monkeypatch):
    draft, asked = edited(both, *edits), []
    monkeypatch.setattr(run_command, "_dry_run", lambda requests, *_: asked.extend(requests) or 0)
    lines = draft.command_line().split(" && ")
    for line in lines:
        assert run([*shlex.split(line)[1:], "--dry-run"]) == 0
    assert len(lines) == commands
    assert asked == draft.requests()


def test_an_edit_reaches_only_its_own_workload(both):
    checkpointing, kvcache = edited(both, ("kvcache", "io-threads", "3")).requests()
    assert (checkpointing.spec.io_threads, kvcache.spec.io_threads) == (None, 3)


@pytest.mark.parametrize(("flag", "text"), [("num-users", "4"), ("seed", " "), ("seed", "42")])
def test_the_text_that_a_field_began_with_takes_an_edit_back(both, flag, text):
    assert not edited(both, ("kvcache", flag, "9"), ("kvcache", flag, text)).edits


@pytest.mark.parametrize(
    ("key", "name", "default"),
    [
        (("kvcache", "num-users"), "num_users", 100),
        (("kvcache", "num-gpus"), "num_gpus", 1),
        ((ALL_RUNS, "hardware"), "num_gpus", 1),
        (("kvcache", "io-threads"), "io_threads", None),
        ((ALL_RUNS, "target"), "cache_dir", ()),
    ],
)
def test_an_emptied_field_takes_its_default_whichever_layer_set_it(own_preset, key, name, default):
    head = 'hardware = "8xh200-tp8"\ntarget = "/mnt/a"\nio-threads = 3\n'
    own_preset("layers", head + tiny.preset(kvcache={"num-users": 7, "tensor-parallel": 1}))
    draft = Draft.of_preset("layers")
    assert getattr(draft.requests()[0].spec, name) != default
    emptied = edited(draft, (*key, ""))
    assert getattr(emptied.requests()[0].spec, name) == default
    assert emptied.command_line() == f"storagebench-tui --preset layers --unset {key[1]}"


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--unset seed", "no value of seed"),
        ("--unset num-user", "Did you mean num-users"),
        ("--unset duration --duration 3", "both given and unset"),
        ("--hardware=", "hardware cannot be ''"),
    ],
)
def test_a_flag_that_would_do_nothing_is_refused(both, words, cause):
    with pytest.raises(Refused, match=cause):
        run(["--preset", "both", "--dry-run", *words.split()])


def test_fields_inherit_from_the_chosen_hardware():
    draft = edited(Draft.of_workload("kvcache"), (ALL_RUNS, "hardware", "8xh200-tp8"))
    assert draft.inherited(Key("kvcache", "num-gpus")) == "8"


@pytest.mark.parametrize(
    "edit",
    [
        ("kvcache", "num-users", "many"),
        ("kvcache", "io-threads", "0"),
        ("checkpointing", "model", "gpt"),
        ("kvcache", "cache-dir", "'open"),
        (ALL_RUNS, "target", "ftp://host/x"),
        (ALL_RUNS, "repeat", "0"),
    ],
)
def test_a_fault_belongs_to_the_field_that_caused_it(both, edit):
    with pytest.raises(FieldFault) as caught:
        edited(both, edit).requests()
    assert caught.value.key == Key(*edit[:2])


def test_what_a_preset_cannot_hold_is_not_dropped_in_silence(both):
    with pytest.raises(Refused, match="does not hold repeat"):
        edited(both, (ALL_RUNS, "repeat", "3")).savable_requests()


@pytest.mark.parametrize("workload", WORKLOADS)
def test_the_form_has_every_setting_once(workload):
    entry = WORKLOADS[workload]
    keys = [key for group in groups_of(Draft.of_workload(workload)) for key in group.keys]
    assert len(keys) == len(set(keys))
    assert Key(ALL_RUNS, "target") in keys
    own = {key.flag for key in keys if key.scope}
    assert own | {entry.location_setting} == set(entry.spec_type.fields())


@pytest.mark.slow
def test_showing_a_bundled_presets_values_changes_none():
    for name in list_files():
        draft = Draft.of_preset(name)
        for key in (key for group in groups_of(draft) for key in group.keys):
            assert not draft.edited(key, draft.inherited(key)).edits, (name, key)
