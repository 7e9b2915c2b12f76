"""Keeping a rank's threads on one core, where its calls are small.

A rank's threads take turns in one interpreter. Across cores each turn wakes a sleeping core and
starts with cold caches, which costs more than a small call does.
"""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from storagebench.cluster.inventory import allowed_cpu_numbers


class Cores(NamedTuple):
    """The cores that a rank may use. Ranks with equal ones compete for them."""

    # Not the host's name: containers and simulated hosts share their machine's cores.
    boot_id: str
    # In short, as every rank is sent every other's.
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
    """Which of its cores is this rank's own; None if they are too few for one each."""
    own = cores_by_rank[rank]
    return cores_by_rank[:rank].count(own) if cores_by_rank.count(own) <= own.number else None


def bind_to_core(place: int) -> int | None:
    """Bind this thread, and those it starts from now on. Gives the core; None if refused."""
    if sys.platform != "linux":
        return None
    # From the top, as the first cores take most interrupts.
    core = sorted(allowed_cpu_numbers(), reverse=True)[place]
    try:
        os.sched_setaffinity(0, {core})
    except OSError:
        return None
    # A thread that wakes could only wait for the interpreter, so it need not preempt another.
    with suppress(OSError):
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    return core
