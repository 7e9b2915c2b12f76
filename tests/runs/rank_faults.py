"""Ranks with a fault or a limit. They are real processes, which must be able to import this."""

import gc
from functools import partial
from pathlib import Path

from storagebench.cluster import inventory
from storagebench.runs.running.rank import run_rank
from storagebench.storage.mover import Mover


def inject(monkeypatch, rank, *arguments):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]), prepend=":")
    monkeypatch.setattr("storagebench.runs.running.execute.run_rank", partial(rank, *arguments))


def skipping_each_last_range(assignment, group):
    read_ranges = Mover.read_ranges

    def read_fewer(mover, key, size_bytes, ranges, *rest, **options):
        return read_ranges(mover, key, size_bytes, list(ranges)[:-1], *rest, **options)

    Mover.read_ranges = read_fewer
    run_rank(assignment, group)


def noting_what_a_collection_would_visit(note, assignment, group):
    write = Mover.write

    def note_and_write(*arguments):
        note.write_text(f"{len(gc.get_objects())} {gc.get_freeze_count()}")
        return write(*arguments)

    Mover.write = note_and_write
    run_rank(assignment, group)


def in_cgroups(folder, assignment, group):
    inventory.CGROUP_MEMBERSHIP, inventory.CGROUP_MOUNT = folder / "membership", folder
    run_rank(assignment, group)
