"""The planner for PyTorch's users gives what PyTorch's own gives."""

import subprocess
import sys

import numpy as np
import pytest

from benchmarks.chunk_layouts import bricks, grid, pinwheel, random_splits, torch_planner
from storagebench import checkpoint

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is disabled")

SQUARE = (600, 600)
TILES = grid(SQUARE, (10, 10))
EMPTY = np.array([[[5, 5], [0, 3]], [[0, 0], [0, 0]], [[600, 0], [0, 600]]])
CASES = {
    "grid": (grid(SQUARE, (8, 8)), grid(SQUARE, (32, 32))),
    "strips of a wide tensor": (grid((8, 6000), (1, 60)), grid((8, 6000), (2, 50))),
    "vector": (grid((9000,), (90,)), grid((9000,), (72,))),
    "bricks": (bricks(SQUARE, (9, 9), 1), bricks(SQUARE, (7, 7), 2)),
    "pinwheel": (pinwheel(600, 20), TILES),
    "three axes": (random_splits((900, 999, 800), 70, 1), random_splits((900, 999, 800), 70, 2)),
    "a hole": (TILES[1:], TILES),
    "saved twice": (np.concatenate([TILES, TILES[:7]]), grid(SQUARE, (6, 6))),
    "empty wanted": (TILES, np.concatenate([EMPTY, TILES])),
    "empty saved": (np.concatenate([EMPTY, TILES]), TILES),
    "scalars": (np.zeros((1, 2, 0), int), np.zeros((2100, 2, 0), int)),
    "nothing saved": (TILES[:0], TILES),
}


@pytest.mark.parametrize("count", [0, 1, 3, None])
@pytest.mark.parametrize("case", CASES)
def test_items_equal_torchs_in_order_and_in_their_hints(case, count):
    pytest.importorskip("torch")
    random = np.random.default_rng(1)
    saved, wanted = map(random.permutation, CASES[case])
    ours = torch_planner(saved, wanted[:count], checkpoint.create_read_items_for_chunk_list)
    # Equality leaves out the index hints, and takes a tuple for a torch.Size.
    assert list(map(repr, ours())) == list(map(repr, torch_planner(saved, wanted[:count])()))


def test_the_load_planner_restores_a_real_checkpoint_and_keeps_torchs_checks(tmp_path):
    torch = pytest.importorskip("torch")
    import torch.distributed.checkpoint as dcp

    def load(state, **options):
        dcp.load(state, checkpoint_id=tmp_path, planner=checkpoint.LoadPlanner(**options))
        return state

    others = {"scalar": torch.tensor(3.0), "empty": torch.zeros(0, 4), "step": 7}
    dcp.save({"model": {"w": torch.eye(5)}, **others}, checkpoint_id=tmp_path)
    blank = {"scalar": torch.tensor(0.0), "empty": torch.zeros(0, 4), "step": 0}
    state = load({"model": {"w": torch.zeros(5, 5)}, **blank})
    assert torch.equal(state["model"]["w"], torch.eye(5))
    assert (state["scalar"], state["step"]) == (3, 7)
    assert load({"step": 0, "new": 1}, allow_partial_load=True) == {"step": 7, "new": 1}
    with pytest.raises(dcp.CheckpointException, match="Missing key"):
        load({"new": 1})
    with pytest.raises(dcp.CheckpointException, match="Size mismatch"):
        load({"scalar": torch.zeros(2)})


def test_torch_is_imported_only_on_use():
    script = "from storagebench.checkpoint import *; import sys; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
