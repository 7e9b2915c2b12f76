import json
import os
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from storagebench.errors import Refused, RunFailed
from storagebench.runs.setup.options import resolve_runs
from storagebench.runs.stored.history import find_folders, list_folders, select
from storagebench.runs.stored.listing import Listing, ListingCache
from storagebench.runs.stored.rerun import rerun_flags
from storagebench_tui.cli.main import run
from tests.runs.stored import run_id, store_repeats, store_run, store_sweep


@pytest.fixture
def history(tmp_path):
    store_run(tmp_path, run_id(1))
    store_repeats(tmp_path, 2, [1, 2])
    store_run(tmp_path, run_id(3), status="lost", labels={"system": "Größe"})
    (tmp_path / "notes").mkdir()
    return tmp_path


def ids(folders):
    return [folder.id for folder in folders]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (run_id(1), [run_id(1)]),
        ("C0DE01", [run_id(1)]),
        ("c0de02", [run_id(2, 1), run_id(2, 2)]),
        ("c0de02-2", [run_id(2, 2)]),
        ("20260301-1003", [run_id(3)]),
        ("latest", [run_id(3)]),
        ("previous", [run_id(2, 1), run_id(2, 2)]),
    ],
)
def test_names_for_runs(history, name, expected):
    assert ids(find_folders(name, [history])) == expected


def test_a_path_names_a_run_or_a_series_anywhere(history):
    assert ids(find_folders(f"{history / run_id(1)}/", [])) == [run_id(1)]
    assert len(find_folders(str(history / run_id(2)), [])) == 2


@pytest.mark.parametrize(
    ("name", "words"), [("c0de", "fits 3 runs"), ("beef", "no run beef"), (" ", "empty")]
)
def test_a_name_that_fits_none_or_several_is_refused(history, name, words):
    with pytest.raises(Refused, match=words):
        find_folders(name, [history])


def test_the_latest_of_two_in_one_second_is_the_one_started_last(tmp_path):
    names = ["20260301-100000-ffffff-1", "20260301-100000-ffffff-2", "20260301-100000-000000"]
    for made_at, name in enumerate(names, 1):
        os.utime(store_run(tmp_path, name).spec_path, (made_at, made_at))
    assert ids(list_folders([tmp_path])) == names
    os.utime(tmp_path / names[2] / "spec.toml", (0.5, 0.5))
    assert ids(find_folders("latest", [tmp_path])) == names[:2]


def test_a_partial_run_is_listed_without_figures(history):
    listings = [Listing.of(folder) for folder in list_folders([history])]
    assert [(one.status, bool(one.headline)) for one in listings] == [
        *[("completed", True)] * 3,
        ("lost", False),
    ]
    assert [one.matches("GRÖSSE lost nvme") for one in listings] == [False, False, False, True]


def test_the_cache_notices_a_changed_folder(history):
    cache, folders = ListingCache(), list_folders([history])
    before = cache.listings(folders)
    folders[0].result_path.write_text("{")
    folders[0].events_path.unlink()
    after = cache.listings(folders)
    assert after[0].status == "damaged"
    assert after[1] is before[1]


def replace_with_fifo(path):
    path.unlink()
    os.mkfifo(path)


def replace_with_folder(path):
    path.unlink()
    path.mkdir()


DAMAGE = {
    "missing": lambda path: path.unlink(),
    "empty": lambda path: path.write_bytes(b""),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[: path.stat().st_size // 2]),
    "binary": lambda path: path.write_bytes(bytes(range(256)) * 9),
    "other json": lambda path: path.write_text("[[1, 2]]\n"),
    "unknown workload": lambda path: path.write_text(path.read_text().replace('"checkp', '"x')),
    "pipe": replace_with_fifo,
    "folder": replace_with_folder,
}


def try_every_command(results_dir, name, allowed=Refused):
    """Each gives its output or a refusal; any other exception would be a traceback."""
    output = results_dir / "out"
    for words in (
        ["show", name, "--verbose"],
        ["watch", name, "--no-ui"],
        ["stop", name],
        ["compare", run_id(1), name, "--fail-below", "0.5"],
        ["clean", name],
        *(["export", name, "-o", f"{output}.{kind}"] for kind in ("html", "xlsx", "json")),
        ["export", name, "--format", "mlperf", "-o", str(output)],
    ):
        try:
            run(["runs", *words, "--results-dir", str(results_dir)])
        except allowed as refusal:
            assert refusal.message
    shutil.rmtree(output, ignore_errors=True)


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("files", ["events_path", "result_path events_path"])
def test_a_damaged_folder_breaks_no_list_and_no_command(tmp_path, capsys, damage, files):
    store_run(tmp_path, run_id(1))
    folder = store_run(tmp_path, run_id(2))
    for file in files.split():
        DAMAGE[damage](getattr(folder, file))
    assert run(["runs", "list", "--json", "--results-dir", str(tmp_path)]) == 0
    whole, damaged = json.loads(capsys.readouterr().out)
    assert (whole["status"], damaged["id"]) == ("completed", run_id(2))
    if len(files.split()) == 2:
        assert damaged["status"] in ("damaged", "lost")
    try_every_command(tmp_path, run_id(2))


def test_a_damaged_result_is_rebuilt_from_the_events(tmp_path):
    folder = store_run(tmp_path, run_id(1))
    before = folder.result()
    DAMAGE["cut short"](folder.result_path)
    assert select("latest", [tmp_path]).results == [before]


def leaves(value, path=()):
    if not isinstance(value, dict | list):
        return [path]
    inner = value.items() if isinstance(value, dict) else enumerate(value[:2])
    return [path, *(leaf for key, item in inner for leaf in leaves(item, (*path, key)))]


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    results_dir = tmp_path_factory.mktemp("pair")
    store_run(results_dir, run_id(1))
    folder = store_run(results_dir, run_id(2))
    return folder, folder.result_path.read_text()


@pytest.mark.slow
@settings(max_examples=25)
@given(data=st.data())
def test_a_result_with_a_senseless_value_gives_no_traceback(pair, data):
    folder, text = pair
    document = place = json.loads(text)
    *parents, last = data.draw(st.sampled_from(leaves(document)[1:]))
    for key in parents:
        place = place[key]
    senseless = [0, -1, 1e308, 10**400, float("nan"), float("inf"), "", "[/]\x1b", None, [], {}]
    place[last] = data.draw(st.sampled_from(senseless))
    folder.result_path.write_text(json.dumps(document))
    assert run(["runs", "list", "--results-dir", str(folder.path.parent)]) == 0
    # A value that loads may still be one that cannot be reported.
    try_every_command(folder.path.parent, folder.id, allowed=(Refused, RunFailed))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("indent", [None, 2])
def test_a_saved_result_is_read_however_it_was_saved(history, encoding, indent):
    result = select(run_id(1), [history]).results[0]
    text = "\n" + result.model_dump_json(indent=indent) + "\n\n"
    (history / "base.json").write_text(text, encoding=encoding, newline="\r\n")
    assert select(str(history / "base.json"), []).results == [result]


def test_a_rerun_repeats_the_whole_sweep(tmp_path):
    name = store_sweep(tmp_path, 1, {1: [1, 1], 8: [2, 2]})
    _, requests = resolve_runs(rerun_flags(select(name, [tmp_path])), None)
    assert [request.spec.io_threads for request in requests] == [1, 8, 1, 8]
