import os
import resource

import pytest

from storagebench.errors import Refused
from tests.product import command, run_workload

TINY = {"checkpoint_size": 1, "num_checkpoints_write": 1}


@pytest.mark.parametrize(
    ("name", "words"),
    [("loop", "symbolic links"), ("dangling/data", "a link to nothing"), ("x" * 300, "too long")],
)
def test_a_target_that_cannot_be_made_is_refused_before_any_io(tmp_path, name, words):
    os.symlink("loop", tmp_path / "loop")
    os.symlink("not/mounted", tmp_path / "dangling")
    with pytest.raises(Refused, match=words):
        run_workload("checkpointing", tmp_path / "runs", checkpoint_folder=tmp_path / name, **TINY)


def test_ranks_are_not_held_to_the_soft_limit_on_open_files():
    def lower_limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (10, 1000))

    flags = "--checkpoint-size 1 -np 4 -ncw 1 --time-between-checkpoints 0 --target null://"
    assert command("checkpointing", "run", *flags.split(), preexec_fn=lower_limit).code == 0
