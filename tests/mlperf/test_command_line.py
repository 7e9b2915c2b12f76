import pytest

from storagebench.errors import Refused
from storagebench.mlperf.command_line import translate


@pytest.mark.parametrize(
    "word", ["--o-direct=false", "--what-if=false", "--file=/mnt", "--object=gcs"]
)
def test_a_switch_of_mlpstorage_takes_no_value(word):
    with pytest.raises(Refused, match=f"^{word.partition('=')[0]} takes no value"):
        translate(["checkpointing", "run", word])
