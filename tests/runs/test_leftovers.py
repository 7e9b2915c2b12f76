import json
import os
import shutil
import signal
import threading
import time

import pytest

from storagebench.bounded import run_bounded
from storagebench.errors import RunFailed
from storagebench.runs.stored.history import list_folders
from storagebench.runs.stored.leftovers import Cleaner, named_place, places_of
from storagebench.storage.settings import StoreSettings
from storagebench_tui.cli.main import run
from tests.product import finish, run_workload, start, wait_for, wait_for_state
from tests.runs.stored import TINY, TINY_COMMAND
from tests.s3_server import free_port

LONG_RUN = [*TINY_COMMAND[:-1], "--time-between-checkpoints=1h"]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    home = tmp_path_factory.mktemp("kept")
    run_workload("checkpointing", home / "runs", **TINY, target=home / "data", keep_data=True)
    shutil.copytree(home, pristine := tmp_path_factory.mktemp("pristine") / "copy")
    return home, pristine


class Kept:
    """A completed run that kept its data, and the ways to clean up after it."""

    def __init__(self, home):
        self.runs, self.target = home / "runs", home / "data"
        (self.folder,) = list_folders([self.runs])
        (self.data,) = self.target.iterdir()

    def edit_marker(self, **fields):
        marker = self.data / "run.json"
        marker.write_text(json.dumps(json.loads(marker.read_text()) | fields))

    def lose_its_end(self, age_seconds):
        self.folder.result_path.unlink()
        lines = self.folder.events_path.read_text().splitlines(keepends=True)
        self.folder.events_path.write_text("".join(lines[:-1]))
        os.utime(self.folder.events_path, (time.time() - age_seconds,) * 2)


@pytest.fixture
def kept(original):
    home, pristine = original
    shutil.rmtree(home)
    shutil.copytree(pristine, home)
    return Kept(home)


def clean(capsys, results_dir, *words):
    code = run(["runs", "clean", "--json", *map(str, words), "--results-dir", str(results_dir)])
    document = json.loads(capsys.readouterr().out)
    assert (code, document["errors"]) == (0, [])
    return document["data"]


def files(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def test_nothing_is_removed_without_yes(kept, capsys):
    before = files(kept.target)
    (found,) = clean(capsys, kept.runs)
    assert (found["path"], found["removed"]) == (str(kept.data), False)
    assert found["size_bytes"] >= 2 << 20
    assert files(kept.target) == before


@pytest.mark.parametrize("way", ["stored", "id", "target", "data folder"])
def test_only_the_runs_own_files_are_removed(kept, capsys, tmp_path, way):
    (outside := tmp_path / "outside").mkdir()
    foreign = ["notes.txt", "storagebench-mine/run.txt", f"{kept.data.name}/thesis.pt"]
    for path in [*(kept.target / name for name in foreign), outside / "manifest.json"]:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    (kept.data / "link").symlink_to(outside)
    names = {"stored": [], "id": [kept.folder.id], "target": [kept.target]}.get(way, [kept.data])
    (found,) = clean(capsys, kept.runs, *names, "--yes")
    assert (found["removed"], found["other_files"]) == (True, 2)
    assert (files(kept.target), files(outside)) == (sorted(foreign), ["manifest.json"])
    assert kept.folder.result().status == "completed"
    assert clean(capsys, kept.runs) == []


def test_stored_runs_lead_only_to_their_own_data(kept, capsys):
    shutil.copytree(kept.data, other := kept.target / "storagebench-20200101-000000-abcdef")
    (other / "run.json").write_text(
        (kept.data / "run.json").read_text().replace(kept.folder.id, "20200101-000000-abcdef")
    )
    assert len(clean(capsys, kept.runs, "--yes")) == 1
    assert list(kept.target.iterdir()) == [other]


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"user": "someone-else"}, "belongs to the user"),
        ({"id": "20200101-000000-abcdef"}, "renamed"),
        ({"format": 99}, "newer release"),
        ({"key_pattern": "("}, "cannot be read"),
        ({"workload": None}, "cannot be read"),
    ],
)
def test_data_that_is_not_surely_ours_stays(kept, capsys, fields, words):
    kept.edit_marker(**fields)
    before = files(kept.target)
    (found,) = clean(capsys, kept.runs, kept.target, "--yes", "--ended", kept.folder.id)
    assert words in found["reason_to_keep"]
    assert files(kept.target) == before


def test_another_hosts_run_stays_until_it_is_known_to_have_ended(kept, capsys):
    kept.edit_marker(supervisor_host="elsewhere")
    assert clean(capsys, kept.runs)[0]["reason_to_keep"] is None
    vouched = ("--yes", "--ended", kept.folder.id)
    kept.lose_its_end(age_seconds=1)
    assert "seems live on elsewhere" in clean(capsys, kept.runs, *vouched)[0]["reason_to_keep"]
    shutil.rmtree(kept.folder.path)
    assert "--ended" in clean(capsys, kept.runs, kept.target, "--yes")[0]["reason_to_keep"]
    assert clean(capsys, kept.runs, kept.target, *vouched)[0]["removed"]
    assert files(kept.target) == []


def test_a_live_run_keeps_its_data_even_without_its_folder_until_it_is_killed(tmp_path, capsys):
    runs, target = tmp_path / "runs", tmp_path / "data"
    process = start(*LONG_RUN, "--keep-data", "--target", target, "--results-dir", runs)
    try:
        folder = wait_for_state(runs, lambda state: state.steps)
        before = files(target)
        assert clean(capsys, runs, "--yes")[0]["reason_to_keep"] == "The run is live."
        shutil.rmtree(folder.path)
        (found,) = clean(capsys, runs, target, "--yes", "--ended", folder.id)
        assert found["reason_to_keep"] == "The run is live."
        assert set(files(target)) >= set(before)
    finally:
        process.kill()
        finish(process)
    assert clean(capsys, runs, target, "--yes")[0]["removed"]
    assert files(target) == []


def test_data_stays_while_a_run_that_started_after_the_survey_reads_it(kept):
    cleaner = Cleaner([kept.runs])
    survey = cleaner.scan(places_of([kept.folder]))
    assert survey.removable
    reads = ["--num-checkpoints-write=0", "--num-checkpoints-read=2", LONG_RUN[-1]]
    reader = start(*LONG_RUN[:2], *reads, "--target", kept.target, "--results-dir", kept.runs)
    try:
        wait_for(
            lambda: any(f.is_live() and f.reader().advance(0) for f in list_folders([kept.runs]))
        )
        (leftover,) = cleaner.remove(survey).leftovers
        assert "is reading it" in leftover.reason_to_keep
    finally:
        reader.send_signal(signal.SIGINT)
        finish(reader)
    assert cleaner.remove(survey).leftovers[0].removed


def test_on_s3_a_lost_run_is_cleaned_on_the_server_that_it_used(tmp_path, bucket, capsys):
    process = start(
        *LONG_RUN, "--keep-data", "--target", bucket.location, "--results-dir", tmp_path
    )
    try:
        folder = wait_for_state(tmp_path, lambda state: state.steps)
    finally:
        process.kill()
        finish(process)
    assert folder.result().status == "lost"
    prefix = f"storagebench-{folder.id}"
    own_keys = [key for key in bucket.keys() if key.endswith(".pt")]  # noqa: SIM118
    bucket.start_upload(own_keys[0])
    foreign = own_keys[0].partition(prefix)[0] + f"{prefix}/notes.txt"
    bucket.put(foreign, b"mine")
    flags = ["--endpoint", bucket.endpoint]
    # Nothing listens here; the environment must not be what decides.
    os.environ["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{free_port()}"
    assert clean(capsys, tmp_path, bucket.location, *flags)[0]["size_bytes"] >= 2 << 20
    assert clean(capsys, tmp_path, "--yes")[0]["removed"]
    assert (list(bucket.keys()), list(bucket.uploads())) == ([foreign], [])


def test_a_place_that_cannot_be_searched_hides_no_other(kept, tmp_path):
    gone = named_place(str(tmp_path), StoreSettings())
    tmp_path.rmdir()
    tmp_path.write_text("now a file")
    survey = Cleaner([kept.runs]).scan([gone, *places_of([kept.folder])])
    assert (len(survey.faults), len(survey.removable)) == (1, 1)


def test_a_target_that_never_answers_is_given_up():
    released = threading.Event()
    with pytest.raises(RunFailed, match="/mnt/hung has not answered"):
        run_bounded(lambda progress: released.wait(), 0.05, "/mnt/hung")
    released.set()
