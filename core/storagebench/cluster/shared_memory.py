"""Removing MPI's shared-memory files, which a killed job would leave in /dev/shm."""

import re
from contextlib import suppress
from pathlib import Path

MPICH_SEGMENTS = ("mpich_shm_", "mpich_shar_")
# Only for ranks that are being killed: Open MPI 4 prints an error if it finds its file gone.
OPEN_MPI_SEGMENTS = ("sm_segment.", "vader_segment.")
_MAPPED_FILE = re.compile(r" /dev/shm/(\S+)$", re.MULTILINE)


def unlink_segments(pid: int, prefixes: tuple[str, ...]) -> None:
    """Unlink the files with these prefixes that a process has mapped. It can still use them."""
    with suppress(OSError):
        maps = Path(f"/proc/{pid}/maps").read_text(errors="replace")
        for name in set(_MAPPED_FILE.findall(maps)):
            if name.startswith(prefixes):
                Path("/dev/shm", name).unlink(missing_ok=True)
