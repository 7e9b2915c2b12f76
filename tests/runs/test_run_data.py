import os
import subprocess
import threading
from contextlib import closing

import pytest

from storagebench.runs.running.run_data import Marker, open_for_clean_up, remove_left_data
from storagebench.storage.location import Location
from storagebench.storage.settings import StoreSettings
from tests.product import COMMAND, WAIT_SECONDS


def test_objects_are_removed_many_at_a_time_and_the_marker_last(bucket, proxy):
    marker = Marker(id="a", workload="", supervisor_host="", run_folder="", key_pattern=r"\d+")
    for name in (*range(8), "theirs", "run.json"):
        bucket.put(f"data/{marker.prefix}{name}", b"")
    together = threading.Barrier(8, timeout=10)
    proxy.on(
        lambda request: request.method == "DELETE" and request.is_data,
        lambda request, forward: (together.wait(), forward())[1],
    )
    settings = StoreSettings.parse({"endpoint": proxy.endpoint})
    remove_left_data(Location.parse(bucket.location), settings, marker, lambda: None)
    assert bucket.keys() == [f"data/{marker.prefix}theirs"]
    assert [r.path for r in proxy.requests if r.method == "DELETE"][-1].endswith("run.json")


def test_clean_up_leaves_the_runs_library_and_the_environment_alone(bucket):
    settings = StoreSettings.parse({"endpoint": bucket.endpoint, "storage-library": "s3dlio"})
    before = dict(os.environ)
    with closing(open_for_clean_up(Location.parse(bucket.location), settings)) as store:
        assert store.describe()["library"] == "minio"
    assert os.environ == before


def test_objects_are_removed_on_a_host_without_shared_memory(bucket, tmp_path):
    without = ("unshare", "-m", "sh", "-c", 'mount -t tmpfs -o ro none /dev/shm && "$@"', "-")
    if os.geteuid() or subprocess.run([*without, "true"], capture_output=True).returncode:
        pytest.skip("mounting a file system needs root")
    flags = ("--target", bucket.location, "--object-size", "1KiB", "--num-objects", "2")
    run = [*without, *COMMAND, "objects", "run", *flags, "--results-dir", tmp_path, "--json"]
    done = subprocess.run(run, capture_output=True, text=True, timeout=WAIT_SECONDS)
    assert (done.returncode, bucket.keys()) == (0, []), done.stderr
