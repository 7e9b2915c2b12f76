"""The heap that the native libraries read into."""

import os
import platform
import subprocess
import sys

import pytest

from storagebench.cluster.local import rank_environment

COUNT_FAULTS = """
import resource, threading
from storagebench.storage.s3.transport import keep_heap

def read():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for _ in range(40):
        len(b"x" * part_bytes)
    print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)

part_bytes = 40 << 20
keep_heap(1, part_bytes)
threading.Thread(target=read).start()
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Only glibc has these settings")
@pytest.mark.parametrize(("exported", "is_kept"), [({}, True), ({"MALLOC_ARENA_MAX": "8"}, False)])
def test_reads_touch_no_new_pages_unless_the_user_asks_for_more_heaps(
    monkeypatch, exported, is_kept
):
    monkeypatch.delenv("MALLOC_ARENA_MAX", raising=False)
    environment = rank_environment(os.environ | exported)
    faults = int(subprocess.check_output([sys.executable, "-c", COUNT_FAULTS], env=environment))
    assert (faults < 100) == is_kept
