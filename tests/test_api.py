import subprocess
import sys

import pytest

import storagebench
import storagebench.checkpoint


def test_the_released_names_are_all_there():
    released = {
        storagebench: "Refused RunFailed Stopped StorageBenchError __version__ "
        "ask compare plan read_result run run_preset trend validate",
        storagebench.checkpoint: "BadChunks ReadPlan create_read_items_for_chunk_list plan_reads",
    }
    for module, names in released.items():
        assert sorted(module.__all__) == names.split()
        assert all(getattr(module, name) for name in names.split())


def test_the_checkpoint_module_needs_no_import_of_its_own():
    program = "import storagebench; storagebench.checkpoint.plan_reads"
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0


def test_a_preset_runs_and_its_result_is_read_back(tmp_path):
    sizes = {"num_processes": 1, "num_checkpoints_write": 1, "num_checkpoints_read": 0}
    (result,) = storagebench.run_preset(
        "ckpt-llama3-8b", checkpoint_size="1MiB", target="null://", results_dir=tmp_path, **sizes
    )
    assert result.phases[0].bytes == 1 << 20
    assert storagebench.read_result(tmp_path / result.id) == result


def test_bad_arguments_are_refused(tmp_path):
    with pytest.raises(storagebench.Refused, match="Did you mean checkpoint-size"):
        storagebench.plan("checkpointing", checkpoint_sise=1)
    with pytest.raises(storagebench.Refused, match="hardware has no effect"):
        storagebench.plan("objects", hardware="8xh200-tp8")
    with pytest.raises(storagebench.Refused, match="no edition 'v9'"):
        storagebench.validate(tmp_path, edition="v9")
    with pytest.raises(storagebench.Refused, match="no readable run"):
        storagebench.read_result(tmp_path)
