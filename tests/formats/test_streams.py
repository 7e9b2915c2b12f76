import bz2
import gzip
import io
import json
import lzma
import os
import random
import subprocess
import threading
import zipfile

import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from storagebench.errors import Refused
from storagebench.formats import streams
from storagebench.formats.json_stream import read_objects
from storagebench.formats.streams import read_lines

LINES = [f"é{random.Random(n).getrandbits(200)}" for n in range(8000)]
TEXT = "\r\n".join(LINES)


def zipped(content, names=("trace.csv",)):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names:
            archive.writestr(name, content)
    return buffer.getvalue()


PACKERS = {
    "gzip": gzip.compress,
    "zstd": zstandard.compress,
    "bzip2": bz2.compress,
    "xz": lambda content: lzma.compress(content, preset=0),
}


@pytest.fixture
def save(tmp_path):
    def save(content):
        path = tmp_path / "file"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_encodings(save, encoding):
    assert list(read_lines(save(TEXT.encode(encoding)))) == LINES


@pytest.mark.parametrize("pack", PACKERS.values(), ids=PACKERS)
def test_compressed_files_and_their_concatenations(save, pack):
    content = TEXT.encode()
    assert list(read_lines(save(pack(content[:1001]) + pack(content[1001:])))) == LINES


@pytest.mark.parametrize("pack", [*PACKERS.values(), zipped], ids=[*PACKERS, "zip"])
def test_a_file_cut_short_is_not_taken_for_whole(save, pack):
    with pytest.raises(Refused, match="damaged or cut short"):
        list(read_lines(save(pack(TEXT.encode())[:-100])))


@pytest.mark.parametrize("pack", [*PACKERS.values(), bytes], ids=[*PACKERS, "plain"])
def test_content_decides_and_no_thread_or_program_is_started(tmp_path, monkeypatch, pack):
    monkeypatch.delattr(subprocess, "Popen")
    monkeypatch.delattr(threading.Thread, "start")
    (path := tmp_path / "misnamed.gz").write_bytes(pack(b"a\nb"))
    assert list(read_lines(path)) == ["a", "b"]


def test_xz_streams_may_be_padded(save):
    assert list(read_lines(save((lzma.compress(b"a\n", preset=0) + bytes(4)) * 2))) == ["a", "a"]


def test_zstd_may_start_with_a_skippable_frame(save):
    skippable = b"\x50\x2a\x4d\x18\4\0\0\0abcd"
    assert list(read_lines(save(skippable + zstandard.compress(b"a")))) == ["a"]


@pytest.mark.parametrize("pack", PACKERS.values(), ids=PACKERS)
def test_a_damaged_second_stream_is_not_dropped(save, pack):
    with pytest.raises(Refused, match="damaged or cut short"):
        list(read_lines(save(pack(b"a\n") + b"?" + pack(TEXT.encode())[1:])))


def test_zip_archives(save):
    assert list(read_lines(save(zipped(TEXT)))) == LINES
    damaged = bytearray(zipped(TEXT))
    damaged[damaged.rindex(b"PK\1\2") + 6] = 197  # the version that it needs
    with pytest.raises(Refused, match="damaged"):
        list(read_lines(save(damaged)))
    with pytest.raises(Refused, match="Save the sheet as CSV"):
        list(read_lines(save(zipped("", ["xl/workbook.xml", "other"]))))


@pytest.mark.parametrize("pack", [gzip.compress, zstandard.compress])
def test_a_decompression_bomb_is_refused(save, pack):
    with pytest.raises(Refused, match="expands more than"):
        for _ in read_lines(save(pack((b"0" * 65535 + b"\n") * 16) * 1000)):
            pass


@pytest.mark.parametrize("read", [read_lines, read_objects])
def test_an_endless_line_is_refused(save, read):
    with pytest.raises(Refused, match=r"line 2: .* longer than the limit"):
        list(read(save('{}\n{"a": "' + "x" * (streams.MAX_LINE_CHARS + 300_000))))


def test_what_is_no_text_file_is_refused(save, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path, cause in [
        (tmp_path / "pipe", "not a regular file"),
        (tmp_path / "absent", "No such file"),
        (tmp_path, "directory"),
        (save(b"\x7fELF\2\1\1\0\0\0"), "not a text file"),
    ]:
        with pytest.raises(Refused, match=cause):
            list(read_lines(path))


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=90),
    lambda inner: st.lists(inner, max_size=4),
    max_leaves=6,
)


@pytest.mark.slow
@given(
    records=st.lists(st.dictionaries(st.text(max_size=4), json_values, max_size=3), max_size=5),
    piece_bytes=st.integers(4, 100),
    as_array=st.booleans(),
)
def test_json_is_the_same_wherever_a_piece_ends(tmp_path_factory, records, piece_bytes, as_array):
    path = tmp_path_factory.getbasetemp() / "records.json"
    lines = "\n".join(map(json.dumps, records))
    path.write_text(json.dumps(records, indent=1) if as_array else f"// a comment\n{lines}")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(streams, "_PIECE_BYTES", piece_bytes)
        found = list(read_objects(path))
    assert [record for _, record in found] == records
    assert as_array or [line for line, _ in found] == list(range(2, len(records) + 2))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{}\n\n{"a": }', "line 3: this is not valid JSON"),
        ("[{},\n{}", "line 2: the file ends inside its array"),
        ("{}\n17", "line 2: expected a JSON object"),
        ('{"a":' + "[" * 100_000, "nested too deeply"),
        ('{"a":' + "1" * 5000 + "}", "too many digits"),
    ],
    ids=range(5),
)
def test_bad_json_names_its_line(save, text, cause):
    with pytest.raises(Refused, match=cause):
        list(read_objects(save(text)))
