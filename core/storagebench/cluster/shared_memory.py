"""MPI's shared-memory segments, whose names would outlive a killed job."""

import re
from contextlib import suppress
from pathlib import Path

_SEGMENT = re.compile(
    r"/dev/shm/(?:mpich_shm_|mpich_shar_|sm_segment\.|vader_segment\.)\S+$", re.MULTILINE
)


def unlink_segments(pid: int) -> None:
    """Only those that this process has mapped; it can go on using them."""
    with suppress(OSError):
        for path in set(_SEGMENT.findall(Path(f"/proc/{pid}/maps").read_text(errors="replace"))):
            Path(path).unlink(missing_ok=True)
