"""The heap that the native libraries read into."""

import os
import platform
import subprocess
import sys

import pytest

COUNT_FAULTS = """
import resource, threading
from storagebench.storage.s3.heap import keep_heap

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
@pytest.mark.parametrize(("arenas", "is_kept"), [("1", True), ("8", False)])
def test_reads_touch_no_new_pages_if_threads_share_one_heap(arenas, is_kept):
    environment = os.environ | {"MALLOC_ARENA_MAX": arenas}
    faults = int(subprocess.check_output([sys.executable, "-c", COUNT_FAULTS], env=environment))
    assert (faults < 100) == is_kept
