import pickle
from typing import Literal

import pytest
from pydantic import Field

from storagebench.errors import BadSetting
from storagebench.settings import Repeated, Seconds, Settings, Size


class Example(Settings):
    chunk_size: Size | None = Field(None, ge=4096)
    pause: Seconds = 5
    io_mode: Literal["auto", "direct"] = "auto"
    threads: int = 1
    endpoint: Repeated = ()


def test_text_and_toml_values_give_the_same_settings():
    typed = Example.parse({"chunk-size": "1m", "pause": "1m", "io-mode": "Direct", "endpoint": "a"})
    assert typed == Example(chunk_size=1 << 20, pause=60, io_mode="direct", endpoint=("a",))
    assert Example.parse(typed.to_values()) == typed
    assert typed.to_values(changed_only=True)["chunk-size"] == "1MiB"


@pytest.mark.parametrize(
    ("values", "setting", "words"),
    [
        ({"chunksize": 1}, "chunksize", "Did you mean chunk-size?"),
        ({"chunk-size": "big"}, "chunk-size", "'big' is not a size"),
        ({"chunk-size": "1k"}, "chunk-size", "greater than or equal to 4096"),
        ({"io-mode": "fast"}, "io-mode", "'auto' or 'direct'"),
        ({"threads": True}, "threads", "only for switches"),
        ({"pause": float("nan")}, "pause", "finite"),
    ],
)
def test_a_fault_names_its_setting(values, setting, words):
    with pytest.raises(BadSetting) as caught:
        Example.parse(values)
    error = pickle.loads(pickle.dumps(caught.value))
    assert error.setting == setting
    assert words in str(error)


def test_a_setting_without_effect_is_refused_only_when_changed():
    Example(threads=1).refuse_changed("threads", reason="here")
    with pytest.raises(BadSetting, match="--threads has no effect here"):
        Example(threads=2).refuse_changed("threads", reason="here")
