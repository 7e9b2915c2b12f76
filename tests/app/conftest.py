import pytest

from storagebench.runs.record.folder import RunFolder
from storagebench.runs.setup.preset_files import user_folder
from tests.app.tiny import CHECKPOINTING, KVCACHE
from tests.product import run_workload


@pytest.fixture(autouse=True)
def with_colour(monkeypatch):
    """Without colour, as on a dumb terminal, charts are drawn in other shapes."""
    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.setenv("TERM", "xterm-256color")


@pytest.fixture
def own_preset():
    """Saves a preset of the user's."""

    def save(name, text):
        user_folder().mkdir(parents=True, exist_ok=True)
        path = user_folder() / f"{name}.toml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return save


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """The folder of a real, tiny run of a workload, made on first use."""
    folders = {}

    def folder(workload):
        if workload not in folders:
            place = tmp_path_factory.mktemp("finished")
            settings = {"checkpointing": CHECKPOINTING, "kvcache": KVCACHE}[workload]
            result = run_workload(workload, place / "runs", target=place / "data", **settings)
            folders[workload] = RunFolder(place / "runs" / result.id)
        return folders[workload]

    return folder
