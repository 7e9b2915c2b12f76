"""A long run to bring a fault upon, and what must hold after any fault."""

import os
import re
import shutil
import signal
import subprocess
from contextlib import contextmanager, suppress

import psutil

from tests.product import finish, start, wait_for, wait_for_state
from tests.s3_proxy import refuse, take

_CHECKPOINTS = {
    "writing": "--num-checkpoints-write 1000",
    "reading": "--num-checkpoints-write 2 --num-checkpoints-read 1000",
    "brief": "--num-checkpoints-write 2 --num-checkpoints-read 1",
    "writing on S3": "--checkpoint-size 14MiB",
}
# Writing and reading outlast any wait of a test, so a run that ends has noticed the fault.
# Writing on S3 is in several parts, so that there are open uploads to leave behind.
RUNS = {
    "checkpointing": _CHECKPOINTS
    | {"command": "checkpointing run --checkpoint-size 2MiB --time-between-checkpoints 0.2"},
    "reshard": _CHECKPOINTS
    | {
        "command": "checkpointing run --checkpoint-size 2MiB --time-between-checkpoints 0.2 "
        "--save-layout tp=1 --restore-layout tp=2"
    },
    "kvcache": {
        "command": "kvcache run --model tiny-1b --context-scale 0.005 --num-users 2 --duration 200 "
        "--gpu-mem-gb 0 --cpu-mem-gb 0 --storage-capacity-gb 0.5 --generation-mode none",
        "writing": "",
        "reading": "--decode-only",
        "brief": "--duration 0.5",
        "writing on S3": "--context-scale 0.1",
    },
    "replay": {
        "command": "kvcache replay",
        "writing": "--trace writes.csv",
        "reading": "--trace reads.csv",
        "brief": "--trace reads.csv --duration 0.5",
        "writing on S3": "--trace large.csv --storage-capacity-gb 0.5",
    },
    "objects": {
        "command": "objects run --io-threads 2",
        "writing": "--num-objects 400000 --object-size 4KiB",
        "reading": "--num-objects 200 --object-size 16KiB --range-size 1",
        "reading on S3": "--num-objects 48 --object-size 2KiB --range-size 2",
        "brief": "--num-objects 8 --object-size 4KiB",
        "writing on S3": "--object-size 6MiB",
    },
    "training": {
        "command": "training run --generate --model retinanet --record-length-bytes 4096 "
        "--read-threads 2 --batch-size 2 --computation-time 0.05 --num-files-train 16",
        "writing": "--num-files-train 300000",
        "reading": "--epochs 1000",
        "brief": "--epochs 1",
        "writing on S3": "--record-length-bytes 6000000 --prefetch-window 1",
        "reading on S3": "--prefetch-window 1",
    },
}
# (operation, bytes, keys, seconds from row to row)
TRACES = {
    "writes.csv": ("Write", 64 << 10, 2000, 0.1),
    "large.csv": ("Write", 6 << 20, 2000, 0.4),
    "reads.csv": ("Read", 64 << 10, 8, 0.1),
}
THEIRS = "their_model_states.pt"


class OnFiles:
    def __init__(self, path):
        self.path = path
        self.flags = ["--target", path]
        path.mkdir(exist_ok=True)
        self.put(THEIRS, b"theirs")

    def keys(self):
        """With empty folders, which are leftovers too."""
        found = [
            os.path.join(folder, name)
            for folder, folders, files in os.walk(self.path)
            for name in files or [""] * (not folders)
        ]
        return sorted(os.path.relpath(path, self.path) for path in found)

    def get(self, key):
        return (self.path / key).read_bytes()

    def put(self, key, content):
        """In place, so that a reader that has the file open sees it."""
        with open(self.path / key, "r+b" if (self.path / key).exists() else "wb") as file:
            file.write(content)
            file.truncate()

    def open_uploads(self):
        return []

    def fill_up(self):
        """Needs a tmpfs of its own, as does `make_read_only`."""
        wait_for(lambda: self._remount(f"size={shutil.disk_usage(self.path).used + (2 << 20)}"))

    def make_read_only(self):
        # It is refused while a file is open for writing.
        wait_for(lambda: self._remount("ro"))

    def vanish(self):
        """Returns a test of whether it is there again."""
        was, self.path = self.path, self.path.rename(self.path.with_name("elsewhere"))
        return was.exists

    def _remount(self, options):
        words = ["mount", "-o", f"remount,{options}", self.path.parent]
        return subprocess.run(words, capture_output=True).returncode == 0


class OnS3:
    def __init__(self, bucket, proxy):
        self.bucket, self.proxy = bucket, proxy
        self.flags = ["--target", bucket.location, "--endpoint", proxy.endpoint]
        self.put(THEIRS, b"theirs")
        bucket.start_upload(f"data/{THEIRS}")
        # Slow parts keep an upload open for most of the time.
        proxy.on(lambda request: request.is_part and request.is_data, take(0.3))

    def keys(self):
        keys = self.bucket.keys()
        return sorted(key.removeprefix("data/") for key in keys)

    def get(self, key):
        return self.bucket.get(f"data/{key}")

    def put(self, key, content):
        self.bucket.put(f"data/{key}", content)

    def open_uploads(self):
        uploads = self.bucket.uploads()
        uploads.remove(f"data/{THEIRS}")
        return uploads

    def fill_up(self):
        self.proxy.on(lambda request: request.writes_data, refuse(507, "XMinioStorageFull"))

    def make_read_only(self):
        changes = ("PUT", "POST", "DELETE")
        self.proxy.on(lambda request: request.method in changes, refuse(403, "AccessDenied"))

    def vanish(self):
        """Only from the run's view, so that what it then asks for can be seen."""
        self.proxy.rule = refuse(404, "NoSuchBucket")
        bucket_path = f"/{self.bucket.name}"
        return lambda: any(
            (request.method, request.path.rstrip("/")) == ("PUT", bucket_path)
            for request in self.proxy.requests
        )

    def answer_data_with(self, rule):
        self.proxy.on(lambda request: request.writes_data or request.reads_data, rule)


class Scene:
    """One run of a workload on a target. Leaving it ends whatever a failed test left running."""

    def __init__(self, root, workload, target, placement=()):
        self.root, self.workload, self.target, self.placement = root, workload, target, placement
        self.results = root / "results"
        self.process = None
        # Ranks, and under MPI the launcher and its helpers.
        self.family = set()
        self.shared_memory = set()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process and self.process.returncode is None:
            self._note_family()
            self.process.kill()
            self.process.communicate()
        for process in self.family:
            with suppress(psutil.NoSuchProcess):
                process.kill()

    def arguments(self, mode, flags=""):
        run = RUNS[self.workload]
        words = [run["command"], "--num-processes 2", run[mode], flags]
        if isinstance(self.target, OnS3):
            words += [run.get(f"{mode} on S3", ""), "--part-size 5MiB"]
        command, *given = " ".join(words).split(" --")
        # The last value of a flag holds.
        values = {name: value for name, *value in map(str.split, given)}
        for name in values.get("trace", ()):
            values["trace"] = [self._trace(name)]
        words = [word for name, value in values.items() for word in (f"--{name}", *value)]
        places = ["--results-dir", self.results, *self.target.flags, *self.placement]
        return [*command.split(), *words, *places, "--json"]

    def start(self, mode=None, flags="", *, stage=None, **options):
        """Returns once the run is in the stage, or else writes or reads as its mode says."""
        # In a resharded restore a rank also waits for the others' planning.
        mode = mode or ("reading" if self.workload == "reshard" else "writing")
        process = start(*self.arguments(mode, flags), start_new_session=True, **options)
        self.follow(process, mode, stage)

    def follow(self, process, mode="writing", stage=None):
        counter = "storage.read.bytes" if mode == "reading" else "storage.write.bytes"

        def is_there(state):
            assert not state.ended, state.ended.error
            if stage:
                return state.sample.stage == stage and self._note_family()
            return any(totals[counter] for totals in state.totals.values())

        def has_folder():
            assert process.poll() is None, process.stderr.read()
            return any(self.results.glob("*/events.jsonl"))

        self.process = process
        wait_for(has_folder)
        self.folder = wait_for_state(self.results, is_there)
        self._note_family()
        if mode == "writing" and not stage and isinstance(self.target, OnS3):
            wait_for(self.target.open_uploads)

    def rank(self, number):
        def is_it(process):
            words = process.cmdline()
            if words[-1].endswith("mpi_rank"):
                return process.environ().get("PMI_RANK") == str(number)
            return "storagebench.cluster.local_rank" in words and words[-3] == str(number)

        return next(filter(is_it, self._alive()))

    def press_ctrl_c(self):
        os.killpg(self.process.pid, signal.SIGINT)

    @contextmanager
    def ranks_paused(self):
        ranks = [self.rank(0), self.rank(1)]
        for rank in ranks:
            rank.suspend()
        yield
        for rank in ranks:
            rank.resume()

    def ends(self, status, message):
        """In bounded time, with that status's exit code, and one message that fits the pattern."""
        self._note_family()
        outcome = finish(self.process)
        assert outcome.stdout, outcome.stderr
        result = outcome.document
        assert re.search(message, result["error"] or ""), result["error"]
        assert (result["status"], result["partial"]) == (status, True)
        assert outcome.code == {"stopped": 130, "failed": 3}[status]
        assert outcome.stderr.count(result["error"]) == 1
        assert self.folder.result().model_dump(mode="json") == result
        assert "Traceback" not in (log := self.folder.log_path.read_text()), log
        self.assert_no_process_is_left()
        return result

    def assert_no_process_is_left(self):
        wait_for(lambda: not self._alive())
        assert not any(map(os.path.exists, self.shared_memory))

    def assert_only_theirs_is_left(self, *more):
        assert (self.target.keys(), self.target.open_uploads()) == (sorted([THEIRS, *more]), [])
        assert {self.target.get(key) for key in (THEIRS, *more)} == {b"theirs"}

    def data_keys(self):
        ours = f"storagebench-{self.folder.id}/"
        keys = self.target.keys()
        return [key for key in keys if key.startswith(ours) and not key.endswith(".json")]

    def _alive(self):
        def is_alive(process):
            with suppress(psutil.NoSuchProcess):
                return process.is_running() and process.status() != "zombie"

        return list(filter(is_alive, self.family))

    def _note_family(self):
        with suppress(psutil.NoSuchProcess):
            for process in psutil.Process(self.process.pid).children(recursive=True):
                self.family.add(process)
                regions = (region.path for region in process.memory_maps())
                self.shared_memory.update(path for path in regions if path.startswith("/dev/shm/"))
        return self.family

    def _trace(self, name):
        operation, size_bytes, keys, gap_seconds = TRACES[name]
        rows = (
            f"{1e9 + row * gap_seconds},{operation},{size_bytes},Tier-2,key{row % keys},Evict\n"
            for row in range(2000)
        )
        path = self.root / name
        path.write_text("Timestamp,Operation,Object_Size_Bytes,Tier,Key,Phase\n" + "".join(rows))
        return path
