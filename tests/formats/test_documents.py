import json
import math

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from storagebench.errors import Refused
from storagebench.formats.documents import (
    MAX_NESTING,
    load_yaml,
    parse_json,
    parse_yaml,
)

words = st.text(st.characters(codec="utf-8", exclude_categories=["Cc"]), max_size=12)
documents = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | words,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(words, inner, max_size=4),
    max_leaves=12,
)


@pytest.mark.slow
@given(documents)
def test_what_the_libraries_write_is_read_back(document):
    assert parse_yaml(yaml.safe_dump(document), "f") == document
    assert parse_json(json.dumps(document), "f") == document


@given(st.text("[]{}:,-&*!<|>?#'\"\n\t a1.\x01", max_size=24))
def test_any_text_is_read_or_refused_by_name(text):
    for parse in (parse_yaml, parse_json):
        try:
            parse(text, "the-file")
        except Refused as refusal:
            assert refusal.message.startswith("the-file")


def test_anchors_merges_dates_and_keys():
    text = "base: &b {x: 1, y: 2}\nnode: {y: 3, <<: *b}\nday: 2026-13-45\n1: on\nn: 0x_\n"
    assert parse_yaml(text, "f") == {
        "base": {"x": 1, "y": 2},
        "node": {"x": 1, "y": 3},
        "day": "2026-13-45",
        "1": True,
        "n": "0x_",
    }


def test_files_saved_on_windows_and_bare_nan(tmp_path):
    path = tmp_path / "file"
    assert math.isnan(parse_json('{"a": NaN}', "file")["a"])
    path.write_bytes("a: é\r\n".encode("utf-8-sig"))
    assert load_yaml(path) == {"a": "é"}


def chain(count, item):
    return "a0: &a0 [x]\n" + "".join(
        f"a{n}: &a{n} [{item.format(n - 1)}]\n" for n in range(1, count)
    )


BAD_DOCUMENTS = {
    "is empty": (parse_json, " \n"),
    "line 2, is not valid JSON: it ends too early": (parse_json, '{\n"a": [1,'),
    "line 1, is not valid JSON: expecting value": (parse_json, "PRUNED BY STAFF"),
    "f is nested": (parse_json, "[" * 100_000),
    "f is nested more": (parse_json, "[" * (MAX_NESTING + 1) + "]" * (MAX_NESTING + 1)),
    "lists and objects": (parse_json, "[" + "[]," * 2_000_000 + "[]]"),
    "thousands of digits": (parse_json, "1" * 5000),
    "line 2, is not valid YAML": (parse_yaml, "a: 1\nb: c: d\n"),
    "line 2, holds a control character": (parse_yaml, "a: 1\nb: \x01\n"),
    "line 1, is .*nest": (parse_yaml, "[" * 500_000),
    "line 64, is nested": (parse_yaml, chain(100, "*a{}")),
    "counting aliases in full": (parse_yaml, chain(12, "*a{0}, " * 9)),
    "before its definition": (parse_yaml, "&a [*a]"),
    "has the tag": (parse_yaml, "a: !!python/name:os.getcwd ''"),
    "second document": (parse_yaml, "a: 1\n---\nb: 2\n"),
}


@pytest.mark.parametrize("cause", BAD_DOCUMENTS)
def test_bad_documents_are_refused_with_the_cause(cause):
    parse, text = BAD_DOCUMENTS[cause]
    with pytest.raises(Refused, match=cause):
        parse(text, "f")


def test_nesting_at_the_limit_is_read():
    text = "[" * MAX_NESTING + "]" * MAX_NESTING
    assert parse_json(text, "f") == parse_yaml(text, "f") == json.loads(text)
