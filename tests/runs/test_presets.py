from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from storagebench.errors import Refused
from storagebench.runs.setup.planning import plan_run
from storagebench.runs.setup.preset_files import TomlDocument, bundled_folder
from storagebench.runs.setup.presets import load_preset, preset_text, read_preset, save_user_file
from storagebench.units import GIB

TWO_RUNS = """\
hardware = "8xh200-tp8"
seed = 7

[[run]]
workload = "checkpointing"
chunk-size = "1MiB"

[[run]]
workload = "kvcache"
cpu-mem-gb = 2
"""


def requests_of(text, flags=None):
    return read_preset(TomlDocument.parse(text, "mine.toml"), "mine").requests(flags)


def test_flags_beat_the_preset_which_beats_the_profile_which_beats_the_defaults():
    checkpointing, kvcache = (request.spec for request in requests_of(TWO_RUNS))
    assert (kvcache.num_gpus, kvcache.gpu_mem_gb, kvcache.cpu_mem_gb) == (8, 141, 2)
    assert (checkpointing.seed, kvcache.seed, kvcache.verify) == (7, 7, "sampled")

    flags = {"cpu-mem-gb": "3", "chunk-size": "2m", "target": "/mnt/x"}
    checkpointing, kvcache = (request.spec for request in requests_of(TWO_RUNS, flags))
    assert (kvcache.cpu_mem_gb, checkpointing.chunk_size) == (3, 2 << 20)
    assert (checkpointing.checkpoint_folder, kvcache.cache_dir) == ("/mnt/x", ("/mnt/x",))


def bundled(kind):
    return sorted(path.stem for path in bundled_folder(kind).glob("*.toml"))


@pytest.mark.parametrize("name", bundled("preset"))
def test_every_bundled_preset_plans_and_its_saved_plan_is_the_same_run(name):
    preset = load_preset(name)
    assert preset.description
    # These read a dataset that their first run has yet to write.
    is_official = name.startswith("train-") and len(preset.runs) > 1
    for request in preset.requests({"target": "null://"} if is_official else {}):
        planned = plan_run(request)
        assert planned.document.phases
        settled = type(request)(request.workload, planned.plan.spec)
        for changed_only in (True, False):
            (again,) = requests_of(preset_text([settled], changed_only=changed_only))
            assert plan_run(again).plan.spec == planned.plan.spec


@pytest.mark.parametrize("name", bundled("hardware profile"))
def test_every_bundled_profile_fits_both_workloads(name):
    requests = requests_of(TWO_RUNS.replace("8xh200-tp8", name))
    assert [plan_run(request).document.workload for request in requests] == [
        "checkpointing",
        "kvcache",
    ]


def test_quickstart_fits_a_small_machine():
    for request in load_preset("quickstart").requests():
        plan = plan_run(request).document
        assert plan.space_needed_bytes <= 4 * GIB
        assert plan.memory_needed_bytes <= 0.75 * GIB


def test_a_users_preset_wins_over_a_bundled_one_and_is_not_overwritten_unasked():
    save_user_file("quickstart", TWO_RUNS)
    assert load_preset("QuickStart").hardware == "8xh200-tp8"
    with pytest.raises(Refused, match="--force"):
        save_user_file("quickstart", "")
    with pytest.raises(Refused, match="cannot name a preset"):
        save_user_file("../outside", "")


def test_a_model_of_ones_own_survives_saving():
    own = "[[run]]\nworkload = 'checkpointing'\n[run.model]\nname = 'mine'\nnum_layers = 2\n"
    own += "hidden-size = 64\nffn-hidden-size = 128\nnum-attention-heads = 4\nnum-kv-heads = 2\n"
    requests = requests_of(own + TWO_RUNS[TWO_RUNS.index("[[run]]") :])
    assert requests[0].spec.architecture.num_layers == 2
    assert [r.spec for r in requests_of(preset_text(requests))] == [r.spec for r in requests]


def test_other_spellings_give_the_same_runs(tmp_path):
    text = TWO_RUNS.replace("chunk-size", "Chunk_Size").replace("kvcache", "KVCache")
    path = tmp_path / "mes réglages.toml"
    path.write_bytes(text.replace("\n", "\r\n").encode("utf-16"))
    assert [r.spec for r in load_preset(str(path)).requests()] == [
        r.spec for r in requests_of(TWO_RUNS)
    ]


@pytest.mark.parametrize(
    ("before", "after", "words"),
    [
        ("chunk-size", "chunksize", "line 6: .* Did you mean chunk-size"),
        ('"1MiB"', "1MiB", "line 6: .* text in quotes"),
        ("cpu-mem-gb = 2", "cpu-mem-gb = -2", "line 10: cpu-mem-gb cannot be"),
        ('"kvcache"', '"kv-cache"', "line 9: .* Did you mean kvcache"),
        ('workload = "kvcache"', "", "line 8: This run names no workload"),
        ("seed = 7", "seed = 'x'", "line 2: seed cannot be"),
        ("seed = 7", "sead = 7", "line 2: .* Did you mean seed"),
        ("seed = 7", "format = 2", "newer release"),
        ("cpu-mem-gb = 2", "hardware = 'cpu-only'", "line 10: .* Move it above the first"),
        ("seed = 7", "seed = 7\nSEED = 8", "set twice"),
        ("8xh200-tp8", "8xh200tp8", "Did you mean 8xh200-tp8"),
        ("seed = 7", "seed = " + "[" * 5000 + "]" * 5000, "nests deeper"),
        ("seed = 7", "a." * 50_000 + "a = 1", "nests deeper"),
        ("seed = 7", "seed = {" + "'#'." * 50_000 + "a = 1}", "nests deeper"),
        ("seed = 7", "seed = 0x" + "f" * 5000, "beyond 64 bits"),
        ("seed = 7", '[" (at line x"]\n[" (at line x"]', "line 3: .* twice"),
        ("seed = 7", "seed =\u00a07", "line 2: It holds a no-break space"),
        ('"1MiB"', "\u201c1MiB\u201d", "line 6: It holds a left double quotation mark"),
        (TWO_RUNS, "", "lists no run"),
    ],
    ids=lambda value: value[:20],
)
def test_a_fault_is_named_by_line_and_key(before, after, words):
    with pytest.raises(Refused, match=words):
        requests_of(TWO_RUNS.replace(before, after))


VALUES = st.sampled_from(
    ["1", "-1", "1e400", "nan", "true", "''", "'x'", "[]", "[1]", "{}", "{a=1}", "2026-01-01"]
)
KEYS = st.sampled_from(
    sorted({*load_preset("quickstart").setting_names(), "run", "workload", "hardware"})
)


@given(KEYS, VALUES, st.sampled_from([0, 6, 10]))
def test_any_value_for_any_key_is_taken_or_refused(key, value, line):
    lines = TWO_RUNS.splitlines()
    lines.insert(line, f"{key} = {value}")
    with suppress(Refused):
        assert len(requests_of("\n".join(lines))) == 2


def test_an_empty_profile_is_not_taken_for_the_defaults(tmp_path):
    (tmp_path / "empty.toml").touch()
    with pytest.raises(Refused, match="profile is empty"):
        load_preset("quickstart").requests(hardware=str(tmp_path / "empty.toml"))
