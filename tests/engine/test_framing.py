"""Content inside a file format, reads without content, and quiet completions, on both engines."""

import threading
from array import array

import pytest

from storagebench.errors import RunFailed
from storagebench.measure.payload import FramedContent, Framing
from tests.engine.conftest import CHUNK
from tests.engine.rig import PAYLOAD, path_of, replaced

SIZE = 3 * CHUNK + 77
# At both ends, side by side, across a chunk's edge, and repeated.
PIECES = [(0, b"head"), (4, b"er"), (CHUNK - 3, b"checksum"), (70001, b"er"), (SIZE - 4, b"tail")]
CONTENT = FramedContent(PAYLOAD.content(0, "framed"), Framing(PIECES))


@pytest.mark.parametrize("verify", ["full", "sampled"])
def test_framing_lies_over_the_payload_which_alone_is_verified(new_rig, disk_path, verify):
    rig = new_rig(verify=verify)
    rig.write("framed", SIZE, content=CONTENT)
    expected = bytearray(SIZE)
    PAYLOAD.content(0, "framed").fill(memoryview(expected), 0)
    for offset, piece in PIECES:
        expected[offset : offset + len(piece)] = piece
    assert (disk_path / "framed").read_bytes() == expected
    rig.read("framed", SIZE, content=CONTENT)
    assert rig.meters.drain()["verified_bytes"] == SIZE - 20
    expected[CHUNK + 5] ^= 1
    (disk_path / "framed").write_bytes(expected)
    with pytest.raises(RunFailed, match=f"at offset {CHUNK + 5}"):
        rig.read("framed", SIZE, content=CONTENT)


def test_a_read_without_content_is_counted_but_not_verified(new_rig, disk_path):
    (disk_path / "theirs").write_bytes(bytes(SIZE))
    rig = new_rig()
    rig.read("theirs", SIZE, content=None)
    totals = rig.meters.drain()
    assert (totals["storage.read.bytes"], totals["verified_bytes"]) == (SIZE, 0)


def test_a_quiet_completion_ends_no_wait(new_rig):
    rig, reached, released = new_rig(), threading.Event(), threading.Event()
    rig.write("quiet", 10)
    rig.write("loud", 10)

    def hold(real, descriptor, *arguments):
        if path_of(descriptor).endswith("loud"):
            reached.set()
            released.wait(10)
        return real(descriptor, *arguments)

    with replaced("preadv", hold):
        quiet = rig.op("read", "quiet", 10, lane=0, is_quiet=True)
        rig.engine.submit([quiet, rig.op("read", "loud", 10, lane=0)])
        assert reached.wait(10)
        is_ready = rig.engine._arm(1)
        released.set()
        assert not is_ready
        assert [done.op.key for done in rig.engine.reap(10)] == ["quiet", "loud"]


def test_a_series_takes_its_contents_in_any_order(new_rig):
    rig, first = new_rig(), PAYLOAD.content(0, "series")
    for number in range(4):
        rig.write(str(number), 5000, content=first.following(number))
    fields = {"content": first.following(2), "more_keys": ["0", "3", "1"], "shared": False}
    rig.read("2", 5000, more_counts=array("q", [-2, 1, -1]), **fields)
    assert rig.meters.drain()["verified_bytes"] == 20000
    with pytest.raises(RunFailed, match="/1 at offset 0"):
        rig.read("2", 5000, more_counts=array("q", [-2, 1, 0]), **fields)
    rig.read("2", 5000, **fields | {"content": None})
