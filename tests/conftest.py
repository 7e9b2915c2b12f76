import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

NO_TEST_DATA = "STORAGEBENCH_TEST_DATA does not name the folder of public traces and submissions"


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
    if report.skipped and os.environ.get("CI") and NO_TEST_DATA not in str(report.longrepr):
        report.outcome = "failed"
        report.longrepr = f"Skipped in CI: {report.longrepr}"
    return report
