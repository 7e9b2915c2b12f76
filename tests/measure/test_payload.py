import hashlib

import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from storagebench.measure.payload import BLOCK_BYTES, ROW_BYTES, Payload

PAYLOAD = Payload("nonce", sample_seed=42)
CONTENT = PAYLOAD.content(0, "file", 1)
SIZE = 3 * ROW_BYTES + 77


def made(content, offset, length):
    buffer = memoryview(bytearray(length))
    content.fill(buffer, offset)
    return buffer


WHOLE = bytes(made(CONTENT, 0, SIZE))
near_edges = st.builds(
    lambda unit, count, nudge: min(max(unit * count + nudge, 0), SIZE),
    st.sampled_from([8, BLOCK_BYTES, ROW_BYTES]),
    st.integers(0, 3),
    st.integers(-9, 9),
)
ranges = st.tuples(near_edges, near_edges | st.integers(0, SIZE)).map(sorted)


def test_version_1_never_changes_as_kept_checkpoints_depend_on_it():
    assert hashlib.sha256(WHOLE).hexdigest()[:16] == "235a97118ffa5094"


@given(ranges, st.booleans())
def test_any_range_is_a_slice_of_the_whole_and_verifies(span, sampled):
    start, end = span
    piece = made(CONTENT, start, end - start)
    assert piece == WHOLE[start:end]
    assert CONTENT.first_mismatch(piece, start, sampled=sampled) is None


@given(ranges.filter(lambda span: span[0] < span[1]), st.data())
def test_a_full_check_names_any_flipped_byte(span, data):
    start, end = span
    flipped = data.draw(st.integers(start, end - 1))
    piece = made(CONTENT, start, end - start)
    piece[flipped - start] ^= 1
    assert CONTENT.first_mismatch(piece, start, sampled=False) == flipped


def test_a_sampled_check_sees_every_lost_block():
    for start in range(0, SIZE, BLOCK_BYTES):
        data = memoryview(bytearray(WHOLE))
        block = data[start : start + BLOCK_BYTES]
        block[:] = bytes(len(block))
        assert start <= CONTENT.first_mismatch(data, 0, sampled=True) < start + 8


@given(st.integers(0, 70), st.integers(0, 2303), st.sampled_from([2304, 70]))
def test_a_sampled_check_sees_a_lost_block_in_long_and_short_pieces(first, lost, blocks):
    start, lost_at = first * BLOCK_BYTES, lost % blocks * BLOCK_BYTES
    piece = made(CONTENT, start, blocks * BLOCK_BYTES)
    # Asked directly, as `first_mismatch` would make up for a false alarm by comparing every byte.
    assert CONTENT._samples_match(piece, start)
    piece[lost_at : lost_at + BLOCK_BYTES] = bytes(BLOCK_BYTES)
    assert 0 <= CONTENT.first_mismatch(piece, start, sampled=True) - start - lost_at < 8


@pytest.mark.parametrize(("seed", "found"), [(42, 42 * 8), (43, None)])
def test_the_seed_picks_the_sampled_word_but_not_the_data(seed, found):
    data = memoryview(bytearray(WHOLE))
    data[42 * 8] ^= 1
    content = Payload("nonce", seed).content(0, "file", 1)
    assert content.first_mismatch(data, 0, sampled=True) == found


def test_nothing_repeats_or_compresses_across_runs_ranks_files_and_checkpoints():
    contents = [
        Payload(nonce).content(rank, name, checkpoint)
        for nonce in "ab"
        for rank in (0, 1)
        for name in "xy"
        for checkpoint in (1, 2)
    ]
    data = b"".join(made(content, 0, 2 * ROW_BYTES) for content in contents)
    blocks = [data[start : start + BLOCK_BYTES] for start in range(0, len(data), BLOCK_BYTES)]
    assert len(set(blocks)) == len(blocks)
    long_window = zstandard.ZstdCompressionParameters.from_level(3, window_log=24, enable_ldm=True)
    assert len(zstandard.ZstdCompressor(compression_params=long_window).compress(data)) >= len(data)
