"""Ranks with a fault or a limit. They are real processes, which must be able to import this."""

from functools import partial
from pathlib import Path

from storagebench.cluster import inventory
from storagebench.engine.base import Ranges
from storagebench.runs.running.rank import run_rank
from storagebench.workloads.checkpoint.reshard.pieces import ReadRequests


def inject(monkeypatch, rank, *arguments):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]), prepend=":")
    monkeypatch.setattr("storagebench.runs.running.execute.run_rank", partial(rank, *arguments))


def skipping_each_last_range(task, group):
    by_file = ReadRequests.by_file

    def fewer(requests):
        for file, ranges in by_file(requests):
            yield file, Ranges(*(column[:-1] for column in ranges))

    ReadRequests.by_file = fewer
    run_rank(task, group)


def in_cgroups(folder, task, group):
    inventory.CGROUP_MEMBERSHIP, inventory.CGROUP_MOUNT = folder / "membership", folder
    run_rank(task, group)
