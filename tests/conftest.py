import os
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from storagebench.storage.location import Location
from storagebench.storage.target import inspect_target

pytest_plugins = ["tests.s3_fixtures", "tests.slow"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

NO_TEST_DATA = "STORAGEBENCH_TEST_DATA does not name the folder of public traces and submissions"
NO_FUSE = "this user cannot mount through /dev/fuse"


@pytest.fixture(autouse=True)
def private_home(tmp_path_factory, monkeypatch):
    """Keeps presets, results and default data folders out of the real home."""
    home = tmp_path_factory.mktemp("home")
    for kind in ("CONFIG", "DATA", "CACHE", "STATE"):
        monkeypatch.setenv(f"XDG_{kind}_HOME", str(home / kind.lower()))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    return home


@pytest.fixture(scope="session")
def test_data():
    folder = os.environ.get("STORAGEBENCH_TEST_DATA")
    if not folder:
        pytest.skip(NO_TEST_DATA)
    return Path(folder)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """CI installs every real part, so a skip there means a test silently stopped running."""
    report = yield
    cannot_be_installed = any(reason in str(report.longrepr) for reason in (NO_TEST_DATA, NO_FUSE))
    if report.skipped and os.environ.get("CI") and not cannot_be_installed:
        report.outcome = "failed"
        report.longrepr = f"Skipped in CI: {report.longrepr}"
    return report


def _folder_on(parents, *, in_memory):
    for parent in filter(os.path.isdir, parents):
        if inspect_target(Location.parse(parent)).in_memory == in_memory:
            with tempfile.TemporaryDirectory(prefix="storagebench-test-", dir=parent) as folder:
                yield Path(folder)
            return
    pytest.skip(f"none of {parents} is {'in memory' if in_memory else 'on a disk'}")


@pytest.fixture
def disk_path():
    """A folder on a real disk, which the usual temp folder may not be."""
    yield from _folder_on([tempfile.gettempdir(), "/var/tmp"], in_memory=False)


@pytest.fixture
def memory_path():
    yield from _folder_on(["/dev/shm"], in_memory=True)


@pytest.fixture
def mount(tmp_path):
    """Mounts a small real file system: mount("tmpfs", "size=8m") gives its folder."""
    mounted = []

    def mount_one(kind, options):
        folder = tmp_path / f"mount-{len(mounted)}"
        folder.mkdir()
        done = subprocess.run(
            ["mount", "-t", kind, "-o", options, kind, folder], capture_output=True
        )
        if done.returncode:
            pytest.skip("mounting a file system needs root")
        mounted.append(folder)
        return folder

    yield mount_one
    for folder in mounted:
        subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.fixture
def hung_mount(tmp_path):
    """A FUSE mount that no server ever answers, as a network mount is when its server is down."""
    folder = tmp_path / "hung"
    folder.mkdir()
    if not os.access("/dev/fuse", os.W_OK) or os.geteuid():
        pytest.skip(NO_FUSE)
    with open("/dev/fuse", "r+b", buffering=0) as device:
        options = f"fd={device.fileno()},rootmode=40000,user_id=0,group_id=0"
        mounting = ["mount", "-i", "-t", "fuse", "-o", options, "hung", folder]
        subprocess.run(mounting, check=True, pass_fds=[device.fileno()])
        yield folder
    subprocess.run(["umount", "--lazy", "--no-canonicalize", folder], check=True)
