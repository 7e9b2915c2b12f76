import os

import pytest

from storagebench.errors import Refused
from storagebench.formats.documents import load_yaml
from storagebench.formats.streams import read_lines
from storagebench.formats.text import read_text
from storagebench.runs.setup.preset_files import TomlDocument
from storagebench.workloads.kvcache.traffic.reader import open_request_trace
from storagebench.workloads.replay.trace_slice import Bounds, read_slice


@pytest.mark.parametrize(
    ("mark", "encoding"),
    [("", "utf-8"), ("\ufeff", "utf-8"), ("\ufeff", "utf-16-le"), ("\ufeff", "utf-16-be")],
)
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_utf_8_and_marked_utf_16_give_the_same_text(tmp_path, mark, encoding, line_end):
    path = tmp_path / "file"
    path.write_bytes(f"{mark}a = 'é'{line_end}b = 1{line_end}".encode(encoding))
    assert read_text(path, 100) == "a = 'é'\nb = 1\n"


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("read", [lambda path: read_text(path, 100), read_lines])
def test_no_other_encoding_is_guessed(tmp_path, encoding, read):
    (path := tmp_path / "file").write_bytes("a = 1".encode(encoding))
    with pytest.raises(Refused, match=r"file is not a text file.*save it as UTF-8"):
        list(read(path))


def preset(path):
    return TomlDocument.read(path).values


def io_trace(path):
    return read_slice(path, Bounds()).write_bytes


def request_trace(path):
    return [request.block_ids for request in open_request_trace(path).requests()]


@pytest.mark.parametrize(
    ("read", "text"),
    [
        (preset, 'format = 1\ntarget = "/mnt/données"'),
        (preset, '[[run]]\ncache-dir = ["/mnt/données"]'),
        (load_yaml, "models:\n  modèle: {}"),
        (io_trace, "Timestamp,Operation,Object_Size_Bytes,Tier,Key\n0,Write,5,Tier-2,clé"),
        (request_trace, '\n{"timestamp":0,"input_length":9,"output_length":1,"hash_ids":["é"]}'),
        (request_trace, "TIMESTAMP,ContextTokens,GeneratedTokens\n0,1\xa0000,5"),
    ],
)
def test_a_stray_byte_is_harmless_in_a_comment_and_refused_in_a_value(tmp_path, read, text):
    (path := tmp_path / "file").write_bytes(text.encode())
    clean = read(path)
    path.write_bytes(b"# caf\xe9\n" + text.encode())
    assert read(path) == clean
    path.write_bytes(text.encode("latin-1"))
    with pytest.raises(Refused, match=r"file, line 2.*Save the file as UTF-8"):
        read(path)


@pytest.mark.parametrize("line", ["  share:\xa00.25", "\xa0\xa0share: 0.25"])
def test_a_no_break_space_in_yaml_is_named_with_its_line(tmp_path, line):
    (path := tmp_path / "file").write_bytes(f"name: a\xa0b\nqos:\n{line}\n".encode())
    with pytest.raises(Refused, match="line 3, holds a no-break space"):
        load_yaml(path)


def test_what_is_not_a_small_text_file_is_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "large").write_bytes(b"x" * 101)
    (tmp_path / "binary").write_bytes(b"\x7fELF\0\0\0")
    causes = {
        "pipe": "not a regular file",
        ".": "not a regular file",
        "large": "larger than the limit",
        "binary": "not a text file",
        "absent": "No such file",
    }
    for name, cause in causes.items():
        with pytest.raises(Refused, match=cause):
            read_text(tmp_path / name, 100)
