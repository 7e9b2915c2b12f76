"""Every fault, on every workload, on files and S3, on both engines, with local and MPI ranks.

A covering subset runs by default; `STORAGEBENCH_ALL_FAULTS=1` runs every combination.
"""

import os
import shutil
import threading
import time
from collections.abc import Callable
from functools import partial
from itertools import groupby, product
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.fault_scene import RUNS, THEIRS, OnFiles, OnS3, Scene
from tests.product import command, finish, outcomes, start, wait_for
from tests.s3_proxy import refuse
from tests.simulated_hosts import needs_mpi, two_hosts_flags

# On the native engine where it is built, and on Python threads.
FILES = ("files", "files-threads")
WRONG_DATA = r"Wrong data read back from .* at offset \d+.* do not trust this run's figures"
STOPPED = r"^The run was stopped\.$"


def full_target(scene):
    scene.start("writing")
    scene.target.fill_up()
    scene.ends("failed", "(No space left on device|XMinioStorageFull).* Free some space")
    assert scene.folder.reader().advance().ended.status == "failed"
    scene.assert_only_theirs_is_left()


def read_only_target(scene):
    scene.target.make_read_only()
    outcome = command(*scene.arguments("writing"))
    assert (outcome.code, outcome.stdout) == (2, "")
    cause, remedy = outcome.stderr.splitlines()[-2:]
    assert "is read-only" in cause or "AccessDenied" in cause
    assert "another target" in remedy or "grant it" in remedy
    assert outcome.stderr.count("Error:") == 1
    assert not scene.results.exists()
    scene.assert_only_theirs_is_left()


def target_turns_read_only(scene):
    scene.start("writing")
    scene.target.make_read_only()
    result = scene.ends("failed", "Read-only file system.* writable|AccessDenied.* grant it")
    assert outcomes(result, "leftovers") == {"warning"}
    assert scene.target.get(THEIRS) == b"theirs"


def vanished_target(scene):
    scene.start()
    is_made_again = scene.target.vanish()
    scene.ends("failed", "still mounted|NoSuchBucket.* Check the bucket's name")
    assert not is_made_again()
    assert scene.target.get(THEIRS) == b"theirs"


def stalled_server(scene):
    scene.start(flags="--stall-timeout 5")
    scene.target.answer_data_with(scene.target.proxy.stall)
    scene.ends("failed", "(no answer|no progress) for .* raise --stall-timeout")
    scene.assert_only_theirs_is_left()


def throttling_server(scene):
    scene.start(flags="--stall-timeout 5")
    scene.target.answer_data_with(refuse(503, "SlowDown"))
    scene.ends("failed", "SlowDown.* throttles us; use fewer")
    scene.assert_only_theirs_is_left()


def damage_data(scene, change, message, flags=""):
    """`change` takes the contents of the files of one size, and gives their new ones."""
    scene.start("reading", flags)
    with scene.ranks_paused():
        stored = {key: scene.target.get(key) for key in scene.data_keys()}
        by_size = sorted(stored, key=lambda key: len(stored[key]))
        for _, (*keys,) in groupby(by_size, lambda key: len(stored[key])):
            for key, content in zip(keys, change([stored[key] for key in keys]), strict=True):
                scene.target.put(key, content)
    result = scene.ends("failed", message)
    assert any(key in result["error"] for key in stored)
    scene.assert_only_theirs_is_left()
    return result


def flipped_byte(scene):
    def flip(contents):
        return [data[:1001] + bytes([data[1001] ^ 1]) + data[1002:] for data in contents]

    result = damage_data(scene, flip, WRONG_DATA.replace(r"\d+", r"1001\b"), "--verify full")
    assert outcomes(result, "verification") == {"fail"}


def truncated_file(scene):
    def halve(contents):
        return [data[: len(data) // 2] for data in contents]

    damage_data(scene, halve, "was cut short or replaced; write it again")


def swapped_files(scene):
    result = damage_data(scene, lambda contents: contents[1:] + contents[:1], WRONG_DATA)
    assert outcomes(result, "verification") == {"fail"}


def killed_rank(scene):
    scene.start()
    scene.rank(1).kill()
    result = scene.ends("failed", r"Rank 1 .*(was ended by SIGKILL|was lost).* run\.log")
    assert not result["phases"][-1]["complete"]
    scene.assert_only_theirs_is_left()


def frozen_rank(scene):
    scene.start(flags="--stall-timeout 5")
    scene.rank(1).suspend()
    scene.ends("failed", r"Rank 1 (on \S+ )?made no progress for 5.* Check the target and the host")
    scene.assert_only_theirs_is_left()


def killed_supervisor(scene):
    scene.start()
    scene.process.kill()
    finish(scene.process)
    scene.assert_no_process_is_left()
    result = scene.folder.result()
    assert (result.status, result.partial, result.exit_code) == ("lost", True, 3)
    assert "it was killed" in result.error
    assert "runs clean" in result.error
    assert result.phases[0].bytes > 0
    scene.assert_only_theirs_is_left()


def two_runs_on_one_target(scene):
    scene.start("reading")
    data = scene.data_keys()
    stranger = f"storagebench-{scene.folder.id}/notes.txt"
    scene.target.put(stranger, b"theirs")
    other = Scene(scene.root, scene.workload, scene.target, scene.placement)
    other.results = scene.root / "other results"
    assert command(*other.arguments("brief")).document["status"] == "completed"
    assert scene.data_keys() == sorted([*data, stranger])
    assert command("runs", "stop", scene.folder.path).code == 0
    scene.ends("stopped", STOPPED)
    scene.assert_only_theirs_is_left(stranger)


def removed_run_folder(scene):
    scene.start()
    shutil.rmtree(scene.results)
    scene.press_ctrl_c()
    outcome = finish(scene.process)
    assert (outcome.code, outcome.stdout, outcome.stderr.count("Error:")) == (3, "", 1)
    assert f"{scene.folder.path} was deleted while in use" in outcome.stderr
    assert outcome.stderr.endswith("Stop a run before you delete its folder.\n")
    scene.assert_no_process_is_left()
    scene.assert_only_theirs_is_left()


def damaged_run_folder(scene):
    """As after a power cut: the result is cut short, and the log has a hole and no end."""
    scene.start()
    scene.press_ctrl_c()
    scene.ends("stopped", STOPPED)
    scene.assert_only_theirs_is_left()
    folder = scene.folder
    os.truncate(folder.result_path, 100)
    first, second, *rest = folder.events_path.read_bytes().splitlines(keepends=True)
    hole = bytes(len(second)) + b"\n"
    folder.events_path.write_bytes(b"".join([first, hole, *rest])[:-10])
    shown = command("runs", "show", folder.path, "--json").document
    assert (shown["status"], shown["partial"]) == ("lost", True)
    assert outcomes(shown, "damaged-log") == {"fail"}


def ctrl_c(scene, stage, mode, flags=""):
    hold = {"PYTHONPATH": str(Path(__file__).with_name("hold_stage")), "HOLD_STAGE": stage}
    scene.start(mode, flags, stage=stage, env=os.environ | (hold if mode == "brief" else {}))
    scene.press_ctrl_c()
    result = scene.ends("stopped", STOPPED)
    assert not any(phase["complete"] for phase in result["phases"] if phase["name"] == stage)
    scene.assert_only_theirs_is_left()


class Fault(NamedTuple):
    name: str
    kind: str
    strike: Callable[[Scene], None]
    workloads: tuple[str, ...] = tuple(RUNS)
    stores: tuple[str, ...] = (*FILES, "s3")
    ranks: tuple[str, ...] = ("local", "mpi")


def faults(kind, *strikes, **where):
    return [Fault(strike.__name__, kind, strike, **where) for strike in strikes]


def ctrl_c_in(stage, workloads, mode="brief", flags="", **where):
    """A brief run is held in the stage; any other stays there by itself."""
    strike = partial(ctrl_c, stage=stage, mode=mode, flags=flags)
    name = f"ctrl_c_in_{stage}".replace(" ", "_").replace("-", "_")
    return Fault(name, "stop", strike, tuple(workloads.split()), **where)


EVERY_WORKLOAD = " ".join(RUNS)
WARMED = (
    "--num-processes 1 --pattern paged --block-tokens 16 --num-users 30 --request-rate 10 "
    "--cpu-mem-gb 0.004 --duration 2 --warm-up"
)
FAULTS = [
    *faults("target", full_target, read_only_target, target_turns_read_only, vanished_target),
    *faults("target", stalled_server, throttling_server, stores=("s3",)),
    *faults("data", flipped_byte, truncated_file, swapped_files),
    *faults("process", killed_rank, frozen_rank, killed_supervisor),
    *faults("others", two_runs_on_one_target, removed_run_folder, damaged_run_folder),
    ctrl_c_in("start-up", EVERY_WORKLOAD, "writing"),
    ctrl_c_in("write", "checkpointing reshard"),
    ctrl_c_in("write", "objects", "writing"),
    ctrl_c_in("pause", "checkpointing reshard", "reading", "--time-between-checkpoints 200"),
    ctrl_c_in("restore planning", "reshard"),
    ctrl_c_in("eviction", "checkpointing reshard objects", stores=FILES),
    ctrl_c_in("read", "checkpointing reshard"),
    ctrl_c_in("read", "objects", "reading"),
    ctrl_c_in("same-layout read", "reshard"),
    ctrl_c_in("preconditioning", "kvcache", "writing", "--precondition --precondition-size-gb 900"),
    ctrl_c_in("ingesting documents", "kvcache", flags="--enable-rag"),
    ctrl_c_in("prefilling", "kvcache", flags="--decode-only"),
    ctrl_c_in("warming up", "kvcache", flags=f"{WARMED} 86400", ranks=("local",)),
    ctrl_c_in("creating stored entries", "kvcache", flags=f"{WARMED} 60", ranks=("local",)),
    ctrl_c_in("serve", "kvcache", "writing"),
    ctrl_c_in("making objects", "replay"),
    ctrl_c_in("replay", "replay", "writing"),
    ctrl_c_in("datagen", "training", "writing"),
    ctrl_c_in("train", "training", "reading", "--computation-time 60"),
    ctrl_c_in("search", "training", "reading", "--find-max-accelerators --computation-time 60"),
    ctrl_c_in("clean-up", EVERY_WORKLOAD),
]


class Case(NamedTuple):
    fault: Fault
    workload: str
    store: str
    ranks: str

    def covers(self):
        """Each of these is in the default subset at least once."""
        fault, workload, store, ranks = self
        covered = {fault.name, (fault.kind, workload), (fault.kind, store, ranks), self[1:]}
        if fault.kind != "stop":
            covered.add((fault.name, store))
        if fault.kind == "process":
            covered.add((fault.name, ranks))
        return covered


def cases():
    every = [Case(f, *place) for f in FAULTS for place in product(f.workloads, f.stores, f.ranks)]
    if os.environ.get("STORAGEBENCH_ALL_FAULTS"):
        return every
    chosen, uncovered = [], set().union(*map(Case.covers, every))
    while uncovered:
        chosen.append(max(every, key=lambda case: len(case.covers() & uncovered)))
        uncovered -= chosen[-1].covers()
    return sorted(chosen, key=every.index)


def as_parameter(case):
    marks = [needs_mpi] if case.ranks == "mpi" else []
    return pytest.param(case, id="-".join([case.fault.name, *case[1:]]), marks=marks)


@pytest.mark.parametrize("case", list(map(as_parameter, cases())))
def test_fault(request, tmp_path, mount, case):
    fault, workload, store, ranks = case
    root = tmp_path
    if store == "s3":
        target = OnS3(*map(request.getfixturevalue, ("bucket", "proxy")))
    elif fault.strike in (full_target, read_only_target, target_turns_read_only):
        disk = mount("tmpfs", "size=3g")
        target = OnFiles(disk / "target")
        # The harder case: the result must be saved on the disk that filled up.
        root = disk if fault.strike is full_target else tmp_path
    else:
        target = OnFiles(tmp_path / "target")
    if store == "files-threads":
        target.flags += ["--io-engine", "threads"]
    with Scene(root, workload, target, two_hosts_flags() if ranks == "mpi" else ()) as scene:
        fault.strike(scene)


def test_ctrl_c_ends_planning_that_waits_for_the_target(tmp_path, bucket, proxy):
    with Scene(tmp_path, "checkpointing", OnS3(bucket, proxy)) as scene:
        proxy.rule = proxy.stall
        arguments = scene.arguments("reading", "--num-checkpoints-write 0")
        scene.process = start(*arguments, start_new_session=True)
        wait_for(lambda: proxy.requests)
        scene.press_ctrl_c()
        outcome = finish(scene.process)
    assert (outcome.code, outcome.stdout) == (130, "")
    assert outcome.stderr == "Error: Stopped after 0 of 1 run.\n"
    assert not scene.results.exists()


def test_an_upload_that_arrives_after_the_supervisor_died_is_removed_too(tmp_path, bucket, proxy):
    held = threading.Event()

    def arrive_late(request, forward):
        held.set()
        time.sleep(2)
        return forward()

    with Scene(tmp_path, "replay", OnS3(bucket, proxy)) as scene:
        scene.start()
        proxy.on(lambda request: request.completes and "/rank_1/" in request.path, arrive_late)
        wait_for(held.is_set)
        scene.process.kill()
        finish(scene.process)
        scene.assert_no_process_is_left()
        scene.assert_only_theirs_is_left()
