"""Where a run's ranks go, and starting them there."""

import socket
from dataclasses import dataclass
from typing import IO

from storagebench.cluster.group import Job, Work
from storagebench.cluster.local import LocalJob
from storagebench.cluster.settings import RankSettings


@dataclass(frozen=True)
class Placement:
    ranks_by_host: dict[str, int]
    # True if what this host sees of memory and disks holds for the ranks.
    on_this_host: bool


def place_ranks(settings: RankSettings, ranks: int) -> Placement:
    """Contacts no host."""
    return Placement({socket.gethostname(): ranks}, on_this_host=True)


def start_job(settings: RankSettings, ranks: int, work: Work, log: IO[bytes]) -> Job:
    return LocalJob(ranks, work, log)


def default_ranks(settings: RankSettings, workload_default: int) -> int:
    """How many ranks run: as many as the settings ask for, else the workload's own number."""
    return settings.num_processes or workload_default
