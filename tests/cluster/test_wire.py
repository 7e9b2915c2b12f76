import pytest
from hypothesis import given
from hypothesis import strategies as st

from storagebench.cluster.mpi_faults import check_members, describe_ranks, stderr_tail
from storagebench.cluster.wire import Decoder, Frame, Garbled, Member, Tag, encode
from storagebench.errors import Refused
from storagebench.version import __version__

bodies = st.builds(bytes.__mul__, st.binary(max_size=9), st.integers(0, 1200))
frames = st.lists(st.builds(Frame, st.sampled_from(Tag), st.integers(0, 16383), bodies), max_size=5)


@given(frames)
def test_frames_survive_labels_and_foreign_lines(sent):
    decoder, received = Decoder(), []
    for line in encode(sent):
        assert len(line) <= 4096
        assert decoder.add(b"UCX WARN something") == b"UCX WARN something"
        assert decoder.add(b"[0] " + line.replace(b"\n", b"\r")) == b"[0] "
        received += decoder.frames()
    assert received == sent


def test_a_line_that_was_cut_into_is_noticed():
    (line,) = encode([Frame(Tag.MESSAGE, 0, b"x" * 100)])
    with pytest.raises(Garbled):
        Decoder().add(line[:60] + b"WARN" + line[60:])


def test_a_host_with_another_release_is_named():
    members = {0: Member(__version__, 2, "a", "a", 1), 1: Member("0.0.1", 2, "b", "b", 1)}
    with pytest.raises(Refused, match=r"host b runs 0\.0\.1"):
        check_members(members, 2)


def test_messages_stay_short_on_a_large_cluster():
    assert describe_ranks([6, *range(4)]) == "ranks 0-3, 6"
    assert describe_ranks(range(0, 1024, 2)).endswith("10 and 506 more")
    words = stderr_tail(["=====", *["same complaint"] * 100, "x" * 1000, "the cause"])
    assert len(words) < 400
    assert words.endswith('the cause"')
