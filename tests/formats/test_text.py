import os

import pytest

from storagebench.errors import Refused
from storagebench.formats.text import read_text


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_every_encoding_gives_the_same_text(tmp_path, encoding, line_end):
    path = tmp_path / "file"
    path.write_bytes(f"a = 'é'{line_end}b = 1{line_end}".encode(encoding))
    assert read_text(path, 100) == "a = 'é'\nb = 1\n"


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
