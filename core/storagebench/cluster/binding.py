"""Binding a rank's threads to one core, for runs whose I/O calls are small.

The threads share Python's GIL. Passing it between cores wakes a sleeping core with cold caches,
which costs more than a small call does.
"""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from storagebench.cluster.inventory import allowed_cpu_numbers


class Cores(NamedTuple):
    """The cores that a rank may use. Ranks with equal ones compete for them."""

    # Identifies the machine. Host names do not: containers and simulated hosts share cores.
    boot_id: str
    # A summary of the CPU set, since it is all-gathered.
    lowest: int
    highest: int
    number: int

    @classmethod
    def allowed(cls) -> "Cores":
        numbers, boot_id = allowed_cpu_numbers(), os.uname().nodename
        with suppress(OSError):
            boot_id = Path("/proc/sys/kernel/random/boot_id").read_text()
        return cls(boot_id, min(numbers), max(numbers), len(numbers))


def place_among_peers(cores_by_rank: list[Cores], rank: int) -> int | None:
    """This rank's index among the ranks that share its CPU set; None if they outnumber it."""
    own = cores_by_rank[rank]
    return cores_by_rank[:rank].count(own) if cores_by_rank.count(own) <= own.number else None


def bind_to_core(place: int) -> int | None:
    """Bind this thread and its future threads to a core. Returns the core, or None on failure."""
    if sys.platform != "linux":
        return None
    # Highest core first, because the lowest ones handle most interrupts.
    core = sorted(allowed_cpu_numbers(), reverse=True)[place]
    try:
        os.sched_setaffinity(0, {core})
    except OSError:
        return None
    # SCHED_BATCH stops a waking thread from preempting the one that holds the GIL.
    with suppress(OSError):
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    return core
