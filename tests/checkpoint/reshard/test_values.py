import numpy as np
import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from storagebench.measure.payload import BLOCK_BYTES, ROW_BYTES, Payload
from storagebench.workloads.checkpoint.reshard.tensors import Tensor
from storagebench.workloads.checkpoint.reshard.values import TensorBlock, TensorValues

PAYLOAD = Payload("nonce", sample_seed=300)
TENSORS = [
    Tensor("matrix", (6, ROW_BYTES), 2, "row", 1),
    Tensor("vector", (ROW_BYTES,), 2, "flat", 0),
    Tensor("another matrix", (6, ROW_BYTES), 2, "row", 2),
]
VALUES = TensorValues(PAYLOAD, TENSORS, checkpoint=1)


def made(tensor, row, column, shape, values=VALUES):
    block = TensorBlock(tensor, row, column, 0, np.zeros(shape, np.uint8))
    values.fill(block)
    return block


WHOLE = [made(0, 0, 0, (6, 2 * ROW_BYTES)).data, made(1, 0, 0, (1, 2 * ROW_BYTES)).data]


@st.composite
def blocks(draw):
    tensor = draw(st.integers(0, 1))
    row = draw(st.integers(0, len(WHOLE[tensor]) - 1))
    rows = draw(st.integers(1, len(WHOLE[tensor]) - row))
    column = draw(st.integers(0, 20) | st.integers(ROW_BYTES - 20, ROW_BYTES + 20))
    width = draw(st.integers(1, 40) | st.integers(20_000, 40_000))
    return TensorBlock(tensor, row, column, 0, WHOLE[tensor].copy()[row:, column:][:rows, :width])


@given(blocks(), st.booleans())
def test_any_slice_is_made_and_checked_as_it_stands_in_the_whole_tensor(block, sampled):
    assert np.array_equal(made(*block[:3], block.data.shape).data, block.data)
    assert VALUES.first_mismatch(block, sampled=sampled) is None


@given(blocks(), st.data())
def test_a_full_check_finds_any_flipped_bit(block, data):
    at = tuple(data.draw(st.integers(0, size - 1)) for size in block.data.shape)
    block.data[at] ^= 1
    assert VALUES.first_mismatch(block, sampled=False) == at


@pytest.mark.parametrize("sampled", [True, False])
@pytest.mark.parametrize("place", [{"row": 1}, {"column_bytes": 2}, {"tensor": 2}])
def test_right_data_in_the_wrong_place_fails(place, sampled):
    block = made(0, 0, 0, (3, 100))
    assert VALUES.first_mismatch(block._replace(**place), sampled=sampled) is not None


def test_each_checkpoint_has_its_own_values():
    later = TensorValues(PAYLOAD, TENSORS, checkpoint=2)
    assert later.first_mismatch(made(0, 0, 0, (3, 100)), sampled=True) is not None


@pytest.mark.parametrize("width", [100, 5000, 30_002])
def test_a_sampled_check_notices_any_lost_block_of_the_file(width):
    block = made(0, 0, 6, (200_000 // width, width))
    for start in range(0, block.data.size, BLOCK_BYTES):
        damaged = block.data.copy()
        damaged.reshape(-1)[start : start + BLOCK_BYTES] = 0
        assert VALUES.first_mismatch(block._replace(data=damaged), sampled=True) is not None


@pytest.mark.parametrize("width", [2, 62, 2048])
def test_column_slices_do_not_compress(width):
    data = made(0, 0, 0, (1_000_000 // width, width)).data.tobytes()
    assert len(zstandard.compress(data)) >= len(data)


def test_values_stay_as_kept_checkpoints_hold_them():
    stream = bytearray(2 * ROW_BYTES)
    PAYLOAD.content(0, "matrix", 1).fill(memoryview(stream), 0)
    assert WHOLE[0][:2, :ROW_BYTES].tobytes() == stream
