"""What a release stored opens in every later one. Never change the files in `format1`.

Release 0.1.0 wrote them; only its host's names and paths were replaced.
"""

import json
import shutil
from pathlib import Path

import pytest

from storagebench.runs.record.folder import RunFolder
from storagebench.runs.record.summary import build_result
from storagebench.runs.running.run_data import Marker
from storagebench.runs.setup.presets import load_preset
from tests.product import command, outcomes, run_workload

STORED = Path(__file__).with_name("format1")
(RUN,) = map(RunFolder, STORED.glob("runs/*"))


def assert_holds(new, old, path=""):
    """Later releases may add fields, and no more."""
    if isinstance(old, dict):
        for key, value in old.items():
            assert_holds(new[key], value, f"{path}.{key}")
    elif isinstance(old, list):
        for new_member, old_member in zip(new, old, strict=True):
            assert_holds(new_member, old_member, path)
    else:
        assert new == old, path


def test_a_result_keeps_every_field():
    assert_holds(RUN.result().model_dump(mode="json"), json.loads(RUN.result_path.read_text()))


def test_an_event_log_gives_the_figures_that_it_gave():
    state = RUN.reader().seek()
    assert state.damaged_lines == 0
    rebuilt, stored = build_result(state), json.loads(RUN.result_path.read_text())
    figures = {key: stored[key] for key in ("status", "spec", "hosts", "phases", "tiers")}
    assert_holds(rebuilt.model_dump(mode="json"), figures)


def test_a_run_is_shown():
    outcome = command("runs", "show", RUN.path, "--verbose")
    assert (outcome.code, "764 B" in outcome.stdout) == (0, True)


def test_a_runs_spec_and_a_saved_preset_give_their_runs():
    (again,) = load_preset(str(RUN.spec_path)).requests()
    assert_holds(again.spec.to_values(), RUN.result().spec)
    checkpointing, kvcache = load_preset(str(STORED / "preset.toml")).requests()
    assert (checkpointing.spec.checkpoint_size, checkpointing.spec.chunk_size) == (1 << 30, 1 << 20)
    assert (kvcache.spec.tensor_parallel, kvcache.spec.gpu_mem_gb) == (8, 0.125)


@pytest.mark.parametrize(
    ("kind", "settings", "size_bytes"),
    [("whole", {}, 764), ("sharded", {"restore_layout": "dp=2", "num_processes": 1}, 644)],
)
def test_a_kept_checkpoint_is_restored_and_known_as_ours(tmp_path, kind, settings, size_bytes):
    data = shutil.copytree(STORED / kind, tmp_path / "data")
    reading = {"num_checkpoints_write": 0, "time_between_checkpoints": 0, "verify": "full"}
    result = run_workload("checkpointing", tmp_path, checkpoint_folder=data, **reading | settings)
    assert (result.exit_code, outcomes(result, "verification")) == (0, {"pass"})
    assert result.phases[0].verified_bytes == size_bytes
    marker = Marker.model_validate_json(next(data.glob("*/run.json")).read_bytes())
    assert all(marker.owns(str(p.relative_to(data))) for p in data.rglob("*") if p.is_file())
