import subprocess
import sys

import pytest

from storagebench.errors import shortages_explained

UNDER_A_LIMIT = """
import resource, threading
from storagebench.errors import RunFailed, shortages_explained
resource.setrlimit(resource.RLIMIT_AS, (1 << 29, 1 << 29))
try:
    with shortages_explained("Rank 3"):
        {}
except RunFailed as error:
    print(error)
"""


@pytest.mark.parametrize(
    ("work", "cause"),
    [
        ("threading.stack_size(1 << 30); threading.Thread().start()", "could not start another"),
        ("bytearray(1 << 30)", "ran out of memory"),
    ],
)
def test_a_shortage_names_the_limit(work, cause):
    said = subprocess.check_output([sys.executable, "-c", UNDER_A_LIMIT.format(work)], text=True)
    assert said.startswith(f"Rank 3 {cause}")
    assert "ulimit -v allows 524,288 KiB" in said


def test_other_faults_are_not_called_shortages():
    with pytest.raises(RuntimeError, match="ours"), shortages_explained("Rank 3"):
        raise RuntimeError("ours")
